//! Adds up what tenants hold across nodes, to check their quotas and the NVLink domains that span several nodes.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::config::Config;
use gpuledger_model::finding::{Finding, FindingLocation, Kind};
use gpuledger_model::text::join_with_and;
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::Parts;
use gpuledger_model::wire::report::LOCAL_FABRIC;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};
use gpuledger_node::detect::isolation::trust::Neighbours;

use super::{KnownNode, ReportingNode};

/// The part of one GPU that one workload holds.
struct GpuHolding<'a> {
    node: &'a KnownNode,
    workload: &'a Workload,
    /// The tenant according to the aggregator's rules.
    tenant: Option<String>,
    parts: Parts,
    /// The GPU's NVLink domain, if that can reach beyond the node.
    fabric: Option<&'a str>,
}

/// The number of GPUs that a tenant holds at present, on the nodes that are reporting.
#[derive(Clone, Debug)]
pub struct TenantHolding {
    pub tenant: String,
    /// The GPUs that the tenant holds itself.
    pub direct: f64,
    /// The GPUs that it and its descendants hold, which is what its quota limits.
    pub with_descendants: f64,
    pub quota: Option<f64>,
    simulated: bool,
}

fn gpu_holdings<'a>(nodes: &[ReportingNode<'a>], config: &Config, now: Timestamp) -> Vec<GpuHolding<'a>> {
    let mut holdings = Vec::new();
    for &ReportingNode { known: node, report } in nodes {
        for holding in &report.holdings {
            let workload = &holding.owner.workload;
            let nodes_tenant = holding.owner.tenant.clone();
            let tenant = config.tenants.decide(&node.cluster, workload, nodes_tenant, now).map(|tenant| tenant.name);
            for (uuid, parts) in &holding.gpus {
                let device = report.devices.iter().find(|device| device.uuid == *uuid);
                let domain = device.and_then(|device| device.fabric_domain.as_deref());
                let fabric = domain.filter(|domain| !domain.starts_with(LOCAL_FABRIC));
                holdings.push(GpuHolding { node, workload, tenant: tenant.clone(), parts: *parts, fabric });
            }
        }
    }
    holdings
}

/// Finds NVLink domains that tenants share, jobs that are split over several domains, and tenants over their quota.
pub(super) fn findings(nodes: &[ReportingNode], config: &Config, now: Timestamp) -> Vec<Finding> {
    let holdings = gpu_holdings(nodes, config, now);
    [shared_fabrics(&holdings, config, now), split_jobs(&holdings, now), over_quota(&holdings, config, now)].concat()
}

/// Adds up the GPUs of each tenant.
pub(super) fn by_tenant(nodes: &[ReportingNode], config: &Config, now: Timestamp) -> Vec<TenantHolding> {
    tenant_holdings(&gpu_holdings(nodes, config, now), config, now)
}

/// Puts each holding into the group of every key that `keys` returns for it.
fn group_by<'a, K: Ord, I: IntoIterator<Item = K>>(
    holdings: &'a [GpuHolding<'a>],
    keys: impl Fn(&'a GpuHolding<'a>) -> I,
) -> BTreeMap<K, Vec<&'a GpuHolding<'a>>> {
    let mut groups: BTreeMap<K, Vec<&GpuHolding>> = BTreeMap::new();
    for holding in holdings {
        for key in keys(holding) {
            groups.entry(key).or_default().push(holding);
        }
    }
    groups
}

/// Names the nodes of the holdings in a finding, and marks it as simulated if one of those is.
fn with_nodes(finding: Finding, holdings: &[&GpuHolding]) -> Finding {
    let nodes: BTreeSet<&String> = holdings.iter().map(|holding| &holding.node.node).collect();
    Finding { simulated: holdings.iter().any(|holding| holding.node.simulated), ..finding.with("nodes", nodes) }
}

/// Finds the domains that tenants share across nodes. A node itself reports the sharing that lies within it.
fn shared_fabrics(holdings: &[GpuHolding], config: &Config, now: Timestamp) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (domain, holdings) in group_by(holdings, |holding| holding.fabric) {
        let tenants_by_node = holdings
            .iter()
            .filter_map(|holding| Some(((&holding.node.cluster, &holding.node.node), holding.tenant.as_deref()?)));
        let tenants = Neighbours(tenants_by_node.collect());
        let shared = format!("the NVLink domain {domain} across nodes");
        if let Some(finding) =
            tenants.trust_finding(Kind::SharedFabric, FindingLocation::default(), &shared, config, now)
            && tenants.are_apart()
        {
            findings.push(with_nodes(finding.with("fabric_domain", domain), &holdings));
        }
    }
    findings
}

/// Names the job that a workload is part of, if its parts work together across nodes. The replicas of a Deployment,
/// for example, do not communicate, and so form no job.
fn job_of(workload: &Workload) -> Option<String> {
    if workload.kind == WorkloadKind::SlurmJob {
        return Some(workload.to_string());
    }
    let (kind, name) = workload.get(Attribute::Controller)?.split_once('/')?;
    if ["Deployment", "ReplicaSet", "DaemonSet", "Node"].contains(&kind) {
        return None;
    }
    let scope = [Attribute::Namespace, Attribute::VclusterNamespace];
    let namespaces: Vec<&str> = scope.into_iter().filter_map(|attribute| workload.get(attribute)).collect();
    Some(format!("{kind} {}/{name}", namespaces.join("/")))
}

/// Finds the jobs that run on several nodes and in several NVLink domains.
fn split_jobs(holdings: &[GpuHolding], now: Timestamp) -> Vec<Finding> {
    let jobs = group_by(holdings, |holding| {
        holding.fabric?;
        Some((&holding.node.cluster, job_of(holding.workload)?))
    });

    let mut findings = Vec::new();
    for ((cluster, job), holdings) in jobs {
        let domains: BTreeSet<&str> = holdings.iter().filter_map(|holding| holding.fabric).collect();
        let is_on_one_node = holdings.iter().all(|holding| holding.node.node == holdings[0].node.node);
        if domains.len() < 2 || is_on_one_node {
            continue;
        }
        let summary = format!("{job} has GPUs in the NVLink domains {}.", join_with_and(&domains));
        let location = FindingLocation { cluster: Some(cluster), ..FindingLocation::default() };
        let finding = Finding::new(Kind::SplitFabric, location, &job, summary, now).with("fabric_domains", domains);
        let tenants = holdings.iter().filter_map(|holding| holding.tenant.clone()).collect();
        findings.push(Finding { tenants, workload: Some(job), ..with_nodes(finding, &holdings) });
    }
    findings
}

/// Returns the total of each tenant that is configured or that holds anything.
fn tenant_holdings(holdings: &[GpuHolding], config: &Config, now: Timestamp) -> Vec<TenantHolding> {
    let mut groups =
        group_by(holdings, |holding| holding.tenant.iter().flat_map(|name| config.tenants.lineage(name, now)));
    for name in config.tenants.names() {
        groups.entry(name).or_default();
    }

    let total = |(tenant, holdings): (&str, Vec<&GpuHolding>)| {
        let direct = holdings.iter().filter(|holding| holding.tenant.as_deref() == Some(tenant));
        TenantHolding {
            tenant: tenant.to_owned(),
            direct: to_gpus(direct.map(|holding| holding.parts.0).sum()),
            with_descendants: to_gpus(holdings.iter().map(|holding| holding.parts.0).sum()),
            quota: config.tenants.policy(tenant).and_then(|policy| policy.gpu_quota).map(|quota| to_gpus(quota.0)),
            simulated: holdings.iter().any(|holding| holding.node.simulated),
        }
    };
    groups.into_iter().map(total).collect()
}

/// Converts parts of a device to GPUs, rounded to a thousandth.
fn to_gpus(parts: u64) -> f64 {
    (parts as f64 * 1e3 / Parts::DEVICE.0 as f64).round() / 1e3
}

fn over_quota(holdings: &[GpuHolding], config: &Config, now: Timestamp) -> Vec<Finding> {
    let mut findings = Vec::new();
    for TenantHolding { tenant, with_descendants: gpus, quota, simulated, .. } in tenant_holdings(holdings, config, now)
    {
        if let Some(quota) = quota
            && gpus > quota
        {
            let summary = format!("Tenant {tenant} holds {gpus} GPUs, and its quota is {quota}.");
            let finding = Finding::new(Kind::OverQuota, FindingLocation::default(), &tenant, summary, now)
                .with("held_gpus", gpus)
                .with("gpu_quota", quota);
            findings.push(Finding { tenants: [tenant].into(), simulated, ..finding });
        }
    }
    findings
}
