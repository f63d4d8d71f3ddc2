//! What the statements gain or lose by an import or its undoing: the usage that counts afterwards, less that before.

use std::collections::BTreeMap;

use duckdb::Connection;
use gpuledger_billing::gpu_hours;
use gpuledger_model::config::Config;
use gpuledger_model::time::{Month, Timestamp};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::counted::{self, CHANGED};
use crate::store::chain::Chain;
use crate::store::gather::stage_unmetered;
use crate::store::payers::imported_payer;
use crate::store::staging::stage;
use crate::store::{StoreError, rows, word};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gain {
    pub gpu_hours: Decimal,
    /// Those in which any tenant's usage changes.
    pub months: Vec<MonthGain>,
    /// The GPU-hours that each node had metered already, the most first.
    pub clipped: Vec<(String, Decimal)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MonthGain {
    pub month: Month,
    /// For a closed month, the one whose statement has the correction.
    pub corrected_in: Option<Month>,
    /// GPU-hours, by the tenant that the rules give them to.
    pub tenants: Vec<(String, Decimal)>,
}

/// Part-milliseconds.
#[derive(Default)]
struct Totals {
    by_tenant: BTreeMap<Month, BTreeMap<String, i128>>,
    clipped_by_node: BTreeMap<String, i128>,
}

/// Works out the [`CHANGED`] rows of `imported_usage` again, and returns the difference.
pub(super) fn recount(connection: &Connection, config: &Config, now: Timestamp) -> Result<Gain, StoreError> {
    let chain = Chain::load(connection)?;
    let mut totals = Totals::default();
    totals.add(connection, &chain, config, now, -1)?;
    counted::recount(connection)?;
    totals.add(connection, &chain, config, now, 1)?;

    let part_ms = totals.by_tenant.values().flat_map(BTreeMap::values).sum();
    let in_hours = |sums: BTreeMap<String, i128>| -> Vec<(String, Decimal)> {
        sums.into_iter().filter(|(_, sum)| *sum != 0).map(|(name, sum)| (name, gpu_hours(sum))).collect()
    };
    let months = totals.by_tenant.into_iter().map(|(month, tenants)| MonthGain {
        month,
        corrected_in: chain.get(month).map(|_| chain.next_open(month)),
        tenants: in_hours(tenants),
    });
    let mut clipped = in_hours(totals.clipped_by_node);
    clipped.retain(|(_, hours)| hours.is_sign_positive());
    clipped.sort_by_key(|(_, hours)| -*hours);
    Ok(Gain {
        gpu_hours: gpu_hours(part_ms),
        months: months.filter(|gain| !gain.tenants.is_empty()).collect(),
        clipped,
    })
}

impl Totals {
    fn add(
        &mut self,
        connection: &Connection,
        chain: &Chain,
        config: &Config,
        now: Timestamp,
        sign: i128,
    ) -> Result<(), StoreError> {
        stage_unmetered(connection, CHANGED)?;
        let span: (Option<i64>, Option<i64>) =
            connection.query_row("SELECT min(start_ms), max(end_ms) FROM job", [], |row| row.try_into())?;
        let (Some(first_ms), Some(last_ms)) = span else { return Ok(()) };

        // A closed month keeps its zone and its rules.
        let [first, last] = [first_ms, last_ms].map(|ms| Month::of(Timestamp(ms), &config.timezone));
        let months = std::iter::successors(Some(first.previous()), |month| Some(month.next()));
        let mut frozen = BTreeMap::new();
        let mut periods = Vec::new();
        for month in months.take_while(|month| *month <= last.next()) {
            if let Some(link) = chain.get(month) {
                frozen.insert(month, link.config(connection)?);
            }
            for period in chain.terms(month, frozen.get(&month).unwrap_or(config), now).periods(false) {
                periods.push((month.to_string(), period.all.start.0, period.all.end.0, period.rules_from.0));
            }
        }
        stage(
            connection,
            "gain_period (month VARCHAR, from_ms BIGINT, until_ms BIGINT, rules_from_ms BIGINT)",
            periods,
        )?;

        let sql = "SELECT rules_from_ms, cluster, tenant, attributes, kind, month,
                          sum(parts::HUGEINT * (least(end_ms, until_ms) - greatest(start_ms, from_ms)))
                   FROM unmetered JOIN gain_period ON start_ms < until_ms AND end_ms > from_ms GROUP BY ALL";
        rows(connection, sql, |row| {
            let month: Month = word(&row.get::<_, String>(5)?)?;
            let tenant = imported_payer(&frozen.get(&month).unwrap_or(config).tenants, row)?;
            *self.by_tenant.entry(month).or_default().entry(tenant).or_default() += sign * row.get::<_, i128>(6)?;
            Ok(())
        })?;

        let sql = "SELECT node, sum(part_ms) FROM (
                       SELECT node, gpu_uuid, parts::HUGEINT * (end_ms - start_ms) AS part_ms FROM job
                       UNION ALL SELECT node, gpu_uuid, parts::HUGEINT * (start_ms - end_ms) FROM unmetered)
                   WHERE node <> '' OR gpu_uuid <> '' GROUP BY node";
        rows(connection, sql, |row| {
            *self.clipped_by_node.entry(row.get(0)?).or_default() += sign * row.get::<_, i128>(1)?;
            Ok(())
        })?;
        Ok(())
    }
}
