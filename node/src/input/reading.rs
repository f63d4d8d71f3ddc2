//! One look at one device: what the driver and /proc said, before anything is derived from it.

use std::sync::Arc;

use gpuledger_model::usage::record::Owner;
use gpuledger_model::usage::span::Device;
use gpuledger_model::wire::report::DeviceFacts;
use serde::{Deserialize, Serialize};

use super::telemetry::{Sensor, Sensors, Telemetry};

/// Everything that was read of one device at one time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    pub device: Device,
    #[serde(with = "super::all_facts")]
    pub facts: Arc<DeviceFacts>,
    /// The time of the reading, on the clock that counts from boot and never steps.
    pub uptime_ms: i64,
    /// This is `None` when the driver reports the device lost.
    pub board: Option<Board>,
    pub telemetry: Telemetry,
}

/// The figures of a working device that usage is booked from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Board {
    /// The energy used since the driver was loaded.
    pub energy_mj: Option<u64>,
    /// The present power, which is used where the energy counter fails.
    pub power_mw: Option<u32>,
    pub layout: Layout,
}

/// How a device is divided, with who is on each slice.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    Whole {
        memory: Option<Memory>,
        activity: Activity,
        users: SliceUsers,
    },
    Mig {
        compute_slices: u32,
        memory_slices: u32,
        instances: Vec<GpuInstance>,
        /// The driver may be hiding instances in the capacity that these do not cover.
        #[serde(default)]
        hides_instances: bool,
    },
}

impl Layout {
    pub fn hides_instances(&self) -> bool {
        matches!(self, Layout::Mig { hides_instances: true, .. })
    }

    /// Leaves only the slices and their sizes.
    pub fn forget_use(&mut self) {
        match self {
            Layout::Whole { activity, users, .. } => {
                *activity = Activity::default();
                *users = SliceUsers::default();
            }
            Layout::Mig { instances, .. } => {
                for instance in instances {
                    instance.activity = Activity::default();
                    for compute in &mut instance.compute_instances {
                        compute.activity = Activity::default();
                        compute.users = SliceUsers::default();
                    }
                }
            }
        }
    }

    /// Returns the users of each slice.
    pub fn users(&self) -> Vec<&SliceUsers> {
        match self {
            Layout::Whole { users, .. } => vec![users],
            Layout::Mig { instances, .. } => {
                let computes = instances.iter().flat_map(|instance| &instance.compute_instances);
                computes.map(|compute| &compute.users).collect()
            }
        }
    }

    /// Returns the users of each slice, with the size of its memory in bytes.
    pub fn slices_mut(&mut self) -> Vec<(&mut SliceUsers, Option<u64>)> {
        let capacity = |memory: Option<Memory>| memory.map(|memory| memory.total_bytes);
        match self {
            Layout::Whole { memory, users, .. } => vec![(users, capacity(*memory))],
            Layout::Mig { instances, .. } => instances
                .iter_mut()
                .flat_map(|instance| {
                    let bytes = capacity(instance.memory);
                    instance.compute_instances.iter_mut().map(move |compute| (&mut compute.users, bytes))
                })
                .collect(),
        }
    }
}

/// A MIG GPU instance.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuInstance {
    pub id: u32,
    pub compute_slices: u32,
    pub memory_slices: Option<u32>,
    /// The memory, which all its compute instances share.
    pub memory: Option<Memory>,
    pub activity: Activity,
    pub compute_instances: Vec<ComputeInstance>,
}

/// A MIG compute instance, which is a slice.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ComputeInstance {
    pub id: u32,
    /// Its index among the driver's MIG devices. The indexes can have gaps.
    #[serde(default)]
    pub index: Option<u32>,
    pub uuid: Option<String>,
    pub profile: Arc<str>,
    pub compute_slices: u32,
    /// This is read only for a compute instance that does not fill its GPU instance.
    pub activity: Activity,
    pub users: SliceUsers,
}

/// The memory of a device or of a GPU instance.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Memory {
    pub total_bytes: u64,
    pub used_bytes: u64,
    /// The host's operating system manages this memory, so what is in use may belong to no GPU process, as with the page cache.
    #[serde(default)]
    pub host_managed: bool,
}

impl Memory {
    /// Memory that only the device's own processes can use.
    pub fn dedicated(total_bytes: u64, used_bytes: u64) -> Self {
        Self { total_bytes, used_bytes, host_managed: false }
    }
}

/// How busy a slice has been since the last reading, in ratios from 0 to 1 of its own capacity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub busy: Option<f64>,
    pub sm: Option<f64>,
    pub tensor: Option<f64>,
    pub dram: Option<f64>,
    /// The counters are a dcgm-exporter's last, and so only a sample of the interval.
    pub relayed: bool,
    /// `busy` comes from a dcgm-exporter too.
    pub busy_relayed: bool,
    /// `busy` is the driver's utilisation, which may cover only the last sixth of a second.
    #[serde(default)]
    pub busy_momentary: bool,
}

impl Activity {
    pub fn from_sensors(sensors: &Sensors) -> Self {
        let [utilization, graphics, sm, tensor, dram] =
            [Sensor::Utilization, Sensor::Graphics, Sensor::Sm, Sensor::Tensor, Sensor::Dram]
                .map(|sensor| sensors.get(&sensor).copied());
        // Only GPM covers the whole interval.
        let busy_momentary = graphics.is_none() && utilization.is_some();
        Self { busy: graphics.or(utilization), sm, tensor, dram, relayed: false, busy_relayed: false, busy_momentary }
    }

    /// Reads the sensors. Where GPM's counters are `relayed` from a dcgm-exporter, the driver's own utilisation is preferred.
    pub fn from_telemetry(sensors: &Sensors, relayed: bool) -> Self {
        match sensors.get(&Sensor::Utilization) {
            _ if !relayed => Self::from_sensors(sensors),
            Some(&busy) => Self { relayed, busy: Some(busy), busy_momentary: true, ..Self::from_sensors(sensors) },
            None => Self { relayed, busy_relayed: true, ..Self::from_sensors(sensors) },
        }
    }

    /// Returns `busy`, if it is fresh enough to be a sign of work that the driver does not list.
    pub fn busy_now(&self) -> Option<f64> {
        if self.busy_relayed { None } else { self.busy }
    }
}

/// Who is on a slice.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SliceUsers {
    /// This is `None` when the driver would not list the processes.
    pub processes: Option<Vec<Process>>,
    /// The driver leaves out the processes of other PID namespaces, and the exporter is not in the host's.
    #[serde(default)]
    pub list_may_be_partial: bool,
    /// For some seconds the slice has been busier than the listed processes explain.
    #[serde(default)]
    pub has_unlisted_activity: bool,
    #[serde(skip)]
    pub claims: Vec<Claim>,
    /// There may be more claims than the scheduler shows.
    #[serde(skip)]
    pub claims_unknown: bool,
    /// Those claims would be fractions, so a workload that is alone here has not been given all of the slice.
    #[serde(skip)]
    pub in_fractions: bool,
}

/// Process ids are reused, so a process is its id and its start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    /// The start time in clock ticks from boot, or `None` for a process that /proc does not show.
    pub start_ticks: Option<u64>,
    pub pid: u32,
}

impl ProcessId {
    /// A placeholder for processes that cannot be listed.
    pub const UNSEEN: ProcessId = ProcessId { start_ticks: None, pid: 0 };
}

/// A process that the driver lists on a slice.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub id: ProcessId,
    pub owner: Arc<Owner>,
    pub memory_bytes: Option<u64>,
    /// The share of the driver's samples, since the last reading, in which it ran.
    pub sampled_activity: Option<f64>,
    /// That share over the last few seconds, which is steadier.
    pub recent_activity: Option<f64>,
    pub mps_client: bool,
    /// The process has the MPS server's name, which any process can take.
    pub named_mps_server: bool,
    /// A scheduler hands out this node's GPUs, and has not given the process this slice.
    #[serde(skip)]
    pub unclaimed: bool,
}

impl Process {
    /// Makes a process that /proc does not show.
    pub fn unseen(pid: u32) -> Self {
        Self::new(ProcessId { start_ticks: None, pid }, Arc::new(Owner::unknown()))
    }

    pub fn new(id: ProcessId, owner: Arc<Owner>) -> Self {
        Self {
            id,
            owner,
            memory_bytes: None,
            sampled_activity: None,
            recent_activity: None,
            mps_client: false,
            named_mps_server: false,
            unclaimed: false,
        }
    }
}

/// A scheduler's grant of a slice, or of a fraction of it.
#[derive(Clone, Debug)]
pub struct Claim {
    pub owner: Arc<Owner>,
    /// The declared fractions of the slice. Both are 1 for a whole grant, and 0 where nothing was declared.
    pub compute: f64,
    pub memory: f64,
    /// Whether the scheduler shows the claim now. If not, this is the last that was known.
    pub confirmed: bool,
}
