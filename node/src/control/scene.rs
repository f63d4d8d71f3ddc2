//! The node's shared slices over one window, as the controller sees them.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use gpuledger_model::finding::Kind;
use gpuledger_model::finding::contention::{Evidence, Resource};
use gpuledger_model::finding::control::UNCAPPED;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Owner;
use serde::{Deserialize, Serialize};

use crate::detect::contention::{Counters, Detector, Episode, Resident};
use crate::input::reading::ProcessId;

/// Names a slice.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Spot {
    pub gpu: GpuUuid,
    /// Empty for the whole device.
    pub slice: Arc<str>,
}

#[derive(Clone, Debug, Default)]
pub struct Scene {
    pub at: Timestamp,
    /// Those that were read in the window. Nothing is known of any other.
    pub devices: BTreeSet<GpuUuid>,
    /// Their slices that have an MPS client or a measured harm.
    pub sites: Vec<Site>,
}

#[derive(Clone, Debug)]
pub struct Site {
    pub spot: Spot,
    pub model: Arc<str>,
    pub counters: Counters,
    /// What is wrong with its MPS server or daemon.
    pub unsound: Option<String>,
    pub members: Vec<Member>,
    pub complaints: Vec<Complaint>,
}

/// A workload on a slice.
#[derive(Clone, Debug)]
pub struct Member {
    pub owner: Arc<Owner>,
    /// Empty outside MPS.
    pub clients: Vec<Client>,
    pub memory_bytes: Option<f64>,
    /// Its time for a unit of work, or its tail latency, and the requests a second that came with that.
    pub seconds: Option<f64>,
    pub load: Option<f64>,
    /// It is known to do nothing.
    pub idle: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Client {
    pub process: ProcessId,
    /// The limit that it started under.
    pub threads_percent: Option<f64>,
    /// It was started in a way that a cap reaches, so its successor can be expected to be.
    pub reachable: bool,
}

/// A harm that is measured, and holds in this window.
#[derive(Clone, Debug)]
pub struct Complaint {
    pub victim: Arc<Owner>,
    pub aggressor: Option<Arc<Owner>>,
    pub resource: Resource,
    pub slowdown: f64,
    /// What [`Member::seconds`] would be without neighbours, at that [`Member::load`].
    pub usual_seconds: f64,
    pub load: Option<f64>,
    pub since: Timestamp,
    /// From before the aggressor's move. `None` for a victim that has never been without it.
    pub before: Option<Counters>,
    pub now: Counters,
}

/// Empty where it has none, which no configured tenant's name is.
pub(super) fn tenant(owner: &Owner) -> &str {
    owner.tenant.as_ref().map_or("", |tenant| &tenant.name)
}

impl fmt::Display for Spot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.slice.is_empty() { self.gpu.fmt(f) } else { write!(f, "{}/{}", self.gpu, self.slice) }
    }
}

impl Client {
    pub(super) fn percent(&self) -> f64 {
        self.threads_percent.unwrap_or(UNCAPPED.into())
    }
}

impl Complaint {
    fn of(resident: &Resident, episode: &Episode, date: impl Fn(i64) -> Timestamp) -> Option<Complaint> {
        let verdict = &episode.verdict;
        (verdict.kind == Kind::Contention && verdict.evidence >= Evidence::Measured).then_some(())?;
        Some(Complaint {
            victim: resident.owner.clone(),
            aggressor: verdict.aggressor.clone(),
            resource: verdict.resource,
            slowdown: episode.slowdown()?,
            usual_seconds: verdict.usual_seconds?,
            load: verdict.load,
            since: date(episode.start_ms),
            before: verdict.before.filter(|_| verdict.baseline != "target"),
            now: verdict.now,
        })
    }
}

impl Scene {
    /// Adds a device as of its detector's last window. `date` turns an uptime into a time.
    pub fn add(
        &mut self,
        gpu: &GpuUuid,
        detector: &Detector,
        date: impl Fn(i64) -> Timestamp,
        clients: impl Fn(&Resident) -> Vec<Client>,
    ) {
        self.devices.insert(gpu.clone());
        let complaints = || {
            let all = detector.episodes();
            all.filter_map(|(own, episode)| Some((&own.seat.slice.id, Complaint::of(own, episode, &date)?)))
        };
        let under_mps = detector.residents().filter(|own| own.0.under_mps()).map(|own| &own.0.seat.slice.id);
        for slice in BTreeSet::from_iter(under_mps.chain(complaints().map(|own| own.0))) {
            let mut site = Site::empty(Spot { gpu: gpu.clone(), slice: slice.clone() });
            for (resident, working) in detector.residents().filter(|own| own.0.seat.slice.id == *slice) {
                (site.model, site.counters) = (resident.seat.model.clone(), resident.counters);
                let pace = resident.pace.as_ref().filter(|pace| pace.demand);
                site.members.push(Member {
                    owner: resident.owner.clone(),
                    clients: if resident.under_mps() { clients(resident) } else { Vec::new() },
                    memory_bytes: resident.memory_bytes,
                    seconds: pace.and_then(|pace| Some(pace.seconds.as_ref()?.0)),
                    load: pace.and_then(|pace| pace.load),
                    idle: working == Some(false),
                });
            }
            site.complaints = complaints().filter(|own| own.0 == slice).map(|own| own.1).collect();
            self.sites.push(site);
        }
    }

    pub(super) fn site(&self, spot: &Spot) -> Option<&Site> {
        self.sites.iter().find(|site| site.spot == *spot)
    }
}

impl Site {
    pub fn empty(spot: Spot) -> Site {
        let (model, counters, unsound, members, complaints) = Default::default();
        Site { spot, model, counters, unsound, members, complaints }
    }

    pub(super) fn member(&self, owner: &Owner) -> Option<&Member> {
        self.members.iter().find(|own| own.owner.workload.is(&owner.workload))
    }

    pub(super) fn members_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Member> {
        self.members.iter().filter(move |own| tenant(&own.owner) == name)
    }

    pub(super) fn clients_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Client> {
        self.members_of(name).flat_map(|own| &own.clients)
    }

    /// The percentage of the slice that the tenant's clients may use together.
    pub(super) fn spent_by(&self, name: &str) -> u32 {
        (self.clients_of(name).map(Client::percent).sum::<f64>().round() as u32).min(UNCAPPED)
    }

    pub(super) fn complains_of(&self, name: &str) -> bool {
        self.complaints.iter().any(|own| own.aggressor.as_deref().is_some_and(|own| tenant(own) == name))
    }
}
