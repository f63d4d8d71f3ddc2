//! Divides a device among its holders.
//!
//! [`claims`] first fills in a reading's owners and claims from what the schedulers know. [`divide`] then splits the
//! device into slices, and each slice among the workloads on it by their weights. The result is a list of [`Share`]s
//! that add up to exactly one device, and it depends on that one reading alone. [`inventory`] keeps the latest result
//! for each device, and [`reported`] adds what the CUDA shims say of it. `docs/concepts/accounting.md` states the rules
//! in words.

mod activity;
pub mod claims;
pub mod inventory;
mod memory;
mod mig;
mod occupant;
pub mod reported;
mod slice;
pub mod stuck_counters;
#[cfg(test)]
mod tests;

use gpuledger_model::config::Meter;
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::{Basis, Figures, Holder, Slice};

use self::memory::MemoryEvidence;
pub use self::occupant::{OVERHEAD_BYTES, is_mps_server};
use crate::input::reading::{Layout, ProcessId, Reading};

/// One holder's part of a device. The shares of a device add up to [`Parts::DEVICE`].
#[derive(Clone, Debug)]
pub struct Share {
    pub holder: Holder,
    pub slice: Slice,
    pub parts: Parts,
    pub basis: Basis,
    /// The activity measures, in parts.
    pub activity: Figures,
    pub memory_bytes: Option<u64>,
    /// The holder's processes. Seeing one of them again after a gap lets the gap be bridged.
    pub processes: Vec<ProcessId>,
    /// Whether the holder has a confirmed claim, which can also bridge a gap.
    pub claimed: bool,
    /// The compute and the memory that the holder's claims declare, as fractions of the slice.
    pub declared: Option<(f64, f64)>,
    /// Whether the holder runs where it should have a claim, and has none.
    pub unclaimed: bool,
    /// The size of the slice's memory.
    pub capacity_bytes: Option<u64>,
    sampled_activity: Option<f64>,
    /// The holder's share of the slice's memory, where that can serve as a weight.
    memory_share: Option<f64>,
}

impl Share {
    /// Makes a share of which only the size is known.
    pub fn new(holder: Holder, slice: Slice, parts: Parts, basis: Basis) -> Self {
        Self {
            holder,
            slice,
            parts,
            basis,
            activity: Figures::default(),
            memory_bytes: None,
            processes: Vec::new(),
            claimed: false,
            declared: None,
            unclaimed: false,
            capacity_bytes: None,
            sampled_activity: None,
            memory_share: None,
        }
    }

    /// Returns the ids of the share's GPU instance and compute instance, under MIG.
    pub fn instance_ids(&self) -> Option<(u32, u32)> {
        let (id, compute_id) = self.slice.id.strip_prefix("gi")?.split_once("/ci")?;
        id.parse().ok().zip(compute_id.parse().ok())
    }

    /// Makes a share of capacity that is outside any slice.
    pub fn outside_slices(holder: Holder, parts: Parts) -> Self {
        Self::unheld(holder, Slice::whole(), parts)
    }

    /// Makes a share that no workload is known to hold. An unobserved one cannot be called measured.
    fn unheld(holder: Holder, slice: Slice, parts: Parts) -> Self {
        let basis = if holder == Holder::Unobserved { Basis::Estimated } else { Basis::Measured };
        Self::new(holder, slice, parts, basis)
    }
}

/// Returns the shares of the reading's device. A lost device is down as a whole.
pub fn divide_reading(reading: &Reading, settings: &Meter) -> Vec<Share> {
    match &reading.board {
        Some(board) => divide(&board.layout, settings),
        None => vec![Share::outside_slices(Holder::Down, Parts::DEVICE)],
    }
}

/// Returns the shares of a device that has this layout.
pub fn divide(layout: &Layout, settings: &Meter) -> Vec<Share> {
    match layout {
        Layout::Whole { memory, activity, users } => {
            let context = slice::Context {
                slice: Slice::whole(),
                capacity_bytes: memory.map(|memory| memory.total_bytes),
                busy: activity.busy_now(),
                memory: MemoryEvidence::new(*memory, [users]),
                shared_weight: settings.shared_weight,
            };
            let mut shares = slice::divide(&context, users);
            activity::spread(activity, Parts::DEVICE, &mut shares);
            shares
        }
        Layout::Mig { compute_slices, memory_slices, instances, hides_instances } => {
            let mut shares = mig::divide(*compute_slices, *memory_slices, instances, settings);
            let uncovered = Parts::DEVICE.0 - shares.iter().map(|share| share.parts.0).sum::<u64>();
            if uncovered > 0 {
                let holder = if *hides_instances { Holder::Unobserved } else { Holder::Stranded };
                shares.push(Share::outside_slices(holder, Parts(uncovered)));
            }
            shares
        }
    }
}

/// Turns a ratio into a whole number for `apportion`, finely enough that only that function's rounding counts.
fn fixed_point(ratio: f64) -> u64 {
    (ratio * (Parts::DEVICE.0 << 16) as f64).round() as u64
}
