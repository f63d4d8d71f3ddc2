//! One seed: two nodes, three GPUs, and what goes wrong with them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use gpuledger_model::wire::Origin;
use gpuledger_model::wire::delivery::{Outcome, Receipt};

use super::auditor::{Answer, Books, Job, Journal, Truth};
use super::dice::{Dice, Fault};
use super::exporter::Exporter;
use super::host::{ABSURD_MS, Host};
use super::ledger::Mishap;
use super::network::{InFlight, Network};
use super::{Finished, ROUNDS, START_MS, TICK_MS, TICKS_A_ROUND};

const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;
const GPUS: usize = 3;

pub struct Fleet {
    seed: u64,
    folder: PathBuf,
    tick: i64,
    dice: Dice,
    journal: Journal,
    hosts: [Host; 2],
    exporters: Vec<Exporter>,
    network: Network,
}

fn jobs(dice: &mut Dice) -> Vec<Job> {
    let mut jobs = Vec::new();
    for gpu in 0..GPUS {
        let mut first = dice.within(0..3);
        while first < (ROUNDS + 1) * TICKS_A_ROUND {
            let end = first + dice.within(1..20);
            jobs.push(Job { gpu, ticks: first..end, tenant: dice.index(2) });
            first = end + dice.within(0..3);
        }
    }
    jobs
}

impl Fleet {
    pub fn new(seed: u64, root: &Path) -> Fleet {
        let (mut dice, cluster) = (Dice::new(seed), format!("s{seed}"));
        let other = if dice.strikes(Fault::SharedName, 1, "") { "a" } else { "b" };
        let hosts = [("a", vec![(0, 0), (1, 1)]), (other, vec![(2, 0)])].map(|(node, gpus)| {
            let origin = Origin { cluster: cluster.clone(), node: node.into(), simulated: true };
            Host { origin, gpus, booted: 0, step_ms: 0, leap_ms: 0, was_absurd: false, forgot: false }
        });
        let (start_ms, jobs) = (START_MS - dice.within(0..TICK_MS), jobs(&mut dice));
        let (folder, journal) =
            (root.join(&cluster), Journal::new(Truth { cluster, start_ms, tick_ms: TICK_MS, jobs }));
        let mut fleet =
            Fleet { seed, folder, tick: 0, dice, journal, hosts, exporters: vec![], network: Network::default() };
        (0..2).for_each(|host| fleet.add_exporter(host));
        fleet
    }

    fn add_exporter(&mut self, host: usize) {
        let name = format!("e{}", self.exporters.len());
        let small = self.dice.strikes(Fault::SmallSpool, 1, &name);
        self.exporters.push(Exporter::new(name.clone(), host, self.folder.join(name), small));
    }

    pub fn play(&mut self, ticks: Range<i64>, calm: bool) {
        self.dice.calm = calm;
        for tick in ticks.clone() {
            self.tick = tick;
            self.dice.tell(format!("-- tick {tick}"));
            (0..self.hosts.len()).for_each(|host| self.upset_host(host));
            (0..self.exporters.len()).for_each(|exporter| self.upset_exporter(exporter));
            let Fleet { dice, journal, hosts, exporters, .. } = self;
            for host in hosts.iter().filter(|host| host.booted <= tick) {
                host.gpus.iter().for_each(|own| journal.powered(own.0, tick, host.booted, host.may_be_absurd()));
            }
            for exporter in exporters.iter_mut().filter(|own| hosts[own.host].booted <= tick) {
                let host = &hosts[exporter.host];
                if !exporter.is_running() && (calm || dice.one_in(2)) {
                    exporter.start(host, tick, dice, journal);
                }
                exporter.sample(host, tick, dice, journal);
                if dice.one_in(3) || (calm && tick + 1 == ticks.end) {
                    exporter.flush(host, tick, dice, journal);
                }
            }
        }
    }

    fn reboot(&mut self, host: usize) {
        // All are up for the last round.
        self.hosts[host].booted = (self.tick + self.dice.within(1..3)).min(ROUNDS * TICKS_A_ROUND);
        for exporter in self.exporters.iter_mut().filter(|own| own.host == host) {
            exporter.kill(&mut self.journal);
            exporter.lose_checkpoint();
            exporter.disk.cut_power(&mut self.dice);
        }
    }

    fn upset_host(&mut self, index: usize) {
        let name = format!("host {index}");
        let crashed = self.exporters.iter().any(|own| own.host == index && !own.is_running());
        if self.dice.strikes(Fault::Reboot, if crashed { 5 } else { 25 }, &name) {
            self.reboot(index);
        }
        if self.hosts[index].gpus.len() > 1 && self.dice.strikes(Fault::MovedGpu, 20, &name) {
            let (gpu, _) = self.hosts[index].gpus.pop().unwrap();
            self.hosts[1 - index].gpus.push((gpu, 1));
            (0..2).for_each(|host| self.reboot(host));
            self.journal.dated_afresh = true;
        }
        if self.exporters.len() == 2 && self.dice.strikes(Fault::SecondExporter, 20, &name) {
            self.add_exporter(index);
            self.journal.metered_twice = true;
        }
        let (dice, host) = (&mut self.dice, &mut self.hosts[index]);
        let before = (host.step_ms, host.leap_ms);
        if dice.strikes(Fault::StepForward, 15, &name) {
            host.step_ms = dice.within(host.step_ms..HOUR_MS);
        }
        if dice.strikes(Fault::StepBack, 15, &name) {
            host.step_ms = dice.within(-HOUR_MS..host.step_ms + 1);
        }
        if dice.strikes(Fault::Leap, if host.leap_ms == 0 { 20 } else { 5 }, &name) {
            host.leap_ms = [0, 0, 0, -3 * DAY_MS, 3 * DAY_MS, ABSURD_MS][dice.index(6)];
        }
        if before != (host.step_ms, host.leap_ms) {
            dice.tell(format!("its clock is off by {} days and {} ms", host.leap_ms / DAY_MS, host.step_ms));
            host.was_absurd |= host.leap_ms == ABSURD_MS;
            self.journal.stepped |= host.step_ms != 0;
            self.journal.leapt |= host.leap_ms != 0;
        }
    }

    fn upset_exporter(&mut self, index: usize) {
        let Fleet { dice, journal, hosts, exporters, tick, .. } = self;
        let (name, exporter) = (format!("e{index}"), &mut exporters[index]);
        if dice.strikes(Fault::Kill, 10, &name) {
            exporter.kill(journal);
        }
        if dice.strikes(Fault::Partition, 12, &name) {
            exporter.cut_off_until = *tick + dice.within(3..25);
        }
        if dice.calm || dice.one_in(4) {
            exporter.disk.fill_after(None);
        }
        if dice.strikes(Fault::FullDisk, 12, &name) {
            exporter.disk.fill_after(Some(dice.within(0..7)));
        }
        if dice.strikes(Fault::WipedState, 30, &name) {
            exporter.kill(journal);
            exporter.disk.wipe().iter().for_each(|content| journal.destroyed(content));
            exporter.lose_checkpoint();
            (journal.dated_afresh, hosts[exporter.host].forgot) = (true, true);
        }
        for fault in [Fault::TornFile, Fault::CorruptFile] {
            if dice.may_strike(fault, 12)
                && let files @ [_, ..] = &exporter.disk.files()[..]
            {
                let path = &files[dice.index(files.len())];
                dice.note(fault, &format!("{name} {}", path.file_name().unwrap().display()));
                journal.destroyed(&exporter.disk.damage(path, fault == Fault::TornFile, dice));
                if path.ends_with("checkpoint") {
                    exporter.lose_checkpoint();
                    (journal.dated_afresh, hosts[exporter.host].forgot) = (true, true);
                }
            }
        }
    }

    pub fn send(&mut self) -> Vec<InFlight> {
        let Fleet { dice, journal, exporters, tick, .. } = self;
        let offer = |(index, exporter): (usize, &mut Exporter)| {
            (dice.calm || exporter.cut_off_until <= *tick).then_some(())?;
            Some((index, exporter.next_parcel(dice, journal)?))
        };
        let offered = exporters.iter_mut().enumerate().filter_map(offer).collect();
        self.network.carry(offered, dice)
    }

    /// `committed` is empty if the commit was torn.
    pub fn hear(&mut self, committed: Vec<(InFlight, Receipt)>, mishap: Option<Mishap>) {
        let Fleet { dice, journal, exporters, .. } = self;
        match mishap {
            Some(Mishap::KilledAfterCommit) => dice.note(Fault::KilledAggregator, ""),
            Some(Mishap::KilledInCommit(_)) => dice.note(Fault::TornCommit, ""),
            None => {}
        }
        for (InFlight { parcel, sender, awaited }, receipt) in committed {
            let Receipt { outcome, high_water, detail, .. } = &receipt;
            let (sequence, previous) = (parcel.name.sequence, parcel.previous);
            let answer = match outcome {
                Outcome::Stored if detail.is_some() => Answer::Overlaps,
                Outcome::Stored | Outcome::Duplicate => Answer::Taken,
                Outcome::Invalid => Answer::Invalid,
                Outcome::Conflict => Answer::Again,
            };
            let ticks = journal.answered(&parcel.body, answer);
            dice.tell(format!(
                "e{sender}'s {sequence} after {previous}, {ticks:?}: {outcome:?} to {high_water} {detail:?}"
            ));
            if awaited && mishap.is_none() {
                exporters[sender].settle(&parcel, &receipt, dice, journal);
            }
        }
    }

    pub fn note_ledger_clock(&mut self, error_ms: i64) {
        self.dice.note(Fault::AggregatorClock, &format!("is off by {} days", error_ms / DAY_MS));
    }

    pub fn note_backup(&mut self) {
        self.dice.tell("the ledger is backed up".into());
        self.journal.backed_up();
    }

    pub fn note_restore(&mut self) {
        self.dice.note(Fault::RestoredBackup, "");
        self.journal.restored();
    }

    pub fn finish(mut self, books: &mut BTreeMap<String, Books>) -> Finished {
        self.exporters.iter_mut().for_each(|exporter| exporter.kill(&mut self.journal));
        let books = books.remove(&self.journal.truth.cluster).unwrap_or_default();
        let Fleet { seed, dice, journal, .. } = self;
        Finished { seed, story: dice.story, struck: dice.struck.into_iter().collect(), journal, books }
    }
}
