//! Takes one reading of one device.

use std::path::PathBuf;
use std::sync::Arc;

use gpuledger_model::ids::GpuUuid;
use gpuledger_model::node::DeviceFacts;
use gpuledger_model::span::Device;
use nvml_wrapper::error::NvmlError;

use super::Driver;
use super::calls::{Abort, Calls, Fault, FaultKind, is_unsupported};
use super::gpm::{Gpm, Scope};
use super::recent::RecentActivity;
use super::utilization::ProcessSamples;
use crate::clock;
use crate::reading::{Activity, Board, Layout, Memory, Reading};
use crate::workload::Resolver;

/// No device has this much. Blank values read as far more.
pub(super) const MAX_MEMORY_BYTES: u64 = 1 << 41;
/// Blank 64-bit values begin just below 2^63.
const MAX_ENERGY_MJ: u64 = 1 << 62;
const MAX_POWER_MW: u32 = 10_000_000;
/// A fabric comes up some time after its GPUs, and links can fail.
const BETWEEN_FACTS_MS: i64 = 60_000;

pub struct DeviceReader<'driver> {
    pub(super) driver: &'driver Driver,
    pub(super) index: u32,
    pub(super) sys_root: PathBuf,
    pub(super) facts: Arc<DeviceFacts>,
    facts_due_ms: i64,
    /// A lost device may not say who it is, so its last answer is kept.
    device: Option<Device>,
    pub(super) calls: Calls,
    pub(super) gpm: Gpm<'driver>,
    pub(super) resolver: Resolver,
    samples: ProcessSamples,
    recent: RecentActivity,
    pub(super) memory_slice_mib: Option<u64>,
    /// When the reading in hand began.
    pub(super) now_ms: i64,
    /// When its first and its last process list came back.
    pub(super) listed_ms: Option<(i64, i64)>,
}

impl<'driver> DeviceReader<'driver> {
    pub fn new(driver: &'driver Driver, index: u32, resolver: Resolver, sys_root: PathBuf) -> Self {
        Self {
            driver,
            index,
            sys_root,
            facts: Arc::default(),
            facts_due_ms: 0,
            device: None,
            calls: Calls::new(index),
            gpm: Gpm::default(),
            resolver,
            samples: ProcessSamples::default(),
            recent: RecentActivity::default(),
            memory_slice_mib: None,
            now_ms: 0,
            listed_ms: None,
        }
    }

    /// The reading, if the driver gave enough for one, and what went wrong on the way.
    ///
    /// Any call may be slow, so a reading is dated by its process lists, which decide who is billed.
    /// Lists that are more than `gap_ms` apart show no one moment, and give no reading.
    pub fn read(&mut self, gap_ms: i64) -> (Option<Reading>, Vec<Fault>) {
        (self.now_ms, self.listed_ms) = (clock::uptime_ms(), None);
        let board = match self.read_board() {
            Ok(board) => Some(Some(board)),
            Err(Abort::Lost) => Some(None),
            Err(Abort::Incomplete) => None,
        };
        let ended_ms = clock::uptime_ms();
        if ended_ms - self.now_ms > gap_ms {
            let cause = format!("one reading took {} ms, so the time around it is a gap", ended_ms - self.now_ms);
            self.calls.note(Fault { reading: "device", kind: FaultKind::Slow }, &cause);
        }
        if board.is_some() {
            self.resolver.forget_others(self.now_ms);
            self.gpm.forget_others();
        }
        let (uptime_ms, last_list_ms) = self.listed_ms.unwrap_or((ended_ms, ended_ms));
        let board = board.filter(|_| last_list_ms - uptime_ms <= gap_ms);
        let reading = self.device.clone().zip(board).map(|(device, board)| Reading {
            device,
            facts: self.facts.clone(),
            uptime_ms,
            board,
        });
        (reading, std::mem::take(&mut self.calls.faults))
    }

    fn read_board(&mut self) -> Result<Board, Abort> {
        let handle = self.calls.required("handle", self.driver.nvml.device_by_index(self.index))?;
        let uuid = self.calls.required("uuid", handle.uuid())?;
        if self.device.as_ref().is_none_or(|device| device.uuid.as_str() != uuid) {
            (self.device, self.gpm, self.samples, self.memory_slice_mib, self.facts, self.facts_due_ms) =
                Default::default();
            let model = self.calls.required("name", handle.name())?;
            self.device = Some(Device { uuid: GpuUuid::new(&uuid), model: model.into() });
        }

        if self.now_ms >= self.facts_due_ms {
            self.facts = Arc::new(self.read_facts(&handle)?);
            self.facts_due_ms = self.now_ms + BETWEEN_FACTS_MS;
        }

        let energy = self.calls.optional("energy", handle.total_energy_consumption())?;
        let energy_mj = energy.and_then(|mj| self.calls.within("energy", mj, 0..=MAX_ENERGY_MJ));
        let power = if energy_mj.is_none() { self.calls.optional("power", handle.power_usage())? } else { None };
        let power_mw = power.and_then(|mw| self.calls.within("power", mw, 0..=MAX_POWER_MW));

        let mig = match handle.mig_mode() {
            Err(error) if is_unsupported(&error) => false,
            mode => self.calls.required("mig_mode", mode)?.current == 1,
        };
        let layout = if mig { self.read_mig(&handle)? } else { self.read_whole(&handle)? };
        Ok(Board { energy_mj, power_mw, layout })
    }

    fn read_whole(&mut self, handle: &nvml_wrapper::Device<'driver>) -> Result<Layout, Abort> {
        let memory = self.read_memory(handle.memory_info())?;
        let counters = self.gpm.read(&mut self.calls, handle, Scope::Device, || handle.gpm_sample())?;
        let rates = self.calls.optional("utilization", handle.utilization_rates())?;
        let busy = rates.and_then(|rates| self.calls.ratio("utilization", rates.gpu.into())).or(counters.busy);
        let mut users = self.read_users(&[handle], None, memory)?;
        if let Some(processes) = users.processes.as_mut().filter(|processes| !processes.is_empty()) {
            self.samples.apply(&mut self.calls, handle, processes, busy, self.now_ms)?;
            self.recent.apply(processes, self.now_ms);
        }
        Ok(Layout::Whole { memory, activity: Activity { busy, ..counters }, users })
    }

    pub(super) fn read_memory(
        &mut self,
        answer: Result<nvml_wrapper::struct_wrappers::device::MemoryInfo, NvmlError>,
    ) -> Result<Option<Memory>, Abort> {
        Ok(self.calls.optional("memory", answer)?.and_then(|info| {
            let total_bytes = self.calls.within("memory", info.total, 1..=MAX_MEMORY_BYTES)?;
            Some(Memory { total_bytes, used_bytes: self.calls.within("memory", info.used, 0..=total_bytes)? })
        }))
    }
}
