//! Keeps the picture of the whole node: it joins each reading with the schedulers' views, follows the
//! findings, and writes the node's report. It reads no clock, and of files only its own memo.

use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::finding::{self, Finding};
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::goodput::Entry;
use gpuledger_model::usage::record::Owner;
use gpuledger_model::wire::Origin;
use gpuledger_model::wire::report::NodeReport;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use crate::attribute::claims::{self, Joiner};
use crate::attribute::inventory::Inventory;
use crate::attribute::{self, Share};
use crate::control::ControlUpdate;
use crate::detect::contention::Contention;
use crate::detect::{Condition, Episodes, isolation};
use crate::input::host::HostUse;
use crate::input::progress::Source;
use crate::input::reading::{ProcessId, Reading};
use crate::input::time::{Now, gap_ms};
use crate::input::view::{Grant, Snapshot};

/// An episode ends once its condition has been absent for this many windows.
const WINDOWS_TO_CLEAR: i64 = 3;

pub struct Oversight {
    pub inventory: Inventory,
    pub contention: Contention,
    /// A finding has begun, ended or changed its claim since the last report.
    pub has_news: bool,
    /// The detectors have closed a window since this was last cleared.
    pub window_closed: bool,
    control: ControlUpdate,
    joiner: Joiner,
    pub episodes: Episodes,
}

impl Oversight {
    pub fn new(mut episodes: Episodes) -> Self {
        episodes.end_harms();
        let (inventory, contention, control, joiner) = Default::default();
        Self { inventory, contention, has_news: false, window_closed: false, control, joiner, episodes }
    }

    pub fn config_changed(&mut self) {
        self.joiner.config_changed();
    }

    pub fn note_control(&mut self, mut news: ControlUpdate, origin: &Origin) {
        self.has_news |= !news.ended.is_empty() || self.control.mode.is_some_and(|own| Some(own) != news.mode);
        news.ended.drain(..).for_each(|record| self.episodes.close(record.finding(origin)));
        self.control = news;
    }

    /// Fills in the reading's owners and claims, and divides its device. `end` is the reading's date.
    pub fn divide(&mut self, reading: &mut Reading, views: &[Snapshot], config: &Config, end: Timestamp) -> Vec<Share> {
        self.inventory.note_layout(reading);
        self.joiner.join(reading, &self.inventory, views, config, end + -1);
        let shares = attribute::divide_reading(reading, &config.meter);
        self.inventory.note_shares(&reading.device.uuid, &shares);
        self.contention.note_reading(reading, &shares);
        shares
    }

    /// Brings the episodes up to date, and returns the standing findings.
    pub fn review(
        &mut self,
        config: &Config,
        origin: &Origin,
        now: Now,
        read_host: impl FnMut(ProcessId) -> HostUse,
    ) -> Vec<Finding> {
        let claim = |own: &Finding| {
            let harm = own.harm.as_ref().map(|harm| (harm.evidence, harm.resource, harm.aggressor.clone()));
            (harm, own.action.as_ref().map(|action| action.stage))
        };
        let claims = |episodes: &Episodes| (Vec::from_iter(episodes.standing().map(claim)), episodes.ended().len());
        let before = claims(&self.episodes);
        let ended = self.contention.review(config, origin, now, read_host);
        self.window_closed |= ended.is_some();
        ended.into_iter().flatten().for_each(|finding| self.episodes.close(finding));
        let unplaced = self.joiner.last_unplaced(&self.inventory, config);
        let mut conditions = isolation::conditions(&self.inventory, &unplaced, config, origin, now);
        let harms = self.contention.standing.iter().cloned().map(|mut finding| {
            self.control.notes.iter().for_each(|note| note.annotate(&mut finding));
            finding
        });
        let actions = self.control.open.iter().map(|record| record.finding(origin));
        conditions.extend(harms.chain(actions).map(|finding| Condition { finding, wait_ms: 0 }));
        let clear_ms = (WINDOWS_TO_CLEAR * config.detect.window.as_millis() as i64).max(gap_ms(&config.meter));
        self.episodes.update(conditions, now.wall, clear_ms);
        self.has_news |= before != claims(&self.episodes);
        judged(self.episodes.standing(), config, now.wall)
    }

    /// Each workload that holds a GPU for a tenant, once.
    pub fn holders(&self) -> Vec<Arc<Owner>> {
        let all =
            self.inventory.devices.values().flat_map(|state| state.holders()).filter(|own| own.1.tenant.is_some());
        let mut all: Vec<Arc<Owner>> = all.map(|own| own.1.clone()).collect();
        all.sort_by(|a, b| (a.workload.kind, &a.workload.id).cmp(&(b.workload.kind, &b.workload.id)));
        all.dedup_by(|a, b| a.workload.is(&b.workload));
        all
    }

    /// The holder that a sender speaks for: its own workload, or else its pod or its job.
    pub fn holder_of(&self, source: Source, sender: &Workload, views: &[Snapshot]) -> Option<Arc<Owner>> {
        let sender = claims::describe(sender, views).filter(|_| source != Source::Scrape).map_or(sender, |own| own.0);
        let holders = || self.inventory.devices.values().flat_map(|state| state.holders());
        let shares = |attribute, holder: &Workload| {
            sender.get(attribute).is_some() && sender.get(attribute) == holder.get(attribute)
        };
        let own = holders().find(|(share, owner)| {
            owner.workload.is(sender) || matches!(source, Source::Process(id) if share.processes.contains(&id))
        });
        let wider = || {
            holders().find(|own| {
                [Attribute::PodUid, Attribute::SlurmJob].into_iter().any(|key| shares(key, &own.1.workload))
            })
        };
        own.or_else(wider).map(|own| own.1.clone())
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

    pub fn report(&self, config: &Config, problems: Vec<String>, goodput: Vec<Entry>, now: Now) -> NodeReport {
        NodeReport {
            at: now.wall,
            exporter_version: env!("CARGO_PKG_VERSION").to_owned(),
            node_kind: config.node_kind.clone(),
            rules_digest: config.tenants.digest(),
            overdue_after_ms: config.meter.overdue_after_ms() as u32,
            problems,
            control: self.control.mode.map(|own| <&str>::from(own).to_owned()),
            goodput,
            devices: self.inventory.device_reports(),
            holdings: self.inventory.holdings(now.uptime_ms - gap_ms(&config.meter)),
            findings: judged(self.episodes.standing().chain(self.episodes.ended()), config, now.wall),
        }
    }

    /// After a report has reached the spool.
    pub fn reported(&mut self) {
        self.has_news = false;
        self.episodes.forget_ended();
    }
}

fn judged<'a>(findings: impl Iterator<Item = &'a Finding>, config: &Config, now: Timestamp) -> Vec<Finding> {
    let mut findings: Vec<Finding> = findings.cloned().collect();
    findings.iter_mut().for_each(|finding| finding.judge(config, now));
    finding::sort(&mut findings);
    findings
}
