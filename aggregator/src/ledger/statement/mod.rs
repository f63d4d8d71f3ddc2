//! A month's statement. A closed month's is read back as it was frozen. An open month's is worked out at each request,
//! from its usage, the present configuration, and the corrections that it carries.

mod accounts;
mod corrections;
mod dated_charges;
mod explain;
mod goodput;
mod payers;
mod reader;
mod report;
mod what_if;
mod workload_costs;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gpuledger_billing::explanation::DayCost;
use gpuledger_billing::{Correction, JobLimit, PricedMonth, Statement, Terms, Throttle, gpu_hours};
use gpuledger_model::config::Config;
use gpuledger_model::time::{Month, Timestamp};

pub(super) use self::corrections::BilledMonth;
pub use self::explain::ExplainQuery;
pub(super) use self::payers::job_payer;
pub(super) use self::reader::{Depth, MonthReader};
pub use self::report::{Report, ReportQuery};
pub use self::what_if::Pricing;
pub(super) use self::workload_costs::line_prices;
use super::closing::Chain;
use super::{Ledger, check_terms};
use crate::store::month::{DaySums, Detail, DetailTarget, FleetTime, Reassignments};
use crate::store::views::StatementMonth;
use crate::store::{StoreError, Transaction};

/// All that is needed to work out a month: a snapshot of the ledger, the present configuration, and the time.
pub(super) struct BillingContext<'t> {
    pub transaction: Transaction<'t>,
    pub chain: Chain<'t>,
    pub config: &'t Config,
    pub now: Timestamp,
}

/// A statement that has just been worked out from usage.
pub(super) struct ComputedStatement<'t> {
    pub statement: Statement,
    pub fleet_time: FleetTime<'t>,
}

/// A statement, with what each of its lines is made of.
pub(super) struct DetailedStatement<'t> {
    pub statement: Statement,
    pub detail: Detail<'t>,
    /// This is `None` if the statement was read back as it was closed.
    pub fleet_time: Option<FleetTime<'t>>,
}

impl Ledger {
    pub fn statement(&self, month: Month, config: &Config, now: Timestamp) -> Result<Statement, StoreError> {
        self.store.transaction(|transaction| BillingContext::load(transaction, config, now)?.statement(month))
    }

    /// Returns the statement with each tenant's days. The days add up to the month's own lines, without the corrections.
    pub fn statement_by_day(
        &self,
        month: Month,
        config: &Config,
        now: Timestamp,
    ) -> Result<(Statement, Vec<DayCost>), StoreError> {
        self.store.transaction(|transaction| {
            BillingContext::load(transaction, config, now)?.statement_by_day(month, Pricing::AsClosed)
        })
    }

    /// Returns the months that have anything to show.
    pub fn months(&self, config: &Config, now: Timestamp) -> Result<BTreeSet<Month>, StoreError> {
        self.store.transaction(|transaction| BillingContext::load(transaction, config, now)?.months_to_show())
    }

    /// Returns when `month` starts and ends. A closed month or its neighbour need not follow the configured time zone.
    pub fn month_range(&self, month: Month, config: &Config, now: Timestamp) -> Result<Range<Timestamp>, StoreError> {
        self.store.transaction(|transaction| Ok(BillingContext::load(transaction, config, now)?.terms(month).range))
    }
}

impl<'t> BillingContext<'t> {
    pub fn load(transaction: Transaction<'t>, config: &'t Config, now: Timestamp) -> Result<Self, StoreError> {
        Ok(BillingContext { transaction, chain: Chain::load(transaction)?, config, now })
    }

    /// Returns the terms of `month` under the present configuration.
    pub fn terms(&self, month: Month) -> Terms<'t> {
        self.chain.months.terms(month, self.config, self.now)
    }

    /// Returns the statement of `month`, open or closed, without its detail.
    pub fn statement(&self, month: Month) -> Result<Statement, StoreError> {
        match self.chain.months.get(month) {
            Some(closed) => self.chain.statement(closed),
            None => Ok(self.open_statement(month, None)?.statement),
        }
    }

    /// Returns the statement of `month` with its detail, which takes far longer to work out.
    pub fn detailed_statement(&self, month: Month, pricing: Pricing) -> Result<DetailedStatement<'t>, StoreError> {
        let closed = self.chain.months.get(month);
        if let Some(closed) = closed
            && pricing == Pricing::AsClosed
        {
            let detail = self.transaction.closed_detail(month)?;
            return Ok(DetailedStatement { statement: self.chain.statement(closed)?, detail, fleet_time: None });
        }

        let open_detail = self.transaction.open_detail()?;
        let ComputedStatement { statement, fleet_time } = match closed {
            Some(closed) => self.what_if(closed, Some(open_detail))?,
            None => self.open_statement(month, Some(DetailTarget::Open(open_detail)))?,
        };
        Ok(DetailedStatement { statement, detail: open_detail.finish()?, fleet_time: Some(fleet_time) })
    }

    fn statement_by_day(&self, month: Month, pricing: Pricing) -> Result<(Statement, Vec<DayCost>), StoreError> {
        let DetailedStatement { statement, detail, .. } = self.detailed_statement(month, pricing)?;
        let days = day_costs(&statement, detail.days()?);
        Ok((statement, days))
    }

    /// Works out an open month with the corrections that it carries, and writes its detail to `target` if there is one.
    pub fn open_statement(
        &self,
        month: Month,
        target: Option<DetailTarget>,
    ) -> Result<ComputedStatement<'t>, StoreError> {
        check_terms(self.config)?;
        let carried = self.carried_corrections(month, target.map(DetailTarget::for_corrections))?;
        let mut computed = self.compute(&self.terms(month), carried.corrections, target)?;
        computed.statement.simulated |= carried.simulated;
        if let Some(target) = target {
            target.for_corrections().add_correction_costs(&computed.statement)?;
        }
        Ok(computed)
    }

    /// Prices a month's usage as the ledger has it now, and assembles the statement. Each of `corrections` comes with
    /// its tenant.
    fn compute(
        &self,
        terms: &Terms,
        corrections: Vec<(String, Correction)>,
        target: Option<DetailTarget>,
    ) -> Result<ComputedStatement<'t>, StoreError> {
        let depth = if target.is_some() { Depth::Detail } else { Depth::Lines };
        let mut reader = MonthReader::new(self.transaction, terms, depth, Reassignments::All)?;
        let (priced, mut place_usage) = reader.price()?;
        if let Some(target) = target {
            place_usage = reader.divide_costs(&priced, |pieces, usage| pieces.write_detail(usage, target))?;
        }

        let fleet_time = reader.fleet_time(place_usage)?;
        let mut statement = gpuledger_billing::assemble(terms, &priced, corrections, &fleet_time.balances()?);
        self.add_throttles(&mut statement)?;
        self.add_job_limits(&mut statement)?;
        Ok(ComputedStatement { statement, fleet_time })
    }

    /// Prices a month's usage without assembling a statement.
    pub fn price(&self, terms: &Terms) -> Result<PricedMonth, StoreError> {
        let (priced, _) = MonthReader::new(self.transaction, terms, Depth::Lines, Reassignments::All)?.price()?;
        Ok(priced)
    }

    /// Lists for each tenant the caps that began in the month. A dry run has done nothing to a tenant, so it is left out.
    fn add_throttles(&self, statement: &mut Statement) -> Result<(), StoreError> {
        let mut by_tenant: BTreeMap<String, Vec<Throttle>> = BTreeMap::new();
        for finding in self.transaction.enforced_throttles(statement.start..statement.end)? {
            if let Some(action) = finding.action.as_ref().filter(|action| action.job.is_none()) {
                by_tenant.entry(action.tenant.clone()).or_default().push(Throttle::new(&finding, action));
            }
        }
        for tenant in &mut statement.tenants {
            tenant.throttles = by_tenant.remove(&tenant.tenant).unwrap_or_default();
        }
        Ok(())
    }

    /// Lists for each tenant the MPS limits that its jobs ran under in the month.
    fn add_job_limits(&self, statement: &mut Statement) -> Result<(), StoreError> {
        let mut by_tenant: BTreeMap<String, Vec<JobLimit>> = BTreeMap::new();
        for finding in self.transaction.limited_jobs(statement.start..statement.end)? {
            if let Some(action) = &finding.action {
                by_tenant.entry(action.tenant.clone()).or_default().push(JobLimit::new(&finding, action));
            }
        }
        for tenant in &mut statement.tenants {
            tenant.limits = by_tenant.remove(&tenant.tenant).unwrap_or_default();
        }
        Ok(())
    }

    /// Stages what the views need to know of the statement. Their money will have `places` decimal places.
    pub fn stage_month(&self, statement: &Statement, places: u32) -> Result<StatementMonth<'t>, StoreError> {
        self.transaction.stage_statement_month(
            statement.month,
            &statement.currency,
            statement.money(1),
            places,
            statement.simulated,
        )
    }

    /// Returns every month that is closed, follows a closed one, or has usage, a reservation or a credit.
    pub fn months_to_show(&self) -> Result<BTreeSet<Month>, StoreError> {
        let BillingContext { transaction, config, now, .. } = *self;
        let mut months: BTreeSet<Month> = self
            .chain
            .months
            .in_closing_order()
            .iter()
            .flat_map(|closed| [closed.month, closed.month.next()])
            .collect();
        months.extend(transaction.credits()?.iter().map(|credit| credit.month));

        let mut ranges = transaction.usage_ranges(now)?;
        ranges.extend(
            config
                .reservations
                .iter()
                .map(|reservation| reservation.from..reservation.until.map_or(now, |until| until.min(now))),
        );
        for range in ranges.into_iter().filter(|range| !range.is_empty()) {
            months.extend(months_between(
                Month::containing(range.start, &config.timezone),
                Month::containing(range.end + -1, &config.timezone),
            ));
        }
        Ok(months)
    }
}

/// Returns the months from `first` to `last`, both included.
pub(super) fn months_between(first: Month, last: Month) -> impl Iterator<Item = Month> {
    std::iter::successors(Some(first), |month| Some(month.next())).take_while(move |&month| month <= last)
}

/// Converts sums of the detail into the statement's units.
fn day_costs(statement: &Statement, days: Vec<DaySums>) -> Vec<DayCost> {
    let day_cost = |DaySums { tenant, day, held_part_ms, cost_minor_units }| DayCost {
        tenant,
        day,
        gpu_hours: gpu_hours(held_part_ms),
        cost: cost_minor_units.map(|cost| statement.money(cost)),
    };
    days.into_iter().map(day_cost).collect()
}
