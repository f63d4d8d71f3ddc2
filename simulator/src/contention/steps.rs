//! A training run, whose steps take the times of a measured one.

use super::measured::Run;

pub(super) struct Steps<'a> {
    run: &'a Run,
    /// The measured run's seconds that have been done, with its first step before zero.
    done: f64,
    /// Where in the run it goes on after that step.
    offset: f64,
    count: f64,
    /// When the last one ended.
    pub last: Option<(f64, f64)>,
}

impl<'a> Steps<'a> {
    /// `phase` is from 0 to 1.
    pub fn new(run: &'a Run, phase: f64) -> Self {
        Self { run, done: -run.first, offset: phase * run.ends[run.ends.len() - 1], count: 0.0, last: None }
    }

    /// Runs at `speed` for the `seconds` that end at `until`.
    pub fn advance(&mut self, speed: f64, seconds: f64, until: f64) {
        self.done += speed * seconds;
        if self.done <= 0.0 || speed == 0.0 {
            return;
        }
        let (ends, at) = (&self.run.ends, self.done + self.offset);
        let (rounds, within) = ((at / ends[ends.len() - 1]).floor(), at % ends[ends.len() - 1]);
        let steps = ends.partition_point(|&end| end <= within);
        let count = rounds * ends.len() as f64 + steps as f64;
        if count > self.count {
            let since = within - steps.checked_sub(1).map_or(0.0, |last| ends[last]);
            (self.count, self.last) = (count, Some(((until - since / speed).max(until - seconds), count)));
        }
    }
}
