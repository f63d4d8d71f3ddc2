//! Takes batches from many nodes at once and commits them in groups.
//!
//! A commit costs about the same for one batch as for hundreds. So one thread commits, and each of its transactions
//! takes all the batches that arrived during the previous one.

mod status;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use gpuledger_model::text::printable;
use gpuledger_model::wire::Batch;
use gpuledger_model::wire::delivery::Receipt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

pub use self::status::{IngestCounts, IngestStatus};
use crate::ledger::{Ledger, PreparedBatch};

const MAX_GROUP_SIZE: usize = 4_096;
/// Decoded batches take several times their bytes, so there are permits for only one group and the next.
pub const MAX_PENDING_BATCHES: usize = 2 * MAX_GROUP_SIZE;
/// A group of at least this size waits for batches that follow closely.
const MIN_BUSY_GROUP_SIZE: usize = 32;
/// How long a busy group waits for one more batch.
const NEXT_BATCH_TIMEOUT: Duration = Duration::from_millis(20);
/// How long a busy group waits in all.
const GROUP_TIMEOUT: Duration = Duration::from_secs(1);

/// Why a batch was not stored. Its node will send it again.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CommitError {
    #[error("the aggregator is busy; try again")]
    Busy,
    #[error("{0}")]
    Failed(String),
}

type Answer = Result<Receipt, CommitError>;

/// Where the answer to one batch goes.
struct Reply {
    sender: oneshot::Sender<Answer>,
    /// The permit is held until the commit, even if the client disconnects.
    _permit: OwnedSemaphorePermit,
}

type Pending = (PreparedBatch, Reply);

/// A handle to the thread that commits. That thread ends when the last handle is dropped.
#[derive(Clone)]
pub struct Committer {
    queue: Sender<Pending>,
    permits: Arc<Semaphore>,
}

/// The right to add one batch to a coming commit.
pub struct Permit<'a> {
    queue: &'a Sender<Pending>,
    permit: OwnedSemaphorePermit,
}

impl Committer {
    /// Starts the thread. It calls `on_findings` after each commit whose batches report findings.
    pub fn start(
        ledger: Arc<Ledger>,
        status: Arc<IngestStatus>,
        on_findings: impl Fn() + Send + 'static,
    ) -> std::io::Result<(Committer, JoinHandle<()>)> {
        let (queue, pending) = mpsc::channel();
        let thread = thread::Builder::new()
            .name("commit".into())
            .spawn(move || commit_groups(&ledger, &status, on_findings, &pending))?;
        Ok((Committer { queue, permits: Semaphore::new(MAX_PENDING_BATCHES).into() }, thread))
    }

    /// Waits for a permit. Permits are given in the order of asking, so no node's backlog can keep another node out.
    pub async fn acquire_permit(&self) -> Result<Permit<'_>, CommitError> {
        let permit = self.permits.clone().acquire_owned().await.map_err(|_| CommitError::Busy)?;
        Ok(Permit { queue: &self.queue, permit })
    }

    /// Waits for a permit, however long that takes, and then for the commit.
    pub async fn submit(&self, batch: PreparedBatch) -> Answer {
        self.acquire_permit().await?.submit(batch).await
    }
}

impl Permit<'_> {
    /// Resolves once the batch is durable.
    pub async fn submit(self, batch: PreparedBatch) -> Answer {
        let (sender, receipt) = oneshot::channel();
        self.queue.send((batch, Reply { sender, _permit: self.permit })).map_err(|_| CommitError::Busy)?;
        receipt.await.unwrap_or(Err(CommitError::Busy))
    }
}

/// Returns the batches that arrived during the last commit, so a lone batch waits for nothing. A busy group also takes
/// those that follow closely, since each commit has to read every device's row.
fn next_group(pending: &Receiver<Pending>) -> Option<Vec<Pending>> {
    let mut group = vec![pending.recv().ok()?];
    group.extend(pending.try_iter().take(MAX_GROUP_SIZE - 1));

    let began = Instant::now();
    while (MIN_BUSY_GROUP_SIZE..MAX_GROUP_SIZE).contains(&group.len()) && began.elapsed() < GROUP_TIMEOUT {
        let Ok(next) = pending.recv_timeout(NEXT_BATCH_TIMEOUT) else { break };
        group.push(next);
    }
    Some(group)
}

fn has_findings(batch: &PreparedBatch) -> bool {
    matches!(&batch.content, Ok(Batch { report: Ok(Some(report)), .. }) if !report.findings.is_empty())
}

fn commit_groups(ledger: &Ledger, status: &IngestStatus, on_findings: impl Fn(), pending: &Receiver<Pending>) {
    while let Some(group) = next_group(pending) {
        let (mut batches, replies): (Vec<_>, Vec<_>) = group.into_iter().unzip();
        let answers: Vec<Answer> = match ledger.ingest_isolating_failures(&mut batches, SystemTime::now().into()) {
            Ok(receipts) => {
                status.count_commit(&receipts);
                receipts.into_iter().map(Ok).collect()
            }
            Err(error) => {
                status.count_failed_commit();
                tracing::error!("cannot store {} batches, which their nodes will send again: {error}", batches.len());
                vec![Err(CommitError::Failed(error.to_string())); batches.len()]
            }
        };
        if batches.iter().any(has_findings) {
            on_findings();
        }

        for (reply, answer) in replies.into_iter().zip(answers) {
            if let Ok(Receipt { name, detail: Some(detail), .. }) = &answer {
                tracing::warn!("set aside usage of batch {name}: {}", printable(detail));
            }
            // A node that has disconnected will send the batch again.
            let _ = reply.sender.send(answer);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_permit_that_comes_free_goes_to_whoever_has_waited_longest() {
        let (committer, _thread) =
            Committer::start(Ledger::in_memory().unwrap().into(), Arc::default(), || ()).unwrap();
        let mut taken = Vec::new();
        for _ in 0..MAX_PENDING_BATCHES {
            taken.push(committer.acquire_permit().await.unwrap());
        }
        let mut first = Box::pin(committer.acquire_permit());
        let mut second = Box::pin(committer.acquire_permit());
        assert!(futures_util::future::poll_immediate(&mut first).await.is_none());
        drop(taken.pop());
        assert!((&mut second).now_or_never().is_none());
        first.await.unwrap();
    }
}
