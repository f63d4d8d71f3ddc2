//! Classifies each stretch of a workload's time by its outcome, from the workload's reports and its silences.
//!
//! A stretch can be classified only in hindsight. The time before a report of work was productive, unless the work
//! took far longer than usual, in which case the excess was a stall. A long silence is put down to the phase that the
//! workload last announced. Each decision is a [`Verdict`] on the time since the verdict before it.

use std::collections::VecDeque;

use gpuledger_model::usage::goodput::{Count, Outcome};

use super::stream::Report;
use crate::input::progress::Phase;

/// Work that takes this many times its usual time has waited for something.
const STALL_FACTOR: f64 = 3.0;
/// A usual time is the median of this many recent ones.
const RECENT_TIMES: usize = 5;
/// A silence is classified after this many windows, or this many usual gaps between reports if those are longer.
pub(super) const SILENCE_TIMEOUT_WINDOWS: i64 = 6;
const SILENCE_TIMEOUT_GAPS: i64 = 5;
/// A server that has a latency target is given up on after this many silence timeouts without a latency.
const LATENCY_TIMEOUT_SILENCES: i64 = 10;

/// The outcome of the time from the end of the last verdict to `until_ms`.
#[derive(Debug, PartialEq)]
pub(super) struct Verdict {
    pub until_ms: i64,
    /// The fraction of that time that had each outcome. With no shares, the outcome is unknown.
    pub shares: Vec<(Outcome, f64)>,
}

/// What is known about a workload from outside its reports.
#[derive(Clone, Copy)]
pub struct Circumstances {
    pub window_ms: i64,
    pub latency_target: Option<f64>,
    /// The slowdown that a neighbour is measured to cause now.
    pub slowdown: Option<f64>,
}

/// The last few values of a time.
#[derive(Default)]
struct RecentTimes {
    values: VecDeque<f64>,
}

impl RecentTimes {
    fn push(&mut self, value: f64) {
        self.values.drain(..self.values.len().saturating_sub(RECENT_TIMES - 1));
        self.values.push_back(value);
    }

    fn usual(&self) -> Option<f64> {
        crate::statistics::median(self.values.iter().copied())
    }
}

/// What the classifier needs to remember of the latest report.
#[derive(Clone, Copy)]
struct LastReport {
    at_ms: i64,
    phase: Phase,
    serving: bool,
    polled: bool,
    has_queue: bool,
}

/// Classifies the time of one workload.
#[derive(Default)]
pub(super) struct OutcomeClassifier {
    /// The verdicts that have not yet been applied to booked time.
    pub verdicts: VecDeque<Verdict>,
    classified_until_ms: i64,
    /// The workload has been watched since it took its GPUs, and has not begun to work.
    starting: bool,
    /// An XID has hit the workload, or its processes have gone, since it last worked.
    pub faulted: bool,
    last: Option<LastReport>,
    ms_per_unit: RecentTimes,
    /// The times between two reports of work.
    report_gaps_ms: RecentTimes,
    /// When the workload last reported work, a fresh count or a change of phase.
    progressed_ms: Option<i64>,
    /// The requests and the tokens that no latency has come for yet.
    awaiting_latency: [Option<f64>; 2],
}

impl OutcomeClassifier {
    pub fn new(from_ms: i64, starting: bool) -> Self {
        Self { classified_until_ms: from_ms, starting, ..Self::default() }
    }

    pub fn has_report(&self) -> bool {
        self.last.is_some()
    }

    fn decide(&mut self, until_ms: i64, shares: impl IntoIterator<Item = (Outcome, f64)>) {
        if until_ms > self.classified_until_ms {
            self.classified_until_ms = until_ms;
            self.verdicts.push_back(Verdict { until_ms, shares: shares.into_iter().collect() });
        }
    }

    /// Decides that the time up to `until_ms` brought no work, and why.
    fn decide_no_work(&mut self, until_ms: i64) {
        let outcome = match self.last {
            None => self.starting.then_some(Outcome::Startup),
            Some(_) if self.faulted && !self.starting => Some(Outcome::Fault),
            Some(last) => match last.phase {
                Phase::Recovery => Some(Outcome::Fault),
                Phase::Startup => Some(Outcome::Startup),
                Phase::Checkpoint => Some(Outcome::Checkpoint),
                Phase::Idle => Some(Outcome::Idle),
                Phase::Running if last.serving && !last.has_queue => Some(Outcome::Idle),
                Phase::Running => Some(Outcome::Stall),
                Phase::Other => None,
            },
        };
        self.decide(until_ms, outcome.map(|outcome| (outcome, 1.0)));
    }

    fn silence_timeout_ms(&self, circumstances: Circumstances) -> i64 {
        let usual_gap_ms = self.report_gaps_ms.usual().unwrap_or(0.0) as i64;
        (SILENCE_TIMEOUT_WINDOWS * circumstances.window_ms).max(SILENCE_TIMEOUT_GAPS * usual_gap_ms)
    }

    fn ms_since_progress(&self, now_ms: i64) -> i64 {
        now_ms - self.progressed_ms.unwrap_or(self.classified_until_ms)
    }

    /// Classifies a silence that has gone on for long enough, or that a phase explains.
    pub fn classify_silence(&mut self, now_ms: i64, circumstances: Circumstances) {
        let Some(last) = self.last else { return };
        let timeout_ms = self.silence_timeout_ms(circumstances);
        // Until a step has been timed, nobody can say that this one is late.
        let pace_is_known = last.serving || self.report_gaps_ms.usual().is_some();
        if last.polled && now_ms - last.at_ms > timeout_ms {
            // A scrape that fails says nothing about the workload.
            self.decide(now_ms, []);
        } else if last.phase != Phase::Running {
            // The work that ends the phase may have begun already, so the latest time is left open.
            self.decide_no_work(now_ms - timeout_ms);
        } else if pace_is_known && self.ms_since_progress(now_ms) > timeout_ms {
            self.decide_no_work(now_ms);
        }
    }

    /// Classifies the last of the time of a workload that has left. Only a phase or a fault can say what that was.
    pub fn finish(&mut self, at_ms: i64) {
        if self.last.is_some_and(|last| self.faulted || last.phase != Phase::Running) {
            self.decide_no_work(at_ms);
        }
    }

    /// Classifies the time up to a report, and returns the steps, requests and tokens that the report adds.
    pub fn add_report(&mut self, report: &Report, circumstances: Circumstances) -> Vec<(Count, f64)> {
        let was_running = self.last.is_some_and(|last| last.phase == Phase::Running);
        let changes_phase = self.last.is_some_and(|last| last.phase != report.phase);
        self.faulted |= report.rolled_back;

        let mut counts = Vec::new();
        for (count, amount) in [(Count::Requests, report.requests), (Count::Tokens, report.tokens)] {
            if let Some(amount) = amount {
                counts.push((count, amount));
            }
        }

        if report.serving && (report.work > 0.0 || report.latencies.count() > 0.0) {
            counts.extend(self.classify_serving(report, was_running, circumstances));
        } else if report.work > 0.0 {
            self.classify_training(report, was_running, circumstances);
            counts.push((Count::Steps, report.work - report.redone));
        } else if report.fresh && was_running && !self.faulted {
            self.decide(report.at_ms, []);
        } else if was_running && changes_phase && !report.serving && !self.faulted {
            self.classify_end_of_running(report.at_ms);
        } else if report.fresh || changes_phase || self.last.is_none() {
            self.decide_no_work(report.at_ms);
        }

        if report.work > 0.0 || report.fresh || changes_phase {
            self.progressed_ms = Some(report.at_ms);
        }
        if report.work > 0.0 {
            self.starting = false;
            self.faulted = false;
        }
        let has_queue = report.queue.map_or(self.last.is_some_and(|last| last.has_queue), |queue| queue > 0.0);
        let Report { at_ms, phase, serving, polled, .. } = *report;
        self.last = Some(LastReport { at_ms, phase, serving, polled, has_queue });
        counts
    }

    /// Until it announced another phase, the workload was working towards its next report, unless that was overdue.
    fn classify_end_of_running(&mut self, at_ms: i64) {
        let is_overdue = match (self.progressed_ms, self.report_gaps_ms.usual()) {
            (Some(progressed_ms), Some(gap_ms)) => at_ms - progressed_ms > (STALL_FACTOR * gap_ms) as i64,
            _ => false,
        };
        if is_overdue {
            self.decide_no_work(at_ms);
        } else {
            self.decide(at_ms, [(Outcome::Productive, 1.0)]);
        }
    }

    fn classify_training(&mut self, report: &Report, was_running: bool, circumstances: Circumstances) {
        let elapsed_ms = self.ms_since_progress(report.at_ms) as f64;
        let expected_ms = self.ms_per_unit.usual().map(|unit_ms| unit_ms * report.work);

        // After a stall or another phase, only the usual time for this work counts as working time.
        if was_running {
            if let Some(expected_ms) = expected_ms
                && elapsed_ms > (STALL_FACTOR * expected_ms).max(expected_ms + circumstances.window_ms as f64 / 2.0)
            {
                self.decide_no_work(report.at_ms - expected_ms as i64);
            }
            self.ms_per_unit.push(elapsed_ms / report.work);
            self.report_gaps_ms.push(elapsed_ms);
        } else {
            self.decide_no_work(report.at_ms - expected_ms.unwrap_or(0.0) as i64);
        }

        let working = circumstances.slowdown.map_or(1.0, f64::recip);
        let redone = report.redone / report.work;
        let shares = [
            (Outcome::Productive, working * (1.0 - redone)),
            (Outcome::Redone, working * redone),
            (Outcome::Contention, 1.0 - working),
        ];
        self.decide(report.at_ms, shares);
    }

    /// Returns how many requests and tokens were compared with the latency target, and how many of them met it.
    fn classify_serving(
        &mut self,
        report: &Report,
        was_running: bool,
        circumstances: Circumstances,
    ) -> Vec<(Count, f64)> {
        let timeout_ms = self.silence_timeout_ms(circumstances);
        let was_quiet = self.progressed_ms.is_none_or(|progressed_ms| report.at_ms - progressed_ms > timeout_ms);
        if was_quiet || !was_running {
            // A request that ends a quiet time has taken only its own latency.
            let working_ms = (report.latencies.quantile(1.0).unwrap_or(0.0) * 1e3) as i64;
            self.decide_no_work(report.at_ms - working_ms);
        }
        let Some(target) = circumstances.latency_target else {
            self.decide(report.at_ms, [(Outcome::Productive, 1.0)]);
            return Vec::new();
        };

        for (awaiting, added) in self.awaiting_latency.iter_mut().zip([report.requests, report.tokens]) {
            if let Some(added) = added {
                *awaiting = Some(added + awaiting.unwrap_or(0.0));
            }
        }
        let timed_requests = report.latencies.count();
        if timed_requests == 0.0 {
            if report.at_ms - self.classified_until_ms > LATENCY_TIMEOUT_SILENCES * timeout_ms {
                self.decide(report.at_ms, []);
                self.awaiting_latency = [None; 2];
            }
            return Vec::new();
        }

        let good = report.latencies.within(target) / timed_requests;
        self.decide(report.at_ms, [(Outcome::Productive, good), (Outcome::Late, 1.0 - good)]);
        let [requests, tokens] = std::mem::take(&mut self.awaiting_latency);
        let mut counts = Vec::new();
        if let Some(requests) = requests {
            counts.extend([(Count::JudgedRequests, requests), (Count::GoodRequests, requests * good)]);
        }
        if let Some(tokens) = tokens {
            counts.extend([(Count::JudgedTokens, tokens), (Count::GoodTokens, tokens * good)]);
        }
        counts
    }
}
