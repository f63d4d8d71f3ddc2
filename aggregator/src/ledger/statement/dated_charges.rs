//! Reads a month's lines and corrections with their days, which is what grants are drawn by.

use gpuledger_billing::{ClosedMonth, DatedCharges, PricedMonth, assemble};
use gpuledger_model::time::Month;

use super::{BillingContext, Depth, MonthReader};
use crate::store::StoreError;
use crate::store::month::Reassignments;

impl BillingContext<'_> {
    /// Returns a closed month's lines and corrections, as they were billed.
    pub(in crate::ledger) fn closed_charges(&self, closed: &ClosedMonth) -> Result<DatedCharges, StoreError> {
        let days = self.transaction.closed_detail(closed.month)?.line_days()?;
        Ok(DatedCharges::new(&self.chain.statement(closed)?, days))
    }

    /// Prices an open month's own lines, with its credits. The days are those that the far slower detail would have.
    pub(in crate::ledger) fn open_charges(&self, month: Month) -> Result<DatedCharges, StoreError> {
        let terms = self.terms(month);
        let mut reader = MonthReader::new(self.transaction, &terms, Depth::Days, Reassignments::All)?;
        let (priced, place_usage) = reader.price()?;
        let mut credits = self.transaction.credits()?;
        credits.retain(|credit| credit.month == month);
        let credits = credits.into_iter().flat_map(|credit| credit.into_corrections(&[], &[])).collect();
        let statement = assemble(&terms, &priced, credits, &reader.fleet_time(place_usage)?.balances()?);
        Ok(DatedCharges::new(&statement, gpuledger_billing::line_days(&terms, &priced)))
    }

    /// Works out the corrections and credits that an open month carries for closed ones.
    pub(in crate::ledger) fn carried_charges(&self, month: Month) -> Result<DatedCharges, StoreError> {
        let detail = self.transaction.open_detail()?;
        let mut carried = self.carried_corrections(month, Some(detail))?;
        carried.corrections.retain(|(_, correction)| correction.corrects.month != month);
        let mut statement = assemble(&self.terms(month), &PricedMonth::default(), carried.corrections, &[]);
        statement.simulated = carried.simulated;
        Ok(DatedCharges::new(&statement, detail.finish()?.line_days()?))
    }
}
