//! What the control loop does to a tenant's MPS limits, as nodes report it and the ledger keeps it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use crate::time::{Timestamp, rfc3339};

/// A cap of this many percent is none.
pub const UNCAPPED: u32 = 100;

macro_rules! words {
    ($($(#[$doc:meta])* $name:ident { $($variants:tt)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, IntoStaticStr, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        pub enum $name {
            $($variants)*
            /// One that only a newer exporter knows.
            #[serde(other)]
            Other,
        }
    )*};
}

words! {
    Step {
        Tighten,
        Relax,
        /// Back to what held before a step that did not work out.
        Undo,
        Release,
        /// A cap for a newcomer, before any harm.
        Admit,
        Manual,
    }

    Stage {
        Desired,
        /// A client that starts now gets it, and those that run do not have it.
        Pending,
        /// The tenant's clients run under it.
        Applied,
        /// The victim has been measured under it.
        Verified,
    }

    Outcome {
        /// The victim is back within the target.
        Mended,
        Helped,
        DidNotHelp,
        /// It took effect, and there was nothing to measure.
        InForce,
        /// It took effect, and the victim gave too little to measure.
        Unverified,
        /// No client started under it in time.
        Lapsed,
        /// The tenant or the victim left the slice.
        MovedAway,
        /// Nothing renewed it.
        Expired,
        /// By an operator, a new configuration or a stop.
        Withdrawn,
        /// By a crash.
        Interrupted,
        DryRun,
    }

    /// How a cap reaches a client.
    Way {
        Namespace,
        Server,
        Launcher,
    }
}

/// One change of one tenant's cap on one slice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Action {
    pub step: Step,
    pub tenant: String,
    /// Empty for a whole device.
    pub slice: String,
    /// Of the slice's threads, for all the tenant's clients together.
    pub from_percent: u32,
    pub to_percent: u32,
    /// For each client.
    pub memory_mib: Option<u64>,
    pub way: Option<Way>,
    pub stage: Stage,
    /// `None` until it is over.
    pub outcome: Option<Outcome>,
    /// The tenant is shown this, so it holds nothing of a neighbour.
    pub reason: String,
    /// Of the tenant's workloads.
    pub restarts: u32,
    /// What stood in its way, or what a dry run would do next. For operators, like the next three.
    pub remark: Option<String>,
    pub victim: Option<String>,
    pub slowdown_before: Option<f64>,
    pub slowdown_after: Option<f64>,
    pub dry_run: bool,
}

impl Action {
    pub fn without_neighbours(&self) -> Action {
        Action { remark: None, victim: None, slowdown_before: None, slowdown_after: None, ..self.clone() }
    }

    /// "100% to 50%"
    pub fn change_in_words(&self) -> String {
        format!("{}% to {}%", self.from_percent, self.to_percent)
    }

    /// Its outcome, or else its stage.
    pub fn state(&self) -> &'static str {
        self.outcome.map_or(self.stage.into(), Into::into)
    }

    pub fn summary(&self) -> String {
        let Action { tenant, step, reason, .. } = self;
        let (would, change) = (if self.dry_run { "would change" } else { "changes" }, self.change_in_words());
        let mut text = format!("Tenant {tenant}: its MPS cap {would} from {change} ({step}), because {reason}.");
        if let Some((victim, before)) = self.victim.as_ref().zip(self.slowdown_before) {
            let after = self.slowdown_after.map(|after| format!(", and {after:.2}× after")).unwrap_or_default();
            text += &format!(" Tenant {victim} was slowed {before:.2}× before{after}.");
        }
        text += &format!(" State: {}.", self.state().replace('_', " "));
        self.remark.iter().fold(text, |text, remark| format!("{text} Note: {remark}."))
    }
}

/// An operator's order to the whole fleet to enforce nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Pause {
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub since: Timestamp,
    pub reason: String,
}
