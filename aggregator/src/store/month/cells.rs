//! A month's usage with its tenants, and the cells that the pricing reads from it.

use duckdb::{Connection, Row};
use gpuledger_billing::{Cell, HourlyUse};
use gpuledger_model::time::Timestamp;

use super::payers::Payers;
use crate::store::StoreError;
use crate::store::sql::{exists, parse_stored, rows};
use crate::store::staging::{discard, stage};

const OWNED_USAGE: &str = include_str!("../../../../queries/steps/owned_usage.sql");
const CELLS: &str = include_str!("../../../../queries/steps/cells.sql");
const CELL_HOURS: &str = include_str!("../../../../queries/steps/cell_hours.sql");

/// The temporary table `owned_usage`: the rows of `month_usage`, each with its tenant and the number of its cell.
pub(crate) struct OwnedUsage<'t> {
    connection: &'t Connection,
    first_cell: usize,
}

impl<'t> Payers<'t> {
    /// Gives each row of usage its tenant. The cells are numbered from `first_cell`.
    pub fn owned_usage(&self, first_cell: usize) -> Result<OwnedUsage<'t>, StoreError> {
        self.connection.execute_batch(&format!(
            "SET VARIABLE first_cell = {first_cell}; CREATE OR REPLACE TEMP TABLE owned_usage AS {OWNED_USAGE}"
        ))?;
        Ok(OwnedUsage { connection: self.connection, first_cell })
    }
}

impl<'t> OwnedUsage<'t> {
    pub(in crate::store) fn connection(&self) -> &'t Connection {
        self.connection
    }

    /// Returns the cells in the order of their numbers.
    pub fn cells(&self) -> Result<Vec<Cell>, StoreError> {
        rows(self.connection, CELLS, read_cell)
    }

    /// Returns how much was held in each hour in the cells that have these numbers.
    pub fn hourly_use(&self, cells: impl Iterator<Item = usize>) -> Result<Vec<HourlyUse>, StoreError> {
        stage(self.connection, "reserved_cell (cell BIGINT)", cells.map(|number| [number]))?;
        rows(self.connection, CELL_HOURS, |row| {
            Ok(HourlyUse { hour: row.get(0)?, cell: row.get(1)?, held: row.get(2)? })
        })
    }

    /// Returns the number that follows the last cell's.
    pub fn next_cell(&self) -> Result<usize, StoreError> {
        let sql = "SELECT coalesce(max(cell) + 1, ?) FROM owned_usage";
        Ok(self.connection.query_row(sql, [self.first_cell], |row| row.get(0))?)
    }

    pub fn has_tenant(&self, tenant: &str) -> Result<bool, StoreError> {
        exists(self.connection, "owned_usage WHERE tenant = ?", [tenant])
    }

    /// Frees the table's memory.
    pub fn discard(self) -> Result<(), StoreError> {
        discard(self.connection, "owned_usage")
    }
}

fn read_cell(row: &Row) -> Result<Cell, StoreError> {
    let text = |column: usize| row.get::<_, Option<String>>(column);
    Ok(Cell {
        period: Timestamp(row.get(1)?),
        state: row.get(2)?,
        tenant: row.get(3)?,
        cluster: row.get(4)?,
        model: row.get(5)?,
        profile: row.get(6)?,
        slice_parts: row.get(7)?,
        sharing: text(8)?.as_deref().map(parse_stored).transpose()?,
        slurm_type: row.get(9)?,
        basis: parse_stored(&row.get::<_, String>(10)?)?,
        active_basis: text(11)?.as_deref().map(parse_stored).transpose()?,
        energy_basis: text(12)?.as_deref().map(parse_stored).transpose()?,
        held: row.get(13)?,
        active: row.get(14)?,
        larger: row.get(15)?,
        energy_mj: row.get(16)?,
        memory_kib_ms: row.get(17)?,
    })
}
