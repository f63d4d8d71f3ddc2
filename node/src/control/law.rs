//! The arithmetic of caps, in percent of a slice's threads.

use gpuledger_model::config::Control;
use gpuledger_model::units::MIB;

use super::scene::{Site, tenant};

const GRAIN: u32 = 5;
/// A step aims at this part of the allowed excess, since each one costs a restart.
const AIM: f64 = 0.4;
const MILDEST_FACTOR: f64 = 0.9;
/// The way down to the floor must take away this part of the excess slowdown.
const WORTHWHILE: f64 = 1.0 / 3.0;
/// A memory limit leaves everyone this much more than they hold.
const HEADROOM: f64 = 1.1;

/// The cap after `from`, if the floor leaves one. `room` is what the reserve and the other caps leave.
pub(super) fn tighter(from: u32, slowdown: f64, room: u32, floor: u32, control: &Control) -> Option<u32> {
    let factor = (AIM * (control.target_slowdown - 1.0) / (slowdown - 1.0)).clamp(0.0, MILDEST_FACTOR);
    let wanted = ((f64::from(from) * factor) as u32).min(room) / GRAIN * GRAIN;
    Some(wanted.max(from.saturating_sub(control.largest_step)).max(floor)).filter(|&to| to < from)
}

/// Whether a step has earned its cost. The last percentages count the most, so a part of the way need show less.
pub(super) fn helped([before, after]: [f64; 2], [from, to]: [u32; 2], floor: u32) -> bool {
    let part_of_way = (f64::from(from) / f64::from(to)).ln() / (f64::from(from) / f64::from(floor.min(to))).ln();
    before - after >= WORTHWHILE * part_of_way.powi(3) * (before - 1.0)
}

/// One client's part of a budget.
pub(super) fn share(budget: u32, sharers: u32) -> u32 {
    (budget / sharers.max(1)).max(1)
}

/// What each of the tenant's clients may take of the memory that the others leave. `None` where that is unknown,
/// or less than one of them may need: a cap is to slow a workload, and never to fail it.
pub(super) fn memory_mib(site: &Site, name: &str) -> Option<u64> {
    let others = site.members.iter().filter(|own| tenant(&own.owner) != name).map(|own| own.memory_bytes);
    let left = site.counters.capacity_bytes? - HEADROOM * others.sum::<Option<f64>>()?;
    let each = left / site.clients_of(name).count().max(1) as f64;
    let held: Vec<f64> = site.members_of(name).map(|own| own.memory_bytes).collect::<Option<_>>()?;
    (each >= HEADROOM * held.into_iter().reduce(f64::max)?).then_some(each as u64 / MIB).filter(|&mib| mib > 0)
}
