//! Finds the corrections and credits that an open month carries.

use duckdb::{Connection, OptionalExt, params};
use gpuledger_billing;
use gpuledger_billing::{Billed, Correction, Credit, Statement};
use gpuledger_model::config::Config;
use gpuledger_model::time::{Month, Timestamp};

use super::chain::{Chain, Link};
use super::gather::{Gathering, overlaps};
use super::month::{self, Depth};
use super::staging::stage;
use super::{StoreError, amendments};

const CORRECTED_DETAIL: &str = include_str!("../../../queries/steps/corrected_detail.sql");

/// It changes whenever a month's usage does: booked time only grows, and an import's rows are hashed.
pub(super) fn fingerprint(connection: &Connection, link: &Link) -> Result<String, StoreError> {
    let (during, [start, end]) = (overlaps(&link.range), [link.range.start.0, link.range.end.0]);
    let sql = format!(
        "SELECT concat_ws(' ', (SELECT sum(least(end_ms, {end}) - greatest(start_ms, {start})) FROM booked WHERE {during}), '/',
                               (SELECT sum(hash(own)) FROM (SELECT * EXCLUDE (import_id) FROM imported_usage WHERE {during}) AS own))"
    );
    Ok(connection.query_row(&sql, [], |row| row.get(0))?)
}

/// Each correction with its tenant, and whether any is of simulated usage. With `detail` it adds their rows to `open_detail`.
pub(super) fn carried(
    connection: &Connection,
    chain: &Chain,
    month: Month,
    config: &Config,
    now: Timestamp,
    detail: bool,
) -> Result<(Vec<(String, Correction)>, bool), StoreError> {
    let (mut all, mut simulated) = (Vec::new(), false);
    let mut orders = amendments::reassignments(connection)?;
    orders.retain(|order| order.billed_in.is_none());
    for link in chain.carried_by(month) {
        let moved: Vec<_> = orders.iter().filter(|order| order.month == link.month).cloned().collect();
        let sql = "SELECT fingerprint FROM settled WHERE month = ?";
        let settled: Option<String> =
            connection.query_row(sql, [link.month.to_string()], |row| row.get(0)).optional()?;
        let changed = settled != Some(fingerprint(connection, link)?);
        if !changed && moved.is_empty() {
            continue;
        }
        let (mut billed, own) = billed(connection, chain, link)?;
        let frozen = Config { ledger: config.ledger.clone(), ..link.config(connection)? };
        let later: Vec<Config> = chain.after(link).map(|own| own.config(connection)).collect::<Result<_, _>>()?;
        let mut terms = chain.terms(link.month, &frozen, now.max(link.range.end));
        later.iter().chain([config]).for_each(|later| terms.fall_back_on(later));

        // Two passes keep what is late apart from what was reassigned.
        for (wanted, moved) in [(changed, &[][..]), (!moved.is_empty(), &moved[..])] {
            if wanted {
                let depth = if detail { Depth::DETAIL } else { Depth::LINES };
                let mut usage =
                    Gathering::new(connection, &terms, Depth { billed_orders_only: moved.is_empty(), ..depth })?;
                let priced = month::price(connection, &mut usage)?;
                let found = gpuledger_billing::corrections(
                    month,
                    &mut billed,
                    gpuledger_billing::tenant_lines(&terms, &priced),
                    moved,
                );
                if detail && !found.is_empty() {
                    stage_corrected(connection, month, &found)?;
                    let sql = format!("INSERT INTO open_detail BY NAME {CORRECTED_DETAIL}");
                    month::with_detail(connection, &mut usage, &priced, &sql)?;
                }
                simulated |= own.simulated && !found.is_empty();
                all.extend(found);
            }
        }
    }
    let credits = amendments::credits(connection)?.into_iter();
    all.extend(
        credits.filter(|own| own.billed_in.is_none() && chain.next_open(own.month) == month).map(Credit::correction),
    );
    all.extend(gpuledger_billing::exchanges(month, config, &all));
    if detail {
        add_cost_rows(connection, month, config, &all)?;
    }
    Ok((all, simulated))
}

/// What has been billed for a closed month, and its statement.
pub(super) fn billed(connection: &Connection, chain: &Chain, link: &Link) -> Result<(Billed, Statement), StoreError> {
    let own = link.statement(connection)?;
    let later: Vec<Statement> = chain.after(link).map(|own| own.statement(connection)).collect::<Result<_, _>>()?;
    Ok((Billed::new(&own, later.iter()), own))
}

fn stage_corrected(
    connection: &Connection,
    month: Month,
    corrections: &[(String, Correction)],
) -> Result<(), StoreError> {
    stage(
        connection,
        "corrected (month VARCHAR, line VARCHAR, usage_month VARCHAR, usage_line VARCHAR)",
        corrections
            .iter()
            .map(|(_, own)| (month.to_string(), &own.line.id, own.corrects.month.to_string(), &own.corrects.line)),
    )
}

/// A correction's cost belongs to no day and no workload.
fn add_cost_rows(
    connection: &Connection,
    month: Month,
    config: &Config,
    all: &[(String, Correction)],
) -> Result<(), StoreError> {
    let mut insert = connection.prepare(
        "INSERT INTO open_detail (month, line, usage_month, usage_line, tenant, kind, model, profile, sharing, cost_minor_units)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
    for (tenant, Correction { corrects, line, .. }) in all.iter().filter(|own| own.1.currency == config.currency.code())
    {
        let cost = line.cost.map(|mut cost| {
            cost.rescale(config.currency.decimals());
            cost.mantissa()
        });
        let (kind, sharing) = (<&str>::from(line.kind), line.sharing.map(<&str>::from));
        let [month, corrected] = [month, corrects.month].map(String::from);
        let model = Some(&line.model).filter(|own| !own.is_empty());
        insert.execute(params![
            month,
            line.id,
            corrected,
            corrects.line,
            tenant,
            kind,
            model,
            line.profile,
            sharing,
            cost
        ])?;
    }
    Ok(())
}
