//! Takes batches from many nodes at once and commits them in groups, since a commit costs about the
//! same for one batch as for hundreds.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use gpuledger_model::delivery::{Parcel, Receipt};
use gpuledger_model::ids::Digest;
use gpuledger_model::text::printable;
use gpuledger_model::time::{DAY_MS, Timestamp};
use gpuledger_model::wire::{self, Batch, DecodeError};
use tokio::sync::oneshot;

use crate::metrics::Metrics;
use crate::store::Store;

/// Beyond this many waiting batches, nodes are told to come back later. It also bounds a group.
const QUEUE: usize = 1_024;
const FURTHEST_AHEAD_MS: i64 = 366 * DAY_MS;

/// A parcel, opened.
#[derive(Debug)]
pub struct Arrival {
    pub parcel: Parcel,
    pub digest: Digest,
    /// The batch, or why it is invalid.
    pub content: Result<Batch, String>,
}

impl Arrival {
    /// Fails only for a batch in a newer format, which its node must keep until this program can read it.
    pub fn open(parcel: Parcel, now: Timestamp) -> Result<Arrival, DecodeError> {
        let content = match wire::decode(&parcel.body) {
            Err(error @ DecodeError::NewerVersion(_)) => return Err(error),
            Err(error) => Err(shortened(&error.to_string())),
            Ok(batch) => match batch.spans.iter().find(|span| span.end - now > FURTHEST_AHEAD_MS) {
                Some(span) => Err(format!("it is dated {}, over a year ahead; check the node's clock", span.end)),
                None => Ok(batch),
            },
        };
        if let Ok(Batch { report: Err(cause), origin, .. }) = &content {
            let (node, cause) = (printable(&origin.node), printable(&shortened(cause)));
            tracing::warn!("the usage of {node} is taken, but its findings and its report cannot be read: {cause}");
        }
        Ok(Arrival { digest: Digest::of(&parcel.body), parcel, content })
    }
}

/// A cause may quote the batch, and a node takes no receipt that is long.
fn shortened(cause: &str) -> String {
    cause.chars().take(2_000).collect()
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum NotStored {
    #[error("the aggregator is busy; try again")]
    Busy,
    #[error("{0}")]
    Failed(String),
}

type Waiting = (Arrival, oneshot::Sender<Result<Receipt, NotStored>>);

/// The way in to the thread that commits. That thread ends when the last of these is dropped.
#[derive(Clone)]
pub struct Committer(SyncSender<Waiting>);

impl Committer {
    pub fn start(
        store: Arc<Store>,
        metrics: Arc<Metrics>,
        on_findings: impl Fn() + Send + 'static,
    ) -> std::io::Result<(Committer, JoinHandle<()>)> {
        let (queue, waiting) = mpsc::sync_channel(QUEUE);
        let thread = thread::Builder::new()
            .name("commit".into())
            .spawn(move || commit(&store, &metrics, on_findings, &waiting))?;
        Ok((Committer(queue), thread))
    }

    /// Resolves once the batch is durable.
    pub async fn submit(&self, arrival: Arrival) -> Result<Receipt, NotStored> {
        let (reply, receipt) = oneshot::channel();
        self.0.try_send((arrival, reply)).map_err(|_| NotStored::Busy)?;
        receipt.await.unwrap_or(Err(NotStored::Busy))
    }
}

/// A group is whatever arrived during the last commit, so a lone batch waits for nothing.
fn commit(store: &Store, metrics: &Metrics, on_findings: impl Fn(), waiting: &Receiver<Waiting>) {
    while let Ok(first) = waiting.recv() {
        let (mut arrivals, replies): (Vec<_>, Vec<_>) =
            [first].into_iter().chain(waiting.try_iter().take(QUEUE)).unzip();
        let result = store.ingest_despite_reports(&mut arrivals, SystemTime::now().into());
        metrics.count_commit(result.as_deref().ok());
        let mut reports = arrivals.iter().filter_map(|own| own.content.as_ref().ok()?.report.as_ref().ok()?.as_ref());
        if reports.any(|report| !report.findings.is_empty()) {
            on_findings();
        }
        let answers: Vec<_> = match result {
            Ok(receipts) => receipts.into_iter().map(Ok).collect(),
            Err(error) => {
                tracing::error!("cannot store {} batches, which their nodes will send again: {error}", arrivals.len());
                vec![Err(NotStored::Failed(error.to_string())); arrivals.len()]
            }
        };
        for (reply, answer) in replies.into_iter().zip(answers) {
            if let Ok(Receipt { name, detail: Some(detail), .. }) = &answer {
                tracing::warn!("set aside usage of batch {name}: {}", printable(detail));
            }
            // A node that has hung up will send the batch again.
            let _ = reply.send(answer);
        }
    }
}
