//! Works out the limits of a process that is about to start, from the caps that the enforcement thread offers. It never
//! waits for a daemon.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use gpuledger_model::config::Config;
use gpuledger_model::usage::record::Owner;
use gpuledger_model::workload::{Workload, WorkloadKind};
use gpuledger_node::attribute::claims;
use gpuledger_node::control::{CapKey, SliceAssignments};
use gpuledger_node::input::reading::ProcessId;
use gpuledger_service::config::LiveConfig;
use gpuledger_service::threads::lock;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::{Launch, LaunchRequest, LaunchResponse, Namespace, Offer};
use crate::collect::context::Context;
use crate::collect::process::{Proc, Resolver};
use crate::collect::shim::LaunchOutcome;
use crate::enforce::limit_writer::Target;
use crate::enforce::link::{Event, Link};
use crate::enforce::mps::{self, Limits};
use crate::system::clock;

/// A pod or a job can start before its scheduler has reported it. The response waits this long for that report.
const SCHEDULER_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_LAUNCHES: usize = 1_024;

/// Answers the requests on the launcher's socket.
pub struct LaunchHandler {
    link: Arc<Link>,
    config: Arc<LiveConfig>,
    proc: Proc,
    resolver: RefCell<Resolver>,
}

impl LaunchHandler {
    pub fn new(context: &Context, link: Arc<Link>) -> LaunchHandler {
        let resolver = Resolver::new(context.proc_root.clone(), context.config.clone()).into();
        LaunchHandler { link, config: context.config.clone(), proc: Proc::new(context.proc_root.clone()), resolver }
    }

    /// Returns the workload's owner, and whether a scheduler has described the workload in full.
    fn find_owner(
        &self,
        workload: &Workload,
        assignments: Option<&SliceAssignments>,
        config: &Config,
    ) -> (Owner, bool) {
        let described = assignments.and_then(|assignments| claims::describe(workload, &assignments.views));
        let (workload, is_described) = described.unwrap_or((workload, false));
        let tenant = config.tenants.name_on_node(&config.cluster, workload, self.link.now());
        (Owner { workload: workload.clone(), tenant }, is_described)
    }

    /// Returns the limits for the process `pid` of the user `uid`, which the kernel names as the sender of `request`.
    pub async fn respond(&self, pid: u32, uid: u32, request: &LaunchRequest) -> LaunchResponse {
        let process = self.resolver.borrow_mut().identify(pid, clock::uptime_ms());
        self.resolver.borrow_mut().forget_before(i64::MAX);
        if let Some(outcome) = request.shim {
            self.link.shims.note_launch(process.clone(), uid, outcome);
        }
        let file = self.config.get();
        let config = &file.config;

        let (owner, assignments) = self.wait_for_scheduler(&process.owner.workload, request, config).await;
        if config.control.admission
            && let Some(assignments) = &assignments
        {
            self.request_admission(&owner, assignments, request).await;
        }
        self.grant(process.id, Arc::new(owner), assignments.as_deref(), request, config)
    }

    /// Waits until enough is known of the workload to tell which caps apply to it, or until the time is up.
    async fn wait_for_scheduler(
        &self,
        workload: &Workload,
        request: &LaunchRequest,
        config: &Config,
    ) -> (Owner, Option<Arc<SliceAssignments>>) {
        let deadline = Instant::now() + SCHEDULER_TIMEOUT;
        let is_scheduled = matches!(workload.kind, WorkloadKind::Pod | WorkloadKind::SlurmJob);
        loop {
            let assignments;
            let capped_tenants: Vec<String>;
            {
                let shared = lock(&self.link.shared);
                assignments = shared.assignments.clone();
                capped_tenants = shared.offers.iter().map(|offer| offer.cap.key.tenant.clone()).collect();
            }

            let (owner, is_described) = self.find_owner(workload, assignments.as_deref(), config);
            let name = owner.tenant.as_ref().map_or("", |tenant| &tenant.name);
            let needs_admission =
                config.control.admission && config.tenants.consent(name).is_some_and(|consent| consent.cappable);
            let may_be_capped = needs_admission || capped_tenants.iter().any(|tenant| tenant == name);
            let knows_enough = match &assignments {
                None => capped_tenants.is_empty() && !config.control.admission,
                Some(assignments)
                    if is_scheduled && assignments.views.iter().any(|scheduler| scheduler.view.active) =>
                {
                    is_described
                        && !(may_be_capped && assignments.slices_of(&owner.workload, &request.visible).is_empty())
                }
                Some(_) => true,
            };
            if knows_enough || Instant::now() >= deadline {
                return (owner, assignments);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Gives the enforcement thread a moment to cap the tenant on the slices that the process will use.
    async fn request_admission(&self, owner: &Owner, assignments: &SliceAssignments, request: &LaunchRequest) {
        let Some(tenant) = &owner.tenant else { return };
        let mut slices = assignments.slices_of(&owner.workload, &request.visible);
        if slices.is_empty()
            && let [only_slice] = &assignments.slices[..]
        {
            slices.push(only_slice);
        }
        let keys =
            slices.iter().map(|(slice, _)| CapKey { slice_id: slice.clone(), tenant: tenant.name.clone() }).collect();
        let (done, admitted) = oneshot::channel();
        self.link.send(Event::Admit(keys, done));
        let _ = timeout(ADMISSION_TIMEOUT, admitted).await;
    }

    /// Combines the caps that apply to the process into its limits, and records the launch.
    fn grant(
        &self,
        process: ProcessId,
        owner: Arc<Owner>,
        assignments: Option<&SliceAssignments>,
        request: &LaunchRequest,
        config: &Config,
    ) -> LaunchResponse {
        let slices =
            assignments.map(|assignments| assignments.slices_of(&owner.workload, &request.visible)).unwrap_or_default();
        // An entry for a device that the client cannot see would cancel all its memory limits.
        let sees_all =
            request.visible.is_empty() && matches!(owner.workload.kind, WorkloadKind::User | WorkloadKind::Unit);
        let all_slices: Vec<_> = assignments.map(|assignments| assignments.slices.iter().collect()).unwrap_or_default();
        let visible = if slices.is_empty() && (sees_all || all_slices.len() == 1) { &all_slices } else { &slices };

        let now = self.link.now();
        let mut shared = lock(&self.link.shared);
        let has_shim = request.shim == Some(LaunchOutcome::Loaded);
        let applies = |Offer { cap, is_also_paced, .. }: &&Offer| {
            owner.tenant.as_ref().is_some_and(|tenant| tenant.name == cap.key.tenant)
                && (slices.is_empty() || slices.iter().any(|(slice, _)| *slice == cap.key.slice_id))
                && (shared.restarting || (now - cap.renewed).abs() <= config.timings().lease_ms)
                && !(has_shim && *is_also_paced)
                && shared.pause.is_none()
                && !shared.stopping
        };
        let offers: Vec<&Offer> = shared.offers.iter().filter(applies).collect();

        let mut response = LaunchResponse::default();
        for Offer { cap, .. } in &offers {
            let other_clients = cap.holders.iter().filter(|&&holder| self.proc.is_alive(holder)).count();
            let percent = cap.share(other_clients);
            response.threads_percent = Some(response.threads_percent.map_or(percent, |lowest| lowest.min(percent)));
            if let Some(mib) = cap.memory_mib
                && let Some((_, device)) = visible.iter().find(|(slice, _)| *slice == cap.key.slice_id)
            {
                response.memory_mib.push((device.to_string(), mib));
            }
        }
        let limits = Limits {
            threads_percent: response.threads_percent.map(f64::from),
            memory_mib: response.memory_mib.iter().map(|&(_, mib)| mib).min(),
            low_priority: response.threads_percent.map(|_| true),
        };

        let mut sent_to = None;
        if !request.is_task_prolog
            && let Some((target, namespace)) = find_namespace(&offers, limits)
        {
            response.namespace = Some(namespace);
            sent_to = Some(target);
            // The journal must learn that the namespace has a client.
            self.link.send(Event::Wake);
        }
        self.remember(&mut shared.launches, Launch { process, owner, limits, sent_to });
        response
    }

    /// Adds the launch to the list, and keeps the list bounded.
    fn remember(&self, launches: &mut Vec<Launch>, launch: Launch) {
        launches.retain(|earlier| earlier.process != launch.process);
        launches.push(launch);
        if launches.len() > MAX_LAUNCHES {
            launches.retain(|launch| self.proc.is_alive(launch.process));
            let excess = launches.len().saturating_sub(MAX_LAUNCHES / 2);
            launches.drain(..excess);
        }
    }
}

/// Finds a namespace with exactly the thread limit of `limits`. No other will do, since a namespace's percentage may
/// override a lower one in the environment.
fn find_namespace(offers: &[&Offer], limits: Limits) -> Option<(Target, Namespace)> {
    let targets = offers.iter().flat_map(|offer| &offer.targets);
    targets.filter(|(_, offered)| offered.threads_percent == limits.threads_percent).find_map(|(target, _)| {
        let name = target.scope.namespace.clone()?;
        let server = target.scope.server.clone();
        let inode = mps::inode(&target.pipe.join(&server).join(&name))?;
        Some((target.clone(), Namespace { server, name, inode }))
    })
}
