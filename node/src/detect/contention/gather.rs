//! Sums one device's readings into a [`Window`].

use std::collections::HashMap;
use std::ops::Range;

use gpuledger_model::finding::contention::Seat;
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::{Basis, Holder, Measure};

use super::resource::{nvlink_achievable, pcie_achievable};
use super::window::{Counters, Resident, Window};
use crate::attribute::Share;
use crate::input::host::HostUse;
use crate::input::reading::{Layout, ProcessId, Reading};
use crate::input::telemetry::Sensor;

/// Bits of [`crate::input::telemetry::CLOCK_EVENTS`].
const POWER_EVENTS: u64 = 1 << 2 | 1 << 7;
const THERMAL_EVENTS: u64 = 1 << 5 | 1 << 6;
/// More than this of what a link can carry is a wrong reading.
const MOST_LINK_USE: f64 = 1.5;
/// The means of a window are over at most this many of its readings, the last.
const MOST_READINGS: usize = 64;
/// Of one workload, whose CPU time is looked at.
const MOST_PROCESSES: usize = 2;

struct Sums {
    /// As the last reading had it.
    resident: Resident,
    processes: Vec<ProcessId>,
    activity: (f64, u32),
    seen: bool,
}

#[derive(Default)]
pub(super) struct Gatherer {
    residents: Vec<Sums>,
    /// By GPU instance.
    counters: Vec<(Option<u32>, Vec<Counters>)>,
    /// At the last window's end.
    host: HashMap<ProcessId, HostUse>,
}

fn board(reading: &Reading) -> Counters {
    let (telemetry, model) = (&reading.telemetry, &reading.device.model);
    let get = |sensor| telemetry.board.get(&sensor).copied();
    let used = |a, b, most: Option<f64>| {
        Some(get(a).into_iter().chain(get(b)).reduce(f64::max)? / most?).filter(|&own| own < MOST_LINK_USE)
    };
    let pcie = get(Sensor::PcieGeneration)
        .zip(get(Sensor::PcieWidth))
        .and_then(|(generation, width)| pcie_achievable(generation, width));
    let nvlink = nvlink_achievable(model, telemetry.links.values().filter(|&&up| up).count());
    let event = |bits| get(Sensor::ClockEvents).map(|mask| f64::from(mask as u64 & bits != 0));
    Counters {
        pcie: used(Sensor::PcieTransmit, Sensor::PcieReceive, pcie),
        nvlink: used(Sensor::NvlinkTransmit, Sensor::NvlinkReceive, nvlink),
        power: get(Sensor::Power)
            .zip(get(Sensor::PowerLimit).filter(|&limit| limit > 0.0))
            .map(|(watts, limit)| watts / limit),
        clock_mhz: get(Sensor::SmClock).map(|hertz| hertz / 1e6),
        power_capped: event(POWER_EVENTS),
        overheated: event(THERMAL_EVENTS),
        ..Counters::default()
    }
}

impl Gatherer {
    pub fn add(&mut self, reading: &Reading, shares: &[Share]) {
        self.residents.iter_mut().for_each(|own| own.seen = false);
        let Some(layout) = reading.board.as_ref().map(|board| &board.layout) else { return };
        let board = board(reading);
        let slices = match layout {
            Layout::Whole { memory, activity, .. } => vec![(None, memory, activity)],
            Layout::Mig { instances, .. } => {
                instances.iter().map(|own| (Some(own.id), &own.memory, &own.activity)).collect()
            }
        };
        for (instance, memory, activity) in slices {
            let sensors = instance.map_or(Some(&reading.telemetry.board), |id| reading.telemetry.instances.get(&id));
            let free = sensors.and_then(|own| own.get(&Sensor::MemoryFree).copied());
            let counters = Counters {
                busy: activity.busy,
                sm: activity.sm,
                dram: activity.dram,
                free_bytes: free.or(memory.map(|own| own.total_bytes.saturating_sub(own.used_bytes) as f64)),
                capacity_bytes: memory.map(|own| own.total_bytes as f64),
                ..board
            };
            match self.counters.iter_mut().find(|own| own.0 == instance) {
                Some((_, all)) => {
                    all.drain(..all.len().saturating_sub(MOST_READINGS - 1));
                    all.push(counters);
                }
                None => self.counters.push((instance, vec![counters])),
            }
        }
        let mut next = 0;
        for share in shares {
            let (Holder::Workload(owner, sharing), Some(&process)) = (&share.holder, share.processes.first()) else {
                continue;
            };
            let active = share.activity[Measure::Active].filter(|own| own.basis != Basis::Estimated);
            let resident = Resident {
                owner: owner.clone(),
                seat: Seat { model: reading.device.model.clone(), slice: share.slice.clone(), sharing: *sharing },
                gpu_instance: share.instance_ids().map(|ids| ids.0),
                process,
                held: share.parts.0 as f64 / Parts::DEVICE.0 as f64,
                memory_bytes: share.memory_bytes.map(|bytes| bytes as f64),
                activity: active.map(|own| own.amount as f64 / share.slice.weight.0.max(1) as f64),
                cpu: None,
                counters: Counters::default(),
                pace: None,
                targets: Default::default(),
            };
            // They mostly come in the order of the last reading.
            let known =
                (next..self.residents.len()).chain(0..next).find(|&at| self.residents[at].resident.is(&resident));
            let at = known.unwrap_or_else(|| {
                self.residents.push(Sums {
                    resident: resident.clone(),
                    processes: Vec::new(),
                    activity: (0.0, 0),
                    seen: true,
                });
                self.residents.len() - 1
            });
            let sums = &mut self.residents[at];
            sums.activity = resident.activity.map_or(sums.activity, |own| (sums.activity.0 + own, sums.activity.1 + 1));
            sums.processes.clear();
            sums.processes.extend(share.processes.iter().take(MOST_PROCESSES));
            (sums.resident, sums.seen, next) = (resident, true, at + 1);
        }
    }

    /// Returns the processes whose host figures [`Gatherer::take`] would ask for now.
    pub fn processes(&self) -> impl Iterator<Item = ProcessId> {
        self.residents.iter().filter(|sums| sums.seen).flat_map(|sums| sums.processes.iter().copied())
    }

    /// With those that the last reading showed, and nobody if there was none.
    pub fn take(&mut self, during: Range<i64>, mut read_host: impl FnMut(ProcessId) -> HostUse) -> Window {
        let earlier = std::mem::take(&mut self.host);
        let mean = |(instance, all): (Option<u32>, Vec<Counters>)| {
            (
                instance,
                Counters { free_bytes: all.last().and_then(|last| last.free_bytes), ..Counters::mean(all.iter()) },
            )
        };
        let counters: Vec<_> = self.counters.drain(..).map(mean).collect();
        self.residents.retain(|own| own.seen);
        self.host = self.residents.iter().flat_map(|own| &own.processes).map(|&id| (id, read_host(id))).collect();
        let cgroup = |sums: &Sums| self.host.get(&sums.resident.process)?.cgroup;
        let resident = |sums: &Sums| {
            let rate = |id: &ProcessId, of: fn(&HostUse) -> Option<f64>| {
                let before = earlier.get(id)?;
                let after = self.host.get(id)?;
                let seconds = (after.read_at_ms - before.read_at_ms) as f64 / 1e3;
                let increase = of(after)? - of(before)?;
                (seconds > 0.0 && increase >= 0.0).then(|| increase / seconds)
            };
            let Resident { process, gpu_instance, owner, .. } = &sums.resident;
            // A cgroup that a neighbour is in too does not say who waited.
            let shared = self
                .residents
                .iter()
                .any(|other| cgroup(other) == cgroup(sums) && !other.resident.owner.workload.is(&owner.workload));
            let wait = |of| rate(process, of).filter(|_| !shared).map(|rate| rate.min(1.0));
            let around = counters.iter().find(|own| own.0 == *gpu_instance).map(|own| own.1).unwrap_or_default();
            Resident {
                activity: sums.resident.activity.map(|_| sums.activity.0 / f64::from(sums.activity.1)),
                cpu: sums.processes.iter().map(|id| rate(id, |own| own.cpu)).sum(),
                counters: Counters { cpu_wait: wait(|own| own.cpu_wait), io_wait: wait(|own| own.io_wait), ..around },
                ..sums.resident.clone()
            }
        };
        let residents = self.residents.iter().map(resident).collect();
        self.residents.clear();
        self.residents.shrink_to(self.host.len());
        Window { during, residents }
    }
}
