//! Records for how long each workload runs under an MPS limit that it got from a cap.
//!
//! A cap's actions cannot say that. A client gets its limit when it starts, which may be never, and keeps it whatever
//! becomes of the cap. So the caller observes the clients, and each such time becomes an action with the step `limited`.

use std::sync::Arc;

use gpuledger_model::finding::control::{CapMechanism, LimitedJob, Outcome, Stage, Step};
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Owner;
use serde::{Deserialize, Serialize};

use super::{ActionRecord, CapKey};
use crate::input::reading::ProcessId;

/// An MPS client that started under a cap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LimitedClient {
    pub process: ProcessId,
    pub key: CapKey,
    pub owner: Arc<Owner>,
    pub threads_percent: u32,
    pub memory_mib: Option<u64>,
    pub mechanism: CapMechanism,
    /// Whether its tenant allows restarts. It is kept here, since `control` may run without the configuration.
    pub restartable: bool,
    /// Why the last restart that an operator ordered for it failed.
    pub restart_failure: Option<String>,
}

/// The workloads that have a limit now. It is saved in the control journal, since the limits outlast the exporter.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LimitedJobs {
    pub clients: Vec<LimitedClient>,
    /// There is one record for all the clients of a workload that have the same limits on the same slice.
    open: Vec<ActionRecord>,
}

impl LimitedClient {
    fn record(&self, now: Timestamp) -> ActionRecord {
        let reason = "it started while its tenant was capped".to_owned();
        let mut record = ActionRecord::new(&self.key, Step::Limited, [self.threads_percent; 2], reason, now);
        let action = &mut record.action;
        action.stage = Stage::Applied;
        action.memory_mib = self.memory_mib;
        action.mechanism = Some(self.mechanism);
        action.remark.clone_from(&self.restart_failure);
        action.job = Some(LimitedJob { workload: self.owner.workload.to_string(), restartable: self.restartable });
        record
    }
}

fn is_same_limit(first: &ActionRecord, second: &ActionRecord) -> bool {
    fn identity(ActionRecord { gpu_uuid, action, .. }: &ActionRecord) -> impl PartialEq {
        let workload = action.job.as_ref().map(|job| &job.workload);
        (gpu_uuid, &action.slice, &action.tenant, workload, action.to_percent, action.memory_mib)
    }
    identity(first) == identity(second)
}

impl LimitedJobs {
    /// Brings the records into line with `clients`, and returns those that have ended.
    pub fn update(&mut self, now: Timestamp) -> Vec<ActionRecord> {
        let mut earlier = std::mem::take(&mut self.open);
        for client in &self.clients {
            let mut record = client.record(now);
            if let Some(position) = earlier.iter().position(|known| is_same_limit(known, &record)) {
                record.start = earlier.remove(position).start;
            }
            if !self.open.iter().any(|open| is_same_limit(open, &record)) {
                self.open.push(record);
            }
        }
        earlier.into_iter().map(|record| record.ended(now, Outcome::InForce)).collect()
    }

    /// Removes the clients that `has_ended`, and drops the records that are left with no client without ending them.
    pub fn forget_clients(&mut self, has_ended: impl Fn(ProcessId) -> bool) {
        self.clients.retain(|client| !has_ended(client.process));
        self.open.retain(|open| self.clients.iter().any(|client| is_same_limit(open, &client.record(open.start))));
    }

    /// Returns the records of the limits that running workloads have.
    pub fn open(&self) -> &[ActionRecord] {
        &self.open
    }
}
