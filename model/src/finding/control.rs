//! What the control loop does to a tenant's limits, as nodes report it and the ledger keeps it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use crate::time::{Timestamp, rfc3339};

/// A cap of this many percent limits nothing.
pub const UNCAPPED: u32 = 100;

/// The kind of change that is made to a cap.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, IntoStaticStr, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Step {
    Tighten,
    Relax,
    /// The cap returns to what it was before a step that did not work.
    Undo,
    Release,
    /// A tenant that has just arrived is capped before it has slowed anyone.
    Admit,
    Manual,
    /// This is no change, but a time in which one workload ran under an MPS limit that it got from a cap.
    Limited,
    /// A step that only a newer exporter knows.
    #[serde(other)]
    Other,
}

/// How far a change to a cap has got.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, IntoStaticStr, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    Desired,
    /// A client that starts now gets the cap, but those that are already running do not have it.
    Pending,
    /// The tenant's clients run under the cap.
    Applied,
    /// The victim has been measured under the cap.
    Verified,
    /// A stage that only a newer exporter knows.
    #[serde(other)]
    Other,
}

/// How a change to a cap ended.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, IntoStaticStr, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    /// The victim is back within the target slowdown.
    #[serde(rename = "mended")]
    #[strum(serialize = "mended")]
    Recovered,
    Helped,
    DidNotHelp,
    /// The cap took effect, and there was nothing to measure.
    InForce,
    /// The cap took effect, but the victim reported too little to be measured.
    Unverified,
    /// No client started under the cap in time.
    #[serde(rename = "lapsed")]
    #[strum(serialize = "lapsed")]
    TimedOut,
    /// The tenant or the victim left the slice.
    MovedAway,
    /// The cap's lease was not renewed.
    Expired,
    /// An operator, a new configuration or a shutdown withdrew the cap.
    Withdrawn,
    /// The exporter crashed before the change was over.
    Interrupted,
    DryRun,
    /// An outcome that only a newer exporter knows.
    #[serde(other)]
    Other,
}

/// How a cap reaches a client: through an MPS namespace, an MPS server, the launcher that starts the client, or the
/// CUDA shim inside it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, IntoStaticStr, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CapMechanism {
    Namespace,
    Server,
    Launcher,
    /// The shim holds the running client's launches back. The cap is then a share of the slice's time.
    Pacing,
    /// A mechanism that only a newer exporter knows.
    #[serde(other)]
    Other,
}

/// A workload that runs under an MPS limit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LimitedJob {
    pub workload: String,
    /// Whether its tenant allows restarts.
    pub restartable: bool,
}

/// One change of one tenant's cap on one slice, or one workload's time under an MPS limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Action {
    pub step: Step,
    pub tenant: String,
    /// The slice's id, which is empty for a whole device.
    pub slice: String,
    /// The cap before the change, for all the tenant's clients together. It is in percent of the slice's threads, or
    /// for pacing of its time.
    pub from_percent: u32,
    pub to_percent: u32,
    /// The limit on each client's GPU memory.
    pub memory_mib: Option<u64>,
    #[serde(rename = "way")]
    pub mechanism: Option<CapMechanism>,
    pub stage: Stage,
    /// How the change ended. It is absent until then.
    pub outcome: Option<Outcome>,
    /// Why the change was made. The tenant is shown this, so it says nothing about a neighbour.
    pub reason: String,
    /// How many of the tenant's workloads were restarted for it.
    pub restarts: u32,
    /// What blocked the change, or what a dry run would do next. Only operators see this, the victim and the slowdowns.
    pub remark: Option<String>,
    pub victim: Option<String>,
    pub slowdown_before: Option<f64>,
    pub slowdown_after: Option<f64>,
    pub dry_run: bool,
    /// The workload, for the step `limited`. Both percentages are then the limit of each of its limited clients.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<LimitedJob>,
}

impl Action {
    /// Returns whether the cap is a share of the slice's time, and not of its threads.
    pub fn is_pace(&self) -> bool {
        self.mechanism == Some(CapMechanism::Pacing)
    }

    /// Returns whether the change has reached the tenant's running workloads. A pace always does so at once.
    pub fn is_applied(&self) -> bool {
        !self.dry_run && (self.is_pace() || matches!(self.stage, Stage::Applied | Stage::Verified))
    }

    /// Returns a copy that the capped tenant may see.
    pub fn without_neighbours(&self) -> Action {
        Action { remark: None, victim: None, slowdown_before: None, slowdown_after: None, ..self.clone() }
    }

    /// Returns the change as text, such as "100% to 50%".
    pub fn describe_change(&self) -> String {
        format!("{}% to {}%", self.from_percent, self.to_percent)
    }

    /// Returns the name of the outcome, or of the stage while there is no outcome yet.
    pub fn state(&self) -> &'static str {
        self.outcome.map_or(self.stage.into(), Into::into)
    }

    /// Describes the action to an operator in a few sentences.
    pub fn summary(&self) -> String {
        let Action { tenant, step, reason, .. } = self;
        if let Some(LimitedJob { workload, .. }) = &self.job {
            let verb = if self.outcome.is_some() { "ran" } else { "runs" };
            let percent = self.to_percent;
            return format!("Tenant {tenant}: {workload} {verb} under an MPS limit of {percent}% of the threads.");
        }
        let verb = if self.dry_run { "would change" } else { "changes" };
        let change = self.describe_change();
        let what = if self.is_pace() { "share of the GPU's time" } else { "MPS cap" };
        let mut text = format!("Tenant {tenant}: its {what} {verb} from {change} ({step}), because {reason}.");
        if let Some((victim, before)) = self.victim.as_ref().zip(self.slowdown_before) {
            let after = self.slowdown_after.map(|after| format!(", and {after:.2}× after")).unwrap_or_default();
            text += &format!(" Tenant {victim} was slowed {before:.2}× before{after}.");
        }
        text += &format!(" State: {}.", self.state().replace('_', " "));
        if let Some(remark) = &self.remark {
            text += &format!(" Note: {remark}.");
        }
        text
    }
}

/// An operator's order to the whole fleet to enforce nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Pause {
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub since: Timestamp,
    pub reason: String,
    /// When an operator last asked for the restart of the workloads that keep an MPS limit. A node obeys each time once.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "rfc3339::optional")]
    #[schemars(with = "Option<rfc3339::Text>")]
    pub restart_ordered: Option<Timestamp>,
}
