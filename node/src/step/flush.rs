//! Hands usage to the spool, and holds it back while the disk fails.
//!
//! A flush takes two steps. The first returns the spans, the node's report and the checkpoint. The second is told
//! which spans the spool did not take. Only then does the node forget what the report said.

use gpuledger_model::usage::goodput::GoodputEntry;
use gpuledger_model::usage::span::{Span, SpanSet, record_count};
use gpuledger_model::wire::report::NodeReport;

use super::{Event, Flush, Node, Output};
use crate::input::time::{Now, gap_ms};

/// While the disk takes nothing, usage waits in memory up to this many records.
pub(super) const MAX_UNSPOOLED_RECORDS: usize = 50_000;

/// What the spool does not have yet.
#[derive(Default)]
pub(super) struct Unspooled {
    pub spans: SpanSet,
    /// No flush will follow the one that is under way.
    pub is_stopping: bool,
    /// The flush that is under way has a report.
    has_report: bool,
    /// The goodput that was taken for that flush.
    goodput: Vec<GoodputEntry>,
}

impl Node {
    /// Adds a flush to `output`.
    pub(super) fn flush(&mut self, uptime_ms: i64, mut output: Output) -> Output {
        self.apply_control();
        let problems = self.attribution_problems();
        for problem in &problems {
            if !self.logged_problems.contains(problem) {
                output.events.push(Event::Problem(problem.clone()));
            }
        }
        self.logged_problems = problems;

        let spans = self.unspooled.spans.take();
        self.unspooled.goodput = self.goodput.take_entries();
        self.unspooled.has_report = !spans.is_empty();
        let report = self.unspooled.has_report.then(|| self.report(self.time_at(uptime_ms)));

        let flush = Flush { origin: self.origin.clone(), spans, report, checkpoint: self.meter.checkpoint().clone() };
        output.flush = Some(Box::new(flush));
        output
    }

    /// Returns the report of the flush that is under way.
    pub(crate) fn report(&self, now: Now) -> NodeReport {
        NodeReport {
            at: now.wall,
            exporter_version: env!("CARGO_PKG_VERSION").to_owned(),
            node_kind: self.config.node_kind.clone(),
            rules_digest: self.config.tenants.digest(),
            overdue_after_ms: self.config.meter.overdue_after_ms() as u32,
            problems: self.logged_problems.clone(),
            control: self.findings.control_mode().map(|mode| <&str>::from(mode).to_owned()),
            goodput: self.unspooled.goodput.clone(),
            devices: self.inventory.device_reports(),
            holdings: self.inventory.holdings(now.uptime_ms - gap_ms(&self.config.meter)),
            findings: self.findings.open_and_ended(&self.config, now.wall),
        }
    }

    /// Takes back what the spool did not take.
    pub(super) fn finish_flush(&mut self, mut unwritten: Vec<Span>) -> Output {
        let mut output = Output::default();
        let had_report = std::mem::take(&mut self.unspooled.has_report);
        let goodput = std::mem::take(&mut self.unspooled.goodput);

        // The report is in the last batch, so the spool has it only if it has every span.
        if had_report && unwritten.is_empty() {
            output.findings_to_save = Some(self.findings.mark_reported());
        } else {
            self.goodput.put_back(goodput);
            if had_report {
                // While the disk fails, news must not bring on a flush every second.
                self.findings.postpone_news();
            }
        }

        if self.unspooled.is_stopping {
            output.lost = unwritten;
            return output;
        }
        if record_count(&unwritten) > MAX_UNSPOOLED_RECORDS {
            output.lost = unwritten.drain(..unwritten.len() / 4).collect();
        }
        self.unspooled.spans.extend(unwritten);
        output
    }
}
