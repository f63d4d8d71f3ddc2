//! The thread that keeps the node's books: it meters readings, and flushes them to the spool.

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex};

use gpuledger_model::config;
use gpuledger_model::span::{SpanSet, record_count};
use gpuledger_model::wire::Origin;

use crate::clock;
use crate::meter::Meter;
use crate::metrics::Metrics;
use crate::reading::Reading;
use crate::signal::lock;
use crate::spool::Spool;

/// While the disk takes nothing, usage waits in memory up to this many records.
const MOST_UNSPOOLED_RECORDS: usize = 50_000;
const BETWEEN_EARLY_FLUSHES_MS: i64 = 10_000;
const NOTABLE_SKEW_MS: i64 = 5_000;

pub enum Event {
    Reading(Reading),
    /// Flush and stop.
    Close,
}

pub struct Books {
    pub meter: Meter,
    pub origin: Origin,
    pub spool: Arc<Mutex<Spool>>,
    pub metrics: Arc<Metrics>,
    /// Wakes the pusher.
    pub flushed: SyncSender<()>,
}

impl Books {
    pub fn run(mut self, settings: &config::Meter, events: &Receiver<Event>) {
        let flush_ms = settings.flush.as_millis() as i64;
        // The first flush comes early, so that a checkpoint exists and a new user sees usage at once.
        let mut due_ms = clock::uptime_ms() + flush_ms.min(5 * settings.interval.as_millis() as i64 / 2);
        let (mut open, mut reported_skew_ms, mut next_early_ms) = (SpanSet::default(), 0, 0);
        loop {
            match events.recv_timeout(clock::until(due_ms)) {
                Ok(Event::Reading(reading)) => {
                    self.watch_clock(&mut open, &mut reported_skew_ms);
                    let span = self.meter.observe(&reading);
                    self.metrics.record(&reading, span.as_ref());
                    open.extend(span);
                    // A crash must not find a process missing from the checkpoint, or the outage is free to it.
                    if self.meter.take_new_process() && next_early_ms < due_ms {
                        due_ms = due_ms.min(next_early_ms.max(reading.uptime_ms));
                        next_early_ms = due_ms + BETWEEN_EARLY_FLUSHES_MS;
                    }
                }
                Ok(Event::Close) | Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => {}
            }
            let now_ms = clock::uptime_ms();
            if now_ms >= due_ms {
                self.flush(&mut open);
                due_ms = now_ms + flush_ms - (now_ms - due_ms) % flush_ms;
            }
        }
        self.flush(&mut open);
        lock(&self.spool).count_lost(open.spans());
    }

    fn watch_clock(&mut self, open: &mut SpanSet, reported_skew_ms: &mut i64) {
        let now = clock::now();
        if let Some(moved) = self.meter.timeline().after_large_step(now) {
            // The ledger may refuse the old dates, and must not refuse the new ones with them.
            self.flush(open);
            *self.meter.timeline() = moved;
            tracing::warn!("the wall clock moved by more than a day; records are now dated from {}", now.wall);
        }
        let skew_ms = self.meter.timeline().skew_ms(now);
        if (skew_ms - *reported_skew_ms).abs() > NOTABLE_SKEW_MS {
            tracing::warn!(
                "the wall clock is {:+} s from the records' dates; durations are not affected",
                skew_ms / 1_000
            );
            *reported_skew_ms = skew_ms;
        }
        self.metrics.set_clock_skew(skew_ms);
    }

    fn flush(&mut self, open: &mut SpanSet) {
        let mut spans = open.take();
        let mut spool = lock(&self.spool);
        let appended = spool.append(&self.origin, &mut spans);
        // The checkpoint says how far time is booked, so it must never run ahead of the spool.
        let saved = if spans.is_empty() { spool.save_checkpoint(self.meter.checkpoint()) } else { Ok(()) };
        if let Err(error) = appended.and(saved) {
            tracing::error!("cannot write to the spool: {error}");
            self.metrics.count_spool_error();
        }
        if record_count(&spans) > MOST_UNSPOOLED_RECORDS {
            let newer = spans.split_off(spans.len() / 4);
            spool.count_lost(&std::mem::replace(&mut spans, newer));
        }
        open.extend(spans);
        self.metrics.set_spool(spool.status());
        // A full channel already holds a wake-up, and a closed one has no pusher to wake.
        let _ = self.flushed.try_send(());
    }
}
