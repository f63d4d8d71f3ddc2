//! Sums one device's readings into a [`Window`].

use std::collections::HashMap;
use std::ops::Range;

use gpuledger_model::finding::contention::GpuPlacement;
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::{Basis, Holder, Measure};

use super::resource::{nvlink_achievable, pcie_achievable};
use super::window::{Counters, Resident, Window};
use crate::attribute::Share;
use crate::input::host::HostUse;
use crate::input::reading::{Layout, ProcessId, Reading};
use crate::input::telemetry::Sensor;

/// The bits of [`crate::input::telemetry::CLOCK_EVENTS`] that say that power, or heat, holds the clock down.
const POWER_EVENTS: u64 = 1 << 2 | 1 << 7;
const THERMAL_EVENTS: u64 = 1 << 5 | 1 << 6;
/// Traffic of this many times what a link can carry is a wrong reading.
const MAX_LINK_USE: f64 = 1.5;
/// A window's means are taken over at most this many of its latest readings.
const MAX_READINGS: usize = 64;
/// The host's figures are read for at most this many processes of one workload.
const MAX_PROCESSES: usize = 2;

/// What the readings of the open window have shown of one workload.
struct WorkloadSums {
    /// The workload as of the last reading that showed it.
    resident: Resident,
    processes: Vec<ProcessId>,
    activity_sum: f64,
    activity_readings: u32,
    in_last_reading: bool,
}

/// The readings of the open window for one GPU instance, or for a device without MIG.
struct InstanceReadings {
    gpu_instance: Option<u32>,
    counters: Vec<Counters>,
}

/// Collects the readings of one device until its window closes.
#[derive(Default)]
pub(super) struct WindowBuilder {
    workloads: Vec<WorkloadSums>,
    instances: Vec<InstanceReadings>,
    /// The host's figures at the end of the last window.
    host: HashMap<ProcessId, HostUse>,
}

/// Returns the counters that all of a board's slices share.
fn board_counters(reading: &Reading) -> Counters {
    let telemetry = &reading.telemetry;
    let get = |sensor| telemetry.board.get(&sensor).copied();
    let link_use = |transmit, receive, capacity: Option<f64>| {
        let busier = [transmit, receive].into_iter().filter_map(get).reduce(f64::max)?;
        Some(busier / capacity?).filter(|&ratio| ratio < MAX_LINK_USE)
    };
    let pcie = get(Sensor::PcieGeneration)
        .zip(get(Sensor::PcieWidth))
        .and_then(|(generation, width)| pcie_achievable(generation, width));
    let nvlink = nvlink_achievable(&reading.device.model, telemetry.links.values().filter(|&&up| up).count());
    let event = |bits| get(Sensor::ClockEvents).map(|mask| f64::from(mask as u64 & bits != 0));
    Counters {
        pcie: link_use(Sensor::PcieTransmit, Sensor::PcieReceive, pcie),
        nvlink: link_use(Sensor::NvlinkTransmit, Sensor::NvlinkReceive, nvlink),
        power: get(Sensor::Power)
            .zip(get(Sensor::PowerLimit).filter(|&limit| limit > 0.0))
            .map(|(watts, limit)| watts / limit),
        clock_mhz: get(Sensor::SmClock).map(|hertz| hertz / 1e6),
        power_capped: event(POWER_EVENTS),
        overheated: event(THERMAL_EVENTS),
        ..Counters::default()
    }
}

/// Returns the workload of a share, if it has a process. What needs a whole window is left unknown.
fn resident(reading: &Reading, share: &Share) -> Option<Resident> {
    let Holder::Workload(owner, sharing) = &share.holder else { return None };
    let &process = share.processes.first()?;
    let active = share.activity[Measure::Active].filter(|active| active.basis != Basis::Estimated);
    Some(Resident {
        owner: owner.clone(),
        placement: GpuPlacement { model: reading.device.model.clone(), slice: share.slice.clone(), sharing: *sharing },
        gpu_instance: share.instance_ids().map(|(gpu_instance, _)| gpu_instance),
        process,
        held_gpus: share.parts.0 as f64 / Parts::DEVICE.0 as f64,
        memory_bytes: share.memory_bytes.map(|bytes| bytes as f64),
        activity: active.map(|active| active.amount as f64 / share.slice.weight.0.max(1) as f64),
        cpu: None,
        counters: Counters::default(),
        pace: None,
        launches: None,
        targets: Default::default(),
    })
}

impl InstanceReadings {
    /// Returns the means over the window, but the free memory as of its end.
    fn summary(&self) -> Counters {
        let free_bytes = self.counters.last().and_then(|last| last.free_bytes);
        Counters { free_bytes, ..Counters::mean(self.counters.iter()) }
    }
}

impl WindowBuilder {
    pub fn add(&mut self, reading: &Reading, shares: &[Share]) {
        for workload in &mut self.workloads {
            workload.in_last_reading = false;
        }
        if let Some(board) = &reading.board {
            self.add_counters(reading, &board.layout);
            self.add_workloads(reading, shares);
        }
    }

    fn add_counters(&mut self, reading: &Reading, layout: &Layout) {
        let board = board_counters(reading);
        let slices = match layout {
            Layout::Whole { memory, activity, .. } => vec![(None, memory, activity)],
            Layout::Mig { instances, .. } => {
                instances.iter().map(|instance| (Some(instance.id), &instance.memory, &instance.activity)).collect()
            }
        };
        for (gpu_instance, memory, activity) in slices {
            let sensors =
                gpu_instance.map_or(Some(&reading.telemetry.board), |id| reading.telemetry.instances.get(&id));
            let free = sensors.and_then(|sensors| sensors.get(&Sensor::MemoryFree).copied());
            let counters = Counters {
                busy: activity.busy,
                sm: activity.sm,
                dram: activity.dram,
                free_bytes: free.or(memory.map(|memory| memory.total_bytes.saturating_sub(memory.used_bytes) as f64)),
                capacity_bytes: memory.map(|memory| memory.total_bytes as f64),
                ..board
            };
            match self.instances.iter_mut().find(|instance| instance.gpu_instance == gpu_instance) {
                Some(instance) => {
                    instance.counters.drain(..instance.counters.len().saturating_sub(MAX_READINGS - 1));
                    instance.counters.push(counters);
                }
                None => self.instances.push(InstanceReadings { gpu_instance, counters: vec![counters] }),
            }
        }
    }

    fn add_workloads(&mut self, reading: &Reading, shares: &[Share]) {
        // Workloads mostly come in the order of the last reading, so each search begins after the last match.
        let mut next = 0;
        for share in shares {
            let Some(resident) = resident(reading, share) else { continue };
            let mut search_order = (next..self.workloads.len()).chain(0..next);
            let known = search_order.find(|&index| self.workloads[index].resident.is_same(&resident));
            let index = known.unwrap_or_else(|| {
                self.workloads.push(WorkloadSums {
                    resident: resident.clone(),
                    processes: Vec::new(),
                    activity_sum: 0.0,
                    activity_readings: 0,
                    in_last_reading: true,
                });
                self.workloads.len() - 1
            });
            next = index + 1;

            let sums = &mut self.workloads[index];
            if let Some(activity) = resident.activity {
                sums.activity_sum += activity;
                sums.activity_readings += 1;
            }
            sums.processes.clear();
            sums.processes.extend(share.processes.iter().take(MAX_PROCESSES));
            sums.resident = resident;
            sums.in_last_reading = true;
        }
    }

    /// Returns the processes whose host figures [`WindowBuilder::close`] would ask for now.
    pub fn processes(&self) -> impl Iterator<Item = ProcessId> {
        self.workloads.iter().filter(|sums| sums.in_last_reading).flat_map(|sums| sums.processes.iter().copied())
    }

    /// Closes the window. It has the workloads that the last reading showed, and none if there was no reading.
    pub fn close(&mut self, during: Range<i64>, mut read_host: impl FnMut(ProcessId) -> HostUse) -> Window {
        self.workloads.retain(|sums| sums.in_last_reading);
        let host = self.processes().map(|process| (process, read_host(process))).collect();
        let earlier_host = std::mem::replace(&mut self.host, host);

        let counters: HashMap<Option<u32>, Counters> =
            self.instances.drain(..).map(|instance| (instance.gpu_instance, instance.summary())).collect();
        let residents = self
            .workloads
            .iter()
            .map(|sums| {
                let around = counters.get(&sums.resident.gpu_instance).copied().unwrap_or_default();
                self.summarise(sums, around, &earlier_host)
            })
            .collect();

        self.workloads.clear();
        self.workloads.shrink_to(self.host.len());
        Window { during, residents }
    }

    /// Returns one workload over the whole window, with the rates of its host figures.
    fn summarise(&self, sums: &WorkloadSums, around: Counters, earlier_host: &HashMap<ProcessId, HostUse>) -> Resident {
        let rate = |process: &ProcessId, figure: fn(&HostUse) -> Option<f64>| {
            let before = earlier_host.get(process)?;
            let after = self.host.get(process)?;
            let seconds = (after.read_at_ms - before.read_at_ms) as f64 / 1e3;
            let increase = figure(after)? - figure(before)?;
            (seconds > 0.0 && increase >= 0.0).then(|| increase / seconds)
        };

        // A cgroup that a neighbour is in too does not say which of the two waited.
        let cgroup = |sums: &WorkloadSums| self.host.get(&sums.resident.process)?.cgroup;
        let shares_cgroup = self.workloads.iter().any(|other| {
            cgroup(other) == cgroup(sums) && !other.resident.owner.workload.is_same(&sums.resident.owner.workload)
        });
        let wait =
            |figure| if shares_cgroup { None } else { rate(&sums.resident.process, figure).map(|rate| rate.min(1.0)) };

        Resident {
            activity: sums.resident.activity.is_some().then(|| sums.activity_sum / f64::from(sums.activity_readings)),
            cpu: sums.processes.iter().map(|process| rate(process, |host| host.cpu)).sum(),
            counters: Counters { cpu_wait: wait(|host| host.cpu_wait), io_wait: wait(|host| host.io_wait), ..around },
            ..sums.resident.clone()
        }
    }
}
