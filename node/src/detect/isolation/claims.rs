//! Finds workloads that get less than they were promised, or do not use what they were granted as it was granted.

use std::collections::BTreeMap;

use gpuledger_model::finding::{Finding, Kind};
use gpuledger_model::tenant::Guarantee;
use gpuledger_model::text::join_with_and;
use gpuledger_model::units::{MIB, Parts};
use gpuledger_model::usage::record::{Owner, Sharing};
use gpuledger_model::workload::Workload;

use super::NodeContext;
use crate::attribute::claims::covers;
use crate::attribute::inventory::DeviceState;
use crate::attribute::{OVERHEAD_BYTES, Share};
use crate::detect::Condition;
use crate::input::view::Grant;

/// The most entries in a list of a finding's details.
const MAX_LISTED: usize = 16;

/// Returns the findings for broken guarantees, for use without a claim, and for memory beyond a fraction.
pub(super) fn breaches(context: &NodeContext) -> Vec<Finding> {
    let mut findings = Vec::new();
    for state in context.devices() {
        for (share, owner) in state.holders() {
            findings.extend(broken_guarantee(context, state, share, owner));
            findings.extend(unclaimed_use(context, state, share, owner));
            findings.extend(memory_over_fraction(context, state, share, owner));
        }
    }
    findings
}

fn broken_guarantee(context: &NodeContext, state: &DeviceState, share: &Share, owner: &Owner) -> Option<Finding> {
    let policy = context.config.tenants.policy(&owner.tenant.as_ref()?.name)?;
    if policy.guarantee != Guarantee::Hard {
        return None;
    }
    let is_fraction = share.declared.is_some_and(|(compute, memory)| compute.max(memory) < 1.0);
    let soft_sharing = match share.holder.sharing()? {
        Sharing::Mps => "MPS",
        Sharing::TimeSlice if is_fraction => "a fraction of a GPU",
        Sharing::TimeSlice => "a time-sliced GPU",
        _ => return None,
    };
    let predicate = format!("has a hard guarantee, and runs on {soft_sharing}");
    Some(
        context
            .workload_finding(Kind::GuaranteeBroken, Some(state), owner, &predicate)
            .with("sharing", share.holder.sharing()),
    )
}

fn unclaimed_use(context: &NodeContext, state: &DeviceState, share: &Share, owner: &Owner) -> Option<Finding> {
    if !share.unclaimed {
        return None;
    }
    let claimed = claimed_slices(context, &owner.workload);
    let mut predicate = "uses a GPU that it has no claim on".to_owned();
    if !claimed.is_empty() {
        predicate += &format!(", and is also billed for its claim on {}", join_with_and(&claimed));
    }
    let pids: Vec<u32> =
        share.processes.iter().map(|process| process.pid).filter(|&pid| pid > 0).take(MAX_LISTED).collect();
    let finding = context.workload_finding(Kind::UnclaimedUse, Some(state), owner, &predicate);
    Some(finding.with("claimed", claimed).with("pids", pids).with("memory_bytes", share.memory_bytes))
}

fn memory_over_fraction(context: &NodeContext, state: &DeviceState, share: &Share, owner: &Owner) -> Option<Finding> {
    let ratio = share.declared.map(|(_, memory)| memory).filter(|&ratio| 0.0 < ratio && ratio < 1.0)?;
    let allowed = (ratio * share.capacity_bytes? as f64).round() as u64;
    let used = share.memory_bytes?;
    // A CUDA context takes memory that no limit counts.
    if used <= allowed + OVERHEAD_BYTES {
        return None;
    }
    let predicate = format!("uses {} MiB of GPU memory, and its fraction is {} MiB", used / MIB, allowed / MIB);
    let finding = context.workload_finding(Kind::MemoryOverFraction, Some(state), owner, &predicate);
    Some(finding.with("memory_bytes", used).with("fraction_bytes", allowed))
}

/// Returns the slices that a workload has a claim on. Each is a GPU's UUID, followed under MIG by the instance's id.
fn claimed_slices(context: &NodeContext, workload: &Workload) -> Vec<String> {
    let mut slices = Vec::new();
    for state in context.devices() {
        for (share, owner) in state.holders() {
            if share.declared.is_some() && covers(&owner.workload, workload) {
                slices.push(format!("{} {}", state.device.uuid, share.slice.id).trim_end().to_owned());
            }
        }
    }
    slices.dedup();
    slices.truncate(MAX_LISTED);
    slices
}

/// Returns one finding for each workload that has any of these `grants`, which cannot be found on the node.
pub(super) fn unplaced(context: &NodeContext, grants: &[&Grant]) -> Vec<Finding> {
    // While no GPU is being read, the fault is the driver's and not the claims'.
    if context.devices().next().is_none() {
        return Vec::new();
    }
    let mut by_workload: BTreeMap<&Workload, Vec<String>> = BTreeMap::new();
    for grant in grants {
        by_workload.entry(&grant.workload).or_default().push(grant.to_string());
    }
    let finding = |(workload, mut claims): (&Workload, Vec<String>)| {
        let tenant = context.config.tenants.name_on_node(&context.config.cluster, workload, context.now.wall);
        let owner = Owner { workload: workload.clone(), tenant };
        let predicate = format!("was granted {}, which cannot be found on its node", claims[0]);
        claims.truncate(MAX_LISTED);
        context.workload_finding(Kind::UnplacedClaim, None, &owner, &predicate).with("claims", claims)
    };
    by_workload.into_iter().map(finding).collect()
}

/// Returns a condition for each claim that is held but inactive.
pub(super) fn inactive(context: &NodeContext) -> Vec<Condition> {
    let limit = context.config.findings.idle_after;
    let wait_ms = limit.as_millis() as i64;
    let mut conditions = Vec::new();
    for state in context.devices() {
        for (share, owner) in state.holders() {
            let Some(rest) = state.inactivity.get(&(share.slice.id.clone(), owner.workload.id.clone())) else {
                continue;
            };
            // A workload that has never been seen active keeps its finding over a restart of the exporter.
            if !rest.ever_active || state.read_at_ms - rest.since_ms >= wait_ms {
                let predicate =
                    format!("has held a GPU for over {} without using it", humantime::format_duration(limit));
                let finding = context
                    .workload_finding(Kind::IdleClaim, Some(state), owner, &predicate)
                    .with("held_gpus", share.parts.0 as f64 / Parts::DEVICE.0 as f64);
                conditions.push(Condition {
                    finding: Finding { start: context.wall_time(rest.since_ms), ..finding },
                    wait_ms,
                });
            }
        }
    }
    conditions
}
