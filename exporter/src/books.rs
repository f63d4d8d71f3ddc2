//! The thread that keeps the node's books: it meters readings, and flushes them to the spool.

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpuledger_model::span::{SpanSet, record_count};
use gpuledger_model::text::printable;
use gpuledger_model::wire::Origin;

use crate::clock;
use crate::meter::{Meter, Now};
use crate::metrics::Metrics;
use crate::oversight::Oversight;
use crate::passthrough::{BoundGpu, Identities};
use crate::reading::Reading;
use crate::signal::lock;
use crate::spool::Spool;
use crate::startup::ConfigFile;
use crate::workload::sources::{Context, Sources};

/// While the disk takes nothing, usage waits in memory up to this many records.
const MOST_UNSPOOLED_RECORDS: usize = 50_000;
const BETWEEN_EARLY_FLUSHES_MS: i64 = 10_000;
const NOTABLE_SKEW_MS: i64 = 5_000;
/// The first readings queue for up to this long, because only with their claims can a restart be bridged.
const FIRST_ANSWERS: Duration = Duration::from_secs(3);

pub enum Event {
    Reading(Reading),
    /// All the GPUs that vfio has at this uptime.
    Passthrough(Vec<BoundGpu>, i64),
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
    pub context: Context,
    pub sources: Sources,
}

/// The books while they are being kept.
struct Open {
    books: Books,
    file: Arc<ConfigFile>,
    oversight: Oversight,
    identities: Identities,
    spans: SpanSet,
    reported_skew_ms: i64,
    /// Those of the last flush, which have been logged.
    problems: Vec<String>,
}

impl Books {
    pub fn run(self, events: &Receiver<Event>) {
        self.sources.wait_until_settled(FIRST_ANSWERS);
        let state_dir = self.context.state_dir.as_deref();
        let mut open = Open {
            file: Arc::default(),
            oversight: Oversight::open(state_dir),
            identities: Identities::open(state_dir),
            spans: SpanSet::default(),
            reported_skew_ms: 0,
            problems: Vec::new(),
            books: self,
        };
        open.follow_config();
        open.run(events);
    }
}

impl Open {
    fn run(mut self, events: &Receiver<Event>) {
        let periods =
            |file: &ConfigFile| [file.config.meter.interval, file.config.meter.flush].map(|own| own.as_millis() as i64);
        let [interval_ms, flush_ms] = periods(&self.file);
        // The first flush comes early, so that a checkpoint exists and a new user sees usage at once.
        let mut due_ms = clock::uptime_ms() + flush_ms.min(5 * interval_ms / 2);
        let (mut next_early_ms, mut review_ms) = (0, 0);
        loop {
            let event = events.recv_timeout(clock::until(due_ms.min(review_ms)));
            self.follow_config();
            let readings = match event {
                Ok(Event::Reading(reading)) => self.identities.admit(&reading).then_some(reading).into_iter().collect(),
                Ok(Event::Passthrough(gpus, at_ms)) => {
                    self.identities.readings(&gpus, at_ms, &self.books.origin, &self.file.config)
                }
                Ok(Event::Close) | Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => Vec::new(),
            };
            readings.into_iter().for_each(|reading| self.book(reading));

            let (now_ms, [interval_ms, flush_ms]) = (clock::uptime_ms(), periods(&self.file));
            // A crash must not find a holder missing from the checkpoint, or the outage is free to it.
            if self.books.meter.take_new_holder() && next_early_ms < due_ms {
                due_ms = due_ms.min(next_early_ms.max(now_ms));
                next_early_ms = due_ms + BETWEEN_EARLY_FLUSHES_MS;
            }
            if now_ms >= review_ms {
                self.review();
                review_ms = now_ms + interval_ms;
            }
            if now_ms >= due_ms {
                self.flush();
                due_ms = now_ms + flush_ms - (now_ms - due_ms) % flush_ms;
            }
            // A reload may have shortened it.
            due_ms = due_ms.min(now_ms + flush_ms);
        }
        self.flush();
        lock(&self.books.spool).count_lost(self.spans.spans());
    }

    fn follow_config(&mut self) {
        let file = self.books.context.config.get();
        if Arc::ptr_eq(&file, &self.file) {
            return;
        }
        if file.config.cluster != self.books.origin.cluster {
            self.flush();
            self.books.origin.cluster = file.config.cluster.clone();
        }
        self.books.meter.set_settings(file.config.meter.clone());
        lock(&self.books.spool).set_limits(file.config.spool.clone());
        self.oversight.config_changed();
        self.file = file;
    }

    /// With the date that records have in place of the wall clock's.
    fn now(&mut self) -> Now {
        let uptime_ms = clock::uptime_ms();
        Now { wall: self.books.meter.timeline().time(uptime_ms), uptime_ms }
    }

    fn book(&mut self, mut reading: Reading) {
        self.watch_clock();
        let (views, end) =
            (self.books.sources.snapshots(reading.uptime_ms), self.books.meter.timeline().time(reading.uptime_ms));
        let shares = self.oversight.divide(&mut reading, &views, &self.file.config, end);
        let span = self.books.meter.observe_divided(&reading, shares);
        self.books.metrics.record(&reading, span.as_ref());
        self.spans.extend(span);
    }

    fn review(&mut self) {
        let now = self.now();
        let findings = self.oversight.review(&self.file.config, &self.books.origin, now);
        let (_, unplaced) = self.oversight.problems(&self.books.sources.snapshots(now.uptime_ms), &self.file.config);
        self.books.metrics.set_review(findings, self.oversight.inventory.device_reports(), unplaced);
    }

    fn watch_clock(&mut self) {
        let now = clock::now();
        if let Some(moved) = self.books.meter.timeline().after_large_step(now) {
            // The ledger may refuse the old dates, and must not refuse the new ones with them.
            self.flush();
            *self.books.meter.timeline() = moved;
            tracing::warn!("the wall clock moved by more than a day; records are now dated from {}", now.wall);
        }
        let skew_ms = self.books.meter.timeline().skew_ms(now);
        if (skew_ms - self.reported_skew_ms).abs() > NOTABLE_SKEW_MS {
            tracing::warn!(
                "the wall clock is {:+} s from the records' dates; durations are not affected",
                skew_ms / 1_000
            );
            self.reported_skew_ms = skew_ms;
        }
        self.books.metrics.set_clock_skew(skew_ms);
    }

    fn gather_problems(&mut self, now: Now) -> Vec<String> {
        let (problems, _) = self.oversight.problems(&self.books.sources.snapshots(now.uptime_ms), &self.file.config);
        for problem in problems.iter().filter(|problem| !self.problems.contains(problem)) {
            tracing::warn!("{}", printable(problem));
        }
        self.problems = problems;
        [self.books.metrics.problems(), self.problems.clone()].concat()
    }

    fn flush(&mut self) {
        let (mut spans, now) = (self.spans.take(), self.now());
        let problems = self.gather_problems(now);
        let report = (!spans.is_empty()).then(|| self.oversight.report(&self.file.config, problems, now));
        let Books { meter, origin, spool, metrics, flushed, .. } = &self.books;
        let mut spool = lock(spool);
        let appended = spool.append(origin, &mut spans, report.as_ref());
        // The checkpoint says how far time is booked, so it must never run ahead of the spool.
        let saved = if spans.is_empty() { spool.save_checkpoint(meter.checkpoint()) } else { Ok(()) };
        if let Err(error) = appended.and(saved) {
            tracing::error!("cannot write to the spool: {error}");
            metrics.count_spool_error();
        }
        if report.is_some() && spans.is_empty() {
            self.oversight.reported();
        }
        if record_count(&spans) > MOST_UNSPOOLED_RECORDS {
            let newer = spans.split_off(spans.len() / 4);
            spool.count_lost(&std::mem::replace(&mut spans, newer));
        }
        self.spans.extend(spans);
        metrics.set_spool(spool.status());
        // A full channel already holds a wake-up, and a closed one has no pusher to wake.
        let _ = flushed.try_send(());
    }
}
