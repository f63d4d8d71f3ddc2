//! One process's ticks over one window, and the speeds that they show.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use super::holds::Holds;
use super::mix::Mix;
use crate::input::launches::{LaunchReport, Tick, Timing};
use crate::statistics::median;

/// A window keeps at most this many ticks and holds of one process, and the usual duration of this many kernels.
const MAX_TICKS: usize = 8_192;
const MAX_KERNELS: usize = 1_024;
/// A process rests if it has nothing on the device for this part of a window, and for this many times as long as the
/// longest gap that is usual for it. Rests, such as checkpoints, are cut out.
const REST_PART: f64 = 0.05;
const REST_FACTOR: f64 = 2.0;
/// The usual gap is the median over this many windows.
const GAP_WINDOWS: usize = 7;
/// A launch rate needs this part of a window to be left after that, and this many ticks.
const MIN_ACTIVE_PART: f64 = 0.5;
const MIN_TICKS: usize = 10;
/// The launch rate fades in and out over this part of the window, so that steps which the edges cut hardly count.
const TAPER_PART: f64 = 0.25;
/// Bursts say how fast a process is only if they hold this part of its launches.
const MIN_BURST_COVERAGE: f64 = 0.5;
/// A speed needs this many bursts or timings in a window.
const MIN_PIECES: usize = 3;

/// A way to measure how long a launch takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Metric {
    /// The time that passes for each launch. It suits a process that always has more work, such as a training run.
    Rate,
    /// The time that each launch spends in a burst. It suits a server, whose rate is only its demand.
    Bursts,
    /// The time that sampled kernels and graphs take. It suits a server that waits in no way that the shim sees.
    Timings,
}

/// What has been reported of one process in the open window.
#[derive(Default)]
pub(super) struct Collector {
    ticks: Vec<Tick>,
    mix: Mix,
    holds: Vec<Range<i64>>,
    launches: u64,
    last_tick_us: Option<i64>,
    /// The longest gap in each of the latest windows in which the process worked.
    longest_gaps_us: VecDeque<f64>,
    /// The first duration of each kernel. It weighs that kernel's timings, so that long and short ones can be added.
    usual_durations_ns: HashMap<u32, u64>,
}

/// The time between two ticks.
#[derive(Clone, Debug)]
pub(super) struct Interval {
    pub span_us: Range<i64>,
    pub tick: Tick,
}

/// An amount of work whose time on the device is known: the bursts that ended in one interval, or one timing.
#[derive(Clone, Debug)]
pub(super) struct Piece {
    /// The interval in which it ended.
    pub ended_us: Range<i64>,
    pub duration_us: f64,
    pub work: f64,
}

/// One process over one window.
pub(super) struct Trace {
    pub window_us: f64,
    pub launches: u64,
    pub mix: Mix,
    pub holds: Holds,
    /// The intervals that are not part of a rest, and in which the process was not held.
    pub intervals: Vec<Interval>,
    /// The lengths of the times with nothing on the device that began and ended in the window, rests included.
    pub gaps_us: Vec<f64>,
    pub bursts: Vec<Piece>,
    pub timings: Vec<Piece>,
}

/// How fast a process was in one window.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    /// The logarithm of the time that a launch took, by each [`Metric`].
    log_times: [Option<f64>; 3],
    /// The part of the time outside rests in which the process had work outstanding.
    pub busy: Option<f64>,
}

impl Interval {
    pub fn length_us(&self) -> f64 {
        (self.span_us.end - self.span_us.start) as f64
    }

    fn is_idle(&self) -> bool {
        self.tick.launches == 0 && self.tick.is_outstanding == Some(false)
    }
}

impl Collector {
    pub fn add(&mut self, report: &LaunchReport) {
        self.launches = self.launches.saturating_add(report.launches);
        self.mix.add(&report.mix);
        self.ticks.extend(report.ticks.iter().take(MAX_TICKS - self.ticks.len()));
        self.holds.extend(report.holds.iter().take(MAX_TICKS - self.holds.len()).cloned());
    }

    /// Ends the window, which was this long.
    pub fn close(&mut self, window_us: f64) -> Trace {
        let mut intervals = Vec::with_capacity(self.ticks.len());
        for tick in self.ticks.drain(..) {
            if let Some(before_us) = self.last_tick_us.replace(tick.at_us)
                && before_us < tick.at_us
            {
                intervals.push(Interval { span_us: before_us..tick.at_us, tick });
            }
        }
        let rest_us = self.rest_us(&intervals).max(REST_PART * window_us);
        Trace {
            window_us,
            launches: std::mem::take(&mut self.launches),
            mix: std::mem::take(&mut self.mix),
            holds: Holds::new(std::mem::take(&mut self.holds), &intervals, window_us),
            gaps_us: gaps_us(&intervals),
            bursts: bursts(&intervals),
            timings: intervals.iter().filter_map(|interval| self.timing(interval)).collect(),
            intervals: without_rests(&intervals, rest_us),
        }
    }

    /// Returns the length from which a gap is unusual for the process.
    fn rest_us(&mut self, intervals: &[Interval]) -> f64 {
        if self.launches > 0 {
            self.longest_gaps_us.push_back(runs(intervals).map(length_us).fold(0.0, f64::max));
            self.longest_gaps_us.drain(..self.longest_gaps_us.len().saturating_sub(GAP_WINDOWS));
        }
        REST_FACTOR * median(self.longest_gaps_us.iter().copied()).unwrap_or(0.0)
    }

    fn timing(&mut self, interval: &Interval) -> Option<Piece> {
        let Timing { key, duration_ns } = interval.tick.timing.filter(|timing| timing.duration_ns > 0)?;
        if self.usual_durations_ns.len() < MAX_KERNELS {
            self.usual_durations_ns.entry(key).or_insert(duration_ns);
        }
        Some(Piece {
            ended_us: interval.span_us.clone(),
            duration_us: duration_ns as f64 / 1e3,
            work: *self.usual_durations_ns.get(&key)? as f64 / 1e9,
        })
    }
}

fn bursts(intervals: &[Interval]) -> Vec<Piece> {
    let with_bursts =
        intervals.iter().filter(|interval| interval.tick.burst_us > 0 && interval.tick.burst_launches > 0);
    let pieces: Vec<Piece> = with_bursts
        .map(|interval| Piece {
            ended_us: interval.span_us.clone(),
            duration_us: interval.tick.burst_us.into(),
            work: interval.tick.burst_launches.into(),
        })
        .collect();
    let launches: f64 = intervals.iter().map(|interval| f64::from(interval.tick.launches)).sum();
    let is_covered = pieces.iter().map(|piece| piece.work).sum::<f64>() >= MIN_BURST_COVERAGE * launches;
    if is_covered { pieces } else { Vec::new() }
}

fn length_us(intervals: &[Interval]) -> f64 {
    intervals.iter().map(Interval::length_us).sum()
}

/// Joins successive idle intervals. The shim of a resting process ticks seldom, so one interval can be a rest too.
fn runs(intervals: &[Interval]) -> impl Iterator<Item = &[Interval]> {
    intervals.chunk_by(|first, second| first.is_idle() && second.is_idle())
}

fn gaps_us(intervals: &[Interval]) -> Vec<f64> {
    let Some(first) = intervals.iter().position(|interval| !interval.is_idle()) else { return Vec::new() };
    let last = intervals.iter().rposition(|interval| !interval.is_idle()).unwrap_or(first);
    runs(&intervals[first..last])
        .filter(|run| run.iter().all(|interval| interval.is_idle() && interval.tick.held_us == 0))
        .map(length_us)
        .collect()
}

fn without_rests(intervals: &[Interval], rest_us: f64) -> Vec<Interval> {
    let active = runs(intervals).filter(|run| length_us(run) <= rest_us).flatten();
    // The time for which the process is itself held is no fault of a neighbour's.
    active.filter(|interval| interval.tick.held_us == 0).cloned().collect()
}

fn log_time(pieces: &[Piece]) -> Option<f64> {
    let seconds: f64 = pieces.iter().map(|piece| piece.duration_us / 1e6).sum();
    let work: f64 = pieces.iter().map(|piece| piece.work).sum();
    (pieces.len() >= MIN_PIECES).then(|| (seconds / work).ln())
}

impl Trace {
    /// Returns the time that is not part of a rest.
    pub fn active_us(&self) -> f64 {
        length_us(&self.intervals)
    }

    /// Returns whether enough of the window is left for a launch rate.
    pub fn has_rate(&self) -> bool {
        self.intervals.len() >= MIN_TICKS && self.active_us() >= MIN_ACTIVE_PART * self.window_us
    }

    pub fn is_working(&self) -> bool {
        self.launches > 0 || self.intervals.iter().any(|interval| interval.tick.is_outstanding == Some(true))
    }

    /// Returns the part of the time outside rests in which the process had work outstanding.
    pub fn busy(&self) -> Option<f64> {
        let states = self.intervals.iter().filter_map(|interval| interval.tick.is_outstanding);
        super::super::level::mean(states.map(f64::from))
    }

    fn log_time_by_rate(&self) -> Option<f64> {
        if !self.has_rate() {
            return None;
        }
        let active_us = self.active_us();
        let mut passed_us = 0.0;
        let mut seconds = 0.0;
        let mut launches = 0.0;
        for interval in &self.intervals {
            let middle_us = passed_us + interval.length_us() / 2.0;
            passed_us += interval.length_us();
            let weight = (middle_us.min(active_us - middle_us) / (TAPER_PART * active_us)).min(1.0);
            seconds += weight * interval.length_us() / 1e6;
            launches += weight * f64::from(interval.tick.launches);
        }
        (launches > 0.0).then(|| (seconds / launches).ln())
    }

    pub fn sample(&self) -> Sample {
        Sample {
            log_times: [self.log_time_by_rate(), log_time(&self.bursts), log_time(&self.timings)],
            busy: self.busy(),
        }
    }
}

impl Sample {
    /// Returns the logarithm of the seconds that a launch took, if the window shows that.
    pub fn log_time(&self, metric: Metric) -> Option<f64> {
        self.log_times[metric as usize]
    }
}
