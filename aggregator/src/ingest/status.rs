//! How the commits are going. The commit thread writes it, and the metrics and the health check read it.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gpuledger_model::wire::delivery::Receipt;

/// The commit thread's counts, which other threads may read.
#[derive(Debug, Default)]
pub struct IngestStatus(Mutex<IngestCounts>);

/// What the commit thread has done since it started.
#[derive(Clone, Debug, Default)]
pub struct IngestCounts {
    /// The number of batches that had each outcome.
    pub batches: BTreeMap<&'static str, u64>,
    pub set_aside_batches: u64,
    pub commits: u64,
    pub failed_commits: u64,
    pub last_commit_failed: bool,
}

impl IngestStatus {
    pub fn snapshot(&self) -> IngestCounts {
        self.lock().clone()
    }

    pub(super) fn count_commit(&self, receipts: &[Receipt]) {
        let mut counts = self.lock();
        counts.last_commit_failed = false;
        counts.commits += 1;
        for receipt in receipts {
            *counts.batches.entry(receipt.outcome.into()).or_default() += 1;
            counts.set_aside_batches += u64::from(receipt.detail.is_some());
        }
    }

    pub(super) fn count_failed_commit(&self) {
        let mut counts = self.lock();
        counts.last_commit_failed = true;
        counts.failed_commits += 1;
    }

    fn lock(&self) -> MutexGuard<'_, IngestCounts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
