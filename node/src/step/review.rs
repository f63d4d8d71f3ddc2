//! What the node does at a tick. Once in each sampling interval it reviews its findings and its goodput.

use super::findings::Detected;
use super::{Event, Node, Observation, Output, Review, Summary};
use crate::control::NodeSnapshot;
use crate::detect::isolation;
use crate::goodput::targets::{ScrapeTarget, targets};
use crate::input::time::{Now, gap_ms};

impl Node {
    /// Returns whether a tick at this uptime brings a review.
    pub fn is_review_due(&self, uptime_ms: i64) -> bool {
        uptime_ms >= self.review_due_ms
    }

    pub(super) fn tick(&mut self, uptime_ms: i64) -> Output {
        let is_review_due = self.is_review_due(uptime_ms);
        let has_asked = std::mem::take(&mut self.awaits_host_figures);
        if is_review_due && self.has_host_figures && !has_asked {
            let processes = self.contention.processes_to_read(&self.config, uptime_ms);
            if !processes.is_empty() {
                self.awaits_host_figures = true;
                return Output { host_request: Some(processes), next_tick_ms: Some(uptime_ms), ..Output::default() };
            }
        }

        self.apply_control();
        let mut output = if is_review_due { self.review(self.time_at(uptime_ms)) } else { Output::default() };

        // Without a tick in a gap, nobody would notice that the devices have fallen silent.
        let mut next_tick_ms = uptime_ms + gap_ms(&self.config.meter);
        let mut is_flush_due = false;
        if let Some(schedule) = &mut self.schedule {
            let has_new_holder = self.meter.take_new_holder();
            // A report travels with usage, of which the next reading brings some.
            let has_news = self.findings.has_news() && !self.unspooled.spans.spans().is_empty();
            is_flush_due = schedule.is_due(uptime_ms, &self.config.meter, has_new_holder, has_news);
            next_tick_ms = next_tick_ms.min(schedule.due_ms());
        }
        output.next_tick_ms = Some(next_tick_ms);
        if is_flush_due { self.flush(uptime_ms, output) } else { output }
    }

    fn review(&mut self, now: Now) -> Output {
        // The next review is due a little early, so that the first reading of the next interval finds it due.
        self.review_due_ms = now.uptime_ms + self.config.meter.interval.as_millis() as i64 * 9 / 10;

        let host_figures = |process| self.host_figures.get(&process).copied().unwrap_or_default();
        let ended = self.contention.review(&self.config, &self.origin, now, host_figures);
        let has_closed_window = ended.is_some();

        let unplaced = self.joiner.last_unplaced(&self.inventory, &self.config);
        let detected = Detected {
            conditions: isolation::conditions(&self.inventory, &unplaced, &self.config, &self.origin, now),
            open_slowdowns: &self.contention.open_findings,
            ended_slowdowns: ended.unwrap_or_default(),
        };
        let raised = self.findings.update(detected, &self.config, &self.origin, now.wall);

        let summary = self.summarize(now);
        self.shim_clients.forget_before(now.uptime_ms - self.config.timings().stale_after_ms);
        let review = Review {
            now,
            shim_clients: self.shim_clients.take_change(),
            snapshot: has_closed_window.then(|| {
                NodeSnapshot::new(&self.inventory, &self.contention, &self.views, self.shim_clients.list(), now)
            }),
            scrape_targets: self.scrape_targets(now),
            scrape_interval: self.config.progress.scrape_interval.unwrap_or(self.config.detect.window / 2),
        };
        Output {
            events: raised.into_iter().map(|finding| Event::FindingRaised(Box::new(finding))).collect(),
            review: Some(review),
            ..Output::from_observation(Observation::Summary(summary))
        }
    }

    fn summarize(&mut self, now: Now) -> Summary {
        // This comes first, since goodput's review closes the accounts of workloads that have left.
        let launch_gains = self.settle_launches(now.uptime_ms);
        let mut gains = Vec::new();
        self.goodput.review(&self.config, now, |gain| gains.push(gain));

        let has_topology_changed = self.summarized_revision != self.inventory.revision;
        self.summarized_revision = self.inventory.revision;
        Summary {
            uptime_ms: now.uptime_ms,
            findings: self.findings.open(&self.config, now.wall),
            topology: has_topology_changed.then(|| self.inventory.device_reports()),
            unplaced_claims: self.unplaced_grants().len(),
            gains,
            launch_gains,
        }
    }

    fn scrape_targets(&self, now: Now) -> Vec<ScrapeTarget> {
        let has_endpoints = self.views.iter().any(|snapshot| !snapshot.view.endpoints.is_empty());
        if self.config.scrapes.is_empty() && !has_endpoints {
            return Vec::new();
        }
        targets(&self.tenant_workloads(), &self.views, &self.config, now.wall)
    }
}
