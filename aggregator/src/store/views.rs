//! Writes a copy of the ledger, or of the views that reports read, into another database file.
//!
//! The views depend on the configuration and on the pricing, so SQL alone cannot define them. They are written out as
//! tables.

use std::marker::PhantomData;
use std::path::Path;

use duckdb::{Connection, params};
use gpuledger_billing::render::sheet::Sheet;
use gpuledger_model::time::Month;
use rust_decimal::Decimal;
use strum::VariantArray;

use super::month::{Detail, NodeMonth};
use super::sheets::stage_sheet;
use super::sql::quoted_path;
use super::staging::column_definitions;
use super::{Store, StoreError, Transaction};

/// A view that is too long to pass through memory. Its query gives one month's rows.
pub(super) struct LongView {
    pub name: &'static str,
    pub query: &'static str,
}

pub(super) const DAILY_GOODPUT: LongView =
    LongView { name: "daily_goodput", query: include_str!("../../../queries/steps/view_daily_goodput.sql") };
pub(super) const DAILY_USAGE: LongView =
    LongView { name: "daily_usage", query: include_str!("../../../queries/steps/view_daily_usage.sql") };
const LONG_VIEWS: [LongView; 4] = [
    DAILY_GOODPUT,
    DAILY_USAGE,
    LongView { name: "daily_cost", query: include_str!("../../../queries/steps/view_daily_cost.sql") },
    LongView { name: "node_months", query: include_str!("../../../queries/steps/view_node_months.sql") },
];

/// A view that is short enough to be made in memory, as a sheet.
#[derive(Clone, Copy, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum ShortView {
    Statements,
    StatementLines,
    TenantMonths,
    MigOffers,
    Grants,
    Findings,
    ControlActions,
}

/// The temporary table `statement_month`, whose one row has what all rows of a month's views share.
pub(crate) struct StatementMonth<'t> {
    transaction: PhantomData<Transaction<'t>>,
}

/// The database file that a copy is being written to.
pub(crate) struct DatabaseCopy<'t> {
    connection: &'t Connection,
    name: &'t str,
    has_long_views: bool,
}

/// Drops the views from a ledger that was restored from a backup, in which they are out of date.
pub(super) fn drop_from_restored(connection: &Connection) -> Result<(), StoreError> {
    let mut sql = String::new();
    for view in LONG_VIEWS {
        sql += &format!("DROP TABLE IF EXISTS {};", view.name);
    }
    for view in ShortView::VARIANTS {
        sql += &format!("DROP TABLE IF EXISTS {view};");
    }
    Ok(connection.execute_batch(&sql)?)
}

impl Store {
    /// Makes a database at `path`, which must not exist, and lets `fill` write it from one snapshot of the ledger.
    pub fn write_copy(
        &self,
        path: &Path,
        fill: impl FnOnce(Transaction, &mut DatabaseCopy) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        // An attached database is seen by every connection, so each copy has its own name.
        let name = format!("copy_{}", uuid::Uuid::new_v4().simple());
        let outer = self.connection()?;
        outer.execute_batch(&format!("ATTACH {} AS {name}", quoted_path(path)?))?;
        let written = self.transaction(|transaction| {
            fill(
                transaction,
                &mut DatabaseCopy { connection: transaction.connection, name: &name, has_long_views: false },
            )
        });
        let checkpointed = written.and_then(|()| Ok(outer.execute_batch(&format!("CHECKPOINT {name}"))?));
        checkpointed.and(outer.execute_batch(&format!("DETACH {name}")).map_err(Into::into))
    }
}

impl<'t> Transaction<'t> {
    /// Stages a month's currency. The views' money will have `places` decimal places.
    pub fn stage_statement_month(
        self,
        month: Month,
        currency: &str,
        minor_unit: Decimal,
        places: u32,
        simulated: bool,
    ) -> Result<StatementMonth<'t>, StoreError> {
        let sql = format!(
            "CREATE OR REPLACE TEMP TABLE statement_month AS
         SELECT ? AS month, ? AS currency, ?::DECIMAL({}, {places}) AS minor_unit, ? AS simulated",
            places + 1
        );
        self.connection.execute(&sql, params![month.to_string(), currency, minor_unit.to_string(), simulated])?;
        Ok(StatementMonth { transaction: PhantomData })
    }
}

impl DatabaseCopy<'_> {
    /// Copies all of the ledger's tables.
    pub fn add_ledger(&self) -> Result<(), StoreError> {
        let ledger: String = self.connection.query_row("SELECT current_database()", [], |row| row.get(0))?;
        Ok(self.connection.execute_batch(&format!("COPY FROM DATABASE {ledger} TO {}", self.name))?)
    }

    /// Adds one month's rows to each of the long views.
    pub fn add_month(
        &mut self,
        _month: &StatementMonth,
        _detail: &Detail,
        _nodes: &NodeMonth,
    ) -> Result<(), StoreError> {
        let database = self.name;
        for LongView { name, query } in LONG_VIEWS {
            if !self.has_long_views {
                let columns = column_definitions(self.connection, query)?;
                self.connection.execute_batch(&format!("CREATE TABLE {database}.{name} ({columns})"))?;
            }
            self.connection.execute_batch(&format!("INSERT INTO {database}.{name} {query}"))?;
        }
        self.has_long_views = true;
        Ok(())
    }

    pub fn add_short_view(&self, view: ShortView, sheet: &Sheet) -> Result<(), StoreError> {
        let query = stage_sheet(self.connection, sheet)?;
        Ok(self.connection.execute_batch(&format!("CREATE TABLE {}.{view} AS {query}", self.name))?)
    }
}
