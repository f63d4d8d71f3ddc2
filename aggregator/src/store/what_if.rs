//! Works a closed month out again under other terms. Nothing is stored, and the closed statement stays as it is.

use duckdb::Connection;
use gpuledger_billing::explanation::DayCost;
use gpuledger_billing::{Statement, Status, Terms};
use gpuledger_model::config::Config;
use gpuledger_model::time::{Month, Timestamp};
use serde::{Deserialize, Serialize};

use super::chain::Chain;
use super::month::Depth;
use super::{Store, StoreError, statement, unreadable};

/// Which terms a closed month is shown under. An open month always follows the configuration.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Pricing {
    AsClosed,
    WhatIf,
}

/// Like [`statement::build`]. A what-if prices the month's usage as the ledger has it now, and keeps the corrections
/// that the month carried.
pub(super) fn build(
    connection: &Connection,
    chain: &Chain,
    month: Month,
    pricing: Pricing,
    config: &Config,
    now: Timestamp,
    depth: Depth,
) -> Result<Statement, StoreError> {
    let closed_or_open = statement::build(connection, chain, month, config, now, depth)?;
    if pricing == Pricing::AsClosed || closed_or_open.status != Status::Closed {
        return Ok(closed_or_open);
    }
    config.check_effect()?;
    let closed = closed_or_open;
    if depth.detail.is_some() {
        connection.execute_batch("CREATE OR REPLACE TEMP VIEW detail AS FROM open_detail")?;
        // A correction in another currency is in no total, so only its hours are kept.
        connection.execute(
            "INSERT INTO open_detail SELECT * REPLACE (CASE WHEN $2 THEN cost_minor_units END AS cost_minor_units)
             FROM closed_detail WHERE month = $1 AND (usage_month <> month OR kind = 'credit')",
            duckdb::params![month.to_string(), closed.currency == config.currency.code()],
        )?;
    }
    let corrections = closed
        .tenants
        .iter()
        .flat_map(|tenant| tenant.corrections.iter().map(|correction| (tenant.tenant.clone(), correction.clone())));
    let terms = Terms::new(month, month.range(&config.timezone), config, now);
    let mut statement = statement::work_out(connection, &terms, corrections.collect(), depth)?;
    statement.simulated |= closed.simulated;
    statement.status = Status::WhatIf;
    Ok(statement)
}

impl Store {
    /// Like [`Store::statement_by_day`]. Without `by_day` there are no days, which is quicker.
    pub fn what_if(
        &self,
        month: Month,
        by_day: bool,
        config: &Config,
        now: Timestamp,
    ) -> Result<(Statement, Vec<DayCost>), StoreError> {
        self.transaction(|connection| {
            let depth = if by_day { Depth::DETAIL } else { Depth::LINES };
            let statement = build(connection, &Chain::load(connection)?, month, Pricing::WhatIf, config, now, depth)?;
            let days = if by_day { statement::own_days(connection, &statement)? } else { Vec::new() };
            Ok((statement, days))
        })
    }

    /// Each closed month, and whether the keys that decide a bill were others than those of `config_text`.
    pub fn compare_closed_terms(&self, config_text: &str) -> Result<Vec<(Month, bool)>, StoreError> {
        let terms = Config::billing_keys(config_text).map_err(unreadable)?;
        self.transaction(|connection| {
            let compare = |link: &super::chain::Link| {
                let frozen = Config::billing_keys(&link.column(connection, "config")?).map_err(unreadable)?;
                Ok((link.month, frozen != terms))
            };
            Chain::load(connection)?.0.iter().map(compare).collect()
        })
    }
}
