//! The table of cost that was moved to another cost centre.

use duckdb::params;
use gpuledger_billing::CostMove;
use gpuledger_model::time::Timestamp;

use super::amendments::billed_in;
use super::sql::{parse_stored, rows};
use super::{StoreError, Transaction};

impl Transaction<'_> {
    /// Returns all moves, the oldest first.
    pub fn cost_moves(self) -> Result<Vec<CostMove>, StoreError> {
        rows(self.connection, "FROM cost_move ORDER BY position", |row| {
            Ok(CostMove {
                id: row.get("id")?,
                made: Timestamp(row.get("made_ms")?),
                month: parse_stored(&row.get::<_, String>("month")?)?,
                tenant: row.get("tenant")?,
                from: row.get("from_cost_centre")?,
                to: row.get("to_cost_centre")?,
                amount: parse_stored(&row.get::<_, String>("amount")?)?,
                currency: row.get("currency")?,
                parts: serde_json::from_str(&row.get::<_, String>("parts")?).map_err(StoreError::unreadable)?,
                reason: row.get("reason")?,
                billed_in: billed_in(row)?,
            })
        })
    }

    /// Stores a move that has not been billed.
    pub fn add_cost_move(self, entry: &CostMove) -> Result<(), StoreError> {
        let CostMove { id, made, month, tenant, from, to, amount, currency, parts, reason, .. } = entry;
        let parts = serde_json::to_string(parts).map_err(StoreError::unreadable)?;
        self.connection.execute(
            "INSERT INTO cost_move
             VALUES (?, (SELECT coalesce(max(position), 0) + 1 FROM cost_move), ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)",
            params![id, made.0, month.to_string(), tenant, from, to, amount.to_string(), currency, parts, reason],
        )?;
        Ok(())
    }
}
