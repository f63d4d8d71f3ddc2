//! Finds out which pods hold which GPUs on a Kubernetes node.
//!
//! The kubelet says which container has which device, but names a pod only by namespace and name. The API server has
//! the rest: the pod's UID, labels and controller, and the annotations and claims that divide a GPU. Either can be down
//! for a while, and the node's tenants must be known throughout.
//!
//! The tasks in [`client`] ask both and send events. [`state`] combines the events, and [`grants`] turns the state into
//! the view that the node reads. [`pod`], [`addons`], [`dra`] and [`device_id`] parse the answers. Apart from that
//! flow, [`cgroup`] recognises a process's pod, and [`evict`] restarts a pod for the throttle.

mod addons;
pub(super) mod cgroup;
mod client;
mod device_id;
mod dra;
mod evict;
mod grants;
mod pod;
mod quantity;
mod state;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use gpuledger_model::config::tags::AllowList;
use gpuledger_model::config::{Config, KubernetesMode};
use gpuledger_model::workload::Tag;
use gpuledger_node::input::view::{NEVER_MS, SchedulerView};
use tokio::task::JoinSet;

use self::client::logs;
use self::client::lookup::{Lookup, LookupSchedule};
use self::client::tasks::Tasks;
pub use self::evict::Eviction;
use self::state::known::KnownObjects;
use self::state::{Event, SourceStatus, State};
use super::context::Context;
use super::schedulers::{Slot, poll_interval};
use crate::system::clock;
use crate::system::state_file::StateFile;

/// The loop comes round at least this often, even if no event arrives.
const TICK_INTERVAL: Duration = Duration::from_secs(1);
/// A new pod's claims have been looked up within this time, so an unread claim is reported only after it.
const UNREAD_CLAIM_GRACE_MS: i64 = 3_000;
/// The watch has brought a pod that the kubelet lists within this time, so an empty watch is reported only after it.
const MISSING_PODS_GRACE_MS: i64 = 30_000;

/// Whether to follow Kubernetes. In `auto` mode it is followed from the moment that the kubelet's folder exists.
fn is_on(config: &Config, was_on: bool) -> bool {
    match config.kubernetes.mode {
        // The socket itself is missing while the kubelet restarts.
        KubernetesMode::Auto => {
            was_on || config.kubernetes.pod_resources_socket.parent().is_some_and(|folder| folder.is_dir())
        }
        mode => mode == KubernetesMode::On,
    }
}

/// Runs the Kubernetes thread, which publishes its views in `slot` until nobody reads them.
pub(super) fn follow(context: &Context, slot: &Arc<Slot>) {
    let (mut state_file, known) = StateFile::open(context.state_dir.as_deref(), "pods");
    let mut state = State::new(known, clock::uptime_ms());
    let mut on = false;
    while slot.is_read() {
        on = is_on(&context.config.get().config, on);
        if !on {
            context.health.forget(&client::tasks::SOURCES);
            slot.publish(Some(SchedulerView::default()), true);
            // A kubelet that has just been installed takes longer than this to start its first GPU pod.
            std::thread::sleep((5 * poll_interval(&context.config.get().config)).min(5 * TICK_INTERVAL));
            continue;
        }
        match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                runtime.block_on(run(context, slot, &mut state, &mut state_file));
                runtime.shutdown_background();
            }
            Err(error) => {
                context.health.failed("kubelet", &error.to_string());
                slot.publish(
                    Some(SchedulerView { active: true, blind_since_ms: Some(NEVER_MS), ..SchedulerView::default() }),
                    true,
                );
                std::thread::sleep(TICK_INTERVAL);
            }
        }
    }
}

/// Starts the tasks, applies their events and publishes the views. It returns when nobody reads the views, or when a
/// reload has changed the settings that the tasks were started with.
async fn run(context: &Context, slot: &Arc<Slot>, state: &mut State, state_file: &mut StateFile<KnownObjects>) {
    let mut config_file = context.config.get();
    let (events, mut inbox) = tokio::sync::mpsc::unbounded_channel();
    let tasks = Tasks {
        context: context.clone(),
        settings: config_file.config.kubernetes.clone(),
        allowed: AllowList::new(&config_file.config),
        events,
    };
    let mut running = RunningTasks::start(&tasks);
    if !running.watches_namespaces {
        state.known.namespaces.clear();
        context.health.forget(&["namespaces"]);
    }

    let mut changed = true;
    let mut pods_missing_since_ms = None;
    let mut claims_unread_since_ms = None;
    while slot.is_read() {
        let now_ms = clock::uptime_ms();
        running.update(state, now_ms);
        check_node_name(context, state, &mut pods_missing_since_ms, now_ms);
        check_dra_claims(context, state, &config_file.config, &mut claims_unread_since_ms, now_ms);

        let view = changed.then(|| grants::view(state, &config_file.config, &slot.view()));
        slot.publish(view, running.is_settled(state));
        if changed {
            state_file.save(&state.known);
            changed = false;
        }

        if let Ok(Some(event)) = tokio::time::timeout(TICK_INTERVAL, inbox.recv()).await {
            changed |= state.apply(event, clock::uptime_ms());
        }
        while let Ok(event) = inbox.try_recv() {
            changed |= state.apply(event, clock::uptime_ms());
        }
        let log_folders = if state.needs_log_folders() { logs::pods(&tasks.settings.pod_log_dir) } else { Vec::new() };
        changed |= state.apply(Event::LogFolders(log_folders), clock::uptime_ms());

        let latest = context.config.get();
        if !Arc::ptr_eq(&latest, &config_file) {
            if latest.config.kubernetes != tasks.settings || AllowList::new(&latest.config) != tasks.allowed {
                return;
            }
            config_file = latest;
            changed = true;
        }
    }
}

/// The tasks that have been started. Dropping this stops them.
///
/// Namespaces and ResourceSlices are watched only where they matter, so that other clusters need not give the exporter
/// permission to read them.
struct RunningTasks<'a> {
    tasks: &'a Tasks,
    handles: JoinSet<()>,
    schedule: LookupSchedule,
    watches_namespaces: bool,
    watches_slices: bool,
}

impl<'a> RunningTasks<'a> {
    fn start(tasks: &'a Tasks) -> Self {
        let mut handles = JoinSet::new();
        handles.spawn(tasks.clone().poll_kubelet());
        handles.spawn(tasks.clone().watch_pods());
        let watches_namespaces = tasks.allowed.wants_any(Tag::NamespaceLabel);
        if watches_namespaces {
            handles.spawn(tasks.clone().watch_namespaces());
        }
        Self { tasks, handles, schedule: LookupSchedule::default(), watches_namespaces, watches_slices: false }
    }

    /// Starts the watch and the lookups that the state calls for, and collects the lookups that have ended.
    fn update(&mut self, state: &State, now_ms: i64) {
        if !self.watches_slices && !state.claims().is_empty() {
            self.watches_slices = true;
            self.handles.spawn(self.tasks.clone().watch_slices());
        }

        let lookups = state.lookups();
        if state.api == SourceStatus::Up {
            for lookup in self.schedule.take_due(&lookups, now_ms) {
                self.handles.spawn(self.tasks.clone().look_up(lookup));
            }
        }
        for source in Lookup::SOURCES {
            if lookups.iter().all(|lookup| lookup.source() != source) {
                self.tasks.context.health.forget_failure(source);
            }
        }
        while self.handles.try_join_next().is_some() {}
    }

    /// Whether every source has answered or failed, and no lookup is under way.
    fn is_settled(&self, state: &State) -> bool {
        let awaits_first_answer = state.kubelet == SourceStatus::Untried
            || state.api == SourceStatus::Untried
            || (self.watches_namespaces && state.namespaces == SourceStatus::Untried)
            || (self.watches_slices && state.slices == SourceStatus::Untried);
        // The poll of the kubelet and the watches never end, so any further task is a lookup.
        let permanent_tasks = 2 + usize::from(self.watches_namespaces) + usize::from(self.watches_slices);
        !awaits_first_answer && self.handles.len() <= permanent_tasks
    }
}

/// Reports a wrong node name. The API server gives no error for one: the watch succeeds, and is empty for ever.
fn check_node_name(context: &Context, state: &State, missing_since_ms: &mut Option<i64>, now_ms: i64) {
    if state.api != SourceStatus::Up || state.admitted.is_empty() || !state.known.pods.is_empty() {
        *missing_since_ms = None;
        context.health.forget(&["node_name"]);
    } else if now_ms - *missing_since_ms.get_or_insert(now_ms) > MISSING_PODS_GRACE_MS {
        let cause = format!("the API server has no pod on a node {:?}; set --node or NODE_NAME", context.node);
        context.health.failed("node_name", &cause);
    }
}

/// Reports DRA claims that cannot be seen. A kubelet that leaves them out of its list gives no error for that.
fn check_dra_claims(context: &Context, state: &State, config: &Config, since_ms: &mut Option<i64>, now_ms: i64) {
    let Some(cause) = dra::holdings::problem(state, &config.passthrough) else {
        *since_ms = None;
        context.health.forget(&["dra_claims"]);
        return;
    };
    if now_ms - *since_ms.get_or_insert(now_ms) > UNREAD_CLAIM_GRACE_MS {
        context.health.failed("dra_claims", &cause);
    }
}
