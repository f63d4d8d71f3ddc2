//! Sums a statement's detail over the steps of a window of time, by any dimensions.

use std::ops::Range;

use duckdb::Connection;
use gpuledger_model::time::{DAY_MS, Timestamp};
use gpuledger_model::units::PART_MS_PER_GPU_HOUR;
use gpuledger_model::usage::record::Basis;

use super::detail::SelectedDetail;
use super::{Detail, stage_unmetered};
use crate::store::sql::{json_column, overlaps, parse_stored, rows, strings, visit_rows};
use crate::store::staging::{stage, temporary_table};
use crate::store::{StoreError, Transaction};

const USAGE_WINDOW: &str = include_str!("../../../../queries/steps/usage_window.sql");
const SPLIT_BY_SHARES: &str = include_str!("../../../../queries/steps/split_by_shares.sql");

/// The dimensions that are columns of `usage_window.sql`. Every other dimension is an attribute of the workload.
pub(crate) const USAGE_COLUMNS: [&str; 14] = [
    "tenant",
    "parent",
    "cost_centre",
    "cluster",
    "node",
    "gpu_uuid",
    "model",
    "profile",
    "sharing",
    "basis",
    "charge",
    "workload",
    "workload_kind",
    "workload_id",
];

/// The temporary table `step`: the steps into which a window is divided.
pub(crate) struct Steps<'t> {
    connection: &'t Connection,
    window: Range<Timestamp>,
}

/// The rows of a statement's detail that touch a window, each with its line's parent and cost centre.
pub(crate) struct WindowDetail<'a> {
    pub rows: SelectedDetail<'a>,
    steps: &'a Steps<'a>,
}

/// A line whose rows an answer may include, with its payer.
pub(crate) struct VisibleLine<'a> {
    pub id: &'a str,
    pub parent: Option<String>,
    pub cost_centre: Option<String>,
    /// Whether its rows will be divided among several cost centres.
    pub is_divided: bool,
}

/// One cost centre's part of a line: a row of the table `line_share` of `split_by_shares.sql`.
pub(crate) struct LineShare<'a> {
    pub line: &'a str,
    pub turn: i64,
    pub cost_centre: String,
    /// In minor units.
    pub cost: i128,
    /// What the earlier cost centres have left of the line's cost.
    pub cost_left: i128,
    /// Its part of the line's time, out of `whole`.
    pub part: Range<i128>,
    pub whole: i128,
}

/// The names of the dimensions that usage is grouped and filtered by.
pub(crate) struct Grouping<'a> {
    pub by: Vec<&'a str>,
    /// A row must have one of the listed values in each of these dimensions.
    pub only: Vec<(&'a str, &'a [String])>,
}

/// The sums of one step, one combination of dimensions and one basis.
pub(crate) struct StepSums {
    pub start: Timestamp,
    /// The value of each dimension in [`Grouping::by`].
    pub values: Vec<Option<String>>,
    /// The held part-milliseconds with their basis, if the charge is for usage.
    pub held: Option<(Basis, i128)>,
    pub prorated: bool,
    pub figures: Figures,
}

/// The sums beside held time. Each is `None` if no row has it.
#[derive(Default)]
pub(crate) struct Figures {
    pub active_part_ms: Option<i128>,
    pub activity_unknown_part_ms: Option<i128>,
    pub energy_mj: Option<i128>,
    /// The cost in millionths of the currency's minor unit.
    pub cost_millionths: Option<i128>,
    pub unpriced_part_ms: Option<i128>,
    pub corrected_part_ms: Option<i128>,
}

/// The idle and stranded time of one model in one step.
pub(crate) struct IdleRow {
    pub start: Timestamp,
    pub cluster: String,
    pub node: Option<String>,
    pub model: String,
    pub gpu_hours: f64,
}

impl<'t> Transaction<'t> {
    /// Stages `steps`, which together make up `window`.
    pub fn stage_steps(self, window: Range<Timestamp>, steps: &[Range<Timestamp>]) -> Result<Steps<'t>, StoreError> {
        stage(
            self.connection,
            "step (start_ms BIGINT, end_ms BIGINT)",
            steps.iter().map(|step| (step.start.0, step.end.0)),
        )?;
        Ok(Steps { connection: self.connection, window })
    }

    /// Returns the name of every attribute that some metered workload has.
    pub fn attribute_names(self) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT DISTINCT unnest(json_keys(attributes)) AS name FROM workload ORDER BY name";
        strings(self.connection, sql, [])
    }
}

impl Steps<'_> {
    /// Sums the idle and stranded time within `range`, by cluster or by node.
    pub fn idle_time(&self, range: Range<Timestamp>, by_node: bool) -> Result<Vec<IdleRow>, StoreError> {
        let sql = format!(
                    "SELECT step.start_ms, cluster, CASE WHEN {by_node} THEN node END, model, sum(held_part_ms) / {PART_MS_PER_GPU_HOUR}
                     FROM usage_quarter AS quarter JOIN series USING (series_id)
                     JOIN step ON quarter.start_ms >= step.start_ms AND quarter.start_ms < step.end_ms
                     WHERE state IN ('idle', 'stranded') AND quarter.start_ms >= {} AND quarter.start_ms < {} GROUP BY ALL",
                    range.start.0, range.end.0
                );
        rows(self.connection, &sql, |row| {
            Ok(IdleRow {
                start: Timestamp(row.get(0)?),
                cluster: row.get(1)?,
                node: row.get(2)?,
                model: row.get(3)?,
                gpu_hours: row.get(4)?,
            })
        })
    }
}

impl Detail<'_> {
    /// Selects the rows of `lines` that touch the window of `steps`. A line that will be divided keeps all its rows, so
    /// that each row is divided in the same way for every window.
    pub fn select_window<'a>(
        &self,
        steps: &'a Steps<'a>,
        lines: &[VisibleLine],
    ) -> Result<WindowDetail<'a>, StoreError> {
        stage(
            self.connection,
            "visible_line (line VARCHAR, parent VARCHAR, cost_centre VARCHAR, is_divided BOOLEAN)",
            lines.iter().map(|line| (line.id, &line.parent, &line.cost_centre, line.is_divided)),
        )?;
        let in_window = format!("from_ms < {} AND until_ms > {}", steps.window.end.0, steps.window.start.0);
        // Without the second condition, DuckDB can skip the rows outside the window unread.
        let or_divided = if lines.iter().any(|line| line.is_divided) { "OR is_divided" } else { "" };
        let sql = format!("FROM detail JOIN visible_line USING (line) WHERE ({in_window}) {or_divided}");
        temporary_table(self.connection, "selected_detail", &sql)?;
        Ok(WindowDetail { rows: SelectedDetail { connection: steps.connection }, steps })
    }
}

impl WindowDetail<'_> {
    /// Replaces each row of the lines in `shares` with a row for each of its cost centres.
    pub fn divide_among_cost_centres(&mut self, shares: &[LineShare]) -> Result<(), StoreError> {
        let connection = self.steps.connection;
        stage(
            connection,
            "line_share (line VARCHAR, turn BIGINT, cost_centre VARCHAR, cost HUGEINT, cost_left HUGEINT,
                part_start HUGEINT, part_end HUGEINT, whole HUGEINT)",
            shares.iter().map(|share| {
                let &LineShare { line, turn, ref cost_centre, cost, cost_left, ref part, whole } = share;
                (line, turn, cost_centre, cost, cost_left, part.start, part.end, whole)
            }),
        )?;
        temporary_table(connection, "selected_detail", SPLIT_BY_SHARES)
    }

    /// Calls `visit` with the sums of each group, and stops at its first error.
    pub fn sum_by_step(
        &self,
        grouping: &Grouping,
        now: Timestamp,
        mut visit: impl FnMut(StepSums) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let Steps { connection, window } = self.steps;
        stage(connection, "present (now_ms BIGINT)", [[now.0]])?;
        stage_unmetered(connection, &overlaps(&(window.start + -2 * DAY_MS..window.end + 2 * DAY_MS)))?;
        visit_rows(connection, &grouping_query(connection, grouping)?, |row| {
            let held = match (row.get::<_, Option<String>>(2)?, row.get(4)?) {
                (Some(basis), Some(part_ms)) => Some((parse_stored(&basis)?, part_ms)),
                _ => None,
            };
            let figures = Figures {
                active_part_ms: row.get(5)?,
                activity_unknown_part_ms: row.get(6)?,
                energy_mj: row.get(7)?,
                cost_millionths: row.get(8)?,
                unpriced_part_ms: row.get(9)?,
                corrected_part_ms: row.get(10)?,
            };
            visit(StepSums {
                start: Timestamp(row.get(0)?),
                values: json_column(row, 1)?,
                held,
                prorated: row.get(3)?,
                figures,
            })
        })
    }
}

/// Collects the names and values that come from outside. They reach the query only through the table `term`.
#[derive(Default)]
struct Arguments {
    /// Each text, with the number of the list that it belongs to.
    texts: Vec<(usize, String)>,
    list_count: usize,
    needs_attributes: bool,
}

impl Arguments {
    /// Returns a subquery that gives `texts`.
    fn list(&mut self, texts: &[String]) -> String {
        let number = self.list_count;
        self.list_count += 1;
        self.texts.extend(texts.iter().map(|text| (number, text.clone())));
        format!("(SELECT text FROM term WHERE number = {number})")
    }

    /// Returns an expression that gives a row's value in `dimension`.
    fn value(&mut self, dimension: &str) -> String {
        if USAGE_COLUMNS.contains(&dimension) {
            return format!("nullif({dimension}, '')");
        }
        self.needs_attributes = true;
        let pointer = format!("/{}", dimension.replace('~', "~0").replace('/', "~1"));
        format!("json_extract_string(coalesce(attributes, job_attributes), {})", self.list(&[pointer]))
    }
}

/// Stages the arguments of the query for one month's sums, and returns that query.
fn grouping_query(connection: &Connection, grouping: &Grouping) -> Result<String, StoreError> {
    let mut arguments = Arguments::default();
    let by: Vec<String> = grouping.by.iter().map(|dimension| arguments.value(dimension)).collect();
    let mut only = String::new();
    for (dimension, allowed) in &grouping.only {
        only += &format!(" AND coalesce({}, '') IN {}", arguments.value(dimension), arguments.list(allowed));
    }
    stage(connection, "term (number BIGINT, text VARCHAR)", arguments.texts)?;

    let attributes = "LEFT JOIN (SELECT workload_id AS workload_row, attributes FROM workload) USING (workload_row)";
    Ok(format!(
        "SELECT step_ms, to_json([{}]::VARCHAR[])::VARCHAR, CASE charge WHEN 'usage' THEN basis END,
                bool_or(prorated AND NOT is_correction),
                sum(held_part_ms) FILTER (NOT is_correction), sum(active_part_ms) FILTER (NOT is_correction),
                sum(held_part_ms) FILTER (active_part_ms IS NULL AND NOT is_correction),
                sum(energy_mj) FILTER (NOT is_correction), sum(cost), sum(held_part_ms) FILTER (cost IS NULL AND NOT is_correction),
                sum(held_part_ms) FILTER (is_correction)
         FROM ({USAGE_WINDOW}) {} WHERE true {only} GROUP BY ALL",
        by.join(", "),
        if arguments.needs_attributes { attributes } else { "" }
    ))
}
