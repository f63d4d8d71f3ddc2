//! Draws the changes that a job goes through by itself, for which no neighbour is to blame.

use std::ops::Range;
use std::sync::Arc;

use super::{Activity, Job, Phase, Traffic};
use crate::kernels::random::Random;

/// Returns phases that last for a time from `length`, with a time from `between` before each.
pub(super) fn recurring(
    random: &mut Random,
    present: &Range<f64>,
    activity: Activity,
    between: Range<f64>,
    length: Range<f64>,
) -> Vec<Phase> {
    let mut phases = Vec::new();
    let mut start = present.start + random.within(between.clone());
    while start < present.end {
        let end = start + random.within(length.clone());
        phases.push(Phase { during: start..end, activity });
        start = end + random.within(between.clone());
    }
    phases
}

/// Returns the checkpoints and evaluations of a training run. Some runs have neither.
pub(super) fn of_training(random: &mut Random, present: &Range<f64>) -> Vec<Phase> {
    let mut phases = Vec::new();
    if random.chance(0.6) {
        phases.extend(recurring(random, present, Activity::Checkpoint, 300.0..1_200.0, 3.0..40.0));
    }
    if random.chance(0.5) {
        phases.extend(recurring(random, present, Activity::Evaluation, 400.0..1_800.0, 20.0..120.0));
    }
    phases
}

/// Returns a change of some minutes that can look like contention.
fn disturbance(random: &mut Random, start: f64) -> Phase {
    let activities = [
        Activity::OtherBatchSize,
        Activity::Heavier(random.within(1.25..1.8)),
        Activity::CpuStarvation { extra: random.within(0.3..1.5), is_visible: random.chance(0.7) },
    ];
    Phase { during: start..start + random.within(120.0..900.0), activity: *random.pick(&activities) }
}

/// Returns about one disturbance an hour, and one more at a tenth of the moments at which a neighbour starts.
pub(super) fn disturbances(random: &mut Random, present: &Range<f64>, neighbours: &[Job]) -> Vec<Phase> {
    let mut phases = Vec::new();
    let mut start = present.start + 3_600.0 * random.exponential();
    while start < present.end {
        phases.push(disturbance(random, start));
        start += 3_600.0 * random.exponential();
    }
    for start in neighbours.iter().filter_map(|job| job.starts().next()) {
        if random.chance(0.1) {
            let offset = random.within(-10.0..10.0);
            phases.push(disturbance(random, start + offset));
        }
    }
    phases
}

/// Returns a load that swells and ebbs. Now and then it falls to a fraction or doubles, for some minutes.
pub(super) fn load_levels(random: &mut Random, seconds: f64) -> Arc<[f64]> {
    let count = (seconds / Traffic::LEVEL_SECONDS).ceil() as usize;
    let swell_seconds = random.within(1_200.0..7_200.0);
    let offset = random.fraction();
    let mut levels = Vec::new();
    while levels.len() < count {
        let (factor, length) = match random.fraction() {
            ..0.15 => (random.within(0.05..0.5), random.within(120.0..600.0)),
            ..0.3 => (random.within(1.5..2.0), random.within(30.0..240.0)),
            _ => (1.0, random.within(300.0..900.0)),
        };
        for _ in 0..(length / Traffic::LEVEL_SECONDS) as usize {
            let turns = offset + levels.len() as f64 * Traffic::LEVEL_SECONDS / swell_seconds;
            levels.push(factor * (1.0 + 0.3 * (turns * std::f64::consts::TAU).sin()));
        }
    }
    levels.into()
}
