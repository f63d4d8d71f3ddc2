//! Tests against real components and real data. A missing part is a failure, not a skip.
//!
//! `docs/development/testing.md` lists what they need, and `.ci/run` sets all of it up.

#![allow(clippy::unwrap_used)]

mod alerts;
mod archive;
mod backfill;
mod captures;
mod cgroups;
mod closed_loop;
mod cuda;
mod dashboards;
mod dcgm;
mod detectors;
mod eviction;
mod faults;
mod kubernetes;
mod mail;
mod node_tokens;
mod nvidia;
mod otlp;
mod outputs;
mod pacing;
mod philly;
mod progress;
mod prometheus;
mod slurm;
mod unix_users;
mod web;

use std::path::PathBuf;
use std::process::Command;

use gpuledger_tests::{Daemon, Identity, Rig, mixed_node, program};
use tempfile::TempDir;

/// Returns the path of a file of the reference data, which must exist.
fn reference(path: &str) -> PathBuf {
    let root = std::env::var_os("GPULEDGER_REFERENCE_DATA")
        .expect("set GPULEDGER_REFERENCE_DATA; see docs/development/testing.md");
    let path = PathBuf::from(root).join(path);
    assert!(path.exists(), "{} is missing", path.display());
    path
}

/// Builds a command that runs in `folder`, on the ledger and the `c.toml` there.
fn gpuledger(folder: &TempDir, arguments: &str) -> Command {
    let mut command = program("gpuledger");
    command.current_dir(folder.path()).args(arguments.split(' ')).args(["--data", ".", "--config", "c.toml"]);
    command
}

#[test]
fn processes_of_real_users_are_billed_through_the_real_proc() {
    mixed_node::meter_and_bill(Identity::Real);
}

#[test]
fn an_exporter_outside_the_hosts_pid_namespace_says_so_plainly() {
    let mut rig = Rig::new(Identity::Real, "1s");
    let node = mixed_node::build(&mut rig);
    rig.simulate(&node);
    let exporter = rig.exporter_command("state", None);
    let mut isolated = std::process::Command::new("unshare");
    isolated
        .args(["--pid", "--fork", "--kill-child", "--mount-proc"])
        .arg(exporter.get_program())
        .args(exporter.get_args());
    let isolated = Daemon::start(isolated.envs(exporter.get_envs().filter_map(|(name, value)| Some((name, value?)))));
    let warnings = |daemon: &Daemon| {
        let words =
            [daemon.log(), daemon.get("/health").1].map(|text| text.contains("outside the host's PID namespace"));
        (words, daemon.scrape().sum("gpuledger_host_pid_namespace", &[]))
    };
    assert_eq!(warnings(&isolated), ([true; 2], Some(0.0)));
    assert_eq!(warnings(&rig.start_exporter("other", None)), ([false; 2], Some(1.0)));
}
