//! Delivers the spool to the aggregator, one batch at a time, until each is acknowledged.

use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpuledger_model::text::printable;
use gpuledger_model::wire::delivery::{CONTENT_TYPE, Outcome, Parcel, Receipt, SENDER_HEADER};
use gpuledger_service::backoff::Backoff;
use gpuledger_service::config::LiveConfig;
use gpuledger_service::threads::{Signal, lock};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::spool::{Spool, SpoolError};
use super::upstream::Upstream;
use crate::collect::context::Context;
use crate::enforce::Link;
use crate::export::prometheus::Metrics;
use crate::system::file::FileError;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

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

pub(crate) struct Pusher {
    upstream: Upstream,
    spool: Arc<Mutex<Spool>>,
    metrics: Arc<Metrics>,
    control: Arc<Link>,
    config: Arc<LiveConfig>,
    node: String,
}

impl Pusher {
    pub fn new(
        upstream: Upstream,
        spool: Arc<Mutex<Spool>>,
        metrics: Arc<Metrics>,
        control: Arc<Link>,
        context: &Context,
    ) -> Self {
        Self { upstream, spool, metrics, control, config: context.config.clone(), node: context.node.clone() }
    }

    /// Delivers after each message on `flushed`. Once `closing` is raised it makes one last attempt.
    pub fn run(&self, flush: Duration, flushed: &Receiver<()>, closing: &Signal) {
        let backoff = Backoff { first: FIRST_RETRY, max: flush.min(LONGEST_RETRY), jitter: 0.5 };
        let mut failures = 0u32;
        let mut failing = None;
        loop {
            let last_attempt = closing.wait(Duration::ZERO);
            let result = self.deliver_all();
            match result.map_err(|error| error.to_string()) {
                Ok(()) if failing.take().is_some() => tracing::info!("{} has taken the backlog", self.upstream),
                Ok(()) => {}
                Err(error) => {
                    self.metrics.count_delivery("failed");
                    if failing.as_ref() != Some(&error) {
                        tracing::warn!("cannot deliver to {}: {error}; the usage stays in the spool", self.upstream);
                    }
                    failing = Some(error);
                }
            }
            if last_attempt {
                return;
            }
            if failing.is_some() {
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

    fn deliver_all(&self) -> Result<(), PushError> {
        loop {
            let Some(parcel) = lock(&self.spool).next_parcel()? else { return Ok(()) };
            let answer = self.send(&parcel);
            if matches!(answer, Err(PushError::NoReceipt { status: 413, .. })) && lock(&self.spool).split(&parcel)? {
                let bytes = parcel.body.len();
                tracing::warn!(
                    "{} refuses a batch of {bytes} bytes as too large, so it is sent in pieces",
                    self.upstream
                );
                continue;
            }
            let receipt = answer?;
            self.control.set_pause(receipt.pause.clone());
            if let Some(detail) = &receipt.detail {
                tracing::error!("the aggregator set aside usage of batch {}: {}", parcel.name, printable(detail));
            }
            let mut spool = lock(&self.spool);
            spool.settle(&parcel, &receipt)?;
            self.metrics.count_delivery(receipt.outcome.into());
            self.metrics.set_spool(spool.status());
            if receipt.outcome == Outcome::Conflict {
                tracing::warn!("the state folder seems to be a copy; the batch goes out again under a new spool id");
            }
        }
    }

    fn sender(&self) -> String {
        let file = self.config.get();
        let [cluster, node] =
            [&file.config.cluster, &self.node].map(|name| utf8_percent_encode(name, NON_ALPHANUMERIC));
        format!("cluster={cluster}&node={node}")
    }

    /// Only a receipt that names the batch counts: a proxy's "200 OK" acknowledges nothing.
    fn send(&self, parcel: &Parcel) -> Result<Receipt, PushError> {
        let url = format!("{}{}", self.upstream.url, parcel.path_and_query());
        let session = self.upstream.client.session();
        let request = session.agent.post(url).content_type(CONTENT_TYPE).header(SENDER_HEADER, self.sender());
        let request = session.authorization.iter().fold(request, |request, own| request.header("authorization", own));
        let mut response = request.send(&parcel.body[..])?;
        let body = response.body_mut().with_config().limit(64 << 10).read_to_vec()?;
        serde_json::from_slice::<Receipt>(&body).ok().filter(|receipt| receipt.name == parcel.name).ok_or_else(|| {
            let body = printable(String::from_utf8_lossy(&body[..body.len().min(200)]).trim());
            PushError::NoReceipt { status: response.status().as_u16(), body }
        })
    }
}
