//! Drives an exporter's meter and spool in the same way as its threads do.

use std::path::PathBuf;
use std::time::Duration;

use gpuledger_exporter::delivery::spool::Spool;
use gpuledger_model::config;
use gpuledger_model::usage::span::SpanSet;
use gpuledger_model::wire::delivery::{EncodedBatch, Receipt};
use gpuledger_node::meter::Meter;

use super::TICK_MS;
use super::auditor::{FlushTracker, Journal};
use super::disk::Disk;
use super::fault_rng::{Fault, FaultRng};
use super::host::Host;

/// The state that an exporter loses when it is killed.
struct Process {
    spool: Spool,
    meter: Meter,
    spans: SpanSet,
}

/// A simulated exporter, which may be running or stopped.
pub struct Exporter {
    pub name: String,
    pub host: usize,
    pub disk: Disk,
    /// The tick until which it cannot reach the aggregator.
    pub cut_off_until: i64,
    has_small_spool: bool,
    process: Option<Process>,
    flush_tracker: FlushTracker,
}

impl Exporter {
    pub fn new(name: String, host: usize, state_dir: PathBuf, has_small_spool: bool) -> Exporter {
        let disk = Disk::new(state_dir);
        let flush_tracker = FlushTracker::default();
        Exporter { name, host, disk, cut_off_until: 0, has_small_spool, process: None, flush_tracker }
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn kill(&mut self, journal: &mut Journal) {
        if let Some(process) = self.process.take() {
            journal.reported_lost_part_ms += process.spool.status().losses.lost_part_ms as i64;
        }
        self.flush_tracker.stop();
    }

    /// Runs `work` on the exporter's disk, and kills the exporter if it crashes between two writes.
    fn on_disk<T>(
        &mut self,
        rng: &mut FaultRng,
        journal: &mut Journal,
        work: impl FnOnce(&mut Option<Process>) -> T,
    ) -> Option<T> {
        let max_changes = if rng.one_in(4) { 30 } else { 10 };
        let crash_after = rng.should_inject(Fault::CrashBetweenWrites, 5).then(|| rng.within(0..max_changes));
        let result = self.disk.run(crash_after, || work(&mut self.process));
        let removed = self.disk.take_removed_sent();
        if self.has_small_spool || self.disk.is_filling() {
            for content in &removed {
                journal.evicted(content);
            }
        }
        if let (None, Some(changes)) = (&result, crash_after) {
            rng.record(Fault::CrashBetweenWrites, &format!("{} after {changes} changes", self.name));
            self.kill(journal);
        }
        result
    }

    pub fn start(&mut self, host: &Host, tick: i64, rng: &mut FaultRng, journal: &mut Journal) {
        let settings = config::Meter { interval: Duration::from_millis(TICK_MS as u64), ..Default::default() };
        let limits =
            config::Spool { max_size: if self.has_small_spool { 64 << 10 } else { 256 << 20 }, ..Default::default() };
        let now = host.now(&journal.truth, tick);
        let state_dir = self.disk.state_dir.clone();
        rng.log(format!("{} starts", self.name));
        let started = self.on_disk(rng, journal, |process| {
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

    pub fn sample(&mut self, host: &Host, tick: i64, rng: &mut FaultRng, journal: &mut Journal) {
        let now = host.now(&journal.truth, tick);
        let moved = self.process.as_mut().and_then(|process| process.meter.timeline().after_large_step(now));
        if moved.is_some() {
            self.flush(host, tick, rng, journal);
        }
        let Some(Process { meter, spans, .. }) = &mut self.process else { return };
        if let Some(moved) = moved {
            meter.set_timeline(moved);
        }
        for &(gpu, _) in &host.gpus {
            spans.extend(meter.observe(&host.read(&journal.truth, gpu, tick)));
            self.flush_tracker.read(gpu, tick);
        }
    }

    pub fn flush(&mut self, host: &Host, tick: i64, rng: &mut FaultRng, journal: &mut Journal) {
        if !self.is_running() {
            return;
        }
        let now = host.now(&journal.truth, tick);
        self.flush_tracker.begin_flush();
        let flushed = self.on_disk(rng, journal, |process| {
            let Process { spool, meter, spans } = process.as_mut().unwrap();
            let mut pending = spans.take();
            let report = host.report(meter.timeline().time(now.uptime_ms));
            let result = spool.flush(&host.origin, &mut pending, Some(report), meter.checkpoint());
            spans.extend(pending);
            (result, spans.spans().is_empty())
        });
        let Some((result, written)) = flushed else { return };
        assert!(result.is_ok() || self.disk.is_filling(), "{} cannot flush: {result:?}", self.name);
        rng.log(format!("{} flushes: written {written}, with the checkpoint {}", self.name, result.is_ok()));
        if written {
            self.flush_tracker.end_flush(result.is_ok(), journal);
        }
    }

    /// Records that the checkpoint is gone, or is of no more use.
    pub fn lose_checkpoint(&mut self) {
        self.flush_tracker.forget_checkpoint();
    }

    /// Returns the next batch to send. Like the real pusher, it tries again after an error.
    pub fn next_batch(&mut self, rng: &mut FaultRng, journal: &mut Journal) -> Option<EncodedBatch> {
        for _ in 0..3 {
            if !self.is_running() {
                break;
            }
            if let Ok(batch) = self.on_disk(rng, journal, |process| process.as_mut().unwrap().spool.next_batch())? {
                return batch;
            }
        }
        None
    }

    /// Hands the aggregator's receipt for `batch` to the spool.
    pub fn settle(&mut self, batch: &EncodedBatch, receipt: &Receipt, rng: &mut FaultRng, journal: &mut Journal) {
        let settled =
            self.on_disk(rng, journal, |process| process.as_mut().unwrap().spool.accept_receipt(batch, receipt));
        if let Some(Err(error)) = settled {
            assert!(self.disk.is_filling(), "{} cannot take a receipt: {error}", self.name);
        }
    }
}
