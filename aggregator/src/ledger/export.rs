//! Exports the ledger as it is at one instant, for the archive. Ingest goes on meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gpuledger_model::config::Config;
use gpuledger_model::text::join_with_and;
use gpuledger_model::time::{Month, Timestamp};
use serde::{Deserialize, Serialize};

use super::closing::Chain;
use super::{Ledger, check_terms, refuse};
use crate::store::{ExportedTable, LedgerFacts, StoreError, Transaction, Watermark};

/// An export lists the starts of this many months, up to the next one.
const MONTH_STARTS_LISTED: usize = 60;

/// A command to export the ledger.
#[derive(Default, Serialize, Deserialize)]
pub struct ExportCommand {
    /// The ledger must be a later state of the one that had this watermark.
    pub follows: Option<Watermark>,
    /// The digests of the partitions that the archive has already, and that so need no file.
    pub archived: BTreeSet<String>,
}

/// What an export has found and written.
#[derive(Serialize, Deserialize)]
pub struct Export {
    pub taken: Timestamp,
    pub facts: LedgerFacts,
    pub tables: BTreeMap<String, ExportedTable>,
}

impl Ledger {
    /// Writes Parquet files into `folder`. Between files it calls `is_stopped`, and gives up if that returns true.
    pub fn export(
        &self,
        folder: &Path,
        command: &ExportCommand,
        config: &Config,
        now: Timestamp,
        is_stopped: &dyn Fn() -> bool,
    ) -> Result<Export, StoreError> {
        // The Spark job bills open months under the terms that are archived.
        check_terms(config)?;
        let check_running = || if is_stopped() { refuse("the server is stopping") } else { Ok(()) };

        self.store.transaction(|transaction| {
            let watermark = transaction.watermark()?;
            if let Some(archived) = &command.follows {
                refuse_if_missing(transaction.missing_since(archived, &watermark)?)?;
            }
            let tables = transaction.export_tables(folder, &command.archived, check_running)?;
            Ok(Export { taken: now, facts: facts(transaction, watermark, config, now)?, tables })
        })
    }
}

fn refuse_if_missing(missing: Vec<String>) -> Result<(), StoreError> {
    if missing.is_empty() {
        return Ok(());
    }
    refuse(format!(
        "this ledger is not the one that was archived under this name, or is an older state of it: it lacks {}. Give \
         each aggregator its own name, restore the archive, or take its place with `gpuledger archive write --replace`",
        join_with_and(missing.into_iter())
    ))
}

fn facts(
    transaction: Transaction,
    watermark: Watermark,
    config: &Config,
    now: Timestamp,
) -> Result<LedgerFacts, StoreError> {
    let chain = Chain::load(transaction)?;
    let mut settled = BTreeSet::new();
    for closed in chain.months.in_closing_order() {
        if chain.is_settled(closed)? {
            settled.insert(closed.month);
        }
    }

    let zone = &config.timezone;
    let months = std::iter::successors(Some(Month::containing(now, zone).next()), |month| Some(month.previous()));
    Ok(LedgerFacts {
        schema_version: transaction.schema_version()?,
        sequences: transaction.sequences()?,
        marks: watermark,
        settled,
        currency_decimals: config.currency.decimals(),
        timezone: zone.name().to_owned(),
        month_starts_ms: months.take(MONTH_STARTS_LISTED).map(|month| (month, month.range(zone).start.0)).collect(),
        overdue_after_ms: config.meter.overdue_after_ms(),
        billing_version: config.billing_version,
    })
}
