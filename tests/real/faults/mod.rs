//! Runs the real programs through kills, full disks and long outages. The ledger is read with DuckDB's own client.

mod backlog;
mod full_disk;
mod kills;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use gpuledger_simulator::fleet::Device;
use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_tests::{Daemon, Identity, Rig, eventually, node_with, run};

const ATTEMPTS: &str = "gpuledger_push_attempts_total";
const HELD: &str = "gpuledger_tenant_held_gpu_seconds_total";
const FLUSH: &str = "400ms";
const PENDING: &str = "gpuledger_spool_pending_batches";

/// Simulates a node on which `vision` holds both GPUs throughout.
fn busy_node() -> Rig {
    let mut rig = Rig::new(Identity::Staged, FLUSH);
    let device = |serial| Device { jobs: vec![rig.job("vision", 1_000, 0.5)], ..Device::new(Model::H100, serial) };
    let node = node_with((0..2).map(device).collect());
    rig.simulate(&node);
    // The tests read back records that are dated 2025.
    rig.set_config("ledger", "keep_detail = '99years'");
    rig
}

/// Puts off all flushes after the next, meters until that one is past, and waits for as long as the backlog shrinks.
fn drain(rig: &Rig, exporter: &Daemon) {
    rig.replace_in_config(&format!("flush = '{FLUSH}'"), "flush = '1h'");
    exporter.send_sighup();
    let pending = || exporter.scrape().sum(PENDING, &[]).unwrap();
    let mut least = f64::MAX;
    exporter.wait_for_metric(HELD, &[], exporter.scrape().sum(HELD, &[]).unwrap_or(0.0) + 2.0);
    while least > 0.0 {
        least = eventually("the backlog to shrink", || Some(pending()).filter(|&now| now < least));
    }
}

/// What the ledger has booked for one GPU.
#[derive(Debug, PartialEq, serde::Deserialize)]
struct Booked {
    gpu: String,
    held_ms: f64,
    /// The time from its first record's start to its last record's end.
    extent_ms: f64,
}

fn booked(data_dir: &Path) -> BTreeMap<String, Booked> {
    let sql = "SELECT gpu_uuid AS gpu, sum(held_part_ms) FILTER (state = 'held') / 5040000 AS held_ms,
                      max(end_ms) - min(start_ms) AS extent_ms
               FROM usage JOIN series USING (series_id) GROUP BY ALL";
    let rows = run(Command::new("duckdb").args(["-readonly", "-json"]).arg(data_dir.join("ledger.duckdb")).arg(sql));
    let rows: Vec<Booked> = serde_json::from_value(rows.json()).unwrap();
    rows.into_iter().map(|row| (row.gpu.clone(), row)).collect()
}

/// Asserts that all the time of the node's two GPUs is held, with no gap.
#[track_caller]
fn assert_unbroken(booked: &BTreeMap<String, Booked>) {
    let metered: Vec<_> = booked.values().filter(|device| device.gpu.starts_with("GPU-")).collect();
    assert!(metered.len() == 2 && metered.iter().all(|device| device.held_ms == device.extent_ms), "{metered:?}");
}

/// Runs `gpuledger verify`, which must pass, and returns its output.
fn verify(rig: &Rig) -> String {
    run(&mut rig.gpuledger(&["verify"])).succeeded()
}
