//! The tables `batch` and `spool`, which have the names that batches have taken and each spool's high-water mark.

use std::collections::HashMap;

use duckdb::{Connection, Row};
use gpuledger_model::ids::BatchName;
use gpuledger_model::time::Timestamp;
use uuid::Uuid;

use crate::store::sql::rows;
use crate::store::staging::{append, stage};
use crate::store::{StoreError, Transaction};

/// How far the ledger has come with one spool's batches.
#[derive(Clone, Copy, Default)]
pub(crate) struct SpoolProgress {
    /// No batch up to this sequence number is missing that the node could still send.
    pub high_water: u64,
    /// The highest sequence number that has arrived.
    pub newest: u64,
}

/// The temporary table `arrived`: the names of the batches that are being committed.
pub(crate) struct ArrivedNames<'t> {
    connection: &'t Connection,
}

fn spool_id(row: &Row) -> Result<Uuid, StoreError> {
    row.get::<_, String>(0)?.parse().map_err(StoreError::unreadable)
}

impl<'t> Transaction<'t> {
    pub fn stage_batch_names(self, names: impl Iterator<Item = BatchName>) -> Result<ArrivedNames<'t>, StoreError> {
        let staged = names.map(|name| (name.spool.to_string(), name.sequence));
        stage(self.connection, "arrived (spool_id UUID, sequence BIGINT)", staged)?;
        Ok(ArrivedNames { connection: self.connection })
    }
}

impl ArrivedNames<'_> {
    /// Returns the progress of those of the batches' spools that the ledger knows.
    pub fn spools(&self) -> Result<HashMap<Uuid, SpoolProgress>, StoreError> {
        let sql = "SELECT spool_id::VARCHAR, high_water, newest FROM spool SEMI JOIN arrived USING (spool_id)";
        let spools = rows(self.connection, sql, |row| {
            Ok((spool_id(row)?, SpoolProgress { high_water: row.get(1)?, newest: row.get(2)? }))
        })?;
        Ok(spools.into_iter().collect())
    }

    /// Returns those of the names that were taken after `since`, each with the key of its batch's content.
    pub fn taken_after(&self, since: Timestamp) -> Result<Vec<(BatchName, i128)>, StoreError> {
        let since_ms = since.0;
        let sql = format!(
            "SELECT spool_id::VARCHAR, sequence, content_key FROM batch SEMI JOIN arrived USING (spool_id, sequence)
                 WHERE received_ms > {since_ms}"
        );
        rows(self.connection, &sql, |row| {
            Ok((BatchName { spool: spool_id(row)?, sequence: row.get(1)? }, row.get::<_, i128>(2)?))
        })
    }

    /// Replaces the progress of the batches' spools, and stores the `new_names`, each with the key of its content.
    pub fn save(
        self,
        spools: &HashMap<Uuid, SpoolProgress>,
        new_names: impl Iterator<Item = (BatchName, i128)>,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        self.connection.execute_batch("DELETE FROM spool WHERE spool_id IN (SELECT spool_id FROM arrived)")?;
        let spools = spools.iter().map(|(spool, progress)| (spool.to_string(), progress.high_water, progress.newest));
        append(self.connection, "spool", spools)?;
        let batches = new_names.map(|(name, content_key)| (name.spool.to_string(), name.sequence, content_key, now.0));
        append(self.connection, "batch", batches)
    }
}
