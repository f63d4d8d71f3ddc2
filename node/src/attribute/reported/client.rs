//! The timeline of one process on one slice, as its shim reports it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use gpuledger_model::usage::record::Owner;

use crate::input::launches::{LaunchReport, Tick};

/// This is over five minutes of ticks, so only a slice that is no longer read comes to lose any.
const MAX_STRETCHES: usize = 16_384;

/// The time from one tick to the next. The later tick stands for all of it.
pub(super) struct Stretch {
    pub from_us: i64,
    pub tick: Tick,
}

impl Stretch {
    /// Returns the part of the stretch that is within `during`.
    fn clipped(&self, during: &Range<i64>) -> Range<i64> {
        self.from_us.max(during.start)..self.tick.at_us.min(during.end)
    }
}

fn length(range: Range<i64>) -> i64 {
    (range.end - range.start).max(0)
}

/// A process that reports. All its times are uptimes.
pub(super) struct Client {
    pub owner: Arc<Owner>,
    pub reported_ms: i64,
    pub has_ended: bool,
    /// When it first reported a launch.
    pub first_launch_ms: Option<i64>,
    /// From its first tick to its latest.
    ticked_us: Option<Range<i64>>,
    /// The latest tick that could tell whether work was outstanding, and what it said.
    last_known: Option<(i64, bool)>,
    stretches: VecDeque<Stretch>,
    /// Its last try at a launch in the stretches that have been forgotten.
    tried_us: i64,
}

impl Client {
    pub fn new(owner: Arc<Owner>) -> Client {
        Client {
            owner,
            reported_ms: 0,
            has_ended: false,
            first_launch_ms: None,
            ticked_us: None,
            last_known: None,
            stretches: VecDeque::new(),
            tried_us: 0,
        }
    }

    /// A tick stands for at most `gap_ms`. One that is out of order is left out.
    pub fn add_report(&mut self, report: &LaunchReport, gap_ms: i64) {
        self.reported_ms = report.uptime_ms;
        self.has_ended = report.is_last;
        self.first_launch_ms = self.first_launch_ms.or((report.launches > 0).then_some(report.uptime_ms));

        let gap_us = gap_ms * 1_000;
        for mut tick in report.ticks.iter().copied() {
            let ticked_us = self.ticked_us.get_or_insert(tick.at_us..tick.at_us);
            if tick.at_us < ticked_us.end {
                continue;
            }
            let from_us = std::mem::replace(&mut ticked_us.end, tick.at_us).max(tick.at_us - gap_us);

            // The shim cannot ask at some moments, as during a capture. Its last answer stands for a short while.
            if let Some(is_outstanding) = tick.is_outstanding {
                self.last_known = Some((tick.at_us, is_outstanding));
            }
            let recent = self.last_known.filter(|&(at_us, _)| tick.at_us - at_us <= gap_us);
            tick.is_outstanding = recent.map(|(_, is_outstanding)| is_outstanding);
            self.stretches.push_back(Stretch { from_us, tick });
        }
        self.stretches.drain(..self.stretches.len().saturating_sub(MAX_STRETCHES));
    }

    /// Returns whether no more ticks are to be expected for the time up to `until_us`.
    pub fn has_reached(&self, until_us: i64) -> bool {
        self.has_ended || self.ticked_us.as_ref().is_none_or(|ticked_us| ticked_us.end >= until_us)
    }

    /// Returns the stretches that touch `during`.
    fn overlapping(&self, during: &Range<i64>) -> impl Iterator<Item = &Stretch> {
        let first = self.stretches.partition_point(|stretch| stretch.tick.at_us <= during.start);
        self.stretches.range(first..).take_while(|stretch| stretch.from_us < during.end)
    }

    /// Returns the stretches whose ticks are in `during`, so that successive intervals get each once.
    pub fn ending_in(&self, during: &Range<i64>) -> impl Iterator<Item = &Stretch> {
        self.overlapping(during).filter(|stretch| stretch.tick.at_us <= during.end)
    }

    /// Returns whether its state is known for at least half of the part of `during` in which it was connected.
    pub fn covers(&self, during: &Range<i64>) -> bool {
        let Some(ticked_us) = &self.ticked_us else { return false };
        let until_us = if self.has_ended { ticked_us.end.min(during.end) } else { during.end };
        let connected_us = length(ticked_us.start.max(during.start)..until_us);

        let known = self.overlapping(during).filter(|stretch| stretch.tick.is_outstanding.is_some());
        let known_us: i64 = known.map(|stretch| length(stretch.clipped(during))).sum();
        known_us > 0 && 2 * known_us >= connected_us
    }

    /// Returns the parts of `during` in which it had work outstanding.
    pub fn outstanding(&self, during: &Range<i64>) -> impl Iterator<Item = Range<i64>> {
        let stretches = self.overlapping(during).filter(|stretch| stretch.tick.is_outstanding == Some(true));
        stretches.map(|stretch| stretch.clipped(during))
    }

    /// Returns whether it may have had work on the device at any time in `during`.
    pub fn may_have_run(&self, during: &Range<i64>) -> bool {
        self.overlapping(during).any(|stretch| stretch.tick.launches > 0 || stretch.tick.is_outstanding != Some(false))
    }

    /// Returns for how much of `during` the shim held it.
    pub fn held_us(&self, during: &Range<i64>) -> i64 {
        // A shim may count a hold only as it ends, so a tick can have more than its own stretch.
        let held_us: i64 = self.ending_in(during).map(|stretch| i64::from(stretch.tick.held_us)).sum();
        held_us.min(length(during.clone()))
    }

    /// Returns when it last launched or was held, up to `until_us`. Before it has done either, that is its first tick.
    pub fn tried_us(&self, until_us: i64) -> i64 {
        let ticks = self.stretches.iter().map(|stretch| &stretch.tick).take_while(|tick| tick.at_us <= until_us);
        let tries = ticks.filter(|tick| tick.launches > 0 || tick.held_us > 0);
        let first_us = self.ticked_us.as_ref().map_or(0, |ticked_us| ticked_us.start);
        tries.last().map_or(self.tried_us.max(first_us), |tick| tick.at_us)
    }

    pub fn forget_until(&mut self, until_us: i64) {
        self.tried_us = self.tried_us(until_us);
        self.stretches.drain(..self.stretches.partition_point(|stretch| stretch.tick.at_us <= until_us));
    }
}
