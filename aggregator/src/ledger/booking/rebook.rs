//! Books batches that were set aside. Their time passes the same check as any other batch's, so none is booked twice.

use std::time::{Duration, Instant};

use gpuledger_model::text::printable;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::span::{Span, SpanSet};
use gpuledger_model::wire::Batch;
use serde::{Deserialize, Serialize};

use super::batch::MAX_AHEAD_MS;
use super::group::Group;
use super::retry::is_caused_by_content;
use super::set_aside::{UnbookedUsage, is_from};
use crate::ledger::{Ledger, refuse};
use crate::store::batches::RowKeys;
use crate::store::set_aside::{Chunk, Reason, Selection, SetAsideBatch};
use crate::store::{StoreError, Transaction};

/// The server stops booking by itself after this time, since it has other work and may be asked to stop. It books the
/// rest at its next review.
const AUTOMATIC_REBOOK_TIMEOUT: Duration = Duration::from_secs(10);

/// A command to book the batches that were set aside as invalid or in conflict.
#[derive(Default, Serialize, Deserialize)]
pub struct RebookCommand {
    pub node: Option<String>,
    /// How far the node's clock was ahead. With this, only batches that were set aside for their dates are booked.
    pub earlier_by: Option<Duration>,
    pub dry_run: bool,
}

/// What came of booking batches that were set aside.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Rebooked {
    pub batches: u64,
    pub gpu_ms: u64,
    /// The time in those batches that was booked already.
    pub overlap_gpu_ms: u64,
    /// Batches that stay set aside, since their dates are still to come.
    pub still_ahead: u64,
    /// Batches that stay set aside, since they cannot be read.
    pub malformed: u64,
    /// Batches that stay set aside, since their values fail the commit.
    pub failed: u64,
}

impl Rebooked {
    fn add(&mut self, other: &Rebooked) {
        self.batches += other.batches;
        self.gpu_ms += other.gpu_ms;
        self.overlap_gpu_ms += other.overlap_gpu_ms;
        self.still_ahead += other.still_ahead;
        self.malformed += other.malformed;
        self.failed += other.failed;
    }
}

impl Ledger {
    pub fn rebook(&self, command: &RebookCommand, now: Timestamp) -> Result<Rebooked, StoreError> {
        self.rebook_selection(Selection::InvalidOrConflict, command, now, Duration::MAX)
    }

    /// Books the batches that were dated too far ahead, and whose dates have passed. If the aggregator's clock was the
    /// wrong one, that is all of them as soon as it is set right.
    pub fn rebook_due(&self, now: Timestamp) -> Result<Rebooked, StoreError> {
        self.rebook_selection(Selection::DatedUpTo(now), &RebookCommand::default(), now, AUTOMATIC_REBOOK_TIMEOUT)
    }

    fn rebook_selection(
        &self,
        selection: Selection,
        command: &RebookCommand,
        now: Timestamp,
        timeout: Duration,
    ) -> Result<Rebooked, StoreError> {
        let chunks = self.store.transaction(|transaction| transaction.set_aside_chunks(selection))?;
        let began = Instant::now();
        let mut totals = Rebooked::default();
        for chunk in &chunks {
            if began.elapsed() >= timeout {
                break;
            }
            self.rebook_chunk(chunk, command, now, &mut totals)?;
        }
        Ok(totals)
    }

    /// Books one chunk, and adds the result to `totals`. As in a delivery, a batch that fails the commit holds up no
    /// other, and a report does not hold up its usage.
    fn rebook_chunk(
        &self,
        chunk: &Chunk,
        command: &RebookCommand,
        now: Timestamp,
        totals: &mut Rebooked,
    ) -> Result<(), StoreError> {
        let attempt = |with_reports: bool| {
            self.write(&self.writers.usage, |transaction| {
                let mut candidates = transaction.load_chunk(chunk)?;
                if !with_reports {
                    for batch in candidates.iter_mut().filter_map(|stored| stored.batch.as_mut()) {
                        batch.report = Ok(None);
                    }
                }
                rebook(transaction, candidates, command, now)
            })
        };

        let mut result = attempt(true);
        if result.as_ref().is_err_and(is_caused_by_content) {
            if let Some([front, back]) = chunk.halves() {
                self.rebook_chunk(&front, command, now, totals)?;
                return self.rebook_chunk(&back, command, now, totals);
            }
            result = attempt(false);
        }
        match result {
            Err(error) if is_caused_by_content(&error) => {
                tracing::error!("cannot book a batch, which stays set aside: {}", printable(&error.to_string()));
                totals.failed += 1;
            }
            result => totals.add(&result?),
        }
        Ok(())
    }
}

fn is_chosen(stored: &SetAsideBatch, command: &RebookCommand) -> bool {
    // A misdated batch that had a conflict was sent again under another name. That copy may be booked under other dates.
    let has_misdated_copy = stored.reason == Reason::Conflict
        && UnbookedUsage::from_batch(stored).is_some_and(|usage| usage.ahead_ms > MAX_AHEAD_MS);
    is_from(stored, command.node.as_deref())
        && !has_misdated_copy
        && (command.earlier_by.is_none() || stored.is_misdated)
}

fn rebook(
    transaction: Transaction,
    candidates: Vec<SetAsideBatch>,
    command: &RebookCommand,
    now: Timestamp,
) -> Result<Rebooked, StoreError> {
    let mut totals = Rebooked::default();
    let mut rows = Vec::new();
    let mut batches = Vec::new();
    for mut stored in candidates.into_iter().filter(|stored| is_chosen(stored, command)) {
        let Some(mut batch) = stored.batch.take() else {
            totals.malformed += 1;
            continue;
        };
        if let Some(shift) = command.earlier_by {
            batch = moved_earlier(batch, shift)?;
        }
        if batch.spans.iter().any(|span| span.end > now) {
            totals.still_ahead += 1;
            continue;
        }
        let keys = RowKeys::take_from(&mut batch);
        batches.push((batch, keys));
        rows.push(stored);
    }

    let mut group = Group::load(transaction, batches.iter().map(|(batch, _)| batch))?;
    for (stored, (batch, keys)) in rows.iter_mut().zip(&batches) {
        match group.book(batch, keys) {
            // A conflict is expected to overlap, since its node has sent the batch again under another name.
            Some(overlap) if stored.reason != Reason::Conflict => {
                stored.reason = Reason::Overlap;
                stored.detail = overlap;
            }
            _ => stored.reason = Reason::Booked,
        }
    }
    if !command.dry_run {
        group.save(now)?;
        transaction.update_set_aside(&rows)?;
    }

    let all_ms: u64 = batches.iter().flat_map(|(batch, _)| &batch.spans).map(Span::duration_ms).sum();
    totals.batches += rows.len() as u64;
    totals.gpu_ms += group.booked_ms();
    totals.overlap_gpu_ms += all_ms - group.booked_ms();
    Ok(totals)
}

/// Moves a batch's usage back in time. The report is left out, since its findings and its goodput have wrong dates too.
fn moved_earlier(batch: Batch, shift: Duration) -> Result<Batch, StoreError> {
    let shift_ms = i64::try_from(shift.as_millis()).unwrap_or(i64::MAX);
    let mut spans = SpanSet::default();
    for span in batch.spans {
        if shift_ms > span.start - Timestamp::PLAUSIBLE.start {
            return refuse(format!("that would date the usage of {} before 2000", span.start));
        }
        spans.add(Span { start: span.start + -shift_ms, end: span.end + -shift_ms, ..span });
    }
    Ok(Batch { origin: batch.origin, spans: spans.take(), report: Ok(None) })
}
