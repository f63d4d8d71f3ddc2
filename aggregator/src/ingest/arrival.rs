//! A batch on its way from its bytes to a commit.

use arrow_schema::ArrowError;
use gpuledger_model::ids::Digest;
use gpuledger_model::text::printable;
use gpuledger_model::time::{DAY_MS, Timestamp};
use gpuledger_model::wire::delivery::Parcel;
use gpuledger_model::wire::{self, Batch, DecodeError, Origin};

use crate::store::Keys;

/// Usage that is dated further ahead is set aside, since the node's clock or the aggregator's is wrong.
pub(crate) const FURTHEST_AHEAD_MS: i64 = 366 * DAY_MS;

/// A batch whose origin can still be checked and changed.
pub struct DecodedBatch {
    parcel: Parcel,
    /// Of the bytes that the node sent.
    pub digest: Digest,
    content: Result<Batch, String>,
}

impl DecodedBatch {
    /// Fails only for a batch in a newer format, which its node must keep until this program can read it.
    pub fn new(parcel: Parcel) -> Result<DecodedBatch, DecodeError> {
        let content = match wire::decode(&parcel.body) {
            Err(error @ DecodeError::NewerVersion(_)) => return Err(error),
            decoded => decoded.map_err(|error| shortened(&error.to_string())),
        };
        Ok(DecodedBatch { digest: Digest::of(&parcel.body), parcel, content })
    }

    /// `None` if the batch is malformed.
    pub fn origin(&self) -> Option<&Origin> {
        self.content.as_ref().ok().map(|batch| &batch.origin)
    }

    /// The body changes too, so that a batch that is set aside is never booked under the old name later.
    pub fn rename(&mut self, origin: Origin) -> Result<(), ArrowError> {
        if let Ok(batch) = &mut self.content {
            let report = batch.report.as_ref().ok().and_then(Option::as_ref);
            self.parcel.body = wire::encode(&origin, &batch.spans, report)?;
            batch.origin = origin;
        }
        Ok(())
    }

    pub fn into_arrival(self, now: Timestamp) -> Arrival {
        let node = self.origin().map(|origin| origin.node.clone());
        // The store finds these batches again by the first words of their cause.
        let mut content =
            self.content.and_then(|batch| match batch.spans.iter().find(|span| span.end - now > FURTHEST_AHEAD_MS) {
                Some(span) => Err(format!(
                    "it is dated {}, over a year ahead of the aggregator's {}; check both clocks",
                    span.end,
                    now.floor(1_000)
                )),
                None => Ok(batch),
            });
        if let Ok(Batch { report: Err(cause), origin, .. }) = &content {
            let (node, cause) = (printable(&origin.node), printable(&shortened(cause)));
            tracing::warn!("the usage of {node} is taken, but its findings and its report cannot be read: {cause}");
        }
        let keys = content.as_mut().map(Keys::take_from).unwrap_or_default();
        Arrival { parcel: self.parcel, digest: self.digest, node, content, keys }
    }
}

/// A batch that is ready for a commit.
#[derive(Debug)]
pub struct Arrival {
    pub parcel: Parcel,
    pub digest: Digest,
    /// The node that it is from, if the batch or its token says so.
    pub node: Option<String>,
    /// The batch, or why it is invalid.
    pub content: Result<Batch, String>,
    pub(crate) keys: Keys,
}

impl Arrival {
    /// For a sender that may use any name.
    pub fn open(parcel: Parcel, now: Timestamp) -> Result<Arrival, DecodeError> {
        Ok(DecodedBatch::new(parcel)?.into_arrival(now))
    }
}

/// A cause may quote the batch, and a node takes no receipt that is long.
fn shortened(cause: &str) -> String {
    cause.chars().take(2_000).collect()
}
