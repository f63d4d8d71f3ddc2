//! One process's steps on their way through the device. It converts between amounts of work and numbers of launches.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::EPSILON;
use super::sequence::Timeline;
use super::tally::{Latency, Tally};
use super::work::Step;

/// The driver takes this many kernels before a launch blocks, or this many graphs.
const QUEUED_KERNELS: u64 = 1_024;
const QUEUED_GRAPHS: u64 = 8;

/// A step that the host has begun to launch and that the device has not finished.
struct OpenStep {
    step: Step,
    launches: Range<u64>,
    work: Range<f64>,
    alone_seconds: f64,
}

pub(super) struct Stream {
    timelines: Arc<[Timeline]>,
    open: VecDeque<OpenStep>,
    /// The most launches that can be outstanding.
    pub depth: u64,
    /// The work that the device has done.
    pub done: f64,
    /// The work and the launches of every step that has been begun.
    pub total_work: f64,
    pub total_launches: u64,
    /// When the last step finished.
    finished_at: f64,
    /// How much work the device would have had left, without neighbours, when the host was through with the last step.
    backlog_alone: f64,
}

impl Stream {
    pub fn new(timelines: Arc<[Timeline]>, replays_graphs: bool, now: f64) -> Stream {
        Stream {
            timelines,
            open: VecDeque::new(),
            depth: if replays_graphs { QUEUED_GRAPHS } else { QUEUED_KERNELS },
            done: 0.0,
            total_work: 0.0,
            total_launches: 0,
            finished_at: now,
            backlog_alone: 0.0,
        }
    }

    /// Adds a step, and works out how long it would have taken alone, where a backlog hides the host's gap.
    pub fn begin(&mut self, step: Step, launch_seconds: f64, follows_rest: bool) {
        let timeline = &self.timelines[step.timeline];
        let work = step.scale * timeline.seconds();
        let launches = timeline.launches();
        let backlog = if follows_rest { 0.0 } else { self.backlog_alone };
        self.open.push_back(OpenStep {
            step,
            launches: self.total_launches..self.total_launches + launches,
            work: self.total_work..self.total_work + work,
            alone_seconds: (step.gap - backlog).max(0.0) + work,
        });
        self.total_launches += launches;
        self.total_work += work;

        self.backlog_alone = 0.0;
        if !step.waits {
            let unbounded = (backlog - step.gap).max(0.0) + work - launches as f64 * launch_seconds;
            let queue = self.total_work - self.work_before(self.total_launches.saturating_sub(self.depth));
            self.backlog_alone = unbounded.min(queue).max(0.0);
        }
    }

    /// Returns the work of all launches before the one with this number, as far as their steps are still open.
    pub fn work_before(&self, launch: u64) -> f64 {
        let Some(open) = self.open.iter().find(|open| launch < open.launches.end) else { return self.total_work };
        match launch.checked_sub(open.launches.start + 1) {
            Some(last) => open.work.start + open.step.scale * self.timelines[open.step.timeline].ends[last as usize],
            None => open.work.start,
        }
    }

    /// Returns the number of launches that have ended once this much work is done.
    pub fn ended_by(&self, work: f64) -> u64 {
        let work = work + EPSILON;
        let Some(open) = self.open.iter().find(|open| work < open.work.end) else { return self.total_launches };
        let within = (work - open.work.start) / open.step.scale;
        open.launches.start + self.timelines[open.step.timeline].ends.partition_point(|&end| end <= within) as u64
    }

    /// Returns the key and the work of a launch, if its step is open.
    pub fn describe(&self, launch: u64) -> Option<(u32, Range<f64>)> {
        let open = self.open.iter().find(|open| open.launches.contains(&launch))?;
        let key = self.timelines[open.step.timeline].key((launch - open.launches.start) as usize);
        Some((key, self.work_before(launch)..self.work_before(launch + 1)))
    }

    /// Returns the timeline of the step that the device is at.
    pub fn running(&self) -> Option<&Timeline> {
        self.open.front().map(|open| &self.timelines[open.step.timeline])
    }

    /// Does the work up to `done`, beginning at `now`, and tallies the steps that this finishes.
    pub fn advance(&mut self, done: f64, now: f64, slowdown: f64, tally: &mut Tally) {
        while let Some(open) = self.open.pop_front_if(|open| open.work.end <= done + EPSILON) {
            let at = now + (open.work.end - self.done) * slowdown;
            tally.seconds += at - self.finished_at.max(open.step.due);
            tally.alone_seconds += open.alone_seconds;
            if let Some(alone) = open.step.latency_alone {
                tally.latencies.push(Latency::new(at - open.step.due, alone));
            }
            self.finished_at = at;
        }
        self.done = done;
    }
}
