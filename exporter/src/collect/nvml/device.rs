//! Takes one reading of one device.

use std::path::PathBuf;
use std::sync::Arc;

use gpuledger_model::config;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::usage::span::Device;
use gpuledger_model::wire::report::DeviceFacts;
use gpuledger_node::input::fault::{Fault, FaultKind};
use gpuledger_node::input::limits::{MAX_ENERGY_MJ, MAX_MEMORY_BYTES};
use gpuledger_node::input::reading::{Activity, Board, Layout, Memory, Reading};
use gpuledger_node::input::telemetry::{Sensor, Sensors, Telemetry};
use gpuledger_node::input::time::gap_ms;

use super::Driver;
use super::calls::{Abort, Calls, is_unsupported};
use super::extras::{ExtraReader, WantedExtras};
use super::gpm::{Gpm, Scope};
use super::links::Links;
use super::listed_ids::ListedIds;
use super::process_lists::ListedSlice;
use super::recent::RecentActivity;
use super::sensors::{Probe, read_inscriptions};
use super::unlisted::UnlistedActivity;
use super::utilization::ProcessSamples;
use crate::collect::host;
use crate::collect::process::Resolver;
use crate::system::clock;

/// A fabric comes up some time after its GPUs, and links can fail.
const FACTS_INTERVAL_MS: i64 = 60_000;
/// Superchips whose GPU memory the host's operating system manages. Older drivers have no call that says so.
const COHERENT_MODELS: [&str; 4] = ["GB10", "GB200", "GB300", "GH200"];

/// A device's UUID and model, with the facts that say where it is installed.
pub type Identity = (Device, Arc<DeviceFacts>);

/// Reads one device, and keeps what must be carried from one reading to the next. Its methods for facts, MIG and
/// processes are in the modules of those names.
pub struct DeviceReader<'driver> {
    pub(super) driver: &'driver Driver,
    pub(super) index: u32,
    pub(super) sys_root: PathBuf,
    pub(super) facts: Arc<DeviceFacts>,
    facts_due_ms: i64,
    /// The telemetry of the reading in progress.
    pub(super) telemetry: Telemetry,
    /// The telemetry that is read once per health interval, and repeated in between.
    health: Telemetry,
    health_due_ms: i64,
    links: Links,
    extras: ExtraReader<'driver>,
    /// A lost device may not return its UUID, so its last answer is kept.
    device: Option<Device>,
    pub(super) calls: Calls,
    pub(super) gpm: Gpm<'driver>,
    pub(super) resolver: Resolver,
    pub(super) listed_ids: ListedIds,
    pub(super) is_outside_host_namespace: bool,
    pub(super) samples: ProcessSamples,
    pub(super) recent: RecentActivity,
    pub(super) unlisted: UnlistedActivity,
    /// `None` until the driver has been asked.
    has_host_managed_memory: Option<bool>,
    is_lost: bool,
    pub(super) memory_slice_mib: Option<u64>,
    /// When the reading in progress began.
    pub(super) now_ms: i64,
    /// When the first and the last process list of that reading came back.
    pub(super) listed_ms: Option<(i64, i64)>,
}

impl<'driver> DeviceReader<'driver> {
    /// `known` is the device that had this index before the driver was reopened.
    pub fn new(
        driver: &'driver Driver,
        index: u32,
        known: Option<Identity>,
        resolver: Resolver,
        sys_root: PathBuf,
        extras: WantedExtras,
    ) -> Self {
        let (device, facts) = known.unzip();
        Self {
            driver,
            index,
            sys_root,
            facts: facts.unwrap_or_default(),
            facts_due_ms: 0,
            telemetry: Telemetry::default(),
            health: Telemetry::default(),
            health_due_ms: 0,
            links: Links::default(),
            extras: ExtraReader::new(extras),
            device,
            calls: Calls::new(index),
            gpm: Gpm::default(),
            resolver,
            listed_ids: ListedIds::new(driver.lists_threads()),
            is_outside_host_namespace: host::in_host_pid_namespace() == Some(false),
            samples: ProcessSamples::default(),
            recent: RecentActivity::default(),
            unlisted: UnlistedActivity::default(),
            has_host_managed_memory: None,
            is_lost: false,
            memory_slice_mib: None,
            now_ms: 0,
            listed_ms: None,
        }
    }

    /// Returns a reading, if the driver gave enough for one, and the faults that occurred.
    ///
    /// Any call may be slow, so a reading is dated by its process lists, which decide who is billed. If a gap separates
    /// the lists, they describe no single moment and there is no reading.
    pub fn read(&mut self, settings: &config::Meter) -> (Option<Reading>, Vec<Fault>) {
        let gap_ms = gap_ms(settings);
        self.now_ms = clock::uptime_ms();
        self.listed_ms = None;
        self.calls.stale = false;

        // A lost device gives a reading without a board, while an incomplete answer gives no reading at all.
        let board = match self.read_board(settings) {
            Ok(board) => Some(Some(board)),
            Err(Abort::Lost) => Some(None),
            Err(Abort::Incomplete) => None,
        };
        self.is_lost = matches!(board, Some(None));
        let ended_ms = clock::uptime_ms();
        if ended_ms - self.now_ms > gap_ms {
            let cause = format!("one reading took {} ms, so the time around it is a gap", ended_ms - self.now_ms);
            self.calls.note("device", FaultKind::Slow, &cause);
        }
        if board.is_some() {
            self.resolver.forget_before(self.now_ms);
            self.listed_ids.forget_before(self.now_ms);
            self.gpm.drop_unused_windows();
        }

        let (uptime_ms, last_list_ms) = self.listed_ms.unwrap_or((ended_ms, ended_ms));
        let board = board.filter(|_| last_list_ms - uptime_ms <= gap_ms);
        let mut telemetry = std::mem::take(&mut self.telemetry);
        if !matches!(board, Some(Some(_))) {
            // When the device answers again, no health figure from before the failure may be repeated.
            telemetry = Telemetry::default();
            self.health_due_ms = 0;
        }
        let reading = self.device.clone().zip(board).map(|(device, board)| Reading {
            device,
            facts: self.facts.clone(),
            uptime_ms,
            board,
            telemetry,
        });
        (reading, std::mem::take(&mut self.calls.faults))
    }

    /// Whether the driver said, in the last reading, that it must be opened again.
    pub fn is_stale(&self) -> bool {
        self.calls.stale
    }

    /// Whether the driver said, in the last reading, that the device is lost.
    pub fn is_lost(&self) -> bool {
        self.is_lost
    }

    /// Forgets everything about the device, because another one has taken its index.
    fn reset(&mut self) {
        self.device = None;
        self.gpm = Gpm::default();
        self.samples = ProcessSamples::default();
        self.memory_slice_mib = None;
        self.facts = Arc::default();
        self.facts_due_ms = 0;
        self.health = Telemetry::default();
        self.health_due_ms = 0;
        self.links = Links::default();
        self.has_host_managed_memory = None;
        self.extras.reset();
    }

    fn read_board(&mut self, settings: &config::Meter) -> Result<Board, Abort> {
        let handle = self.calls.required("handle", self.driver.nvml.device_by_index(self.index))?;
        let uuid = self.calls.required("uuid", handle.uuid())?;
        if self.device.as_ref().is_none_or(|device| device.uuid.as_str() != uuid) {
            self.reset();
            let model = self.calls.required("name", handle.name())?;
            self.device = Some(Device { uuid: GpuUuid::new(&uuid), model: model.into() });
        }

        if self.now_ms >= self.facts_due_ms {
            self.facts = Arc::new(self.read_facts(&handle)?);
            self.facts_due_ms = self.now_ms + FACTS_INTERVAL_MS;
        }

        let energy = self.calls.optional("energy", handle.total_energy_consumption())?;
        let energy_mj = energy.and_then(|mj| self.calls.within("energy", mj, 0..=MAX_ENERGY_MJ));
        let mig = match handle.mig_mode() {
            Err(error) if is_unsupported(&error) => None,
            mode => Some(self.calls.required("mig_mode", mode)?.current == 1),
        };
        let layout = if mig == Some(true) { self.read_mig(&handle)? } else { self.read_whole(&handle)? };

        Probe { calls: &mut self.calls, sensors: &mut self.telemetry.board }.read_quick(&handle)?;
        if let Some(energy_mj) = energy_mj {
            self.telemetry.board.insert(Sensor::Energy, energy_mj as f64 / 1e3);
        }
        if let Some(is_enabled) = mig {
            self.telemetry.board.insert(Sensor::MigMode, is_enabled.into());
        }

        if self.now_ms >= self.health_due_ms {
            self.read_health(&handle, &GpuUuid::new(&uuid), mig == Some(true))?;
            // The next read is due half an interval early, so that a reading that comes a moment too soon does not
            // postpone it.
            self.health_due_ms =
                self.now_ms + (settings.health_interval().saturating_sub(settings.interval / 2)).as_millis() as i64;
        }
        let power_mw = self.telemetry.board.get(&Sensor::Power).map(|watts| (watts * 1e3).round() as u32);
        self.merge_health_into_telemetry();
        Ok(Board { energy_mj, power_mw, layout })
    }

    /// Completes the telemetry of the reading in progress with the latest health figures.
    fn merge_health_into_telemetry(&mut self) {
        let mut board = self.health.board.clone();
        let instances = std::mem::take(&mut self.telemetry.instances);
        board.append(&mut self.telemetry.board);
        self.telemetry = Telemetry {
            board,
            instances,
            has_gpm: self.gpm.supported == Some(true),
            relayed: false,
            links: self.links.up.clone(),
            labels: self.health.labels.clone(),
            xids_watched: self.health.xids_watched,
            extras: self.health.extras.clone(),
            driver_released: false,
        };
    }

    fn read_health(&mut self, handle: &nvml_wrapper::Device<'driver>, uuid: &GpuUuid, mig: bool) -> Result<(), Abort> {
        self.health.xids_watched = self.driver.watch_xids(&mut self.calls, self.index, handle, uuid)?;
        if self.health.labels.is_empty() {
            self.health.labels = Arc::new(read_inscriptions(handle));
        }
        self.health.extras = Arc::new(self.extras.read(&mut self.calls, handle, self.now_ms)?);
        self.health.board.clear();
        let mut probe = Probe { calls: &mut self.calls, sensors: &mut self.health.board };
        probe.read_health(handle)?;
        self.links.read_state(&mut probe, handle)?;
        // GPM's first sample gives no figures, so what it lacks is not known before its second.
        let awaits_gpm = !mig && self.gpm.supported == Some(true) && self.health_due_ms == 0;
        if awaits_gpm {
            Ok(())
        } else {
            self.links.read_traffic(&mut probe, handle, &self.telemetry.board, self.now_ms)
        }
    }

    fn read_whole(&mut self, handle: &nvml_wrapper::Device<'driver>) -> Result<Layout, Abort> {
        let mut sensors = self.gpm.read(&mut self.calls, handle, Scope::Device, || handle.gpm_sample())?;
        let mut memory = self.read_memory(handle, &mut sensors)?;
        Probe { calls: &mut self.calls, sensors: &mut sensors }.read_utilization(handle)?;
        let activity = Activity::from_sensors(&sensors);
        self.telemetry.board = sensors;
        let slice = ListedSlice { handles: &[handle], instance_ids: None, can_draw: true, memory, activity };
        let (users, display_bytes) = self.read_users(&slice)?;
        // An idle display server is no workload, and its memory is no sign of one.
        if let Some(memory) = &mut memory {
            memory.used_bytes = memory.used_bytes.saturating_sub(display_bytes);
        }
        Ok(Layout::Whole { memory, activity, users })
    }

    /// Reads the memory of a whole device, or of a MIG handle's GPU instance.
    pub(super) fn read_memory(
        &mut self,
        handle: &nvml_wrapper::Device,
        sensors: &mut Sensors,
    ) -> Result<Option<Memory>, Abort> {
        let calls = &mut self.calls;
        // A device with no memory of its own refuses the call, or gives zeros.
        let Some(info) = calls.optional("memory", handle.memory_info())?.filter(|info| info.total > 0) else {
            return Ok(None);
        };
        let Some(total_bytes) = calls.within("memory", info.total, 1..=MAX_MEMORY_BYTES) else { return Ok(None) };
        let used = calls.within("memory", info.used, 0..=total_bytes);
        let free = calls.within("memory", info.free, 0..=total_bytes);
        let reserved = calls.within("memory", info.reserved, 0..=total_bytes);
        let parts = [Sensor::MemoryTotal, Sensor::MemoryUsed, Sensor::MemoryFree, Sensor::MemoryReserved];
        let known = parts.into_iter().zip([Some(total_bytes), used, free, reserved]);
        sensors.extend(known.filter_map(|(sensor, bytes)| Some((sensor, bytes? as f64))));

        let host_managed = *self.has_host_managed_memory.get_or_insert_with(|| {
            let model = self.device.as_ref().map_or("", |device| &device.model);
            model.split(' ').any(|word| COHERENT_MODELS.contains(&word)) || handle.numa_node_id().is_ok()
        });
        Ok(used.map(|used_bytes| Memory { total_bytes, used_bytes, host_managed }))
    }
}
