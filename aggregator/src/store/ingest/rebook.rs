//! Books batches that were set aside. Their time passes the same check as any other, so none is booked twice.

use std::sync::PoisonError;
use std::time::{Duration, Instant};

use duckdb::Connection;
use gpuledger_model::text::printable;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::span::{Span, SpanSet};
use gpuledger_model::wire::Batch;
use serde::{Deserialize, Serialize};

use super::Keys;
use super::apart::is_of_content;
use super::group::Group;
use crate::ingest::FURTHEST_AHEAD_MS;
use crate::store::set_aside::{self, Chunk, KeptBatch, REFUSED_DATE_MS};
use crate::store::{Store, StoreError};

/// The server has other work, and may be asked to stop. The rest is booked at its next review.
const MAX_AUTOMATIC_TIME: Duration = Duration::from_secs(10);

#[derive(Default, Serialize, Deserialize)]
pub struct RebookOrder {
    pub node: Option<String>,
    /// How far the node's clock was ahead. Only batches that were set aside for their dates are then booked.
    pub earlier_by: Option<Duration>,
    pub dry_run: bool,
}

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

impl Store {
    pub fn rebook(&self, order: &RebookOrder, now: Timestamp) -> Result<Rebooked, StoreError> {
        self.rebook_where("reason IN ('invalid', 'conflict')", order, now, Duration::MAX)
    }

    /// Books the batches that were dated too far ahead, and whose dates have now passed. When the aggregator's clock was
    /// the wrong one, that is all of them as soon as it is set right.
    pub fn rebook_due(&self, now: Timestamp) -> Result<Rebooked, StoreError> {
        let condition = format!("reason = 'invalid' AND {REFUSED_DATE_MS} <= {}", now.0);
        self.rebook_where(&condition, &RebookOrder::default(), now, MAX_AUTOMATIC_TIME)
    }

    fn rebook_where(
        &self,
        condition: &str,
        order: &RebookOrder,
        now: Timestamp,
        time_limit: Duration,
    ) -> Result<Rebooked, StoreError> {
        let chunks = self.transaction(|connection| set_aside::chunks(connection, condition))?;
        let began = Instant::now();
        let mut totals = Rebooked::default();
        for chunk in chunks.iter().take_while(|_| began.elapsed() < time_limit) {
            let _one_writer = self.ingesting.lock().unwrap_or_else(PoisonError::into_inner);
            self.rebook_chunk(chunk, order, now, &mut totals)?;
        }
        Ok(totals)
    }

    /// As in a delivery, a batch that fails the commit holds up no other, and a report does not hold up its usage.
    fn rebook_chunk(
        &self,
        chunk: &Chunk,
        order: &RebookOrder,
        now: Timestamp,
        totals: &mut Rebooked,
    ) -> Result<(), StoreError> {
        let attempt = |with_reports: bool| {
            self.transaction(|connection| {
                let mut candidates = chunk.load(connection)?;
                for batch in candidates.iter_mut().flat_map(|kept| &mut kept.batch).filter(|_| !with_reports) {
                    batch.report = Ok(None);
                }
                rebook(connection, candidates, order, now)
            })
        };
        let mut result = attempt(true);
        if result.as_ref().is_err_and(is_of_content) {
            if let Some(halves) = chunk.halves() {
                return halves.iter().try_for_each(|half| self.rebook_chunk(half, order, now, totals));
            }
            result = attempt(false);
        }
        match result {
            Err(error) if is_of_content(&error) => {
                tracing::error!("cannot book a batch, which stays set aside: {}", printable(&error.to_string()));
                totals.failed += 1;
            }
            result => totals.add(&result?),
        }
        Ok(())
    }
}

fn is_chosen(kept: &KeptBatch, order: &RebookOrder) -> bool {
    // A misdated batch with a conflict came again under another name. That copy may be booked under other dates.
    let has_misdated_copy =
        kept.reason == "conflict" && kept.usage().is_some_and(|usage| usage.ahead_ms > FURTHEST_AHEAD_MS);
    kept.is_from(&order.node) && !has_misdated_copy && (order.earlier_by.is_none() || kept.is_misdated)
}

fn rebook(
    connection: &Connection,
    candidates: Vec<KeptBatch>,
    order: &RebookOrder,
    now: Timestamp,
) -> Result<Rebooked, StoreError> {
    let mut totals = Rebooked::default();
    let mut rows = Vec::new();
    let mut batches = Vec::new();
    for mut kept in candidates.into_iter().filter(|kept| is_chosen(kept, order)) {
        let Some(mut batch) = kept.batch.take() else {
            totals.malformed += 1;
            continue;
        };
        if let Some(shift) = order.earlier_by {
            batch = moved_earlier(batch, shift)?;
        }
        if batch.spans.iter().any(|span| span.end > now) {
            totals.still_ahead += 1;
            continue;
        }
        let keys = Keys::take_from(&mut batch);
        batches.push((batch, keys));
        rows.push(kept);
    }

    let mut group = Group::load(connection, batches.iter().map(|(batch, _)| batch))?;
    for (kept, (batch, keys)) in rows.iter_mut().zip(&batches) {
        match group.book(batch, keys) {
            // An overlap is to be expected of a conflict, since its node has sent the batch again.
            Some(overlap) if kept.reason != "conflict" => {
                kept.reason = "overlap".to_owned();
                kept.detail = overlap;
            }
            _ => kept.reason = "booked".to_owned(),
        }
    }
    if !order.dry_run {
        group.save(connection, now)?;
        set_aside::update(connection, &rows)?;
    }
    let all_ms: u64 = batches.iter().flat_map(|(batch, _)| &batch.spans).map(Span::duration_ms).sum();
    totals.batches += rows.len() as u64;
    totals.gpu_ms += group.booked_ms();
    totals.overlap_gpu_ms += all_ms - group.booked_ms();
    Ok(totals)
}

/// The report is left out, since its findings and its goodput have the wrong dates too.
fn moved_earlier(batch: Batch, shift: Duration) -> Result<Batch, StoreError> {
    let shift_ms = i64::try_from(shift.as_millis()).unwrap_or(i64::MAX);
    let mut spans = SpanSet::default();
    for span in batch.spans {
        if shift_ms > span.start - Timestamp::PLAUSIBLE.start {
            return Err(StoreError::Refused(format!("that would date the usage of {} before 2000", span.start)));
        }
        spans.add(Span { start: span.start + -shift_ms, end: span.end + -shift_ms, ..span });
    }
    Ok(Batch { origin: batch.origin, spans: spans.take(), report: Ok(None) })
}
