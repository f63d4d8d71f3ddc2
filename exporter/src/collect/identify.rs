//! Explains step by step how a process leads to its tenant, for `gpuledger-exporter identify`.

use std::time::Duration;

use gpuledger_model::config::Config;
use gpuledger_model::tenant::{Tenant, TenantSource};
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};
use gpuledger_node::attribute::claims;
use gpuledger_node::input::placement::Placement;
use gpuledger_node::input::view::{Grant, ViewSnapshot};
use serde::Serialize;

use super::context::Context;
use super::host;
use super::process::{Resolver, cgroup};
use super::schedulers::Schedulers;
use crate::system::clock;

/// How long the command waits for the schedulers' first answers.
const SCHEDULER_TIMEOUT: Duration = Duration::from_secs(10);

/// The ids of the pod, container, job or unit that a cgroup file names.
#[derive(Default, Serialize)]
pub struct CgroupIds {
    pod_uid: Option<String>,
    container_id: Option<String>,
    slurm_job: Option<String>,
    unit: Option<String>,
    /// An LXC container's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    container: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nomad_allocation: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nomad_task: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pbs_job: Option<String>,
}

impl CgroupIds {
    /// Parses the text of a `/proc/PID/cgroup` file.
    pub fn from_cgroup_file(text: &str) -> CgroupIds {
        match cgroup::locate(text) {
            Placement::Pod { uid, container_id } => {
                CgroupIds { pod_uid: Some(uid), container_id, ..CgroupIds::default() }
            }
            Placement::Container(id) | Placement::RootlessContainer { id, .. } => {
                CgroupIds { container_id: Some(id), ..CgroupIds::default() }
            }
            Placement::SlurmJob(job) => CgroupIds { slurm_job: Some(job), ..CgroupIds::default() },
            Placement::PbsJob(job) => CgroupIds { pbs_job: Some(job), ..CgroupIds::default() },
            Placement::NomadTask { allocation, task } => {
                CgroupIds { nomad_allocation: Some(allocation), nomad_task: Some(task), ..CgroupIds::default() }
            }
            Placement::Lxc(name) => CgroupIds { container: Some(name), ..CgroupIds::default() },
            Placement::Unit(unit) => CgroupIds { unit: Some(unit), ..CgroupIds::default() },
            Placement::Host => CgroupIds::default(),
        }
    }
}

/// What the command prints about a process: its workload, claims and tenant, and the steps that led to them.
#[derive(Serialize)]
pub struct Explanation {
    pid: u32,
    #[serde(flatten)]
    ids: CgroupIds,
    workload: Workload,
    claims: Vec<String>,
    tenant: Option<String>,
    tenant_source: Option<TenantSource>,
    parent: Option<String>,
    cost_centre: Option<String>,
    trust_domain: Option<String>,
    steps: Vec<String>,
}

/// The reasons why a process cannot be explained.
#[derive(Debug, thiserror::Error)]
pub enum IdentifyError {
    #[error("{proc_root} shows no process {pid}{hint}")]
    NoProcess { proc_root: String, pid: u32, hint: &'static str },
    #[error("cannot start a thread: {0}")]
    Thread(#[from] std::io::Error),
}

/// Follows a process to its tenant. It asks the schedulers just as a running exporter does.
pub fn explain_process(pid: u32, context: &Context) -> Result<Explanation, IdentifyError> {
    let is_outside_host = host::in_host_pid_namespace() == Some(false);
    let mut resolver = Resolver::new(context.proc_root.clone(), context.config.clone());
    let process = resolver.identify(pid, 0);
    let cgroup_file = resolver.cgroup_file(pid).unwrap_or_default();
    let observed = &process.owner.workload;
    if observed.kind == WorkloadKind::Unknown {
        let hint = if is_outside_host { "; this command is outside the host's PID namespace" } else { "" };
        return Err(IdentifyError::NoProcess { proc_root: context.proc_root.display().to_string(), pid, hint });
    }

    let mut steps = Vec::new();
    if is_outside_host {
        steps.push(format!("Warning: {}.", host::OUTSIDE_HOST_PID_NAMESPACE));
    }
    steps.push(format!("Process {pid} is in the cgroup {}.", cgroup::deciding_path(&cgroup_file).unwrap_or("/")));
    steps.push(workload_step(observed));

    let snapshots = ask_schedulers(context, &mut steps)?;
    let workload = describe_workload(observed, &snapshots, &mut steps);
    let (direct_grants, covering_grants): (Vec<&Grant>, Vec<&Grant>) = snapshots
        .iter()
        .flat_map(|snapshot| &snapshot.view.grants)
        .filter(|grant| claims::covers(&grant.workload, &workload))
        .partition(|grant| grant.workload.is_same(&workload));
    let claims: Vec<String> = direct_grants.iter().map(ToString::to_string).collect();
    steps.extend(claims.iter().map(|claim| format!("It was granted {claim}.")));

    let config_file = context.config.get();
    let Config { tenants, cluster, .. } = &config_file.config;
    let now = clock::now().wall;
    let tenant = if is_reservation_pod(&workload, &snapshots) {
        steps.push("It holds a GPU on behalf of pods with fractions of it, and is not a tenant.".to_owned());
        None
    } else {
        let tenant = tenants.name_on_node(cluster, &workload, now);
        steps.push(tenant_step(tenant.as_ref(), tenants.explain(cluster, &workload, now)));
        tenant
    };
    for grant in covering_grants {
        steps.push(covering_grant_step(grant, tenants.name_on_node(cluster, &grant.workload, now)));
    }

    let funding = tenant.as_ref().map(|tenant| tenants.funding(&tenant.name, now)).unwrap_or_default();
    let cost_centres: Vec<&str> = funding.iter().map(|share| share.cost_centre.as_str()).collect();
    Ok(Explanation {
        pid,
        ids: CgroupIds::from_cgroup_file(&cgroup_file),
        workload,
        claims,
        parent: tenant.as_ref().and_then(|tenant| tenants.parent(&tenant.name, now)).map(str::to_owned),
        cost_centre: (!cost_centres.is_empty()).then(|| cost_centres.join(", ")),
        trust_domain: tenant.as_ref().map(|tenant| tenants.trust_domain(&tenant.name).to_owned()),
        tenant_source: tenant.as_ref().map(|tenant| tenant.source),
        tenant: tenant.map(|tenant| tenant.name),
        steps,
    })
}

/// Says which workload the process's cgroup names.
fn workload_step(observed: &Workload) -> String {
    match (observed.kind, observed.get(Attribute::User)) {
        (WorkloadKind::User, _) => {
            format!("That is not a pod, job, container or service, so the workload is its {observed}.")
        }
        (_, Some(user)) => format!("That is {observed}, of the user {user}."),
        (_, None) => format!("That is {observed}."),
    }
}

/// Returns each scheduler's view, and adds a warning to `steps` for every source that failed or did not answer.
fn ask_schedulers(context: &Context, steps: &mut Vec<String>) -> std::io::Result<[ViewSnapshot; 2]> {
    let schedulers = Schedulers::start(context)?;
    if !schedulers.wait_until_settled(SCHEDULER_TIMEOUT) {
        steps.push(format!("Warning: a scheduler has not answered in {} s.", SCHEDULER_TIMEOUT.as_secs()));
    }
    steps.extend(context.health.problems().iter().map(|problem| format!("Warning: {problem}.")));
    Ok(schedulers.snapshots(clock::uptime_ms()))
}

/// Returns the workload as its scheduler knows it, or else as /proc shows it, and adds to `steps` which it was.
fn describe_workload(observed: &Workload, snapshots: &[ViewSnapshot], steps: &mut Vec<String>) -> Workload {
    let Some((workload, is_complete)) = claims::describe(observed, snapshots) else {
        if matches!(observed.kind, WorkloadKind::Pod | WorkloadKind::SlurmJob) {
            steps.push("No scheduler knows more about it.".to_owned());
        }
        return observed.clone();
    };
    if is_complete {
        steps.push(format!("Its scheduler knows it as {workload}, with {}.", attributes_for_rules(workload)));
    } else {
        steps.push(format!("The kubelet's log folders name it {workload}, and say no more."));
    }
    workload.clone()
}

fn is_reservation_pod(workload: &Workload, snapshots: &[ViewSnapshot]) -> bool {
    let Some(uid) = workload.get(Attribute::PodUid) else { return false };
    snapshots.iter().any(|snapshot| snapshot.view.reservations.contains(uid))
}

/// Says who the tenant is, and whether a tenant rule or the workload itself names it.
fn tenant_step(tenant: Option<&Tenant>, rule: Option<impl std::fmt::Display>) -> String {
    match (tenant, rule) {
        (Some(tenant), Some(rule)) => {
            format!("The first rule that matches is {rule}, so the tenant is {}.", tenant.name)
        }
        (Some(Tenant { name, source }), None) => {
            format!("No rule matches, so its {} names the tenant: {name}.", <&str>::from(source).replace('_', " "))
        }
        (None, _) => "No rule matches and nothing names its owner, so it is unattributed.".to_owned(),
    }
}

/// Describes another workload's grant that covers the process, such as that of another container in its pod.
fn covering_grant_step(grant: &Grant, payer: Option<Tenant>) -> String {
    let payer = payer.map_or("nobody".to_owned(), |tenant| tenant.name);
    let grantee = match grant.workload.get(Attribute::Container) {
        Some(container) => format!("the container {container} of {}", grant.workload),
        None => grant.workload.to_string(),
    };
    format!("But {grantee} was granted {grant}. On that GPU the process is billed under that grant, to {payer}.")
}

/// Lists the attributes that a person would write a tenant rule on, which are all but the ids.
fn attributes_for_rules(workload: &Workload) -> String {
    let ids = [Attribute::PodUid, Attribute::ContainerId, Attribute::Pod, Attribute::SlurmJob].map(Attribute::key);
    let attributes = workload.attributes.iter().filter(|(key, _)| !ids.contains(key));
    attributes.map(|(key, value)| format!("{key} {value}")).collect::<Vec<_>>().join(", ")
}
