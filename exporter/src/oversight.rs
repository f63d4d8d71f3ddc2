//! Keeps the picture of the whole node: it joins each reading with the schedulers' views, follows the
//! findings, and writes the node's report. It reads no clock, and of files only its own memo.

use std::path::Path;

use gpuledger_model::config::Config;
use gpuledger_model::finding::{self, Finding};
use gpuledger_model::node::NodeReport;
use gpuledger_model::text::printable;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::Origin;
use gpuledger_model::workload::{Attribute, WorkloadKind};

use crate::attribute::{self, Share};
use crate::claims::Joiner;
use crate::detect::{Episodes, isolation};
use crate::inventory::Inventory;
use crate::memo::Memo;
use crate::meter::{self, Now};
use crate::reading::Reading;
use crate::workload::sources::Snapshot;
use crate::workload::view::Grant;

/// An episode ends once its condition has been absent for this many windows.
const WINDOWS_TO_CLEAR: i64 = 3;

pub struct Oversight {
    pub inventory: Inventory,
    joiner: Joiner,
    episodes: Episodes,
    saved: Memo<Episodes>,
}

impl Oversight {
    pub fn open(state_dir: Option<&Path>) -> Self {
        let (saved, episodes) = Memo::open(state_dir, "findings");
        Self { inventory: Inventory::default(), joiner: Joiner::default(), episodes, saved }
    }

    pub fn config_changed(&mut self) {
        self.joiner.config_changed();
    }

    /// Fills in the reading's owners and claims, and divides its device. `end` is the reading's date.
    pub fn divide(&mut self, reading: &mut Reading, views: &[Snapshot], config: &Config, end: Timestamp) -> Vec<Share> {
        self.inventory.note_layout(reading);
        self.joiner.join(reading, &self.inventory, views, config, end + -1);
        let shares = attribute::divide_reading(reading, &config.meter);
        self.inventory.note_shares(&reading.device.uuid, &shares);
        shares
    }

    /// Brings the episodes up to date, and returns the standing findings.
    pub fn review(&mut self, config: &Config, origin: &Origin, now: Now) -> Vec<Finding> {
        let conditions = isolation::conditions(&self.inventory, config, origin, now);
        let clear_ms = (WINDOWS_TO_CLEAR * config.detect.window.as_millis() as i64).max(meter::gap_ms(&config.meter));
        for raised in self.episodes.update(conditions, now.wall, clear_ms) {
            tracing::info!("finding {} ({}): {}", raised.id, raised.kind, printable(&raised.summary));
        }
        judged(self.episodes.standing(), config, now.wall)
    }

    /// The grants that have no slice.
    pub fn unplaced<'a>(&self, views: &'a [Snapshot], config: &Config) -> Vec<&'a Grant> {
        self.joiner.unplaced(views, &self.inventory, config)
    }

    /// What keeps GPU time from its owners, in words.
    pub fn problems(&self, views: &[Snapshot], config: &Config) -> Vec<String> {
        let unplaced = self.unplaced(views, config);
        let first =
            unplaced.first().map(|grant| format!("{} was granted {grant}, which is not found here", grant.workload));
        let holders =
            || self.inventory.devices.values().flat_map(|state| state.holders()).map(|(_, owner)| &owner.workload);
        let unnamed =
            |kind, id, name| holders().any(|own| own.kind == kind && own.get(id).is_some() && own.get(name).is_none());
        let pod = unnamed(WorkloadKind::Pod, Attribute::PodUid, Attribute::Pod)
            .then_some("a pod that uses a GPU cannot be named; see the [kubernetes] settings");
        let container = unnamed(WorkloadKind::Container, Attribute::ContainerId, Attribute::Container)
            .then_some("a container that uses a GPU cannot be named; that takes root, and the folders in [containers]");
        first.into_iter().chain(pod.into_iter().chain(container).map(str::to_owned)).collect()
    }

    pub fn report(&self, config: &Config, problems: Vec<String>, now: Now) -> NodeReport {
        NodeReport {
            at: now.wall,
            exporter_version: env!("CARGO_PKG_VERSION").to_owned(),
            node_kind: config.node_kind.clone(),
            rules_digest: config.tenants.digest(),
            overdue_after_ms: config.meter.overdue_after_ms() as u32,
            problems,
            devices: self.inventory.device_reports(),
            holdings: self.inventory.holdings(now.uptime_ms - meter::gap_ms(&config.meter)),
            findings: judged(self.episodes.standing().chain(self.episodes.ended()), config, now.wall),
        }
    }

    /// After a report has reached the spool.
    pub fn reported(&mut self) {
        self.episodes.forget_ended();
        self.saved.save(&self.episodes);
    }
}

fn judged<'a>(findings: impl Iterator<Item = &'a Finding>, config: &Config, now: Timestamp) -> Vec<Finding> {
    let mut findings: Vec<Finding> = findings.cloned().collect();
    findings.iter_mut().for_each(|finding| finding.judge(config, now));
    finding::sort(&mut findings);
    findings
}
