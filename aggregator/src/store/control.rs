//! The fleet's pause, and the actions that nodes' control loops have reported.

use std::collections::BTreeMap;

use duckdb::{Connection, params};
use gpuledger_billing::{Statement, Throttle};
use gpuledger_model::config::Config;
use gpuledger_model::finding::control::Pause;
use gpuledger_model::finding::{Finding, Kind};
use gpuledger_model::time::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Store, StoreError, findings, nodes, rows, unreadable};
use crate::fleet::Presence;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FleetControl {
    pub pause: Option<Pause>,
    /// The names of the nodes, by what each last said that its loop does. Those that are not reporting are `unheard`.
    pub nodes: BTreeMap<String, Vec<String>>,
    /// The `throttle` findings, oldest first.
    pub actions: Vec<Finding>,
}

pub(super) fn pause(connection: &Connection) -> Result<Option<Pause>, StoreError> {
    let sql = "SELECT since_ms, reason FROM control_pause WHERE until_ms IS NULL";
    Ok(rows(connection, sql, |row| Ok(Pause { since: Timestamp(row.get(0)?), reason: row.get(1)? }))?.pop())
}

/// Those that began in the statement's month. A dry run has done nothing to a tenant.
pub(super) fn add_throttles(connection: &Connection, statement: &mut Statement) -> Result<(), StoreError> {
    let sql = format!(
        r#"SELECT body, end_ms FROM finding
           WHERE kind = 'throttle' AND start_ms >= {} AND start_ms < {} AND contains(body, '"dry_run":false')
           ORDER BY start_ms, end_ms, id"#,
        statement.start.0, statement.end.0
    );
    let mut by_tenant: BTreeMap<String, Vec<Throttle>> = BTreeMap::new();
    rows(connection, &sql, |row| {
        let finding: Finding = serde_json::from_str(&row.get::<_, String>(0)?).map_err(unreadable)?;
        let finding = Finding { end: row.get::<_, Option<i64>>(1)?.map(Timestamp), ..finding };
        if let Some(action) = &finding.action {
            by_tenant.entry(action.tenant.clone()).or_default().push(Throttle::new(&finding, action));
        }
        Ok(())
    })?;
    statement.tenants.iter_mut().for_each(|own| own.throttles = by_tenant.remove(&own.tenant).unwrap_or_default());
    Ok(())
}

impl Store {
    /// Pauses for a reason, or with `None` resumes. Returns whether that is a change.
    pub fn set_pause(&self, reason: Option<&str>, now: Timestamp) -> Result<bool, StoreError> {
        self.decide(|connection| match (pause(connection)?, reason) {
            (None, Some(reason)) => {
                Ok(connection.execute("INSERT INTO control_pause VALUES (?, NULL, ?)", params![now.0, reason])? > 0)
            }
            (Some(_), None) => {
                Ok(connection.execute("UPDATE control_pause SET until_ms = ? WHERE until_ms IS NULL", [now.0])? > 0)
            }
            _ => Ok(false),
        })
    }

    /// With the actions that are under way, or ended after `since`.
    pub fn control(&self, since: Timestamp, config: &Config, now: Timestamp) -> Result<FleetControl, StoreError> {
        let mut actions = self.transaction(|connection| findings::as_stored(connection, since, config, now))?;
        actions.retain(|own| own.kind == Kind::Throttle.name());
        actions.sort_by_key(|own| (own.start, own.end.is_none(), own.end));
        self.transaction(|connection| {
            let mut by_state: BTreeMap<String, Vec<String>> = BTreeMap::new();
            for own in nodes::load(connection, config, now, self.listening_since())? {
                let said = own.heard.as_ref().and_then(|heard| heard.report.as_ref()?.control.as_deref());
                let state = match own.presence {
                    Presence::Retired => continue,
                    Presence::Reporting => said.unwrap_or("unheard"),
                    _ => "unheard",
                };
                by_state.entry(state.to_owned()).or_default().push(own.node);
            }
            Ok(FleetControl { pause: pause(connection)?, nodes: by_state, actions })
        })
    }
}
