//! The kernels of one step or request, and when each of them ends on a device without neighbours.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::random::Random;

/// Orion's traces are of a V100.
const DEVICE_SMS: f64 = 80.0;
/// A kernel on no more SMs than this is taken to be one whose grid does not follow the batch's size.
const FIXED_GRID_SMS: u32 = 2;

/// One kernel, as a profiler lists it.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub name: String,
    /// The SMs that its grid would fill, which can be more than the device has.
    pub sms: u32,
    pub is_memory_bound: bool,
    pub seconds: f64,
}

/// The kernels of one step, in order. Kernels with the same name and grid are of one *kind*.
#[derive(Debug)]
pub struct Sequence {
    durations: Vec<f64>,
    kinds: Vec<usize>,
    sms_by_kind: Vec<u32>,
    /// For each number of kernels from none to all, a row that counts them by kind.
    counts: Vec<u32>,
    /// The share of the SMs that it uses on average while it runs.
    pub(super) sm_use: f64,
    /// The share of its time that memory-bound kernels take.
    pub(super) dram_use: f64,
}

impl Sequence {
    /// Returns `None` unless there are kernels and each takes some time.
    pub fn new(kernels: &[Kernel]) -> Option<Sequence> {
        if kernels.is_empty() || !kernels.iter().all(|kernel| kernel.seconds.is_normal() && kernel.seconds > 0.0) {
            return None;
        }
        let mut known = BTreeMap::new();
        let mut sms_by_kind = Vec::new();
        let mut kinds = Vec::new();
        for kernel in kernels {
            kinds.push(*known.entry((&kernel.name, kernel.sms)).or_insert_with(|| {
                sms_by_kind.push(kernel.sms);
                sms_by_kind.len() - 1
            }));
        }

        let mut row = vec![0; sms_by_kind.len()];
        let mut counts = row.clone();
        for &kind in &kinds {
            row[kind] += 1;
            counts.extend(&row);
        }

        let durations: Vec<f64> = kernels.iter().map(|kernel| kernel.seconds).collect();
        let mean_over_time = |value: fn(&Kernel) -> f64| {
            kernels.iter().map(|kernel| kernel.seconds * value(kernel)).sum::<f64>() / durations.iter().sum::<f64>()
        };
        let sm_use = mean_over_time(|kernel| (f64::from(kernel.sms) / DEVICE_SMS).min(1.0));
        let dram_use = mean_over_time(|kernel| f64::from(kernel.is_memory_bound));
        Some(Sequence { durations, kinds, sms_by_kind, counts, sm_use, dram_use })
    }

    /// Makes up a sequence of `length` kernels of ten kinds, which take `seconds` together.
    pub fn made_up(length: usize, seconds: f64) -> Sequence {
        let weight = |index: usize| (1 + index % 10) as f64;
        let total: f64 = (0..length).map(weight).sum();
        let kernel = |index: usize| Kernel {
            name: String::new(),
            sms: 20 * (1 + index as u32 % 10),
            is_memory_bound: index.is_multiple_of(3),
            seconds: seconds * weight(index) / total,
        };
        Sequence::new(&(0..length).map(kernel).collect::<Vec<_>>()).expect("a sequence has kernels that take time")
    }

    /// Returns the sum of its kernels' durations.
    pub fn seconds(&self) -> f64 {
        self.durations.iter().sum()
    }
}

/// A sequence as one process launches it, at one batch size.
pub(super) struct Timeline {
    pub sequence: Arc<Sequence>,
    /// When each launch ends, if the step finds the device idle. This includes the device's waits for the host.
    pub ends: Vec<f64>,
    /// The hash of each kind of kernel, or that of the graph.
    keys: Vec<u32>,
    is_graph: bool,
}

impl Timeline {
    /// `size` multiplies the durations. A graph is one launch, however many kernels it has.
    pub fn new(sequence: &Arc<Sequence>, size: f64, launch_seconds: f64, is_graph: bool, seed: u64) -> Timeline {
        let sequence = sequence.clone();
        let seed = seed ^ sequence.durations.len() as u64;
        let key = |kind: usize, size: f64| Random::new(seed ^ size.to_bits(), kind as u64).bits() as u32;
        if is_graph {
            let ends = vec![launch_seconds + size * sequence.seconds()];
            return Timeline { sequence, ends, keys: vec![key(0, size)], is_graph };
        }

        let mut ends = Vec::with_capacity(sequence.durations.len());
        let mut end = 0.0_f64;
        for (index, seconds) in sequence.durations.iter().enumerate() {
            end = end.max((index + 1) as f64 * launch_seconds) + size * seconds;
            ends.push(end);
        }
        let grids = sequence.sms_by_kind.iter().map(|&sms| if sms <= FIXED_GRID_SMS { 1.0 } else { size });
        let keys = grids.enumerate().map(|(kind, size)| key(kind, size)).collect();
        Timeline { sequence, ends, keys, is_graph }
    }

    pub fn launches(&self) -> u64 {
        self.ends.len() as u64
    }

    pub fn seconds(&self) -> f64 {
        self.ends[self.ends.len() - 1]
    }

    pub fn key(&self, launch: usize) -> u32 {
        self.keys[if self.is_graph { 0 } else { self.sequence.kinds[launch] }]
    }

    /// Adds the launches from number `from` until number `until` to their buckets. The numbers run on over many steps.
    pub fn count(&self, from: u64, until: u64, buckets: &mut [u64; 256]) {
        if self.is_graph {
            buckets[self.keys[0] as usize % 256] += until - from;
            return;
        }
        let length = self.launches();
        let row = |launches: u64| &self.sequence.counts[launches as usize * self.keys.len()..][..self.keys.len()];
        let steps = until / length - from / length;
        let [whole, before, after] = [length, from % length, until % length].map(row);
        for (kind, &key) in self.keys.iter().enumerate() {
            let launches = steps * u64::from(whole[kind]) + u64::from(after[kind]) - u64::from(before[kind]);
            buckets[key as usize % 256] += launches;
        }
    }
}
