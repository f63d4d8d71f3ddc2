//! One device over one window, as the detectors see it. What is unknown is `None`.

use std::ops::Range;
use std::sync::Arc;

use gpuledger_model::finding::contention::GpuPlacement;
use gpuledger_model::tenant::Targets;
use gpuledger_model::usage::record::{Owner, Sharing};

use super::launches::LaunchSummary;
use super::pace::Pace;
use crate::input::reading::ProcessId;

/// The workloads on one device over one window.
#[derive(Clone, Debug)]
pub struct Window {
    /// The uptimes that the window covers.
    pub during: Range<i64>,
    pub residents: Vec<Resident>,
}

/// A workload that has a process on a slice, over one window. A workload on several slices is a resident of each.
#[derive(Clone, Debug)]
pub struct Resident {
    pub owner: Arc<Owner>,
    pub placement: GpuPlacement,
    pub gpu_instance: Option<u32>,
    /// The workload's oldest process on the slice.
    pub process: ProcessId,
    /// How much of the GPU the workload holds, in whole devices.
    pub held_gpus: f64,
    pub memory_bytes: Option<f64>,
    /// The share of the slice's time in which the workload's kernels ran. It is unknown under MPS, where the ledger's
    /// estimate is no evidence.
    pub activity: Option<f64>,
    /// The workload's CPU use, in cores.
    pub cpu: Option<f64>,
    pub counters: Counters,
    /// What the workload's progress reports show, if it sends any.
    pub pace: Option<Pace>,
    /// What the workload's kernel launches show, if it has the shim.
    pub launches: Option<Arc<LaunchSummary>>,
    pub targets: Targets,
}

/// Declares the counters once, for the struct and for the functions that go over all of them.
macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// The state of the hardware around a workload. All but the clock and the bytes are ratios. The fields' names
        /// are keys in a finding's details.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct Counters {
            $($(#[$doc])* pub $name: Option<f64>,)*
        }

        impl Counters {
            /// Returns the mean of each counter, over the readings that have it.
            pub fn mean<'a>(readings: impl Iterator<Item = &'a Counters> + Clone) -> Counters {
                Counters { $($name: super::level::mean(readings.clone().filter_map(|counters| counters.$name)),)* }
            }

            /// Returns the counters that are known, each with its name.
            pub fn named(&self) -> impl Iterator<Item = (&'static str, f64)> {
                [$((stringify!($name), self.$name),)*].into_iter().filter_map(|(name, value)| Some((name, value?)))
            }
        }
    };
}

counters! {
    /// The busy time of the workload's GPU instance, or of the device without MIG.
    busy,
    /// The SM activity of the same.
    sm,
    /// The DRAM activity of the same.
    dram,
    /// The free memory of the same.
    free_bytes,
    /// The total memory of the same.
    capacity_bytes,
    /// The board's PCIe traffic in the busier direction, as a part of what the link can carry.
    pcie,
    /// The board's NVLink traffic in the busier direction, as a part of what the links can carry.
    nvlink,
    /// The board's power, as a part of its limit.
    power,
    /// The board's SM clock.
    clock_mhz,
    /// The share of the time in which the power limit held the clock down.
    power_capped,
    /// The share of the time in which heat held the clock down.
    overheated,
    /// The share of the time in which the workload's cgroup waited for CPU.
    cpu_wait,
    /// The share of the time in which the workload's cgroup waited for I/O.
    io_wait,
    /// A copy of [`Resident::activity`].
    time_share,
}

/// What two workloads on one device have in common, from the most to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proximity {
    /// They share a slice, and so everything.
    Slice,
    /// They share memory, but no SMs.
    GpuInstance,
    /// They share only the links, the power and the cooling.
    Board,
}

impl Resident {
    /// Returns whether the workload is an MPS client, whose load cannot be told from that of the slice's other clients.
    pub fn under_mps(&self) -> bool {
        self.placement.sharing == Sharing::Mps
    }

    pub fn tenant(&self) -> Option<&str> {
        self.owner.tenant.as_ref().map(|tenant| tenant.name.as_str())
    }

    /// Returns whether the two are the same workload on the same slice.
    pub fn is_same(&self, other: &Resident) -> bool {
        (Arc::ptr_eq(&self.owner, &other.owner) || self.owner.workload.is_same(&other.owner.workload))
            && self.placement.slice.id == other.placement.slice.id
    }

    pub fn proximity(&self, other: &Resident) -> Proximity {
        if self.gpu_instance != other.gpu_instance {
            Proximity::Board
        } else if self.placement.slice.id != other.placement.slice.id {
            Proximity::GpuInstance
        } else {
            Proximity::Slice
        }
    }
}
