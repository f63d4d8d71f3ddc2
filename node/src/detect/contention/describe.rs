//! Puts an episode into a finding's words and figures.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::finding::contention::{Evidence, Impact, Resource};
use gpuledger_model::finding::{Finding, FindingLocation, Kind};
use gpuledger_model::text::join_with_and;
use gpuledger_model::time::{HOUR_MS, Timestamp};
use gpuledger_model::usage::record::Owner;

use super::episode::{Episode, Verdict};
use super::window::{Counters, Resident};

/// Returns what a finding's summary calls the resource.
fn resource_name(resource: Resource) -> &'static str {
    match resource {
        Resource::Sm => "the SMs",
        Resource::GpuTime => "the GPU's time",
        Resource::MemoryBandwidth => "memory bandwidth",
        Resource::MemoryCapacity => "memory",
        Resource::Pcie => "the PCIe link",
        Resource::Nvlink => "NVLink",
        Resource::Power => "the board's power",
        Resource::Thermal => "the board's cooling",
        Resource::Cpu => "CPU",
        Resource::Io => "storage",
        Resource::Unknown => "something that no counter shows",
    }
}

/// Returns what an operator can do about contention for the resource.
fn advice(resource: Resource) -> &'static str {
    match resource {
        Resource::Sm => "Cap the aggressor's share of the SMs, or give the victim a MIG instance.",
        Resource::GpuTime => "Pace the aggressor through the shim, move one workload, or give each a MIG instance.",
        Resource::MemoryBandwidth => {
            "Pace the aggressor through the shim, or give each workload a MIG GPU instance of its own: MPS limits do \
             not divide bandwidth."
        }
        Resource::MemoryCapacity => "Cap the growing workload's memory, or move it, before an allocation fails.",
        Resource::Pcie => {
            "Move one of the workloads that transfer a lot of data to another GPU: MIG instances share the link."
        }
        Resource::Nvlink => "Move one of the workloads that transfer a lot of data to another GPU.",
        Resource::Power => "Raise the power limit, or move a workload: all MIG instances share one clock.",
        Resource::Thermal => "Improve the cooling, or move a workload: all MIG instances share one clock.",
        // These belong to `starved_input` findings, which have their own advice.
        Resource::Cpu | Resource::Io => "",
        Resource::Unknown => Kind::Contention.advice(),
    }
}

/// Rounds to four significant digits.
fn rounded(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

fn figures(counters: &Counters) -> BTreeMap<&'static str, f64> {
    counters.named().map(|(name, value)| (name, rounded(value))).collect()
}

fn tenant(owner: &Owner) -> Option<String> {
    owner.tenant.as_ref().map(|tenant| tenant.name.clone())
}

/// Returns the rest of the summary, whose subject is the victim's workload.
fn predicate(verdict: &Verdict, slowdown: Option<f64>, suspects: &BTreeSet<String>) -> String {
    let what = resource_name(verdict.resource);
    let slower = slowdown.map(|factor| format!("is slowed {factor:.2}×"));
    let who = match verdict.aggressor.as_ref().and_then(|owner| Some((tenant(owner)?, &owner.workload))) {
        Some((name, workload)) => format!("tenant {name} ({workload})"),
        None if suspects.is_empty() => "a neighbour that has no known tenant".to_owned(),
        None => format!("a neighbour (it runs beside {})", join_with_and(suspects)),
    };
    match (verdict.kind, verdict.evidence, slower) {
        (Kind::StarvedInput, _, Some(slower)) => format!("{slower} while it waits for {what}"),
        (Kind::StarvedInput, ..) => format!("waits for {what} while its GPU has time to spare"),
        (Kind::CoolingFault, _, slower) => {
            format!("{} on a GPU that overheats below its power limit", slower.as_deref().unwrap_or("runs"))
        }
        _ if verdict.resource == Resource::MemoryCapacity => format!("may run out of memory, which {who} is filling"),
        (_, Evidence::Confirmed, Some(slower)) if verdict.is_from_launches => {
            format!("{slower} by {who}, through {what}, and speeds up whenever that neighbour is held")
        }
        (_, Evidence::Confirmed, Some(slower)) => {
            format!("{slower} by {who}, through {what}, and recovered when that neighbour stopped")
        }
        (_, _, Some(slower)) => format!("{slower} by {who}, through {what}"),
        (_, Evidence::Suspected, _) => {
            format!("may be slowed by {who}, through {what}, but that has not been measured")
        }
        _ => format!("shares {what} with {who} under heavy load, but no slowdown is known"),
    }
}

/// Returns the finding for an episode. One that has `ended` gives its mean slowdown, and an open one its present
/// slowdown. `wall_time` turns an uptime into a time.
pub fn finding(
    resident: &Resident,
    episode: &Episode,
    ended: bool,
    location: FindingLocation,
    wall_time: impl Fn(i64) -> Timestamp,
) -> Finding {
    let verdict = &episode.verdict;
    let workload = &resident.owner.workload;
    let victim = tenant(&resident.owner).unwrap_or_default();
    let aggressor = verdict.aggressor.as_deref();
    let suspects: BTreeSet<String> = verdict.suspects.iter().filter_map(|owner| tenant(owner)).collect();
    let slowdown = if ended { episode.mean_slowdown() } else { verdict.slowdown }.map(rounded);
    let summary = format!("Tenant {victim}: {workload} {}.", predicate(verdict, slowdown, &suspects));

    // A workload can be slowed and short of memory at once, so those two findings need different ids.
    let is_about_memory = verdict.resource == Resource::MemoryCapacity;
    let kind = <&str>::from(workload.kind);
    let subject = format!("{kind} {} {} {is_about_memory}", workload.id, resident.placement.slice.id);

    let mut finding = Finding::new(verdict.kind, location, &subject, summary, wall_time(episode.start_ms))
        .with("baseline", verdict.baseline)
        .with("suspects", suspects)
        .with("peak_slowdown", episode.peak_slowdown.map(rounded))
        .with("counters", figures(&verdict.now))
        .with("counters_before", verdict.before.as_ref().map(figures));
    finding.details.extend(verdict.figures.iter().map(|&(name, value)| (name.to_owned(), rounded(value).into())));

    if verdict.is_from_launches {
        finding = finding.with("measured_by", "launches");
    }
    if verdict.kind == Kind::Contention {
        let needs_reports = verdict.evidence < Evidence::Measured && !is_about_memory && resident.pace.is_none();
        let advice = if needs_reports {
            "Load the shim into the workload, or have it report its progress. Either shows whether it is slowed."
        } else {
            advice(verdict.resource)
        };
        finding.severity = verdict.evidence.severity();
        finding.advice = advice.to_owned();
    }

    Finding {
        tenants: [victim.clone()].into_iter().chain(aggressor.and_then(tenant)).collect(),
        workload: Some(workload.to_string()),
        end: ended.then(|| wall_time(episode.held_ms)),
        impact: Some(Impact {
            victim,
            aggressor: aggressor.and_then(tenant),
            aggressor_workload: aggressor.map(|owner| owner.workload.to_string()),
            resource: verdict.resource,
            evidence: verdict.evidence,
            slowdown,
            lost_gpu_hours: slowdown.map(|_| rounded(episode.lost_gpu_ms / HOUR_MS as f64)),
            lost_cost: None,
            currency: None,
            placement: resident.placement.clone(),
        }),
        ..finding
    }
}
