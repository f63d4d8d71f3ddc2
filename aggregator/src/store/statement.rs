//! Runs the statement's queries.

use duckdb::Row;
use gpuledger_model::config::Config;
use gpuledger_model::record::Basis;
use gpuledger_model::time::{Month, Timestamp};

use super::{Store, StoreError, month, rows, word};
use crate::billing::{self, BalanceRow, LineRow, Statement};

const STATEMENT_LINES: &str = include_str!("../../../queries/statement_lines.sql");
const FLEET_BALANCE: &str = include_str!("../../../queries/fleet_balance.sql");

impl Store {
    pub fn statement(&self, month: Month, config: &Config, now: Timestamp) -> Result<Statement, StoreError> {
        self.transaction(|connection| {
            month::prepare(connection, month, config, now)?;
            let lines = rows(connection, STATEMENT_LINES, line_row)?;
            let balances = rows(connection, FLEET_BALANCE, balance_row)?;
            Ok(billing::assemble(month, config, &lines, &balances))
        })
    }
}

fn line_row(row: &Row) -> Result<LineRow, StoreError> {
    let mut by_basis = Vec::new();
    for basis in Basis::OF_HELD_TIME {
        let part_ms: Option<i128> = row.get(format!("{}_part_ms", <&str>::from(basis)).as_str())?;
        by_basis.extend(part_ms.map(|part_ms| (basis, part_ms)));
    }
    let bases = |column: &str| -> Result<Vec<Basis>, StoreError> {
        row.get::<_, Option<String>>(column)?.unwrap_or_default().split_whitespace().map(word).collect()
    };
    Ok(LineRow {
        tenant: row.get("tenant")?,
        model: row.get("model")?,
        profile: row.get("profile")?,
        sharing: row.get::<_, Option<String>>("sharing")?.as_deref().map(word).transpose()?,
        rate_position: row.get("position")?,
        held_part_ms: row.get("held_part_ms")?,
        quantity_part_ms: row.get("quantity_part_ms")?,
        cost_minor_units: row.get("cost_minor_units")?,
        by_basis,
        active_part_ms: row.get("active_part_ms")?,
        active_bases: bases("active_bases")?,
        activity_unknown_part_ms: row.get("activity_unknown_part_ms")?,
        energy_mj: row.get("energy_mj")?,
        energy_bases: bases("energy_bases")?,
    })
}

fn balance_row(row: &Row) -> Result<BalanceRow, StoreError> {
    let mut part_ms = [0; billing::STATES.len()];
    for (part_ms, state) in part_ms.iter_mut().zip(billing::STATES) {
        *part_ms = row.get(format!("{state}_part_ms").as_str())?;
    }
    Ok(BalanceRow {
        model: row.get("model")?,
        gpus: row.get("gpus")?,
        simulated: row.get("simulated")?,
        capacity_part_ms: row.get("capacity_part_ms")?,
        part_ms,
        energy_mj: row.get("energy_mj")?,
    })
}
