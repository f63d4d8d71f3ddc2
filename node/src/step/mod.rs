//! The [`Node`], and the one function that drives it.
//!
//! The caller owns every timer and does all I/O. It passes on each input as it arrives, sends an [`Input::Tick`]
//! after each group of them, and carries out what the [`Output`] asks for. Two outputs ask for an answer: a request
//! for host figures, and a flush.
//!
//! The step does not run the [`Controller`](crate::control::Controller). A cap must expire even while the thread
//! that steps the node is stuck in a disk write, and the controller needs answers from MPS daemons, which can take
//! seconds. So the step returns a snapshot at the end of each window, the enforcement thread steps the controller
//! with it, and the result comes back as [`Input::Control`].

mod findings;
mod flush;
mod holders;
mod input;
mod launches;
mod output;
mod readings;
mod review;
mod schedule;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use gpuledger_model::config::Config;
use gpuledger_model::finding::Finding;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::usage::span::Span;
use gpuledger_model::wire::Origin;

use self::findings::Findings;
use self::flush::Unspooled;
pub use self::input::Input;
pub use self::output::{Event, Flush, LaunchGain, Observation, Output, Review, Sample, Summary, Tenancy, XidHit};
use self::schedule::FlushSchedule;
use crate::attribute::claims::ClaimJoiner;
use crate::attribute::inventory::Inventory;
use crate::attribute::reported::ReportedActivity;
use crate::attribute::stuck_counters::StuckCounterFilter;
use crate::control::{ControlUpdate, ShimClients, SliceAssignments};
use crate::detect::Episodes;
use crate::detect::contention::ContentionDetectors;
use crate::goodput::Goodput;
use crate::input::host::HostUse;
use crate::input::launches::LaunchReport;
use crate::input::reading::ProcessId;
use crate::input::time::Now;
use crate::input::view::ViewSnapshot;
use crate::meter::{Checkpoint, Meter};

/// A change in the clock's skew is logged once it is over this much.
const NOTABLE_SKEW_MS: i64 = 5_000;

/// When a node hands over the time that it has booked.
#[derive(Clone, Copy, PartialEq)]
pub enum Flushing {
    /// Ticks bring on flushes, as in the service.
    Scheduled,
    /// The caller asks for each flush.
    OnRequest,
    /// The caller has no spool, so the node does not keep the time that it books.
    Never,
}

/// What a node starts from.
pub struct Setup {
    pub name: String,
    pub config: Config,
    pub now: Now,
    /// The kernel's id for this boot. Without one, no time is bridged over a restart.
    pub boot_id: Option<String>,
    /// The last run's checkpoint, with the spans of the last batch that it spooled.
    pub checkpoint: Option<(Checkpoint, Vec<Span>)>,
    /// The findings that the last run saved.
    pub findings: Episodes,
    /// Whether the caller answers [`Output::host_request`]. If not, none is made.
    pub has_host_figures: bool,
    pub flushing: Flushing,
}

impl Setup {
    /// Describes a node that has no past, gets no host figures, and flushes only when it is asked to.
    pub fn new(name: &str, config: Config, now: Now) -> Setup {
        Setup {
            name: name.to_owned(),
            config,
            now,
            boot_id: None,
            checkpoint: None,
            findings: Episodes::default(),
            has_host_figures: false,
            flushing: Flushing::OnRequest,
        }
    }
}

/// All that is known and decided on one GPU node. Only [`Node::step`] changes it.
pub struct Node {
    config: Config,
    origin: Origin,

    views: Vec<ViewSnapshot>,
    stuck_counters: StuckCounterFilter,
    joiner: ClaimJoiner,
    inventory: Inventory,
    /// The revision of the inventory that the last summary showed.
    summarized_revision: u64,
    /// The code and the uptime of each device's last XID.
    last_xids: BTreeMap<GpuUuid, (u32, i64)>,

    meter: Meter,
    logged_skew_ms: i64,
    goodput: Goodput,
    reported: ReportedActivity,
    /// The launches on devices that have not been read yet, with one entry for each process and device.
    unlocated_launches: Vec<LaunchReport>,

    contention: ContentionDetectors,
    shim_clients: ShimClients,
    findings: Findings,
    review_due_ms: i64,
    has_host_figures: bool,
    /// The last tick asked for host figures, and put its review off until the next.
    awaits_host_figures: bool,
    host_figures: HashMap<ProcessId, HostUse>,
    /// An update that came before any device was read, when it is not yet known whether findings are simulated.
    early_control: Option<ControlUpdate>,

    flushing: Flushing,
    /// Only a node whose flushes are scheduled has this.
    schedule: Option<FlushSchedule>,
    unspooled: Unspooled,
    /// The attribution problems of the last flush, which have been logged.
    logged_problems: Vec<String>,
}

impl Node {
    pub fn new(setup: Setup) -> Node {
        let Setup { name, config, now, boot_id, checkpoint, findings, has_host_figures, flushing } = setup;
        let mut meter = Meter::new(config.meter.clone(), boot_id, now);
        if let Some((checkpoint, spooled)) = checkpoint {
            meter.resume(checkpoint, &spooled, now);
        }
        Node {
            origin: Origin { cluster: config.cluster.clone(), node: name, simulated: false },
            config,
            views: Vec::new(),
            stuck_counters: StuckCounterFilter::default(),
            joiner: ClaimJoiner::default(),
            inventory: Inventory::default(),
            summarized_revision: 0,
            last_xids: BTreeMap::new(),
            meter,
            logged_skew_ms: 0,
            goodput: Goodput::default(),
            reported: ReportedActivity::default(),
            unlocated_launches: Vec::new(),
            contention: ContentionDetectors::default(),
            shim_clients: ShimClients::default(),
            findings: Findings::new(findings),
            review_due_ms: 0,
            has_host_figures,
            awaits_host_figures: false,
            host_figures: HashMap::new(),
            early_control: None,
            flushing,
            schedule: (flushing == Flushing::Scheduled).then(FlushSchedule::default),
            unspooled: Unspooled::default(),
            logged_problems: Vec::new(),
        }
    }

    /// Takes in one input, and returns what is to be shown, logged and done because of it.
    pub fn step(&mut self, input: Input) -> Output {
        match input {
            Input::Driver(driver) => {
                self.origin.simulated |= driver.simulated;
                Output::from_observation(Observation::Driver(driver))
            }
            Input::Views(views) => {
                self.views = views;
                Output::default()
            }
            Input::Reading(reading) => self.book_reading(reading),
            Input::Faults { faults, .. } => Output::from_observation(Observation::Faults(faults)),
            Input::Xid(xid) => self.note_xid(xid),
            Input::Progress(progress) => self.note_progress(progress),
            Input::Launches(mut report) => self.note_launches(&mut report),
            Input::Host(figures) => {
                self.host_figures = figures.into_iter().collect();
                Output::default()
            }
            Input::Tick(uptime_ms) => self.tick(uptime_ms),
            Input::Clock(now) => self.check_clock(now),
            Input::Config { config, uptime_ms } => self.reconfigure(*config, uptime_ms),
            Input::Control(update) => {
                self.early_control = Some(update.supersede(self.early_control.take()));
                self.apply_control();
                Output::default()
            }
            Input::Flush { uptime_ms } => self.flush(uptime_ms, Output::default()),
            Input::Stop { uptime_ms } => {
                self.unspooled.is_stopping = true;
                self.flush(uptime_ms, Output::default())
            }
            Input::Spooled { unwritten } => self.finish_flush(unwritten),
        }
    }

    fn apply_control(&mut self) {
        if !self.inventory.devices.is_empty()
            && let Some(update) = self.early_control.take()
        {
            let capped_on = |gpu: &GpuUuid| {
                update.capped.iter().filter(|key| key.slice_id.gpu == *gpu).map(|key| key.tenant.clone()).collect()
            };
            self.contention.note_caps(capped_on, self.config.control.target_slowdown);
            self.findings.note_control(update, &self.origin);
        }
    }

    fn check_clock(&mut self, now: Now) -> Output {
        let mut output = Output::default();
        if let Some(moved) = self.meter.timeline().after_large_step(now) {
            // The ledger may refuse the old dates, and must not refuse the new ones with them.
            output = self.flush(now.uptime_ms, output);
            self.meter.set_timeline(moved);
            output.events.push(Event::DatesMoved(now.wall));
        }

        let skew_ms = self.meter.timeline().skew_ms(now);
        if (skew_ms - self.logged_skew_ms).abs() > NOTABLE_SKEW_MS {
            self.logged_skew_ms = skew_ms;
            output.events.push(Event::ClockSkewed(skew_ms));
        }
        output.observation = Some(Observation::ClockSkew(skew_ms));
        output
    }

    fn reconfigure(&mut self, config: Config, uptime_ms: i64) -> Output {
        let mut output = Output::default();
        if config.cluster != self.origin.cluster {
            // A batch names one cluster, so the usage so far goes out under the old name.
            output = self.flush(uptime_ms, output);
            self.origin.cluster.clone_from(&config.cluster);
        }
        if config.meter.interval < self.config.meter.interval {
            // The next review would otherwise wait for most of the old interval.
            self.review_due_ms = uptime_ms;
        }
        self.meter.set_settings(config.meter.clone());
        self.joiner.config_changed();
        self.config = config;
        output
    }

    /// Returns the configuration in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Returns the cluster and the node that batches name.
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// Returns the devices as their last readings showed them.
    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// Returns whether a scheduler hands out this node's GPUs.
    pub fn is_scheduled(&self) -> bool {
        self.views.iter().any(|snapshot| snapshot.view.active)
    }

    /// Returns an uptime with the date that records have for it, which the wall clock's steps do not move.
    pub fn time_at(&self, uptime_ms: i64) -> Now {
        Now { wall: self.meter.timeline().time(uptime_ms), uptime_ms }
    }

    /// Returns the open findings, and those that have ended since a report last reached the spool.
    pub fn findings(&self, uptime_ms: i64) -> Vec<Finding> {
        self.findings.open_and_ended(&self.config, self.time_at(uptime_ms).wall)
    }

    /// Returns who may start on which slice. Only the launcher needs this, so it is worked out on request.
    pub fn slice_assignments(&self) -> SliceAssignments {
        SliceAssignments::new(&self.inventory, &self.views)
    }
}
