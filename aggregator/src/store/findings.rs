//! The episodes that nodes report and that the aggregator raises itself, and operators' acceptances.

use std::collections::{HashMap, HashSet};

use duckdb::{Connection, params};
use gpuledger_billing;
use gpuledger_billing::Standing;
use gpuledger_model::config::Config;
use gpuledger_model::finding::{self, Accepted, Finding};
use gpuledger_model::time::{Month, Timestamp};

use super::chain::Chain;
use super::month::Depth;
use super::staging::stage;
use super::{Store, StoreError, control, nodes, rows, statement, unreadable};
use crate::fleet::{self, NodeState, TenantHolding};

/// Adds or updates episodes, each with the time at which it was reported.
pub(super) fn merge_episodes(
    connection: &Connection,
    by_node: bool,
    episodes: impl Iterator<Item = (Timestamp, Finding)>,
) -> Result<(), StoreError> {
    let rows = episodes.map(|(seen, own)| {
        let (end_ms, severity, body) = (own.end.map(|end| end.0), <&str>::from(own.severity), serde_json::json!(own));
        (own.id, own.start.0, end_ms, seen.0, by_node, own.cluster, own.node, own.kind, severity, body.to_string())
    });
    stage(connection, "arrived_finding AS FROM finding LIMIT 0", rows)?;
    connection.execute_batch(
        "MERGE INTO finding AS stored
         USING (FROM arrived_finding
                QUALIFY row_number() OVER (PARTITION BY id, start_ms, cluster, node
                                           ORDER BY seen_ms DESC, end_ms NULLS LAST) = 1) AS fresh
         ON stored.id = fresh.id AND stored.start_ms = fresh.start_ms AND stored.by_node = fresh.by_node
            AND stored.cluster IS NOT DISTINCT FROM fresh.cluster AND stored.node IS NOT DISTINCT FROM fresh.node
         WHEN MATCHED AND fresh.seen_ms >= stored.seen_ms THEN UPDATE
         WHEN NOT MATCHED THEN INSERT",
    )?;
    Ok(())
}

/// The fleet as it is now.
pub struct Review {
    pub findings: Vec<Finding>,
    pub nodes: Vec<NodeState>,
    pub standings: Vec<Standing>,
    pub holdings: Vec<TenantHolding>,
    pub currency: &'static str,
    pub paused: bool,
}

/// Where tenants stand this month, and the findings that come of it.
fn month_to_date(
    connection: &Connection,
    config: &Config,
    now: Timestamp,
) -> Result<(Vec<Standing>, Vec<Finding>), StoreError> {
    let month = Month::of(now, &config.timezone);
    let statement = statement::build(connection, &Chain::load(connection)?, month, config, now, Depth::LINES)?;
    let sql =
        "SELECT coalesce(least((SELECT min(start_ms) FROM booked), (SELECT min(start_ms) FROM imported_usage)), 0)";
    let since = Timestamp(connection.query_row(sql, [], |row| row.get(0))?);
    let standings = gpuledger_billing::standings(&statement, config, since, now);
    let findings = gpuledger_billing::standing_findings(&statement, &standings, config, now);
    Ok((standings, findings))
}

/// What holds for the fleet now, with `more`, each with the start of its episode if one is stored.
fn fleet_findings(
    connection: &Connection,
    nodes: &[NodeState],
    more: Vec<Finding>,
    config: &Config,
    now: Timestamp,
) -> Result<Vec<Finding>, StoreError> {
    let sql = "SELECT id, start_ms FROM finding WHERE NOT by_node AND end_ms IS NULL";
    let starts: HashMap<String, i64> =
        rows(connection, sql, |row| Ok((row.get(0)?, row.get(1)?)))?.into_iter().collect();
    let mut findings = [fleet::findings(nodes, config, now), more].concat();
    for finding in &mut findings {
        finding.start = starts.get(&finding.id).map_or(finding.start, |&start_ms| Timestamp(start_ms));
    }
    Ok(findings)
}

/// `fleet` with the stored findings that stand or ended after `since`, each judged, and in order.
fn listed(
    connection: &Connection,
    mut fleet: Vec<Finding>,
    since: Option<Timestamp>,
    config: &Config,
    now: Timestamp,
) -> Result<Vec<Finding>, StoreError> {
    stage(connection, "wanted (since_ms BIGINT)", [[since.map(|since| since.0)]])?;
    // Nothing stands on a retired node, and the fleet's own are as of now, whatever was last stored.
    let sql = "SELECT body, coalesce(end_ms, CASE WHEN NOT by_node OR retired THEN seen_ms END) AS end_ms,
                      NOT by_node AND finding.end_ms IS NULL AS open_for_fleet
               FROM (SELECT *, (cluster, node) IN (SELECT (cluster, node) FROM retired_node) AS retired
                     FROM finding) AS finding, wanted
               WHERE finding.end_ms IS NULL OR finding.end_ms >= since_ms";
    let stored = rows(connection, sql, |row| {
        let finding: Finding = serde_json::from_str(&row.get::<_, String>(0)?).map_err(unreadable)?;
        Ok((Finding { end: row.get::<_, Option<i64>>(1)?.map(Timestamp), ..finding }, row.get::<_, bool>(2)?))
    })?;
    let standing: HashSet<String> = fleet.iter().map(|finding| finding.id.clone()).collect();
    let wanted = |(own, open_for_fleet): &(Finding, bool)| {
        !(*open_for_fleet && standing.contains(&own.id))
            && own.end.is_none_or(|end| since.is_some_and(|since| end >= since))
    };
    fleet.extend(stored.into_iter().filter(wanted).map(|(finding, _)| finding));

    let mut accepted: HashMap<String, Vec<(Timestamp, Accepted)>> = HashMap::new();
    rows(connection, "SELECT id, accepted_ms, reason, until_ms FROM acceptance ORDER BY accepted_ms, rowid", |row| {
        let own = (Timestamp(row.get(1)?), Accepted { reason: row.get(2)?, until: Timestamp(row.get(3)?) });
        accepted.entry(row.get(0)?).or_default().push(own);
        Ok(())
    })?;
    for finding in &mut fleet {
        let mut made = accepted.get(&finding.id).into_iter().flatten();
        let own = made.rfind(|(at, _)| finding.end.is_none_or(|end| *at <= end)).map(|(_, own)| own.clone());
        finding.accepted = finding.accepted.take().into_iter().chain(own).max_by_key(|accepted| accepted.until);
        finding.judge(config, now);
    }
    finding::sort(&mut fleet);
    Ok(fleet)
}

/// Those that stand or ended after `since`, with the fleet's own as of the last review.
pub(super) fn as_stored(
    connection: &Connection,
    since: Timestamp,
    config: &Config,
    now: Timestamp,
) -> Result<Vec<Finding>, StoreError> {
    nodes::stage_retired(connection)?;
    let sql = "SELECT body FROM finding WHERE NOT by_node AND end_ms IS NULL";
    let fleet = rows(connection, sql, |row| serde_json::from_str(&row.get::<_, String>(0)?).map_err(unreadable))?;
    listed(connection, fleet, Some(since), config, now)
}

impl Store {
    /// Those that stand, and with `since` those that ended after it. This changes nothing.
    pub fn findings(
        &self,
        since: Option<Timestamp>,
        config: &Config,
        now: Timestamp,
    ) -> Result<Vec<Finding>, StoreError> {
        self.transaction(|connection| {
            let nodes = nodes::load(connection, config, now, self.listening_since())?;
            let mut terms = config.tenants.names().map(|name| config.tenants.terms(name));
            let wanted = terms.any(|own| own.budget_minor_units.is_some() || own.fair_share.is_some());
            let more = if wanted { month_to_date(connection, config, now)?.1 } else { Vec::new() };
            listed(connection, fleet_findings(connection, &nodes, more, config, now)?, since, config, now)
        })
    }

    /// Stores the starts and ends of the fleet's own findings.
    pub fn review(&self, config: &Config, now: Timestamp) -> Result<Review, StoreError> {
        self.transaction(|connection| {
            let nodes = nodes::load(connection, config, now, self.listening_since())?;
            let (standings, more) = month_to_date(connection, config, now)?;
            let fleet = fleet_findings(connection, &nodes, more, config, now)?;
            merge_episodes(connection, false, fleet.iter().map(|finding| (now, finding.clone())))?;
            let sql = "UPDATE finding SET end_ms = ? WHERE NOT by_node AND end_ms IS NULL
                       AND id NOT IN (SELECT id FROM arrived_finding)";
            connection.execute(sql, [now.0])?;
            let (findings, holdings) =
                (listed(connection, fleet, None, config, now)?, fleet::by_tenant(&nodes, config, now));
            let paused = control::pause(connection)?.is_some();
            Ok(Review { findings, nodes, standings, holdings, currency: config.currency.code(), paused })
        })
    }

    /// Accepts the standing finding whose id begins with `id`, or with `None` withdraws that. Returns it as it then is.
    pub fn accept(
        &self,
        id: &str,
        accepted: Option<Accepted>,
        config: &Config,
        now: Timestamp,
    ) -> Result<Finding, StoreError> {
        let find = || {
            let mut found = self.findings(None, config, now)?;
            found.retain(|finding| finding.id.starts_with(id));
            match found.first() {
                Some(first) if found.iter().all(|own| own.id == first.id) => Ok(first.clone()),
                Some(_) => {
                    Err(StoreError::Refused(format!("several findings' ids begin with {id:?}; give more of it")))
                }
                None => {
                    Err(StoreError::Refused(format!("no standing finding has the id {id:?}; see `gpuledger findings`")))
                }
            }
        };
        let id = find()?.id;
        self.transaction(|connection| {
            connection
                .execute("UPDATE acceptance SET until_ms = least(until_ms, $2) WHERE id = $1", params![id, now.0])?;
            if let Some(Accepted { reason, until }) = &accepted {
                connection
                    .execute("INSERT INTO acceptance VALUES (?, ?, ?, ?)", params![id, now.0, until.0, reason])?;
            }
            Ok(())
        })?;
        find()
    }
}
