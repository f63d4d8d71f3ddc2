//! Freezes a month.

use std::collections::BTreeSet;

use duckdb::{Connection, params};
use gpuledger_billing;
use gpuledger_billing::{Cause, Closed, NodeGap, Preview, Statement, Status};
use gpuledger_model::config::{Config, IdleCost};
use gpuledger_model::time::{Month, Timestamp};
use serde::{Deserialize, Serialize};

use super::chain::{Chain, Link, Sealed, detail_sha256};
use super::gather::{Gathering, overlaps};
use super::month::{self, Depth, NODE_COVERAGE};
use super::staging::temporary_table;
use super::{Store, StoreError, corrections, import, rows, set_aside, statement, take_back, unreadable};

#[derive(Serialize, Deserialize)]
pub struct CloseOrder {
    pub month: Month,
    /// Close it despite the objections that can be overridden.
    pub override_reason: Option<String>,
    /// Only say whether it would close.
    pub dry_run: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Closing {
    Closed {
        statement: Box<Statement>,
        /// An earlier month that has usage and is still open.
        left_open: Option<Month>,
        /// Only a dry run has one.
        preview: Option<Preview>,
    },
    Already(Box<Statement>),
    Refused {
        objections: Vec<String>,
        gaps: Vec<String>,
        can_override: bool,
        /// Only a dry run has one.
        preview: Option<Preview>,
    },
}

impl Store {
    /// `config_text` is what `config` was read from.
    pub fn close(
        &self,
        order: &CloseOrder,
        config: &Config,
        config_text: &str,
        now: Timestamp,
    ) -> Result<Closing, StoreError> {
        let month = order.month;
        self.decide(|connection| {
            let chain = Chain::load(connection)?;
            if let Some(link) = chain.get(month) {
                return Ok(Closing::Already(link.statement(connection)?.into()));
            }
            let end = chain.terms(month, config, now).range.end;
            if now < end {
                return Err(StoreError::Refused(format!("{month} cannot be closed before it has ended, at {end}")));
            }
            let mut statement = statement::build(connection, &chain, month, config, now, Depth::CLOSED)?;
            temporary_table(connection, "node_month", NODE_COVERAGE)?;
            let sql = "SELECT cluster || '/' || node, capacity_part_ms, unattributed_part_ms, unobserved_part_ms FROM node_month";
            let nodes = rows(connection, sql, |row| {
                Ok(NodeGap { name: row.get(0)?, capacity: row.get(1)?, unattributed: row.get(2)?, unobserved: row.get(3)? })
            })?;
            let gpuledger_billing::Review { mut objections, gaps } = gpuledger_billing::review(&statement, config, nodes);
            objections.extend(set_aside::objection_to_close(connection)?);
            objections.extend(objections_to_imports(connection, &chain, &statement)?);
            // An override would list these sums as billed, although they are in no total.
            let unsettled = gpuledger_billing::unsettled_currencies(&statement);
            let can_override = unsettled.is_empty();
            objections.extend(unsettled);
            let is_refused = !(objections.is_empty() || (can_override && order.override_reason.is_some()));
            if is_refused || order.dry_run {
                take_back(connection)?;
            }
            let preview = order.dry_run.then(|| preview(connection, &chain, &statement, config, now)).transpose()?;
            if is_refused {
                return Ok(Closing::Refused { objections, gaps, can_override, preview });
            }
            statement.status = Status::Closed;
            statement.closed = Some(Closed {
                at: now,
                hash: String::new(),
                previous_month: chain.0.last().map(|link| link.month),
                previous_hash: chain.0.last().map(|link| link.hash.clone()),
                tolerated: [set_aside::overlaps_since(connection, statement.start)?, gaps].concat(),
                override_reason: order.override_reason.clone().filter(|_| !objections.is_empty()),
                overridden: objections,
            });
            let left_open = last_open_before(connection, &chain, month, config, now)?;
            if !order.dry_run {
                let sealed = Sealed { billing_version: config.billing_version, statement: &statement };
                let hash = freeze(connection, &chain, &sealed, &Config::billing_keys(config_text).map_err(unreadable)?)?;
                statement.closed.iter_mut().for_each(|closed| closed.hash = hash.clone());
                settle(connection, &chain, &statement)?;
            }
            Ok(Closing::Closed { statement: statement.into(), left_open, preview })
        })
    }
}

/// For the month itself, and for each closed month whose changed usage it bills.
fn objections_to_imports(
    connection: &Connection,
    chain: &Chain,
    statement: &Statement,
) -> Result<Vec<String>, StoreError> {
    let mut objections = Vec::from_iter(import::objection_to_close(connection, &(statement.start..statement.end))?);
    let corrections = statement.tenants.iter().flat_map(|tenant| &tenant.corrections);
    let of_usage =
        corrections.filter(|correction| matches!(correction.cause, Cause::LateUsage | Cause::WithdrawnUsage));
    let changed: BTreeSet<Month> = of_usage.map(|correction| correction.corrects.month).collect();
    for link in changed.into_iter().filter_map(|month| chain.get(month)) {
        let objection = import::objection_to_close(connection, &link.range)?;
        objections.extend(objection.map(|text| format!("This close corrects the usage of {}. {text}", link.month)));
    }
    Ok(objections)
}

fn preview(
    connection: &Connection,
    chain: &Chain,
    statement: &Statement,
    config: &Config,
    now: Timestamp,
) -> Result<Preview, StoreError> {
    let before = statement::build(connection, chain, statement.month.previous(), config, now, Depth::LINES)?;
    // A statement does not say which rates priced idle time.
    let terms = chain.terms(statement.month, config, now);
    let priced = month::price(connection, &mut Gathering::new(connection, &terms, Depth::LINES)?)?;
    Ok(gpuledger_billing::preview(&terms, &priced, statement, &before))
}

fn last_open_before(
    connection: &Connection,
    chain: &Chain,
    month: Month,
    config: &Config,
    now: Timestamp,
) -> Result<Option<Month>, StoreError> {
    let mut before = month.previous();
    while chain.get(before).is_some() {
        before = before.previous();
    }
    let during = overlaps(&chain.terms(before, config, now).range);
    let sql = format!("SELECT EXISTS (FROM booked WHERE {during}) OR EXISTS (FROM imported_usage WHERE {during})");
    Ok(connection.query_row(&sql, [], |row| row.get::<_, bool>(0))?.then_some(before))
}

/// Returns the month's hash.
fn freeze(connection: &Connection, chain: &Chain, sealed: &Sealed, config: &str) -> Result<String, StoreError> {
    let statement = sealed.statement;
    let month = statement.month.to_string();
    connection.execute_batch("INSERT INTO closed_detail FROM open_detail")?;
    connection.execute("INSERT INTO closed_node BY NAME SELECT ? AS month, * FROM node_month", [&month])?;
    let (text, detail) =
        (serde_json::to_string(sealed).map_err(unreadable)?, detail_sha256(connection, statement.month)?);
    let hash = gpuledger_billing::link_hash(config, &text, &detail);
    connection.execute(
        "INSERT INTO closed_month VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        params![chain.0.len() + 1, month, statement.start.0, statement.end.0, config, text, detail, hash],
    )?;
    Ok(hash)
}

/// Notes that all there is for the month, and for the months that it carried, has now been billed.
fn settle(connection: &Connection, before_close: &Chain, statement: &Statement) -> Result<(), StoreError> {
    let month = statement.month;
    let (chain, billed_in) = (Chain::load(connection)?, month.to_string());
    for link in before_close.carried_by(month).into_iter().chain(chain.get(month)) {
        let (own, fingerprint) = (link.month.to_string(), corrections::fingerprint(connection, link)?);
        let sql = "DELETE FROM settled WHERE month = ? AND fingerprint = ?";
        let unchanged = connection.execute(sql, [&own, &fingerprint])? > 0;
        connection.execute("DELETE FROM settled WHERE month = ?", [&own])?;
        // A month with unpriced usage is worked out again each time, in case a price has come.
        let mut carried = statement.tenants.iter().flat_map(|tenant| &tenant.corrections);
        let untouched = unchanged && carried.all(|own| own.corrects.month != link.month);
        if untouched || !lacks_a_price(connection, &chain, link)? {
            connection.execute("INSERT INTO settled VALUES (?, ?)", [&own, &fingerprint])?;
        }
        for table in ["credit", "reassignment"] {
            connection.execute(
                &format!("UPDATE {table} SET billed_in = ? WHERE billed_in IS NULL AND month = ?"),
                [&billed_in, &own],
            )?;
        }
    }
    Ok(())
}

fn lacks_a_price(connection: &Connection, chain: &Chain, link: &Link) -> Result<bool, StoreError> {
    let (billed, own) = corrections::billed(connection, chain, link)?;
    let idle = own.operator.lines.iter().any(|line| !line.unpriced_gpu_hours.is_zero());
    Ok(billed.has_unpriced_usage() || (idle && link.config(connection)?.billing.idle != IdleCost::Operator))
}
