//! Runs a simulated fleet through the production meter, detectors, wire format and ingest. Only the driver,
//! /proc, the spool and the network are left out. A [`LiveFleet`] goes on from there, at the clock's pace.

mod live;
mod node;
mod page;
mod progress;
mod readings;
mod sensors;
mod shims;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use gpuledger_exporter::delivery::spool::SpoolError;
use gpuledger_model::config::Config;
use gpuledger_model::ids::BatchName;
use gpuledger_model::time::{DAY_MS, Timestamp};
use gpuledger_model::wire;
use gpuledger_model::wire::delivery::{EncodedBatch, Receipt};
use gpuledger_simulator::fleet::Node;
use gpuledger_simulator::scenarios::demo::FAST_STEP_MS;
use gpuledger_simulator::scenarios::mixed::mixed_fleet;
use gpuledger_simulator::scenarios::unmodified::{self, MEETING_MS};
use uuid::Uuid;

pub use self::live::LiveFleet;
use self::node::{Mode, SimulatedNode};
use crate::ledger::{Ledger, PreparedBatch};
use crate::store::StoreError;

/// The demo's tenants and rates.
pub const CONFIG: &str = include_str!("config.toml");

/// The two unmodified jobs meet this long after the month's start.
const MEETING_AFTER_MS: i64 = 14 * DAY_MS + DAY_MS / 2;

/// Why the simulated usage did not reach the ledger.
#[derive(Debug, thiserror::Error)]
pub enum DemoError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Spool(#[from] SpoolError),
    #[error("the ledger refused the simulated usage: {0}")]
    Refused(String),
    #[error("the simulation was stopped")]
    Stopped,
}

fn refused(cause: impl ToString) -> DemoError {
    DemoError::Refused(cause.to_string())
}

/// The demo's month: the mixed fleet, on one of whose GPUs two unmodified jobs with the shim meet once.
pub struct SimulatedMonth {
    pub fleet: Vec<Node>,
    during: Range<Timestamp>,
    meeting: Timestamp,
}

impl SimulatedMonth {
    pub fn new(seed: u64, during: Range<Timestamp>) -> SimulatedMonth {
        let meeting = during.start + MEETING_AFTER_MS;
        let mut fleet = mixed_fleet(seed, during.start.0..during.end.0);
        unmodified::clear_gpu(&mut fleet, meeting.0..meeting.0 + MEETING_MS);
        SimulatedMonth { fleet, during, meeting }
    }

    fn run_until(&self, end: Timestamp) -> FleetRun<'_> {
        FleetRun { fleet: &self.fleet, during: self.during.start..end, has_control: false, meeting: Some(self.meeting) }
    }

    /// Meters the month, and books what its nodes send.
    pub fn book(&self, ledger: &Ledger, config: &Config, now: Timestamp) -> Result<(), DemoError> {
        book(ledger, &[self.run_until(self.during.end)], config, now, &AtomicBool::new(false))
    }
}

/// One run of each of a fleet's exporters.
struct FleetRun<'a> {
    fleet: &'a [Node],
    during: Range<Timestamp>,
    has_control: bool,
    /// When the unmodified jobs meet, which is at a sample. Their node has a control loop in any case.
    meeting: Option<Timestamp>,
}

/// Meters `fleet` at the pace of `config.meter`, and books what its nodes send.
pub fn run(
    ledger: &Ledger,
    fleet: &[Node],
    during: Range<Timestamp>,
    config: &Config,
    now: Timestamp,
) -> Result<(), DemoError> {
    book(ledger, &[FleetRun { fleet, during, has_control: false, meeting: None }], config, now, &AtomicBool::new(false))
}

fn book(
    ledger: &Ledger,
    runs: &[FleetRun],
    config: &Config,
    now: Timestamp,
    stop: &AtomicBool,
) -> Result<(), DemoError> {
    // Each node has a thread, as in a real fleet it has a machine.
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for run in runs {
            for node in run.fleet {
                threads.push(scope.spawn(move || meter_node(node, run, config, now, stop)));
            }
        }
        for thread in threads {
            let batches = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            check_not_stopped(stop)?;
            for receipt in ledger.ingest(&batches, now)? {
                accepted(receipt)?;
            }
        }
        Ok(())
    })
}

fn check_not_stopped(stop: &AtomicBool) -> Result<(), DemoError> {
    if stop.load(Ordering::Relaxed) { Err(DemoError::Stopped) } else { Ok(()) }
}

/// Returns the receipt, unless the ledger has set any of the batch aside.
fn accepted(mut receipt: Receipt) -> Result<Receipt, DemoError> {
    match receipt.detail.take() {
        Some(detail) => Err(DemoError::Refused(detail)),
        None => Ok(receipt),
    }
}

/// Returns the configuration with this time between samples, and the detectors' default window.
fn with_interval(config: &Config, interval_ms: i64) -> Config {
    let mut config = config.clone();
    config.meter.interval = Duration::from_millis(interval_ms as u64);
    config.detect.window = Duration::from_millis(FAST_STEP_MS as u64);
    config
}

/// Plays the meeting that begins at `uptime_ms`, up to the month's next sample. A pace is found within minutes, so
/// meanwhile the node is sampled once in each of a real node's windows.
fn play_meeting(node: &mut SimulatedNode, booted: Timestamp, uptime_ms: i64, config: &Config) {
    node.reconfigure(&with_interval(config, FAST_STEP_MS));
    node.start_meeting(0, booted + uptime_ms);
    for step in 1..MEETING_MS / FAST_STEP_MS {
        node.sample(uptime_ms + step * FAST_STEP_MS);
    }
    node.reconfigure(config);
}

/// Runs one node from the start of the run to its end, and returns the batches that it would have sent.
fn meter_node(
    simulated: &Node,
    run: &FleetRun,
    config: &Config,
    now: Timestamp,
    stop: &AtomicBool,
) -> Result<Vec<PreparedBatch>, DemoError> {
    let meeting = run.meeting.filter(|_| simulated.name == unmodified::NODE);
    let mode = if run.has_control || meeting.is_some() { Mode::Control } else { Mode::Meter };
    let mut node = SimulatedNode::new(simulated, run.during.start, config, mode);
    let spool = Uuid::new_v4();
    let length_ms = run.during.end - run.during.start;
    let flush_ms = config.meter.flush.as_millis() as i64;

    let mut batches = Vec::new();
    for uptime_ms in (0..length_ms).step_by(config.meter.interval.as_millis() as usize).chain([length_ms]) {
        check_not_stopped(stop)?;
        node.sample(uptime_ms);
        if meeting == Some(run.during.start + uptime_ms) {
            play_meeting(&mut node, run.during.start, uptime_ms, config);
        }
        let is_flush_due = uptime_ms > 0 && (uptime_ms % flush_ms == 0 || uptime_ms == length_ms);
        if !is_flush_due {
            continue;
        }
        node.flush(|flush| {
            let spans = std::mem::take(&mut flush.spans);
            if !spans.is_empty() {
                let body = wire::encode(&flush.origin, &spans, flush.report.as_ref()).map_err(refused)?;
                let previous = batches.len() as u64;
                let encoded = EncodedBatch { name: BatchName { spool, sequence: previous + 1 }, previous, body };
                batches.push(PreparedBatch::decode(encoded, now).map_err(refused)?);
            }
            Ok::<(), DemoError>(())
        })?;
    }
    Ok(batches)
}

#[cfg(test)]
mod tests {
    use gpuledger_model::finding::contention::Evidence;
    use gpuledger_model::time::{HOUR_MS, Month};

    use super::*;

    #[test]
    fn the_unmodified_jobs_go_from_a_finding_to_a_pace_and_to_its_release() {
        let config = Config::parse(CONFIG).unwrap();
        let start = Timestamp(1_793_491_200_000);
        let month = SimulatedMonth::new(1, start..start + 30 * DAY_MS);
        let end = month.meeting + HOUR_MS;
        let run = FleetRun { during: month.meeting + -HOUR_MS..end, ..month.run_until(end) };
        let folder = tempfile::tempdir().unwrap();
        let ledger = Ledger::open(folder.path()).unwrap();
        book(&ledger, &[run], &config, end, &AtomicBool::new(false)).unwrap();

        let findings = ledger.findings(Some(start), &config, end).unwrap();
        let mut impacts = findings.iter().filter_map(|finding| finding.impact.as_ref());
        let impact = impacts.find(|impact| impact.aggressor.as_deref() == Some("sweeps"));
        assert!(impact.is_some_and(|impact| impact.evidence >= Evidence::Measured), "{findings:#?}");

        let statement = ledger.statement(Month::containing(start, &config.timezone), &config, end).unwrap();
        let throttles = &statement.tenants.iter().find(|tenant| tenant.tenant == "sweeps").unwrap().throttles;
        assert!(throttles.iter().all(|throttle| throttle.is_pace() && throttle.restarts == 0), "{throttles:#?}");
        assert!(throttles.iter().any(|throttle| throttle.outcome == "mended"), "{throttles:#?}");
        assert_eq!(throttles.last().unwrap().to_percent, 100, "{throttles:#?}");
    }
}
