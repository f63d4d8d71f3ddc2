//! What tenants hold across nodes: NVLink domains that reach beyond one, and quotas.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::config::Config;
use gpuledger_model::finding::{Finding, Kind, Place};
use gpuledger_model::text::in_words;
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::Parts;
use gpuledger_model::wire::report::LOCAL_FABRIC;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};
use gpuledger_node::detect::isolation::trust::Neighbours;

use super::{Heard, Reporting};

/// One workload's part of one GPU.
struct Held<'a> {
    node: &'a Heard,
    workload: &'a Workload,
    /// By the aggregator's rules.
    tenant: Option<String>,
    parts: Parts,
    /// If it can reach beyond the node.
    fabric: Option<&'a str>,
}

/// What a tenant holds now, in GPUs, on the nodes that are reporting.
#[derive(Clone, Debug)]
pub struct TenantHolding {
    pub tenant: String,
    pub own: f64,
    pub with_descendants: f64,
    pub quota: Option<f64>,
    simulated: bool,
}

fn held<'a>(nodes: &[Reporting<'a>], config: &Config, now: Timestamp) -> Vec<Held<'a>> {
    let mut held = Vec::new();
    for &Reporting { heard: node, report } in nodes {
        for holding in &report.holdings {
            let (workload, named) = (&holding.owner.workload, holding.owner.tenant.clone());
            let tenant = config.tenants.decide(&node.cluster, workload, named, now).map(|tenant| tenant.name);
            for (uuid, parts) in &holding.gpus {
                let device = report.devices.iter().find(|device| device.uuid == *uuid);
                let fabric =
                    device.and_then(|own| own.fabric_domain.as_deref()).filter(|own| !own.starts_with(LOCAL_FABRIC));
                held.push(Held { node, workload, tenant: tenant.clone(), parts: *parts, fabric });
            }
        }
    }
    held
}

pub(super) fn findings(nodes: &[Reporting], config: &Config, now: Timestamp) -> Vec<Finding> {
    let held = held(nodes, config, now);
    [shared_fabrics(&held, config, now), split_jobs(&held, now), over_quota(&held, config, now)].concat()
}

pub(super) fn by_tenant(nodes: &[Reporting], config: &Config, now: Timestamp) -> Vec<TenantHolding> {
    tenant_holdings(&held(nodes, config, now), config)
}

fn grouped<'a, K: Ord, I: IntoIterator<Item = K>>(
    held: &'a [Held<'a>],
    keys: impl Fn(&'a Held<'a>) -> I,
) -> BTreeMap<K, Vec<&'a Held<'a>>> {
    let mut groups: BTreeMap<K, Vec<&Held>> = BTreeMap::new();
    for own in held {
        keys(own).into_iter().for_each(|key| groups.entry(key).or_default().push(own));
    }
    groups
}

fn with_nodes(finding: Finding, held: &[&Held]) -> Finding {
    let nodes: BTreeSet<&String> = held.iter().map(|own| &own.node.node).collect();
    Finding { simulated: held.iter().any(|own| own.node.simulated), ..finding.with("nodes", nodes) }
}

/// What lies within one node is that node's to report.
fn shared_fabrics(held: &[Held], config: &Config, now: Timestamp) -> Vec<Finding> {
    let finding = |(domain, held): (&str, Vec<&Held>)| {
        let tenants = held.iter().filter_map(|own| Some(((&own.node.cluster, &own.node.node), own.tenant.as_deref()?)));
        let (tenants, shared) = (Neighbours(tenants.collect()), format!("the NVLink domain {domain} across nodes"));
        let finding = tenants.clash(Kind::SharedFabric, Place::default(), &shared, config, now)?;
        tenants.are_apart().then(|| with_nodes(finding.with("fabric_domain", domain), &held))
    };
    grouped(held, |own| own.fabric).into_iter().filter_map(finding).collect()
}

/// What runs as one across nodes. The replicas of a Deployment have nothing to say to each other.
fn job_of(workload: &Workload) -> Option<String> {
    let independent = |controller: &&str| {
        ["Deployment/", "ReplicaSet/", "DaemonSet/", "Node/"].iter().any(|kind| controller.starts_with(kind))
    };
    if workload.kind == WorkloadKind::SlurmJob {
        return Some(workload.to_string());
    }
    let (kind, name) = workload.get(Attribute::Controller).filter(|own| !independent(own))?.split_once('/')?;
    let scope = [Attribute::Namespace, Attribute::VclusterNamespace].into_iter().filter_map(|own| workload.get(own));
    Some(format!("{kind} {}/{name}", scope.collect::<Vec<_>>().join("/")))
}

fn split_jobs(held: &[Held], now: Timestamp) -> Vec<Finding> {
    let finding = |((cluster, job), held): ((&String, String), Vec<&Held>)| {
        let domains: BTreeSet<&str> = held.iter().filter_map(|own| own.fabric).collect();
        if domains.len() < 2 || held.iter().all(|own| own.node.node == held[0].node.node) {
            return None;
        }
        let summary = format!("{job} has GPUs in the NVLink domains {}.", in_words(&domains));
        let finding =
            Finding::new(Kind::SplitFabric, Place { cluster: Some(cluster), ..Place::default() }, &job, summary, now);
        let tenants = held.iter().filter_map(|own| own.tenant.clone()).collect();
        Some(Finding { tenants, workload: Some(job), ..with_nodes(finding.with("fabric_domains", domains), &held) })
    };
    grouped(held, |own| own.fabric.and(job_of(own.workload)).map(|job| (&own.node.cluster, job)))
        .into_iter()
        .filter_map(finding)
        .collect()
}

/// For each tenant that is configured or holds anything.
fn tenant_holdings(held: &[Held], config: &Config) -> Vec<TenantHolding> {
    let mut groups = grouped(held, |own| own.tenant.iter().flat_map(|name| config.tenants.lineage(name)));
    for name in config.tenants.names() {
        groups.entry(name).or_default();
    }
    let gpus = |parts: u64| (parts as f64 * 1e3 / Parts::DEVICE.0 as f64).round() / 1e3;
    let holding = |(tenant, held): (&str, Vec<&Held>)| TenantHolding {
        tenant: tenant.to_owned(),
        own: gpus(held.iter().filter(|own| own.tenant.as_deref() == Some(tenant)).map(|own| own.parts.0).sum()),
        with_descendants: gpus(held.iter().map(|own| own.parts.0).sum()),
        quota: config.tenants.policy(tenant).and_then(|policy| policy.gpu_quota).map(|quota| gpus(quota.0)),
        simulated: held.iter().any(|own| own.node.simulated),
    };
    groups.into_iter().map(holding).collect()
}

fn over_quota(held: &[Held], config: &Config, now: Timestamp) -> Vec<Finding> {
    let finding = |TenantHolding { tenant, with_descendants: gpus, quota, simulated, .. }| {
        let quota = quota.filter(|&quota| gpus > quota)?;
        let summary = format!("Tenant {tenant} holds {gpus} GPUs, and its quota is {quota}.");
        let finding = Finding::new(Kind::OverQuota, Place::default(), &tenant, summary, now);
        Some(Finding {
            tenants: [tenant].into(),
            simulated,
            ..finding.with("held_gpus", gpus).with("gpu_quota", quota)
        })
    };
    tenant_holdings(held, config).into_iter().filter_map(finding).collect()
}
