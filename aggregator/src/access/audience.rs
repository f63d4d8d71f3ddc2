//! What a tenant may know of a finding. It is built up from what is the tenant's own, so a new key
//! of a finding reaches no tenant until it is named here.

use gpuledger_model::finding::contention::{Evidence, Harm};
use gpuledger_model::finding::{Finding, Kind, Place};
use gpuledger_model::ids::Digest;
use gpuledger_model::tenant::TenantRules;
use serde::Deserialize;

/// A victim's details that are figures of its own progress.
const OWN_DETAILS: [&str; 8] = [
    "baseline",
    "baseline_latency_seconds",
    "baseline_seconds_per_unit",
    "latency_seconds",
    "peak_slowdown",
    "requests_per_second",
    "seconds_per_unit",
    "slowdown_at_least",
];

/// In an aggressor's view of an episode, which has no harm.
const EVIDENCE_DETAIL: &str = "evidence";

/// What an episode rests on, in the whole finding or in any tenant's view of it.
pub fn evidence_of(finding: &Finding) -> Option<Evidence> {
    match &finding.harm {
        Some(harm) => Some(harm.evidence),
        None => Evidence::deserialize(finding.details.get(EVIDENCE_DETAIL)?).ok(),
    }
}

/// Their words and figures are of one tenant alone.
fn is_of_one_tenant(kind: Kind) -> bool {
    use Kind::*;
    matches!(
        kind,
        SplitFabric
            | SplitNuma
            | UnclaimedUse
            | MemoryOverFraction
            | IdleClaim
            | OverQuota
            | OverBudget
            | BudgetForecast
    )
}

/// With no `owner` it is whole. `salt` is kept from the owner, who could else guess a neighbour's name from the id.
pub fn as_seen_by(owner: Option<&str>, salt: &str, finding: &Finding, rules: &TenantRules) -> Finding {
    let Some(owner) = owner else { return finding.clone() };
    let is_own = |tenant: &String| rules.is_under(tenant, owner);
    let id = Digest::of(format!("{salt} {}", finding.id).as_bytes()).to_string()[..16].to_owned();
    let kind = finding.kind.parse::<Kind>().ok();
    if kind.is_some_and(is_of_one_tenant) && finding.tenants.iter().all(is_own) {
        return Finding { id, accepted: None, ..finding.clone() };
    }
    let Finding { cluster, node, gpu_uuid, .. } = finding;
    let place = Place { cluster: cluster.as_deref(), node: node.as_deref(), gpu_uuid: gpu_uuid.as_deref() };
    let summary = format!("A finding of the kind {} concerns your workloads.", finding.kind);
    let mut seen = Finding {
        id,
        kind: finding.kind.clone(),
        severity: finding.severity,
        tenants: finding.tenants.iter().filter(|name| is_own(name)).cloned().collect(),
        advice: "Ask the fleet's operators, who have the whole finding.".to_owned(),
        end: finding.end,
        simulated: finding.simulated,
        ..Finding::new(Kind::Contention, place, "", summary, finding.start)
    };
    if let Some(action) = finding.action.as_ref().filter(|own| is_own(&own.tenant)) {
        let action = action.without_neighbours();
        (seen.summary, seen.action) = (action.summary(), Some(action.into()));
    }
    match &finding.harm {
        Some(harm) if is_own(&harm.victim) => {
            let (who, slowdown) = (finding.workload.clone().unwrap_or_default(), harm.slowdown);
            let how = slowdown.map_or("may be slowed".to_owned(), |own| format!("is slowed {own:.2}×"));
            let cause =
                if kind == Some(Kind::Contention) { "by another workload on its GPU" } else { "by no neighbour" };
            seen.summary = format!("Tenant {}: {who} {how} {cause} (resource: {}).", harm.victim, harm.resource);
            seen.workload = Some(who);
            seen.harm = Some(Harm { aggressor: None, aggressor_workload: None, ..harm.clone() });
            let own = finding.details.iter().filter(|own| OWN_DETAILS.contains(&own.0.as_str()));
            seen.details = own.map(|(name, value)| (name.clone(), value.clone())).collect();
        }
        Some(Harm { aggressor: Some(tenant), aggressor_workload: Some(workload), resource, slowdown, .. })
            if is_own(tenant) =>
        {
            let does = if slowdown.is_some() { "slows" } else { "may crowd" };
            seen.summary =
                format!("Tenant {tenant}: {workload} {does} another workload on its GPU (resource: {resource}).");
            seen.workload = Some(workload.clone());
        }
        _ => {}
    }
    // The harm is the victim's, but its aggressor may know whether it was measured.
    if let Some(harm) = &finding.harm
        && seen.harm.is_none()
        && harm.aggressor.as_ref().is_some_and(is_own)
    {
        seen = seen.with(EVIDENCE_DETAIL, harm.evidence);
    }
    seen
}
