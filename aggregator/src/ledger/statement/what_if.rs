//! Works a closed month out again under other terms. Nothing is stored, and the closed statement stays as it is.

use gpuledger_billing::{ClosedMonth, Correction, Status, Terms};
use gpuledger_model::config::Config;
use gpuledger_model::time::Month;
use serde::{Deserialize, Serialize};

use super::{BillingContext, ComputedStatement};
use crate::ledger::{Ledger, check_terms};
use crate::store::StoreError;
use crate::store::closed_months::FrozenText;
use crate::store::month::{DetailTarget, OpenDetail};

/// Which terms a closed month is shown under. An open month always follows the configuration.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Pricing {
    /// The terms that it was closed with.
    AsClosed,
    /// The terms of the configuration that is given.
    WhatIf,
}

impl<'t> BillingContext<'t> {
    /// Prices a closed month's usage as the ledger has it now, under the present configuration. The result keeps the
    /// corrections that the month carried.
    pub(super) fn what_if(
        &self,
        closed: &ClosedMonth,
        detail: Option<OpenDetail>,
    ) -> Result<ComputedStatement<'t>, StoreError> {
        let month = closed.month;
        let as_closed = self.chain.statement(closed)?;
        check_terms(self.config)?;
        if let Some(detail) = detail {
            // A correction in another currency is in no total, so only its hours are kept.
            detail.copy_closed_corrections(month, as_closed.currency == self.config.currency.code())?;
        }

        let mut corrections = Vec::new();
        for tenant in &as_closed.tenants {
            for correction in &tenant.corrections {
                let line = tenant.with_payer(&correction.line);
                corrections.push((tenant.tenant.clone(), Correction { line, ..correction.clone() }));
            }
        }
        let terms = Terms::new(month, month.range(&self.config.timezone), self.config, self.now);
        let mut computed = self.compute(&terms, corrections, detail.map(DetailTarget::Open))?;
        computed.statement.simulated |= as_closed.simulated;
        computed.statement.status = Status::WhatIf;
        Ok(computed)
    }
}

impl Ledger {
    /// Returns each closed month, and whether its keys that decide a bill differ from those in `config_text`.
    pub fn compare_closed_terms(&self, config_text: &str) -> Result<Vec<(Month, bool)>, StoreError> {
        let terms = Config::billing_keys(config_text).map_err(StoreError::unreadable)?;
        self.store.transaction(|transaction| {
            let mut compared = Vec::new();
            for closed in transaction.closed_months()? {
                let frozen = transaction.frozen_text(closed.month, FrozenText::Terms)?;
                compared.push((closed.month, Config::billing_keys(&frozen).map_err(StoreError::unreadable)? != terms));
            }
            Ok(compared)
        })
    }
}
