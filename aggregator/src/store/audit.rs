//! The audit log: who ordered which change, and what came of it.

use duckdb::params;
use gpuledger_model::time::{Timestamp, rfc3339};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Store, StoreError, rows, unreadable};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub at: Timestamp,
    /// A user of the machine, or a token and its address.
    pub actor: String,
    pub action: String,
    pub detail: Value,
    /// `done`, or why not. It is null while the action is under way, and if the program died during it.
    pub outcome: Option<String>,
}

impl Store {
    /// It is written before the action, so that no action is ever missing. Returns the entry's position.
    pub fn begin_audit(&self, actor: &str, action: &str, detail: &Value, now: Timestamp) -> Result<i64, StoreError> {
        let sql = "INSERT INTO audit (at_ms, actor, action, detail) VALUES (?, ?, ?, ?) RETURNING position";
        let values = params![now.0, actor, action, detail.to_string()];
        self.transaction(|connection| Ok(connection.query_row(sql, values, |row| row.get(0))?))
    }

    pub fn end_audit(&self, position: i64, outcome: &str) -> Result<(), StoreError> {
        let sql = "UPDATE audit SET outcome = ? WHERE position = ?";
        self.transaction(|connection| Ok(connection.execute(sql, params![outcome, position]).map(drop)?))
    }

    /// The oldest first.
    pub fn audit(&self, since: Timestamp) -> Result<Vec<AuditEntry>, StoreError> {
        let sql = format!("FROM audit WHERE at_ms >= {} ORDER BY position", since.0);
        self.transaction(|connection| {
            rows(connection, &sql, |row| {
                Ok(AuditEntry {
                    at: Timestamp(row.get("at_ms")?),
                    actor: row.get("actor")?,
                    action: row.get("action")?,
                    detail: serde_json::from_str(&row.get::<_, String>("detail")?).map_err(unreadable)?,
                    outcome: row.get("outcome")?,
                })
            })
        })
    }
}
