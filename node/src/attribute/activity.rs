//! Spreads a slice's activity over its shares, so that theirs adds up to the slice's.

use gpuledger_model::units::{Parts, apportion};
use gpuledger_model::usage::record::{Basis, Figure, Holder, Measure, Sharing};

use super::{Share, fixed_point};
use crate::input::reading::Activity;

/// A momentary figure that is further than this from the processes' samples does not stand for the interval.
const MAX_DISAGREEMENT: f64 = 0.15;

/// `activity` is relative to `capacity`, of which `shares` are the holders.
pub(super) fn spread(activity: &Activity, capacity: Parts, shares: &mut [Share]) {
    let running = |share: &Share| !share.processes.is_empty();
    let sampled: f64 = shares.iter().filter_map(|share| share.sampled_activity).sum();
    let all_sampled = shares.iter().filter(|share| running(share)).all(|share| share.sampled_activity.is_some());
    let running_count = shares.iter().filter(|share| running(share)).count();
    // The samples cover the whole interval. A periodic load can always be busy, or always at rest, at its end.
    let contradicted =
        |busy: f64| all_sampled && sampled > 0.0 && (busy == 0.0 || (busy - sampled.min(1.0)).abs() > MAX_DISAGREEMENT);
    let measured_busy = activity.busy.filter(|&busy| !(activity.busy_momentary && contradicted(busy)));
    // Without a figure for the slice, the processes' samples are all there is.
    let busy = measured_busy.or((all_sampled && running_count > 0).then_some(sampled.min(1.0)));

    // Samples count where they exist and say something. The remaining busy time follows held shares.
    let by_samples = |share: &Share| share.sampled_activity.filter(|_| sampled > 0.0 || !all_sampled);
    let anyone_idle = shares.iter().any(|share| share.holder == Holder::Idle);
    let takes_part = |share: &Share| match running_count {
        0 => share.holder == Holder::Idle || !anyone_idle,
        _ => running(share),
    };
    let follows = |share: &&Share| takes_part(share) && by_samples(share).is_none();
    let followers_parts: u64 = shares.iter().filter(follows).map(|share| share.parts.0).sum();
    let rest = if sampled > 0.0 { (busy.unwrap_or(1.0) - sampled).max(0.0) } else { 1.0 };
    let weight = |share: &Share| {
        fixed_point(by_samples(share).unwrap_or(rest * share.parts.0 as f64 / followers_parts.max(1) as f64))
    };
    let takers: Vec<usize> = (0..shares.len()).filter(|&index| takes_part(&shares[index])).collect();
    let weights: Vec<u64> = takers.iter().map(|&index| weight(&shares[index])).collect();

    for (measure, ratio) in Measure::ACTIVITY.into_iter().zip([busy, activity.sm, activity.tensor, activity.dram]) {
        let Some(ratio) = ratio else { continue };
        let measured = measure != Measure::Active || measured_busy.is_some();
        let relayed = if measure == Measure::Active { activity.busy_relayed } else { activity.relayed };
        let firm = if relayed { Basis::Sampled } else { Basis::Measured };
        let total = capacity.scaled(ratio).0;
        for share in shares.iter_mut() {
            share.activity[measure] = Some(Figure { amount: 0, basis: firm });
        }
        for (&index, amount) in takers.iter().zip(apportion(total, &weights)) {
            let share = &mut shares[index];
            let basis = if share.holder.sharing() == Some(Sharing::Mps) {
                Basis::Estimated
            } else if measured && (takers.len() == 1 || share.holder == Holder::Idle) {
                firm
            } else if measure == Measure::Active && (by_samples(share).is_some() || (all_sampled && total == 0)) {
                Basis::Sampled
            } else {
                Basis::Estimated
            };
            share.activity[measure] = Some(Figure { amount, basis });
        }
    }
}
