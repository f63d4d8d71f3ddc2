//! A training run, whose steps take the times of a measured one.

use super::ProgressReport;
use super::reference::Run;

/// How far a training job has got.
pub(super) struct Steps<'a> {
    run: &'a Run,
    /// How many of the measured run's seconds have been done. It is negative during the first step.
    done: f64,
    /// Where in the measured run the job goes on after its first step.
    offset: f64,
    count: f64,
    /// The report of the latest step, until the caller takes it.
    pub unreported: Option<ProgressReport>,
}

impl<'a> Steps<'a> {
    /// `phase`, from 0 to 1, says where in the measured run to begin.
    pub fn new(run: &'a Run, phase: f64) -> Self {
        Self { run, done: -run.first, offset: phase * run.ends[run.ends.len() - 1], count: 0.0, unreported: None }
    }

    /// Runs at `speed` for the `seconds` that end at `until`.
    pub fn advance(&mut self, speed: f64, seconds: f64, until: f64) {
        self.done += speed * seconds;
        if self.done <= 0.0 || speed == 0.0 {
            return;
        }
        let ends = &self.run.ends;
        let run_seconds = ends[ends.len() - 1];
        let position = self.done + self.offset;
        let within_run = position % run_seconds;
        let steps = ends.partition_point(|&end| end <= within_run);
        let count = (position / run_seconds).floor() * ends.len() as f64 + steps as f64;

        if count > self.count {
            let since_step = within_run - steps.checked_sub(1).map_or(0.0, |last| ends[last]);
            let at = (until - since_step / speed).max(until - seconds);
            self.count = count;
            self.unreported = Some(ProgressReport::Steps { at, count });
        }
    }
}
