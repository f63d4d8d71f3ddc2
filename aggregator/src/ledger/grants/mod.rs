//! Works out how the grants stand, from all the months that they cover.

mod cache;

use std::sync::Arc;

use gpuledger_billing::{DatedCharges, GrantBalance, GrantStatus};
use gpuledger_model::config::Config;
use gpuledger_model::time::Timestamp;

pub(super) use self::cache::GrantCache;
use self::cache::Part;
use super::statement::BillingContext;
use super::{Ledger, check_terms};
use crate::store::StoreError;

impl Ledger {
    /// Returns the status of each grant at the time `as_of`, or at `now` if that is earlier.
    ///
    /// At a past time, such as a month's end, the days before it count with all the corrections that they have by
    /// `now`. A grant whose `until` is that very time has ended.
    pub fn grant_statuses(
        &self,
        config: &Config,
        as_of: Timestamp,
        now: Timestamp,
    ) -> Result<Vec<GrantStatus>, StoreError> {
        self.store.transaction(|transaction| self.grants_in(&BillingContext::load(transaction, config, now)?, as_of))
    }

    /// Works out what a tenant has left to draw on now.
    pub fn grant_balance(&self, tenant: &str, config: &Config, now: Timestamp) -> Result<GrantBalance, StoreError> {
        Ok(GrantBalance::new(tenant, &self.grant_statuses(config, now, now)?, config, now))
    }

    /// Returns a tenant's balance without a query, if the grants were lately worked out under this configuration. A
    /// server does that at each review.
    pub fn recent_grant_balance(&self, tenant: &str, config: &Config, now: Timestamp) -> Option<GrantBalance> {
        let latest = self.grant_cache.latest(config, now)?;
        Some(GrantBalance::new(tenant, &latest.statuses, config, latest.as_of))
    }

    /// Does the work of [`Ledger::grant_statuses`] in a transaction that is open already.
    pub(in crate::ledger) fn grants_in(
        &self,
        context: &BillingContext,
        as_of: Timestamp,
    ) -> Result<Vec<GrantStatus>, StoreError> {
        let &BillingContext { transaction, config, now, .. } = context;
        let as_of = as_of.min(now);
        let mut statuses = Vec::new();
        if !config.grants.is_empty() {
            let charges = self.dated_charges(context, as_of)?;
            let charges: Vec<&DatedCharges> = charges.iter().map(Arc::as_ref).collect();
            statuses = gpuledger_billing::grant_statuses(config, &charges, transaction.first_usage_start()?, as_of);
        }
        if as_of == now {
            self.grant_cache.set_latest(config, now, statuses.clone());
        }
        Ok(statuses)
    }

    /// Returns the charges of the months that any grant covers before `as_of`, and all that can correct them.
    fn dated_charges(&self, context: &BillingContext, as_of: Timestamp) -> Result<Vec<Arc<DatedCharges>>, StoreError> {
        let config = context.config;
        let mut charges = Vec::new();
        for month in context.months_to_show()? {
            // A month carries no correction of a later one.
            let next_month = month.next().first_day();
            let mut begun =
                config.grants.iter().filter(|grant| grant.from.is_none_or(|from| from < next_month)).peekable();
            if begun.peek().is_none() {
                continue;
            }

            if let Some(closed) = context.chain.months.get(month) {
                charges.push(self.grant_cache.charges(context, Part::Closed(closed))?);
                continue;
            }
            check_terms(config)?;
            if !context.chain.months.carried_by(month).is_empty() {
                charges.push(self.grant_cache.charges(context, Part::Carried(month))?);
            }
            let terms = context.terms(month);
            let is_covered = begun.any(|grant| grant.until.is_none_or(|until| month.first_day() < until));
            let has_begun = terms.range.start < as_of;
            if is_covered
                && has_begun
                && (terms.has_reservation_fees() || context.transaction.has_usage(&terms.range)?)
            {
                charges.push(self.grant_cache.charges(context, Part::Open(month))?);
            }
        }
        Ok(charges)
    }
}
