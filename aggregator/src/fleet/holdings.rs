//! What tenants hold across nodes: NVLink domains that reach beyond one, and quotas.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_exporter::detect::isolation::trust::Neighbours;
use gpuledger_model::config::Config;
use gpuledger_model::finding::{Finding, Kind, Place, in_words};
use gpuledger_model::node::LOCAL_FABRIC;
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::Parts;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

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

pub(super) fn findings(nodes: &[Reporting], config: &Config, now: Timestamp) -> Vec<Finding> {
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
    [shared_fabrics(&held, config, now), split_jobs(&held, now), over_quota(&held, config, now)].concat()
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

fn over_quota(held: &[Held], config: &Config, now: Timestamp) -> Vec<Finding> {
    let with_ancestors = |own: &Held| {
        let ancestors =
            own.tenant.as_ref().and_then(|name| config.tenants.policy(name)).map(|policy| &policy.ancestors);
        own.tenant.iter().chain(ancestors.into_iter().flatten()).cloned().collect::<Vec<_>>()
    };
    let finding = |(tenant, held): (String, Vec<&Held>)| {
        let (quota, parts) =
            (config.tenants.policy(&tenant)?.gpu_quota?, held.iter().map(|own| own.parts.0).sum::<u64>());
        let [gpus, quota] = [parts, quota.0].map(|parts| (parts as f64 * 1e3 / Parts::DEVICE.0 as f64).round() / 1e3);
        let summary = format!("Tenant {tenant} holds {gpus} GPUs, and its quota is {quota}.");
        let finding = Finding::new(Kind::OverQuota, Place::default(), &tenant, summary, now);
        let simulated = held.iter().any(|own| own.node.simulated);
        (gpus > quota).then(|| Finding {
            tenants: [tenant].into(),
            simulated,
            ..finding.with("held_gpus", gpus).with("gpu_quota", quota)
        })
    };
    grouped(held, with_ancestors).into_iter().filter_map(finding).collect()
}
