//! Finds the account codes of a statement's journal. A closed month has those that it was closed with.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_billing::journal::Accounts;
use gpuledger_billing::{Statement, Status};
use gpuledger_model::config::Config;
use gpuledger_model::time::Month;

use crate::ledger::Ledger;
use crate::ledger::closing::Chain;
use crate::store::StoreError;

impl Ledger {
    /// Returns the codes for `statement`. Those of an open month or a what-if come from `config`.
    pub fn accounts(&self, statement: &Statement, config: &Config) -> Result<Accounts, StoreError> {
        let corrections = statement.tenants.iter().flat_map(|tenant| &tenant.corrections);
        let mut months: BTreeSet<Month> = corrections.map(|correction| correction.corrects.month).collect();
        if statement.status == Status::Closed {
            months.insert(statement.month);
        } else {
            months.remove(&statement.month);
        }

        self.store.transaction(|transaction| {
            let chain = Chain::load(transaction)?;
            let mut frozen = BTreeMap::new();
            for closed in months.iter().filter_map(|&month| chain.months.get(month)) {
                frozen.insert(closed.month, chain.config(closed)?);
            }
            Ok(Accounts::new(statement, frozen.get(&statement.month).unwrap_or(config), &frozen))
        })
    }
}
