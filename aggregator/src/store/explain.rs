//! Takes a line down to its workloads, devices and intervals.

use std::collections::HashMap;

use duckdb::{Connection, OptionalExt};
use gpuledger_billing::explanation::{Explanation, Holding, Interval, Omitted};
use gpuledger_billing::{Correction, Kind, Line, Origin, Statement, gpu_hours};
use gpuledger_model::config::Config;
use gpuledger_model::time::{Month, Timestamp};
use serde::{Deserialize, Serialize};

use super::chain::Chain;
use super::gather::stage_unmetered;
use super::month::Depth;
use super::staging::temporary_table;
use super::workload_costs::round_by_workload;
use super::{Pricing, Store, StoreError, rows, statement, what_if};

const LINE_INTERVALS: &str = include_str!("../../../queries/steps/line_intervals.sql");

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub month: Month,
    pub pricing: Pricing,
    /// A line's id, or its beginning.
    pub line: Option<String>,
    pub tenant: Option<String>,
    /// Its name or its id.
    pub workload: Option<String>,
    pub most_holdings: u32,
    /// Only lines of tenants that are each of these, or a descendant of it.
    pub under: Vec<String>,
}

impl Store {
    /// One for each line that the question fits.
    pub fn explain(
        &self,
        question: &Question,
        config: &Config,
        now: Timestamp,
    ) -> Result<Vec<Explanation>, StoreError> {
        let Question { month, pricing, line: id, tenant, .. } = question;
        self.transaction(|connection| {
            let chain = Chain::load(connection)?;
            let statement = what_if::build(connection, &chain, *month, *pricing, config, now, Depth::DETAIL)?;
            let mut found = Vec::new();
            let seen = statement.tenants.iter().filter(|own| question.under.iter().all(|name| own.is_under(name)));
            for own in seen.filter(|own| tenant.as_ref().is_none_or(|name| own.tenant == *name)) {
                let lines = own.lines.iter().map(|line| (line, None));
                let lines = lines.chain(own.corrections.iter().map(|own| (&own.line, Some(own))));
                let fits =
                    |line: &Line| id.as_ref().is_none_or(|id| line.id.to_lowercase().starts_with(&id.to_lowercase()));
                found.extend(
                    lines.filter(|(line, _)| fits(line)).map(|(line, correction)| (&own.tenant, line, correction)),
                );
            }
            if found.is_empty() {
                return Err(StoreError::Refused(format!(
                    "the statement of {month} has no such line; see `gpuledger report --month {month}`"
                )));
            }
            if id.is_some() && found.len() > 1 {
                return Err(StoreError::Refused(format!(
                    "{} lines' ids begin like that; give more of it",
                    found.len()
                )));
            }
            let each = found
                .into_iter()
                .map(|(tenant, line, own)| explain(connection, &statement, question, tenant, line, own));
            each.collect()
        })
    }
}

fn explain(
    connection: &Connection,
    statement: &Statement,
    question: &Question,
    tenant: &str,
    line: &Line,
    correction: Option<&Correction>,
) -> Result<Explanation, StoreError> {
    connection.execute("CREATE OR REPLACE TEMP TABLE own_detail AS FROM detail WHERE line = ?", [&line.id])?;
    let mut days = statement::days(connection, statement, "own_detail")?;
    if correction.is_none() {
        round_by_workload(connection, statement, std::iter::once(line))?;
    }
    if let Some(workload) = &question.workload {
        connection
            .execute("DELETE FROM own_detail WHERE NOT coalesce(? IN (workload, workload_id), false)", [workload])?;
        days = statement::days(connection, statement, "own_detail")?;
    }
    temporary_table(
        connection,
        "holding",
        "SELECT row_number() OVER (ORDER BY abs(held_part_ms) DESC, workload, workload_id, node, gpu_uuid) AS place, *
         FROM (SELECT workload, workload_kind, workload_id, cluster, node, gpu_uuid, sum(held_part_ms) AS held_part_ms,
                      string_agg(DISTINCT basis, ' ' ORDER BY basis) AS bases, sum(cost_minor_units) AS cost
               FROM own_detail WHERE workload IS NOT NULL GROUP BY ALL)",
    )?;
    let holding_count = connection.query_row("SELECT count(*) FROM holding", [], |row| row.get(0))?;
    let sql = "SELECT sum(held_part_ms), sum(cost) FROM holding WHERE place > ? HAVING count(*) > 0";
    let omitted = connection.query_row(sql, [question.most_holdings], |row| {
        let cost = row.get::<_, Option<i128>>(1)?.map(|cost| statement.sum(cost));
        Ok(Omitted { gpu_hours: gpu_hours(row.get(0)?), cost })
    });
    let omitted = omitted.optional()?;
    connection.execute("DELETE FROM holding WHERE place > ?", [question.most_holdings])?;
    let mut intervals = intervals(connection)?;
    let holdings = rows(connection, "FROM holding ORDER BY place", |row| {
        let named = |column: &str| row.get::<_, String>(column).map(|own| Some(own).filter(|own| !own.is_empty()));
        Ok(Holding {
            workload: row.get("workload")?,
            workload_kind: row.get("workload_kind")?,
            workload_id: row.get("workload_id")?,
            cluster: row.get("cluster")?,
            node: named("node")?,
            gpu_uuid: named("gpu_uuid")?,
            gpu_hours: gpu_hours(row.get("held_part_ms")?),
            basis: row.get::<_, String>("bases")?.split(' ').map(str::to_owned).collect(),
            cost: row.get::<_, Option<i128>>("cost")?.map(|cost| statement.sum(cost)),
            intervals: intervals.remove(&row.get("place")?).unwrap_or_default(),
        })
    })?;
    let derived = line.rate.as_ref().filter(|rate| rate.origin == Origin::Recovery && correction.is_none());
    let idle = statement
        .operator
        .lines
        .iter()
        .find(|own| line.kind == Kind::Idle && correction.is_none() && own.model == line.model);
    Ok(Explanation {
        month: statement.month,
        status: statement.status,
        currency: correction.map_or(&statement.currency, |own| &own.currency).clone(),
        simulated: statement.simulated,
        tenant: tenant.to_owned(),
        line: line.clone(),
        correction: correction.cloned(),
        idle: idle.cloned(),
        pool: derived.and_then(|rate| statement.pools.iter().find(|pool| pool.entry == rate.entry)).cloned(),
        days,
        holding_count,
        holdings,
        omitted,
    })
}

fn intervals(connection: &Connection) -> Result<HashMap<i64, Vec<Interval>>, StoreError> {
    temporary_table(
        connection,
        "wanted",
        "SELECT DISTINCT place, cluster, workload_kind, workload_id, node, gpu_uuid, model, profile, sharing, basis, from_ms, until_ms
         FROM own_detail JOIN holding USING (cluster, workload_kind, workload_id, workload, node, gpu_uuid)",
    )?;
    stage_unmetered(
        connection,
        "start_ms < (SELECT max(until_ms) FROM wanted) AND end_ms > (SELECT min(from_ms) FROM wanted)",
    )?;
    let mut all: HashMap<i64, Vec<Interval>> = HashMap::new();
    rows(connection, LINE_INTERVALS, |row| {
        all.entry(row.get(0)?)
            .or_default()
            .push(Interval { start: Timestamp(row.get(1)?), end: Timestamp(row.get(2)?) });
        Ok(())
    })?;
    Ok(all)
}
