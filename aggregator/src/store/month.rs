//! Works a month out: runs the steps in `queries/steps/`, and hands their rows to the pricing.

use duckdb::{Connection, Row};
use gpuledger_billing;
use gpuledger_billing::{BalanceRow, Cell, HourlyUse, Priced, Terms};
use gpuledger_model::time::Timestamp;

use super::gather::Gathering;
use super::staging::{stage, temporary_table};
use super::{StoreError, rows, word};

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
    /// Also find what each line is made of, day by day, and put that in this table.
    pub detail: Option<&'static str>,
    /// Leave out the reassignments that no closed month has billed.
    pub billed_orders_only: bool,
}

impl Depth {
    pub const LINES: Depth = Depth { workloads: false, detail: None, billed_orders_only: false };
    pub const WORKLOADS: Depth = Depth { workloads: true, ..Depth::LINES };
    pub const DETAIL: Depth = Depth { detail: Some("open_detail"), ..Depth::WORKLOADS };
    /// For a close, whose rows are too many to pass through a temporary table.
    pub const CLOSED: Depth = Depth { detail: Some("closed_detail"), ..Depth::WORKLOADS };
}

pub(super) fn price(connection: &Connection, month: &mut Gathering) -> Result<Priced, StoreError> {
    let (terms, mut cells, mut hours) = (month.terms, Vec::new(), Vec::new());
    month.each_part(connection, month.by_cohort, || {
        let first = cells.len();
        cells.extend(rows(connection, CELLS, cell)?);
        if terms.has_fees() {
            let wanted = (first..cells.len()).filter(|&index| terms.any_reservation_concerns(&cells[index]));
            stage(connection, "reserved_cell (cell BIGINT)", wanted.map(|index| [index]))?;
            hours.extend(rows(connection, CELL_HOURS, |row| {
                Ok(HourlyUse { hour: row.get(0)?, cell: row.get(1)?, held: row.get(2)? })
            })?);
        }
        Ok(())
    })?;
    Ok(gpuledger_billing::price(terms, &month.periods, cells, &hours))
}

/// Runs `sql` for each part of the month, with that part's rows in `worked_detail`, named as in `closed_detail`.
pub(super) fn with_detail(
    connection: &Connection,
    month: &mut Gathering,
    priced: &Priced,
    sql: &str,
) -> Result<(), StoreError> {
    stage_pieces(connection, month.terms, priced)?;
    let name = month.terms.month;
    let sql = format!(
        "CREATE OR REPLACE TEMP VIEW worked_detail AS
             SELECT *, '{name}' AS month, '{name}' AS usage_month, line AS usage_line FROM ({LINE_DETAIL});
         {sql}"
    );
    if month.each_part(connection, false, || Ok(connection.execute_batch(&sql)?))? != priced.cells.len() {
        return Err(StoreError::Database(format!(
            "the cohorts of {name} differ from its workloads; run `gpuledger verify`"
        )));
    }
    Ok(())
}

fn stage_pieces(connection: &Connection, terms: &Terms, priced: &Priced) -> Result<(), StoreError> {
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
    )
}

/// Makes `device_service`, which the balances read beside `place_usage`.
pub(super) fn stage_service(connection: &Connection, terms: &Terms) -> Result<(), StoreError> {
    let clock = (terms.now.0, terms.config.meter.overdue_after_ms());
    stage(connection, "clock (now_ms BIGINT, overdue_after_ms BIGINT)", [clock])?;
    temporary_table(connection, "device_service", DEVICE_SERVICE)
}

pub(super) fn balances(connection: &Connection) -> Result<Vec<BalanceRow>, StoreError> {
    rows(connection, FLEET_BALANCE, |row| {
        let mut part_ms = [0; gpuledger_billing::STATES.len()];
        for (part_ms, state) in part_ms.iter_mut().zip(gpuledger_billing::STATES) {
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
