//! Finds out which jobs hold which GPUs on a Slurm node.
//!
//! slurmd runs the exporter as its prolog and epilog, which write and remove a [`record`] of each job. A site can use
//! dcgm-exporter's job [`mapping`] instead. Either file can outlive its job, so the jobs' [`cgroup`]s show which still
//! run, and [`squeue`] and [`scontrol`] fill in the rest. [`state`] combines all of that into the view that the node
//! reads.

pub(super) mod cgroup;
mod completion;
mod conf;
mod folder;
mod gres;
mod holdings;
mod job;
mod mapping;
mod record;
mod scontrol;
mod squeue;
mod squeue_thread;
mod state;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gpuledger_node::input::view::{NEVER_MS, SchedulerView};

use self::completion::RecordCompleter;
use self::folder::Listing;
use self::job::Job;
pub use self::record::{HookError, epilog, prolog};
use self::squeue_thread::SqueueThread;
use self::state::{Evidence, State};
use super::context::Context;
use super::process::Proc;
use super::schedulers::{Slot, poll_interval};
use crate::system::clock;
use crate::system::health::Health;
use crate::system::state_file::StateFile;

/// The content of the state file: the boot id, and the jobs that `squeue` described during that boot.
type SavedJobs = Option<(Option<String>, BTreeMap<String, Job>)>;

/// Runs the Slurm thread, which publishes its views in `slot` until nobody reads them.
pub(super) fn follow(context: &Context, slot: &Arc<Slot>) {
    // No job outlives a reboot, so whatever is from another boot is ignored.
    let boot_id = Proc::new(context.proc_root.clone()).boot_id();
    let is_this_boot = |other: &Option<String>| other.is_none() || boot_id.is_none() || *other == boot_id;

    let (mut state_file, saved) = StateFile::<SavedJobs>::open(context.state_dir.as_deref(), "jobs");
    let mut state = match saved {
        Some((saved_boot_id, jobs)) if is_this_boot(&saved_boot_id) => State::new(jobs),
        _ => State::default(),
    };
    let mut records = BTreeMap::new();
    let mut mappings = BTreeMap::new();
    let mut complete_at_ms = NEVER_MS;
    let mut completer = RecordCompleter::default();
    let mut squeue = SqueueThread::new(context);

    while slot.is_read() {
        let config_file = context.config.get();
        let settings = &config_file.config.slurm;
        let now_ms = clock::uptime_ms();

        let record_listing = record::read(&settings.job_dir).transpose();
        let mapping_listing = settings.job_mapping_dir.as_deref().map(mapping::read);
        let active = record_listing.is_some() || mapping_listing.is_some();
        let has_all_records = apply_listing(&context.health, "slurm_records", record_listing, &mut records);
        let has_all_mappings = apply_listing(&context.health, "job_mapping", mapping_listing, &mut mappings);
        let blind_since_ms = if has_all_records && has_all_mappings {
            complete_at_ms = now_ms;
            None
        } else {
            Some(complete_at_ms)
        };

        let mut evidence = Evidence {
            records: records.values().filter(|record| is_this_boot(&record.boot_id)).cloned().collect(),
            mappings: mappings.values().cloned().collect(),
            cgroups: cgroup::jobs(&context.sys_root.join("fs/cgroup")),
        };
        completer.complete(&mut evidence.records, &settings.squeue, &context.health, now_ms);
        for query in state.update(&evidence, now_ms) {
            squeue.ask(query);
        }
        if !state.awaits_answer() {
            context.health.forget_failure(squeue_thread::SOURCE);
        }

        let view = SchedulerView { active, blind_since_ms, ..state.view(&evidence, now_ms) };
        slot.publish(Some(view), squeue.is_settled() && completer.is_settled());
        let jobs = state.described();
        state_file.save(&if jobs.is_empty() { None } else { Some((boot_id.clone(), jobs)) });

        let interval = poll_interval(&config_file.config);
        let pause = if active { until_before_sample(interval) } else { clock::until_next_tick(interval) };
        if let Some((job_name, answer)) = squeue.wait_for_answer(pause) {
            state.answered(&job_name, answer, clock::uptime_ms());
        }
    }
}

/// Returns the time until shortly before the next sample. If the records were read at the same instant as the GPUs, a
/// busy node would now and then read them second, and a job's start or end would count a whole sample late.
fn until_before_sample(interval: Duration) -> Duration {
    let lead = interval / 4;
    let until_sample = clock::until_next_tick(interval);
    if until_sample > lead { until_sample - lead } else { until_sample + interval - lead }
}

/// Brings `entries` up to date from a folder's listing, which is `None` if the folder is not in use. What cannot be
/// read stays as it was, and is reported to `health`. Returns whether every file of the folder has an entry.
fn apply_listing<T>(
    health: &Health,
    source: &'static str,
    listing: Option<Result<Listing<T>, String>>,
    entries: &mut BTreeMap<String, T>,
) -> bool {
    match listing {
        None => {
            health.forget(&[source]);
            entries.clear();
            true
        }
        Some(Ok(listing)) => {
            match listing.values().find_map(|parsed| parsed.as_ref().err()) {
                Some(cause) => health.failed(source, cause),
                None => health.answered(source),
            }
            folder::refresh(entries, listing)
        }
        Some(Err(cause)) => {
            health.failed(source, &cause);
            false
        }
    }
}
