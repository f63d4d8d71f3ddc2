//! Usage that was set aside.
//!
//! The ledger never drops a batch that it cannot book. It keeps the whole body, acknowledges the batch so that the
//! node's spool can move on, and tells the operator. There are three reasons. An *invalid* batch is malformed or dated
//! far ahead. An *overlap* has time that was booked already, and only its other time is booked. A *conflict* has the
//! name of a stored batch and other content.
//!
//! The operator can have such a batch booked after all, as [`super::rebook`] does, or dismiss it. An invalid batch
//! blocks the close of every month until one of those is done, unless the close is overridden.

use std::collections::BTreeMap;

use gpuledger_model::time::{Timestamp, rfc3339};
use serde::{Deserialize, Serialize};

use crate::ledger::Ledger;
use crate::store::set_aside::{Reason, Selection, SetAsideBatch, SetAsideCount};
use crate::store::{StoreError, Transaction};

/// The batches of one node that were set aside for one reason.
#[derive(Debug, Serialize, Deserialize)]
pub struct SetAside {
    pub node: Option<String>,
    pub reason: String,
    pub batches: u64,
    pub latest_detail: String,
    /// The batches' usage, if they are well-formed and none of it is booked.
    pub unbooked: Option<UnbookedUsage>,
}

/// A summary of usage that was set aside and could be booked.
#[derive(Debug, Serialize, Deserialize)]
pub struct UnbookedUsage {
    pub gpu_ms: u64,
    #[serde(with = "rfc3339")]
    pub start: Timestamp,
    #[serde(with = "rfc3339")]
    pub end: Timestamp,
    /// The most that a batch was dated ahead of its arrival.
    pub ahead_ms: i64,
}

impl UnbookedUsage {
    /// Sums a batch's usage. Returns `None` if the batch is malformed or has none.
    pub(super) fn from_batch(stored: &SetAsideBatch) -> Option<UnbookedUsage> {
        let spans = stored.batch.as_ref()?.spans.iter().map(|span| UnbookedUsage {
            gpu_ms: span.duration_ms(),
            start: span.start,
            end: span.end,
            ahead_ms: span.end - stored.received,
        });
        spans.reduce(UnbookedUsage::add)
    }

    fn add(self, other: UnbookedUsage) -> UnbookedUsage {
        UnbookedUsage {
            gpu_ms: self.gpu_ms + other.gpu_ms,
            start: self.start.min(other.start),
            end: self.end.max(other.end),
            ahead_ms: self.ahead_ms.max(other.ahead_ms),
        }
    }
}

/// A command to stop waiting for batches to be booked.
#[derive(Serialize, Deserialize)]
pub struct DismissCommand {
    pub node: Option<String>,
    /// Without a reason, earlier dismissals are taken back.
    pub reason: Option<String>,
    /// Also dismiss the batches whose usage could be booked. Nobody is then billed for it.
    pub forfeit_usage: bool,
}

impl Ledger {
    /// Lists the batches that are set aside, by node and reason.
    pub fn set_aside(&self) -> Result<Vec<SetAside>, StoreError> {
        self.store.transaction(list_set_aside)
    }

    /// Dismisses batches, or takes that back. Returns the number of batches that it changed.
    pub fn dismiss(&self, command: &DismissCommand) -> Result<usize, StoreError> {
        let selection = if command.reason.is_some() { Selection::Pending } else { Selection::Dismissed };
        let is_bookable =
            |stored: &SetAsideBatch| stored.reason == Reason::Invalid && UnbookedUsage::from_batch(stored).is_some();

        let mut count = 0;
        for chunk in self.store.transaction(|transaction| transaction.set_aside_chunks(selection))? {
            count += self.write(&self.writers.usage, |transaction| {
                let mut chosen = transaction.load_chunk(&chunk)?;
                chosen.retain(|stored| {
                    is_from(stored, command.node.as_deref()) && (command.forfeit_usage || !is_bookable(stored))
                });
                for stored in &mut chosen {
                    stored.reason = toggle_dismissal(stored.reason);
                }
                transaction.update_set_aside(&chosen)?;
                Ok(chosen.len())
            })?;
        }
        Ok(count)
    }
}

fn toggle_dismissal(reason: Reason) -> Reason {
    match reason {
        Reason::Invalid => Reason::DismissedInvalid,
        Reason::Overlap => Reason::DismissedOverlap,
        Reason::Conflict => Reason::DismissedConflict,
        Reason::DismissedInvalid => Reason::Invalid,
        Reason::DismissedOverlap => Reason::Overlap,
        Reason::DismissedConflict => Reason::Conflict,
        Reason::Booked => Reason::Booked,
    }
}

/// Returns whether the batch is from `node`. Every batch is, if no node is named.
pub(super) fn is_from(stored: &SetAsideBatch, node: Option<&str>) -> bool {
    node.is_none() || stored.node.as_deref() == node
}

/// Lists the invalid batches first. A node's invalid batches that could be booked are listed apart from its others.
pub(in crate::ledger) fn list_set_aside(transaction: Transaction) -> Result<Vec<SetAside>, StoreError> {
    let mut invalid: BTreeMap<(Option<String>, bool), SetAside> = BTreeMap::new();
    for chunk in transaction.set_aside_chunks(Selection::Invalid)? {
        for stored in transaction.load_chunk(&chunk)? {
            let usage = UnbookedUsage::from_batch(&stored);
            let group = invalid.entry((stored.node.clone(), usage.is_some())).or_insert_with(|| SetAside {
                node: stored.node,
                reason: <&str>::from(stored.reason).to_owned(),
                batches: 0,
                latest_detail: String::new(),
                unbooked: None,
            });
            group.batches += 1;
            group.latest_detail = stored.detail;
            group.unbooked = match (group.unbooked.take(), usage) {
                (Some(sum), Some(usage)) => Some(sum.add(usage)),
                (sum, usage) => sum.or(usage),
            };
        }
    }

    let others = transaction.count_valid_set_aside()?.into_iter();
    let others = others.map(|SetAsideCount { node, reason, batches, latest_detail }| SetAside {
        node,
        reason,
        batches,
        latest_detail,
        unbooked: None,
    });
    Ok(invalid.into_values().chain(others).collect())
}

/// Objects to any close while a batch is invalid. Its dates are wrong or unreadable, so it may belong to any month.
pub(in crate::ledger) fn objection_to_close(transaction: Transaction) -> Result<Option<String>, StoreError> {
    let count = transaction.count_invalid_batches()?;
    Ok((count > 0)
        .then(|| format!("{count} batches were set aside, and their usage is in no month: see `gpuledger set-aside`")))
}

/// Returns a line for each node that has sent time that was booked already, since `start`. A closed statement keeps
/// these lines.
pub(in crate::ledger) fn overlaps_since(transaction: Transaction, start: Timestamp) -> Result<Vec<String>, StoreError> {
    let describe =
        |(node, count)| format!("{node}: {count} batches were set aside, since their time was booked already");
    Ok(transaction.count_overlaps_since(start)?.into_iter().map(describe).collect())
}
