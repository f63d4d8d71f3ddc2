//! Narrows a statement to one reader, and gives it the overviews that this reader may see.
//!
//! A reader's *scope* is a list of tenants. The reader sees a charge only if it is under each of them, so the operator's
//! scope is empty.

use std::collections::BTreeMap;

use gpuledger_model::config::{Config, Grant};
use gpuledger_model::time::Timestamp;
use rust_decimal::Decimal;

use crate::exact::gpu_hours;
use crate::grants::GrantStatus;
use crate::statement::{BudgetUse, GrantUse, LastMonth, Overview, Statement, TenantTotal};

/// A month's whole statement, with all that its overviews are made from.
pub struct Overviews<'a> {
    whole: NarrowableStatement,
    last_month: Option<NarrowableStatement>,
    config: &'a Config,
    /// The budgets and the parents that are in force at this time count.
    terms_at: Timestamp,
    /// Each tenant's grants, if they were worked out.
    grants: Option<BTreeMap<String, Vec<GrantUse>>>,
}

/// A statement with its tenants apart, so that narrowing it for one reader does not copy all the others.
struct NarrowableStatement {
    rest: Statement,
    tenants: Vec<TenantTotal>,
}

impl NarrowableStatement {
    fn new(mut statement: Statement) -> NarrowableStatement {
        let tenants = std::mem::take(&mut statement.tenants);
        NarrowableStatement { rest: statement, tenants }
    }

    fn narrowed(&self, scope: &[String]) -> Statement {
        let visible = self.tenants.iter().filter(|total| scope.iter().all(|name| total.is_under(name)));
        let mut statement = Statement { tenants: visible.cloned().collect(), ..self.rest.clone() };
        for name in scope {
            statement.narrow_to(name);
        }
        statement
    }
}

impl<'a> Overviews<'a> {
    /// `config` has the terms that the month is billed under, and `last_month` is `None` if it is unknown.
    pub fn new(whole: Statement, last_month: Option<Statement>, config: &'a Config, now: Timestamp) -> Overviews<'a> {
        Overviews {
            terms_at: now.clamp(whole.start, whole.end + -1),
            whole: NarrowableStatement::new(whole),
            last_month: last_month.map(NarrowableStatement::new),
            config,
            grants: None,
        }
    }

    /// Adds the grants that were in force in the month. `statuses` are those of all of `grants`, in the same order.
    pub fn add_grants(&mut self, grants: &[Grant], statuses: Vec<GrantStatus>) {
        let month = self.whole.rest.month;
        let by_tenant = self.grants.insert(BTreeMap::new());
        for (grant, status) in grants.iter().zip(statuses) {
            let has_begun = grant.from.is_none_or(|from| from < month.next().first_day());
            let has_ended = grant.until.is_some_and(|until| until <= month.first_day());
            if has_begun && !has_ended {
                by_tenant.entry(grant.tenant.clone()).or_default().push(grant_use(status));
            }
        }
    }

    /// Returns the statement that `scope` may see, with its overviews. They have no top lists yet.
    pub fn statement(&self, scope: &[String]) -> Statement {
        let mut statement = self.whole.narrowed(scope);
        let before = self.last_month.as_ref().map(|last_month| last_month.narrowed(scope));
        let earlier_totals: BTreeMap<&String, &TenantTotal> =
            before.iter().flat_map(|before| &before.tenants).map(|total| (&total.tenant, total)).collect();

        for total in &mut statement.tenants {
            let last_month = before.as_ref().map(|before| match earlier_totals.get(&total.tenant) {
                Some(earlier) => last_month(before, earlier.gpu_hours, earlier.cost),
                None => last_month(before, gpu_hours(0), Some(before.money(0))),
            });
            let overview = self.overview(&total.tenant, scope, last_month);
            total.overview = (!scope.is_empty() || overview != Overview::default()).then_some(overview);
        }
        statement.overview = scope.last().map(|name| {
            let last_month = before.as_ref().map(|before| last_month(before, before.gpu_hours, before.priced_total()));
            self.overview(name, scope, last_month)
        });
        statement
    }

    fn overview(&self, name: &str, scope: &[String], last_month: Option<LastMonth>) -> Overview {
        let budget = self.config.tenants.budget(name, self.terms_at);
        let grants = self.grants.as_ref().and_then(|by_tenant| by_tenant.get(name));
        let is_shown = (budget.is_some() || grants.is_some()) && self.may_see_balances(scope, name);

        let budget = budget.filter(|_| is_shown).map(|minor_units| {
            let amount = self.config.currency.to_decimal(minor_units);
            let used = self.whole.narrowed(&[name.to_owned()]).priced_total();
            BudgetUse { amount, used, remaining: used.map(|used| amount - used) }
        });
        let grants = self.grants.is_some().then(|| grants.filter(|_| is_shown).cloned().unwrap_or_default());
        Overview { last_month, budget, grants, top_users: None, top_jobs: None }
    }

    /// Whether `scope` may see the budget and the grants of `name`. If a team has left the reader's department, or
    /// has charges under another in the month, they would reveal what that other department has paid.
    fn may_see_balances(&self, scope: &[String], name: &str) -> bool {
        let mut readers = scope.iter().filter(|reader| *reader != name);
        readers
            .all(|reader| self.config.tenants.is_under(name, reader, self.terms_at) && self.sees_all_of(reader, name))
    }

    /// Whether `reader` sees every charge that `name` and its descendants have in the month.
    fn sees_all_of(&self, reader: &str, name: &str) -> bool {
        self.whole.tenants.iter().all(|total| {
            total.all_lines().all(|line| !total.line_is_under(line, name) || total.line_is_under(line, reader))
        })
    }
}

fn last_month(before: &Statement, gpu_hours: Decimal, cost: Option<Decimal>) -> LastMonth {
    LastMonth { month: before.month, status: before.status, currency: before.currency.clone(), gpu_hours, cost }
}

fn grant_use(status: GrantStatus) -> GrantUse {
    let incomplete = status.is_incomplete();
    let GrantStatus { name, unit, amount, used, remaining, until, ran_out_on, runs_out_on, .. } = status;
    GrantUse { name, unit, amount, used, remaining, incomplete, until, ran_out_on, runs_out_on }
}
