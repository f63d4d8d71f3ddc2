//! The fleet-wide pause of the control loop, and the actions that nodes' control loops have reported.

use std::collections::BTreeMap;
use std::sync::PoisonError;

use gpuledger_model::config::Config;
use gpuledger_model::finding::control::Pause;
use gpuledger_model::finding::{Finding, Kind};
use gpuledger_model::time::Timestamp;
use gpuledger_service::threads::lock;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::as_last_reviewed;
use crate::fleet::Presence;
use crate::ledger::{Ledger, refuse};
use crate::store::StoreError;

/// The state of the control loop across the fleet.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FleetControl {
    pub pause: Option<Pause>,
    /// The names of the nodes, by the state that each last reported for its loop. Those that are not reporting are `unheard`.
    pub nodes: BTreeMap<String, Vec<String>>,
    /// The `throttle` findings, the oldest first. Each open one with the step `limited` is a job that has an MPS limit.
    pub actions: Vec<Finding>,
}

impl Ledger {
    /// Pauses the control loop for a reason, or resumes it if there is none. Returns whether that is a change.
    pub fn set_pause(&self, reason: Option<&str>, now: Timestamp) -> Result<bool, StoreError> {
        let _one_writer = lock(&self.writers.pause);
        if self.pause().is_some() == reason.is_some() {
            return Ok(false);
        }
        let pause = self.store.transaction(|transaction| {
            match reason {
                Some(reason) => transaction.start_pause(reason, now)?,
                None => transaction.end_pause(now)?,
            }
            transaction.pause()
        })?;
        *self.pause.write().unwrap_or_else(PoisonError::into_inner) = pause;
        Ok(true)
    }

    /// Returns the pause that is in force, without a query.
    pub fn pause(&self) -> Option<Pause> {
        self.pause.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Adds to the pause an order to restart the jobs that keep an MPS limit. The order is not stored, so that neither
    /// a restart of the aggregator nor a restored backup gives it again.
    pub fn order_restarts(&self, now: Timestamp) -> Result<(), StoreError> {
        if self.listening_since.get().is_none() {
            return refuse(
                "no `gpuledger serve` is running on this folder, so no node can be told to restart its jobs",
            );
        }
        let mut pause = self.pause.write().unwrap_or_else(PoisonError::into_inner);
        let Some(pause) = pause.as_mut() else {
            return refuse("jobs are restarted only while enforcement is paused");
        };
        pause.restart_ordered = Some(now);
        Ok(())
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
            Ok(FleetControl { pause: self.pause(), nodes: by_state, actions })
        })
    }
}
