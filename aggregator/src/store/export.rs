//! Writes the ledger at one instant as Parquet files, while ingest goes on.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use duckdb::{Connection, OptionalExt};
use gpuledger_model::config::{BillingVersion, Config};
use gpuledger_model::text::in_words;
use gpuledger_model::time::{Month, Timestamp};
use serde::{Deserialize, Serialize};

use super::catalogue::{self, Column, quoted_name};
use super::chain::Chain;
use super::partition::partitions;
use super::staging::expect_rows;
use super::{Marks, Partition, Store, StoreError, corrections, quoted_path};

/// How many months, up to the next, have their start noted.
const MONTHS_NOTED: usize = 60;

#[derive(Default, Serialize, Deserialize)]
pub struct ExportOrder {
    /// The ledger must be a later state of the one that had these.
    pub follows: Option<Marks>,
    /// The digests of the partitions that need no file.
    pub archived: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Export {
    pub taken: Timestamp,
    pub facts: LedgerFacts,
    pub tables: BTreeMap<String, ExportedTable>,
}

#[derive(Serialize, Deserialize)]
pub struct ExportedTable {
    pub columns: Vec<Column>,
    pub partitions: Vec<Partition>,
}

/// What a rebuild and a statement need beside the tables.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LedgerFacts {
    pub schema_version: usize,
    /// The next value of each.
    pub sequences: BTreeMap<String, i64>,
    pub marks: Marks,
    /// The closed months whose usage is what was last billed, so that only an operator's order corrects them.
    pub settled: BTreeSet<Month>,
    pub currency_decimals: u32,
    pub timezone: String,
    /// For a reader to check its own rules of the zone against.
    pub month_starts_ms: BTreeMap<Month, i64>,
    pub overdue_after_ms: i64,
    /// Of the open months.
    #[serde(default)]
    pub billing_version: BillingVersion,
}

impl Partition {
    /// Where an export puts it.
    pub fn file_in(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{}.parquet", self.digest))
    }
}

impl Store {
    /// `is_stopped` is asked between files.
    pub fn export(
        &self,
        folder: &Path,
        order: &ExportOrder,
        config: &Config,
        now: Timestamp,
        is_stopped: &dyn Fn() -> bool,
    ) -> Result<Export, StoreError> {
        // The Spark job bills open months under the terms that are archived.
        config.check_effect()?;
        let go_on =
            || if is_stopped() { Err(StoreError::Refused("the server is stopping".to_owned())) } else { Ok(()) };
        self.transaction(|connection| {
            let marks = Marks::of(connection)?;
            let lacks = order.follows.as_ref().map(|own| marks.lacks(connection, own)).transpose()?.unwrap_or_default();
            if !lacks.is_empty() {
                return Err(StoreError::Refused(format!(
                    "this ledger is not the one that was archived under this name, or is an older state of it: it lacks \
                     {}. Give each aggregator its own name, restore the archive, or take its place with \
                     `gpuledger archive write --replace`",
                    in_words(lacks.into_iter())
                )));
            }
            let mut tables = BTreeMap::new();
            for (table, columns) in catalogue::tables(connection)? {
                go_on()?;
                let list = columns.iter().map(|own| format!("{} AS {}", own.portable(), quoted_name(&own.name)));
                let select = format!("SELECT {} FROM {}", Vec::from_iter(list).join(", "), quoted_name(&table));
                let all = partitions(connection, &table, &columns)?;
                for (partition, condition) in all.iter().filter(|own| !order.archived.contains(&own.0.digest)) {
                    go_on()?;
                    let file = quoted_path(&partition.file_in(folder))?;
                    let sql = format!("COPY ({select} WHERE {condition}) TO {file} (FORMAT parquet, COMPRESSION zstd)");
                    let written = connection.query_row(&sql, [], |row| row.get(0))?;
                    expect_rows(&format!("a file of {table}"), partition.rows as usize, written)?;
                }
                tables.insert(table, ExportedTable { columns, partitions: all.into_iter().map(|own| own.0).collect() });
            }
            Ok(Export { taken: now, facts: facts(connection, marks, config, now)?, tables })
        })
    }
}

fn facts(connection: &Connection, marks: Marks, config: &Config, now: Timestamp) -> Result<LedgerFacts, StoreError> {
    let mut settled = BTreeSet::new();
    for link in &Chain::load(connection)?.0 {
        let sql = "SELECT fingerprint FROM settled WHERE month = ?";
        let billed: Option<String> =
            connection.query_row(sql, [link.month.to_string()], |row| row.get(0)).optional()?;
        if billed == Some(corrections::fingerprint(connection, link)?) {
            settled.insert(link.month);
        }
    }
    let zone = &config.timezone;
    let months = std::iter::successors(Some(Month::of(now, zone).next()), |own| Some(own.previous()));
    Ok(LedgerFacts {
        schema_version: catalogue::schema_version(connection)?,
        // They stand outside the transaction and only rise, so no row of it has a later value.
        sequences: catalogue::sequences(connection)?,
        marks,
        settled,
        currency_decimals: config.currency.decimals(),
        timezone: zone.name().to_owned(),
        month_starts_ms: months.take(MONTHS_NOTED).map(|own| (own, own.range(zone).start.0)).collect(),
        overdue_after_ms: config.meter.overdue_after_ms(),
        billing_version: config.billing_version,
    })
}
