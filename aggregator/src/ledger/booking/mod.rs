//! Books batches of usage, each exactly once.
//!
//! Two checks make it so. A batch's name can be taken only once, so a repeat changes nothing, and the same name with
//! other content is a conflict. And each moment of a device can be booked only once, whoever sends it and under whatever
//! name. What fails either check is set aside.

mod batch;
mod booked_time;
mod group;
mod names;
mod rebook;
mod retry;
mod set_aside;

use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::delivery::{Outcome, Receipt};

pub use self::batch::{DecodedBatch, PreparedBatch};
use self::group::Group;
use self::names::BatchNames;
pub use self::rebook::{RebookCommand, Rebooked};
pub use self::set_aside::{DismissCommand, SetAside, UnbookedUsage};
pub(super) use self::set_aside::{list_set_aside, objection_to_close, overlaps_since};
use super::Ledger;
use crate::store::set_aside::{NewSetAside, Reason};
use crate::store::{StoreError, Transaction};

/// Why some or all of a batch was not booked.
struct Problem {
    reason: Reason,
    detail: String,
}

impl Ledger {
    /// Books `batches` in one transaction, and returns a receipt for each. If this succeeds, all of them survive a power
    /// cut. If it fails, none has changed anything.
    pub fn ingest(&self, batches: &[PreparedBatch], now: Timestamp) -> Result<Vec<Receipt>, StoreError> {
        self.write(&self.writers.usage, |transaction| {
            let mut names = BatchNames::load(transaction, batches, now)?;
            let mut group = Group::load(transaction, batches.iter().filter_map(|batch| batch.content.as_ref().ok()))?;

            let mut receipts = Vec::with_capacity(batches.len());
            for batch in batches {
                let name = batch.encoded.name;
                let (outcome, problem) = book(transaction, &mut names, &mut group, batch)?;
                if let Some(Problem { reason, detail }) = &problem {
                    let set_aside = NewSetAside {
                        name,
                        digest: batch.digest,
                        node: batch.node.as_deref(),
                        reason: *reason,
                        detail,
                        body: &batch.encoded.body,
                    };
                    transaction.set_aside(set_aside, now)?;
                }
                receipts.push(Receipt {
                    name,
                    outcome,
                    high_water: names.high_water(name.spool),
                    detail: problem.map(|problem| problem.detail),
                    pause: self.pause(),
                });
            }

            names.save(now)?;
            group.save(now)?;
            Ok(receipts)
        })
    }
}

/// Decides what becomes of one batch, and adds its usage to `group` if it is new.
fn book<'a>(
    transaction: Transaction,
    names: &mut BatchNames,
    group: &mut Group<'a>,
    batch: &'a PreparedBatch,
) -> Result<(Outcome, Option<Problem>), StoreError> {
    Ok(match (names.take(batch), &batch.content) {
        (Outcome::Conflict, _) => {
            let detail = "the ledger already has a batch of this name with other content".to_owned();
            (Outcome::Conflict, Some(Problem { reason: Reason::Conflict, detail }))
        }
        (Outcome::Duplicate, Ok(_)) => (Outcome::Duplicate, None),
        // The batch was booked, and it looks wrong only because the aggregator's clock has gone back since.
        (Outcome::Duplicate, Err(_)) if !transaction.is_set_aside(batch.encoded.name, batch.digest)? => {
            (Outcome::Duplicate, None)
        }
        (_, Err(cause)) => (Outcome::Invalid, Some(Problem { reason: Reason::Invalid, detail: cause.clone() })),
        (_, Ok(content)) => {
            let overlap = group.book(content, &batch.keys);
            (Outcome::Stored, overlap.map(|detail| Problem { reason: Reason::Overlap, detail }))
        }
    })
}
