//! Decides when usage is flushed: once in each `meter.flush`, and sooner when waiting would cost something.

use gpuledger_model::config::Meter;

/// However fast workloads come and go, new holders bring on at most one flush in this time.
const EARLY_FLUSH_INTERVAL_MS: i64 = 10_000;
/// Findings that come one after another share a batch.
const NEWS_FLUSH_INTERVAL_MS: i64 = 1_000;

/// The uptimes at which the node has flushed, and will.
#[derive(Default)]
pub(super) struct FlushSchedule {
    /// This is `None` until the first tick.
    due_ms: Option<i64>,
    /// A new holder brings on no flush before this.
    next_early_ms: i64,
    flushed_ms: i64,
}

impl FlushSchedule {
    /// Returns the uptime of the next flush.
    pub fn due_ms(&self) -> i64 {
        self.due_ms.unwrap_or(i64::MAX)
    }

    /// Returns whether to flush at this tick, and plans the next flush.
    pub fn is_due(&mut self, now_ms: i64, settings: &Meter, has_new_holder: bool, has_news: bool) -> bool {
        let interval_ms = settings.interval.as_millis() as i64;
        let flush_ms = settings.flush.as_millis() as i64;
        // The first flush comes early, so that a checkpoint exists and a new user sees usage at once.
        let mut due_ms = self.due_ms.unwrap_or(now_ms + flush_ms.min(5 * interval_ms / 2));

        // A crash must not find a holder missing from the checkpoint, or the outage would be free to it.
        if has_new_holder && self.next_early_ms < due_ms {
            due_ms = due_ms.min(self.next_early_ms.max(now_ms));
            self.next_early_ms = due_ms + EARLY_FLUSH_INTERVAL_MS;
        }
        if has_news {
            due_ms = due_ms.min(now_ms.max(self.flushed_ms + NEWS_FLUSH_INTERVAL_MS));
        }

        let is_due = now_ms >= due_ms;
        if is_due {
            self.flushed_ms = now_ms;
            // A late flush does not delay those that follow.
            due_ms = now_ms + flush_ms - (now_ms - due_ms) % flush_ms;
        }
        // A reload may have shortened `meter.flush`.
        self.due_ms = Some(due_ms.min(now_ms + flush_ms));
        is_due
    }
}
