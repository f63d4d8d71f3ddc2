//! Works a month out: runs the steps in `queries/steps/`, and hands their rows to the pricing.

use std::ops::Range;

use duckdb::{Connection, Row};
use gpuledger_model::time::Timestamp;

use super::staging::{stage, temporary_table};
use super::{StoreError, cohorts, payers, rows, word};
use crate::billing::{self, BalanceRow, Cell, HourlyUse, Period, Priced, Terms};

const UNMETERED: &str = include_str!("../../../queries/steps/unmetered.sql");
const MONTH_USAGE: &str = include_str!("../../../queries/steps/month_usage.sql");
const OWNED_USAGE: &str = include_str!("../../../queries/steps/owned_usage.sql");
const CELLS: &str = include_str!("../../../queries/steps/cells.sql");
const CELL_HOURS: &str = include_str!("../../../queries/steps/cell_hours.sql");
const LINE_DETAIL: &str = include_str!("../../../queries/steps/line_detail.sql");
const DEVICE_SERVICE: &str = include_str!("../../../queries/steps/device_service.sql");
const FLEET_BALANCE: &str = include_str!("../../../queries/steps/fleet_balance.sql");
pub(super) const NODE_COVERAGE: &str = include_str!("../../../queries/steps/node_coverage.sql");

#[derive(Clone, Copy)]
pub(super) struct Depth {
    /// Keep workloads and devices apart in `owned_usage`, which takes far longer than cohorts.
    pub workloads: bool,
    /// Also find what each line is made of, day by day.
    pub detail: bool,
    /// Leave out the reassignments that no closed month has billed.
    pub billed_orders_only: bool,
}

impl Depth {
    pub const LINES: Depth = Depth { workloads: false, detail: false, billed_orders_only: false };
    pub const WORKLOADS: Depth = Depth { workloads: true, ..Depth::LINES };
    pub const DETAIL: Depth = Depth { detail: true, ..Depth::WORKLOADS };
}

/// Makes the view `unmetered` of the imported rows that `condition` picks. A row that has no id goes by its tenant and name.
pub(super) fn stage_unmetered(connection: &Connection, condition: &str) -> Result<(), StoreError> {
    connection.execute_batch(&format!(
        "CREATE OR REPLACE TEMP VIEW job AS
         SELECT *, coalesce(id, CASE kind WHEN 'imported' THEN tenant || '/' ELSE '' END || workload) AS job_id,
                coalesce(nullif(workload, ''), id, 'unnamed jobs') AS job_name
         FROM imported_usage WHERE {condition};
         CREATE OR REPLACE TEMP VIEW unmetered AS {UNMETERED}"
    ))?;
    Ok(())
}

/// As a condition on a table of intervals.
pub(super) fn overlaps(range: &Range<Timestamp>) -> String {
    format!("start_ms < {} AND end_ms > {}", range.end.0, range.start.0)
}

/// Makes `owned_usage`.
pub(super) fn gather(connection: &Connection, terms: &Terms, depth: Depth) -> Result<Vec<Period>, StoreError> {
    let periods = terms.periods(depth.detail);
    stage(
        connection,
        "billing_period (start_ms BIGINT, end_ms BIGINT, whole_days_start_ms BIGINT, whole_days_end_ms BIGINT,
                         rules_from_ms BIGINT, day DATE)",
        periods.iter().map(|Period { all, whole_days, rules_from, day }| {
            (all.start.0, all.end.0, whole_days.start.0, whole_days.end.0, rules_from.0, day.to_string())
        }),
    )?;
    stage_unmetered(connection, &overlaps(&terms.range))?;
    cohorts::choose(connection, terms, depth.workloads)?;
    temporary_table(connection, "month_usage", MONTH_USAGE)?;
    payers::stage_all(connection, terms, depth.billed_orders_only)?;
    temporary_table(connection, "owned_usage", OWNED_USAGE)?;
    connection.execute_batch("DROP TABLE month_usage")?;
    Ok(periods)
}

/// With `depth.detail` it also makes `worked_detail`, in the shape of `closed_detail`.
pub(super) fn price(connection: &Connection, terms: &Terms, depth: Depth) -> Result<Priced, StoreError> {
    let periods = gather(connection, terms, depth)?;
    let (cells, mut hours) = (rows(connection, CELLS, cell)?, Vec::new());
    if terms.has_fees() {
        let wanted = (0..cells.len()).filter(|&index| terms.any_reservation_concerns(&cells[index]));
        stage(connection, "reserved_cell (cell BIGINT)", wanted.map(|index| [index]))?;
        hours = rows(connection, CELL_HOURS, |row| {
            Ok(HourlyUse { hour: row.get(0)?, cell: row.get(1)?, held: row.get(2)? })
        })?;
    }
    let priced = billing::price(terms, &periods, cells, &hours);
    if depth.detail {
        stage_detail(connection, terms, &priced)?;
    }
    Ok(priced)
}

fn stage_detail(connection: &Connection, terms: &Terms, priced: &Priced) -> Result<(), StoreError> {
    let pieces = priced.charges.iter().flat_map(|charge| {
        let (id, costs) = (charge.id(terms.month), charge.piece_costs(&priced.cells));
        charge.pieces.iter().zip(costs).map(move |(piece, cost)| (charge, id.clone(), piece, cost))
    });
    stage(
        connection,
        "piece (number BIGINT, line VARCHAR, tenant VARCHAR, kind VARCHAR, model VARCHAR, profile VARCHAR,
                sharing VARCHAR, measure VARCHAR, period_start_ms BIGINT, cell BIGINT, cost HUGEINT)",
        pieces.enumerate().map(|(number, (charge, id, piece, cost))| {
            let (key, measure) = (&charge.key, charge.measure());
            let (kind, sharing) = (<&str>::from(key.kind), key.sharing.map(<&str>::from));
            let profile = Some(&key.profile).filter(|own| !own.is_empty());
            (number, id, &key.tenant, kind, &key.model, profile, sharing, measure, piece.period.0, piece.cell, cost)
        }),
    )?;
    temporary_table(connection, "worked_detail", "FROM closed_detail LIMIT 0")?;
    let sql = format!(
        "INSERT INTO worked_detail BY NAME SELECT *, $1 AS month, $1 AS usage_month, line AS usage_line FROM ({LINE_DETAIL})"
    );
    connection.execute(&sql, [terms.month.to_string()])?;
    Ok(())
}

/// Makes `device_service`, which the balances read beside `owned_usage`.
pub(super) fn stage_service(connection: &Connection, terms: &Terms) -> Result<(), StoreError> {
    let clock = (terms.now.0, terms.config.meter.overdue_after_ms());
    stage(connection, "clock (now_ms BIGINT, overdue_after_ms BIGINT)", [clock])?;
    temporary_table(connection, "device_service", DEVICE_SERVICE)
}

pub(super) fn balances(connection: &Connection) -> Result<Vec<BalanceRow>, StoreError> {
    rows(connection, FLEET_BALANCE, |row| {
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
    })
}

fn cell(row: &Row) -> Result<Cell, StoreError> {
    let text = |column: usize| row.get::<_, Option<String>>(column);
    Ok(Cell {
        period: Timestamp(row.get(1)?),
        state: row.get(2)?,
        tenant: row.get(3)?,
        cluster: row.get(4)?,
        model: row.get(5)?,
        profile: row.get(6)?,
        slice_parts: row.get(7)?,
        sharing: text(8)?.as_deref().map(word).transpose()?,
        slurm_type: row.get(9)?,
        basis: word(&row.get::<_, String>(10)?)?,
        active_basis: text(11)?.as_deref().map(word).transpose()?,
        energy_basis: text(12)?.as_deref().map(word).transpose()?,
        held: row.get(13)?,
        active: row.get(14)?,
        larger: row.get(15)?,
        energy_mj: row.get(16)?,
        memory_kib_ms: row.get(17)?,
    })
}
