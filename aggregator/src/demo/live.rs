//! The fleet of `demo --serve`: last month, this month so far, and from then on a sample each second.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use gpuledger_exporter::delivery::SharedSpool;
use gpuledger_exporter::delivery::push::PushStatus;
use gpuledger_exporter::delivery::spool::{Spool, SpoolError};
use gpuledger_exporter::export::prometheus::Statuses;
use gpuledger_exporter::system::published::Published;
use gpuledger_model::config::Config;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::delivery::Receipt;
use gpuledger_simulator::fleet::Node;
use gpuledger_simulator::scenarios::demo::{FAST_STEP_MS, ROUND_MS, UNDER_WAY_MS, contested_fleet, sped_up_fleet};
use gpuledger_simulator::scenarios::unmodified::{self, MEETING_MS, MIDST_MS};
use prometheus_client::registry::Registry;
use tokio::runtime::{Handle, Runtime};

use super::node::{Mode, SimulatedNode};
use super::page::Page;
use super::{DemoError, FleetRun, SimulatedMonth, accepted, book, refused};
use crate::ingest::Committer;
use crate::ledger::{Ledger, PreparedBatch};

const INTERVAL_MS: i64 = 1_000;
const FLUSH_INTERVAL_MS: i64 = 15_000;
/// Round 0 would have last month's jobs, and round 1 has this month's so far.
const FIRST_LIVE_ROUND: u32 = 2;

/// Simulated nodes that run at the clock's pace, and deliver through real spools.
pub struct LiveFleet {
    seed: u64,
    booted: Timestamp,
    nodes: Vec<LiveNode>,
    config: Config,
    /// The same configuration with one sample a window, for catching up with the clock.
    catch_up_config: Config,
    /// The nodes have `catch_up_config` now.
    is_catching_up: bool,
    uptime_ms: i64,
    flushed_ms: i64,
}

/// A simulated node with what a real exporter has for delivery.
struct LiveNode {
    node: SimulatedNode,
    spool: SharedSpool,
    push_status: Published<PushStatus>,
}

fn with_interval(config: &Config, interval_ms: i64) -> Config {
    let mut config = super::with_interval(config, interval_ms);
    config.meter.flush = Duration::from_millis(FLUSH_INTERVAL_MS as u64);
    config
}

impl LiveNode {
    fn boot(simulated: &Node, booted: Timestamp, config: &Config, state_dir: &Path) -> Result<LiveNode, SpoolError> {
        let spool = SharedSpool::new(Spool::open(&state_dir.join(&simulated.name), config.spool.clone())?);
        let push_status = Published::<PushStatus>::default();
        let statuses = Statuses { spool: spool.status.clone(), push: push_status.clone(), ..Statuses::default() };
        let mut node = SimulatedNode::new(simulated, booted, config, Mode::Live(Box::new(statuses)));
        node.sample(0);
        Ok(LiveNode { node, spool, push_status })
    }

    /// Flushes, and hands `submit` every batch that waits in the spool.
    fn deliver(&mut self, submit: impl Fn(PreparedBatch) -> Result<Receipt, DemoError>) -> Result<(), DemoError> {
        self.node.flush(|flush| {
            self.spool.with(|spool| spool.append(&flush.origin, &mut flush.spans, flush.report.take()))
        })?;
        while let Some(batch) = self.spool.with(|spool| spool.next_batch()).map_err(SpoolError::from)? {
            let decoded = PreparedBatch::decode(batch.clone(), SystemTime::now().into()).map_err(refused)?;
            let receipt = submit(decoded).inspect_err(|_| self.push_status.lock().count_failure())?;
            self.spool.with(|spool| spool.accept_receipt(&batch, &receipt)).map_err(SpoolError::from)?;
            self.push_status.lock().count_receipt(receipt.outcome);

            let pause = accepted(receipt)?.pause;
            if let Some(enforcer) = &mut self.node.enforcer {
                enforcer.pause = pause;
            }
        }
        Ok(())
    }
}

impl LiveFleet {
    /// Books all usage until now. The nodes' spools go in `state_dir`.
    pub fn prepare(
        ledger: &Ledger,
        last_month: &SimulatedMonth,
        seed: u64,
        config: &Config,
        state_dir: &Path,
        stop: &AtomicBool,
    ) -> Result<LiveFleet, DemoError> {
        let now = Timestamp::from(SystemTime::now());
        // The nodes boot early enough that the detectors and the controller have something to show at once.
        let booted = (now + -UNDER_WAY_MS).floor(FAST_STEP_MS);
        let month_end = last_month.during.end.min(booted);
        let this_month = contested_fleet(seed, 1, month_end.0..booted.0);
        let runs = [
            last_month.run_until(month_end),
            FleetRun { fleet: &this_month, during: month_end..booted, has_control: true, meeting: None },
        ];
        book(ledger, &runs, config, now, stop)?;

        let mut live = LiveFleet::boot(seed, booted, config, state_dir)?;
        live.catch_up(|batch| book_now(ledger, batch))?;
        Ok(live)
    }

    fn boot(seed: u64, booted: Timestamp, config: &Config, state_dir: &Path) -> Result<LiveFleet, SpoolError> {
        let catch_up_config = with_interval(config, FAST_STEP_MS);
        let config = with_interval(config, INTERVAL_MS);
        let mut nodes = Vec::new();
        for simulated in sped_up_fleet(seed, FIRST_LIVE_ROUND, booted.0) {
            nodes.push(LiveNode::boot(&simulated, booted, &config, state_dir)?);
        }
        Ok(LiveFleet {
            seed,
            booted,
            nodes,
            config,
            catch_up_config,
            is_catching_up: false,
            uptime_ms: 0,
            flushed_ms: 0,
        })
    }

    /// Adds the nodes' series to `registry`, and keeps the nodes running for as long as `runtime` lasts.
    pub fn start(mut self, registry: &mut Registry, runtime: &Runtime, committer: Committer) {
        let named_metrics = |LiveNode { node, .. }: &LiveNode| Some((node.name().to_owned(), node.metrics.clone()?));
        let nodes = self.nodes.iter().filter_map(named_metrics).collect();
        registry.register_collector(Box::new(Page { booted: self.booted, nodes }));
        runtime.spawn(async move {
            loop {
                let committer = committer.clone();
                let step = tokio::task::spawn_blocking(move || {
                    let submit = |batch| Handle::current().block_on(committer.submit(batch)).map_err(refused);
                    if let Err(error) = self.catch_up(submit) {
                        tracing::error!("the simulated nodes cannot deliver, and will try again: {error}");
                    }
                    self
                });
                let Ok(fleet) = step.await else { return };
                self = fleet;
                let wait_ms = INTERVAL_MS - self.clock_ms().rem_euclid(INTERVAL_MS);
                tokio::time::sleep(Duration::from_millis(wait_ms as u64)).await;
            }
        });
    }

    /// Returns the uptime that the nodes should have reached. It goes by the wall clock, so that they
    /// make up for the time in which this machine slept.
    fn clock_ms(&self) -> i64 {
        Timestamp::from(SystemTime::now()) - self.booted
    }

    fn catch_up(&mut self, submit: impl Fn(PreparedBatch) -> Result<Receipt, DemoError>) -> Result<(), DemoError> {
        // It makes up at most a round at a time, so that a stop does not wait for days to be made up.
        let until_ms = self.clock_ms().min(self.uptime_ms + ROUND_MS);
        while self.uptime_ms + INTERVAL_MS <= until_ms {
            let is_behind = self.uptime_ms % FAST_STEP_MS == 0 && self.uptime_ms + FAST_STEP_MS <= until_ms;
            self.sample(is_behind);
        }
        if self.uptime_ms - self.flushed_ms < FLUSH_INTERVAL_MS {
            return Ok(());
        }
        self.flushed_ms = self.uptime_ms;
        for node in &mut self.nodes {
            node.deliver(&submit)?;
        }
        Ok(())
    }

    /// Takes the next sample on every node. It is a whole window later if the nodes are behind the clock.
    fn sample(&mut self, is_behind: bool) {
        let config = if is_behind { &self.catch_up_config } else { &self.config };
        let has_pace_changed = std::mem::replace(&mut self.is_catching_up, is_behind) != is_behind;
        self.uptime_ms += config.meter.interval.as_millis() as i64;
        for LiveNode { node, .. } in &mut self.nodes {
            if has_pace_changed {
                node.reconfigure(config);
            }
            node.sample(self.uptime_ms);
        }

        self.start_meeting_if_due();
        if self.uptime_ms % ROUND_MS == 0 {
            let round = FIRST_LIVE_ROUND + (self.uptime_ms / ROUND_MS) as u32;
            let next_fleet = sped_up_fleet(self.seed, round, self.booted.0 + self.uptime_ms);
            for (LiveNode { node, .. }, next) in self.nodes.iter_mut().zip(next_fleet) {
                node.continue_with(next);
            }
        }
    }

    /// The unmodified jobs meet again and again, and are in the midst of a meeting once the fleet is under way. A
    /// meeting that is over by the clock is left out, since kernels take long to simulate.
    fn start_meeting_if_due(&mut self) {
        let is_due = (self.uptime_ms - (UNDER_WAY_MS - MIDST_MS)) % MEETING_MS == 0;
        if is_due
            && self.uptime_ms + MEETING_MS > self.clock_ms()
            && let Some(LiveNode { node, .. }) = self.nodes.iter_mut().find(|live| live.node.name() == unmodified::NODE)
        {
            node.start_meeting(1 + (self.uptime_ms / MEETING_MS) as u32, self.booted + self.uptime_ms);
        }
    }
}

fn book_now(ledger: &Ledger, batch: PreparedBatch) -> Result<Receipt, DemoError> {
    ledger.ingest(&[batch], SystemTime::now().into())?.pop().ok_or_else(|| refused("it gave no receipt"))
}

#[cfg(test)]
mod tests {
    use gpuledger_model::finding::contention::Evidence;

    use super::*;

    #[test]
    fn after_a_long_sleep_the_nodes_catch_up_and_go_on_into_the_next_round() {
        let folder = tempfile::tempdir().unwrap();
        let config = Config::parse(crate::demo::CONFIG).unwrap();
        let ledger = Ledger::open(folder.path()).unwrap();
        let now = Timestamp::from(SystemTime::now());
        let booted = (now + -(ROUND_MS + UNDER_WAY_MS)).floor(FAST_STEP_MS);
        let mut live = LiveFleet::boot(1, booted, &config, &folder.path().join("nodes")).unwrap();

        live.catch_up(|batch| book_now(&ledger, batch)).unwrap();
        assert_eq!(live.uptime_ms, ROUND_MS);
        live.catch_up(|batch| book_now(&ledger, batch)).unwrap();
        assert!(live.uptime_ms >= ROUND_MS + UNDER_WAY_MS);

        let findings = ledger.findings(Some(booted), &config, SystemTime::now().into()).unwrap();
        let measured = findings
            .iter()
            .filter(|finding| finding.impact.as_ref().is_some_and(|impact| impact.evidence >= Evidence::Measured));
        assert!(measured.map(|finding| finding.start).max() > Some(booted + ROUND_MS), "{findings:#?}");
    }
}
