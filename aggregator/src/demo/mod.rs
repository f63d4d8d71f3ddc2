//! Runs a simulated fleet through the production meter, detectors, wire format and ingest. Only the driver,
//! /proc, the spool and the network are left out.

mod progress;
mod readings;

use std::ops::Range;

use gpuledger_exporter::meter::{Meter, Now};
use gpuledger_exporter::pipeline::{Input, Pipeline};
use gpuledger_model::config::Config;
use gpuledger_model::delivery::Parcel;
use gpuledger_model::ids::BatchName;
use gpuledger_model::span::SpanSet;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire;
use gpuledger_simulator::fleet::Node;
use tracing::dispatcher::{Dispatch, with_default};
use uuid::Uuid;

use self::readings::SimulatedDevice;
use crate::ingest::Arrival;
use crate::store::{Store, StoreError};

pub const CONFIG: &str = include_str!("config.toml");

#[derive(Debug, thiserror::Error)]
pub enum DemoError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the ledger refused the simulated usage: {0}")]
    Refused(String),
}

/// Meters `fleet` at the pace of `config.meter`, and books what its nodes send.
pub fn run(
    store: &Store,
    fleet: &[Node],
    during: Range<Timestamp>,
    config: &Config,
    now: Timestamp,
) -> Result<(), DemoError> {
    let during = &during;
    // One thread for each node, as in a real fleet, and without its log.
    let nodes = std::thread::scope(|scope| {
        let meter = |node| with_default(&Dispatch::none(), || meter_node(node, during, config, now));
        let threads: Vec<_> = fleet.iter().map(|node| scope.spawn(move || meter(node))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect::<Vec<_>>()
    });
    for arrivals in nodes {
        if let Some(detail) = store.ingest(&arrivals?, now)?.into_iter().find_map(|receipt| receipt.detail) {
            return Err(DemoError::Refused(detail));
        }
    }
    Ok(())
}

fn meter_node(
    node: &Node,
    during: &Range<Timestamp>,
    config: &Config,
    now: Timestamp,
) -> Result<Vec<Arrival>, DemoError> {
    let meter = Meter::new(config.meter.clone(), None, Now { wall: during.start, uptime_ms: 0 });
    let mut pipeline = Pipeline::detached(meter, &node.name, config);
    pipeline.origin.simulated = true;
    let mut devices: Vec<_> =
        node.devices.iter().map(|device| SimulatedDevice::new(device, during.start, config)).collect();
    let (spool, mut open, mut arrivals) = (Uuid::new_v4(), SpanSet::default(), Vec::new());

    let (length_ms, flush_ms) = (during.end - during.start, config.meter.flush.as_millis() as i64);
    for uptime_ms in (0..=length_ms).step_by(config.meter.interval.as_millis() as usize) {
        for device in &mut devices {
            let (reading, reports) = device.read(uptime_ms);
            open.extend(reading.and_then(|reading| pipeline.take(Input::Reading(reading.into()), config)));
            reports.into_iter().for_each(|said| pipeline.take_progress(said, config));
        }
        pipeline.review_if_due(config, uptime_ms);
        if uptime_ms > 0 && (uptime_ms % flush_ms == 0 || uptime_ms == length_ms) {
            let refused = |cause: &dyn ToString| DemoError::Refused(cause.to_string());
            let (at, goodput) = (pipeline.now(uptime_ms), pipeline.goodput.take_entries());
            let report = pipeline.oversight.report(config, Vec::new(), goodput, at);
            pipeline.oversight.reported();
            let body = wire::encode(&pipeline.origin, &open.take(), Some(&report)).map_err(|error| refused(&error))?;
            let previous = arrivals.len() as u64;
            let parcel = Parcel { name: BatchName { spool, sequence: previous + 1 }, previous, body };
            arrivals.push(Arrival::open(parcel, now).map_err(|error| refused(&error))?);
        }
    }
    Ok(arrivals)
}
