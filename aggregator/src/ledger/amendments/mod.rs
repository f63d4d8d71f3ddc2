//! Amendments are the changes that an operator makes by hand: credits, workloads that go to another tenant, and
//! cost that goes to another cost centre.

mod cost_move;
mod credit;
mod reassign;

use gpuledger_billing::{CostMove, Credit, Reassignment, Statement};
use gpuledger_model::time::Month;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::cost_move::MoveCostCommand;
pub use self::credit::CreditCommand;
pub use self::reassign::ReassignCommand;
use super::statement::BillingContext;
use super::{Ledger, refuse};
use crate::store::StoreError;
use crate::store::amendments::AmendmentState;

/// An amendment that has been stored.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Entered{T}")]
pub struct StoredAmendment<T> {
    pub entry: T,
    /// The month whose statement shows it.
    pub shown_in: Month,
    /// This is true if the ledger had the amendment already.
    pub repeat: bool,
    pub warning: Option<String>,
}

/// All amendments of each kind, the oldest first.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Amendments {
    pub credits: Vec<Credit>,
    pub reassignments: Vec<Reassignment>,
    pub cost_moves: Vec<CostMove>,
}

impl Ledger {
    pub fn amendments(&self) -> Result<Amendments, StoreError> {
        self.store.transaction(|transaction| {
            Ok(Amendments {
                credits: transaction.credits()?,
                reassignments: transaction.reassignments()?,
                cost_moves: transaction.cost_moves()?,
            })
        })
    }

    /// Takes back an amendment that no closed month has billed.
    pub fn withdraw_amendment(&self, id: &str) -> Result<(), StoreError> {
        self.write(&self.writers.commands, |transaction| match transaction.amendment_state(id)? {
            None => refuse(format!("there is no amendment {id:?}; see `gpuledger amendments`")),
            Some(AmendmentState::BilledIn(month)) => {
                refuse(format!("{id} was billed in {month}, which is closed; enter the opposite instead"))
            }
            Some(AmendmentState::Unbilled) => {
                cost_move::check_undo(transaction, id)?;
                transaction.delete_amendment(id)
            }
        })
    }
}

impl BillingContext<'_> {
    /// Returns the statements of the later months that can have corrections of `month`.
    fn later_statements(&self, month: Month) -> Result<Vec<Statement>, StoreError> {
        self.chain.months.showing(month).into_iter().skip(1).map(|later| self.statement(later)).collect()
    }
}
