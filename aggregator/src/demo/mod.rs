//! Runs a simulated fleet through the production meter, detectors, wire format and ingest. Only the driver,
//! /proc, the spool and the network are left out. A [`LiveFleet`] goes on from there, at the clock's pace.

mod live;
mod node;
mod page;
mod progress;
mod readings;
mod sensors;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use gpuledger_exporter::delivery::spool::SpoolError;
use gpuledger_model::config::Config;
use gpuledger_model::ids::BatchName;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire;
use gpuledger_model::wire::delivery::{EncodedBatch, Receipt};
use gpuledger_simulator::fleet::Node;
use uuid::Uuid;

pub use self::live::LiveFleet;
use self::node::{Mode, SimulatedNode};
use crate::ledger::{Ledger, PreparedBatch};
use crate::store::StoreError;

/// The demo's tenants and rates.
pub const CONFIG: &str = include_str!("config.toml");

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

/// One run of each of a fleet's exporters.
struct FleetRun<'a> {
    fleet: &'a [Node],
    during: Range<Timestamp>,
    has_control: bool,
}

/// Meters `fleet` at the pace of `config.meter`, and books what its nodes send.
pub fn run(
    ledger: &Ledger,
    fleet: &[Node],
    during: Range<Timestamp>,
    config: &Config,
    now: Timestamp,
) -> Result<(), DemoError> {
    book(ledger, &[FleetRun { fleet, during, has_control: false }], config, now, &AtomicBool::new(false))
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

/// Runs one node from the start of the run to its end, and returns the batches that it would have sent.
fn meter_node(
    simulated: &Node,
    run: &FleetRun,
    config: &Config,
    now: Timestamp,
    stop: &AtomicBool,
) -> Result<Vec<PreparedBatch>, DemoError> {
    let mode = if run.has_control { Mode::Control } else { Mode::Meter };
    let mut node = SimulatedNode::new(simulated, run.during.start, config, mode);
    let spool = Uuid::new_v4();
    let length_ms = run.during.end - run.during.start;
    let flush_ms = config.meter.flush.as_millis() as i64;

    let mut batches = Vec::new();
    for uptime_ms in (0..length_ms).step_by(config.meter.interval.as_millis() as usize).chain([length_ms]) {
        check_not_stopped(stop)?;
        node.sample(uptime_ms);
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
