//! What an operator changes by hand: credits, and workloads that go to another tenant.

use std::collections::BTreeSet;

use duckdb::{Connection, params};
use gpuledger_billing::{Cause, Credit, Line, Moved, Statement, short_id};
use gpuledger_model::config::Config;
use gpuledger_model::money::{Amount, Currency};
use gpuledger_model::text::in_words;
use gpuledger_model::time::{Month, Timestamp};
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::chain::Chain;
use super::gather::Gathering;
use super::month::Depth;
use super::{Store, StoreError, rows, statement, unreadable, word};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CreditOrder {
    pub month: Month,
    pub tenant: String,
    pub line: Option<String>,
    /// As it was typed. A negative one is a charge.
    pub amount: String,
    pub reason: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReassignOrder {
    pub month: Month,
    /// Its name or its id.
    pub workload: String,
    pub cluster: Option<String>,
    pub from: Option<String>,
    pub to: String,
    pub reason: String,
}

/// An amendment that has been stored.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Entered{T}")]
pub struct Entered<T> {
    pub entry: T,
    /// The month whose statement shows it.
    pub shown_in: Month,
    /// The ledger had it already.
    pub repeat: bool,
    pub warning: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Amendments {
    pub credits: Vec<Credit>,
    pub reassignments: Vec<Moved>,
}

fn refuse<T>(cause: String) -> Result<T, StoreError> {
    Err(StoreError::Refused(cause))
}

fn month_in(row: &duckdb::Row, column: &str) -> Result<Option<Month>, StoreError> {
    row.get::<_, Option<String>>(column)?.as_deref().map(word).transpose()
}

pub(super) fn credits(connection: &Connection) -> Result<Vec<Credit>, StoreError> {
    rows(connection, "FROM credit ORDER BY made_ms, id", |row| {
        Ok(Credit {
            id: row.get("id")?,
            made: Timestamp(row.get("made_ms")?),
            month: word(&row.get::<_, String>("month")?)?,
            tenant: row.get("tenant")?,
            line: row.get("line")?,
            amount: word(&row.get::<_, String>("amount")?)?,
            currency: row.get("currency")?,
            reason: row.get("reason")?,
            billed_in: month_in(row, "billed_in")?,
        })
    })
}

pub(super) fn reassignments(connection: &Connection) -> Result<Vec<Moved>, StoreError> {
    rows(connection, "SELECT DISTINCT ON (id) * FROM reassignment ORDER BY position, workload", |row| {
        Ok(Moved {
            id: row.get("id")?,
            made: Timestamp(row.get("made_ms")?),
            month: word(&row.get::<_, String>("month")?)?,
            workload: row.get("workload")?,
            from: row.get("from_tenant")?,
            to: row.get("tenant")?,
            reason: row.get("reason")?,
            billed_in: month_in(row, "billed_in")?,
        })
    })
}

/// The tenant's lines in the first statement, which is `month`'s, and that month's corrections in any.
fn lines_for<'a>(statements: &'a [Statement], month: Month, tenant: &str) -> Vec<&'a Line> {
    let own = |statement: &'a Statement| statement.tenants.iter().find(|own| own.tenant == tenant);
    let corrections = statements.iter().filter_map(own).flat_map(|own| &own.corrections);
    let corrections = corrections.filter(|correction| correction.corrects.month == month);
    let corrections =
        corrections.filter(|correction| correction.cause != Cause::Exchange).map(|correction| &correction.line);
    own(&statements[0]).into_iter().flat_map(|own| &own.lines).chain(corrections).collect()
}

impl Store {
    pub fn amendments(&self) -> Result<Amendments, StoreError> {
        self.transaction(|connection| {
            Ok(Amendments { credits: credits(connection)?, reassignments: reassignments(connection)? })
        })
    }

    pub fn credit(&self, order: &CreditOrder, config: &Config, now: Timestamp) -> Result<Entered<Credit>, StoreError> {
        let CreditOrder { month, tenant, line, amount, reason } = order;
        self.decide(|connection| {
            let chain = Chain::load(connection)?;
            let statement = statement::build(connection, &chain, *month, config, now, Depth::LINES)?;
            let shown_in = chain.next_open(*month);
            let mut statements = vec![statement.clone()];
            for later in chain.showing(*month).into_iter().skip(1) {
                statements.push(statement::build(connection, &chain, later, config, now, Depth::LINES)?);
            }
            let billed = lines_for(&statements, *month, tenant);
            if billed.is_empty() {
                return refuse(format!("the statement of {month} has no tenant {tenant:?}"));
            }
            if let Some(line) = line.as_ref().filter(|&line| billed.iter().all(|own| own.id != *line)) {
                return refuse(format!("{tenant:?} has no line {line:?} in {month}"));
            }
            let currency = Currency::try_from(statement.currency.clone()).map_err(unreadable)?;
            let (sign, digits) = amount.trim().strip_prefix('-').map_or((1, amount.as_str()), |digits| (-1, digits));
            let amount =
                match digits.parse().and_then(|own: Amount| own.minor_units(currency)).map_err(StoreError::Refused)? {
                    0 => return refuse("a credit of nothing changes nothing".to_owned()),
                    minor_units => currency.sum(sign * minor_units),
                };
            let id = short_id('K', &serde_json::json!([month, tenant, line, amount, reason]));
            if let Some(entry) = credits(connection)?.into_iter().find(|own| own.id == id) {
                return Ok(Entered {
                    shown_in: entry.billed_in.unwrap_or(shown_in),
                    entry,
                    repeat: true,
                    warning: None,
                });
            }
            connection.execute(
                "INSERT INTO credit VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)",
                params![id, now.0, month.to_string(), tenant, line, amount.to_string(), statement.currency, reason],
            )?;
            let cost: Decimal = billed.iter().filter_map(|line| line.cost).sum();
            let warning =
                (amount > cost).then(|| format!("that is more than the {cost} that it was billed for {month}"));
            let (tenant, line, reason) = (tenant.clone(), line.clone(), reason.clone());
            let entry = Credit {
                id,
                made: now,
                month: *month,
                tenant,
                line,
                amount,
                currency: statement.currency,
                reason,
                billed_in: None,
            };
            Ok(Entered { entry, shown_in, repeat: false, warning })
        })
    }

    /// Gives `None` if the workload is that tenant's already.
    pub fn reassign(
        &self,
        order: &ReassignOrder,
        config: &Config,
        now: Timestamp,
    ) -> Result<Option<Entered<Moved>>, StoreError> {
        let ReassignOrder { month, workload, to, reason, .. } = order;
        self.decide(|connection| {
            let chain = Chain::load(connection)?;
            let frozen = chain.get(*month).map(|link| link.config(connection)).transpose()?;
            let terms = chain.terms(*month, frozen.as_ref().unwrap_or(config), now);
            let (mut pays, mut into) = (false, "CREATE TEMP TABLE named AS");
            Gathering::new(connection, &terms, Depth::WORKLOADS)?.each_part(connection, false, || {
                let sql = "SELECT EXISTS (FROM owned_usage WHERE tenant = ?)";
                pays |= connection.query_row(sql, [to], |row| row.get::<_, bool>(0))?;
                let sql = format!("{into} FROM owned_usage WHERE $1 IN (workload, workload_id) AND cluster = coalesce($2, cluster)");
                into = "INSERT INTO named";
                Ok(connection.execute(&sql, params![workload, order.cluster]).map(drop)?)
            })?;
            let sql = "SELECT EXISTS (FROM closed_detail WHERE tenant = ?)";
            let configured = frozen.iter().chain([config]).any(|own| own.tenants.policy(to).is_some());
            if !configured && !pays && !connection.query_row(sql, [to], |row| row.get::<_, bool>(0))? {
                return refuse(format!("{to:?} is no [[tenant]], and has no usage in {month}; add it to the configuration first"));
            }
            connection.execute(
                "CREATE TEMP TABLE chosen AS
                 FROM (SELECT DISTINCT cluster, workload_kind, workload_id, workload, tenant,
                              CASE WHEN count(DISTINCT rule_tenant) OVER (PARTITION BY cluster, workload_kind, workload_id) > 1
                                   THEN rule_tenant END AS only_of
                       FROM named)
                 WHERE $1::VARCHAR IS NULL OR coalesce(tenant, '') = $1",
                [&order.from],
            )?;
            let found = rows(connection, "SELECT cluster, tenant FROM chosen", |row| Ok((row.get::<_, String>(0)?, row.get::<_, Option<String>>(1)?)))?;
            if found.is_empty() {
                return refuse(format!("no such workload {workload:?} has usage in {month}; `gpuledger explain` lists a line's workloads"));
            }
            let owners: BTreeSet<_> = found.into_iter().filter(|(_, tenant)| tenant.as_ref() != Some(to)).collect();
            if owners.len() > 1 {
                let owners = owners.iter().map(|(cluster, tenant)| format!("{} in {cluster:?}", tenant.as_deref().unwrap_or("nobody")));
                return refuse(format!("{workload:?} names workloads of {}; choose with --from or --cluster", in_words(owners)));
            }
            let Some((cluster, from)) = owners.into_iter().next() else { return Ok(None) };
            let sql = "SELECT coalesce(max(position), 0) + 1 FROM reassignment";
            let position: i64 = connection.query_row(sql, [], |row| row.get(0))?;
            let id = short_id('R', &serde_json::json!([month, cluster, workload, to, position]));
            connection.execute(
                "INSERT INTO reassignment
                 SELECT $1, $2, $3, $4, cluster, workload_kind, workload_id, workload, tenant, only_of, $5, $6, NULL FROM chosen
                 WHERE tenant IS DISTINCT FROM $5",
                params![id, position, now.0, month.to_string(), to, reason],
            )?;
            let (workload, to, reason) = (workload.clone(), to.clone(), reason.clone());
            let entry = Moved { id, made: now, month: *month, workload, from, to, reason, billed_in: None };
            Ok(Some(Entered { entry, shown_in: chain.next_open(*month), repeat: false, warning: None }))
        })
    }

    /// Takes back a credit or a reassignment that no closed month has billed.
    pub fn withdraw_amendment(&self, id: &str) -> Result<(), StoreError> {
        self.decide(|connection| {
            let sql =
                "SELECT billed_in FROM credit WHERE id = $1 UNION SELECT billed_in FROM reassignment WHERE id = $1";
            match connection.prepare(sql)?.query_map([id], |row| row.get::<_, Option<String>>(0))?.next().transpose()? {
                None => refuse(format!("there is no credit or reassignment {id:?}; see `gpuledger amendments`")),
                Some(Some(month)) => {
                    refuse(format!("{id} was billed in {month}, which is closed; enter the opposite instead"))
                }
                Some(None) => {
                    connection.execute("DELETE FROM credit WHERE id = ?", [id])?;
                    connection.execute("DELETE FROM reassignment WHERE id = ?", [id])?;
                    Ok(())
                }
            }
        })
    }
}
