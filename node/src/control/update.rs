//! What the enforcement thread tells the node, for its findings and its report.

use serde::{Deserialize, Serialize};

use super::{ActionRecord, CapKey, ControlNote};

/// What the control loop does at present, which can be less than its configured mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum EffectiveMode {
    Enforce,
    DryRun,
    /// The aggregator has ordered a dry run.
    Paused,
    /// `control restore` has switched the loop off, or the journal cannot be used.
    SwitchedOff,
    #[default]
    Off,
}

/// The state of control after a step of the [`Controller`](super::Controller) has been carried out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ControlUpdate {
    pub mode: Option<EffectiveMode>,
    /// The actions that are under way.
    pub open: Vec<ActionRecord>,
    /// The tenants that are capped or paced, other than in a dry run.
    pub capped: Vec<CapKey>,
    /// The actions that have ended since the last update.
    pub ended: Vec<ActionRecord>,
    /// Why slowdowns were not acted on.
    pub notes: Vec<ControlNote>,
}

impl ControlUpdate {
    /// Replaces an update that nobody has read, and keeps the actions that had ended in it.
    pub fn supersede(mut self, unread: Option<ControlUpdate>) -> ControlUpdate {
        if let Some(unread) = unread {
            self.ended.splice(..0, unread.ended);
        }
        self
    }
}
