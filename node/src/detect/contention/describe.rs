//! Puts an episode into a finding's words and figures.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::finding::contention::{Evidence, Harm, Resource};
use gpuledger_model::finding::{Finding, Kind, Place};
use gpuledger_model::text::in_words;
use gpuledger_model::time::{HOUR_MS, Timestamp};
use gpuledger_model::usage::record::Owner;

use super::episode::{Episode, Verdict};
use super::window::{Counters, Resident};

fn words(resource: Resource) -> (&'static str, &'static str) {
    match resource {
        Resource::Sm => ("the SMs", "Cap the aggressor's share of the SMs, or give the victim a MIG instance."),
        Resource::GpuTime => {
            ("the GPU's time", "Move one workload, or give each a MIG instance: time-slicing has no limits.")
        }
        Resource::MemoryBandwidth => (
            "memory bandwidth",
            "Give each workload a MIG GPU instance of its own: MPS limits do not divide bandwidth.",
        ),
        Resource::MemoryCapacity => {
            ("memory", "Cap the growing workload's memory, or move it, before an allocation fails.")
        }
        Resource::Pcie => {
            ("the PCIe link", "Move one of the workloads that transfer much to another GPU: MIG shares the link.")
        }
        Resource::Nvlink => ("NVLink", "Move one of the workloads that transfer much to another GPU."),
        Resource::Power => {
            ("the board's power", "Raise the power limit, or move a workload: all MIG instances have one clock.")
        }
        Resource::Thermal => {
            ("the board's cooling", "Improve the cooling, or move a workload: all MIG instances have one clock.")
        }
        Resource::Cpu => ("CPU", ""),
        Resource::Io => ("storage", ""),
        Resource::Unknown => ("something that no counter shows", Kind::Contention.grade().1),
    }
}

fn rounded(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

fn figures(counters: &Counters) -> BTreeMap<&'static str, f64> {
    counters.named().map(|(name, value)| (name, rounded(value))).collect()
}

fn tenant(owner: &Owner) -> Option<String> {
    owner.tenant.as_ref().map(|tenant| tenant.name.clone())
}

fn predicate(verdict: &Verdict, slowdown: Option<f64>, suspects: &BTreeSet<String>) -> String {
    let (what, slower) = (words(verdict.resource).0, slowdown.map(|own| format!("is slowed {own:.2}×")));
    let who = match verdict.aggressor.as_ref().and_then(|owner| Some((tenant(owner)?, &owner.workload))) {
        Some((name, workload)) => format!("tenant {name} ({workload})"),
        None if suspects.is_empty() => "a neighbour that has no known tenant".to_owned(),
        None => format!("a neighbour (beside it: {})", in_words(suspects)),
    };
    match (verdict.kind, verdict.evidence, slower) {
        (Kind::StarvedInput, _, Some(slower)) => format!("{slower} while it waits for {what}"),
        (Kind::StarvedInput, ..) => format!("waits for {what} while its GPU has time to spare"),
        (Kind::CoolingFault, _, slower) => {
            format!("{} on a GPU that overheats below its power limit", slower.as_deref().unwrap_or("runs"))
        }
        _ if verdict.resource == Resource::MemoryCapacity => format!("may run out of memory, which {who} is filling"),
        (_, Evidence::Confirmed, Some(slower)) => {
            format!("{slower} by {who}, through {what}, and recovered when that stopped")
        }
        (_, _, Some(slower)) => format!("{slower} by {who}, through {what}"),
        (_, Evidence::Suspected, _) => format!("may be slowed by {who}, through {what}; that is not measured"),
        _ => format!("shares {what}, under heavy load, with {who}; no harm is known"),
    }
}

/// `date` turns an uptime into a time. One that has `ended` gives its mean slowdown, and any other its present one.
pub fn finding(
    resident: &Resident,
    episode: &Episode,
    ended: bool,
    place: Place,
    date: impl Fn(i64) -> Timestamp,
) -> Finding {
    let (verdict, workload) = (&episode.verdict, &resident.owner.workload);
    let (victim, aggressor) = (tenant(&resident.owner).unwrap_or_default(), verdict.aggressor.as_deref());
    let suspects: BTreeSet<String> = verdict.suspects.iter().filter_map(|owner| tenant(owner)).collect();
    let slowdown = if ended { episode.mean_slowdown() } else { verdict.slowdown }.map(rounded);
    let summary = format!("Tenant {victim}: {workload} {}.", predicate(verdict, slowdown, &suspects));
    let (kind, of_memory) = (<&str>::from(workload.kind), verdict.resource == Resource::MemoryCapacity);
    let subject = format!("{kind} {} {} {of_memory}", workload.id, resident.seat.slice.id);
    let mut finding = Finding::new(verdict.kind, place, &subject, summary, date(episode.start_ms))
        .with("baseline", verdict.baseline)
        .with("suspects", suspects)
        .with("peak_slowdown", episode.peak_slowdown.map(rounded))
        .with("counters", figures(&verdict.now))
        .with("counters_before", verdict.before.as_ref().map(figures));
    finding.details.extend(verdict.figures.iter().map(|&(name, value)| (name.to_owned(), rounded(value).into())));
    if verdict.kind == Kind::Contention {
        let unmeasured = verdict.evidence < Evidence::Measured && !of_memory && resident.pace.is_none();
        let advice = if unmeasured {
            "Have the workload report its progress, which shows whether it is harmed."
        } else {
            words(verdict.resource).1
        };
        (finding.severity, finding.advice) = (verdict.evidence.severity(), advice.to_owned());
    }
    Finding {
        tenants: [victim.clone()].into_iter().chain(aggressor.and_then(tenant)).collect(),
        workload: Some(workload.to_string()),
        end: ended.then(|| date(episode.held_ms)),
        harm: Some(Harm {
            victim,
            aggressor: aggressor.and_then(tenant),
            aggressor_workload: aggressor.map(|owner| owner.workload.to_string()),
            resource: verdict.resource,
            evidence: verdict.evidence,
            slowdown,
            lost_gpu_hours: slowdown.map(|_| rounded(episode.lost_gpu_ms / HOUR_MS as f64)),
            lost_cost: None,
            currency: None,
            seat: resident.seat.clone(),
        }),
        ..finding
    }
}
