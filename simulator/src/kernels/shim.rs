//! What the shim in one process counts, samples and reports.

use std::ops::Range;
use std::sync::Arc;

use super::EPSILON;
use super::random::Random;
use super::sequence::Timeline;
use super::stream::Stream;

/// A process that has had no work for this long ticks at this slower pace.
const IDLE_AFTER_SECONDS: f64 = 2.0;
const IDLE_TICK_SECONDS: f64 = 0.5;
/// A time-sliced process runs for about this long before another has its turn.
const TIME_SLICE_SECONDS: f64 = 2e-3;
/// A pair of events adds up to this much to a duration.
const EVENT_SECONDS: f64 = 2e-6;
/// Under MPS, work that is longer than this is slowed evenly. Shorter work depends on what happens to run beside it.
const EVEN_WORK_SECONDS: f64 = 1e-3;

/// A process at one instant. Each count is for the time since the tick before.
#[derive(Clone, Copy, Debug)]
pub struct Tick {
    pub at_us: i64,
    pub launches: u32,
    /// The length of the bursts that have ended in a wait, without their holds.
    pub burst_us: u32,
    pub burst_launches: u32,
    pub held_us: u32,
    pub is_outstanding: bool,
    /// The key and the nanoseconds of one kernel or graph.
    pub timing: Option<(u32, u64)>,
}

/// What one job has done since its last report.
#[derive(Clone, Debug)]
pub struct Report {
    /// The job's index in the scenario.
    pub job: usize,
    pub launches: u64,
    /// The launches by a hash of their kernel and grid.
    pub mix: Vec<(u8, u64)>,
    pub ticks: Vec<Tick>,
    /// The microseconds that a probe or a duty cycle's schedule has closed.
    pub holds: Vec<Range<i64>>,
    pub is_last: bool,
}

/// The counts that a tick shows the growth of.
#[derive(Clone, Copy, Default)]
struct Totals {
    launches: u64,
    burst_us: u64,
    burst_launches: u64,
    held_us: u64,
}

/// The launch that is being timed.
enum Sample {
    None,
    /// The launch with this number is next, and its step may not have begun.
    Chosen(u64),
    Queued {
        key: u32,
        work: Range<f64>,
        seconds: f64,
    },
    Done {
        key: u32,
        seconds: f64,
        at: f64,
    },
}

pub(super) struct Shim {
    random: Random,
    tick_seconds: f64,
    is_time_sliced: bool,
    pub next_tick: f64,
    idle_from: f64,
    ticks: Vec<Tick>,
    at_last_tick: Totals,
    sample: Sample,

    /// When the present burst began, less the time held before it, and the number of its first launch.
    burst: (f64, u64),
    burst_seconds: f64,
    burst_launches: u64,

    timelines: Arc<[Timeline]>,
    /// The timeline of the latest steps, and the number of their first launch.
    run: (usize, u64),
    /// The mix has every launch before this one.
    counted: u64,
    mix: [u64; 256],
}

impl Shim {
    pub fn new(timelines: Arc<[Timeline]>, seed: u64, tick_seconds: f64, is_time_sliced: bool, now: f64) -> Shim {
        Shim {
            random: Random::new(seed, 1),
            tick_seconds,
            is_time_sliced,
            next_tick: now + tick_seconds,
            idle_from: now,
            ticks: Vec::new(),
            at_last_tick: Totals::default(),
            sample: Sample::None,
            burst: (now, 0),
            burst_seconds: 0.0,
            burst_launches: 0,
            timelines,
            run: (0, 0),
            counted: 0,
            mix: [0; 256],
        }
    }

    pub fn note_step(&mut self, timeline: usize, first_launch: u64) {
        if timeline != self.run.0 {
            self.count_mix(first_launch);
            self.run = (timeline, first_launch);
        }
    }

    fn count_mix(&mut self, launched: u64) {
        let (timeline, first) = self.run;
        self.timelines[timeline].count(self.counted - first, launched - first, &mut self.mix);
        self.counted = launched;
    }

    /// `unheld_now` is the time less all that the process has been held for.
    pub fn begin_burst(&mut self, unheld_now: f64, launched: u64) {
        self.burst = (unheld_now, launched);
    }

    pub fn end_burst(&mut self, unheld_now: f64, launched: u64) {
        self.burst_seconds += unheld_now - self.burst.0;
        self.burst_launches += launched - self.burst.1;
    }

    /// Follows the sampled launch while the device goes from the stream's work to `done`, beginning at `now`.
    pub fn follow_sample(&mut self, stream: &Stream, done: f64, now: f64, slowdown: f64) {
        if let Sample::Chosen(launch) = self.sample
            && let Some((key, work)) = stream.describe(launch)
        {
            self.sample = Sample::Queued { key, work, seconds: 0.0 };
        }
        let Sample::Queued { key, ref work, seconds } = self.sample else { return };
        if done <= work.start {
            return;
        }
        let seconds = seconds + (done.min(work.end) - stream.done.max(work.start)) * slowdown;
        self.sample = if done + EPSILON < work.end {
            Sample::Queued { key, work: work.clone(), seconds }
        } else {
            let at = now + (work.end - stream.done) * slowdown;
            Sample::Done { key, seconds: self.as_timed(work.end - work.start, seconds), at }
        };
    }

    /// Returns what a pair of events shows for `work` that takes `seconds` on average. The mean is kept.
    fn as_timed(&mut self, work: f64, seconds: f64) -> f64 {
        let unevenness = if self.is_time_sliced {
            let slices = work / TIME_SLICE_SECONDS;
            (slices + self.random.fraction()).floor() / slices
        } else {
            1.0 + self.random.within(-1.0..1.0) * (EVEN_WORK_SECONDS / work).sqrt().min(1.0)
        };
        work + (seconds - work).max(0.0) * unevenness + self.random.within(0.0..EVENT_SECONDS)
    }

    /// Notes that the process has work or is held from `now` until `until`.
    pub fn stay_awake(&mut self, now: f64, until: f64) {
        if now >= self.idle_from {
            self.next_tick = now + self.tick_seconds * self.random.within(0.1..1.9);
        }
        self.idle_from = until + IDLE_AFTER_SECONDS;
    }

    /// Appends the tick that is due. Returns whether it has chosen a new launch to time.
    pub fn tick(&mut self, launches: u64, held_seconds: f64, is_outstanding: bool) -> bool {
        let now = self.next_tick;
        let mean_seconds = if now >= self.idle_from { IDLE_TICK_SECONDS } else { self.tick_seconds };
        self.next_tick += mean_seconds * self.random.within(0.1..1.9);
        if launches == 0 {
            // The shim connects at the first launch.
            return false;
        }

        let mut timing = None;
        if let Sample::Done { key, seconds, at } = self.sample
            && at <= now
        {
            timing = Some((key, (seconds * 1e9) as u64 + 1));
            self.sample = Sample::None;
        }
        let totals = Totals {
            launches,
            burst_us: (self.burst_seconds * 1e6) as u64,
            burst_launches: self.burst_launches,
            held_us: (held_seconds * 1e6) as u64,
        };
        let before = std::mem::replace(&mut self.at_last_tick, totals);
        self.ticks.push(Tick {
            at_us: (now * 1e6) as i64,
            launches: (launches - before.launches) as u32,
            burst_us: (totals.burst_us - before.burst_us) as u32,
            burst_launches: (totals.burst_launches - before.burst_launches) as u32,
            held_us: (totals.held_us - before.held_us) as u32,
            is_outstanding,
            timing,
        });

        let chooses = matches!(self.sample, Sample::None);
        if chooses {
            self.sample = Sample::Chosen(launches);
        }
        chooses
    }

    pub fn take_report(&mut self, job: usize, launched: u64, holds: Vec<Range<i64>>) -> Report {
        self.count_mix(launched);
        let buckets = (0..=u8::MAX).zip(std::mem::replace(&mut self.mix, [0; 256]));
        let mix: Vec<(u8, u64)> = buckets.filter(|&(_, launches)| launches > 0).collect();
        let launches = mix.iter().map(|(_, launches)| launches).sum();
        Report { job, launches, mix, ticks: self.ticks.drain(..).collect(), holds, is_last: false }
    }
}
