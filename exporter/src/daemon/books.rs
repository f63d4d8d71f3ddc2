//! The thread that keeps the node's books: it runs the feed through the pipeline, and flushes that to the spool.

use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex};

use gpuledger_model::text::printable;
use gpuledger_model::usage::span::{SpanSet, record_count};
use gpuledger_node::input::time::gap_ms;
use gpuledger_service::config::{ConfigFile, LiveConfig};
use gpuledger_service::threads::lock;

use super::pipeline::Pipeline;
use crate::collect::feed::Feed;
use crate::collect::progress::Inbox;
use crate::collect::progress::scrape::Scraper;
use crate::delivery::spool::Spool;
use crate::enforce::Enforcer;
use crate::system::{allocator, clock};

/// While the disk takes nothing, usage waits in memory up to this many records.
const MOST_UNSPOOLED_RECORDS: usize = 50_000;
const BETWEEN_EARLY_FLUSHES_MS: i64 = 10_000;
/// Findings that come one after another share a batch.
const BETWEEN_NEWS_MS: i64 = 1_000;
const NOTABLE_SKEW_MS: i64 = 5_000;

pub struct Books {
    pipeline: Pipeline,
    spool: Arc<Mutex<Spool>>,
    /// Wakes the pusher.
    flushed: SyncSender<()>,
    config: Arc<LiveConfig>,
    file: Arc<ConfigFile>,
    inbox: Arc<Inbox>,
    scraper: Scraper,
    enforcer: Enforcer,
    spans: SpanSet,
    reported_skew_ms: i64,
    /// Those of the last flush, which have been logged.
    problems: Vec<String>,
}

impl Books {
    pub fn new(
        pipeline: Pipeline,
        spool: Arc<Mutex<Spool>>,
        flushed: SyncSender<()>,
        config: Arc<LiveConfig>,
        inbox: Arc<Inbox>,
        enforcer: Enforcer,
    ) -> Self {
        let ((file, spans), scraper) =
            (Default::default(), Scraper::new(inbox.clone(), pipeline.metrics.progress.status.clone()));
        Self {
            pipeline,
            spool,
            flushed,
            config,
            file,
            inbox,
            scraper,
            enforcer,
            spans,
            reported_skew_ms: 0,
            problems: Vec::new(),
        }
    }

    /// Until the feed ends.
    pub fn run(mut self, mut feed: Feed) {
        feed.wait_for_schedulers();
        self.follow_config();
        let periods =
            |file: &ConfigFile| [file.config.meter.interval, file.config.meter.flush].map(|own| own.as_millis() as i64);
        let [interval_ms, flush_ms] = periods(&self.file);
        // The first flush comes early, so that a checkpoint exists and a new user sees usage at once.
        let mut due_ms = clock::uptime_ms() + flush_ms.min(5 * interval_ms / 2);
        let (mut next_early_ms, mut flushed_ms) = (0, 0);
        while let Some(inputs) = feed.next(due_ms.min(clock::uptime_ms() + gap_ms(&self.file.config.meter))) {
            self.follow_config();
            self.watch_clock();
            for input in inputs {
                self.spans.extend(self.pipeline.take(input, &self.file.config));
            }

            let (now_ms, [_, flush_ms]) = (clock::uptime_ms(), periods(&self.file));
            // A crash must not find a holder missing from the checkpoint, or the outage is free to it.
            if self.pipeline.meter.take_new_holder() && next_early_ms < due_ms {
                due_ms = due_ms.min(next_early_ms.max(now_ms));
                next_early_ms = due_ms + BETWEEN_EARLY_FLUSHES_MS;
            }
            self.inbox.take().for_each(|said| self.pipeline.take_progress(said, &self.file.config));
            self.hear_control();
            if self.pipeline.review_if_due(&self.file.config, now_ms) {
                self.enforcer.show(&mut self.pipeline, &self.file.config, now_ms);
                self.direct_scraper(now_ms);
            }
            // A report goes with usage, of which the next reading brings some.
            if self.pipeline.oversight.has_news && !self.spans.spans().is_empty() {
                due_ms = due_ms.min(now_ms.max(flushed_ms + BETWEEN_NEWS_MS));
            }
            if now_ms >= due_ms {
                self.flush();
                flushed_ms = now_ms;
                allocator::give_back();
                due_ms = now_ms + flush_ms - (now_ms - due_ms) % flush_ms;
            }
            // A reload may have shortened it.
            due_ms = due_ms.min(now_ms + flush_ms);
        }
        self.enforcer.stop();
        self.hear_control();
        self.flush();
        lock(&self.spool).count_lost(self.spans.spans());
    }

    fn hear_control(&mut self) {
        // Until a device has been read, it is not known whether findings are simulated.
        let Pipeline { oversight, origin, .. } = &mut self.pipeline;
        if !oversight.inventory.devices.is_empty()
            && let Some(news) = self.enforcer.link.take_news()
        {
            oversight.note_control(news, origin);
        }
    }

    fn follow_config(&mut self) {
        let file = self.config.get();
        if Arc::ptr_eq(&file, &self.file) {
            return;
        }
        if file.config.cluster != self.pipeline.origin.cluster {
            self.flush();
            self.pipeline.origin.cluster = file.config.cluster.clone();
        }
        self.pipeline.meter.set_settings(file.config.meter.clone());
        lock(&self.spool).set_limits(file.config.spool.clone());
        self.pipeline.oversight.config_changed();
        self.file = file;
    }

    fn direct_scraper(&mut self, now_ms: i64) {
        let (at, config, Pipeline { oversight, views, .. }) =
            (self.pipeline.now(now_ms).wall, &self.file.config, &self.pipeline);
        let any = !config.scrapes.is_empty() || views.iter().any(|own| !own.view.endpoints.is_empty());
        let targets = if any {
            gpuledger_node::goodput::targets::targets(&oversight.holders(), views, config, at)
        } else {
            Vec::new()
        };
        self.scraper.follow(targets, config.progress.scrape_interval.unwrap_or(config.detect.window / 2));
    }

    fn watch_clock(&mut self) {
        let now = clock::now();
        if let Some(moved) = self.pipeline.meter.timeline().after_large_step(now) {
            // The ledger may refuse the old dates, and must not refuse the new ones with them.
            self.flush();
            self.pipeline.meter.set_timeline(moved);
            tracing::warn!("the wall clock moved by more than a day; records are now dated from {}", now.wall);
        }
        let skew_ms = self.pipeline.meter.timeline().skew_ms(now);
        if (skew_ms - self.reported_skew_ms).abs() > NOTABLE_SKEW_MS {
            tracing::warn!(
                "the wall clock is {:+} s from the records' dates; durations are not affected",
                skew_ms / 1_000
            );
            self.reported_skew_ms = skew_ms;
        }
        self.pipeline.metrics.set_clock_skew(skew_ms);
    }

    fn gather_problems(&mut self) -> Vec<String> {
        let problems = self.pipeline.oversight.problems(&self.pipeline.views, &self.file.config);
        for problem in problems.iter().filter(|problem| !self.problems.contains(problem)) {
            tracing::warn!("{}", printable(problem));
        }
        self.problems = problems;
        [self.pipeline.metrics.problems(), self.problems.clone()].concat()
    }

    fn flush(&mut self) {
        let (mut spans, now) = (self.spans.take(), self.pipeline.now(clock::uptime_ms()));
        tracing::debug!(records = record_count(&spans), "flushing");
        let problems = self.gather_problems();
        let Pipeline { meter, origin, metrics, oversight, goodput, saved, .. } = &mut self.pipeline;
        let entries = goodput.take_entries();
        let report = (!spans.is_empty()).then(|| oversight.report(&self.file.config, problems, entries.clone(), now));
        let mut spool = lock(&self.spool);
        let reporting = report.is_some();
        if let Err(error) = spool.flush(origin, &mut spans, report, meter.checkpoint()) {
            tracing::error!("cannot write to the spool: {error}");
            metrics.count_spool_error();
        }
        if reporting && spans.is_empty() {
            oversight.reported();
            saved.save(&oversight.episodes);
        } else {
            // With the disk failing, news must not bring on a flush every second.
            oversight.has_news &= !reporting;
            goodput.put_back(entries);
        }
        if record_count(&spans) > MOST_UNSPOOLED_RECORDS {
            let newer = spans.split_off(spans.len() / 4);
            spool.count_lost(&std::mem::replace(&mut spans, newer));
        }
        self.spans.extend(spans);
        metrics.set_spool(spool.status());
        // A full channel already holds a wake-up, and a closed one has no pusher to wake.
        let _ = self.flushed.try_send(());
    }
}
