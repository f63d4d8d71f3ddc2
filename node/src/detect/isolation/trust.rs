//! Tenants of different trust domains that share something.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::config::Config;
use gpuledger_model::finding::{Finding, Kind, Place};
use gpuledger_model::text::in_words;
use gpuledger_model::time::Timestamp;

use super::Look;
use crate::attribute::inventory::DeviceState;

/// The tenants on something that they share, each with its part of it.
pub struct Neighbours<'a, Part>(pub Vec<(Part, &'a str)>);

impl<Part: PartialEq> Neighbours<'_, Part> {
    /// Whether they are in more than one part. If they are also in more than one domain, some two differ in both.
    pub fn are_apart(&self) -> bool {
        self.0.iter().any(|(part, _)| *part != self.0[0].0)
    }

    /// A finding if they are of more than one trust domain. `shared` names what they share.
    pub fn clash(&self, kind: Kind, place: Place, shared: &str, config: &Config, now: Timestamp) -> Option<Finding> {
        let mut domains: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for &(_, tenant) in &self.0 {
            domains.entry(config.tenants.trust_domain(tenant)).or_default().insert(tenant);
        }
        if domains.len() < 2 {
            return None;
        }
        let sides = in_words(domains.iter().map(|(domain, tenants)| format!("{domain} ({})", in_words(tenants))));
        // Tenants come and go within a domain, and that is the same finding.
        let subject = serde_json::json!([shared, domains.keys().collect::<Vec<_>>()]).to_string();
        let finding = Finding::new(kind, place, &subject, format!("The trust domains {sides} share {shared}."), now);
        let tenants = self.0.iter().map(|&(_, tenant)| tenant.to_owned()).collect();
        Some(Finding { tenants, ..finding.with("trust_domains", &domains) })
    }
}

/// With the GPU instance that each is on, which is empty outside MIG.
fn tenants(state: &DeviceState) -> impl Iterator<Item = (&str, &str)> {
    state
        .holders()
        .filter_map(|(share, owner)| Some((share.slice.id.split('/').next()?, &*owner.tenant.as_ref()?.name)))
}

pub(super) fn on_node(look: &Look) -> Vec<Finding> {
    let (config, now, mut findings) = (look.config, look.now.wall, Vec::new());
    let mut fabrics: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for state in look.devices() {
        let (all, place) = (Neighbours(tenants(state).collect()), look.place(Some(state)));
        // The compute instances of one GPU instance share its memory, so there is no wall between them either.
        for instance in all.0.iter().map(|&(instance, _)| instance).collect::<BTreeSet<_>>() {
            let shared = instance.strip_prefix("gi").map_or("a GPU".to_owned(), |id| format!("MIG GPU instance {id}"));
            let within = Neighbours(all.0.iter().copied().filter(|&(own, _)| own == instance).collect());
            findings.extend(within.clash(Kind::SharedDevice, place, &format!("{shared} with no wall"), config, now));
        }
        if all.are_apart() {
            findings.extend(all.clash(Kind::SharedMigDevice, place, "a GPU in separate MIG instances", config, now));
        }
        if let Some(domain) = state.fabric_domain.clone() {
            fabrics.entry(domain).or_default().extend(all.0.iter().map(|&(_, tenant)| (&state.device.uuid, tenant)));
        }
    }
    // A VM with a GPU of its own has a kernel and a driver of its own.
    let on_host =
        Neighbours(look.devices().filter(|state| !state.facts.is_passed_through()).flat_map(tenants).collect());
    findings.extend(on_host.clash(Kind::SharedHost, look.place(None), "the host's kernel", config, now));
    for (domain, members) in fabrics {
        let (members, shared) = (Neighbours(members), format!("the NVLink domain {domain}"));
        let finding = members.clash(Kind::SharedFabric, look.place(None), &shared, config, now);
        findings.extend(finding.filter(|_| members.are_apart()).map(|finding| finding.with("fabric_domain", domain)));
    }
    findings
}
