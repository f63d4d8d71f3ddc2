//! The operator's account codes for one statement.
//!
//! They are looked up once, in the terms of the months concerned, so a journal is made without any configuration.

use std::collections::BTreeMap;

use gpuledger_model::config::{Code, Config};
use gpuledger_model::time::{Month, Timestamp};
use serde::{Deserialize, Serialize};

use crate::statement::{Line, Statement};

// A closed month without codes has these in its final journal, so they must never change.
const DEFAULT_EXPENSE_ACCOUNT: &str = "GPU expense";
const DEFAULT_RECOVERY_ACCOUNT: &str = "GPU cost recovery";
const DEFAULT_REFERENCE_PREFIX: &str = "GPU";

/// The codes that a statement's journal is posted with. By default there are none, and the accounts have plain names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Accounts {
    /// The expense account of each line and correction that has a code, by its id.
    expense_accounts: BTreeMap<String, String>,
    recovery_account: Option<String>,
    pub(super) recovery_cost_centre: Option<String>,
    pub(super) company: Option<String>,
    reference_prefix: Option<String>,
}

impl Accounts {
    /// Looks the codes up in `terms`, which are those of the statement's month. `corrected_terms` has the frozen terms
    /// of the earlier months that the statement corrects.
    ///
    /// A correction goes to the account that its own month was charged to. If that month had no code for it, the
    /// correction takes the code of the statement's month.
    pub fn new(statement: &Statement, terms: &Config, corrected_terms: &BTreeMap<Month, Config>) -> Accounts {
        let mut expense_accounts = BTreeMap::new();
        for tenant in &statement.tenants {
            for (line, correction) in tenant.lines_with_corrections() {
                let month = correction.map_or(statement.month, |correction| correction.corrects.month);
                let payer_from = tenant.payer_of(line).from;
                let code_in = |config: &Config| {
                    let is_own_month = month == statement.month;
                    let start = if is_own_month { statement.start } else { month.range(&config.timezone).start };
                    expense_account(config, &tenant.tenant, payer_from.unwrap_or(start))
                };
                if let Some(code) = corrected_terms.get(&month).and_then(code_in).or_else(|| code_in(terms)) {
                    expense_accounts.insert(line.id.clone(), code);
                }
            }
        }

        let journal = &terms.journal;
        Accounts {
            expense_accounts,
            recovery_account: text(&journal.recovery_account),
            recovery_cost_centre: text(&journal.recovery_cost_centre),
            company: text(&journal.company),
            reference_prefix: text(&journal.reference_prefix),
        }
    }

    /// Whether the operator has given no code at all.
    pub fn is_empty(&self) -> bool {
        *self == Accounts::default()
    }

    pub(super) fn expense_account(&self, line: &Line) -> &str {
        self.expense_accounts.get(&line.id).map_or(DEFAULT_EXPENSE_ACCOUNT, String::as_str)
    }

    pub(super) fn recovery_account(&self) -> &str {
        self.recovery_account.as_deref().unwrap_or(DEFAULT_RECOVERY_ACCOUNT)
    }

    pub(super) fn reference_prefix(&self) -> &str {
        self.reference_prefix.as_deref().unwrap_or(DEFAULT_REFERENCE_PREFIX)
    }
}

fn expense_account(config: &Config, tenant: &str, at: Timestamp) -> Option<String> {
    config.tenants.account(tenant, at).map(str::to_owned).or_else(|| text(&config.journal.expense_account))
}

fn text(code: &Option<Code>) -> Option<String> {
    code.as_ref().map(|code| code.as_str().to_owned())
}
