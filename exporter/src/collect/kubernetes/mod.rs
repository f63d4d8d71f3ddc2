//! Kubernetes: the kubelet says which container has which device, and the API server whose pod that is.
//!
//! [`tasks`] ask them, [`state`] weighs their answers, and [`grants`] makes the view.

mod api;
pub(super) mod cgroup;
mod device_id;
mod dra;
mod dra_holdings;
mod evict;
mod grants;
mod hami;
mod kai;
mod known;
mod kubelet;
mod kueue;
mod logs;
mod lookup;
mod pod;
mod quantity;
mod resource_claim;
mod state;
mod tasks;
#[cfg(test)]
mod tests;
mod vcluster;

use std::sync::Arc;
use std::time::Duration;

use gpuledger_model::config::tags::AllowList;
use gpuledger_model::config::{Config, Switch};
use gpuledger_model::workload::Tag;
use gpuledger_node::input::view::{NEVER_MS, View};
use tokio::task::JoinSet;

pub use self::evict::Eviction;
use self::known::Known;
use self::lookup::{Lookup, Schedule};
use self::state::{Event, Link, State};
use self::tasks::Tasks;
use super::context::Context;
use super::schedulers::{Slot, poll_interval};
use crate::system::clock;
use crate::system::state_file::StateFile;

const TICK: Duration = Duration::from_secs(1);
/// Long enough for a new pod's claims to have been looked up.
const UNREAD_CLAIM_MS: i64 = 3_000;
/// Long enough for a watch to have brought a pod that the kubelet has.
const UNSHOWN_POD_MS: i64 = 30_000;

fn is_on(config: &Config, was_on: bool) -> bool {
    match config.kubernetes.mode {
        // The socket itself is missing while the kubelet restarts.
        Switch::Auto => was_on || config.kubernetes.pod_resources_socket.parent().is_some_and(|folder| folder.is_dir()),
        mode => mode == Switch::On,
    }
}

pub(super) fn follow(context: &Context, slot: &Arc<Slot>) {
    let (mut memo, known) = StateFile::open(context.state_dir.as_deref(), "pods");
    let mut state = State::new(known, clock::uptime_ms());
    let mut on = false;
    while slot.is_read() {
        on = is_on(&context.config.get().config, on);
        if !on {
            context.health.forget(&tasks::SOURCES);
            slot.publish(Some(View::default()), true);
            // A kubelet that has just been installed takes longer than this to start its first GPU pod.
            std::thread::sleep((5 * poll_interval(&context.config.get().config)).min(5 * TICK));
            continue;
        }
        match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                runtime.block_on(run(context, slot, &mut state, &mut memo));
                runtime.shutdown_background();
            }
            Err(error) => {
                context.health.failed("kubelet", &error.to_string());
                slot.publish(Some(View { active: true, blind_since_ms: Some(NEVER_MS), ..View::default() }), true);
                std::thread::sleep(TICK);
            }
        }
    }
}

/// Returns when a reload has changed what the tasks were started with.
async fn run(context: &Context, slot: &Arc<Slot>, state: &mut State, memo: &mut StateFile<Known>) {
    let mut file = context.config.get();
    let (events, mut inbox) = tokio::sync::mpsc::unbounded_channel();
    let (settings, allowed) = (file.config.kubernetes.clone(), AllowList::new(&file.config));
    let tasks = Tasks { context: context.clone(), settings, allowed, events };
    let mut running = JoinSet::new();
    running.spawn(tasks.clone().poll_kubelet());
    running.spawn(tasks.clone().watch_pods());
    // Namespaces and slices are watched only where they matter, so that the right to can be left out elsewhere.
    let (wants_namespaces, mut wants_slices) = (tasks.allowed.wants_any(Tag::NamespaceLabel), false);
    if wants_namespaces {
        running.spawn(tasks.clone().watch_namespaces());
    } else {
        state.known.namespaces.clear();
        context.health.forget(&["namespaces"]);
    }

    let (mut changed, mut unshown_since_ms) = (true, None);
    let mut schedule = Schedule::default();
    let mut unread_since_ms = None;
    while slot.is_read() {
        let now_ms = clock::uptime_ms();
        if !wants_slices && !state.claims().is_empty() {
            wants_slices = true;
            running.spawn(tasks.clone().watch_slices());
        }
        let lookups = state.lookups();
        if state.api == Link::Up {
            for lookup in schedule.take_due(&lookups, now_ms) {
                running.spawn(tasks.clone().look_up(lookup));
            }
        }
        for source in Lookup::SOURCES.into_iter().filter(|&source| lookups.iter().all(|own| own.source() != source)) {
            context.health.forget_failure(source);
        }
        while running.try_join_next().is_some() {}
        check_node_name(context, state, &mut unshown_since_ms, now_ms);
        check_dra_claims(context, state, &file.config, &mut unread_since_ms, now_ms);

        let awaited = [
            (state.kubelet, true),
            (state.api, true),
            (state.namespaces, wants_namespaces),
            (state.slices, wants_slices),
        ];
        let settled = !awaited.contains(&(Link::Untried, true))
            && running.len() <= 2 + usize::from(wants_namespaces) + usize::from(wants_slices);
        slot.publish(changed.then(|| grants::view(state, &file.config, &slot.view())), settled);
        if std::mem::take(&mut changed) {
            memo.save(&state.known);
        }

        let first = tokio::time::timeout(TICK, inbox.recv()).await.ok().flatten();
        for event in first.into_iter().chain(std::iter::from_fn(|| inbox.try_recv().ok())) {
            changed |= state.apply(event, clock::uptime_ms());
        }
        let logged = if state.lacks_names() { logs::pods(&tasks.settings.pod_log_dir) } else { Vec::new() };
        changed |= state.apply(Event::Logged(logged), clock::uptime_ms());

        let latest = context.config.get();
        if !Arc::ptr_eq(&latest, &file) {
            if latest.config.kubernetes != tasks.settings || AllowList::new(&latest.config) != tasks.allowed {
                return;
            }
            (file, changed) = (latest, true);
        }
    }
}

/// A watch for the wrong node succeeds, and is empty for ever.
fn check_node_name(context: &Context, state: &State, unshown_since_ms: &mut Option<i64>, now_ms: i64) {
    if state.api != Link::Up || state.admitted.is_empty() || !state.known.pods.is_empty() {
        *unshown_since_ms = None;
        context.health.forget(&["node_name"]);
    } else if now_ms - *unshown_since_ms.get_or_insert(now_ms) > UNSHOWN_POD_MS {
        let cause = format!("the API server has no pod on a node {:?}; set --node or NODE_NAME", context.node);
        context.health.failed("node_name", &cause);
    }
}

/// A kubelet that leaves DRA claims out of its list gives no error for that.
fn check_dra_claims(context: &Context, state: &State, config: &Config, since_ms: &mut Option<i64>, now_ms: i64) {
    match dra_holdings::problem(state, &config.passthrough) {
        Some(cause) if now_ms - *since_ms.get_or_insert(now_ms) > UNREAD_CLAIM_MS => {
            context.health.failed("dra_claims", &cause);
        }
        Some(_) => {}
        None => {
            *since_ms = None;
            context.health.forget(&["dra_claims"]);
        }
    }
}
