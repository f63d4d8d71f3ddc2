//! Says, from a workload's reports and its silences, what came of each stretch of its time.

use std::collections::VecDeque;

use gpuledger_model::usage::goodput::{Count, Outcome};

use super::stream::Report;
use crate::input::progress::Phase;

/// Work that takes this many times its usual time has waited for something.
const STALL_FACTOR: f64 = 3.0;
/// The usual time is the median of this many.
const REMEMBERED: usize = 5;
/// Silence is judged after this many windows, or five usual gaps if those are longer.
const WINDOWS_OF_PATIENCE: i64 = 6;

/// From the end of the last one. What the shares leave of the time is of unknown outcome.
#[derive(Debug, PartialEq)]
pub(super) struct Verdict {
    pub until_ms: i64,
    pub shares: Vec<(Outcome, f64)>,
}

/// What is known of a workload from outside.
#[derive(Clone, Copy)]
pub struct Setting {
    pub window_ms: i64,
    pub latency_target: Option<f64>,
    /// What a neighbour is measured to do to it now.
    pub slowdown: Option<f64>,
}

#[derive(Default)]
pub(super) struct Judge {
    pub verdicts: VecDeque<Verdict>,
    judged_ms: i64,
    /// It has been watched since it took its GPUs, and has not begun to work.
    starting: bool,
    /// An XID has hit it, or its processes have gone, since it last worked.
    pub faulted: bool,
    last: Option<Last>,
    /// Milliseconds for a unit of work, and between reports of any.
    usual: [VecDeque<f64>; 2],
    worked_ms: Option<i64>,
    /// Requests and tokens that no latency has come for yet.
    unjudged: [Option<f64>; 2],
}

#[derive(Clone, Copy)]
struct Last {
    at_ms: i64,
    phase: Phase,
    serving: bool,
    polled: bool,
    queued: bool,
}

fn median(values: &VecDeque<f64>) -> Option<f64> {
    crate::statistics::median(values.iter().copied())
}

impl Judge {
    pub fn new(from_ms: i64, starting: bool) -> Judge {
        Judge { judged_ms: from_ms, starting, ..Judge::default() }
    }

    pub fn has_heard(&self) -> bool {
        self.last.is_some()
    }

    fn decide(&mut self, until_ms: i64, shares: impl IntoIterator<Item = (Outcome, f64)>) {
        if until_ms > self.judged_ms {
            self.judged_ms = until_ms;
            self.verdicts.push_back(Verdict { until_ms, shares: shares.into_iter().collect() });
        }
    }

    /// The time until then brought no work.
    fn decide_waiting(&mut self, until_ms: i64) {
        let outcome = match self.last.map(|last| (last.phase, last.serving && !last.queued)) {
            None => self.starting.then_some(Outcome::Startup),
            Some((Phase::Recovery, _)) => Some(Outcome::Fault),
            Some(_) if self.faulted && !self.starting => Some(Outcome::Fault),
            Some((Phase::Startup, _)) => Some(Outcome::Startup),
            Some((Phase::Checkpoint, _)) => Some(Outcome::Checkpoint),
            Some((Phase::Idle, _) | (Phase::Running, true)) => Some(Outcome::Idle),
            Some((Phase::Running, false)) => Some(Outcome::Stall),
            Some((Phase::Other, _)) => None,
        };
        self.decide(until_ms, outcome.map(|outcome| (outcome, 1.0)));
    }

    fn patience_ms(&self, setting: Setting) -> i64 {
        (WINDOWS_OF_PATIENCE * setting.window_ms).max(5 * median(&self.usual[1]).unwrap_or(0.0) as i64)
    }

    /// Judges a silence that has gone on for long enough, or that a phase explains.
    pub fn wait(&mut self, now_ms: i64, setting: Setting) {
        let Some(last) = self.last else { return };
        let patience_ms = self.patience_ms(setting);
        // Until a step has been timed, nobody can say that this one is late.
        let knows_its_pace = last.serving || !self.usual[1].is_empty();
        if last.polled && now_ms - last.at_ms > patience_ms {
            self.decide(now_ms, []);
        } else if last.phase != Phase::Running {
            // The work that ends the phase may have begun.
            self.decide_waiting(now_ms - patience_ms);
        } else if knows_its_pace && now_ms - self.worked_ms.unwrap_or(self.judged_ms) > patience_ms {
            self.decide_waiting(now_ms);
        }
    }

    /// At its end, only a phase or a fault says what the last of its time was.
    pub fn finish(&mut self, at_ms: i64) {
        if self.last.is_some_and(|last| self.faulted || last.phase != Phase::Running) {
            self.decide_waiting(at_ms);
        }
    }

    /// Returns what the report counts.
    pub fn take(&mut self, report: &Report, setting: Setting) -> Vec<(Count, f64)> {
        let running = self.last.is_some_and(|last| last.phase == Phase::Running);
        let mut counts = Vec::from_iter(
            [(Count::Requests, report.requests), (Count::Tokens, report.tokens)]
                .into_iter()
                .filter_map(|(count, own)| Some((count, own?))),
        );
        self.faulted |= report.rolled_back;
        if report.serving && (report.work > 0.0 || report.latencies.count() > 0.0) {
            counts.extend(self.serve(report, running, setting));
        } else if report.work > 0.0 {
            self.train(report, running, setting);
            counts.push((Count::Steps, report.work - report.redone));
        } else if report.fresh && running && !self.faulted {
            self.decide(report.at_ms, []);
        } else if running && report.phase != Phase::Running && !report.serving && !self.faulted {
            // It was working towards its next report, unless that was overdue.
            let due_ms = median(&self.usual[1]).map(|gap_ms| (STALL_FACTOR * gap_ms) as i64);
            match self.worked_ms.zip(due_ms).is_none_or(|(worked_ms, due_ms)| report.at_ms - worked_ms <= due_ms) {
                true => self.decide(report.at_ms, [(Outcome::Productive, 1.0)]),
                false => self.decide_waiting(report.at_ms),
            }
        } else if report.fresh || self.last.is_none_or(|last| last.phase != report.phase) {
            self.decide_waiting(report.at_ms);
        }
        if report.work > 0.0 || report.fresh || report.phase != self.last.map_or(report.phase, |last| last.phase) {
            self.worked_ms = Some(report.at_ms);
        }
        if report.work > 0.0 {
            (self.starting, self.faulted) = (false, false);
        }
        let queued = report.queue.map_or(self.last.is_some_and(|last| last.queued), |queue| queue > 0.0);
        let Report { at_ms, phase, serving, polled, .. } = *report;
        self.last = Some(Last { at_ms, phase, serving, polled, queued });
        counts
    }

    fn train(&mut self, report: &Report, running: bool, setting: Setting) {
        let elapsed_ms = (report.at_ms - self.worked_ms.unwrap_or(self.judged_ms)) as f64;
        let expected_ms = median(&self.usual[0]).map(|each_ms| each_ms * report.work);
        let stalled = |expected_ms: &f64| {
            elapsed_ms > (STALL_FACTOR * expected_ms).max(expected_ms + setting.window_ms as f64 / 2.0)
        };
        if let Some(working_ms) = if running { expected_ms.filter(stalled) } else { expected_ms.or(Some(0.0)) } {
            self.decide_waiting(report.at_ms - working_ms as i64);
        }
        if running {
            for (usual, value) in self.usual.iter_mut().zip([elapsed_ms / report.work, elapsed_ms]) {
                usual.drain(..usual.len().saturating_sub(REMEMBERED - 1));
                usual.push_back(value);
            }
        }
        let (own, redone) = (setting.slowdown.map_or(1.0, f64::recip), report.redone / report.work);
        let shares = [
            (Outcome::Productive, own * (1.0 - redone)),
            (Outcome::Redone, own * redone),
            (Outcome::Contention, 1.0 - own),
        ];
        self.decide(report.at_ms, shares);
    }

    fn serve(&mut self, report: &Report, running: bool, setting: Setting) -> Vec<(Count, f64)> {
        // A request that ends a rest has taken only its own time.
        let working_ms = (report.latencies.quantile(1.0).unwrap_or(0.0) * 1e3) as i64;
        let rested = self.worked_ms.is_none_or(|worked_ms| report.at_ms - worked_ms > self.patience_ms(setting));
        if rested || !running {
            self.decide_waiting(report.at_ms - working_ms);
        }
        let Some(target) = setting.latency_target else {
            self.decide(report.at_ms, [(Outcome::Productive, 1.0)]);
            return Vec::new();
        };
        for (sum, more) in self.unjudged.iter_mut().zip([report.requests, report.tokens]) {
            *sum = more.map(|more| more + sum.unwrap_or(0.0)).or(*sum);
        }
        let timed = report.latencies.count();
        if timed == 0.0 {
            if report.at_ms - self.judged_ms > 10 * self.patience_ms(setting) {
                self.decide(report.at_ms, []);
                self.unjudged = [None; 2];
            }
            return Vec::new();
        }
        let good = report.latencies.within(target) / timed;
        self.decide(report.at_ms, [(Outcome::Productive, good), (Outcome::Late, 1.0 - good)]);
        let names = [(Count::JudgedRequests, Count::GoodRequests), (Count::JudgedTokens, Count::GoodTokens)];
        let amounts = names.into_iter().zip(std::mem::take(&mut self.unjudged));
        amounts.filter_map(|((all, met), amount)| Some([(all, amount?), (met, amount? * good)])).flatten().collect()
    }
}
