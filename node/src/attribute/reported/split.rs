//! Splits each instant among the workloads that had work outstanding in it, and scales the result to the busy time that
//! the driver measured.

use std::ops::Range;

use gpuledger_model::units::{Parts, apportion};

/// One workload's part of an interval.
#[derive(Clone, Copy, Default)]
pub(super) struct Presence {
    /// The time in which any of its processes had work outstanding.
    pub outstanding_us: i64,
    /// The same, with each instant divided by the number of workloads that had.
    pub split_us: f64,
    pub launches: u64,
}

/// Adds each range of outstanding work to the presence with its index. The ranges may overlap in any way.
pub(super) fn split(ranges: impl Iterator<Item = (usize, Range<i64>)>, presences: &mut [Presence]) {
    let mut edges: Vec<(i64, usize, i32)> =
        ranges.flat_map(|(index, range)| [(range.start, index, 1), (range.end, index, -1)]).collect();
    edges.sort_unstable();

    // The time that a workload would have got if it had been present from the start. Each workload takes the growth
    // of this while it is present, so an edge costs the same however many are.
    let mut fair_us = 0.0;
    let mut present_count = 0;
    let mut depths = vec![0; presences.len()];
    let mut previous_us = 0;
    for (at_us, index, step) in edges {
        if present_count > 0 {
            fair_us += (at_us - previous_us) as f64 / f64::from(present_count);
        }
        previous_us = at_us;

        let was_present = depths[index] > 0;
        depths[index] += step;
        if was_present != (depths[index] > 0) {
            present_count += step;
            presences[index].outstanding_us -= i64::from(step) * at_us;
            presences[index].split_us -= f64::from(step) * fair_us;
        }
    }
}

/// Returns each workload's busy time, in parts × milliseconds. `measured` is the whole slice's, and `is_complete` says
/// that no other workload can have had a part in it.
pub(super) fn scale(presences: &[Presence], slice: Parts, measured: Option<u64>, is_complete: bool) -> Vec<u64> {
    let unscaled: Vec<u64> = presences.iter().map(|presence| slice.scaled(presence.split_us / 1e3).0).collect();
    let launches: Vec<u64> = presences.iter().map(|presence| presence.launches).collect();
    let total: u64 = unscaled.iter().sum();
    match measured {
        Some(measured) if total > measured || (is_complete && total > 0) => apportion(measured, &unscaled),
        // A few short kernels can all fall between the ticks.
        Some(measured) if is_complete && launches.iter().any(|&count| count > 0) => apportion(measured, &launches),
        _ => unscaled,
    }
}
