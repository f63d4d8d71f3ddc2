//! The stable views that reports read. They depend on the configuration, so they are written out as tables.

use std::collections::BTreeSet;

use duckdb::{Connection, params};
use gpuledger_billing;
use gpuledger_billing::render::sheet::Sheet;
use gpuledger_billing::render::{statement_sheet, view_sheets};
use gpuledger_billing::{Statement, mig};
use gpuledger_model::config::Config;
use gpuledger_model::finding::Finding;
use gpuledger_model::time::{Month, Timestamp};

use super::chain::Chain;
use super::month::{Depth, NODE_COVERAGE};
use super::staging::{column_definitions, temporary_table};
use super::{Pricing, Store, StoreError, rows, sheets, what_if, word};

/// Those that are too long to pass through memory, as queries on one month's `detail` and `node_month`.
pub(super) const LONG: [(&str, &str); 4] = [
    ("daily_goodput", include_str!("../../../queries/steps/view_daily_goodput.sql")),
    ("daily_usage", include_str!("../../../queries/steps/view_daily_usage.sql")),
    ("daily_cost", include_str!("../../../queries/steps/view_daily_cost.sql")),
    ("node_months", include_str!("../../../queries/steps/view_node_months.sql")),
];
const SHORT: [&str; 6] =
    ["statements", "statement_lines", "tenant_months", "mig_offers", "findings", "control_actions"];

/// In a ledger that was restored from a backup they are out of date.
pub(super) fn drop_from_restored(connection: &Connection) -> Result<(), StoreError> {
    let all = LONG.iter().map(|own| own.0).chain(SHORT);
    Ok(connection.execute_batch(&all.map(|name| format!("DROP TABLE IF EXISTS {name};")).collect::<String>())?)
}

/// Every month that has anything to show.
fn months(
    connection: &Connection,
    chain: &Chain,
    config: &Config,
    now: Timestamp,
) -> Result<BTreeSet<Month>, StoreError> {
    let sql = format!(
        "SELECT min(start_ms), greatest(max(end_ms), {}) FROM booked HAVING count(*) > 0
         UNION SELECT DISTINCT start_ms // 900000 * 900000, (end_ms + 899999) // 900000 * 900000 FROM imported_usage WHERE start_ms < end_ms",
        now.0
    );
    let mut ranges = rows(connection, &sql, |row| Ok(Timestamp(row.get(0)?)..Timestamp(row.get(1)?)))?;
    ranges.extend(config.reservations.iter().map(|own| own.from..own.until.map_or(now, |until| until.min(now))));
    let mut months: BTreeSet<Month> = chain.0.iter().flat_map(|link| [link.month, link.month.next()]).collect();
    months.extend(rows(connection, "SELECT month FROM credit", |row| word::<Month>(&row.get::<_, String>(0)?))?);
    for range in ranges.into_iter().filter(|range| !range.is_empty()) {
        let [first, last] = [range.start, range.end + -1].map(|time| Month::of(time, &config.timezone));
        months.extend(std::iter::successors(Some(first), |own| Some(own.next())).take_while(|&own| own <= last));
    }
    Ok(months)
}

impl Store {
    /// Those that have anything to show.
    pub fn months(&self, config: &Config, now: Timestamp) -> Result<BTreeSet<Month>, StoreError> {
        self.transaction(|connection| months(connection, &Chain::load(connection)?, config, now))
    }
}

/// Makes `own_month`, whose money has `places` decimal places.
pub(super) fn stage_month(connection: &Connection, statement: &Statement, places: u32) -> Result<(), StoreError> {
    let sql = format!(
        "CREATE OR REPLACE TEMP TABLE own_month AS
         SELECT ? AS month, ? AS currency, ?::DECIMAL({}, {places}) AS minor_unit, ? AS simulated",
        places + 1
    );
    let Statement { month, currency, simulated, .. } = statement;
    connection.execute(&sql, params![month.to_string(), currency, statement.sum(1).to_string(), simulated])?;
    Ok(())
}

pub(super) fn write(
    connection: &Connection,
    database: &str,
    only: Option<(Month, Pricing)>,
    findings: &[Finding],
    config: &Config,
    now: Timestamp,
) -> Result<(), StoreError> {
    let chain = Chain::load(connection)?;
    let pricing = only.map_or(Pricing::AsClosed, |(_, pricing)| pricing);
    let only = only.map(|(month, _)| month);
    let mut months = only.map_or_else(|| months(connection, &chain, config, now), |month| Ok([month].into()))?;
    if months.is_empty() {
        months.insert(Month::of(now, &config.timezone));
    }
    let frozen: Vec<(Month, Config)> =
        chain.0.iter().map(|link| Ok((link.month, link.config(connection)?))).collect::<Result<_, StoreError>>()?;
    let places = frozen.iter().map(|own| own.1.currency.decimals()).fold(config.currency.decimals(), u32::max);
    let (mut statements, mut standings, mut offers) = (Vec::new(), Vec::new(), Vec::new());

    for month in months {
        let statement = what_if::build(connection, &chain, month, pricing, config, now, Depth::DETAIL)?;
        let closed = frozen.iter().find(|own| own.0 == month && statement.closed.is_some()).map(|own| &own.1);
        let nodes = closed.map_or(NODE_COVERAGE.to_owned(), |_| {
            format!("SELECT * EXCLUDE (month) FROM closed_node WHERE month = '{month}'")
        });
        temporary_table(connection, "node_month", &nodes)?;
        stage_month(connection, &statement, places)?;
        for (name, query) in LONG {
            if statements.is_empty() {
                let columns = column_definitions(connection, query)?;
                connection.execute_batch(&format!("CREATE TABLE {database}.{name} ({columns})"))?;
            }
            connection.execute_batch(&format!("INSERT INTO {database}.{name} {query}"))?;
        }

        let terms = chain.terms(month, closed.unwrap_or(config), now);
        let sql = "SELECT DISTINCT tenant, cluster, model FROM detail WHERE memory_peak_bytes IS NOT NULL AND usage_month = month ORDER BY ALL";
        for place in rows(connection, sql, |row| Ok([row.get::<_, String>(0)?, row.get(1)?, row.get(2)?]))? {
            let own = mig::offers(&terms, &statement.pools, &place[0], &place[1], &place[2]);
            offers.extend(own.into_iter().map(|offer| (month, place.clone(), offer)));
        }
        for standing in gpuledger_billing::standings(&statement, terms.config, statement.start, now) {
            standings.push((month, terms.config.tenants.policy(&standing.tenant).cloned(), standing));
        }
        statements.push(statement);
    }

    let during = only.map(|month| chain.terms(month, config, now).range);
    let findings = findings
        .iter()
        .filter(|own| during.as_ref().is_none_or(|it| own.start < it.end && own.end.is_none_or(|end| end > it.start)));
    let sheets: [Sheet; SHORT.len()] = [
        view_sheets::statements(&statements, now),
        statement_sheet::lines(&statements, false),
        view_sheets::tenant_months(standings),
        view_sheets::mig_offers(offers),
        view_sheets::findings(findings.clone()),
        view_sheets::control_actions(findings),
    ];
    for (name, sheet) in SHORT.into_iter().zip(sheets) {
        connection
            .execute_batch(&format!("CREATE TABLE {database}.{name} AS {}", sheets::typed(connection, &sheet)?))?;
    }
    Ok(())
}
