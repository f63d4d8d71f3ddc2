//! Keeps the spool within its size: first acknowledged batches go, then detail, and last of all usage.

use std::time::SystemTime;

use gpuledger_model::time::QUARTER_MS;
use gpuledger_model::usage::span::{SpanSet, record_count};
use gpuledger_model::wire::{Batch, FULL_BATCH_RECORDS, MAX_BATCH_BYTES};

use super::listing::{Queued, Sent};
use super::{Spool, SpoolError, encode, leaps};
use crate::system::file::{self, FileError};

/// Roughly what a record takes on the wire.
const RECORD_BYTES: u64 = 400;
/// Bounds the memory of one merge, unless the batches are as large as this themselves.
const MERGED_RECORDS: usize = 1_024;
/// Bounds the work of one merge, during which nothing else can use the spool.
const MOST_FILES_PER_MERGE: usize = 1_024;

impl Spool {
    pub(super) fn shrink(&mut self) -> Result<(), SpoolError> {
        let limit = self.limits.max_size;
        self.drop_acknowledged(limit)?;
        while self.bytes() > limit && self.coarsen_oldest()? {}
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

    /// Drops those that have expired, and more until the spool has at most `limit` bytes.
    pub(super) fn drop_acknowledged(&mut self, limit: u64) -> Result<(), FileError> {
        let (now, mut bytes) = (SystemTime::now(), self.bytes());
        while self.sent.len() > 1
            && let Some(oldest) = self.sent.first_entry()
            // After a restore, those beyond the mark are the only copies.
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

    /// Merges the oldest run of fine batches into one with a span for each device and quarter-hour,
    /// which changes no total and no bill. Returns whether there may be more to gain.
    fn coarsen_oldest(&mut self) -> Result<bool, SpoolError> {
        let Some(start) = self.queued.iter().position(|queued| !queued.coarse) else { return Ok(false) };
        // Small enough that losing one merged batch loses only a part of the spool.
        let full_records = (MERGED_RECORDS / 2).min((self.limits.max_size / 8 / RECORD_BYTES) as usize);
        let (mut merged, mut origin, mut records_before) = (SpanSet::default(), None, 0);
        let (mut end, mut full, mut latest, mut bytes) = (start, false, None, 0);
        while end < self.queued.len() && end - start < MOST_FILES_PER_MERGE {
            if let Some(Batch { origin: own, spans, report }) = self.read_batch(&self.queued[end].path(&self.folder))? {
                let quarter = |span: &gpuledger_model::usage::span::Span| span.start.floor(QUARTER_MS);
                let new_quarter = spans.first().map(quarter) > merged.spans().last().map(quarter);
                let records = record_count(merged.spans());
                let most = (record_count(&spans) * 3 / 2).clamp(MERGED_RECORDS, FULL_BATCH_RECORDS);
                bytes += self.queued[end].bytes;
                full = *origin.get_or_insert_with(|| own.clone()) != own
                    || (records > 0 && bytes > MAX_BATCH_BYTES as u64 / 2)
                    || merged.spans().last().zip(spans.first()).is_some_and(|(last, next)| leaps(last, next))
                    || records >= if new_quarter { full_records } else { most };
                if full {
                    break;
                }
                records_before += record_count(&spans);
                merged.extend(spans);
                if let Ok(Some(mut report)) = report {
                    latest.take().into_iter().for_each(|earlier| report.absorb(earlier));
                    // Who holds what matters only as of now, and is most of a report.
                    if end + 1 < self.queued.len() {
                        report.holdings = Vec::new();
                    }
                    latest = Some(report);
                }
            }
            end += 1;
        }

        let replaced: Vec<Queued> = self.queued.range(start..end).copied().collect();
        let mut replacement = None;
        if let Some(origin) = origin {
            let mut entry = replaced[0];
            if replaced.len() > 1 {
                let body = encode(&origin, merged.spans(), latest.as_ref())?;
                entry = Queued::new(entry.first, replaced[replaced.len() - 1].last, &body);
                file::write(&entry.path(&self.folder), &body)?;
                self.losses.coarsened_records += (records_before - record_count(merged.spans())) as u64;
            }
            replacement = Some(Queued { coarse: full, ..entry });
        }
        let more = end < self.queued.len();
        self.queued.drain(start..end);
        replacement.into_iter().for_each(|entry| self.queued.insert(start, entry));
        if replaced.len() > 1 {
            replaced.iter().try_for_each(|entry| file::remove(&entry.path(&self.folder)))?;
        }
        Ok(more)
    }
}
