//! Slurm: the prolog's records or dcgm-exporter's job mapping say which job has which GPU, the jobs'
//! cgroups show that they still run, and `squeue` fills in the rest.

pub(super) mod cgroup;
mod folder;
mod job;
mod mapping;
mod record;
mod squeue;
mod state;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use self::folder::Listing;
pub use self::record::{HookError, epilog, prolog};
use self::squeue::{Answer, Failure};
use self::state::{Evidence, State};
use super::Proc;
use super::sources::{Context, Slot, poll_interval};
use super::view::{NEVER_MS, View};
use crate::clock;

pub(super) fn follow(context: &Context, slot: &Arc<Slot>) {
    let (questions, inbox) = mpsc::channel();
    let (replies, answers) = mpsc::channel();
    let mut asker = Some((context.clone(), inbox, replies));
    let boot_id = Proc::new(context.proc_root.clone()).boot_id();
    let (mut state, mut evidence) = (State::default(), Evidence::default());
    let (mut read_at_ms, mut unanswered) = (NEVER_MS, BTreeSet::new());

    while slot.is_read() {
        let (file, now_ms) = (context.config.get(), clock::uptime_ms());
        let settings = &file.config.slurm;
        let records = record::read(&settings.job_dir).transpose();
        let mappings = settings.job_mapping_dir.as_deref().map(mapping::read);
        let active = records.is_some() || mappings.is_some();
        let complete = take(context, "slurm_records", records, &mut evidence.records)
            & take(context, "job_mapping", mappings, &mut evidence.mappings);
        read_at_ms = if complete { now_ms } else { read_at_ms };
        // No job outlives a reboot.
        evidence.records.retain(|record| record.boot_id.is_none() || boot_id.is_none() || record.boot_id == boot_id);
        evidence.cgroups = cgroup::jobs(&context.sys_root.join("fs/cgroup"));

        for name in state.update(&evidence, now_ms) {
            // A slow slurmctld must not hold up the files, so it is asked from a thread of its own.
            if let Some((context, inbox, replies)) = asker.take() {
                let thread = std::thread::Builder::new().name("squeue".into());
                drop(thread.spawn(move || ask(&context, &inbox, &replies)));
            }
            if !unanswered.contains(&name) && questions.send(name.clone()).is_ok() {
                unanswered.insert(name);
            }
        }
        let view = View { active, blind_since_ms: (!complete).then_some(read_at_ms), ..state.view(&evidence, now_ms) };
        slot.publish(Some(view), unanswered.is_empty());

        let pause = poll_interval(&file.config);
        match answers.recv_timeout(pause) {
            Ok((name, answer)) => {
                unanswered.remove(&name);
                answer.into_iter().for_each(|answer| state.answered(&name, answer, clock::uptime_ms()));
            }
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => std::thread::sleep(pause),
        }
    }
}

/// Returns whether the folder, if one is in use, could be listed. If not, its last entries are kept.
fn take<T>(
    context: &Context,
    source: &'static str,
    read: Option<Result<Listing<T>, String>>,
    entries: &mut Vec<T>,
) -> bool {
    match read {
        None => {
            context.health.forget(&[source]);
            entries.clear();
        }
        Some(Ok(listing)) => {
            *entries = listing.entries;
            match listing.fault {
                Some(fault) => context.health.failed(source, &fault),
                None => context.health.answered(source),
            }
        }
        Some(Err(cause)) => {
            context.health.failed(source, &cause);
            return false;
        }
    }
    true
}

fn ask(context: &Context, questions: &Receiver<String>, replies: &Sender<(String, Option<Answer>)>) {
    for name in questions {
        let program = context.config.get().config.slurm.squeue.clone();
        let answer =
            if program.as_os_str().is_empty() { Err(Failure::NotInstalled) } else { squeue::ask(&program, &name) };
        match &answer {
            Ok(_) => context.health.answered("squeue"),
            // By default it is used where it is found, and no more.
            Err(Failure::NotInstalled) if !program.is_absolute() => context.health.forget(&["squeue"]),
            Err(Failure::NotInstalled) => {
                context.health.failed("squeue", &format!("{} does not exist", program.display()))
            }
            Err(Failure::Failed(cause)) => context.health.failed("squeue", cause),
        }
        if replies.send((name, answer.ok())).is_err() {
            return;
        }
    }
}
