//! The fleet-wide pause of the control loop, and the actions that nodes' control loops have reported.

use std::collections::BTreeMap;

use gpuledger_model::config::Config;
use gpuledger_model::finding::control::Pause;
use gpuledger_model::finding::{Finding, Kind};
use gpuledger_model::time::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::as_last_reviewed;
use crate::fleet::Presence;
use crate::ledger::Ledger;
use crate::store::StoreError;

/// The state of the control loop across the fleet.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FleetControl {
    pub pause: Option<Pause>,
    /// The names of the nodes, by the state that each last reported for its loop. Those that are not reporting are `unheard`.
    pub nodes: BTreeMap<String, Vec<String>>,
    /// The `throttle` findings, the oldest first.
    pub actions: Vec<Finding>,
}

impl Ledger {
    /// Pauses the control loop for a reason, or resumes it if there is none. Returns whether that is a change.
    pub fn set_pause(&self, reason: Option<&str>, now: Timestamp) -> Result<bool, StoreError> {
        self.write(&self.writers.commands, |transaction| {
            match (transaction.pause()?, reason) {
                (None, Some(reason)) => transaction.start_pause(reason, now)?,
                (Some(_), None) => transaction.end_pause(now)?,
                _ => return Ok(false),
            }
            Ok(true)
        })
    }

    /// Returns the state of the control loop, with the actions that are under way or ended after `since`.
    pub fn control(&self, since: Timestamp, config: &Config, now: Timestamp) -> Result<FleetControl, StoreError> {
        let mut actions = self.store.transaction(|transaction| as_last_reviewed(transaction, since, config, now))?;
        actions.retain(|finding| finding.kind == Kind::Throttle.name());
        actions.sort_by_key(|finding| (finding.start, finding.end.is_none(), finding.end));

        self.store.transaction(|transaction| {
            let mut by_state: BTreeMap<String, Vec<String>> = BTreeMap::new();
            for node in self.node_states(&transaction.retired_nodes()?, config, now)? {
                let reported = node.known.as_ref().and_then(|known| known.report.as_ref()?.control.as_deref());
                let state = match node.presence {
                    Presence::Retired => continue,
                    Presence::Reporting => reported.unwrap_or("unheard"),
                    _ => "unheard",
                };
                by_state.entry(state.to_owned()).or_default().push(node.node);
            }
            Ok(FleetControl { pause: transaction.pause()?, nodes: by_state, actions })
        })
    }
}
