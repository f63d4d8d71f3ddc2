//! Books time that nobody watched. It is bridged for a workload that is seen on both sides of the gap, by the same
//! process or claim, and is otherwise unobserved.

use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::{Basis, Holder, Slice};
use gpuledger_model::workload::WorkloadKind;
use serde::{Deserialize, Serialize};

use crate::attribute::Share;
use crate::input::reading::ProcessId;

/// What a workload held at the last reading, and how that was known.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Holding {
    kind: WorkloadKind,
    id: String,
    slice: Slice,
    parts: Parts,
    processes: Vec<ProcessId>,
    claimed: bool,
}

pub(super) fn holdings(shares: &[Share]) -> Vec<Holding> {
    let holding = |share: &Share| {
        let workload = &share.holder.owner()?.workload;
        Some(Holding {
            kind: workload.kind,
            id: workload.id.clone(),
            slice: share.slice.clone(),
            parts: share.parts,
            // Without its start time, a process cannot be told from a later one with its id.
            processes: share.processes.iter().copied().filter(|process| process.start_ticks.is_some()).collect(),
            claimed: share.claimed,
        })
    };
    shares.iter().filter_map(holding).collect()
}

/// Returns whether `after` has a process or a claim that `before` does not.
pub(super) fn has_new_holder(before: &[Holding], after: &[Holding]) -> bool {
    let is_known = |process: &ProcessId| before.iter().any(|earlier| earlier.processes.contains(process));
    let was_claimed = |holding: &Holding| {
        before.iter().any(|earlier| earlier.claimed && earlier.id == holding.id && earlier.slice == holding.slice)
    };
    after.iter().any(|holding| !holding.processes.iter().all(is_known) || (holding.claimed && !was_claimed(holding)))
}

/// Returns the shares to book for a gap. A workload is billed the smaller of its shares before and after it.
pub(super) fn bridge(before: &[Holding], after: &[Share]) -> Vec<Share> {
    let bridged = |share: &Share| {
        let workload = &share.holder.owner()?.workload;
        let earlier = before.iter().find(|earlier| {
            let same_workload = earlier.kind == workload.kind && earlier.id == workload.id;
            let same_slice = earlier.slice.id == share.slice.id && earlier.slice.profile == share.slice.profile;
            let same_process = earlier.processes.iter().any(|id| share.processes.contains(id));
            same_workload && same_slice && (same_process || (earlier.claimed && share.claimed))
        })?;
        Some(Share::new(share.holder.clone(), share.slice.clone(), earlier.parts.min(share.parts), Basis::Bridged))
    };
    let mut shares: Vec<Share> = after.iter().filter_map(bridged).collect();
    let rest = Parts::DEVICE.0 - shares.iter().map(|share| share.parts.0).sum::<u64>();
    if rest > 0 {
        shares.push(Share::outside_slices(Holder::Unobserved, Parts(rest)));
    }
    shares
}
