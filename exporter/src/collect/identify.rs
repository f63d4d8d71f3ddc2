//! `gpuledger-exporter identify`: the way from a process to its tenant, step by step.

use std::time::Duration;

use gpuledger_model::config::Config;
use gpuledger_model::tenant::{Tenant, TenantSource};
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};
use gpuledger_node::attribute::claims;
use gpuledger_node::input::placement::Placement;
use serde::Serialize;

use super::context::Context;
use super::host;
use super::process::{Resolver, cgroup};
use super::schedulers::Sources;
use crate::system::clock;

const PATIENCE: Duration = Duration::from_secs(10);

/// What a cgroup file names.
#[derive(Default, Serialize)]
pub struct Ids {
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

impl Ids {
    pub fn in_cgroup_file(text: &str) -> Ids {
        match cgroup::locate(text) {
            Placement::Pod { uid, container_id } => Ids { pod_uid: Some(uid), container_id, ..Ids::default() },
            Placement::Container(id) | Placement::RootlessContainer { id, .. } => {
                Ids { container_id: Some(id), ..Ids::default() }
            }
            Placement::SlurmJob(job) => Ids { slurm_job: Some(job), ..Ids::default() },
            Placement::PbsJob(job) => Ids { pbs_job: Some(job), ..Ids::default() },
            Placement::NomadTask { allocation, task } => {
                Ids { nomad_allocation: Some(allocation), nomad_task: Some(task), ..Ids::default() }
            }
            Placement::Lxc(name) => Ids { container: Some(name), ..Ids::default() },
            Placement::Unit(unit) => Ids { unit: Some(unit), ..Ids::default() },
            Placement::Host => Ids::default(),
        }
    }
}

#[derive(Serialize)]
pub struct Explanation {
    pid: u32,
    #[serde(flatten)]
    ids: Ids,
    workload: Workload,
    claims: Vec<String>,
    tenant: Option<String>,
    tenant_source: Option<TenantSource>,
    parent: Option<String>,
    cost_centre: Option<String>,
    trust_domain: Option<String>,
    steps: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum IdentifyError {
    #[error("{proc_root} shows no process {pid}{hint}")]
    NoProcess { proc_root: String, pid: u32, hint: &'static str },
    #[error("cannot start a thread: {0}")]
    Thread(#[from] std::io::Error),
}

/// Asks the schedulers as a running exporter does.
pub fn process(pid: u32, context: &Context) -> Result<Explanation, IdentifyError> {
    let outside = host::in_host_pid_namespace() == Some(false);
    let mut resolver = Resolver::new(context.proc_root.clone(), context.config.clone());
    let (seen, cgroup_file) = (resolver.identify(pid, 0), resolver.cgroup_file(pid).unwrap_or_default());
    let seen = &seen.owner.workload;
    if seen.kind == WorkloadKind::Unknown {
        let hint = if outside { "; this command is outside the host's PID namespace" } else { "" };
        return Err(IdentifyError::NoProcess { proc_root: context.proc_root.display().to_string(), pid, hint });
    }
    let mut steps: Vec<String> =
        outside.then(|| format!("Warning: {}.", host::OUTSIDE_HOST_PID_NAMESPACE)).into_iter().collect();
    steps.push(format!("Process {pid} is in the cgroup {}.", cgroup::telling_path(&cgroup_file).unwrap_or("/")));
    steps.push(match (seen.kind, seen.get(Attribute::User)) {
        (WorkloadKind::User, _) => format!("That is no pod, job, container or service, so the workload is its {seen}."),
        (_, Some(user)) => format!("That is {seen}, of the user {user}."),
        (_, None) => format!("That is {seen}."),
    });

    let sources = Sources::start(context)?;
    if !sources.wait_until_settled(PATIENCE) {
        steps.push(format!("Warning: a scheduler has not answered in {} s.", PATIENCE.as_secs()));
    }
    steps.extend(context.health.problems().iter().map(|problem| format!("Warning: {problem}.")));
    let views = sources.snapshots(clock::uptime_ms());
    let described = claims::describe(seen, &views);
    let workload = described.map_or(seen, |(workload, _)| workload).clone();
    match described {
        Some((_, true)) => steps.push(format!("Its scheduler knows it as {workload}, with {}.", facts(&workload))),
        Some((_, false)) => steps.push(format!("The kubelet's log folders name it {workload}, and say no more.")),
        None if matches!(seen.kind, WorkloadKind::Pod | WorkloadKind::SlurmJob) => {
            steps.push("No scheduler says more of it.".to_owned());
        }
        None => {}
    }
    let grants =
        views.iter().flat_map(|own| &own.view.grants).filter(|grant| claims::covers(&grant.workload, &workload));
    let (own, others): (Vec<_>, Vec<_>) = grants.partition(|grant| grant.workload.is(&workload));
    let claims: Vec<String> = own.iter().map(ToString::to_string).collect();
    steps.extend(claims.iter().map(|claim| format!("It was granted {claim}.")));

    let (file, now) = (context.config.get(), clock::now().wall);
    let Config { tenants, cluster, .. } = &file.config;
    let reservation =
        workload.get(Attribute::PodUid).is_some_and(|uid| views.iter().any(|own| own.view.reservations.contains(uid)));
    let tenant = tenants.name_on_node(cluster, &workload, now).filter(|_| !reservation);
    steps.push(match (&tenant, tenants.explain(cluster, &workload, now)) {
        _ if reservation => "It holds a GPU on behalf of fractions, and is no tenant.".to_owned(),
        (Some(tenant), Some(rule)) => {
            format!("The first rule that matches is {rule}, so the tenant is {}.", tenant.name)
        }
        (Some(Tenant { name, source }), None) => {
            format!("No rule matches, so its {} names the tenant: {name}.", <&str>::from(source).replace('_', " "))
        }
        (None, _) => "No rule matches and nothing names its owner, so it is unattributed.".to_owned(),
    });
    for grant in others {
        let payer =
            tenants.name_on_node(cluster, &grant.workload, now).map_or("nobody".to_owned(), |tenant| tenant.name);
        let container = grant
            .workload
            .get(Attribute::Container)
            .map(|name| format!("the container {name} of "))
            .unwrap_or_default();
        steps.push(format!(
            "But {container}{} was granted {grant}, and there the process is billed with that, to {payer}.",
            grant.workload
        ));
    }
    let policy = tenant.as_ref().and_then(|tenant| tenants.policy(&tenant.name));
    Ok(Explanation {
        pid,
        ids: Ids::in_cgroup_file(&cgroup_file),
        workload,
        claims,
        parent: policy.and_then(|policy| policy.ancestors.first().cloned()),
        cost_centre: policy.and_then(|policy| policy.cost_centre.clone()),
        trust_domain: tenant.as_ref().map(|tenant| tenants.trust_domain(&tenant.name).to_owned()),
        tenant_source: tenant.as_ref().map(|tenant| tenant.source),
        tenant: tenant.map(|tenant| tenant.name),
        steps,
    })
}

/// Those that a person would write a rule on.
fn facts(workload: &Workload) -> String {
    let ids = [Attribute::PodUid, Attribute::ContainerId, Attribute::Pod, Attribute::SlurmJob].map(Attribute::key);
    let telling = workload.attributes.iter().filter(|(key, _)| !ids.contains(key));
    telling.map(|(key, value)| format!("{key} {value}")).collect::<Vec<_>>().join(", ")
}
