//! Describes a simulated fleet: its nodes, their devices, and the jobs and faults on them. Times are Unix milliseconds.

pub mod catalogue;
pub mod health;
pub mod physics;

use std::ops::Range;

use serde::{Deserialize, Serialize};

use self::catalogue::{Model, Profile, Spec};
use self::health::Health;

/// The period of a job or a fault that never ends.
pub const ALWAYS: Range<i64> = 0..i64::MAX;

/// A machine with its driver and its GPUs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub driver_version: String,
    /// When the driver was loaded, and the energy counters stood at zero. A change of it is a reload.
    pub booted_ms: i64,
    #[serde(rename = "habits")]
    pub quirks: DriverQuirks,
    /// Whether confidential computing is on.
    #[serde(default)]
    pub confidential: bool,
    pub devices: Vec<Device>,
}

/// The ways in which real drivers differ, or misbehave.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DriverQuirks {
    pub mps_listing: MpsListing,
    /// Utilisation samples include stale entries, unknown ids and impossible values.
    pub garbage_samples: bool,
    /// Process lists often outgrow the size that was announced for them.
    pub growing_lists: bool,
    /// A MIG parent refuses its memory and its process lists, and the caller does not find hidden slices.
    pub unprivileged: bool,
    /// Process records are larger than the caller expects, so all but the first are read out of place.
    pub scrambled_lists: bool,
    /// The caller's container has lost its devices. Every call fails with an unknown error, and so does a new start.
    pub devices_revoked: bool,
    /// A MIG-backed vGPU gives its own number of instances as the most that it can have, and not its board's.
    pub vgpu_counts_own_instances: bool,
    /// A wait for a hung device's events hangs too.
    pub events_hang: bool,
    /// How long the energy counter takes to answer.
    pub energy_delay_ms: u64,
}

/// What the open kernel module reports of a process that began to use CUDA on a thread other than its first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadQuirks {
    pub lists_thread: bool,
    pub lists_no_memory: bool,
    pub samples_thread: bool,
}

/// Where MPS clients show up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum MpsListing {
    /// Clients are in the MPS list alone.
    #[default]
    Disjoint,
    /// Clients are in both the MPS list and the compute list.
    Overlapping,
    /// Clients are in the compute list alone.
    ComputeOnly,
    /// Clients are in the compute list, and the MPS list is refused.
    Refused,
    /// Clients are in neither list.
    ServerOnly,
}

/// A GPU, with all that runs on it and happens to it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    pub uuid: String,
    pub model: Model,
    /// The MIG layout by the driver's index, or `None` with MIG off. A gap in the indexes is a `None` inside.
    pub mig: Option<Vec<Option<MigSlice>>>,
    pub jobs: Vec<Job>,
    pub faults: Vec<(Fault, Range<i64>)>,
    pub links: Option<Links>,
    /// How many NVLinks the device has, if not Hopper's 18.
    #[serde(default)]
    pub link_count: Option<u32>,
    pub vbios_version: Option<String>,
    #[serde(default)]
    pub health: Health,
    /// The MIG indexes that an unprivileged caller was not given.
    #[serde(default)]
    pub hidden_slices: Vec<usize>,
    /// What the operating system keeps in the device's memory, where that is a NUMA node.
    #[serde(default)]
    pub page_cache_mib: u64,
}

/// Where a device's NVLinks lead.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Links {
    /// They lead to the device with this index.
    Bridge { peer: usize },
    /// They lead to the node's own switches.
    Switch,
    /// They lead to switches that join several nodes.
    Fabric { cluster: u64, clique: u32 },
}

/// The PCI bus of the device with this index.
pub fn pci_bus(index: usize) -> u32 {
    0x1a + index as u32
}

/// A compute instance.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MigSlice {
    pub gpu_instance: u32,
    pub compute_instance: u32,
    /// The profile of the GPU instance that it is in.
    pub profile: String,
    pub compute_slices: u32,
}

/// A way in which a device fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    /// Every call answers that the GPU is lost.
    Lost,
    /// No call returns until the fault is over.
    Hung,
    /// Utilisation, energy and the other sensors read as blanks.
    Garbage,
    /// Utilisation and GPM read zero, whatever runs.
    StuckAtZero,
}

/// One process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub pid: u32,
    /// Who should pay for it; `None` if nobody can tell.
    pub tenant: Option<String>,
    pub role: Role,
    /// Its MIG index, or 0 on a whole device.
    pub slice: usize,
    pub during: Range<i64>,
    pub memory_mib: u64,
    /// The share of its slice's time that it would keep busy alone.
    pub demand: f64,
    /// Managed memory, beside `memory_mib`. The device counts it as used, and no process's figure has it.
    #[serde(default)]
    pub managed_mib: u64,
    /// The thread that first used CUDA, if that was not the process's first.
    #[serde(default)]
    pub thread: Option<u32>,
    /// It works only for this many milliseconds at the start of each second.
    #[serde(default)]
    pub pulse_ms: Option<i64>,
    /// It is in a PID namespace that the caller cannot see: no list has it, and samples give its id on the host.
    #[serde(default)]
    pub hidden: bool,
}

/// How a process uses the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Plain,
    /// The process only draws, so it is in the graphics list alone.
    Graphics,
    MpsClient,
    MpsServer,
}

impl Node {
    pub fn new(name: &str, booted_ms: i64, devices: Vec<Device>) -> Self {
        Self {
            name: name.into(),
            driver_version: "590.48.01".into(),
            booted_ms,
            quirks: DriverQuirks::default(),
            confidential: false,
            devices,
        }
    }

    /// Follows the source of the open kernel module at each release's tag.
    pub fn thread_quirks(&self) -> ThreadQuirks {
        let numbers: Vec<u32> = self.driver_version.split('.').filter_map(|number| number.parse().ok()).collect();
        let (lists_thread, lists_no_memory, samples_thread) = match numbers[..] {
            [535, 113..=999, ..] | [545..=560, ..] => (true, true, false),
            [565, ..] => (true, false, false),
            [570, 86..=144, ..] | [575, 51, ..] => (true, false, true),
            _ => (false, false, false),
        };
        ThreadQuirks { lists_thread, lists_no_memory, samples_thread }
    }
}

impl Device {
    pub fn new(model: Model, serial: u32) -> Self {
        let uuid = format!("GPU-{serial:08x}-5111-4000-8000-000000000000");
        Self {
            uuid,
            model,
            mig: None,
            jobs: Vec::new(),
            faults: Vec::new(),
            links: None,
            link_count: None,
            vbios_version: None,
            health: Health::default(),
            hidden_slices: Vec::new(),
            page_cache_mib: 0,
        }
    }

    /// Switches MIG on, with slices given as GPU instance id and name, such as `(2, "1c.3g.71gb")`.
    #[must_use]
    pub fn with_mig(mut self, layout: &[(u32, &str)]) -> Self {
        let slice = |(index, &(gpu_instance, name)): (usize, &(u32, &str))| {
            let (count, profile) = name.split_once("c.").unwrap_or(("", name));
            Some(MigSlice {
                gpu_instance,
                compute_instance: layout[..index].iter().filter(|(earlier, _)| *earlier == gpu_instance).count() as u32,
                profile: profile.to_owned(),
                compute_slices: count.parse().unwrap_or(self.spec().profile(profile).compute_slices),
            })
        };
        self.mig = Some(layout.iter().enumerate().map(slice).collect());
        self
    }

    pub fn spec(&self) -> &'static Spec {
        self.model.spec()
    }

    /// The values that [`Job::slice`] can take.
    pub fn slices(&self) -> Vec<usize> {
        match &self.mig {
            Some(slices) => (0..slices.len()).filter(|&index| slices[index].is_some()).collect(),
            None => vec![0],
        }
    }

    pub fn mig_slice(&self, index: usize) -> Option<&MigSlice> {
        self.mig.as_ref()?.get(index)?.as_ref()
    }

    pub fn profile(&self, slice: usize) -> Option<&'static Profile> {
        self.mig_slice(slice).map(|slice| self.spec().profile(&slice.profile))
    }

    /// The driver's name for a MIG slice, which has a prefix only if it does not fill its GPU instance.
    pub fn slice_name(&self, index: usize) -> Option<String> {
        let (slice, profile) = self.mig_slice(index).zip(self.profile(index))?;
        let fills = slice.compute_slices == profile.compute_slices;
        Some(if fills { profile.name.to_owned() } else { format!("{}c.{}", slice.compute_slices, profile.name) })
    }

    /// The slice and those that share its GPU instance.
    pub fn siblings(&self, slice: usize) -> Vec<usize> {
        let instance = |index| self.mig_slice(index).map(|slice| slice.gpu_instance);
        self.slices().into_iter().filter(|&index| instance(index) == instance(slice)).collect()
    }

    /// The slice's share of the device's compute.
    pub fn fraction(&self, slice: usize) -> f64 {
        self.mig_slice(slice)
            .map_or(1.0, |slice| f64::from(slice.compute_slices) / f64::from(self.spec().compute_slices()))
    }

    pub fn memory_mib(&self, slice: usize) -> u64 {
        self.profile(slice).map_or(self.spec().memory_mib, |profile| profile.memory_mib)
    }

    pub fn has_fault(&self, fault: Fault, at_ms: i64) -> bool {
        self.faults.iter().any(|(kind, during)| *kind == fault && during.contains(&at_ms))
    }
}

impl Job {
    pub fn new(pid: u32, tenant: &str, memory_mib: u64, demand: f64) -> Self {
        Self {
            pid,
            tenant: Some(tenant.into()),
            role: Role::Plain,
            slice: 0,
            during: ALWAYS,
            memory_mib,
            demand,
            managed_mib: 0,
            thread: None,
            pulse_ms: None,
            hidden: false,
        }
    }

    pub fn demand_at(&self, at_ms: i64) -> f64 {
        if self.pulse_ms.is_some_and(|pulse_ms| at_ms % 1_000 >= pulse_ms) { 0.0 } else { self.demand }
    }

    pub fn mps_server(pid: u32) -> Self {
        Self { tenant: None, role: Role::MpsServer, ..Self::new(pid, "", 30, 0.0) }
    }
}
