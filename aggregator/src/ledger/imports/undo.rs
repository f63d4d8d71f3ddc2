//! Lists imports, and leaves the ledger as if one had never been made.

use gpuledger_billing::gpu_hours;
use gpuledger_model::config::Config;
use gpuledger_model::time::{Timestamp, rfc3339};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::{Gain, gain};
use crate::ledger::statement::BillingContext;
use crate::ledger::{Ledger, refuse};
use crate::store::StoreError;
use crate::store::imports::ImportTotals;

/// An import that the ledger has stored.
#[derive(Debug, Serialize, Deserialize)]
pub struct PastImport {
    pub id: i64,
    #[serde(with = "rfc3339")]
    pub imported: Timestamp,
    pub source: String,
    pub reading: String,
    /// The number of jobs that it gave, whether or not they count.
    pub rows: usize,
    /// The GPU-hours of those jobs.
    pub gpu_hours: Decimal,
    /// The number of its jobs that others have replaced.
    pub replaced_rows: u64,
    #[serde(with = "rfc3339::optional")]
    pub start: Option<Timestamp>,
    #[serde(with = "rfc3339::optional")]
    pub end: Option<Timestamp>,
}

impl PastImport {
    fn from_totals(totals: ImportTotals) -> PastImport {
        PastImport {
            id: totals.id,
            imported: totals.imported,
            source: totals.file,
            reading: totals.reading,
            rows: totals.jobs,
            gpu_hours: gpu_hours(totals.part_ms),
            replaced_rows: totals.replaced_jobs,
            start: totals.start,
            end: totals.end,
        }
    }
}

/// A command to undo an import.
#[derive(Debug, Serialize, Deserialize)]
pub struct UndoCommand {
    pub import_id: i64,
    pub dry_run: bool,
}

/// What came of undoing an import.
#[derive(Debug, Serialize, Deserialize)]
pub struct UndoOutcome {
    pub import: PastImport,
    pub gain: Gain,
}

impl Ledger {
    /// Returns all imports, the oldest first.
    pub fn imports(&self) -> Result<Vec<PastImport>, StoreError> {
        let imports = self.store.transaction(|transaction| transaction.imports())?;
        Ok(imports.into_iter().map(PastImport::from_totals).collect())
    }

    /// Undoes an import. In a closed month, that makes a correction.
    pub fn undo_import(
        &self,
        command: &UndoCommand,
        config: &Config,
        now: Timestamp,
    ) -> Result<UndoOutcome, StoreError> {
        let UndoCommand { import_id, dry_run } = *command;
        self.write(&self.writers.commands, |transaction| {
            let Some(totals) = transaction.imports()?.into_iter().find(|import| import.id == import_id) else {
                return refuse(format!("there is no import {import_id}; see `gpuledger imports`"));
            };
            let changed = transaction.delete_import(import_id)?;
            let gain = gain::recount(&BillingContext::load(transaction, config, now)?, changed)?;
            if dry_run {
                transaction.roll_back()?;
            }
            Ok(UndoOutcome { import: PastImport::from_totals(totals), gain })
        })
    }
}
