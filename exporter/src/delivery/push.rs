//! Delivers the spool to the aggregator, one batch at a time, until each is acknowledged.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use gpuledger_model::text::printable;
use gpuledger_model::wire::delivery::{CONTENT_TYPE, EncodedBatch, Outcome, Receipt, SENDER_HEADER};
use gpuledger_service::backoff::Backoff;
use gpuledger_service::config::LiveConfig;
use gpuledger_service::threads::Signal;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::SharedSpool;
use super::pause::PauseWatch;
use super::spool::SpoolError;
use super::upstream::Upstream;
use crate::system::file::FileError;
use crate::system::published::Published;

const MIN_RETRY_INTERVAL: Duration = Duration::from_millis(250);
const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(30);
const MAX_RECEIPT_BYTES: u64 = 64 << 10;
/// The log quotes this much of an answer that is no receipt.
const MAX_QUOTED_BYTES: usize = 200;

#[derive(Debug, thiserror::Error)]
enum PushError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Spool(#[from] SpoolError),
    #[error(transparent)]
    Http(#[from] ureq::Error),
    #[error("it answered {status} without a receipt: {body}")]
    NoReceipt { status: u16, body: String },
}

/// What has come of the attempts to deliver a batch.
#[derive(Clone, Debug, Default)]
pub struct PushStatus {
    /// The number of attempts, by outcome.
    pub attempts: BTreeMap<&'static str, u64>,
}

impl PushStatus {
    pub fn count_receipt(&mut self, outcome: Outcome) {
        *self.attempts.entry(outcome.into()).or_default() += 1;
    }

    pub fn count_failure(&mut self) {
        *self.attempts.entry("failed").or_default() += 1;
    }
}

/// The `push` thread.
pub(crate) struct Pusher {
    pub upstream: Arc<Upstream>,
    pub spool: Arc<SharedSpool>,
    pub status: Published<PushStatus>,
    pub config: Arc<LiveConfig>,
    pub node_name: String,
    pub pause: Arc<PauseWatch>,
}

impl Pusher {
    /// Delivers after each message on `flushed`. Once `closing` is raised it makes one last attempt.
    pub fn run(&self, flush_interval: Duration, flushed: &Receiver<()>, closing: &Signal) {
        let backoff = Backoff { first: MIN_RETRY_INTERVAL, max: flush_interval.min(MAX_RETRY_INTERVAL), jitter: 0.5 };
        let mut failures = 0u32;
        let mut last_error = None;
        loop {
            let is_last_attempt = closing.wait(Duration::ZERO);
            last_error = self.attempt(last_error);
            if is_last_attempt {
                return;
            }

            if last_error.is_some() {
                closing.wait(backoff.delay(failures));
                failures = failures.saturating_add(1);
            } else {
                failures = 0;
                if flushed.recv().is_err() {
                    closing.raise();
                }
            }
        }
    }

    /// Tries to empty the spool, and returns why it could not. It logs only what differs from the last attempt.
    fn attempt(&self, last_error: Option<String>) -> Option<String> {
        let Err(error) = self.deliver_all() else {
            if last_error.is_some() {
                tracing::info!("{} has taken the backlog", self.upstream);
            }
            return None;
        };
        self.status.lock().count_failure();
        let error = error.to_string();
        if last_error.as_ref() != Some(&error) {
            tracing::warn!("cannot deliver to {}: {error}; the usage stays in the spool", self.upstream);
        }
        Some(error)
    }

    fn deliver_all(&self) -> Result<(), PushError> {
        while let Some(batch) = self.spool.with(|spool| spool.next_batch())? {
            let sent_at = Instant::now();
            let answer = self.send(&batch);
            let is_too_large = matches!(answer, Err(PushError::NoReceipt { status: 413, .. }));
            if is_too_large && self.spool.with(|spool| spool.split(&batch))? {
                let bytes = batch.body.len();
                tracing::warn!(
                    "{} refuses a batch of {bytes} bytes as too large, so it is sent in pieces",
                    self.upstream
                );
                continue;
            }
            let receipt = answer?;
            self.pause.note(receipt.pause.clone(), sent_at);
            self.accept_receipt(&batch, &receipt)?;
        }
        Ok(())
    }

    fn accept_receipt(&self, batch: &EncodedBatch, receipt: &Receipt) -> Result<(), PushError> {
        if let Some(detail) = &receipt.detail {
            tracing::error!("the aggregator set aside usage of batch {}: {}", batch.name, printable(detail));
        }
        // The attempt is counted first, so that no scrape sees an empty spool without the delivery that emptied it.
        self.spool.with(|spool| {
            spool.accept_receipt(batch, receipt).inspect(|_| self.status.lock().count_receipt(receipt.outcome))
        })?;
        if receipt.outcome == Outcome::Conflict {
            tracing::warn!("the state folder seems to be a copy; the batch goes out again under a new spool id");
        }
        Ok(())
    }

    /// Returns the value of the header that names this node.
    fn sender(&self) -> String {
        let file = self.config.get();
        let cluster = utf8_percent_encode(&file.config.cluster, NON_ALPHANUMERIC);
        let node = utf8_percent_encode(&self.node_name, NON_ALPHANUMERIC);
        format!("cluster={cluster}&node={node}")
    }

    /// Only a receipt that names the batch counts: a proxy's "200 OK" acknowledges nothing.
    fn send(&self, batch: &EncodedBatch) -> Result<Receipt, PushError> {
        let url = format!("{}{}", self.upstream.url, batch.path_and_query());
        let session = self.upstream.client.session();
        let mut request = session.agent.post(url).content_type(CONTENT_TYPE).header(SENDER_HEADER, self.sender());
        if let Some(authorization) = &session.authorization {
            request = request.header("authorization", authorization);
        }

        let mut response = request.send(&batch.body[..])?;
        let body = response.body_mut().with_config().limit(MAX_RECEIPT_BYTES).read_to_vec()?;
        match serde_json::from_slice::<Receipt>(&body) {
            Ok(receipt) if receipt.name == batch.name => Ok(receipt),
            _ => {
                let quoted = String::from_utf8_lossy(&body[..body.len().min(MAX_QUOTED_BYTES)]);
                Err(PushError::NoReceipt { status: response.status().as_u16(), body: printable(quoted.trim()) })
            }
        }
    }
}
