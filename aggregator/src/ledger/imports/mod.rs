//! Stores an import's jobs, all or none.
//!
//! The same job often arrives twice, in overlapping exports or in a corrected file, and must be billed once. The store
//! finds the jobs that equal stored ones. [`crate::import::identity`] compares the others with the stored jobs, and says
//! which are newer or older records of one job, and which are ambiguous. The import is refused until the operator has
//! resolved the doubtful ones, and also if its jobs may repeat metered time that cannot be taken out of them.

mod comparison;
mod gain;
mod metered;
mod replacements;
mod undo;

use arrow_array::RecordBatch;
use gpuledger_model::config::Config;
use gpuledger_model::time::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::gain::{Gain, MonthGain};
pub(super) use self::metered::objection_to_close;
use self::replacements::Replacements;
pub use self::undo::{PastImport, UndoCommand, UndoOutcome};
use super::statement::BillingContext;
use super::{Ledger, refuse};
use crate::import::identity::{self, Resolution};
use crate::store::imports::ImportRun;
use crate::store::{StoreError, Transaction};

/// A command to import a file: which file it is, how it was read, and what the operator has said about it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImportCommand {
    pub file: String,
    /// The hash of the file's text. A file is recognised by this hash or by the next.
    pub sha256: String,
    /// The hash of the file's bytes, which is the same in whatever encoding they are read.
    pub bytes_sha256: Option<String>,
    /// Which column or value gave each field.
    pub mapping: String,
    /// The time zone and the other options that the file's values were read with.
    pub reading: String,
    /// What to do with the jobs that are ambiguous.
    pub resolution: Option<Resolution>,
    /// No exporter meters the GPUs of the rows that cannot be clipped.
    pub unmetered: bool,
    pub dry_run: bool,
}

/// What came of an import. The counts are of the file's jobs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImportOutcome {
    /// This is `None` for a dry run, and for a mere repeat, which leaves no trace.
    pub import_id: Option<i64>,
    pub added: usize,
    /// The jobs that took the place of a stored one.
    pub replaced: usize,
    /// The jobs that the ledger has, with these values or with ones that prevail over them.
    pub known: usize,
    /// The known jobs that do not count, because another import's finished jobs have replaced them.
    pub still_replaced: usize,
    /// The jobs that gave way to another line of the file.
    pub superseded: usize,
    /// The import that was an earlier reading of this file, if this one differs from it.
    pub reread: Option<i64>,
    pub gain: Gain,
}

impl Ledger {
    /// Stores a file's jobs. `tables` are its rows, as [`crate::import`] has read them.
    pub fn import(
        &self,
        command: &ImportCommand,
        tables: &[RecordBatch],
        config: &Config,
        now: Timestamp,
    ) -> Result<ImportOutcome, StoreError> {
        self.write(&self.writers.commands, |transaction| import(transaction, command, tables, config, now))
    }
}

fn import(
    transaction: Transaction,
    command: &ImportCommand,
    tables: &[RecordBatch],
    config: &Config,
    now: Timestamp,
) -> Result<ImportOutcome, StoreError> {
    let earlier_reading = transaction.last_import_of(&command.sha256, command.bytes_sha256.as_deref())?;
    let must_replace = command.resolution == Some(Resolution::Replace);
    let jobs = transaction.stage_file(tables)?.match_jobs(earlier_reading, must_replace)?;

    let comparison = comparison::load(transaction, &jobs, command, config)?;
    let pairs = comparison.as_ref().map(identity::Comparison::pairs).unwrap_or_default();
    let doubts = identity::refusal_message(&pairs);
    if let (Some(doubts), None) = (&doubts, command.resolution) {
        return refuse(doubts);
    }

    let replacements = Replacements::new(&pairs, command.resolution);
    let job_count = jobs.count()?;
    let new_count = jobs.count_new()?;
    let differs = new_count > 0 || !replacements.is_empty();
    let mut imported = ImportOutcome {
        reread: if differs { earlier_reading } else { None },
        still_replaced: jobs.count_still_replaced()?,
        ..replacements.counts(job_count, new_count)
    };
    if !differs {
        if let Some(import_id) = earlier_reading {
            repeat_import(transaction, import_id, command)?;
            return Ok(imported);
        }
        if job_count == 0 {
            return Ok(imported);
        }
    }

    let added_replacements = jobs.add_replacements(replacements.rows())?;
    if !command.unmetered {
        metered::refuse_unclippable(transaction, &added_replacements)?;
    }
    let resolution = if doubts.is_some() { command.resolution } else { None };
    // A sequence is not rolled back, so a dry run must take no number from it.
    let import_id = if command.dry_run { i64::MAX } else { add_run(transaction, command, resolution, now)? };
    let changed = added_replacements.add_file_rows(import_id)?;
    imported.gain = gain::recount(&BillingContext::load(transaction, config, now)?, changed)?;

    if command.dry_run {
        transaction.roll_back()?;
    } else {
        imported.import_id = Some(import_id);
    }
    Ok(imported)
}

/// Handles a file that brings nothing new since it was stored as `import_id`. All its jobs are known, so a different
/// resolution would have no effect, and is refused.
fn repeat_import(transaction: Transaction, import_id: i64, command: &ImportCommand) -> Result<(), StoreError> {
    if let Some(wanted) = command.resolution.map(<&str>::from)
        && let Some(earlier) = transaction.import_resolution(import_id)?
        && earlier != wanted
    {
        return refuse(format!(
            "import {import_id} has taken it with --{earlier}; for --{wanted}, first run `gpuledger imports undo {import_id}`"
        ));
    }
    if command.unmetered && !command.dry_run {
        transaction.mark_unmetered(import_id)?;
    }
    Ok(())
}

fn add_run(
    transaction: Transaction,
    command: &ImportCommand,
    resolution: Option<Resolution>,
    now: Timestamp,
) -> Result<i64, StoreError> {
    transaction.add_import_run(ImportRun {
        imported: now,
        file: &command.file,
        sha256: &command.sha256,
        bytes_sha256: command.bytes_sha256.as_deref(),
        mapping: &command.mapping,
        reading: &command.reading,
        unmetered: command.unmetered,
        resolution: resolution.map(Into::into),
    })
}
