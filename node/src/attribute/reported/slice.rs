//! The clients of one slice, and the intervals that wait for their reports.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::{Measure, Owner};
use gpuledger_model::workload::Workload;

use super::client::Client;
use super::inflation::{Baselines, Comparison, lead_us};
use super::rebalance::RecentUse;
use super::split::{Presence, scale, split};
use super::{HeldUse, SettledUse};
use crate::attribute::Share;
use crate::attribute::inventory::DeviceState;
use crate::input::launches::LaunchReport;
use crate::input::reading::ProcessId;

/// A weight is the mean over this long, like one from the driver's samples. Settled ticks are kept as long, to tell
/// whether a long kernel ran alone.
const RECENT_US: i64 = 5_000_000;
/// Work has run alone only if the neighbours had been at rest for this long before it, since ticks can miss their work.
const CALM_US: i64 = 100_000;

/// The time that one reading has booked on the slice.
struct Interval {
    dates: Range<Timestamp>,
    uptimes_us: Range<i64>,
    slice_weight: Parts,
    /// The slice's busy time by the driver, in parts × milliseconds.
    busy: Option<u64>,
    /// The shares that have a process.
    running: Vec<Share>,
}

/// One workload's settled interval, as far as its weight needs it.
struct Recent {
    owner: Arc<Owner>,
    uptimes_us: Range<i64>,
    outstanding: f64,
    paced: f64,
    comparison: Comparison,
}

/// What the shims on one slice have reported.
#[derive(Default)]
pub(super) struct SliceActivity {
    clients: BTreeMap<ProcessId, Client>,
    baselines: BTreeMap<ProcessId, Baselines>,
    waiting: VecDeque<Interval>,
    recent: VecDeque<Recent>,
}

impl SliceActivity {
    pub fn has_clients(&self) -> bool {
        !self.clients.is_empty()
    }

    pub fn add_report(&mut self, owner: &Arc<Owner>, report: &LaunchReport, gap_ms: i64) {
        let client = self.clients.entry(report.process).or_insert_with(|| Client::new(owner.clone()));
        client.owner = owner.clone();
        client.add_report(report, gap_ms);
    }

    /// Adds the time that the latest reading of `device` has booked on the slice.
    pub fn add_interval(&mut self, dates: Range<Timestamp>, device: &DeviceState, slice_id: &str) {
        let shares: Vec<&Share> = device.shares.iter().filter(|share| *share.slice.id == *slice_id).collect();
        let Some(first) = shares.first() else { return };
        let length_ms = dates.end - dates.start;
        let busy_parts: Option<u64> = shares.iter().map(|share| share.activity.amount(Measure::Active)).sum();
        self.waiting.push_back(Interval {
            dates,
            uptimes_us: (device.read_at_ms - length_ms) * 1_000..device.read_at_ms * 1_000,
            slice_weight: first.slice.weight,
            busy: busy_parts.map(|parts| parts * length_ms as u64),
            running: shares.iter().copied().filter(|share| !share.processes.is_empty()).cloned().collect(),
        });
    }

    /// An interval waits for at most `gap_ms`, and a client that has fallen silent is forgotten after twice that.
    pub fn settle(&mut self, gpu: &GpuUuid, now_ms: i64, gap_ms: i64) -> Vec<SettledUse> {
        let mut settled = Vec::new();
        while let Some(interval) = self.waiting.pop_front_if(|interval| {
            let until_us = interval.uptimes_us.end;
            until_us <= (now_ms - gap_ms) * 1_000 || self.clients.values().all(|client| client.has_reached(until_us))
        }) {
            settled.extend(self.settle_interval(gpu, &interval));
            let forgotten_us = interval.uptimes_us.end - RECENT_US;
            self.recent.retain(|recent| recent.uptimes_us.end > forgotten_us);
            for client in self.clients.values_mut() {
                client.forget_until(forgotten_us);
            }
        }
        self.clients.retain(|_, client| client.reported_ms >= now_ms - 2 * gap_ms);
        self.baselines.retain(|process, _| self.clients.contains_key(process));
        settled
    }

    fn settle_interval(&mut self, gpu: &GpuUuid, interval: &Interval) -> Vec<SettledUse> {
        let during = &interval.uptimes_us;
        let mut workloads: Vec<(Arc<Owner>, Vec<ProcessId>)> = Vec::new();
        for (&process, client) in self.clients.iter().filter(|(_, client)| client.covers(during)) {
            match workloads.iter_mut().find(|(owner, _)| owner.workload.is_same(&client.owner.workload)) {
                Some((_, processes)) => processes.push(process),
                None => workloads.push((client.owner.clone(), vec![process])),
            }
        }
        let is_covered = |process: &ProcessId| workloads.iter().any(|(_, processes)| processes.contains(process));
        let (reporting, silent): (Vec<&Share>, Vec<&Share>) =
            interval.running.iter().partition(|share| share.processes.iter().all(is_covered));

        let presences = self.presences(&workloads, during);
        let busy = scale(&presences, interval.slice_weight, interval.busy, silent.is_empty());
        let mut settled = Vec::new();
        for (((owner, processes), presence), busy) in workloads.iter().zip(presences).zip(busy) {
            let is_own =
                |share: &&&Share| share.holder.owner().is_some_and(|holder| holder.workload.is_same(&owner.workload));
            let held = reporting.iter().find(is_own).map(|share| self.held_use(interval, share, processes, presence));
            if let Some(&HeldUse { outstanding, paced, .. }) = held.as_ref() {
                let comparison = self.compare(processes, during, silent.is_empty());
                let uptimes_us = during.clone();
                self.recent.push_back(Recent { owner: owner.clone(), uptimes_us, outstanding, paced, comparison });
            }
            settled.push(SettledUse { gpu: gpu.clone(), owner: owner.clone(), busy, held });
        }
        settled
    }

    fn presences(&self, workloads: &[(Arc<Owner>, Vec<ProcessId>)], during: &Range<i64>) -> Vec<Presence> {
        let mut presences = vec![Presence::default(); workloads.len()];
        let mut ranges = Vec::new();
        for (index, (_, processes)) in workloads.iter().enumerate() {
            for client in processes.iter().map(|process| &self.clients[process]) {
                ranges.extend(client.outstanding(during).map(|range| (index, range)));
                let launches = client.ending_in(during).map(|stretch| u64::from(stretch.tick.launches));
                presences[index].launches += launches.sum::<u64>();
            }
        }
        split(ranges.into_iter(), &mut presences);
        presences
    }

    fn held_use(&self, interval: &Interval, share: &Share, processes: &[ProcessId], presence: Presence) -> HeldUse {
        let during = &interval.uptimes_us;
        let length_us = during.end - during.start;
        let clients = || processes.iter().map(|process| &self.clients[process]);
        // A tenant's processes are held together. Work that runs on into a hold is use of the device all the same.
        let held_us = clients().map(|client| client.held_us(during)).max().unwrap_or(0);
        let paced_us = held_us.min(length_us - presence.outstanding_us);
        let tried_us = clients().map(|client| client.tried_us(during.end)).max().unwrap_or(during.end);
        HeldUse {
            dates: interval.dates.clone(),
            from_ms: during.start / 1_000,
            parts: share.parts,
            processes: share.processes.clone(),
            outstanding: presence.outstanding_us as f64 / length_us as f64,
            paced: paced_us as f64 / length_us as f64,
            first_launch_ms: clients().filter_map(|client| client.first_launch_ms).min(),
            quiet_ms: (during.end - tried_us) / 1_000,
        }
    }

    /// Compares the work of one workload's processes with their baselines. Beside a process that does not report,
    /// nothing is known to have run alone.
    fn compare(&mut self, processes: &[ProcessId], during: &Range<i64>, is_complete: bool) -> Comparison {
        let neighbours: Vec<&Client> =
            self.clients.iter().filter(|(process, _)| !processes.contains(process)).map(|(_, client)| client).collect();
        let mut comparison = Comparison::default();
        for process in processes {
            let baselines = self.baselines.entry(*process).or_default();
            let timed = self.clients[process].ending_in(during).filter(|stretch| lead_us(&stretch.tick) > 0);
            for stretch in timed {
                let ran_us = stretch.from_us - lead_us(&stretch.tick) - CALM_US..stretch.tick.at_us;
                let was_alone = is_complete && !neighbours.iter().any(|neighbour| neighbour.may_have_run(&ran_us));
                comparison.add(baselines.compare(&stretch.tick, was_alone));
            }
        }
        comparison
    }

    /// Returns a workload's mean use in the last few seconds, if all of `processes` have reported since `since_ms`.
    pub fn recent_use(
        &self,
        workload: &Workload,
        processes: &[ProcessId],
        since_ms: i64,
        inflation: Option<f64>,
    ) -> Option<RecentUse> {
        let is_reporting = |process| self.clients.get(process).is_some_and(|client| client.reported_ms >= since_ms);
        if processes.is_empty() || !processes.iter().all(is_reporting) {
            return None;
        }

        let mut length_us = 0.0;
        let mut outstanding_us = 0.0;
        let mut paced_us = 0.0;
        let mut comparison = Comparison::default();
        for recent in self.recent.iter().filter(|recent| recent.owner.workload.is_same(workload)) {
            let recent_us = (recent.uptimes_us.end - recent.uptimes_us.start) as f64;
            length_us += recent_us;
            outstanding_us += recent.outstanding * recent_us;
            paced_us += recent.paced * recent_us;
            comparison.add(recent.comparison);
        }
        // The detectors take some windows to notice a neighbour, and timings miss the waits between kernels. Both err
        // on the low side, and work is never faster for being shared.
        let inflation = inflation.into_iter().chain(comparison.inflation()).fold(1.0, f64::max);
        (length_us > 0.0)
            .then(|| RecentUse { work: outstanding_us / length_us / inflation, paced: paced_us / length_us })
    }
}
