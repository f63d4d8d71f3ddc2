//! What a tenant may know of a finding.
//!
//! A finding about a shared GPU names the neighbours and gives their figures. A tenant's view of it is therefore built
//! up from an empty finding, by copying only what is the tenant's own. A new field of a finding reaches no tenant until
//! it is copied here.

use gpuledger_model::finding::contention::{Evidence, Impact};
use gpuledger_model::finding::{Finding, FindingLocation, Kind};
use gpuledger_model::ids::Digest;
use gpuledger_model::tenant::TenantRules;
use serde::Deserialize;

/// The details that a victim may see, because they are figures of its own progress.
const VICTIM_DETAILS: [&str; 8] = [
    "baseline",
    "baseline_latency_seconds",
    "baseline_seconds_per_unit",
    "latency_seconds",
    "peak_slowdown",
    "requests_per_second",
    "seconds_per_unit",
    "slowdown_at_least",
];

/// The detail that holds the evidence in an aggressor's view of an episode, since that view has no `impact`.
const EVIDENCE_DETAIL: &str = "evidence";

/// Returns the strength of an episode's evidence, from the whole finding or from any tenant's view of it.
pub fn evidence_of(finding: &Finding) -> Option<Evidence> {
    match &finding.impact {
        Some(impact) => Some(impact.evidence),
        None => Evidence::deserialize(finding.details.get(EVIDENCE_DETAIL)?).ok(),
    }
}

/// Whether the text and the figures of this kind of finding concern only the tenant that it names.
fn concerns_one_tenant(kind: Kind) -> bool {
    matches!(
        kind,
        Kind::SplitFabric
            | Kind::SplitNuma
            | Kind::UnclaimedUse
            | Kind::MemoryOverFraction
            | Kind::IdleClaim
            | Kind::OverQuota
            | Kind::OverBudget
            | Kind::BudgetThreshold
            | Kind::BudgetForecast
            | Kind::GrantSpent
            | Kind::GrantThreshold
    )
}

/// Returns a finding as the tenant `viewer` may see it, or the whole finding if there is no such restriction.
///
/// The view's id is hashed with `salt`, which the viewer must not know. It could otherwise test guesses of a
/// neighbour's name against the id.
pub fn as_seen_by(viewer: Option<&str>, salt: &str, finding: &Finding, rules: &TenantRules) -> Finding {
    let Some(viewer) = viewer else {
        return finding.clone();
    };
    let is_visible = |tenant: &String| rules.is_under(tenant, viewer, finding.start);
    let id = Digest::sha256(format!("{salt} {}", finding.id).as_bytes()).to_string()[..16].to_owned();

    let kind = finding.kind.parse::<Kind>().ok();
    if kind.is_some_and(concerns_one_tenant) && finding.tenants.iter().all(is_visible) {
        return Finding { id, accepted: None, ..finding.clone() };
    }

    let tenants = finding.tenants.iter().filter(|tenant| is_visible(tenant)).cloned().collect();
    let mut view = Finding { id, tenants, ..bare_view(finding) };

    if let Some(action) = &finding.action
        && is_visible(&action.tenant)
    {
        let action = action.without_neighbours();
        view.summary = action.summary();
        view.workload = action.job.as_ref().map(|job| job.workload.clone());
        view.action = Some(action.into());
    }

    match &finding.impact {
        Some(impact) if is_visible(&impact.victim) => victim_view(view, finding, impact),
        Some(impact) if impact.aggressor.as_ref().is_some_and(is_visible) => aggressor_view(view, impact),
        _ => view,
    }
}

/// Copies what every tenant that a finding concerns may know: its kind, severity, place and times.
fn bare_view(finding: &Finding) -> Finding {
    let location = FindingLocation {
        cluster: finding.cluster.as_deref(),
        node: finding.node.as_deref(),
        gpu_uuid: finding.gpu_uuid.as_deref(),
    };
    let summary = format!("A finding of the kind {} concerns your workloads.", finding.kind);
    Finding {
        kind: finding.kind.clone(),
        severity: finding.severity,
        advice: "Ask the fleet's operators, who have the whole finding.".to_owned(),
        end: finding.end,
        simulated: finding.simulated,
        ..Finding::new(Kind::Contention, location, "", summary, finding.start)
    }
}

/// Tells a victim how much it was slowed, but not by whom.
fn victim_view(mut view: Finding, finding: &Finding, impact: &Impact) -> Finding {
    let workload = finding.workload.clone().unwrap_or_default();
    let effect = match impact.slowdown {
        Some(slowdown) => format!("is slowed {slowdown:.2}×"),
        None => "may be slowed".to_owned(),
    };
    let is_contention = finding.kind.parse::<Kind>().ok() == Some(Kind::Contention);
    let cause = if is_contention { "by another workload on its GPU" } else { "by no neighbour" };

    view.summary = format!("Tenant {}: {workload} {effect} {cause} (resource: {}).", impact.victim, impact.resource);
    view.workload = Some(workload);
    view.impact = Some(Impact { aggressor: None, aggressor_workload: None, ..impact.clone() });

    let details = finding.details.iter().filter(|(name, _)| VICTIM_DETAILS.contains(&name.as_str()));
    view.details = details.map(|(name, value)| (name.clone(), value.clone())).collect();
    view
}

/// Tells an aggressor which of its workloads is the cause and how strong the evidence is, but nothing of the victim.
fn aggressor_view(mut view: Finding, impact: &Impact) -> Finding {
    if let Impact { aggressor: Some(tenant), aggressor_workload: Some(workload), resource, .. } = impact {
        let effect = if impact.slowdown.is_some() { "slows" } else { "may crowd" };
        view.summary =
            format!("Tenant {tenant}: {workload} {effect} another workload on its GPU (resource: {resource}).");
        view.workload = Some(workload.clone());
    }
    view.with(EVIDENCE_DETAIL, impact.evidence)
}
