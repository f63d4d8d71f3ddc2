//! An exporter's meter and spool, called as its threads call them.

use std::path::PathBuf;
use std::time::Duration;

use gpuledger_exporter::delivery::spool::Spool;
use gpuledger_model::config;
use gpuledger_model::usage::span::SpanSet;
use gpuledger_model::wire::delivery::{Parcel, Receipt};
use gpuledger_node::meter::Meter;

use super::TICK_MS;
use super::auditor::{Journal, Watch};
use super::dice::{Dice, Fault};
use super::disk::Disk;
use super::host::Host;

struct Process {
    spool: Spool,
    meter: Meter,
    spans: SpanSet,
}

pub struct Exporter {
    pub name: String,
    pub host: usize,
    pub disk: Disk,
    /// The tick until which it cannot reach the aggregator.
    pub cut_off_until: i64,
    small: bool,
    process: Option<Process>,
    watch: Watch,
}

impl Exporter {
    pub fn new(name: String, host: usize, state_dir: PathBuf, small: bool) -> Exporter {
        let (disk, watch) = (Disk::new(state_dir), Watch::default());
        Exporter { name, host, disk, cut_off_until: 0, small, process: None, watch }
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn kill(&mut self, journal: &mut Journal) {
        if let Some(process) = self.process.take() {
            journal.admitted_lost_part_ms += process.spool.status().losses.lost_part_ms as i64;
        }
        self.watch.stop();
    }

    /// Kills it if `work` is stopped between two writes.
    fn on_disk<T>(
        &mut self,
        dice: &mut Dice,
        journal: &mut Journal,
        work: impl FnOnce(&mut Option<Process>) -> T,
    ) -> Option<T> {
        let most = if dice.one_in(4) { 30 } else { 10 };
        let crash_after = dice.may_strike(Fault::CrashBetweenWrites, 5).then(|| dice.within(0..most));
        let result = self.disk.run(crash_after, || work(&mut self.process));
        let removed = self.disk.take_removed_sent();
        if self.small || self.disk.is_filling() {
            removed.iter().for_each(|content| journal.evicted(content));
        }
        if let (None, Some(changes)) = (&result, crash_after) {
            dice.note(Fault::CrashBetweenWrites, &format!("{} after {changes} changes", self.name));
            self.kill(journal);
        }
        result
    }

    pub fn start(&mut self, host: &Host, tick: i64, dice: &mut Dice, journal: &mut Journal) {
        let settings = config::Meter { interval: Duration::from_millis(TICK_MS as u64), ..Default::default() };
        let limits = config::Spool { max_size: if self.small { 64 << 10 } else { 256 << 20 }, ..Default::default() };
        let (now, state_dir) = (host.now(&journal.truth, tick), self.disk.state_dir.clone());
        dice.tell(format!("{} starts", self.name));
        let started = self.on_disk(dice, journal, |process| {
            let mut meter = Meter::new(settings, Some(host.booted.to_string()), now);
            let mut spool = Spool::open(&state_dir, limits)?;
            spool.load_checkpoint().map(|saved| {
                if let Some((checkpoint, spooled)) = saved {
                    meter.resume(checkpoint, &spooled, now);
                }
                *process = Some(Process { spool, meter, spans: SpanSet::default() });
            })
        });
        if let Some(Err(error)) = started {
            assert!(self.disk.is_filling(), "{} cannot start: {error}", self.name);
        }
    }

    pub fn sample(&mut self, host: &Host, tick: i64, dice: &mut Dice, journal: &mut Journal) {
        let now = host.now(&journal.truth, tick);
        let moved = self.process.as_mut().and_then(|own| own.meter.timeline().after_large_step(now));
        if moved.is_some() {
            self.flush(host, tick, dice, journal);
        }
        let Some(Process { meter, spans, .. }) = &mut self.process else { return };
        moved.into_iter().for_each(|moved| meter.set_timeline(moved));
        for &(gpu, _) in &host.gpus {
            spans.extend(meter.observe(&host.read(&journal.truth, gpu, tick)));
            self.watch.read(gpu, tick);
        }
    }

    pub fn flush(&mut self, host: &Host, tick: i64, dice: &mut Dice, journal: &mut Journal) {
        if !self.is_running() {
            return;
        }
        let now = host.now(&journal.truth, tick);
        self.watch.begin_flush();
        let flushed = self.on_disk(dice, journal, |process| {
            let Process { spool, meter, spans } = process.as_mut().unwrap();
            let (mut own, report) = (spans.take(), host.report(meter.timeline().time(now.uptime_ms)));
            let result = spool.flush(&host.origin, &mut own, Some(report), meter.checkpoint());
            spans.extend(own);
            (result, spans.spans().is_empty())
        });
        let Some((result, written)) = flushed else { return };
        assert!(result.is_ok() || self.disk.is_filling(), "{} cannot flush: {result:?}", self.name);
        dice.tell(format!("{} flushes: written {written}, with the checkpoint {}", self.name, result.is_ok()));
        if written {
            self.watch.end_flush(result.is_ok(), journal);
        }
    }

    /// What it knew of the time before is gone, or of no more use.
    pub fn lose_checkpoint(&mut self) {
        self.watch.forget();
    }

    pub fn next_parcel(&mut self, dice: &mut Dice, journal: &mut Journal) -> Option<Parcel> {
        // After an error the pusher tries again.
        let mut attempts = (0..3).map_while(|_| {
            self.process.as_ref()?;
            self.on_disk(dice, journal, |process| process.as_mut().unwrap().spool.next_parcel())
        });
        attempts.find_map(Result::ok)?
    }

    pub fn settle(&mut self, parcel: &Parcel, receipt: &Receipt, dice: &mut Dice, journal: &mut Journal) {
        if let Some(Err(error)) = self.on_disk(dice, journal, |own| own.as_mut().unwrap().spool.settle(parcel, receipt))
        {
            assert!(self.disk.is_filling(), "{} cannot take a receipt: {error}", self.name);
        }
    }
}
