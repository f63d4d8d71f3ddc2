//! Writes and reads the audit log.

use gpuledger_model::time::Timestamp;
use serde_json::Value;

use super::Ledger;
use crate::store::{AuditEntry, StoreError};

impl Ledger {
    /// Logs an action before it is taken, so that no action is ever missing from the log. Returns the entry's position.
    pub fn begin_audit(&self, actor: &str, action: &str, detail: &Value, now: Timestamp) -> Result<i64, StoreError> {
        self.store.transaction(|transaction| transaction.add_audit_entry(actor, action, detail, now))
    }

    /// Adds the outcome to the entry at `position`.
    pub fn end_audit(&self, position: i64, outcome: &str) -> Result<(), StoreError> {
        self.store.transaction(|transaction| transaction.set_audit_outcome(position, outcome))
    }

    /// Returns the entries from `since` on, the oldest first.
    pub fn audit(&self, since: Timestamp) -> Result<Vec<AuditEntry>, StoreError> {
        self.store.transaction(|transaction| transaction.audit_entries(since))
    }
}
