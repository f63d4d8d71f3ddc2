//! The nodes that the ledger has heard from: their state, their coverage, and their retirement.

use std::collections::HashMap;

use gpuledger_model::config::Config;
use gpuledger_model::time::{Month, Timestamp};
use serde::{Deserialize, Serialize};

use crate::fleet::{self, Coverage, KnownNode, NodeLine, NodeState};
use crate::ledger::statement::{BillingContext, Depth, MonthReader};
use crate::ledger::{Ledger, refuse};
use crate::store::month::{NodeCoverage, Reassignments, Rollups};
use crate::store::nodes::{RetiredNodes, RetirementTarget};
use crate::store::{StoreError, Transaction};

/// A command to take a node, or one of its GPUs, out of service.
#[derive(Serialize, Deserialize)]
pub struct RetireCommand {
    pub node: String,
    pub cluster: Option<String>,
    pub gpu_uuid: Option<String>,
    /// When the service ended. Without this, it ended with the last record.
    pub from: Option<Timestamp>,
    pub reason: Option<String>,
    /// Take an earlier retirement back instead.
    pub undo: bool,
}

impl Ledger {
    /// Returns every node that is known or expected, with its coverage in `month`.
    pub fn nodes(&self, month: Month, config: &Config, now: Timestamp) -> Result<Vec<NodeLine>, StoreError> {
        self.store.transaction(|transaction| {
            let terms = BillingContext::load(transaction, config, now)?.terms(month);
            let mut reader = MonthReader::new(transaction, &terms, Depth::Workloads, Reassignments::All)?;
            let pass = reader.for_each_part(Rollups::Workloads, |_| Ok(()))?;

            let mut by_node = HashMap::new();
            for NodeCoverage { cluster, node, capacity, unattributed, unobserved } in
                reader.fleet_time(pass.place_usage)?.coverage()?
            {
                by_node.insert((Some(cluster), node), Coverage { capacity, unobserved, unattributed });
            }

            let line = |state: NodeState| {
                let coverage = by_node.get(&(state.cluster.clone(), state.node.clone())).copied();
                NodeLine::new(state, coverage.unwrap_or_default())
            };
            Ok(self.node_states(&transaction.retired_nodes()?, config, now)?.into_iter().map(line).collect())
        })
    }

    /// Retires a node or a GPU, or takes that back. Returns the UUIDs of the GPUs that it concerned.
    pub fn retire(&self, command: &RetireCommand, now: Timestamp) -> Result<Vec<String>, StoreError> {
        let RetireCommand { node, gpu_uuid, from, reason, .. } = command;
        if let Some(from) = *from
            && from > now
        {
            return refuse(format!("{from} is still to come; retire a node once it has stopped"));
        }

        self.write(&self.writers.usage, |transaction| {
            let cluster = only_cluster(transaction, node, command.cluster.as_deref())?;
            let target = RetirementTarget { cluster: &cluster, node, gpu_uuid: gpu_uuid.as_deref() };
            let gpus = transaction.gpus_of(target)?;
            if let Some(uuid) = gpu_uuid
                && gpus.is_empty()
            {
                return refuse(format!("{node:?} is not the node that last metered a GPU {uuid:?}"));
            }

            // A new retirement replaces the one in force.
            let was_retired = transaction.delete_retirement(target)?;
            if !command.undo {
                transaction.add_retirement(target, *from, reason.as_deref(), now)?;
            } else if !was_retired {
                return refuse(format!("{:?} is not retired", gpu_uuid.as_ref().unwrap_or(node)));
            }
            Ok(gpus)
        })
    }

    /// Returns the state of every node that is known or expected.
    pub(super) fn node_states(
        &self,
        retired: &RetiredNodes,
        config: &Config,
        now: Timestamp,
    ) -> Result<Vec<NodeState>, StoreError> {
        let known = retired.all_nodes()?.into_iter().map(|row| KnownNode {
            cluster: row.cluster,
            node: row.node,
            simulated: row.simulated,
            last_heard: row.heard,
            report: row.report,
            last_record: row.last_record,
            gpus: row.gpus,
            was_silent: row.has_silence_finding,
            retired: row.retired,
            retired_because: row.retirement_reason,
        });
        Ok(fleet::node_states(known.collect(), config, now, self.listening_since.get().copied()))
    }
}

/// Returns the cluster that has `node`, and refuses if there is not exactly one.
fn only_cluster(transaction: Transaction, node: &str, cluster: Option<&str>) -> Result<String, StoreError> {
    match &transaction.clusters_with_node(node, cluster)?[..] {
        [cluster] => Ok(cluster.clone()),
        [] => {
            refuse(format!("no node {node:?} has reported; one that is only expected is named in fleet.expected_nodes"))
        }
        all => refuse(format!("there is a node {node:?} in each of the clusters {all:?}; name one with --cluster")),
    }
}
