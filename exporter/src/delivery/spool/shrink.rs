//! Keeps the spool within its size limit. It first drops acknowledged batches, then merges queued ones into
//! quarter-hours, and only then drops the oldest usage.

use std::ops::Range;
use std::time::SystemTime;

use gpuledger_model::time::QUARTER_MS;
use gpuledger_model::usage::span::{Span, SpanSet, record_count};
use gpuledger_model::wire::report::NodeReport;
use gpuledger_model::wire::{Batch, FULL_BATCH_RECORDS, MAX_BATCH_BYTES, Origin};

use super::listing::{Queued, Sent};
use super::{Spool, SpoolError, encode, is_clock_jump};
use crate::system::file::{self, FileError};

/// A record takes roughly this much on the wire.
const RECORD_BYTES: u64 = 400;
/// This bounds the memory of one merge, unless the batches are that large themselves.
const MAX_MERGED_RECORDS: usize = 1_024;
/// This bounds the work of one merge, during which nothing else can use the spool.
const MAX_FILES_PER_MERGE: usize = 1_024;

/// Consecutive queued batches that are being merged into one.
#[derive(Default)]
struct Merge {
    /// This is `None` until a batch has been added.
    origin: Option<Origin>,
    spans: SpanSet,
    report: Option<NodeReport>,
    records_before: usize,
    bytes_before: u64,
}

impl Merge {
    /// Whether the merge must end before `next`, whose file has `bytes`. It ends at the first new quarter-hour after it
    /// has `target_records`.
    fn ends_before(&self, next: &Batch, bytes: u64, target_records: usize) -> bool {
        let last_span = self.spans.spans().last();
        let next_span = next.spans.first();
        let quarter = |span: &Span| span.start.floor(QUARTER_MS);
        let max_records = if next_span.map(quarter) > last_span.map(quarter) {
            target_records
        } else {
            (record_count(&next.spans) * 3 / 2).clamp(MAX_MERGED_RECORDS, FULL_BATCH_RECORDS)
        };
        let records = record_count(self.spans.spans());
        self.origin.as_ref().is_some_and(|origin| *origin != next.origin)
            || (records > 0 && self.bytes_before + bytes > MAX_BATCH_BYTES as u64 / 2)
            || last_span.zip(next_span).is_some_and(|(last, next)| is_clock_jump(last, next))
            || records >= max_records
    }

    fn add(&mut self, batch: Batch, bytes: u64, is_newest: bool) {
        self.origin.get_or_insert(batch.origin);
        self.bytes_before += bytes;
        self.records_before += record_count(&batch.spans);
        self.spans.extend(batch.spans);
        if let Ok(Some(mut report)) = batch.report {
            if let Some(earlier) = self.report.take() {
                report.absorb(earlier);
            }
            // Only the present holdings matter, and they are most of a report.
            if !is_newest {
                report.holdings = Vec::new();
            }
            self.report = Some(report);
        }
    }
}

impl Spool {
    /// Brings the spool within its size limit.
    pub(super) fn shrink(&mut self) -> Result<(), SpoolError> {
        let limit = self.limits.max_size;
        self.drop_acknowledged(limit)?;
        while self.bytes() > limit && self.merge_oldest()? {}
        // The newest batch stays whatever its size, or a spool that is too small would deliver nothing.
        while self.bytes() > limit && self.queued.len() > 1 {
            let path = self.queued[0].path(&self.folder);
            let batch = self.read_batch(&path)?;
            file::remove(&path)?;
            self.queued.pop_front();
            self.count_lost(&batch.map(|batch| batch.spans).unwrap_or_default());
        }
        Ok(())
    }

    /// Drops the acknowledged batches that have expired, and more until the spool has at most `limit` bytes.
    pub(super) fn drop_acknowledged(&mut self, limit: u64) -> Result<(), FileError> {
        let now = SystemTime::now();
        let mut bytes = self.bytes();
        while self.sent.len() > 1
            && let Some(oldest) = self.sent.first_entry()
            // After the ledger was restored, the batches beyond the mark are the only copies.
            && self.high_water.is_none_or(|mark| *oldest.key() <= mark)
        {
            let expired = now.duration_since(oldest.get().at).is_ok_and(|age| age >= self.limits.keep);
            if !expired && bytes <= limit {
                break;
            }
            file::remove(&Sent::path(&self.folder, *oldest.key()))?;
            bytes -= oldest.remove().bytes;
        }
        Ok(())
    }

    /// Merges the oldest run of batches that are not compacted into one, with a span for each device and quarter-hour.
    /// That changes no total and no bill. Returns whether there may be more to gain.
    fn merge_oldest(&mut self) -> Result<bool, SpoolError> {
        let Some(start) = self.queued.iter().position(|queued| !queued.is_compacted) else { return Ok(false) };
        // A merged batch stays small enough that dropping it loses only a part of the spool.
        let target_records = (MAX_MERGED_RECORDS / 2).min((self.limits.max_size / 8 / RECORD_BYTES) as usize);

        let mut merge = Merge::default();
        let mut end = start;
        let mut is_full = false;
        while end < self.queued.len() && end - start < MAX_FILES_PER_MERGE {
            let queued = self.queued[end];
            if let Some(batch) = self.read_batch(&queued.path(&self.folder))? {
                is_full = merge.ends_before(&batch, queued.bytes, target_records);
                if is_full {
                    break;
                }
                merge.add(batch, queued.bytes, end + 1 == self.queued.len());
            }
            end += 1;
        }

        let has_more = end < self.queued.len();
        self.replace(start..end, merge, is_full)?;
        Ok(has_more)
    }

    /// Replaces the queued batches in `range` by their merge. The new file is written before the old ones are removed.
    fn replace(&mut self, range: Range<usize>, merge: Merge, is_compacted: bool) -> Result<(), SpoolError> {
        let replaced: Vec<Queued> = self.queued.range(range.clone()).copied().collect();
        let mut replacement = None;
        if let Some(origin) = &merge.origin {
            let mut merged = replaced[0];
            if let [first, .., last] = replaced[..] {
                let body = encode(origin, merge.spans.spans(), merge.report.as_ref())?;
                merged = Queued::new(first.first, last.last, &body);
                file::write(&merged.path(&self.folder), &body)?;
                self.losses.coarsened_records += (merge.records_before - record_count(merge.spans.spans())) as u64;
            }
            replacement = Some(Queued { is_compacted, ..merged });
        }

        self.queued.drain(range.clone());
        if let Some(merged) = replacement {
            self.queued.insert(range.start, merged);
        }
        if replaced.len() > 1 {
            for batch in &replaced {
                file::remove(&batch.path(&self.folder))?;
            }
        }
        Ok(())
    }
}
