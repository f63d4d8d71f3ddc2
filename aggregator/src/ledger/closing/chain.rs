//! The chain of closed months.
//!
//! Closing a month freezes its statement, the terms that priced it, and the detail of its lines. The month's hash
//! covers all three, and its statement names the hash of the month that was closed before it. The closed months so
//! form a chain in the order of their closing, which need not be the calendar's, and nobody can change or remove one
//! of them unnoticed. This module reads and checks what is frozen. [`ClosedMonths`] says what it means for open months.

use gpuledger_billing::{ClosedMonth, ClosedMonths, Statement, link_hash};
use gpuledger_model::config::Config;
use gpuledger_model::money::BillingVersion;

use crate::store::closed_months::FrozenText;
use crate::store::{StoreError, Transaction};

/// The closed months, as one transaction sees them.
pub(in crate::ledger) struct Chain<'t> {
    transaction: Transaction<'t>,
    pub months: ClosedMonths,
}

impl<'t> Chain<'t> {
    pub fn load(transaction: Transaction<'t>) -> Result<Chain<'t>, StoreError> {
        Ok(Chain { transaction, months: ClosedMonths::new(transaction.closed_months()?) })
    }

    /// Returns the statement that the month was closed with.
    pub fn statement(&self, closed: &ClosedMonth) -> Result<Statement, StoreError> {
        let json = self.transaction.frozen_text(closed.month, FrozenText::Statement)?;
        let mut statement: Statement = serde_json::from_str(&json).map_err(StoreError::unreadable)?;
        // The stored text cannot contain the hash that covers it.
        if let Some(closing) = &mut statement.closed {
            closing.hash = closed.hash.clone();
        }
        Ok(statement)
    }

    /// Returns the configuration that the month was closed with.
    pub fn config(&self, closed: &ClosedMonth) -> Result<Config, StoreError> {
        let version = self.transaction.frozen_text(closed.month, FrozenText::BillingVersion)?;
        let version: Option<BillingVersion> = serde_json::from_str(&version).map_err(StoreError::unreadable)?;
        let terms = self.transaction.frozen_text(closed.month, FrozenText::Terms)?;
        Config::parse_frozen(&terms, version.unwrap_or_default()).map_err(StoreError::unreadable)
    }

    /// Returns whether the month's usage is still what was last billed for it.
    pub fn is_settled(&self, closed: &ClosedMonth) -> Result<bool, StoreError> {
        let settled = self.transaction.settled_fingerprint(closed.month)?;
        Ok(settled == Some(self.transaction.usage_fingerprint(&closed.range)?))
    }

    /// Describes whatever has been changed or removed of the closed months.
    pub fn faults(&self) -> Result<Vec<String>, StoreError> {
        let mut faults = Vec::new();
        let mut previous = None;
        for closed in self.months.in_closing_order() {
            for fault in self.faults_of(closed, previous)? {
                faults.push(format!("the closed month {} {fault}", closed.month));
            }
            previous = Some(closed);
        }
        for month in self.transaction.removed_months()? {
            faults.push(format!("the closed month {month} has been removed"));
        }
        Ok(faults)
    }

    fn faults_of(&self, closed: &ClosedMonth, previous: Option<&ClosedMonth>) -> Result<Vec<String>, StoreError> {
        let frozen = |text| self.transaction.frozen_text(closed.month, text);
        let detail_sha256 = frozen(FrozenText::DetailSha256)?;

        let mut faults = Vec::new();
        if link_hash(&frozen(FrozenText::Terms)?, &frozen(FrozenText::Statement)?, &detail_sha256) != closed.hash {
            faults.push("does not match its hash: its statement or its rates have been changed".to_owned());
        }
        if self.transaction.hash_detail(closed.month)? != detail_sha256 {
            faults.push("has had the detail of its lines changed".to_owned());
        }
        match self.statement(closed) {
            Ok(statement) => {
                let previous_hash = statement.closed.as_ref().and_then(|closing| closing.previous_hash.as_ref());
                if statement.month != closed.month || (statement.start..statement.end) != closed.range {
                    faults.push("has had its dates changed".to_owned());
                } else if previous_hash != previous.map(|previous| &previous.hash) {
                    faults.push(
                        "does not follow the month that was closed before it, which has been changed or removed"
                            .to_owned(),
                    );
                }
            }
            Err(error) => faults.push(format!("cannot be read: {error}")),
        }
        Ok(faults)
    }
}
