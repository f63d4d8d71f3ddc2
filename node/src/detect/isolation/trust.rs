//! Finds tenants of different trust domains that share a device, a kernel or an NVLink domain.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::config::Config;
use gpuledger_model::finding::{Finding, FindingLocation, Kind};
use gpuledger_model::text::join_with_and;
use gpuledger_model::time::Timestamp;

use super::NodeContext;
use crate::attribute::inventory::DeviceState;

/// The tenants on something that they share, each with its part of it.
pub struct Neighbours<'a, Part>(pub Vec<(Part, &'a str)>);

impl<Part: PartialEq> Neighbours<'_, Part> {
    /// Returns whether the tenants are in more than one part. If they are also in more than one trust domain, then some
    /// two of them differ in both.
    pub fn are_apart(&self) -> bool {
        let mut parts = self.0.iter().map(|(part, _)| part);
        parts.next().is_some_and(|first| parts.any(|part| part != first))
    }

    /// Returns a finding if the tenants are in more than one trust domain. `shared` names what they share. It is part
    /// of the finding's id, so rewording it would end the open findings and raise new ones.
    pub fn trust_finding(
        &self,
        kind: Kind,
        location: FindingLocation,
        shared: &str,
        config: &Config,
        now: Timestamp,
    ) -> Option<Finding> {
        let mut domains: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for &(_, tenant) in &self.0 {
            domains.entry(config.tenants.trust_domain(tenant)).or_default().insert(tenant);
        }
        if domains.len() < 2 {
            return None;
        }
        let sides =
            join_with_and(domains.iter().map(|(domain, tenants)| format!("{domain} ({})", join_with_and(tenants))));
        // The finding stays the same while tenants come and go within a domain.
        let subject = serde_json::json!([shared, domains.keys().collect::<Vec<_>>()]).to_string();
        let finding = Finding::new(kind, location, &subject, format!("The trust domains {sides} share {shared}."), now);
        let tenants = self.0.iter().map(|&(_, tenant)| tenant.to_owned()).collect();
        Some(Finding { tenants, ..finding.with("trust_domains", &domains) })
    }
}

/// Returns the tenants on a device, each after the GPU instance that it is on, which is empty outside MIG.
fn tenants(state: &DeviceState) -> impl Iterator<Item = (&str, &str)> {
    state
        .holders()
        .filter_map(|(share, owner)| Some((share.slice.id.split('/').next()?, &*owner.tenant.as_ref()?.name)))
}

/// Returns the findings for all that trust domains share on this node.
pub(super) fn on_node(context: &NodeContext) -> Vec<Finding> {
    let mut findings: Vec<Finding> = context.devices().flat_map(|state| on_device(context, state)).collect();
    findings.extend(on_host(context));
    findings.extend(in_fabrics(context));
    findings
}

fn on_device(context: &NodeContext, state: &DeviceState) -> Vec<Finding> {
    let location = context.location(Some(state));
    let mut findings = Vec::new();

    // The compute instances of one GPU instance share its memory, so nothing isolates them from each other either.
    let instances: BTreeSet<&str> = tenants(state).map(|(instance, _)| instance).collect();
    for instance in instances {
        let name = instance.strip_prefix("gi").map_or("a GPU".to_owned(), |id| format!("MIG GPU instance {id}"));
        let within = Neighbours(tenants(state).filter(|&(other, _)| other == instance).collect());
        if let Some(mut finding) = within.trust_finding(
            Kind::SharedDevice,
            location,
            &format!("{name} with no wall"),
            context.config,
            context.now.wall,
        ) {
            // The id keeps the short phrase, and the summary spells it out.
            finding.summary = finding.summary.replace("with no wall", "with no isolation between them");
            findings.push(finding);
        }
    }

    let everyone = Neighbours(tenants(state).collect());
    if everyone.are_apart() {
        let shared = "a GPU in separate MIG instances";
        findings.extend(everyone.trust_finding(
            Kind::SharedMigDevice,
            location,
            shared,
            context.config,
            context.now.wall,
        ));
    }
    findings
}

fn on_host(context: &NodeContext) -> Option<Finding> {
    // A VM with a GPU of its own has a kernel and a driver of its own.
    let everyone =
        Neighbours(context.devices().filter(|state| !state.facts.is_passed_through()).flat_map(tenants).collect());
    everyone.trust_finding(
        Kind::SharedHost,
        context.location(None),
        "the host's kernel",
        context.config,
        context.now.wall,
    )
}

fn in_fabrics(context: &NodeContext) -> Vec<Finding> {
    let mut fabrics: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for state in context.devices() {
        if let Some(domain) = state.fabric_domain.clone() {
            fabrics.entry(domain).or_default().extend(tenants(state).map(|(_, tenant)| (&state.device.uuid, tenant)));
        }
    }

    let mut findings = Vec::new();
    for (domain, members) in fabrics {
        let members = Neighbours(members);
        let shared = format!("the NVLink domain {domain}");
        if members.are_apart()
            && let Some(finding) = members.trust_finding(
                Kind::SharedFabric,
                context.location(None),
                &shared,
                context.config,
                context.now.wall,
            )
        {
            findings.push(finding.with("fabric_domain", domain));
        }
    }
    findings
}
