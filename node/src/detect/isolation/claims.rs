//! Workloads that have other than what they were promised, or use other than what they were granted.

use std::collections::BTreeMap;
use std::time::Duration;

use gpuledger_model::finding::{Finding, Kind};
use gpuledger_model::tenant::Guarantee;
use gpuledger_model::text::in_words;
use gpuledger_model::units::{MIB, Parts};
use gpuledger_model::usage::record::{Owner, Sharing};
use gpuledger_model::workload::Workload;

use super::Look;
use crate::attribute::OVERHEAD_BYTES;
use crate::attribute::claims::covers;
use crate::detect::Condition;
use crate::input::view::Grant;

/// The most entries in a list of a finding's details.
const MAX_LISTED: usize = 16;

pub(super) fn breaches(look: &Look) -> Vec<Finding> {
    let mut findings = Vec::new();
    for state in look.devices() {
        for (share, owner) in state.holders() {
            let about = |kind, predicate: &str| look.about(kind, Some(state), owner, predicate);
            let policy = owner.tenant.as_ref().and_then(|tenant| look.config.tenants.policy(&tenant.name));
            let fraction = share.declared.is_some_and(|(compute, memory)| compute.max(memory) < 1.0);
            let soft = match share.holder.sharing() {
                Some(Sharing::Mps) => Some("MPS"),
                Some(Sharing::TimeSlice) if fraction => Some("a fraction of a GPU"),
                Some(Sharing::TimeSlice) => Some("a time-sliced GPU"),
                _ => None,
            };
            if let Some(soft) = soft.filter(|_| policy.is_some_and(|policy| policy.guarantee == Guarantee::Hard)) {
                let finding = about(Kind::GuaranteeBroken, &format!("has a hard guarantee, and runs on {soft}"));
                findings.push(finding.with("sharing", share.holder.sharing()));
            }
            if share.unclaimed {
                let claimed = claimed_slices(look, &owner.workload);
                let mut predicate = "uses a GPU that it has no claim on".to_owned();
                if !claimed.is_empty() {
                    predicate += &format!(", and is also billed for its claim on {}", in_words(&claimed));
                }
                let finding = about(Kind::UnclaimedUse, &predicate).with("claimed", claimed);
                let pids: Vec<u32> =
                    share.processes.iter().map(|id| id.pid).filter(|&pid| pid > 0).take(MAX_LISTED).collect();
                findings.push(finding.with("pids", pids).with("memory_bytes", share.memory_bytes));
            }
            let ratio = share.declared.map(|(_, memory)| memory).filter(|&ratio| 0.0 < ratio && ratio < 1.0);
            let allowed = ratio.zip(share.capacity_bytes).map(|(ratio, bytes)| (ratio * bytes as f64).round() as u64);
            // A CUDA context takes memory that no limit counts.
            if let Some((used, allowed)) =
                share.memory_bytes.zip(allowed).filter(|(used, own)| *used > own + OVERHEAD_BYTES)
            {
                let predicate =
                    format!("uses {} MiB of GPU memory, and its fraction is {} MiB", used / MIB, allowed / MIB);
                let finding = about(Kind::MemoryOverFraction, &predicate);
                findings.push(finding.with("memory_bytes", used).with("fraction_bytes", allowed));
            }
        }
    }
    findings
}

/// Each is a GPU's UUID, followed under MIG by the instance's id.
fn claimed_slices(look: &Look, runner: &Workload) -> Vec<String> {
    let mut slices = Vec::new();
    for state in look.devices() {
        for (share, owner) in state.holders() {
            if share.declared.is_some() && covers(&owner.workload, runner) {
                slices.push(format!("{} {}", state.device.uuid, share.slice.id).trim_end().to_owned());
            }
        }
    }
    slices.dedup();
    slices.truncate(MAX_LISTED);
    slices
}

/// One finding for each workload that has any of these `grants`.
pub(super) fn unplaced(look: &Look, grants: &[&Grant]) -> Vec<Finding> {
    // While no GPU is being read, the fault is the driver's and not the claims'.
    if look.devices().next().is_none() {
        return Vec::new();
    }
    let mut by_workload: BTreeMap<&Workload, Vec<String>> = BTreeMap::new();
    for grant in grants {
        by_workload.entry(&grant.workload).or_default().push(grant.to_string());
    }
    let finding = |(workload, mut claims): (&Workload, Vec<String>)| {
        let tenant = look.config.tenants.name_on_node(&look.config.cluster, workload, look.now.wall);
        let owner = Owner { workload: workload.clone(), tenant };
        let predicate = format!("was granted {}, which cannot be found on its node", claims[0]);
        claims.truncate(MAX_LISTED);
        look.about(Kind::UnplacedClaim, None, &owner, &predicate).with("claims", claims)
    };
    by_workload.into_iter().map(finding).collect()
}

pub(super) fn idle(look: &Look) -> Vec<Condition> {
    let limit: Duration = look.config.findings.idle_after;
    let (wait_ms, mut conditions) = (limit.as_millis() as i64, Vec::new());
    for state in look.devices() {
        for (share, owner) in state.holders() {
            let Some(rest) = state.rests.get(&(share.slice.id.clone(), owner.workload.id.clone())) else { continue };
            // One that has never been seen active keeps its finding over a restart of the exporter.
            if !rest.ever_active || state.read_at_ms - rest.since_ms >= wait_ms {
                let predicate =
                    format!("has held a GPU for over {} without using it", humantime::format_duration(limit));
                let finding = look
                    .about(Kind::IdleClaim, Some(state), owner, &predicate)
                    .with("held_gpus", share.parts.0 as f64 / Parts::DEVICE.0 as f64);
                conditions.push(Condition { finding: Finding { start: look.time(rest.since_ms), ..finding }, wait_ms });
            }
        }
    }
    conditions
}
