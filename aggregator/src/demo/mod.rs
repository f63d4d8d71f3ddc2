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

use gpuledger_exporter::spool::SpoolError;
use gpuledger_model::config::Config;
use gpuledger_model::ids::BatchName;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire;
use gpuledger_model::wire::delivery::{Parcel, Receipt};
use gpuledger_simulator::fleet::Node;
use tracing::dispatcher::{Dispatch, with_default};
use uuid::Uuid;

pub use self::live::LiveFleet;
use self::node::{Extent, SimulatedNode};
use crate::ledger::{Arrival, Ledger};
use crate::store::StoreError;

pub const CONFIG: &str = include_str!("config.toml");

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
struct Stretch<'a> {
    fleet: &'a [Node],
    during: Range<Timestamp>,
    extent: Extent,
}

/// Meters `fleet` at the pace of `config.meter`, and books what its nodes send.
pub fn run(
    store: &Ledger,
    fleet: &[Node],
    during: Range<Timestamp>,
    config: &Config,
    now: Timestamp,
) -> Result<(), DemoError> {
    book(store, &[Stretch { fleet, during, extent: Extent::Meter }], config, now, &AtomicBool::new(false))
}

fn book(
    store: &Ledger,
    stretches: &[Stretch],
    config: &Config,
    now: Timestamp,
    stop: &AtomicBool,
) -> Result<(), DemoError> {
    // One thread for each node, as in a real fleet, and without its log.
    std::thread::scope(|scope| {
        let meter = |node, stretch| with_default(&Dispatch::none(), || meter_node(node, stretch, config, now, stop));
        let nodes = stretches.iter().flat_map(|stretch| stretch.fleet.iter().map(move |node| (node, stretch)));
        for thread in Vec::from_iter(nodes.map(|(node, stretch)| scope.spawn(move || meter(node, stretch)))) {
            let arrivals = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            go_on(stop)?;
            store.ingest(&arrivals, now)?.into_iter().try_for_each(|receipt| accepted(receipt).map(drop))?;
        }
        Ok(())
    })
}

fn go_on(stop: &AtomicBool) -> Result<(), DemoError> {
    if stop.load(Ordering::Relaxed) { Err(DemoError::Stopped) } else { Ok(()) }
}

fn accepted(mut receipt: Receipt) -> Result<Receipt, DemoError> {
    receipt.detail.take().map_or(Ok(receipt), |detail| Err(DemoError::Refused(detail)))
}

fn meter_node(
    node: &Node,
    Stretch { during, extent, .. }: &Stretch,
    config: &Config,
    now: Timestamp,
    stop: &AtomicBool,
) -> Result<Vec<Arrival>, DemoError> {
    let mut node = SimulatedNode::new(node, during.start, config, *extent);
    let (spool, mut arrivals) = (Uuid::new_v4(), Vec::new());
    let (length_ms, flush_ms) = (during.end - during.start, config.meter.flush.as_millis() as i64);
    for uptime_ms in (0..length_ms).step_by(config.meter.interval.as_millis() as usize).chain([length_ms]) {
        go_on(stop)?;
        node.sample(uptime_ms, config);
        if uptime_ms > 0 && (uptime_ms % flush_ms == 0 || uptime_ms == length_ms) {
            let (spans, report) = node.flush(config);
            let body = wire::encode(&node.pipeline.origin, &spans, Some(&report)).map_err(refused)?;
            let previous = arrivals.len() as u64;
            let parcel = Parcel { name: BatchName { spool, sequence: previous + 1 }, previous, body };
            arrivals.push(Arrival::open(parcel, now).map_err(refused)?);
        }
    }
    Ok(arrivals)
}
