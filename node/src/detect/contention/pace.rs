//! Sums a workload's reports into one figure for each of the detectors' windows.

use std::ops::Range;

use crate::goodput::stream::Report;
use crate::input::progress::{Latencies, Phase, Source};

/// Fewer requests than this say little of a tail, and wait for the next window's.
const FEWEST_LATENCIES: f64 = 20.0;

/// A silence of this many times the usual is no long step.
const OVERDUE: i64 = 4;

/// What harm is measured by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Gauge {
    #[default]
    TimePerWork,
    TailLatency,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pace {
    pub gauge: Gauge,
    /// By the gauge, with the uptimes that it covers. A window may have too little for one.
    pub seconds: Option<(f64, Range<i64>)>,
    /// The median latency in that time.
    pub typical: Option<f64>,
    /// Requests that arrived each second, in that time.
    pub load: Option<f64>,
    /// Whether it had work waiting, so that a lower rate is not just less demand.
    pub demand: bool,
    /// Work a second in this window.
    pub rate: f64,
    /// `None` where it is silent, and may be in a long step.
    pub working: Option<bool>,
    /// How long it has done nothing while it should have.
    pub stalled_ms: i64,
}

#[derive(Default)]
pub struct Pacer {
    pub only_of: Option<Source>,
    gauge: Gauge,
    serving: bool,
    phase: Phase,
    /// What the sums cover. It begins and ends with work, so no step is cut.
    during: Option<Range<i64>>,
    work: f64,
    latencies: Latencies,
    /// At the start of that time, and now.
    queue: [Option<f64>; 2],
    work_in_window: f64,
    /// When it last reported work, and how long that has taken lately at most.
    worked: Option<(i64, i64)>,
}

impl Pacer {
    pub fn add(&mut self, report: &Report) {
        let was_running = std::mem::replace(&mut self.phase, report.phase) == Phase::Running;
        self.serving = report.serving;
        self.only_of = if report.work > 0.0 { report.only_of } else { self.only_of };
        self.work_in_window += report.work;
        if report.work > 0.0 {
            let usual_ms = |(at_ms, usual_ms): (i64, i64)| match report.at_ms - at_ms {
                gap_ms if usual_ms > 0 => gap_ms.clamp(usual_ms * 9 / 10, OVERDUE * usual_ms),
                gap_ms => gap_ms,
            };
            self.worked = Some((report.at_ms, self.worked.map_or(0, usual_ms)));
        }
        self.queue[1] = report.queue.or(self.queue[1]);
        let timed = report.latencies.count() > 0.0;
        if timed {
            self.gauge = Gauge::TailLatency;
        }
        match &mut self.during {
            _ if report.phase != Phase::Running => self.begin(None),
            Some(during) if was_running && !report.fresh => {
                if report.work > 0.0 || timed {
                    during.end = report.at_ms;
                }
                self.work += report.work;
                self.latencies.merge(&report.latencies);
            }
            _ => self.begin(Some(report.at_ms)),
        }
    }

    fn begin(&mut self, at_ms: Option<i64>) {
        (self.during, self.work, self.latencies) = (at_ms.map(|at_ms| at_ms..at_ms), 0.0, Latencies::default());
        self.queue[0] = self.queue[1];
    }

    /// Ends `window`.
    pub fn take(&mut self, window: Range<i64>, quantile: f64) -> Pace {
        let rate = std::mem::take(&mut self.work_in_window) * 1e3 / (window.end - window.start).max(1) as f64;
        let demand = !self.serving || self.queue[1] > Some(0.0);
        let overdue = self.worked.is_some_and(|(at_ms, gap_ms)| gap_ms > 0 && window.end - at_ms > OVERDUE * gap_ms);
        let working = match self.phase {
            _ if rate > 0.0 => Some(true),
            Phase::Running if demand && !overdue => None,
            Phase::Other => None,
            _ => Some(false),
        };
        let stalled_ms = self.during.as_ref().filter(|_| demand).map_or(0, |during| window.end - during.end);
        let mut pace = Pace { gauge: self.gauge, demand, rate, working, stalled_ms, ..Pace::default() };
        let Some(during) = self.during.clone().filter(|during| !during.is_empty()) else { return pace };
        let (elapsed, timed) = ((during.end - during.start) as f64 / 1e3, self.latencies.count());
        let seconds = match self.gauge {
            Gauge::TimePerWork => (self.work > 0.0).then(|| elapsed / self.work),
            Gauge::TailLatency if timed < FEWEST_LATENCIES.max(1.0 / (1.0 - quantile) - 0.5) => None,
            Gauge::TailLatency => {
                let queued = self.queue[0].zip(self.queue[1]).map_or(0.0, |(before, after)| after - before);
                (pace.load, pace.demand) = (Some((timed + queued).max(1.0) / elapsed), true);
                pace.typical = self.latencies.quantile(0.5).filter(|&seconds| seconds > 0.0);
                self.latencies.quantile(quantile).filter(|&seconds| seconds > 0.0)
            }
        };
        if let Some(seconds) = seconds {
            self.begin(Some(during.end));
            pace.seconds = Some((seconds, during));
        }
        pace
    }
}
