//! The service's `meter` thread. It waits for inputs, steps the node with them, and carries out the outputs.

use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use gpuledger_model::usage::span::record_count;
use gpuledger_node::detect::Episodes;
use gpuledger_node::step::Flush;
use gpuledger_node::{Input, Output};
use gpuledger_service::config::{ConfigFile, LiveConfig};

use super::{ProgressSources, Runner, launch_reports};
use crate::collect::feed::Feed;
use crate::collect::shim::Clients;
use crate::collect::shim::coverage::Coverage;
use crate::delivery::SharedSpool;
use crate::enforce::Enforcer;
use crate::system::state_file::StateFile;
use crate::system::{allocator, clock};

/// The node, and everything that its outputs go to.
pub(super) struct MeterLoop {
    pub runner: Runner,
    pub config: Arc<LiveConfig>,
    /// The configuration that the node has.
    pub config_in_force: Arc<ConfigFile>,
    pub progress: ProgressSources,
    pub shims: Arc<Clients>,
    pub coverage: Coverage,
    pub enforcer: Enforcer,
    pub spool: Arc<SharedSpool>,
    pub findings_file: StateFile<Episodes>,
    /// Wakes the push thread.
    pub flushed: SyncSender<()>,
}

impl MeterLoop {
    /// Runs until the feed ends, and then spools what is left.
    pub fn run(mut self, mut feed: Feed) {
        feed.wait_for_schedulers();
        let mut next_tick_ms = clock::uptime_ms();
        while let Some(inputs) = feed.next(next_tick_ms) {
            self.pass_on_reload();
            self.step(Input::Clock(clock::now()));
            for input in inputs {
                self.step(input);
            }
            next_tick_ms = self.tick();
        }

        // Stopping it removes every cap, and the last report should say so.
        self.enforcer.stop();
        self.pass_on_control_update();
        self.step(Input::Stop { uptime_ms: clock::uptime_ms() });
    }

    fn step(&mut self, input: Input) {
        let output = self.runner.step(input);
        self.carry_out(output);
    }

    /// Returns the latest uptime for the next tick.
    fn tick(&mut self) -> i64 {
        self.pass_on_control_update();
        let now_ms = clock::uptime_ms();
        for report in launch_reports(&self.shims, self.runner.node(), now_ms) {
            self.step(report);
        }
        let output = self.progress.tick(now_ms, |input| self.runner.step(input));
        let next_tick_ms = output.next_tick_ms.unwrap_or(now_ms);
        self.carry_out(output);
        next_tick_ms
    }

    fn pass_on_reload(&mut self) {
        let file = self.config.get();
        if Arc::ptr_eq(&file, &self.config_in_force) {
            return;
        }
        self.step(Input::Config { config: Box::new(file.config.clone()), uptime_ms: clock::uptime_ms() });
        self.spool.with(|spool| spool.set_limits(file.config.spool.clone()));
        self.config_in_force = file;
    }

    fn pass_on_control_update(&mut self) {
        if let Some(update) = self.enforcer.link.take_update() {
            self.step(Input::Control(update));
        }
    }

    fn carry_out(&mut self, output: Output) {
        if let Some(review) = output.review {
            self.coverage.review(self.runner.node(), review.now.uptime_ms);
            self.enforcer.hand_over(review, self.runner.node());
        }
        if let Some(flush) = output.flush {
            self.write(*flush);
        }
        if let Some(findings) = output.findings_to_save {
            self.findings_file.save(&findings);
        }
        if !output.lost.is_empty() {
            self.spool.with(|spool| spool.count_lost(&output.lost));
        }
    }

    fn write(&mut self, flush: Flush) {
        let Flush { origin, mut spans, mut report, checkpoint } = flush;
        if let Some(report) = &mut report {
            // The node knows only what is wrong with attribution. The exporter's own problems are listed first.
            report.problems.splice(..0, self.runner.metrics.problems());
        }
        tracing::debug!(records = record_count(&spans), "flushing");
        if let Err(error) = self.spool.with(|spool| spool.flush(&origin, &mut spans, report, &checkpoint)) {
            tracing::error!("cannot write to the spool: {error}");
        }
        self.step(Input::Spooled { unwritten: spans });

        // A full channel already holds a wake-up, and a closed one has no push thread to wake.
        let _ = self.flushed.try_send(());
        allocator::release_free_memory();
    }
}
