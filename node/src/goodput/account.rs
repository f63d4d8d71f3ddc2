//! The goodput account of one workload.

use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::time::{QUARTER_MS, Timestamp};
use gpuledger_model::units::{Parts, apportion};
use gpuledger_model::usage::goodput::{GoodputEntry, Tally};
use gpuledger_model::usage::record::Owner;
use gpuledger_model::usage::span::Span;
use gpuledger_model::workload::Workload;

use super::Gain;
use super::classifier::{Circumstances, OutcomeClassifier};
use super::pending::PendingTime;
use super::stream::Stream;
use crate::input::time::{Now, gap_ms};

/// A workload's held time that is waiting for its outcome, and the tallies that have not been handed on yet.
pub(super) struct Account {
    pub owner: Arc<Owner>,
    pub classifier: OutcomeClassifier,
    /// A workload has a stream once it has sent a message.
    pub stream: Option<Box<Stream>>,
    pending: PendingTime,
    /// When the workload was last seen with a process.
    resident_ms: Option<i64>,
    /// What has not been handed to the metrics yet.
    unexported_tally: Tally,
    unexported_cost: Option<f64>,
    /// What has not been handed to the spool yet, by quarter-hour.
    unspooled: Vec<(Timestamp, Tally)>,
}

impl Account {
    /// `is_starting` says that the workload has only just taken its GPUs.
    pub fn new(owner: Arc<Owner>, from_ms: i64, is_starting: bool) -> Account {
        Account {
            owner,
            classifier: OutcomeClassifier::new(from_ms, is_starting),
            stream: None,
            pending: PendingTime::new(from_ms),
            resident_ms: None,
            unexported_tally: Tally::default(),
            unexported_cost: None,
            unspooled: Vec::new(),
        }
    }

    pub fn circumstances(&self, config: &Config, slowdown: Option<f64>) -> Circumstances {
        let targets = self.owner.tenant.as_ref().map(|tenant| config.tenants.targets(&tenant.name));
        Circumstances {
            window_ms: config.detect.window.max(config.meter.interval).as_millis() as i64,
            latency_target: targets.and_then(|targets| targets.latency_seconds),
            slowdown,
        }
    }

    /// Adds `parts` of a device for the length of `span`, which ends at the uptime `until_ms`.
    pub fn add_held(&mut self, span: &Span, parts: Parts, is_resident: Option<bool>, until_ms: i64) {
        if is_resident == Some(true) {
            self.resident_ms = self.resident_ms.max(Some(until_ms));
        }
        let mut start = span.start;
        while start < span.end {
            let quarter = start.floor(QUARTER_MS);
            let end = (quarter + QUARTER_MS).min(span.end);
            let held = parts.0 * (end - start) as u64;
            self.pending.add(quarter, held, until_ms);

            let watched = if is_resident.is_some() { held } else { 0 };
            let resident = if is_resident == Some(true) { held } else { 0 };
            self.add_tally(quarter, &Tally { watched, resident, ..Tally::default() });
            start = end;
        }
    }

    pub fn add_cost(&mut self, cost: f64) {
        *self.unexported_cost.get_or_insert_default() += cost;
    }

    pub fn add_tally(&mut self, quarter: Timestamp, tally: &Tally) {
        self.unexported_tally.add(tally);
        match self.unspooled.iter_mut().rfind(|(start, _)| *start == quarter) {
            Some((_, total)) => total.add(tally),
            None => {
                // Nearly every account has just one quarter-hour here, and a node can have hundreds of accounts.
                self.unspooled.reserve_exact(1);
                self.unspooled.push((quarter, tally.clone()));
            }
        }
    }

    /// Classifies the time that can be classified by now, and returns whether the workload has left.
    pub fn review(&mut self, config: &Config, now: Now) -> bool {
        let held_until_ms = self.pending.until_ms;
        let circumstances = self.circumstances(config, None);
        // A reporting process that is started again within a window goes on with the same account.
        let grace_ms = if self.classifier.has_report() { circumstances.window_ms } else { 0 };
        let has_left = held_until_ms < now.uptime_ms - gap_ms(&config.meter) - grace_ms;

        if has_left {
            self.classifier.finish(held_until_ms);
        } else {
            let lost_its_processes =
                self.resident_ms.is_some_and(|at_ms| at_ms < held_until_ms - circumstances.window_ms);
            self.classifier.faulted |= lost_its_processes;
            self.classifier.classify_silence(held_until_ms, circumstances);
        }
        self.apply_verdicts(has_left);
        has_left
    }

    /// Applies the verdicts whose time has been booked or, for a workload that has left, all of them.
    fn apply_verdicts(&mut self, has_left: bool) {
        while let Some(verdict) =
            self.classifier.verdicts.pop_front_if(|verdict| has_left || verdict.until_ms <= self.pending.until_ms)
        {
            let weights: Vec<u64> = verdict.shares.iter().map(|(_, share)| (share * 1e12).round() as u64).collect();
            for (quarter, held) in self.pending.take(verdict.until_ms) {
                let amounts = verdict.shares.iter().map(|&(outcome, _)| outcome).zip(apportion(held, &weights));
                let outcomes = amounts.filter(|&(_, amount)| amount > 0).collect();
                self.add_tally(quarter, &Tally { outcomes, ..Tally::default() });
            }
        }
    }

    pub fn take_gain(&mut self) -> Gain {
        Gain {
            owner: self.owner.clone(),
            tally: std::mem::take(&mut self.unexported_tally),
            cost: self.unexported_cost.take(),
        }
    }

    pub fn take_entries(&mut self) -> impl Iterator<Item = GoodputEntry> {
        let Workload { kind, id, .. } = &self.owner.workload;
        self.unspooled.drain(..).map(|(quarter, tally)| GoodputEntry { quarter, kind: *kind, id: id.clone(), tally })
    }
}
