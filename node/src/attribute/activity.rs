//! Spreads a slice's activity over its shares, so that the shares' activity adds up to the slice's.
//!
//! The driver measures activity for a whole slice, and at best samples it for each process. A share that has samples
//! is weighed by them. The busy time that the samples do not explain goes to the other shares, by their held size.

use gpuledger_model::units::{Parts, apportion};
use gpuledger_model::usage::record::{Basis, Figure, Holder, Measure, Sharing};

use super::{Share, fixed_point};
use crate::input::reading::Activity;

/// A momentary busy figure is not used for the interval if it is further than this from the processes' samples.
const MAX_DISAGREEMENT: f64 = 0.15;

/// What the per-process samples of a slice add up to.
#[derive(Clone, Copy)]
struct Samples {
    total: f64,
    /// Every share that has a process has samples.
    are_complete: bool,
}

impl Samples {
    /// The samples cover the whole interval, whereas a periodic load can always be busy, or always at rest, at its end.
    fn contradict(self, momentary_busy: f64) -> bool {
        let differs = momentary_busy == 0.0 || (momentary_busy - self.total.min(1.0)).abs() > MAX_DISAGREEMENT;
        self.are_complete && self.total > 0.0 && differs
    }

    /// Returns the share's sampled activity. Samples that are all zero cannot divide anything, so they are not used.
    fn usable_for(self, share: &Share) -> Option<f64> {
        if self.total > 0.0 || !self.are_complete { share.sampled_activity } else { None }
    }
}

fn is_running(share: &Share) -> bool {
    !share.processes.is_empty()
}

/// Returns the indexes of the shares that get the activity: those with a process, or else the idle one, or else all.
fn recipients(shares: &[Share]) -> Vec<usize> {
    let any_running = shares.iter().any(is_running);
    let any_idle = shares.iter().any(|share| share.holder == Holder::Idle);
    let is_recipient =
        |share: &Share| if any_running { is_running(share) } else { share.holder == Holder::Idle || !any_idle };
    (0..shares.len()).filter(|&index| is_recipient(&shares[index])).collect()
}

fn weights(shares: &[Share], recipients: &[usize], samples: Samples, busy: Option<f64>) -> Vec<u64> {
    let recipients = recipients.iter().map(|&index| &shares[index]);
    let unsampled = recipients.clone().filter(|share| samples.usable_for(share).is_none());
    let unsampled_parts: u64 = unsampled.map(|share| share.parts.0).sum();
    let unexplained = if samples.total > 0.0 { (busy.unwrap_or(1.0) - samples.total).max(0.0) } else { 1.0 };

    let weight = |share: &Share| {
        let by_size = unexplained * share.parts.0 as f64 / unsampled_parts.max(1) as f64;
        fixed_point(samples.usable_for(share).unwrap_or(by_size))
    };
    recipients.map(weight).collect()
}

/// Fills in the activity of `shares`, which hold `capacity` between them. `activity` is relative to that capacity.
pub(super) fn spread(activity: &Activity, capacity: Parts, shares: &mut [Share]) {
    let samples = Samples {
        total: shares.iter().filter_map(|share| share.sampled_activity).sum(),
        are_complete: shares.iter().filter(|share| is_running(share)).all(|share| share.sampled_activity.is_some()),
    };
    let measured_busy = activity.busy.filter(|&busy| !(activity.busy_momentary && samples.contradict(busy)));
    // Without a figure for the slice, the processes' samples are all there is.
    let sampled_busy = (samples.are_complete && shares.iter().any(is_running)).then_some(samples.total.min(1.0));
    let busy = measured_busy.or(sampled_busy);

    let recipients = recipients(shares);
    let weights = weights(shares, &recipients, samples, busy);

    for (measure, ratio) in Measure::ACTIVITY.into_iter().zip([busy, activity.sm, activity.tensor, activity.dram]) {
        let Some(ratio) = ratio else { continue };
        let is_measured = measure != Measure::Active || measured_busy.is_some();
        let is_relayed = if measure == Measure::Active { activity.busy_relayed } else { activity.relayed };
        let slice_basis = if is_relayed { Basis::Sampled } else { Basis::Measured };
        let total = capacity.scaled(ratio).0;

        for share in shares.iter_mut() {
            share.activity[measure] = Some(Figure { amount: 0, basis: slice_basis });
        }
        for (&index, amount) in recipients.iter().zip(apportion(total, &weights)) {
            let share = &mut shares[index];
            let follows_samples = samples.usable_for(share).is_some() || (samples.are_complete && total == 0);
            let basis = if share.holder.sharing() == Some(Sharing::Mps) {
                Basis::Estimated
            } else if is_measured && (recipients.len() == 1 || share.holder == Holder::Idle) {
                slice_basis
            } else if measure == Measure::Active && follows_samples {
                Basis::Sampled
            } else {
                Basis::Estimated
            };
            share.activity[measure] = Some(Figure { amount, basis });
        }
    }
}
