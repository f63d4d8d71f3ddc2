//! Takes batches from many nodes at once and commits them in groups, since a commit costs about the
//! same for one batch as for hundreds.

mod arrival;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use gpuledger_model::text::printable;
use gpuledger_model::wire::delivery::Receipt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

pub(crate) use self::arrival::FURTHEST_AHEAD_MS;
pub use self::arrival::{Arrival, DecodedBatch};
use crate::metrics::Metrics;
use crate::store::Store;

const LARGEST_GROUP: usize = 4_096;
/// Opened batches take several times their bytes, so only a group and the next have a place. The others wait in line.
pub const PLACES: usize = 2 * LARGEST_GROUP;
const CROWD: usize = 32;
const CLOSELY: Duration = Duration::from_millis(20);
const LONGEST_GATHERING: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, thiserror::Error)]
pub enum NotStored {
    #[error("the aggregator is busy; try again")]
    Busy,
    #[error("{0}")]
    Failed(String),
}

type Answer = Result<Receipt, NotStored>;
type Waiting = (Arrival, (oneshot::Sender<Answer>, OwnedSemaphorePermit));

/// The way in to the thread that commits. That thread ends when the last of these is dropped.
#[derive(Clone)]
pub struct Committer {
    queue: Sender<Waiting>,
    places: Arc<Semaphore>,
}

/// Room for one batch in a coming commit.
pub struct Place<'a> {
    queue: &'a Sender<Waiting>,
    held: OwnedSemaphorePermit,
}

impl Committer {
    pub fn start(
        store: Arc<Store>,
        metrics: Arc<Metrics>,
        on_findings: impl Fn() + Send + 'static,
    ) -> std::io::Result<(Committer, JoinHandle<()>)> {
        let (queue, waiting) = mpsc::channel();
        let thread = thread::Builder::new()
            .name("commit".into())
            .spawn(move || commit(&store, &metrics, on_findings, &waiting))?;
        Ok((Committer { queue, places: Semaphore::new(PLACES).into() }, thread))
    }

    /// Places are given in the order of asking, so no node's backlog can keep another node out.
    pub async fn place(&self) -> Result<Place<'_>, NotStored> {
        let held = self.places.clone().acquire_owned().await.map_err(|_| NotStored::Busy)?;
        Ok(Place { queue: &self.queue, held })
    }

    /// Waits for a place, for however long.
    pub async fn submit(&self, arrival: Arrival) -> Answer {
        self.place().await?.submit(arrival).await
    }
}

impl Place<'_> {
    /// Resolves once the batch is durable.
    pub async fn submit(self, arrival: Arrival) -> Answer {
        let (reply, receipt) = oneshot::channel();
        self.queue.send((arrival, (reply, self.held))).map_err(|_| NotStored::Busy)?;
        receipt.await.unwrap_or(Err(NotStored::Busy))
    }
}

/// Whatever arrived during the last commit, so a lone batch waits for nothing. In a crowd it also takes those that
/// follow closely, since each commit reads every device's row.
fn next_group(waiting: &Receiver<Waiting>) -> Option<Vec<Waiting>> {
    let mut group =
        Vec::from_iter([waiting.recv().ok()?].into_iter().chain(waiting.try_iter().take(LARGEST_GROUP - 1)));
    let began = Instant::now();
    while (CROWD..LARGEST_GROUP).contains(&group.len()) && began.elapsed() < LONGEST_GATHERING {
        let Ok(next) = waiting.recv_timeout(CLOSELY) else { break };
        group.push(next);
    }
    Some(group)
}

fn commit(store: &Store, metrics: &Metrics, on_findings: impl Fn(), waiting: &Receiver<Waiting>) {
    while let Some(group) = next_group(waiting) {
        let (mut arrivals, replies): (Vec<_>, Vec<_>) = group.into_iter().unzip();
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
        for ((reply, _place), answer) in replies.into_iter().zip(answers) {
            if let Ok(Receipt { name, detail: Some(detail), .. }) = &answer {
                tracing::warn!("set aside usage of batch {name}: {}", printable(detail));
            }
            // A node that has hung up will send the batch again.
            let _ = reply.send(answer);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_place_that_comes_free_goes_to_whoever_has_waited_longest() {
        let (committer, _thread) = Committer::start(Store::in_memory().unwrap().into(), Arc::default(), || ()).unwrap();
        let mut taken = Vec::new();
        for _ in 0..PLACES {
            taken.push(committer.place().await.unwrap());
        }
        let (mut first, mut second) = (Box::pin(committer.place()), Box::pin(committer.place()));
        assert!(futures_util::future::poll_immediate(&mut first).await.is_none());
        drop(taken.pop());
        assert!((&mut second).now_or_never().is_none());
        first.await.unwrap();
    }
}
