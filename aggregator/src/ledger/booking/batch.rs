//! Takes a batch from the bytes that its node sent to the form in which it is committed.

use arrow_schema::ArrowError;
use gpuledger_model::ids::Digest;
use gpuledger_model::text::printable;
use gpuledger_model::time::{DAY_MS, Timestamp};
use gpuledger_model::wire::delivery::EncodedBatch;
use gpuledger_model::wire::{self, Batch, DecodeError, Origin};

use crate::store::batches::RowKeys;

/// Usage that is dated further ahead than this is set aside, since the node's clock or the aggregator's is wrong.
pub(super) const MAX_AHEAD_MS: i64 = 366 * DAY_MS;
/// A cause may quote the batch, and a node accepts only a short receipt.
const MAX_CAUSE_CHARS: usize = 2_000;

/// A batch that has been decoded, and whose origin can still be checked and changed.
pub struct DecodedBatch {
    encoded: EncodedBatch,
    /// The hash of the bytes that the node sent.
    pub digest: Digest,
    /// The batch, or the reason why it is malformed.
    content: Result<Batch, String>,
}

impl DecodedBatch {
    /// Decodes a batch. This fails only for a newer format, which the node must keep until this program can read it.
    pub fn new(encoded: EncodedBatch) -> Result<DecodedBatch, DecodeError> {
        let content = match wire::decode(&encoded.body) {
            Err(error @ DecodeError::NewerVersion(_)) => return Err(error),
            decoded => decoded.map_err(|error| shortened(&error.to_string())),
        };
        Ok(DecodedBatch { digest: Digest::sha256(&encoded.body), encoded, content })
    }

    /// Returns `None` if the batch is malformed.
    pub fn origin(&self) -> Option<&Origin> {
        self.content.as_ref().ok().map(|batch| &batch.origin)
    }

    /// Gives the batch another origin. The body is encoded again, so that a batch that is set aside is never booked under
    /// the old name later.
    pub fn rename(&mut self, origin: Origin) -> Result<(), ArrowError> {
        if let Ok(batch) = &mut self.content {
            let report = batch.report.as_ref().ok().and_then(Option::as_ref);
            self.encoded.body = wire::encode(&origin, &batch.spans, report)?;
            batch.origin = origin;
        }
        Ok(())
    }

    /// Checks the batch's dates against `now`, and works out the keys of its rows.
    pub fn prepare(self, now: Timestamp) -> PreparedBatch {
        let node = self.origin().map(|origin| origin.node.clone());
        let mut content = self.content.and_then(|batch| check_dates(batch, now));
        if let Ok(Batch { report: Err(cause), origin, .. }) = &content {
            let node = printable(&origin.node);
            let cause = printable(&shortened(cause));
            tracing::warn!("the usage of {node} is taken, but its findings and its report cannot be read: {cause}");
        }
        let keys = content.as_mut().map(RowKeys::take_from).unwrap_or_default();
        PreparedBatch { encoded: self.encoded, digest: self.digest, node, content, keys }
    }
}

/// A batch that is ready for a commit.
#[derive(Debug)]
pub struct PreparedBatch {
    pub encoded: EncodedBatch,
    /// The hash of the bytes that the node sent.
    pub digest: Digest,
    /// The node that it is from, if the batch or its token names one.
    pub node: Option<String>,
    /// The batch, or the reason why it is invalid.
    pub content: Result<Batch, String>,
    pub(super) keys: RowKeys,
}

impl PreparedBatch {
    /// Decodes and prepares a batch from a sender that may use any node's name.
    pub fn decode(encoded: EncodedBatch, now: Timestamp) -> Result<PreparedBatch, DecodeError> {
        Ok(DecodedBatch::new(encoded)?.prepare(now))
    }
}

fn check_dates(batch: Batch, now: Timestamp) -> Result<Batch, String> {
    match batch.spans.iter().find(|span| span.end - now > MAX_AHEAD_MS) {
        // The store finds these batches again by the first words of this message, so those must not change.
        Some(span) => Err(format!(
            "it is dated {}, over a year ahead of the aggregator's {}; check both clocks",
            span.end,
            now.floor(1_000)
        )),
        None => Ok(batch),
    }
}

fn shortened(cause: &str) -> String {
    cause.chars().take(MAX_CAUSE_CHARS).collect()
}
