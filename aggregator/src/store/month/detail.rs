//! A statement's detail: what each line is made of, by day, workload and device.

use std::collections::HashMap;
use std::marker::PhantomData;

use duckdb::{Connection, Row, params};
use gpuledger_billing::{Correction, LineDay, Statement};
use gpuledger_model::time::{Month, Timestamp};

use super::OwnedUsage;
use crate::store::sql::{parse_stored, rows, visit_rows};
use crate::store::staging::{column_definitions, stage};
use crate::store::{StoreError, Transaction};

const LINE_DETAIL: &str = include_str!("../../../../queries/steps/line_detail.sql");
const CORRECTED_DETAIL: &str = include_str!("../../../../queries/steps/corrected_detail.sql");
const ROUND_BY_WORKLOAD: &str = include_str!("../../../../queries/steps/round_by_workload.sql");

/// The temporary table `open_detail`, which has the columns of `closed_detail`. It collects the detail of a statement
/// that is being worked out.
#[derive(Clone, Copy)]
pub(crate) struct OpenDetail<'t> {
    connection: &'t Connection,
}

/// Where the detail of a statement that is being worked out goes.
#[derive(Clone, Copy)]
pub(crate) enum DetailTarget<'t> {
    /// All of it goes to the temporary table.
    Open(OpenDetail<'t>),
    /// Only the corrections' rows go to the temporary table. The month is being closed, and its own rows are too many
    /// to pass through one, so they go straight to `closed_detail`.
    Closing(OpenDetail<'t>),
}

/// The temporary view `detail`: all the detail of one statement, open or closed.
pub(crate) struct Detail<'t> {
    pub(super) connection: &'t Connection,
    /// The table that the view reads, with its condition.
    source: String,
}

/// The temporary table `selected_detail`: a copy of some rows of `detail`, which may be changed.
pub(crate) struct SelectedDetail<'t> {
    pub(super) connection: &'t Connection,
}

/// The part of a line's cost that falls in one period and cell.
pub(crate) struct Piece<'a> {
    pub line: String,
    pub tenant: &'a str,
    pub kind: &'static str,
    pub model: &'a str,
    pub profile: Option<&'a str>,
    pub sharing: Option<&'static str>,
    /// The figure by which the cost is divided among workloads.
    pub measure: &'a str,
    pub period: Timestamp,
    /// This is `None` for a fee.
    pub cell: Option<usize>,
    pub cost_minor_units: Option<i128>,
}

/// The temporary table `piece`: the [`Piece`]s of all lines of one month.
pub(crate) struct Pieces<'t> {
    connection: &'t Connection,
    month: Month,
}

/// The temporary table `corrected`: the lines of a closed month that a statement corrects.
pub(crate) struct CorrectedLines<'t> {
    transaction: PhantomData<Transaction<'t>>,
}

/// What one tenant held and was charged on one day.
pub(crate) struct DaySums {
    pub tenant: String,
    pub day: String,
    pub held_part_ms: i128,
    pub cost_minor_units: Option<i128>,
}

/// A model of GPU that a tenant has used in a cluster.
pub(crate) struct UsedModel {
    pub tenant: String,
    pub cluster: String,
    pub model: String,
}

/// A line's cost in minor units, as it was billed and before it was rounded.
pub(crate) struct LinePrice<'a> {
    pub line: &'a str,
    /// The figure that the line bills.
    pub measure: &'static str,
    pub cost: i128,
    pub exact_cost: f64,
}

impl<'t> Transaction<'t> {
    /// Makes an empty table for a statement's detail.
    pub fn open_detail(self) -> Result<OpenDetail<'t>, StoreError> {
        let columns = column_definitions(self.connection, "FROM closed_detail")?;
        self.connection.execute_batch(&format!("CREATE OR REPLACE TEMP TABLE open_detail ({columns})"))?;
        Ok(OpenDetail { connection: self.connection })
    }

    /// Selects the detail that `month` was closed with.
    pub fn closed_detail(self, month: Month) -> Result<Detail<'t>, StoreError> {
        Detail::new(self.connection, &format!("closed_detail WHERE month = '{month}'"))
    }

    pub fn stage_pieces<'a>(
        self,
        month: Month,
        pieces: impl Iterator<Item = Piece<'a>>,
    ) -> Result<Pieces<'t>, StoreError> {
        stage(
            self.connection,
            "piece (number BIGINT, line VARCHAR, tenant VARCHAR, kind VARCHAR, model VARCHAR, profile VARCHAR,
                sharing VARCHAR, measure VARCHAR, period_start_ms BIGINT, cell BIGINT, cost HUGEINT)",
            pieces.enumerate().map(|(number, piece)| {
                let Piece { line, tenant, kind, model, profile, sharing, measure, period, cell, cost_minor_units } =
                    piece;
                (number, line, tenant, kind, model, profile, sharing, measure, period.0, cell, cost_minor_units)
            }),
        )?;
        Ok(Pieces { connection: self.connection, month })
    }
}

impl<'t> DetailTarget<'t> {
    /// Returns the table that takes the detail of the corrections.
    pub fn for_corrections(self) -> OpenDetail<'t> {
        match self {
            DetailTarget::Open(open_detail) | DetailTarget::Closing(open_detail) => open_detail,
        }
    }
}

impl Pieces<'_> {
    /// Divides the pieces among the rows of `usage`, and adds the result to `target`.
    pub fn write_detail(&self, usage: &OwnedUsage, target: DetailTarget) -> Result<(), StoreError> {
        let table = match target {
            DetailTarget::Open(_) => "open_detail",
            DetailTarget::Closing(_) => "closed_detail",
        };
        self.with_worked_detail(usage, &format!("INSERT INTO {table} BY NAME FROM worked_detail"))
    }

    /// Divides the pieces of a closed month among the rows of `usage`, and adds what differs from the billed detail to
    /// the detail of the statement that corrects it.
    pub fn write_corrected_detail(&self, usage: &OwnedUsage, _lines: &CorrectedLines) -> Result<(), StoreError> {
        self.with_worked_detail(usage, &format!("INSERT INTO open_detail BY NAME {CORRECTED_DETAIL}"))
    }

    /// Runs `sql` with the view `worked_detail`, whose columns are named as in `closed_detail`.
    fn with_worked_detail(&self, _usage: &OwnedUsage, sql: &str) -> Result<(), StoreError> {
        let month = self.month;
        Ok(self.connection.execute_batch(&format!(
            "CREATE OR REPLACE TEMP VIEW worked_detail AS
             SELECT *, '{month}' AS month, '{month}' AS usage_month, line AS usage_line FROM ({LINE_DETAIL});
         {sql}"
        ))?)
    }
}

impl<'t> OpenDetail<'t> {
    /// Stages the lines that the statement of `month` corrects.
    pub fn stage_corrected<'a>(
        self,
        month: Month,
        corrections: impl Iterator<Item = &'a Correction>,
    ) -> Result<CorrectedLines<'t>, StoreError> {
        stage(
            self.connection,
            "corrected (month VARCHAR, line VARCHAR, usage_month VARCHAR, usage_line VARCHAR)",
            corrections.map(|Correction { line, corrects, .. }| {
                (month.to_string(), &line.id, corrects.month.to_string(), &corrects.line)
            }),
        )?;
        Ok(CorrectedLines { transaction: PhantomData })
    }

    /// Adds a row for the cost of each correction in the statement's total. Such a cost belongs to no day and no
    /// workload.
    pub fn add_correction_costs(self, statement: &Statement) -> Result<(), StoreError> {
        let month = statement.month;
        let corrections = statement.tenants.iter().flat_map(|tenant| {
            let in_total = tenant.corrections.iter().filter(|correction| correction.currency == statement.currency);
            in_total.map(|correction| (&tenant.tenant, correction))
        });
        let mut insert = self.connection.prepare(
        "INSERT INTO open_detail (month, line, usage_month, usage_line, tenant, kind, model, profile, sharing, cost_minor_units)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
        for (tenant, Correction { corrects, line, .. }) in corrections {
            let cost = line.cost.map(|cost| statement.minor_units(cost));
            let model = if line.model.is_empty() { None } else { Some(&line.model) };
            insert.execute(params![
                month.to_string(),
                line.id,
                corrects.month.to_string(),
                corrects.line,
                tenant,
                <&str>::from(line.kind),
                model,
                line.profile,
                line.sharing.map(<&str>::from),
                cost
            ])?;
        }
        Ok(())
    }

    /// Copies the rows of the corrections and credits that `month` was closed with, with or without their costs.
    pub fn copy_closed_corrections(self, month: Month, with_costs: bool) -> Result<(), StoreError> {
        self.connection.execute(
            "INSERT INTO open_detail SELECT * REPLACE (CASE WHEN $2 THEN cost_minor_units END AS cost_minor_units)
             FROM closed_detail WHERE month = $1 AND (usage_month <> month OR kind = 'credit')",
            params![month.to_string(), with_costs],
        )?;
        Ok(())
    }

    /// Makes the collected rows readable as a statement's detail.
    pub fn finish(self) -> Result<Detail<'t>, StoreError> {
        Detail::new(self.connection, "open_detail")
    }
}

impl<'t> Detail<'t> {
    fn new(connection: &'t Connection, source: &str) -> Result<Detail<'t>, StoreError> {
        connection.execute_batch(&format!("CREATE OR REPLACE TEMP VIEW detail AS FROM {source}"))?;
        Ok(Detail { connection, source: source.to_owned() })
    }

    /// Takes the rows of some lines out of the view.
    pub fn without_lines<'a>(self, ids: impl Iterator<Item = &'a str>) -> Result<Detail<'t>, StoreError> {
        stage(self.connection, "hidden_line (line VARCHAR)", ids.map(|id| [id]))?;
        Detail::new(self.connection, &format!("(FROM {}) WHERE line NOT IN (FROM hidden_line)", self.source))
    }

    /// Returns each tenant's days, without the corrections.
    pub fn days(&self) -> Result<Vec<DaySums>, StoreError> {
        days(self.connection, "(FROM detail WHERE usage_month = month)")
    }

    /// Returns the days of each line and correction.
    pub fn line_days(&self) -> Result<Vec<LineDay>, StoreError> {
        let sql = "SELECT line, day::VARCHAR, coalesce(sum(held_part_ms), 0), sum(cost_minor_units)
                   FROM detail WHERE day IS NOT NULL GROUP BY ALL";
        rows(self.connection, sql, |row| {
            let day = parse_stored(&row.get::<_, String>(1)?)?;
            Ok(LineDay { line: row.get(0)?, day, held_part_ms: row.get(2)?, cost_minor_units: row.get(3)? })
        })
    }

    /// Returns the days of each line, by the line's id. A correction has none.
    pub fn days_by_line(&self) -> Result<HashMap<String, Vec<DaySums>>, StoreError> {
        let sql = "SELECT tenant, day::VARCHAR, coalesce(sum(held_part_ms) FILTER (kind = 'usage'), 0), sum(cost_minor_units), line
                   FROM detail WHERE usage_month = month AND day IS NOT NULL GROUP BY ALL";
        let mut by_line: HashMap<String, Vec<DaySums>> = HashMap::new();
        visit_rows(self.connection, sql, |row| {
            by_line.entry(row.get(4)?).or_default().push(day_sums(row)?);
            Ok(())
        })?;
        Ok(by_line)
    }

    /// Returns the models on which each tenant's peak memory is known, without the corrections.
    pub fn models_with_known_memory(&self) -> Result<Vec<UsedModel>, StoreError> {
        let sql = "SELECT DISTINCT tenant, cluster, model FROM detail WHERE memory_peak_bytes IS NOT NULL AND usage_month = month ORDER BY ALL";
        rows(self.connection, sql, |row| {
            Ok(UsedModel { tenant: row.get(0)?, cluster: row.get(1)?, model: row.get(2)? })
        })
    }

    /// Selects all rows of one line.
    pub fn select_line(&self, line_id: &str) -> Result<SelectedDetail<'t>, StoreError> {
        self.connection
            .execute("CREATE OR REPLACE TEMP TABLE selected_detail AS FROM detail WHERE line = ?", [line_id])?;
        Ok(SelectedDetail { connection: self.connection })
    }
}

impl SelectedDetail<'_> {
    pub fn days(&self) -> Result<Vec<DaySums>, StoreError> {
        days(self.connection, "selected_detail")
    }

    /// Divides each line's cost among its workloads again, for the whole month at once. The selection must have all
    /// the rows of each line that it has.
    pub fn round_by_workload<'a>(&mut self, prices: impl Iterator<Item = LinePrice<'a>>) -> Result<(), StoreError> {
        let table = "line_price (line VARCHAR, measure VARCHAR, line_cost HUGEINT, exact_line_cost DOUBLE)";
        stage(self.connection, table, prices.map(|price| (price.line, price.measure, price.cost, price.exact_cost)))?;
        Ok(self.connection.execute_batch(ROUND_BY_WORKLOAD)?)
    }

    /// Removes all rows but those of the workloads whose name or id is `workload`.
    pub fn keep_workload(&mut self, workload: &str) -> Result<(), StoreError> {
        let sql = "DELETE FROM selected_detail WHERE NOT coalesce(? IN (workload, workload_id), false)";
        self.connection.execute(sql, [workload])?;
        Ok(())
    }
}

fn days(connection: &Connection, source: &str) -> Result<Vec<DaySums>, StoreError> {
    let sql = format!(
        "SELECT tenant, day::VARCHAR, coalesce(sum(held_part_ms) FILTER (kind = 'usage'), 0), sum(cost_minor_units)
         FROM {source} WHERE day IS NOT NULL GROUP BY ALL ORDER BY ALL"
    );
    rows(connection, &sql, day_sums)
}

fn day_sums(row: &Row) -> Result<DaySums, StoreError> {
    Ok(DaySums { tenant: row.get(0)?, day: row.get(1)?, held_part_ms: row.get(2)?, cost_minor_units: row.get(3)? })
}
