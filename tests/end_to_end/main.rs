//! The end-to-end tests, which run the two real programs with the stand-in driver and real processes. None needs root.

#![allow(clippy::unwrap_used)]

mod access;
mod alerts;
mod archive;
mod bad_batches;
mod cgroup_rules;
mod commands;
mod contention;
mod control;
mod counter_fields;
mod delivery;
mod demo;
mod driver;
mod driver_quirks;
mod driver_release;
mod drop_in;
mod file_modes;
mod findings;
mod golden;
mod help;
mod node_commands;
mod otlp;
mod proxies;
mod recorded_slowdown;
mod recordings;
mod recovery;
mod renaming;
mod roster;
mod schedulers;
mod shim;
mod shim_coverage;
mod slurm_claims;
mod telemetry;
mod thread_ids;
mod tls;
mod upgrades;
mod wrong_clocks;
mod xids;

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Node};
use gpuledger_tests::{Daemon, Identity, Rig, Scrape, eventually, mixed_node, node_with};

const HELD: &str = "gpuledger_tenant_held_gpu_seconds_total";
const UNHELD: &str = "gpuledger_unheld_gpu_seconds_total";

/// Builds a node on which `vision` holds every GPU from before the exporter starts.
fn busy_node(gpus: u32, flush: &str) -> (Rig, Node) {
    let mut rig = Rig::new(Identity::Staged, flush);
    let device = |serial| Device { jobs: vec![rig.job("vision", 1_000, 0.5)], ..Device::new(Model::H100, serial) };
    let node = node_with((0..gpus).map(device).collect());
    rig.simulate(&node);
    (rig, node)
}

/// Returns the share of the node's time that each set of labels gets from now on, measured over at least `gpu_seconds`
/// and rounded to three places. The measurement starts over after a gap in sampling, which a busy machine can cause.
fn shares<const N: usize>(exporter: &Daemon, gpu_seconds: f64, labels: [&[(&str, &str)]; N]) -> [f64; N] {
    let booked = |scrape: &Scrape, labels: &[(&str, &str)]| {
        scrape.sum(HELD, labels).unwrap_or(0.0) + scrape.sum(UNHELD, labels).unwrap_or(0.0)
    };
    let bridged = |scrape: &Scrape| booked(scrape, &[("basis", "bridged")]);
    let mut before = exporter.scrape();
    eventually("time to be booked", || {
        let after = exporter.scrape();
        if bridged(&after) != bridged(&before) {
            before = after;
            return None;
        }
        let gained = |labels| booked(&after, labels) - booked(&before, labels);
        let total = gained(&[]);
        (total >= gpu_seconds).then(|| labels.map(|labels| (gained(labels) / total * 1e3).round() / 1e3))
    })
}

#[test]
fn every_sharing_mode_is_billed_according_to_the_simulators_truth() {
    mixed_node::meter_and_bill(Identity::Staged);
}
