//! Divides the time of a slice's MPS clients again, by what their shims report.
//!
//! Time only moves among the clients that report. So the slice's totals stay as they were, and so does the share of
//! any other holder, whatever the reports say.

use gpuledger_model::config::SharedWeight;
use gpuledger_model::units::{Parts, apportion};
use gpuledger_model::usage::record::{Basis, Figure, Measure, Sharing};

use crate::attribute::{Share, fixed_point};

/// What a workload has done in the last few seconds, as fractions of that time.
#[derive(Clone, Copy)]
pub(super) struct RecentUse {
    /// The time that its work would have taken alone. Unlike its time on the device, a neighbour cannot add to this.
    pub work: f64,
    /// The time in which pacing kept it off the device.
    pub paced: f64,
}

type Member<'a> = (&'a mut Share, RecentUse);

/// `shares` are those of one slice. `recent_use` gives `None` for a workload that does not report.
pub(super) fn rebalance(
    shares: &mut [Share],
    shared_weight: SharedWeight,
    recent_use: impl Fn(&Share) -> Option<RecentUse>,
) {
    let clients = shares.iter_mut().filter(|share| share.holder.sharing() == Some(Sharing::Mps));
    let mut members: Vec<Member> = clients.filter_map(|share| recent_use(share).map(|used| (share, used))).collect();
    divide_activity(&mut members);
    if shared_weight == SharedWeight::Declared {
        members.retain(|(share, _)| declared(share) == 0.0);
    }
    divide_held(&mut members);
}

/// Returns the larger of the compute and the memory that the holder's claims declare.
fn declared(share: &Share) -> f64 {
    share.declared.map_or(0.0, |(compute, memory)| compute.max(memory))
}

fn can_divide(weights: &[u64]) -> bool {
    weights.len() > 1 && weights.iter().any(|&weight| weight > 0)
}

fn divide_activity(members: &mut [Member]) {
    let weights: Vec<u64> = members.iter().map(|(_, used)| fixed_point(used.work)).collect();
    if !can_divide(&weights) {
        return;
    }
    for measure in Measure::ACTIVITY {
        let total: Option<u64> = members.iter().map(|(share, _)| share.activity.amount(measure)).sum();
        let Some(total) = total else { continue };
        // The shim sees only whether there is work. That the use of SMs or of memory follows is an estimate.
        let basis = if measure == Measure::Active { Basis::Reported } else { Basis::Estimated };
        for ((share, _), amount) in members.iter_mut().zip(apportion(total, &weights)) {
            share.activity[measure] = Some(Figure { amount, basis });
        }
    }
}

/// A client weighs what it would under time-slicing, with its reported work in place of the driver's samples.
fn divide_held(members: &mut [Member]) {
    let weight = |(share, used): &Member| {
        let memory = share.memory_share.unwrap_or(0.0) * (1.0 - used.paced);
        fixed_point(declared(share).max(memory).max(used.work))
    };
    let weights: Vec<u64> = members.iter().map(weight).collect();
    if !can_divide(&weights) {
        return;
    }

    // A neighbour's report never takes away what a scheduler has granted.
    let floor = |(share, _): &Member| share.slice.weight.scaled(declared(share)).min(share.parts).0;
    let floors: Vec<u64> = members.iter().map(floor).collect();
    let total = members.iter().map(|(share, _)| share.parts.0).sum();
    let has_claims = members.iter().any(|(share, _)| share.declared.is_some());
    for ((share, _), parts) in members.iter_mut().zip(apportion_above(total, &weights, &floors)) {
        // Where a claim has left nothing to move, the reports have had no say.
        if !has_claims || share.parts.0 != parts {
            share.parts = Parts(parts);
            share.basis = Basis::Reported;
        }
    }
}

/// Divides `total` by `weights`, so that no piece is below its floor. The floors add up to at most `total`.
fn apportion_above(total: u64, weights: &[u64], floors: &[u64]) -> Vec<u64> {
    let mut pieces = floors.to_vec();
    let mut open: Vec<usize> = (0..weights.len()).collect();
    let mut rest = total;
    loop {
        let amounts = apportion(rest, &open.iter().map(|&index| weights[index]).collect::<Vec<_>>());
        if let Some(short) = open.iter().zip(&amounts).position(|(&index, &amount)| amount < floors[index]) {
            rest -= floors[open.remove(short)];
            continue;
        }
        for (index, amount) in open.into_iter().zip(amounts) {
            pieces[index] = amount;
        }
        return pieces;
    }
}
