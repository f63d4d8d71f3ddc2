//! The record of an action, and the finding that carries it to metrics, alerts and the ledger.

use gpuledger_model::finding::control::{Action, CapMechanism, Outcome, Stage, Step, UNCAPPED};
use gpuledger_model::finding::{Finding, FindingLocation, Kind, Severity};
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::{Timestamp, rfc3339};
use gpuledger_model::wire::Origin;
use serde::{Deserialize, Serialize};

use super::CapKey;

/// One change of a cap, with its GPU and its times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActionRecord {
    pub gpu_uuid: GpuUuid,
    #[serde(with = "rfc3339")]
    pub start: Timestamp,
    #[serde(with = "rfc3339::optional")]
    pub end: Option<Timestamp>,
    #[serde(flatten)]
    pub action: Action,
}

/// As much of a cap as is needed to show it, and to record its end after a crash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CapSummary {
    pub key: CapKey,
    pub percent: u32,
    pub dry_run: bool,
    /// Whether the cap is a share of the time, which the shim enforces, rather than an MPS limit.
    #[serde(default)]
    pub is_paced: bool,
    /// The change that is under way.
    pub open: Option<ActionRecord>,
}

impl ActionRecord {
    pub(super) fn new(
        key: &CapKey,
        step: Step,
        [from, to]: [u32; 2],
        reason: String,
        start: Timestamp,
    ) -> ActionRecord {
        let action = Action {
            step,
            tenant: key.tenant.clone(),
            slice: key.slice_id.slice.to_string(),
            from_percent: from,
            to_percent: to,
            memory_mib: None,
            mechanism: None,
            stage: Stage::Desired,
            outcome: None,
            reason,
            restarts: 0,
            remark: None,
            victim: None,
            slowdown_before: None,
            slowdown_after: None,
            dry_run: false,
            job: None,
        };
        ActionRecord { gpu_uuid: key.slice_id.gpu.clone(), start, end: None, action }
    }

    pub(super) fn ended(mut self, now: Timestamp, outcome: Outcome) -> ActionRecord {
        self.end = Some(now.max(self.start));
        self.action.outcome = Some(if self.action.dry_run { Outcome::DryRun } else { outcome });
        self
    }

    /// Returns the `throttle` finding for this action.
    pub fn finding(&self, origin: &Origin) -> Finding {
        let ActionRecord { gpu_uuid, start, end, action } = self;
        let location = FindingLocation {
            cluster: Some(&origin.cluster),
            node: Some(&origin.node),
            gpu_uuid: Some(gpu_uuid.as_str()),
        };
        let mut subject = format!("{} {} {} {}", action.slice, action.step, start.0, action.tenant);
        if let Some(job) = &action.job {
            subject += &format!(" {} {} {:?}", job.workload, action.to_percent, action.memory_mib);
        }
        let finding = Finding::new(Kind::Throttle, location, &subject, action.summary(), *start);
        Finding {
            severity: if action.dry_run || action.job.is_some() { Severity::Low } else { finding.severity },
            tenants: [action.tenant.clone()].into(),
            workload: action.job.as_ref().map(|job| job.workload.clone()),
            action: Some(action.clone().into()),
            end: *end,
            simulated: origin.simulated,
            ..finding
        }
    }
}

impl CapSummary {
    /// Returns the ended records of a cap that is removed at once. The clients that started under an MPS limit
    /// keep it.
    pub fn close(self, now: Timestamp, outcome: Outcome, reason: &str) -> impl Iterator<Item = ActionRecord> {
        let mut release = ActionRecord::new(&self.key, Step::Release, [self.percent, UNCAPPED], reason.to_owned(), now);
        release.action.stage = if self.is_paced { Stage::Applied } else { Stage::Pending };
        release.action.mechanism = self.is_paced.then_some(CapMechanism::Pacing);
        let release = (self.percent < UNCAPPED && !self.dry_run).then_some(release);
        self.open.into_iter().chain(release).map(move |record| record.ended(now, outcome))
    }
}
