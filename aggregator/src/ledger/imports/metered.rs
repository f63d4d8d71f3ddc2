//! Keeps an import from billing time that was metered too.
//!
//! An imported job is clipped: only its time that its node did not meter is billed. A job that names no single node
//! cannot be clipped. If it lies in metered time it refuses the import. It also blocks a close, since a node may deliver
//! its time after the import.

use std::ops::Range;

use gpuledger_model::text::join_with_and;
use gpuledger_model::time::Timestamp;

use crate::ledger::refuse;
use crate::store::imports::NewReplacements;
use crate::store::{StoreError, Transaction};

const MAX_EXAMPLES: usize = 3;

/// Refuses the file that is being imported if any of its new jobs cannot be clipped.
pub(super) fn refuse_unclippable(transaction: Transaction, file: &NewReplacements) -> Result<(), StoreError> {
    let lines = file.unclippable_lines(MAX_EXAMPLES)?;
    let Some(jobs) = lines.first().map(|first| first.total) else { return Ok(()) };
    let examples: String = lines.iter().map(|example| format!("  line {} {}\n", example.line, example.cause)).collect();
    let clusters = transaction.metered_clusters()?.into_iter().map(|cluster| format!("{cluster:?}"));
    refuse(format!(
        "some of its jobs may have been metered already, and cannot be clipped.\n\n\
         Jobs from a time in which GPUs were metered ({jobs}):\n{examples}\n\
         Import it again with one of these.\n  \
         --map node=COLUMN   The file names each job's nodes.\n  \
         --set cluster=NAME  The jobs are of that cluster. The metered ones are {}.\n  \
         --unmetered         No exporter meters these jobs' GPUs, so they are billed in full.",
        join_with_and(clusters)
    ))
}

/// Objects to a close if an import has jobs in `during` that cannot be clipped.
pub(in crate::ledger) fn objection_to_close(
    transaction: Transaction,
    during: &Range<Timestamp>,
) -> Result<Option<String>, StoreError> {
    let imports: Vec<String> = transaction.unclippable_imports(during)?.iter().map(i64::to_string).collect();
    Ok((!imports.is_empty()).then(|| {
        format!(
            "Import {} has jobs that may have been metered too, and that cannot be clipped. Import the file again with \
             its nodes and its cluster, or with --unmetered if no exporter meters its GPUs; or undo it.",
            join_with_and(imports)
        )
    }))
}
