//! A statement as it is shown to one reader: narrowed to what that reader may see, and with its overviews.
//!
//! However many readers there are, the month and its detail are worked out once.

use std::collections::{BTreeMap, HashMap};

use gpuledger_billing::explanation::DayCost;
use gpuledger_billing::{Line, Overview, Overviews, Statement, TenantTotal, TopJob, TopUser, gpu_hours};
use gpuledger_model::config::Config;
use gpuledger_model::time::{Month, Timestamp};
use serde::{Deserialize, Serialize};

use super::{BillingContext, DetailedStatement, Pricing, day_costs, line_prices};
use crate::ledger::Ledger;
use crate::store::StoreError;
use crate::store::month::{DaySums, Detail, TopRow};

/// How many users and how many jobs an overview lists.
const TOP_COUNT: u32 = 5;

/// Which statement is wanted, and how much goes with it.
#[derive(Serialize, Deserialize)]
pub struct ReportQuery {
    pub month: Month,
    pub pricing: Pricing,
    pub with_days: bool,
    /// Whether the overviews also get the parts that take long to work out: the grants, the top lists, and last month
    /// even if it is open.
    pub in_full: bool,
}

/// One reader's statement, with its tenants' days if they were asked for.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub statement: Statement,
    pub days: Vec<DayCost>,
}

impl Ledger {
    /// Returns the statement narrowed to each tenant of `scope` in turn. An empty scope gives the whole fleet's.
    pub fn report(
        &self,
        query: &ReportQuery,
        scope: &[String],
        config: &Config,
        now: Timestamp,
    ) -> Result<Report, StoreError> {
        // The whole fleet's statement is the document that a close hashes, so only its HTML pages get overviews.
        if scope.is_empty() && !query.with_days && !query.in_full {
            let statement = self
                .store
                .transaction(|transaction| BillingContext::load(transaction, config, now)?.statement_for(query))?;
            return Ok(Report { statement, days: Vec::new() });
        }
        Ok(self.reports(query, &[scope.to_vec()], config, now)?.remove(0))
    }

    /// Returns a report for each of `scopes`, in their order.
    pub fn reports(
        &self,
        query: &ReportQuery,
        scopes: &[Vec<String>],
        config: &Config,
        now: Timestamp,
    ) -> Result<Vec<Report>, StoreError> {
        self.store.transaction(|transaction| {
            let context = BillingContext::load(transaction, config, now)?;
            let last_month = context.last_month(query)?;
            // A closed month stays readable under a configuration that can bill no open one.
            let has_grants = query.in_full && config.check_effect().is_ok();
            let month_end = context.terms(query.month).range.end;
            let grants = has_grants.then(|| self.grants_in(&context, month_end)).transpose()?;
            let closed = context.chain.months.get(query.month);
            let (whole, detail) = if query.with_days || query.in_full {
                let DetailedStatement { statement, detail, .. } =
                    context.detailed_statement(query.month, query.pricing)?;
                (statement, Some(detail))
            } else {
                (context.statement_for(query)?, None)
            };

            let as_closed = closed.filter(|_| query.pricing == Pricing::AsClosed);
            let frozen = as_closed.map(|closed| context.chain.config(closed)).transpose()?;
            let mut overviews = Overviews::new(whole, last_month, frozen.as_ref().unwrap_or(config), now);
            if let Some(statuses) = grants {
                overviews.add_grants(&config.grants, statuses);
            }
            let mut statements: Vec<Statement> = scopes.iter().map(|scope| overviews.statement(scope)).collect();

            let mut days_by_line = HashMap::new();
            if let Some(detail) = &detail {
                if query.in_full {
                    add_top_lists(&mut statements, detail)?;
                }
                if query.with_days {
                    days_by_line = detail.days_by_line()?;
                }
            }
            let report = |statement| Report { days: days_of(&statement, &days_by_line), statement };
            Ok(statements.into_iter().map(report).collect())
        })
    }
}

impl BillingContext<'_> {
    /// Returns the whole fleet's statement or what-if, without its detail.
    fn statement_for(&self, query: &ReportQuery) -> Result<Statement, StoreError> {
        match self.chain.months.get(query.month) {
            Some(closed) if query.pricing == Pricing::WhatIf => Ok(self.what_if(closed, None)?.statement),
            _ => self.statement(query.month),
        }
    }

    /// Returns the statement of the month before, unless it is unknown.
    ///
    /// Short of a full report, only a month that is closed counts, and for a closed month only one that was closed
    /// before it. So the whole fleet's statement prices no second month, and stays the same once it is closed.
    fn last_month(&self, query: &ReportQuery) -> Result<Option<Statement>, StoreError> {
        let previous = query.month.previous();
        let mut closed_earlier =
            self.chain.months.in_closing_order().iter().take_while(|closed| closed.month != query.month);
        if !query.in_full && !closed_earlier.any(|closed| closed.month == previous) {
            return Ok(None);
        }
        if let Some(closed) = self.chain.months.get(previous) {
            return self.chain.statement(closed).map(Some);
        }
        // A closed month stays readable under a configuration that can bill no open one.
        if self.config.check_effect().is_err() {
            return Ok(None);
        }
        let statement = self.statement(previous)?;
        Ok((!statement.tenants.is_empty() || !statement.fleet.all.idle_gpu_hours.is_zero()).then_some(statement))
    }
}

/// Gives each statement's overview, and each of its tenants', the top lists of the lines that it shows.
fn add_top_lists(statements: &mut [Statement], detail: &Detail) -> Result<(), StoreError> {
    let Some(first) = statements.first() else { return Ok(()) };
    // A team's lines are in its own statement twice, and again in its department's, and are summed only once.
    let mut numbers: BTreeMap<Vec<&str>, usize> = BTreeMap::new();
    let mut lists = Vec::new();
    let mut list_numbers = Vec::new();
    for statement in &*statements {
        let whole = statement.overview.as_ref().map(|_| &statement.tenants[..]);
        for tenants in whole.into_iter().chain(statement.tenants.chunks(1)) {
            let ids: Vec<&str> = lines_of(tenants).map(|line| line.id.as_str()).collect();
            list_numbers.push(*numbers.entry(ids.clone()).or_insert_with(|| {
                lists.push(ids);
                lists.len() - 1
            }));
        }
    }
    let all_lines = statements.iter().flat_map(|statement| lines_of(&statement.tenants));
    let distinct_lines: BTreeMap<&String, &Line> = all_lines.map(|line| (&line.id, line)).collect();

    let mut tops: Vec<(Vec<TopUser>, Vec<TopJob>)> = vec![Default::default(); lists.len()];
    for row in detail.top_lists(&lists, line_prices(first, distinct_lines.into_values()), TOP_COUNT)? {
        let TopRow { list, job, user, held_part_ms, cost_minor_units } = row;
        let gpu_hours = gpu_hours(held_part_ms);
        let cost = cost_minor_units.map(|cost| first.money(cost));
        let (users, jobs) = &mut tops[list];
        match job {
            Some((workload, tenant)) => jobs.push(TopJob { workload, tenant, user, gpu_hours, cost }),
            None => users.extend(user.map(|user| TopUser { user, gpu_hours, cost })),
        }
    }

    let overviews = statements.iter_mut().flat_map(|Statement { overview, tenants, .. }| {
        overview.as_mut().into_iter().chain(tenants.iter_mut().map(|total| total.overview.get_or_insert_default()))
    });
    for (Overview { top_users, top_jobs, .. }, number) in overviews.zip(list_numbers) {
        let (users, jobs) = tops[number].clone();
        *top_users = Some(users);
        *top_jobs = Some(jobs);
    }
    Ok(())
}

/// Adds up each tenant's days from the lines that the statement shows, which for a team that has moved are not all.
fn days_of(statement: &Statement, days_by_line: &HashMap<String, Vec<DaySums>>) -> Vec<DayCost> {
    let mut sums: BTreeMap<(&String, &String), DaySums> = BTreeMap::new();
    for part in lines_of(&statement.tenants).filter_map(|line| days_by_line.get(&line.id)).flatten() {
        let DaySums { tenant, day, .. } = part;
        let empty = || DaySums { tenant: tenant.clone(), day: day.clone(), held_part_ms: 0, cost_minor_units: None };
        let sum = sums.entry((tenant, day)).or_insert_with(empty);
        sum.held_part_ms += part.held_part_ms;
        if let Some(cost) = part.cost_minor_units {
            *sum.cost_minor_units.get_or_insert(0) += cost;
        }
    }
    day_costs(statement, sums.into_values().collect())
}

fn lines_of(tenants: &[TenantTotal]) -> impl Iterator<Item = &Line> {
    tenants.iter().flat_map(|total| &total.lines)
}
