//! One device over one window, as the detectors see it. What is unknown is `None`.

use std::ops::Range;
use std::sync::Arc;

use gpuledger_model::config::Targets;
use gpuledger_model::finding::contention::Seat;
use gpuledger_model::usage::record::{Owner, Sharing};

use super::pace::Pace;
use crate::input::reading::ProcessId;

#[derive(Clone, Debug)]
pub struct Window {
    /// Uptimes.
    pub during: Range<i64>,
    pub residents: Vec<Resident>,
}

/// A workload that has a process on a slice.
#[derive(Clone, Debug)]
pub struct Resident {
    pub owner: Arc<Owner>,
    pub seat: Seat,
    pub gpu_instance: Option<u32>,
    /// Its oldest.
    pub process: ProcessId,
    /// In whole devices.
    pub held: f64,
    pub memory_bytes: Option<f64>,
    /// The share of its slice's time in which its own kernels ran. The ledger's estimate under MPS is no evidence.
    pub activity: Option<f64>,
    /// In cores.
    pub cpu: Option<f64>,
    pub counters: Counters,
    pub pace: Option<Pace>,
    pub targets: Targets,
}

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What surrounds a workload. All but the clock and the bytes are ratios.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct Counters {
            $($(#[$doc])* pub $name: Option<f64>,)*
        }

        impl Counters {
            /// The mean of each, over those that have it.
            pub fn mean<'a>(all: impl Iterator<Item = &'a Counters> + Clone) -> Counters {
                Counters { $($name: super::level::mean(all.clone().filter_map(|own| own.$name)),)* }
            }

            pub fn named(&self) -> impl Iterator<Item = (&'static str, f64)> {
                [$((stringify!($name), self.$name),)*].into_iter().filter_map(|(name, value)| Some((name, value?)))
            }
        }
    };
}

counters! {
    /// Of its GPU instance, or of the device without MIG, like the next four.
    busy,
    sm,
    dram,
    free_bytes,
    capacity_bytes,
    /// The busier direction, of what the link can carry. Like the next five it is the whole board's.
    pcie,
    nvlink,
    /// Of the limit.
    power,
    clock_mhz,
    /// The share of the time in which the clock was held down for that reason, like the next.
    power_capped,
    overheated,
    /// The share of the time in which the workload's cgroup waited for it, like the next.
    cpu_wait,
    io_wait,
    /// [`Resident::activity`].
    time_share,
}

/// What two workloads on one device have in common, from the most to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Slice,
    /// Memory, but no SMs.
    GpuInstance,
    /// Only the links, the power and the cooling.
    Board,
}

impl Resident {
    /// Its load cannot be told from that of the slice's other MPS clients.
    pub fn under_mps(&self) -> bool {
        self.seat.sharing == Sharing::Mps
    }

    pub fn tenant(&self) -> Option<&str> {
        self.owner.tenant.as_ref().map(|tenant| tenant.name.as_str())
    }

    pub fn is(&self, other: &Resident) -> bool {
        (Arc::ptr_eq(&self.owner, &other.owner) || self.owner.workload.is(&other.owner.workload))
            && self.seat.slice.id == other.seat.slice.id
    }

    pub fn reach(&self, other: &Resident) -> Reach {
        if self.gpu_instance != other.gpu_instance {
            Reach::Board
        } else if self.seat.slice.id != other.seat.slice.id {
            Reach::GpuInstance
        } else {
            Reach::Slice
        }
    }
}
