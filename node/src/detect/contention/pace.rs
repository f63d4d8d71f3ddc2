//! Sums a workload's progress reports into its *pace* for each of the detectors' windows.
//!
//! The pace of a training run is the time that one unit of work takes, and that of a server is its tail latency. A
//! measurement runs from one report of work to another, so that no step is cut in two. It can therefore cover more than
//! a window, and a window can have none.

use std::ops::Range;

use crate::goodput::stream::Report;
use crate::input::progress::{Latencies, Phase, Source};

/// Fewer requests than this say little about a tail, so they are kept for the next window.
const MIN_LATENCIES: f64 = 20.0;
/// A silence of more than this many times the usual gap between reports is more than a long step.
const OVERDUE_FACTOR: i64 = 4;

/// What a workload's pace is measured in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PaceMetric {
    #[default]
    TimePerWork,
    TailLatency,
}

/// What a workload's reports show for one window.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pace {
    pub metric: PaceMetric,
    /// The pace in seconds, with the uptimes that it covers. A window may have too few reports for one.
    pub seconds: Option<(f64, Range<i64>)>,
    /// The median latency over those uptimes, in seconds.
    pub median_latency: Option<f64>,
    /// The requests that arrived each second over those uptimes.
    pub load: Option<f64>,
    /// Whether the workload had work waiting, so that a lower rate is not just less demand.
    pub demand: bool,
    /// The work done each second in this window.
    pub rate: f64,
    /// Whether the workload is working. This is `None` if it is silent, and may be in a long step.
    pub working: Option<bool>,
    /// For how long the workload has done nothing although it had work waiting.
    pub stalled_ms: i64,
}

impl Pace {
    /// Returns the pace without the uptimes that it covers.
    pub fn measured_seconds(&self) -> Option<f64> {
        self.seconds.as_ref().map(|&(seconds, _)| seconds)
    }
}

/// The last report of work.
#[derive(Clone, Copy)]
struct LastWork {
    at_ms: i64,
    /// The longest that the gap between such reports has lately been. It is 0 until there have been two.
    usual_gap_ms: i64,
}

/// Collects one workload's reports, and gives its pace when a window closes.
#[derive(Default)]
pub struct PaceTracker {
    /// If the workload's processes count different runs, this is the one source whose pace is being measured.
    pub only_of: Option<Source>,
    metric: PaceMetric,
    serving: bool,
    phase: Phase,
    /// The uptimes of the open measurement, which `work` and `latencies` are sums over.
    during: Option<Range<i64>>,
    work: f64,
    latencies: Latencies,
    /// The length of the workload's queue at the start of the measurement.
    queue_at_start: Option<f64>,
    queue: Option<f64>,
    work_in_window: f64,
    last_work: Option<LastWork>,
}

impl PaceTracker {
    pub fn add(&mut self, report: &Report) {
        let was_running = std::mem::replace(&mut self.phase, report.phase) == Phase::Running;
        self.serving = report.serving;
        self.work_in_window += report.work;
        self.queue = report.queue.or(self.queue);
        if report.work > 0.0 {
            self.only_of = report.only_of;
            self.note_work(report.at_ms);
        }
        let has_latencies = report.latencies.count() > 0.0;
        if has_latencies {
            self.metric = PaceMetric::TailLatency;
        }

        match &mut self.during {
            _ if report.phase != Phase::Running => self.begin_measurement(None),
            Some(during) if was_running && !report.fresh => {
                if report.work > 0.0 || has_latencies {
                    during.end = report.at_ms;
                }
                self.work += report.work;
                self.latencies.merge(&report.latencies);
            }
            _ => self.begin_measurement(Some(report.at_ms)),
        }
    }

    fn note_work(&mut self, at_ms: i64) {
        let usual_gap_ms = match self.last_work {
            None => 0,
            // The usual gap shrinks by at most a tenth with each report, and one long pause raises it only so far.
            Some(last) if last.usual_gap_ms > 0 => {
                (at_ms - last.at_ms).clamp(last.usual_gap_ms * 9 / 10, OVERDUE_FACTOR * last.usual_gap_ms)
            }
            Some(last) => at_ms - last.at_ms,
        };
        self.last_work = Some(LastWork { at_ms, usual_gap_ms });
    }

    /// Drops the open measurement, and begins another if `at_ms` is given.
    fn begin_measurement(&mut self, at_ms: Option<i64>) {
        self.during = at_ms.map(|at_ms| at_ms..at_ms);
        self.work = 0.0;
        self.latencies = Latencies::default();
        self.queue_at_start = self.queue;
    }

    /// Closes `window`, and returns the pace in it. `quantile` says which latency counts as a server's tail.
    pub fn close_window(&mut self, window: Range<i64>, quantile: f64) -> Pace {
        let rate = std::mem::take(&mut self.work_in_window) * 1e3 / (window.end - window.start).max(1) as f64;
        let demand = !self.serving || self.queue > Some(0.0);
        let is_overdue = self
            .last_work
            .is_some_and(|last| last.usual_gap_ms > 0 && window.end - last.at_ms > OVERDUE_FACTOR * last.usual_gap_ms);
        let working = match self.phase {
            _ if rate > 0.0 => Some(true),
            Phase::Running if demand && !is_overdue => None,
            Phase::Other => None,
            _ => Some(false),
        };
        let stalled_ms = match &self.during {
            Some(during) if demand => window.end - during.end,
            _ => 0,
        };

        let mut pace = Pace { metric: self.metric, demand, rate, working, stalled_ms, ..Pace::default() };
        self.finish_measurement(&mut pace, quantile);
        pace
    }

    /// Puts the open measurement into `pace` and begins the next, if it has enough in it.
    fn finish_measurement(&mut self, pace: &mut Pace, quantile: f64) {
        let Some(during) = self.during.clone().filter(|during| !during.is_empty()) else { return };
        let elapsed_seconds = (during.end - during.start) as f64 / 1e3;
        let requests = self.latencies.count();
        // A high quantile needs enough requests for one to lie above it.
        let min_requests = MIN_LATENCIES.max(1.0 / (1.0 - quantile) - 0.5);

        let seconds = match self.metric {
            PaceMetric::TimePerWork => (self.work > 0.0).then(|| elapsed_seconds / self.work),
            PaceMetric::TailLatency if requests < min_requests => None,
            PaceMetric::TailLatency => {
                let queued = self.queue_at_start.zip(self.queue).map_or(0.0, |(before, after)| after - before);
                pace.load = Some((requests + queued).max(1.0) / elapsed_seconds);
                pace.demand = true;
                pace.median_latency = self.latencies.quantile(0.5).filter(|&seconds| seconds > 0.0);
                self.latencies.quantile(quantile).filter(|&seconds| seconds > 0.0)
            }
        };
        if let Some(seconds) = seconds {
            self.begin_measurement(Some(during.end));
            pace.seconds = Some((seconds, during));
        }
    }
}
