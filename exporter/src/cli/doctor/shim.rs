//! The doctor's checks of the CUDA shim. None of them fails, since no bill needs it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use gpuledger_model::text::join_with_and;
use gpuledger_node::input::reading::ProcessId;
use uuid::Uuid;

use super::Verdict::{No, Ok, Warn};
use super::{Check, Verdict, check};
use crate::collect::process::Proc;
use crate::collect::shim::{ProcessState, coverage};
use crate::enforce::commands;
use crate::enforce::launch::shim::{self, PATH_VARIABLE, Prepared, ShimError};

const MAX_NAMED_PROCESSES: usize = 8;

/// Checks that the launcher could load the shim above the driver that this program finds.
pub(super) fn loads() -> Check {
    let library_path = std::env::var_os(PATH_VARIABLE).unwrap_or_default();
    // The trial has folders of its own, so that it can leave nothing behind.
    let name = format!("gpuledger-doctor-{}", Uuid::new_v4());
    let mut bases: Vec<PathBuf> = shim::usual_bases().iter().map(|base| base.join(&name)).collect();
    bases.retain(|base| DirBuilder::new().mode(0o700).create(base).is_ok());
    let prepared = shim::prepare(None, &library_path, &bases);
    for base in &bases {
        let _ = fs::remove_dir_all(base);
    }

    match prepared {
        Result::Ok(Prepared { driver, .. }) => check(Ok, "shim", format!("it loads above {}", driver.display())),
        Err(error @ (ShimError::NoDriver | ShimError::Stub(_))) => {
            check(No, "shim", format!("it cannot be tried here, as {error}"))
        }
        Err(ShimError::CannotLoad(_)) if bases.is_empty() => {
            check(No, "shim", "it cannot be tried here, as no temporary folder can be written; set TMPDIR to one")
        }
        Err(error) => check(Warn, "shim", format!("`run --shim` would start commands without it, as {error}")),
    }
}

/// Says what a state means, and what to do about it.
fn explain(state: ProcessState) -> (Verdict, &'static str) {
    match state {
        ProcessState::Connected => (Ok, "the shim is connected"),
        ProcessState::NoShim => (No, "no shim is loaded; start such work with `gpuledger-exporter run --shim`"),
        ProcessState::NotConnected => (
            Warn,
            "the shim is loaded and not connected; it connects once a kernel is launched, if GPULEDGER_SHIM_SOCKET \
             names the exporter's socket and its folder is mounted",
        ),
        ProcessState::Bypassed => (
            Warn,
            "the driver was loaded without the shim; remove the driver's folder from the RPATH, or put `run --shim` \
             after whatever changes LD_LIBRARY_PATH",
        ),
        ProcessState::LauncherFailed => {
            (Warn, "the launcher could not load the shim; it has said why on the command's standard error")
        }
        ProcessState::BadPage => {
            (Warn, "a page that the shim shares makes no sense, and is ignored; restart the workload if this lasts")
        }
        ProcessState::OtherVersion => {
            (Warn, "the shim is of another version; restart the workload with this exporter's launcher")
        }
        ProcessState::UnknownDevice => (
            Warn,
            "the shim names no GPU that the exporter reads; check that the exporter sees every GPU, and that the \
             driver has cuDeviceGetUuid",
        ),
        ProcessState::SeveralGpus => {
            (No, "the shim only observes, as several GPUs are used; control.pace_multi_gpu lets it pace such work")
        }
        ProcessState::Nccl => {
            (No, "the shim only observes, as NCCL is used; control.pace_multi_gpu lets it pace such work")
        }
        ProcessState::NoThread => {
            (Warn, "the shim could not start its thread, so it only counts launches; raise the limit on threads")
        }
        ProcessState::NoQueries => {
            (Warn, "the driver cannot say whether work is outstanding, so busy time is unknown; upgrade the driver")
        }
        ProcessState::NoTiming => (Warn, "the driver cannot time kernels; upgrade the driver"),
        ProcessState::Unknown => (Warn, "/proc does not show whether the shim is loaded; run as root"),
    }
}

fn describe(state: ProcessState, pids: &[u32]) -> Check {
    let mut names: Vec<String> = pids.iter().take(MAX_NAMED_PROCESSES).map(u32::to_string).collect();
    if pids.len() > MAX_NAMED_PROCESSES {
        names.push(format!("{} more", pids.len() - MAX_NAMED_PROCESSES));
    }
    let noun = if pids.len() == 1 { "process" } else { "processes" };
    let (verdict, text) = explain(state);
    check(verdict, "shim coverage", format!("in {noun} {}, {text}", join_with_and(names)))
}

/// Says how far the shim works in the `listed` processes. Only the exporter knows which of them are connected.
pub(super) fn coverage(proc: &Proc, listed: &BTreeSet<ProcessId>, state_dir: &Path) -> Vec<Check> {
    let answer = commands::shim_processes(state_dir);
    let mut states: BTreeMap<u32, ProcessState> =
        answer.iter().flatten().map(|process| (process.pid, process.state)).collect();
    for process in listed {
        states.entry(process.pid).or_insert_with(|| coverage::inspect(proc, process.pid).state);
    }
    let mut by_state: BTreeMap<ProcessState, Vec<u32>> = BTreeMap::new();
    for (pid, state) in states {
        by_state.entry(state).or_default().push(pid);
    }

    if !by_state.keys().any(|state| state.shows_shim()) {
        // Where nobody uses the shim, it does not matter which processes cannot be looked at.
        by_state.remove(&ProcessState::Unknown);
    }
    let mut checks = Vec::new();
    if let Err(cause) = answer
        && let Some(loaded) = by_state.remove(&ProcessState::NotConnected)
    {
        let detail = format!(
            "the shim is loaded in {} of the processes, but whether it is connected is unknown, as no exporter answers in {}: \
             {cause}; start one, or run this as its user and with its --state-dir",
            loaded.len(),
            state_dir.display()
        );
        checks.push(check(Warn, "shim coverage", detail));
    }
    checks.extend(by_state.iter().map(|(&state, pids)| describe(state, pids)));
    checks
}
