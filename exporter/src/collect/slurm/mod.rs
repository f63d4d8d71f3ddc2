//! Slurm: the prolog's records or dcgm-exporter's job mapping say which job has which GPU, the jobs'
//! cgroups show that they still run, and `squeue` and `scontrol` fill in the rest.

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
mod state;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use gpuledger_node::input::view::{NEVER_MS, View};

use self::completion::Completion;
use self::folder::Listing;
use self::job::Job;
pub use self::record::{HookError, epilog, prolog};
use self::squeue::{Answer, Failure, Question};
use self::state::{Evidence, State};
use super::context::Context;
use super::process::Proc;
use super::schedulers::{Slot, poll_interval};
use crate::system::clock;
use crate::system::state_file::StateFile;

pub(super) fn follow(context: &Context, slot: &Arc<Slot>) {
    let (questions, inbox) = mpsc::channel();
    let (replies, answers) = mpsc::channel();
    let mut asker = Some((context.clone(), inbox, replies));
    let boot_id = Proc::new(context.proc_root.clone()).boot_id();
    // No job outlives a reboot.
    let of_this_boot = |own: &Option<String>| own.is_none() || boot_id.is_none() || *own == boot_id;
    let (mut memo, saved) =
        StateFile::<Option<(Option<String>, BTreeMap<String, Job>)>>::open(context.state_dir.as_deref(), "jobs");
    let saved = saved.filter(|(boot, _)| of_this_boot(boot));
    let mut state = State::new(saved.map(|(_, jobs)| jobs).unwrap_or_default());
    let (mut records, mut mappings) = (BTreeMap::new(), BTreeMap::new());
    let (mut read_at_ms, mut unanswered) = (NEVER_MS, BTreeSet::new());
    let mut completion = Completion::default();

    while slot.is_read() {
        let (file, now_ms) = (context.config.get(), clock::uptime_ms());
        let settings = &file.config.slurm;
        let (recorded, mapped) =
            (record::read(&settings.job_dir).transpose(), settings.job_mapping_dir.as_deref().map(mapping::read));
        let active = recorded.is_some() || mapped.is_some();
        let complete = take(context, "slurm_records", recorded, &mut records)
            & take(context, "job_mapping", mapped, &mut mappings);
        read_at_ms = if complete { now_ms } else { read_at_ms };
        let mut evidence = Evidence {
            records: records.values().filter(|record| of_this_boot(&record.boot_id)).cloned().collect(),
            mappings: mappings.values().cloned().collect(),
            cgroups: cgroup::jobs(&context.sys_root.join("fs/cgroup")),
        };
        completion.complete(&mut evidence.records, &settings.squeue, &context.health, now_ms);

        for question in state.update(&evidence, now_ms) {
            // A slow slurmctld must not hold up the files, so it is asked from a thread of its own.
            if let Some((context, inbox, replies)) = asker.take() {
                let thread = std::thread::Builder::new().name("squeue".into());
                drop(thread.spawn(move || ask(&context, &inbox, &replies)));
            }
            let name = question.name.clone();
            if !unanswered.contains(&name) && questions.send(question).is_ok() {
                unanswered.insert(name);
            }
        }
        if !state.awaits_answer() {
            context.health.forget_failure("squeue");
        }
        let view = View { active, blind_since_ms: (!complete).then_some(read_at_ms), ..state.view(&evidence, now_ms) };
        slot.publish(Some(view), unanswered.is_empty() && completion.is_settled());
        memo.save(&Some((boot_id.clone(), state.described())).filter(|(_, jobs)| !jobs.is_empty()));

        let interval = poll_interval(&file.config);
        let pause = if active { until_before_beat(interval) } else { clock::until_beat(interval) };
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

/// The records are read a little before the GPUs. At the same instant a busy node would now and then read them second,
/// and a job's start or end would count a whole sample late.
fn until_before_beat(interval: Duration) -> Duration {
    let lead = interval / 4;
    let until_beat = clock::until_beat(interval);
    if until_beat > lead { until_beat - lead } else { until_beat + interval - lead }
}

/// Returns whether all that the folder says is known, if one is in use. What cannot be read stays as it was.
fn take<T>(
    context: &Context,
    source: &'static str,
    read: Option<Result<Listing<T>, String>>,
    entries: &mut BTreeMap<String, T>,
) -> bool {
    match read {
        None => {
            context.health.forget(&[source]);
            entries.clear();
            true
        }
        Some(Ok(listing)) => {
            match listing.values().find_map(|entry| entry.as_ref().err()) {
                Some(fault) => context.health.failed(source, fault),
                None => context.health.answered(source),
            }
            folder::refresh(entries, listing)
        }
        Some(Err(cause)) => {
            context.health.failed(source, &cause);
            false
        }
    }
}

fn ask(context: &Context, questions: &Receiver<Question>, replies: &Sender<(String, Option<Answer>)>) {
    for question in questions {
        let program = context.config.get().config.slurm.squeue.clone();
        let answer =
            if program.as_os_str().is_empty() { Err(Failure::NotInstalled) } else { squeue::ask(&program, &question) };
        match &answer {
            Ok(_) => context.health.answered("squeue"),
            // By default it is used where it is found, and no more.
            Err(Failure::NotInstalled) if !program.is_absolute() => context.health.forget(&["squeue"]),
            Err(Failure::NotInstalled) => {
                context.health.failed("squeue", &format!("{} does not exist", program.display()))
            }
            Err(Failure::Failed(cause)) => context.health.failed("squeue", cause),
        }
        if replies.send((question.name, answer.ok())).is_err() {
            return;
        }
    }
}
