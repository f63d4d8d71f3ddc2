//! Answers a question about usage from the detail of the statements, so that the two always agree.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use duckdb::Connection;
use gpuledger_billing::{Statement, gpu_hours, quotient};
use gpuledger_model::config::Config;
use gpuledger_model::time::{DAY_MS, Month, Timestamp};
use gpuledger_model::units::PART_MS_PER_GPU_HOUR;
use gpuledger_model::usage::record::Basis;

use super::chain::Chain;
use super::gather::{overlaps, stage_unmetered};
use super::month::Depth;
use super::staging::{stage, temporary_table};
use super::workload_costs::round_by_workload;
use super::{Store, StoreError, rows, statement, unreadable, word};
use crate::ledger::usage::{COLUMNS, Dimension, Idle, MOST_ROWS, Usage, UsageQuestion, UsageRow};

const USAGE_WINDOW: &str = include_str!("../../../queries/steps/usage_window.sql");

/// A step's start, the dimensions' values, and the currency with its decimal places.
type Key = (Timestamp, Vec<Option<String>>, String, u32);

#[derive(Default)]
struct Sums {
    held: BTreeMap<Basis, i128>,
    /// Active, unknown activity, energy, cost, unpriced and corrected.
    figures: [Option<i128>; 6],
    prorated: bool,
}

fn window(steps: &[Range<Timestamp>]) -> Range<Timestamp> {
    steps.first().zip(steps.last()).map(|(first, last)| first.start..last.end).unwrap_or_default()
}

/// Those that the window touches. A closed month may have been cut by another zone.
fn months(chain: &Chain, window: &Range<Timestamp>, config: &Config, now: Timestamp) -> Vec<Month> {
    let [first, last] = [window.start + -DAY_MS, window.end + DAY_MS].map(|own| Month::of(own, &config.timezone));
    let all = std::iter::successors(Some(first), |own| Some(own.next())).take_while(|&own| own <= last);
    let touches = |own: Range<Timestamp>| own.start < window.end && own.end > window.start;
    all.filter(|&own| touches(chain.terms(own, config, now).range)).collect()
}

fn stage_steps(connection: &Connection, steps: &[Range<Timestamp>]) -> Result<(), StoreError> {
    stage(connection, "step (start_ms BIGINT, end_ms BIGINT)", steps.iter().map(|own| (own.start.0, own.end.0)))
}

/// The query for one month's sums. Names and values from outside reach it only as the table `term`.
fn grouping(connection: &Connection, question: &UsageQuestion) -> Result<String, StoreError> {
    let (mut terms, mut with_attributes) = (Vec::new(), false);
    let mut term = |values: Vec<String>| {
        terms.push(values);
        format!("(SELECT text FROM term WHERE number = {})", terms.len() - 1)
    };
    let dimensions = question.by.iter().chain(question.only.iter().map(|own| &own.0));
    let mut value_of = |dimension: &Dimension| match COLUMNS.iter().find(|&&own| own == dimension.name()) {
        Some(column) => format!("nullif({column}, '')"),
        None => {
            with_attributes = true;
            let pointer = format!("/{}", dimension.name().replace('~', "~0").replace('/', "~1"));
            format!("json_extract_string(coalesce(attributes, job_attributes), {})", term(vec![pointer]))
        }
    };
    let mut by: Vec<String> = dimensions.map(&mut value_of).collect();
    let tested = by.split_off(question.by.len()).into_iter().zip(&question.only);
    let only: String =
        tested.map(|(own, only)| format!(" AND coalesce({own}, '') IN {}", term(only.1.clone()))).collect();
    let terms = terms.into_iter().enumerate().flat_map(|(number, all)| all.into_iter().map(move |own| (number, own)));
    stage(connection, "term (number BIGINT, text VARCHAR)", terms)?;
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
        if with_attributes { attributes } else { "" }
    ))
}

fn add_month(
    connection: &Connection,
    statement: &Statement,
    question: &UsageQuestion,
    sums: &mut BTreeMap<Key, Sums>,
    now: Timestamp,
) -> Result<(), StoreError> {
    let seen = statement.tenants.iter().filter(|tenant| question.admits(tenant));
    let seen = seen.map(|own| (&own.tenant, &own.parent, &own.cost_centre));
    stage(connection, "seen (tenant VARCHAR, parent VARCHAR, cost_centre VARCHAR)", seen)?;
    let window = window(&question.steps);
    let (start, end) = (window.start.0, window.end.0);
    let own = format!("FROM detail JOIN seen USING (tenant) WHERE from_ms < {end} AND until_ms > {start}");
    stage(connection, "present (now_ms BIGINT)", [[now.0]])?;
    temporary_table(connection, "own_detail", &own)?;
    let is_whole_month = question.steps.iter().any(|step| step.start <= statement.start && step.end >= statement.end);
    if is_whole_month && question.names_workloads() {
        round_by_workload(connection, statement, statement.tenants.iter().flat_map(|tenant| &tenant.lines))?;
    }
    stage_unmetered(connection, &overlaps(&(window.start + -2 * DAY_MS..window.end + 2 * DAY_MS)))?;
    rows(connection, &grouping(connection, question)?, |row| {
        let values = serde_json::from_str(&row.get::<_, String>(1)?).map_err(unreadable)?;
        let key = (Timestamp(row.get(0)?), values, statement.currency.clone(), statement.total.scale());
        let own = sums.entry(key).or_default();
        if let Some((basis, held)) = row.get::<_, Option<String>>(2)?.zip(row.get::<_, Option<i128>>(4)?) {
            *own.held.entry(word(&basis)?).or_default() += held;
        }
        own.prorated |= row.get::<_, bool>(3)?;
        for (sum, column) in own.figures.iter_mut().zip(5..) {
            *sum = sum.iter().copied().chain(row.get::<_, Option<i128>>(column)?).reduce(|a, b| a + b);
        }
        if sums.len() > MOST_ROWS {
            let advice = "ask for fewer dimensions or steps, or a shorter window";
            return Err(StoreError::Refused(format!("the answer has over {MOST_ROWS} rows; {advice}")));
        }
        Ok(())
    })?;
    Ok(())
}

fn row(question: &UsageQuestion, (start, values, currency, places): Key, sums: Sums) -> UsageRow {
    let [active, unknown, energy, cost, unpriced, corrected] = sums.figures;
    let hours = |own: Option<i128>| gpu_hours(own.unwrap_or_default());
    let shown_places = if sums.prorated { places + 4 } else { places };
    UsageRow {
        start,
        end: question.steps[question.steps.partition_point(|own| own.start < start)].end,
        by: question.by.iter().map(|own| own.name().to_owned()).zip(values).collect(),
        gpu_hours: gpu_hours(sums.held.values().sum()),
        basis: sums.held.into_iter().filter(|own| own.1 != 0).map(|(basis, own)| (basis, gpu_hours(own))).collect(),
        active_gpu_hours: active.map(gpu_hours),
        activity_unknown_gpu_hours: hours(unknown),
        energy_kwh: energy.map(|own| quotient(own, 3_600_000_000, 6)),
        cost: cost.map(|own| quotient(own, 10_i128.pow(6 + places), shown_places)),
        currency,
        prorated: sums.prorated,
        unpriced_gpu_hours: hours(unpriced),
        corrected_gpu_hours: hours(corrected),
    }
}

impl Store {
    pub fn usage(&self, question: &UsageQuestion, config: &Config, now: Timestamp) -> Result<Usage, StoreError> {
        self.transaction(|connection| {
            let (chain, window) = (Chain::load(connection)?, window(&question.steps));
            // What came late for a closed month is in the detail of the months after it.
            let asked = months(&chain, &window, config, now);
            let months: BTreeSet<Month> = asked.iter().flat_map(|&month| chain.showing(month)).collect();
            let mut corrected_in = Vec::new();
            stage_steps(connection, &question.steps)?;
            let (mut sums, mut simulated) = (BTreeMap::new(), false);
            for month in months {
                let statement = statement::build(connection, &chain, month, config, now, Depth::DETAIL)?;
                simulated |= statement.simulated;
                let seen = statement.tenants.iter().filter(|tenant| question.admits(tenant));
                let mut corrected =
                    seen.flat_map(|tenant| &tenant.corrections).map(|correction| correction.corrects.month);
                if corrected.any(|corrected| corrected != month && asked.contains(&corrected)) {
                    corrected_in.push(month);
                }
                add_month(connection, &statement, question, &mut sums, now)?;
            }
            let rows = sums.into_iter().map(|(key, sums)| row(question, key, sums)).collect();
            Ok(Usage { start: window.start, end: window.end, simulated, corrected_in, rows })
        })
    }

    /// The month's own, which for a closed month or its neighbour need not follow the configured zone.
    pub fn month_range(&self, month: Month, config: &Config, now: Timestamp) -> Result<Range<Timestamp>, StoreError> {
        self.transaction(|connection| Ok(Chain::load(connection)?.terms(month, config, now).range))
    }

    /// The name of every attribute that a metered workload has, such as `label:app.kubernetes.io/name`.
    pub fn attribute_names(&self) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT DISTINCT unnest(json_keys(attributes)) AS name FROM workload ORDER BY name";
        self.transaction(|connection| rows(connection, sql, |row| Ok(row.get(0)?)))
    }

    /// The operator's cost for each model and month, divided by when and where the capacity was idle. The earliest first.
    pub fn idle(
        &self,
        steps: &[Range<Timestamp>],
        by_node: bool,
        config: &Config,
        now: Timestamp,
    ) -> Result<Vec<Idle>, StoreError> {
        self.transaction(|connection| {
            let (chain, mut all) = (Chain::load(connection)?, Vec::new());
            stage_steps(connection, steps)?;
            for month in months(&chain, &window(steps), config, now) {
                let statement = statement::build(connection, &chain, month, config, now, Depth::LINES)?;
                let sql = format!(
                    "SELECT step.start_ms, cluster, CASE WHEN {by_node} THEN node END, model, sum(held_part_ms) / {PART_MS_PER_GPU_HOUR}
                     FROM usage_quarter AS own JOIN series USING (series_id)
                     JOIN step ON own.start_ms >= step.start_ms AND own.start_ms < step.end_ms
                     WHERE state IN ('idle', 'stranded') AND own.start_ms >= {} AND own.start_ms < {} GROUP BY ALL",
                    statement.start.0, statement.end.0
                );
                all.extend(rows(connection, &sql, |row| {
                    let (model, gpu_hours) = (row.get::<_, String>(3)?, row.get::<_, f64>(4)?);
                    let line = statement.operator.lines.iter().find(|own| own.model == model);
                    let price = line.and_then(|own| own.cost?.checked_div(own.gpu_hours));
                    let (start, cost) = (Timestamp(row.get(0)?), price.map(|own| own.as_f64() * gpu_hours));
                    Ok(Idle { start, cluster: row.get(1)?, node: row.get(2)?, gpu_hours, cost })
                })?);
            }
            all.sort_by_key(|own| own.start);
            Ok(all)
        })
    }
}
