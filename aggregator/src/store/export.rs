//! Writes the ledger's tables as Parquet files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use gpuledger_model::money::BillingVersion;
use gpuledger_model::time::Month;
use serde::{Deserialize, Serialize};

use super::catalogue::{self, Column};
use super::partition::partitions;
use super::sql::{quoted_name, quoted_path};
use super::staging::expect_rows;
use super::{Partition, StoreError, Transaction, Watermark};

/// One table of an export.
#[derive(Serialize, Deserialize)]
pub struct ExportedTable {
    pub columns: Vec<Column>,
    pub partitions: Vec<Partition>,
}

/// The facts that a rebuild and a statement need beside the tables.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LedgerFacts {
    pub schema_version: usize,
    /// The next value of each sequence.
    pub sequences: BTreeMap<String, i64>,
    pub marks: Watermark,
    /// The closed months whose usage is what was last billed, so that only an amendment can correct them.
    pub settled: BTreeSet<Month>,
    pub currency_decimals: u32,
    pub timezone: String,
    /// When recent months began. A reader checks its own rules for the time zone against these.
    pub month_starts_ms: BTreeMap<Month, i64>,
    pub overdue_after_ms: i64,
    /// The billing version that applies to the open months.
    #[serde(default)]
    pub billing_version: BillingVersion,
}

impl Partition {
    /// Returns the path that an export to `folder` gives this partition.
    pub fn file_in(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{}.parquet", self.digest))
    }
}

impl Transaction<'_> {
    /// Writes a file for each partition whose digest is not in `archived`. `check_running` is called between files, and
    /// its error ends the export.
    pub fn export_tables(
        self,
        folder: &Path,
        archived: &BTreeSet<String>,
        check_running: impl Fn() -> Result<(), StoreError>,
    ) -> Result<BTreeMap<String, ExportedTable>, StoreError> {
        let mut tables = BTreeMap::new();
        for (table, columns) in catalogue::tables(self.connection)? {
            check_running()?;
            let values: Vec<String> = columns
                .iter()
                .map(|column| format!("{} AS {}", column.portable(), quoted_name(&column.name)))
                .collect();
            let select = format!("SELECT {} FROM {}", values.join(", "), quoted_name(&table));

            let mut listed = Vec::new();
            for (partition, condition) in partitions(self.connection, &table, &columns)? {
                if !archived.contains(&partition.digest) {
                    check_running()?;
                    let file = quoted_path(&partition.file_in(folder))?;
                    let sql = format!("COPY ({select} WHERE {condition}) TO {file} (FORMAT parquet, COMPRESSION zstd)");
                    let written = self.connection.query_row(&sql, [], |row| row.get(0))?;
                    expect_rows(&format!("a file of {table}"), partition.rows as usize, written)?;
                }
                listed.push(partition);
            }
            tables.insert(table, ExportedTable { columns, partitions: listed });
        }
        Ok(tables)
    }

    pub fn schema_version(self) -> Result<usize, StoreError> {
        catalogue::schema_version(self.connection)
    }

    /// Returns each sequence's next value. Sequences stand outside the transaction and only rise, so no row that the
    /// transaction sees has a later value.
    pub fn sequences(self) -> Result<BTreeMap<String, i64>, StoreError> {
        catalogue::sequences(self.connection)
    }
}
