//! The audit log, which says who gave which command and what came of it.

use duckdb::params;
use gpuledger_model::time::{Timestamp, rfc3339};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::sql::{json_column, rows};
use super::{StoreError, Transaction};

/// One command in the audit log.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub at: Timestamp,
    /// Who gave the command: a user of the machine, or a token and its address.
    pub actor: String,
    pub action: String,
    pub detail: Value,
    /// This is `done`, or the reason why not. It is null while the action is under way, and if the program died during it.
    pub outcome: Option<String>,
}

impl Transaction<'_> {
    /// Adds an entry that has no outcome yet, and returns its position.
    pub fn add_audit_entry(self, actor: &str, action: &str, detail: &Value, now: Timestamp) -> Result<i64, StoreError> {
        let sql = "INSERT INTO audit (at_ms, actor, action, detail) VALUES (?, ?, ?, ?) RETURNING position";
        let values = params![now.0, actor, action, detail.to_string()];
        Ok(self.connection.query_row(sql, values, |row| row.get(0))?)
    }

    pub fn set_audit_outcome(self, position: i64, outcome: &str) -> Result<(), StoreError> {
        self.connection.execute("UPDATE audit SET outcome = ? WHERE position = ?", params![outcome, position])?;
        Ok(())
    }

    /// Returns the entries from `since` on, the oldest first.
    pub fn audit_entries(self, since: Timestamp) -> Result<Vec<AuditEntry>, StoreError> {
        let sql = format!(
            "SELECT at_ms, actor, action, detail, outcome FROM audit WHERE at_ms >= {} ORDER BY position",
            since.0
        );
        rows(self.connection, &sql, |row| {
            Ok(AuditEntry {
                at: Timestamp(row.get("at_ms")?),
                actor: row.get("actor")?,
                action: row.get("action")?,
                detail: json_column(row, 3)?,
                outcome: row.get("outcome")?,
            })
        })
    }
}
