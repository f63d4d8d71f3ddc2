//! What the controller adds to a contention finding: what it does about the slowdown, and advice where no cap can work.

use gpuledger_model::finding::Finding;
use gpuledger_model::finding::control::Stage;
use gpuledger_model::mig;
use gpuledger_model::units::{MIB, Parts};

use super::gate::SkipReason;
use super::input::{SliceId, SliceState, Slowdown};
use crate::detect::contention::is_shared_by_board;

/// The controller's answer to one measured slowdown.
#[derive(Clone, Debug, PartialEq)]
pub struct ControlNote {
    slice_id: SliceId,
    /// The victim's workload, as a finding names it.
    workload: String,
    /// What is done about the slowdown, or why nothing is.
    pub text: String,
    /// What an operator can do instead, where no cap can work.
    pub advice: Option<String>,
}

impl ControlNote {
    /// `result` is the cap that was decided on, or the reason why there is none.
    pub(super) fn new(slice: &SliceState, slowdown: &Slowdown, result: Result<u32, SkipReason>) -> ControlNote {
        let reason = match result {
            Ok(percent) => SkipReason::UnderWay(percent, Stage::Desired),
            Err(reason) => reason,
        };
        ControlNote {
            slice_id: slice.id.clone(),
            workload: slowdown.victim.workload.to_string(),
            text: reason.to_string(),
            advice: reason
                .rules_out_a_cap()
                .then(|| format!("No cap can fix this: {reason}. {}", remedy(slice, slowdown))),
        }
    }

    /// Adds the note to the finding, if that is the finding that it is about.
    pub fn annotate(&self, finding: &mut Finding) {
        if !self.is_about(finding) {
            return;
        }
        finding.details.insert("control".to_owned(), self.text.clone().into());
        if let Some(advice) = &self.advice {
            finding.advice.clone_from(advice);
        }
    }

    fn is_about(&self, finding: &Finding) -> bool {
        let Some(impact) = &finding.impact else { return false };
        finding.kind == "contention"
            && impact.slowdown.is_some()
            && impact.placement.slice.id == self.slice_id.slice
            && finding.workload.as_ref() == Some(&self.workload)
            && finding.gpu_uuid.as_deref() == Some(self.slice_id.gpu.as_str())
    }
}

/// Returns the smallest MIG profile that has room for the victim's memory and for the SMs that it kept busy.
fn smallest_fitting_profile(slice: &SliceState, slowdown: &Slowdown) -> Option<&'static str> {
    let bytes = slice.member(&slowdown.victim)?.memory_bytes?;
    let used = slowdown.before.and_then(|before| before.sm.or(before.busy))?;
    let &(name, _) = mig::profiles(&slice.model).iter().find(|&&(name, mib)| {
        f64::from(mib) * MIB as f64 >= bytes && mig::weight(&slice.model, name) >= Some(Parts::DEVICE.scaled(used))
    })?;
    Some(name)
}

/// Returns a sentence that says how to separate the two workloads.
fn remedy(slice: &SliceState, slowdown: &Slowdown) -> String {
    let victim = &slowdown.victim.workload;
    let to_move = &slowdown.aggressor.as_ref().unwrap_or(&slowdown.victim).workload;
    if is_shared_by_board(slowdown.resource) {
        return format!("Move {to_move} to another GPU: MIG would not divide this either.");
    }
    if !slice.id.slice.is_empty() {
        return format!("Move {to_move} to another MIG GPU instance, or to another GPU.");
    }
    match smallest_fitting_profile(slice, slowdown) {
        Some(profile) => format!("Give {victim} a MIG instance of {profile}, or move {to_move} to another GPU."),
        None => format!("Move {to_move} to another GPU: no smaller MIG profile is known to fit {victim}."),
    }
}
