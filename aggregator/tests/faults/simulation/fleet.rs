//! Simulates one seed: two nodes, three GPUs, and the faults that happen to them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use gpuledger_model::wire::Origin;
use gpuledger_model::wire::delivery::{Outcome, Receipt};

use super::aggregator::CommitFault;
use super::auditor::{Answer, Job, Journal, LedgerContents, Truth};
use super::exporter::Exporter;
use super::fault_rng::{Fault, FaultRng};
use super::host::{FAR_FUTURE_MS, Host};
use super::network::{InFlight, Network};
use super::{ROUNDS, START_MS, SeedResult, TICK_MS, TICKS_PER_ROUND};

const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;
const GPUS: usize = 3;

/// The nodes, exporters and network of one seed.
pub struct Fleet {
    seed: u64,
    folder: PathBuf,
    tick: i64,
    rng: FaultRng,
    journal: Journal,
    hosts: [Host; 2],
    exporters: Vec<Exporter>,
    network: Network,
}

/// Draws a sequence of jobs for each GPU.
fn jobs(rng: &mut FaultRng) -> Vec<Job> {
    let mut jobs = Vec::new();
    for gpu in 0..GPUS {
        let mut first = rng.within(0..3);
        while first < (ROUNDS + 1) * TICKS_PER_ROUND {
            let end = first + rng.within(1..20);
            jobs.push(Job { gpu, ticks: first..end, tenant: rng.index(2) });
            first = end + rng.within(0..3);
        }
    }
    jobs
}

impl Fleet {
    pub fn new(seed: u64, root: &Path) -> Fleet {
        let mut rng = FaultRng::new(seed);
        let cluster = format!("s{seed}");
        let other = if rng.inject(Fault::SharedName, 1, "") { "a" } else { "b" };
        let hosts = [("a", vec![(0, 0), (1, 1)]), (other, vec![(2, 0)])].map(|(node, gpus)| {
            let origin = Origin { cluster: cluster.clone(), node: node.into(), simulated: true };
            Host { origin, gpus, booted: 0, step_ms: 0, leap_ms: 0, was_far_future: false, lost_checkpoint: false }
        });
        let start_ms = START_MS - rng.within(0..TICK_MS);
        let jobs = jobs(&mut rng);
        let folder = root.join(&cluster);
        let journal = Journal::new(Truth { cluster, start_ms, tick_ms: TICK_MS, jobs });
        let mut fleet =
            Fleet { seed, folder, tick: 0, rng, journal, hosts, exporters: vec![], network: Network::default() };
        for host in 0..2 {
            fleet.add_exporter(host);
        }
        fleet
    }

    fn add_exporter(&mut self, host: usize) {
        let name = format!("e{}", self.exporters.len());
        let has_small_spool = self.rng.inject(Fault::SmallSpool, 1, &name);
        self.exporters.push(Exporter::new(name.clone(), host, self.folder.join(name), has_small_spool));
    }

    /// Samples and flushes for `ticks`. A fault-free run also starts every exporter, and ends with a flush.
    pub fn run_ticks(&mut self, ticks: Range<i64>, fault_free: bool) {
        self.rng.fault_free = fault_free;
        for tick in ticks.clone() {
            self.tick = tick;
            self.rng.log(format!("-- tick {tick}"));
            for host in 0..self.hosts.len() {
                self.inject_host_faults(host);
            }
            for exporter in 0..self.exporters.len() {
                self.inject_exporter_faults(exporter);
            }

            let Fleet { rng, journal, hosts, exporters, .. } = self;
            for host in hosts.iter().filter(|host| host.booted <= tick) {
                for &(gpu, _) in &host.gpus {
                    journal.powered(gpu, tick, host.booted, host.may_be_far_future());
                }
            }
            for exporter in exporters.iter_mut().filter(|exporter| hosts[exporter.host].booted <= tick) {
                let host = &hosts[exporter.host];
                if !exporter.is_running() && (fault_free || rng.one_in(2)) {
                    exporter.start(host, tick, rng, journal);
                }
                exporter.sample(host, tick, rng, journal);
                if rng.one_in(3) || (fault_free && tick + 1 == ticks.end) {
                    exporter.flush(host, tick, rng, journal);
                }
            }
        }
    }

    fn reboot(&mut self, host: usize) {
        // Every node must be up for the last round.
        self.hosts[host].booted = (self.tick + self.rng.within(1..3)).min(ROUNDS * TICKS_PER_ROUND);
        for exporter in self.exporters.iter_mut().filter(|exporter| exporter.host == host) {
            exporter.kill(&mut self.journal);
            exporter.lose_checkpoint();
            exporter.disk.cut_power(&mut self.rng);
        }
    }

    fn inject_host_faults(&mut self, index: usize) {
        let name = format!("host {index}");
        let crashed = self.exporters.iter().any(|exporter| exporter.host == index && !exporter.is_running());
        if self.rng.inject(Fault::Reboot, if crashed { 5 } else { 25 }, &name) {
            self.reboot(index);
        }
        if self.hosts[index].gpus.len() > 1 && self.rng.inject(Fault::MovedGpu, 20, &name) {
            let (gpu, _) = self.hosts[index].gpus.pop().unwrap();
            self.hosts[1 - index].gpus.push((gpu, 1));
            for host in 0..2 {
                self.reboot(host);
            }
            self.journal.dated_afresh = true;
        }
        if self.exporters.len() == 2 && self.rng.inject(Fault::SecondExporter, 20, &name) {
            self.add_exporter(index);
            self.journal.metered_twice = true;
        }
        self.inject_clock_faults(index, &name);
    }

    fn inject_clock_faults(&mut self, index: usize, name: &str) {
        let rng = &mut self.rng;
        let host = &mut self.hosts[index];
        let before = (host.step_ms, host.leap_ms);
        if rng.inject(Fault::StepForward, 15, name) {
            host.step_ms = rng.within(host.step_ms..HOUR_MS);
        }
        if rng.inject(Fault::StepBack, 15, name) {
            host.step_ms = rng.within(-HOUR_MS..host.step_ms + 1);
        }
        if rng.inject(Fault::Leap, if host.leap_ms == 0 { 20 } else { 5 }, name) {
            host.leap_ms = [0, 0, 0, -3 * DAY_MS, 3 * DAY_MS, FAR_FUTURE_MS][rng.index(6)];
        }
        if before != (host.step_ms, host.leap_ms) {
            rng.log(format!("its clock is off by {} days and {} ms", host.leap_ms / DAY_MS, host.step_ms));
            host.was_far_future |= host.leap_ms == FAR_FUTURE_MS;
            self.journal.stepped |= host.step_ms != 0;
            self.journal.leapt |= host.leap_ms != 0;
        }
    }

    fn inject_exporter_faults(&mut self, index: usize) {
        let Fleet { rng, journal, hosts, exporters, tick, .. } = self;
        let name = format!("e{index}");
        let exporter = &mut exporters[index];
        if rng.inject(Fault::Kill, 10, &name) {
            exporter.kill(journal);
        }
        if rng.inject(Fault::Partition, 12, &name) {
            exporter.cut_off_until = *tick + rng.within(3..25);
        }
        if rng.fault_free || rng.one_in(4) {
            exporter.disk.fill_after(None);
        }
        if rng.inject(Fault::FullDisk, 12, &name) {
            exporter.disk.fill_after(Some(rng.within(0..7)));
        }
        if rng.inject(Fault::WipedState, 30, &name) {
            exporter.kill(journal);
            for content in exporter.disk.wipe() {
                journal.destroyed(&content);
            }
            exporter.lose_checkpoint();
            journal.dated_afresh = true;
            hosts[exporter.host].lost_checkpoint = true;
        }
        for fault in [Fault::TornFile, Fault::CorruptFile] {
            if rng.should_inject(fault, 12)
                && let files @ [_, ..] = &exporter.disk.files()[..]
            {
                let path = &files[rng.index(files.len())];
                rng.record(fault, &format!("{name} {}", path.file_name().unwrap().display()));
                journal.destroyed(&exporter.disk.damage(path, fault == Fault::TornFile, rng));
                if path.ends_with("checkpoint") {
                    exporter.lose_checkpoint();
                    journal.dated_afresh = true;
                    hosts[exporter.host].lost_checkpoint = true;
                }
            }
        }
    }

    /// Has each exporter that can reach the aggregator send its next batch. Returns the batches that arrive.
    pub fn send(&mut self) -> Vec<InFlight> {
        let Fleet { rng, journal, exporters, tick, .. } = self;
        let mut offered = Vec::new();
        for (index, exporter) in exporters.iter_mut().enumerate() {
            let is_connected = rng.fault_free || exporter.cut_off_until <= *tick;
            if is_connected && let Some(batch) = exporter.next_batch(rng, journal) {
                offered.push((index, batch));
            }
        }
        self.network.carry(offered, rng)
    }

    /// Records a commit's receipts, and delivers those that get through. `committed` is empty if the commit was torn.
    pub fn handle_receipts(&mut self, committed: Vec<(InFlight, Receipt)>, commit_fault: Option<CommitFault>) {
        let Fleet { rng, journal, exporters, .. } = self;
        match commit_fault {
            Some(CommitFault::KilledAfterCommit) => rng.record(Fault::KilledAggregator, ""),
            Some(CommitFault::KilledInCommit(_)) => rng.record(Fault::TornCommit, ""),
            None => {}
        }
        for (InFlight { batch, sender, awaited }, receipt) in committed {
            let Receipt { outcome, high_water, detail, .. } = &receipt;
            let sequence = batch.name.sequence;
            let previous = batch.previous;
            let answer = match outcome {
                Outcome::Stored if detail.is_some() => Answer::Overlaps,
                Outcome::Stored | Outcome::Duplicate => Answer::Accepted,
                Outcome::Invalid => Answer::Invalid,
                Outcome::Conflict => Answer::Conflict,
            };
            let ticks = journal.answered(&batch.body, answer);
            rng.log(format!(
                "e{sender}'s {sequence} after {previous}, {ticks:?}: {outcome:?} to {high_water} {detail:?}"
            ));
            if awaited && commit_fault.is_none() {
                exporters[sender].settle(&batch, &receipt, rng, journal);
            }
        }
    }

    pub fn record_aggregator_clock(&mut self, error_ms: i64) {
        self.rng.record(Fault::AggregatorClock, &format!("is off by {} days", error_ms / DAY_MS));
    }

    pub fn record_backup(&mut self) {
        self.rng.log("the ledger is backed up".into());
        self.journal.backed_up();
    }

    pub fn record_restore(&mut self) {
        self.rng.record(Fault::RestoredBackup, "");
        self.journal.restored();
    }

    /// Stops the exporters, and takes this seed's cluster out of the ledger's contents.
    pub fn finish(mut self, contents: &mut BTreeMap<String, LedgerContents>) -> SeedResult {
        for exporter in &mut self.exporters {
            exporter.kill(&mut self.journal);
        }
        let contents = contents.remove(&self.journal.truth.cluster).unwrap_or_default();
        let Fleet { seed, rng, journal, .. } = self;
        SeedResult { seed, events: rng.events, injected: rng.injected.into_iter().collect(), journal, contents }
    }
}
