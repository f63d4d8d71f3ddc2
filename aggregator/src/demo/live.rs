//! The fleet of `demo --serve`: last month, this month so far, and from then on a sample each second.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use gpuledger_exporter::spool::{Spool, SpoolError};
use gpuledger_model::config::Config;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::delivery::Receipt;
use gpuledger_simulator::fleet::Node;
use gpuledger_simulator::showcase::{QUICK_STEP_MS, ROUND_MS, UNDER_WAY_MS, contested_fleet, quickened_fleet};
use prometheus_client::registry::Registry;
use tokio::runtime::{Handle, Runtime};
use tracing::dispatcher::{Dispatch, with_default};

use super::node::{Extent, SimulatedNode};
use super::page::Page;
use super::{DemoError, Stretch, accepted, book, refused};
use crate::ingest::Committer;
use crate::ledger::{Arrival, Ledger};

const INTERVAL_MS: i64 = 1_000;
const FLUSH_MS: i64 = 15_000;
/// Round 0 would have last month's jobs, and round 1 has this month's so far.
const FIRST_LIVE_ROUND: u32 = 2;

pub struct LiveFleet {
    seed: u64,
    booted: Timestamp,
    nodes: Vec<(SimulatedNode, Spool)>,
    config: Config,
    /// The same with one sample a window, for catching up with the clock.
    hurried: Config,
    uptime_ms: i64,
    flushed_ms: i64,
}

fn paced(config: &Config, interval_ms: i64) -> Config {
    let mut config = config.clone();
    [config.meter.interval, config.meter.flush, config.detect.window] =
        [interval_ms, FLUSH_MS, QUICK_STEP_MS].map(|ms| Duration::from_millis(ms as u64));
    config
}

impl LiveFleet {
    /// Books all until now. `last_month` is its fleet and its time, and the nodes' spools go in `state_dir`.
    pub fn prepare(
        store: &Ledger,
        last_month: (&[Node], std::ops::Range<Timestamp>),
        seed: u64,
        config: &Config,
        state_dir: &Path,
        stop: &AtomicBool,
    ) -> Result<LiveFleet, DemoError> {
        let ((fleet, month), now) = (last_month, Timestamp::from(SystemTime::now()));
        // Early enough that the detectors and the control loop have something to show at once.
        let booted = (now + -UNDER_WAY_MS).floor(QUICK_STEP_MS);
        let turn = month.end.min(booted);
        let this_month = contested_fleet(seed, 1, turn.0..booted.0);
        let stretches = [
            Stretch { fleet, during: month.start..turn, extent: Extent::Meter },
            Stretch { fleet: &this_month, during: turn..booted, extent: Extent::Control },
        ];
        book(store, &stretches, config, now, stop)?;

        let mut live = LiveFleet::boot(seed, booted, config, state_dir)?;
        live.catch_up(|arrival| book_now(store, arrival))?;
        Ok(live)
    }

    fn boot(seed: u64, booted: Timestamp, config: &Config, state_dir: &Path) -> Result<LiveFleet, SpoolError> {
        let (config, hurried) = (paced(config, INTERVAL_MS), paced(config, QUICK_STEP_MS));
        let start = |node: Node| {
            let mut own = SimulatedNode::new(&node, booted, &config, Extent::Sensors);
            with_default(&Dispatch::none(), || own.sample(0, &config));
            Ok((own, Spool::open(&state_dir.join(node.name), config.spool.clone())?))
        };
        let nodes = quickened_fleet(seed, FIRST_LIVE_ROUND, booted.0).into_iter().map(start);
        let nodes = nodes.collect::<Result<_, SpoolError>>()?;
        Ok(LiveFleet { seed, booted, nodes, config, hurried, uptime_ms: 0, flushed_ms: 0 })
    }

    /// Adds the nodes' series to `registry`, and keeps the nodes running for as long as `runtime` lasts.
    pub fn start(mut self, registry: &mut Registry, runtime: &Runtime, committer: Committer) {
        let pipelines = self.nodes.iter().map(|own| &own.0.pipeline);
        let nodes = pipelines.map(|own| (own.origin.node.clone(), own.metrics.clone())).collect();
        registry.register_collector(Box::new(Page { booted: self.booted, nodes }));
        runtime.spawn(async move {
            loop {
                let committer = committer.clone();
                let step = tokio::task::spawn_blocking(move || {
                    let submit = |arrival| Handle::current().block_on(committer.submit(arrival)).map_err(refused);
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

    /// By the wall clock, so that the nodes make up for the time in which this machine slept.
    fn clock_ms(&self) -> i64 {
        Timestamp::from(SystemTime::now()) - self.booted
    }

    fn catch_up(&mut self, submit: impl Fn(Arrival) -> Result<Receipt, DemoError>) -> Result<(), DemoError> {
        // At most a round at a time, so that a stop does not wait for days to be made up.
        let until_ms = self.clock_ms().min(self.uptime_ms + ROUND_MS);
        while self.uptime_ms + INTERVAL_MS <= until_ms {
            let hurry = self.uptime_ms % QUICK_STEP_MS == 0 && self.uptime_ms + QUICK_STEP_MS <= until_ms;
            with_default(&Dispatch::none(), || self.sample(hurry));
        }
        if self.uptime_ms - self.flushed_ms < FLUSH_MS {
            return Ok(());
        }
        self.flushed_ms = self.uptime_ms;
        self.nodes.iter_mut().try_for_each(|(node, spool)| deliver(node, spool, &self.config, &submit))
    }

    fn sample(&mut self, hurry: bool) {
        let config = if hurry { &self.hurried } else { &self.config };
        self.uptime_ms += config.meter.interval.as_millis() as i64;
        for (node, _) in &mut self.nodes {
            node.pipeline.meter.set_settings(config.meter.clone());
            node.sample(self.uptime_ms, config);
        }
        if self.uptime_ms % ROUND_MS == 0 {
            let round = FIRST_LIVE_ROUND + (self.uptime_ms / ROUND_MS) as u32;
            let next = quickened_fleet(self.seed, round, self.booted.0 + self.uptime_ms);
            self.nodes.iter_mut().zip(next).for_each(|((own, _), node)| own.follow(node, config));
        }
    }
}

fn book_now(store: &Ledger, arrival: Arrival) -> Result<Receipt, DemoError> {
    store.ingest(&[arrival], SystemTime::now().into())?.pop().ok_or_else(|| refused("it gave no receipt"))
}

fn deliver(
    node: &mut SimulatedNode,
    spool: &mut Spool,
    config: &Config,
    submit: impl Fn(Arrival) -> Result<Receipt, DemoError>,
) -> Result<(), DemoError> {
    let ((mut spans, report), metrics) = (node.flush(config), &node.pipeline.metrics);
    spool.append(&node.pipeline.origin, &mut spans, Some(report))?;
    metrics.set_spool(spool.status());
    while let Some(parcel) = spool.next_parcel().map_err(SpoolError::from)? {
        let arrival = Arrival::open(parcel.clone(), SystemTime::now().into()).map_err(refused)?;
        let receipt = submit(arrival).inspect_err(|_| metrics.count_delivery("failed"))?;
        spool.settle(&parcel, &receipt).map_err(SpoolError::from)?;
        metrics.count_delivery(receipt.outcome.into());
        metrics.set_spool(spool.status());
        node.control.pause = accepted(receipt)?.pause;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use gpuledger_model::finding::contention::Evidence;

    use super::*;

    #[test]
    fn after_a_long_sleep_the_nodes_catch_up_and_go_on_into_the_next_round() {
        let (folder, config) = (tempfile::tempdir().unwrap(), Config::parse(crate::demo::CONFIG).unwrap());
        let (store, now) = (Ledger::open(folder.path()).unwrap(), Timestamp::from(SystemTime::now()));
        let booted = (now + -(ROUND_MS + UNDER_WAY_MS)).floor(QUICK_STEP_MS);
        let mut live = LiveFleet::boot(1, booted, &config, &folder.path().join("nodes")).unwrap();

        live.catch_up(|arrival| book_now(&store, arrival)).unwrap();
        assert_eq!(live.uptime_ms, ROUND_MS);
        live.catch_up(|arrival| book_now(&store, arrival)).unwrap();
        assert!(live.uptime_ms >= ROUND_MS + UNDER_WAY_MS);

        let findings = store.findings(Some(booted), &config, SystemTime::now().into()).unwrap();
        let measured =
            findings.iter().filter(|own| own.harm.as_ref().is_some_and(|harm| harm.evidence >= Evidence::Measured));
        assert!(measured.map(|own| own.start).max() > Some(booted + ROUND_MS), "{findings:#?}");
    }
}
