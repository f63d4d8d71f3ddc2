//! From inputs to booked time, findings and metrics. Every time comes in with an input, so a recording runs
//! through it just as a live node does.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::text::printable;
use gpuledger_model::usage::span::Span;
use gpuledger_model::wire::Origin;
use gpuledger_node::Input;
use gpuledger_node::attribute::stuck_counters::StuckCounterFilter;
use gpuledger_node::goodput::Goodput;
use gpuledger_node::input::host::HostUse;
use gpuledger_node::input::progress::{ProgressMessage, Source};
use gpuledger_node::input::reading::Reading;
use gpuledger_node::input::telemetry::{Xid, xid_meaning};
use gpuledger_node::input::time::Now;
use gpuledger_node::input::view::Snapshot;
use gpuledger_node::meter::Meter;
use gpuledger_node::step::oversight::Oversight;
use gpuledger_service::config::{ConfigFile, LiveConfig};

use crate::collect::progress::host::Host;
use crate::export::prometheus::Metrics;

pub struct Pipeline {
    pub meter: Meter,
    pub oversight: Oversight,
    pub goodput: Goodput,
    /// Without it, nothing is known of workloads' CPU and I/O.
    pub host: Option<Host>,
    pub metrics: Arc<Metrics>,
    pub origin: Origin,
    pub views: Vec<Snapshot>,
    pub saved: crate::system::state_file::StateFile<gpuledger_node::detect::Episodes>,
    doubts: StuckCounterFilter,
    review_due_ms: i64,
    /// That of the inventory whose topology the metrics show.
    shown_revision: u64,
}

impl Pipeline {
    /// With a state folder, findings outlast a restart.
    pub fn new(meter: Meter, metrics: Arc<Metrics>, node: &str, config: &Config, state_dir: Option<&Path>) -> Self {
        let (saved, episodes) = crate::system::state_file::StateFile::open(state_dir, "findings");
        Self {
            saved,
            meter,
            oversight: Oversight::new(episodes),
            goodput: Goodput::default(),
            host: None,
            metrics,
            origin: Origin { cluster: config.cluster.clone(), node: node.to_owned(), simulated: false },
            views: Vec::new(),
            doubts: StuckCounterFilter::default(),
            review_due_ms: 0,
            shown_revision: 0,
        }
    }

    /// For inputs that come from no live node. It keeps no state.
    pub fn detached(meter: Meter, node: &str, config: &Config) -> Self {
        let file = ConfigFile { config: config.clone(), text: String::new() };
        Self::new(meter, Arc::new(Metrics::new(LiveConfig::fixed(file))), node, config, None)
    }

    /// Returns the time that it books.
    pub fn take(&mut self, input: Input, config: &Config) -> Option<Span> {
        match input {
            Input::Driver(state) => {
                self.origin.simulated |= state.simulated;
                self.metrics.set_driver(state);
            }
            Input::Views(views) => self.views = views,
            Input::Tick(_) => {}
            Input::Faults { faults, .. } => self.metrics.count_faults(faults),
            Input::Xid(xid) => self.note_xid(&xid, config),
            Input::Reading(reading) => return self.book(*reading, config),
        }
        None
    }

    pub fn take_progress(&mut self, said: ProgressMessage, config: &Config) {
        let Some(owner) = self.oversight.holder_of(said.source, &said.sender.workload, &self.views) else {
            let source = if said.source == Source::Scrape { "scrape" } else { "socket" };
            return self.metrics.progress.count_message(source, "no_gpu");
        };
        let (date, slowdown) = (self.now(said.uptime_ms).wall, self.oversight.contention.slowdown(&owner.workload));
        if let Some(report) = self.goodput.take(&owner, said, slowdown, config, date) {
            self.oversight.contention.note_report(&owner, &report);
        }
    }

    /// With the date that records have in place of the wall clock's.
    pub fn now(&mut self, uptime_ms: i64) -> Now {
        Now { wall: self.meter.timeline().time(uptime_ms), uptime_ms }
    }

    /// Brings the findings and the goodput up to date, unless that was done in this interval. Returns whether it did.
    pub fn review_if_due(&mut self, config: &Config, uptime_ms: i64) -> bool {
        if uptime_ms < self.review_due_ms {
            return false;
        }
        // A little early, so that the next beat's first reading finds it due.
        self.review_due_ms = uptime_ms + config.meter.interval.as_millis() as i64 * 9 / 10;
        let now = self.now(uptime_ms);
        let read_host =
            |process| self.host.as_ref().map_or_else(HostUse::default, |host| host.read(process, uptime_ms));
        let (findings, mut dropped) = (self.oversight.review(config, &self.origin, now, read_host), 0);
        self.goodput.review(config, now, |gain| dropped += self.metrics.progress.add(gain, config, uptime_ms));
        self.metrics.progress.expire(config, uptime_ms);
        self.metrics.count_dropped_series(dropped);
        let unplaced = self.oversight.unplaced(&self.views, config).len();
        let inventory = &self.oversight.inventory;
        let changed = std::mem::replace(&mut self.shown_revision, inventory.revision) != inventory.revision;
        self.metrics.set_review(findings, changed.then(|| inventory.device_reports()), unplaced);
        true
    }

    fn book(&mut self, mut reading: Reading, config: &Config) -> Option<Span> {
        // From a thread that was stuck in the driver while another took its device over.
        let known = self.oversight.inventory.devices.get(&reading.device.uuid);
        if known.is_some_and(|state| state.read_at_ms > reading.uptime_ms) {
            return None;
        }
        self.metrics.count_faults(self.doubts.sift(&mut reading));
        let end = self.now(reading.uptime_ms).wall;
        let shares = self.oversight.divide(&mut reading, &self.views, config, end);
        // A released device with no claim is left to a gap, over which its processes can be bridged.
        let is_gap = reading.telemetry.driver_released && shares.iter().all(|share| share.declared.is_none());
        let span = if is_gap { None } else { self.meter.observe_divided(&reading, shares) };
        let state = self.oversight.inventory.devices.get(&reading.device.uuid)?;
        span.iter().for_each(|span| self.goodput.book(span, state, config));
        self.metrics.record(reading, state, span.as_ref(), &config.meter);
        span
    }

    fn note_xid(&mut self, xid: &Xid, config: &Config) {
        self.doubts.raise(xid);
        let slack_ms = config.meter.interval.as_millis() as i64 / 2;
        let owners = self.oversight.inventory.owners_hit(xid, xid.since_ms - slack_ms);
        owners.iter().for_each(|owner| self.goodput.note_fault(&owner.workload));
        let tenants: BTreeSet<String> =
            owners.iter().filter_map(|own| Some(own.tenant.as_ref()?.name.clone())).collect();
        let at = self.now(xid.uptime_ms).wall;
        if self.metrics.count_xid(xid, at, &tenants) {
            let (meaning, hit) = (xid_meaning(xid.code), printable(&Vec::from_iter(tenants).join(", ")));
            tracing::warn!(gpu_uuid = %xid.gpu, xid = xid.code, tenants = hit, "XID {}: {meaning}", xid.code);
        }
    }
}
