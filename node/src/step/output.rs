//! Everything that a step can return: what to show, what to log, and what to do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use gpuledger_model::finding::Finding;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::{Figures, Owner};
use gpuledger_model::usage::span::Span;
use gpuledger_model::wire::Origin;
use gpuledger_model::wire::report::{DeviceReport, NodeReport};

use crate::control::{NodeSnapshot, ShimClient};
use crate::detect::Episodes;
use crate::goodput::Gain;
use crate::goodput::targets::ScrapeTarget;
use crate::input::driver::DriverState;
use crate::input::fault::Fault;
use crate::input::progress::Source;
use crate::input::reading::{ProcessId, Reading};
use crate::input::telemetry::Xid;
use crate::input::time::Now;
use crate::meter::Checkpoint;

/// What came of one input. Most inputs fill only one or two of the fields.
#[derive(Default)]
pub struct Output {
    /// What has changed in the figures that the metrics show.
    pub observation: Option<Observation>,
    /// What an operator should find in the log.
    pub events: Vec<Event>,
    /// The detectors' window is about to close, and they want the CPU and I/O figures of these processes. The
    /// caller answers with [`Input::Host`](super::Input::Host) and ticks again. The next tick closes the window
    /// whether or not an answer has come.
    pub host_request: Option<BTreeSet<ProcessId>>,
    /// The node has been reviewed, and this is what enforcement and the scraper need to know of it.
    pub review: Option<Review>,
    /// This must be written to the spool, and the next input must be [`Input::Spooled`](super::Input::Spooled).
    pub flush: Option<Box<Flush>>,
    /// The spool has the node's report, so these are the findings to save for the next start.
    pub findings_to_save: Option<Episodes>,
    /// The spool did not take this usage, and the node can hold it no longer.
    pub lost: Vec<Span>,
    /// After a tick, this is the latest uptime at which the node wants the next, even if nothing else happens.
    pub next_tick_ms: Option<i64>,
}

impl Output {
    pub(super) fn from_observation(observation: Observation) -> Output {
        Output { observation: Some(observation), ..Output::default() }
    }

    /// Returns the time that this step has booked.
    pub fn span(&self) -> Option<&Span> {
        match &self.observation {
            Some(Observation::Sample(sample)) => sample.span.as_ref(),
            _ => None,
        }
    }
}

/// One change to the figures that the metrics show. It is never a running total, so no step copies those.
pub enum Observation {
    Driver(DriverState),
    Faults(Vec<Fault>),
    Sample(Sample),
    Xid(XidHit),
    /// A progress message came from a workload that holds no GPU, and was ignored.
    ProgressWithoutGpu(Source),
    Launches(LaunchGain),
    /// The shim in a process named a device that has not been read. Its launches count if the device soon is.
    LaunchesWithoutGpu,
    /// The wall clock is this many milliseconds ahead of the records' dates.
    ClockSkew(i64),
    Summary(Summary),
}

/// A reading, and what the node has made of it.
pub struct Sample {
    /// The reading, with its owners filled in and its stuck counters taken out.
    pub reading: Box<Reading>,
    /// The counters that were taken out.
    pub faults: Vec<Fault>,
    /// The time since the device's last reading. Its first reading books none.
    pub span: Option<Span>,
    /// The profile of each GPU instance, or `None` with MIG off.
    pub profiles: Option<BTreeMap<u32, Arc<str>>>,
    pub tenancies: Vec<Tenancy>,
}

/// One holder's part of a slice, as of one reading.
#[derive(Debug)]
pub struct Tenancy {
    pub gpu_instance: Option<u32>,
    pub owner: Option<Arc<Owner>>,
    pub memory_bytes: Option<u64>,
    pub activity: Figures,
}

/// An addition to what the shims have reported of one workload on one GPU. What it says nothing of is `None`.
pub struct LaunchGain {
    pub gpu: GpuUuid,
    pub owner: Arc<Owner>,
    pub launches: Option<u64>,
    /// The time for which a shim has held launches back.
    pub paced_us: Option<u64>,
    /// The workload's share of the busy time, in parts × milliseconds.
    pub busy: Option<u64>,
}

/// An XID, with the tenants that held the slice on which it came.
#[derive(Clone)]
pub struct XidHit {
    pub xid: Xid,
    pub at: Timestamp,
    pub tenants: BTreeSet<String>,
}

/// The node as a whole, after a review.
pub struct Summary {
    pub uptime_ms: i64,
    /// The findings that are open.
    pub findings: Vec<Finding>,
    /// The devices, if anything about them has changed since the last summary.
    pub topology: Option<Vec<DeviceReport>>,
    /// The number of claims on a GPU that cannot be found here.
    pub unplaced_claims: usize,
    /// What each workload has added to its goodput since the last summary.
    pub gains: Vec<Gain>,
    /// What has been worked out from the shims' reports since the last summary.
    pub launch_gains: Vec<LaunchGain>,
}

/// What a review hands to enforcement and to the scraper.
pub struct Review {
    /// The uptime of the review, with the date that records have for it.
    pub now: Now,
    /// The controller's input, if the review has closed a window.
    pub snapshot: Option<NodeSnapshot>,
    /// The processes that have the shim, if they have changed since the last review.
    pub shim_clients: Option<Vec<ShimClient>>,
    pub scrape_targets: Vec<ScrapeTarget>,
    pub scrape_interval: Duration,
}

/// What is to be written to the spool.
pub struct Flush {
    pub origin: Origin,
    /// All the time that has been booked and is not yet in the spool.
    pub spans: Vec<Span>,
    /// The node's report. It travels in a batch of usage, so a flush without spans has none.
    pub report: Option<NodeReport>,
    /// This says how far time is booked, so it may be saved only once all of the spans are.
    pub checkpoint: Checkpoint,
}

/// Something that an operator should find in the log.
pub enum Event {
    FindingRaised(Box<Finding>),
    /// An XID has come that is not a repeat of the one before. A storm has thousands of repeats.
    Xid(XidHit),
    /// The wall clock has moved by more than a day, and records are dated from this time on.
    DatesMoved(Timestamp),
    /// The wall clock has drifted or stepped, and is this many milliseconds ahead of the records' dates.
    ClockSkewed(i64),
    /// Something new keeps GPU time from being attributed.
    Problem(String),
}
