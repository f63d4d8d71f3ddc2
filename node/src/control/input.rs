//! The controller's input: the node's shared slices over one window.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use gpuledger_model::finding::Kind;
use gpuledger_model::finding::contention::{Evidence, Resource};
use gpuledger_model::finding::control::UNCAPPED;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Owner;
use serde::{Deserialize, Serialize};

use super::ShimClient;
use crate::detect::contention::{Counters, DeviceDetector, Episode, LaunchSummary, Resident};
use crate::input::reading::ProcessId;

/// Identifies a slice among all GPUs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SliceId {
    pub gpu: GpuUuid,
    /// The slice's id on its GPU, which is empty for the whole device.
    pub slice: Arc<str>,
}

/// What the controller knows of the node at the end of a window.
#[derive(Clone, Debug, Default)]
pub struct ControlInput {
    pub at: Timestamp,
    /// The uptime at that time.
    pub uptime_ms: i64,
    /// The devices that were read in the window. Nothing is known of any other.
    pub devices: BTreeSet<GpuUuid>,
    /// The slices of those devices that have an MPS client, a process with the shim or a measured slowdown.
    pub slices: Vec<SliceState>,
    pub shim_clients: Vec<ShimClient>,
}

/// One slice over one window.
#[derive(Clone, Debug)]
pub struct SliceState {
    pub id: SliceId,
    pub model: Arc<str>,
    pub counters: Counters,
    /// What is wrong with the slice's MPS server or daemon, if anything is.
    pub mps_fault: Option<String>,
    pub members: Vec<Member>,
    pub slowdowns: Vec<Slowdown>,
}

/// A workload on a slice.
#[derive(Clone, Debug)]
pub struct Member {
    pub owner: Arc<Owner>,
    /// The workload's MPS clients. It has none outside MPS.
    pub clients: Vec<Client>,
    pub memory_bytes: Option<f64>,
    /// The workload's pace, which is its time for a unit of work or its tail latency. For a workload that
    /// reports no progress, it is the slowdown that its launches show, and its baseline is 1.
    pub seconds: Option<f64>,
    pub launches: Option<Arc<LaunchSummary>>,
    /// For a server, the requests a second at which that pace was measured.
    pub load: Option<f64>,
    /// Whether the workload is known to do no work.
    pub is_inactive: bool,
}

/// A process that is an MPS client.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Client {
    pub process: ProcessId,
    /// The limit that the client started under.
    pub threads_percent: Option<f64>,
    /// Whether the client was started in a way that a cap reaches, so that a restart can be expected to apply one.
    pub reachable: bool,
}

/// A measured slowdown of one workload that holds in this window.
#[derive(Clone, Debug)]
pub struct Slowdown {
    pub victim: Arc<Owner>,
    pub aggressor: Option<Arc<Owner>>,
    pub resource: Resource,
    /// The victim's pace divided by its baseline.
    pub factor: f64,
    /// What [`Member::seconds`] would be without neighbours, at the `load` below.
    pub baseline_seconds: f64,
    pub load: Option<f64>,
    pub since: Timestamp,
    /// Whether holding the aggressor has shown that it is the cause, which the victim cannot fake.
    pub is_confirmed: bool,
    /// Whether the victim's kernel launches show the slowdown, rather than its progress reports.
    pub is_from_launches: bool,
    /// The counters before the aggressor's change. There are none if the victim has never run without the aggressor.
    pub before: Option<Counters>,
    pub now: Counters,
}

/// Returns the name of a workload's tenant. It is empty if there is none, and no configured tenant has an empty name.
pub(super) fn tenant(owner: &Owner) -> &str {
    owner.tenant.as_ref().map_or("", |tenant| &tenant.name)
}

impl fmt::Display for SliceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.slice.is_empty() { self.gpu.fmt(f) } else { write!(f, "{}/{}", self.gpu, self.slice) }
    }
}

impl Client {
    pub(super) fn percent(&self) -> f64 {
        self.threads_percent.unwrap_or(UNCAPPED.into())
    }
}

impl Slowdown {
    fn from_episode(resident: &Resident, episode: &Episode, wall_time: impl Fn(i64) -> Timestamp) -> Option<Slowdown> {
        let verdict = &episode.verdict;
        if verdict.kind != Kind::Contention || verdict.evidence < Evidence::Measured {
            return None;
        }
        Some(Slowdown {
            victim: resident.owner.clone(),
            aggressor: verdict.aggressor.clone(),
            resource: verdict.resource,
            factor: episode.slowdown()?,
            baseline_seconds: verdict.baseline_seconds?,
            load: verdict.load,
            since: wall_time(episode.start_ms),
            is_confirmed: verdict.evidence == Evidence::Confirmed,
            is_from_launches: verdict.is_from_launches,
            before: if verdict.baseline == "target" { None } else { verdict.before },
            now: verdict.now,
        })
    }
}

impl ControlInput {
    /// Adds a device as of its detector's last window. `wall_time` turns an uptime into a time, and `clients` gives
    /// the MPS clients of a workload.
    pub fn add_device(
        &mut self,
        gpu: &GpuUuid,
        detector: &DeviceDetector,
        wall_time: impl Fn(i64) -> Timestamp,
        clients: impl Fn(&Resident) -> Vec<Client>,
    ) {
        self.devices.insert(gpu.clone());

        let mut slowdowns: BTreeMap<&Arc<str>, Vec<Slowdown>> = BTreeMap::new();
        let residents = || detector.residents().map(|(resident, _)| resident);
        for resident in residents().filter(|resident| resident.under_mps() || resident.launches.is_some()) {
            slowdowns.entry(&resident.placement.slice.id).or_default();
        }
        for (resident, episode) in detector.episodes() {
            if let Some(slowdown) = Slowdown::from_episode(resident, episode, &wall_time) {
                slowdowns.entry(&resident.placement.slice.id).or_default().push(slowdown);
            }
        }

        for (id, slowdowns) in slowdowns {
            let mut slice = SliceState::empty(SliceId { gpu: gpu.clone(), slice: id.clone() });
            slice.slowdowns = slowdowns;
            for (resident, working) in detector.residents().filter(|(resident, _)| resident.placement.slice.id == *id) {
                slice.model = resident.placement.model.clone();
                slice.counters = resident.counters;
                let pace = resident.pace.as_ref().filter(|pace| pace.demand);
                slice.members.push(Member {
                    owner: resident.owner.clone(),
                    clients: if resident.under_mps() { clients(resident) } else { Vec::new() },
                    memory_bytes: resident.memory_bytes,
                    seconds: match &resident.pace {
                        Some(_) => pace.and_then(|pace| pace.measured_seconds()),
                        None => resident.launches.as_ref().and_then(|launches| launches.latest_slowdown()),
                    },
                    launches: resident.launches.clone(),
                    load: pace.and_then(|pace| pace.load),
                    is_inactive: working == Some(false),
                });
            }
            self.slices.push(slice);
        }
    }

    pub(super) fn slice(&self, id: &SliceId) -> Option<&SliceState> {
        self.slices.iter().find(|slice| slice.id == *id)
    }
}

impl SliceState {
    /// Creates a slice that has no workloads.
    pub fn empty(slice_id: SliceId) -> SliceState {
        SliceState {
            id: slice_id,
            model: Arc::default(),
            counters: Counters::default(),
            mps_fault: None,
            members: Vec::new(),
            slowdowns: Vec::new(),
        }
    }

    pub(super) fn member(&self, owner: &Owner) -> Option<&Member> {
        self.members.iter().find(|member| member.owner.workload.is_same(&owner.workload))
    }

    /// Returns the workloads of the tenant with this name.
    pub(super) fn members_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Member> {
        self.members.iter().filter(move |member| tenant(&member.owner) == name)
    }

    /// Returns the MPS clients of the tenant with this name.
    pub(super) fn clients_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Client> {
        self.members_of(name).flat_map(|member| &member.clients)
    }

    /// Returns the percentage of the slice that the tenant's running clients may use together.
    pub(super) fn total_percent(&self, name: &str) -> u32 {
        (self.clients_of(name).map(Client::percent).sum::<f64>().round() as u32).min(UNCAPPED)
    }

    /// Returns whether the tenant is the aggressor of a slowdown on this slice.
    pub(super) fn blames(&self, name: &str) -> bool {
        let mut aggressors = self.slowdowns.iter().filter_map(|slowdown| slowdown.aggressor.as_deref());
        aggressors.any(|aggressor| tenant(aggressor) == name)
    }
}
