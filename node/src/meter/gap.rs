//! Time that nobody watched: bridged where the same evidence stands on both sides, else unobserved.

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

pub(super) fn has_new_holder(before: &[Holding], after: &[Holding]) -> bool {
    let known = |id: &ProcessId| before.iter().any(|holding| holding.processes.contains(id));
    let claimed =
        |own: &Holding| before.iter().any(|old| old.claimed && (&old.id, &old.slice) == (&own.id, &own.slice));
    after.iter().any(|own| !own.processes.iter().all(known) || (own.claimed && !claimed(own)))
}

/// A workload is billed the smaller of its shares before and after the gap.
pub(super) fn bridge(before: &[Holding], after: &[Share]) -> Vec<Share> {
    let bridged = |share: &Share| {
        let workload = &share.holder.owner()?.workload;
        let earlier = before.iter().find(|earlier| {
            (earlier.kind, &earlier.id) == (workload.kind, &workload.id)
                && (&earlier.slice.id, &earlier.slice.profile) == (&share.slice.id, &share.slice.profile)
                && (earlier.claimed && share.claimed || earlier.processes.iter().any(|id| share.processes.contains(id)))
        })?;
        Some(Share::new(share.holder.clone(), share.slice.clone(), earlier.parts.min(share.parts), Basis::Bridged))
    };
    let mut shares: Vec<Share> = after.iter().filter_map(bridged).collect();
    let rest = Parts::DEVICE.0 - shares.iter().map(|share| share.parts.0).sum::<u64>();
    if rest > 0 {
        shares.push(Share::of_device(Holder::Unobserved, Parts(rest)));
    }
    shares
}
