//! The control law, which is the arithmetic of caps. A cap is in percent of a slice's threads.

use gpuledger_model::config::Control;
use gpuledger_model::units::MIB;

use super::input::{SliceState, tenant};

/// A new cap is rounded down to a multiple of this.
const ROUNDING_PERCENT: u32 = 5;
/// A step aims at this part of the excess slowdown that the target allows, since each further step costs a restart.
const AIM: f64 = 0.4;
/// A step multiplies the cap by at most this.
const MAX_STEP_FACTOR: f64 = 0.9;
/// Lowering a cap all the way to the floor is worthwhile if it removes this part of the excess slowdown.
const MIN_IMPROVEMENT: f64 = 1.0 / 3.0;
/// A memory limit leaves every workload this factor times what it holds.
const MEMORY_HEADROOM: f64 = 1.1;

/// Returns the next cap below `from`, if the floor leaves one. `room` is what the reserve and the other caps leave.
pub(super) fn tighter(from: u32, slowdown: f64, room: u32, floor: u32, control: &Control) -> Option<u32> {
    let factor = (AIM * (control.target_slowdown - 1.0) / (slowdown - 1.0)).clamp(0.0, MAX_STEP_FACTOR);
    let ideal = ((f64::from(from) * factor) as u32).min(room) / ROUNDING_PERCENT * ROUNDING_PERCENT;
    let to = ideal.max(from.saturating_sub(control.largest_step)).max(floor);
    (to < from).then_some(to)
}

/// Returns whether a step lowered the slowdown by enough to be kept. The last percentages above the floor have the
/// most effect, so a step that goes only a part of the way needs to achieve much less.
pub(super) fn helped([before, after]: [f64; 2], [from, to]: [u32; 2], floor: u32) -> bool {
    let part_of_way = (f64::from(from) / f64::from(to)).ln() / (f64::from(from) / f64::from(floor.min(to))).ln();
    before - after >= MIN_IMPROVEMENT * part_of_way.powi(3) * (before - 1.0)
}

/// Returns one client's part of a budget, which is at least 1%.
pub(super) fn share(budget: u32, sharers: u32) -> u32 {
    (budget / sharers.max(1)).max(1)
}

/// Returns what each of the tenant's clients may take of the memory that the other tenants leave. There is no limit
/// if that is unknown, or is less than a client may need: a cap should slow a workload, and never make it fail.
pub(super) fn memory_mib(slice: &SliceState, name: &str) -> Option<u64> {
    let others = slice.members.iter().filter(|member| tenant(&member.owner) != name);
    let others_bytes = others.map(|member| member.memory_bytes).sum::<Option<f64>>()?;
    let free_bytes = slice.counters.capacity_bytes? - MEMORY_HEADROOM * others_bytes;
    let bytes_per_client = free_bytes / slice.clients_of(name).count().max(1) as f64;

    let held_bytes: Vec<f64> = slice.members_of(name).map(|member| member.memory_bytes).collect::<Option<_>>()?;
    let largest_bytes = held_bytes.into_iter().reduce(f64::max)?;
    let mib = bytes_per_client as u64 / MIB;
    (bytes_per_client >= MEMORY_HEADROOM * largest_bytes && mib > 0).then_some(mib)
}
