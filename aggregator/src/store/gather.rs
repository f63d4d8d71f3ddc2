//! Finds who pays for a month's usage. A large fleet's workloads are taken a few days at a time, so that memory does
//! not grow with it.

use std::ops::Range;

use duckdb::Connection;
use gpuledger_billing::{Period, Terms};
use gpuledger_model::time::{DAY_MS, Timestamp};

use super::month::Depth;
use super::staging::{discard, stage, temporary_table};
use super::{StoreError, cohorts, payers};

const UNMETERED: &str = include_str!("../../../queries/steps/unmetered.sql");
const MONTH_USAGE: &str = include_str!("../../../queries/steps/month_usage.sql");
const OWNED_USAGE: &str = include_str!("../../../queries/steps/owned_usage.sql");
const PLACE_USAGE: &str =
    "SELECT cluster, node, model, simulated, state, sum(held_part_ms) AS part_ms, sum(energy_mj) AS energy_mj
     FROM owned_usage WHERE series_id IS NOT NULL GROUP BY ALL";

/// What the steps hold of one workload's day, over all their tables and sorts.
const BYTES_PER_ROW: u64 = 3_500;

/// Makes the view `unmetered` of the imported rows that `condition` picks. A row that has no id goes by its tenant and name.
pub(super) fn stage_unmetered(connection: &Connection, condition: &str) -> Result<(), StoreError> {
    Ok(connection.execute_batch(&format!(
        "CREATE OR REPLACE TEMP VIEW job AS
         SELECT *, coalesce(id, CASE kind WHEN 'imported' THEN tenant || '/' ELSE '' END || workload) AS job_id,
                coalesce(nullif(workload, ''), id, 'unnamed jobs') AS job_name
         FROM imported_usage WHERE {condition};
         CREATE OR REPLACE TEMP VIEW unmetered AS {UNMETERED}"
    ))?)
}

/// As a condition on a table of intervals.
pub(super) fn overlaps(range: &Range<Timestamp>) -> String {
    format!("start_ms < {} AND end_ms > {}", range.end.0, range.start.0)
}

pub(super) struct Gathering<'a> {
    pub terms: &'a Terms<'a>,
    pub periods: Vec<Period>,
    billed_orders_only: bool,
    /// Whole days, if there are several. Cohorts never need more than one.
    parts: Vec<Range<Timestamp>>,
    /// Whether the lines are best found from cohorts.
    pub by_cohort: bool,
    /// `owned_usage` is of the whole month's workloads already.
    in_hand: bool,
}

impl<'a> Gathering<'a> {
    /// Makes `billing_period`. With `depth.workloads` the caller will ask for those, whatever the lines need.
    pub fn new(connection: &Connection, terms: &'a Terms<'a>, depth: Depth) -> Result<Self, StoreError> {
        let suffice = cohorts::suffice(connection, terms)?;
        let count = if suffice && !depth.workloads { 1 } else { count_parts(connection, terms)? };
        let periods = terms.periods(depth.detail.is_some() || count > 1);
        let days = Vec::from_iter(periods.chunk_by(|one, next| one.day == next.day));
        let range = |days: &[&[Period]]| Some(days.first()?.first()?.all.start..days.last()?.last()?.all.end);
        let parts = Vec::from_iter(days.chunks((days.len() / count).max(1)).filter_map(range));
        stage(
            connection,
            "billing_period (start_ms BIGINT, end_ms BIGINT, whole_days_start_ms BIGINT, whole_days_end_ms BIGINT,
                             rules_from_ms BIGINT, day DATE)",
            periods.iter().map(|Period { all, whole_days, rules_from, day }| {
                (all.start.0, all.end.0, whole_days.start.0, whole_days.end.0, rules_from.0, day.to_string())
            }),
        )?;
        let (by_cohort, billed_orders_only) = (suffice && (count > 1 || !depth.workloads), depth.billed_orders_only);
        Ok(Gathering { terms, periods, billed_orders_only, parts, by_cohort, in_hand: false })
    }

    /// Calls `work` with each part of the month in `period_in_hand` and `owned_usage`, and leaves all of it summed in
    /// `place_usage`. Cells have the same numbers either way, and it returns how many there are.
    pub fn each_part(
        &mut self,
        connection: &Connection,
        by_cohort: bool,
        mut work: impl FnMut() -> Result<(), StoreError>,
    ) -> Result<usize, StoreError> {
        let parts = if by_cohort { std::slice::from_ref(&self.terms.range) } else { &self.parts };
        let spent =
            |names: &[&str]| names.iter().filter(|_| parts.len() > 1).try_for_each(|own| discard(connection, own));
        let mut cells = 0;
        for (number, part) in parts.iter().enumerate() {
            if by_cohort || !self.in_hand {
                self.gather(connection, part, by_cohort, cells)?;
                spent(&["month_usage", "named_workload", "payer"])?;
                match number {
                    0 => temporary_table(connection, "place_usage", PLACE_USAGE)?,
                    _ => connection.execute_batch(&format!("INSERT INTO place_usage {PLACE_USAGE}"))?,
                }
            }
            work()?;
            cells = connection
                .query_row("SELECT coalesce(max(cell) + 1, ?) FROM owned_usage", [cells], |row| row.get(0))?;
            spent(&["owned_usage"])?;
        }
        self.in_hand = !by_cohort && parts.len() == 1;
        Ok(cells)
    }

    fn gather(
        &self,
        connection: &Connection,
        part: &Range<Timestamp>,
        by_cohort: bool,
        first_cell: usize,
    ) -> Result<(), StoreError> {
        connection.execute_batch(&format!(
            "SET VARIABLE first_cell = {first_cell};
             CREATE OR REPLACE TEMP VIEW period_in_hand AS FROM billing_period WHERE {}",
            overlaps(part)
        ))?;
        stage_unmetered(connection, &overlaps(part))?;
        cohorts::choose(connection, by_cohort)?;
        temporary_table(connection, "month_usage", MONTH_USAGE)?;
        payers::stage_all(connection, self.terms, self.billed_orders_only)?;
        temporary_table(connection, "owned_usage", OWNED_USAGE)
    }
}

fn count_parts(connection: &Connection, terms: &Terms) -> Result<usize, StoreError> {
    let sql = format!(
        "SELECT (SELECT count(*) FROM usage_day WHERE start_ms > ? AND start_ms < ?)
              + (SELECT count(*) FROM imported_usage WHERE {})",
        overlaps(&terms.range)
    );
    let rows: u64 = connection.query_row(&sql, [terms.range.start.0 - DAY_MS, terms.range.end.0], |row| row.get(0))?;
    Ok((rows * BYTES_PER_ROW).div_ceil(terms.config.ledger.memory).max(1) as usize)
}
