//! Amendments are the changes that an operator makes by hand: credits, and workloads that go to another tenant.

mod credit;
mod reassign;

use gpuledger_billing::{Credit, Reassignment};
use gpuledger_model::time::Month;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::credit::CreditCommand;
pub use self::reassign::ReassignCommand;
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

/// All credits and reassignments, the oldest first.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Amendments {
    pub credits: Vec<Credit>,
    pub reassignments: Vec<Reassignment>,
}

impl Ledger {
    pub fn amendments(&self) -> Result<Amendments, StoreError> {
        self.store.transaction(|transaction| {
            Ok(Amendments { credits: transaction.credits()?, reassignments: transaction.reassignments()? })
        })
    }

    /// Takes back a credit or a reassignment that no closed month has billed.
    pub fn withdraw_amendment(&self, id: &str) -> Result<(), StoreError> {
        self.write(&self.writers.commands, |transaction| match transaction.amendment_state(id)? {
            None => refuse(format!("there is no credit or reassignment {id:?}; see `gpuledger amendments`")),
            Some(AmendmentState::BilledIn(month)) => {
                refuse(format!("{id} was billed in {month}, which is closed; enter the opposite instead"))
            }
            Some(AmendmentState::Unbilled) => transaction.delete_amendment(id),
        })
    }
}
