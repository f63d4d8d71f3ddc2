//! A device as its last reading showed it, and the little history that windowed figures need.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::span::Device;
use gpuledger_model::wire::report::DeviceFacts;
use gpuledger_node::input::reading::Reading;
use gpuledger_node::input::telemetry::{Sensor, Telemetry, Xid};
use gpuledger_node::step::Tenancy;

/// Each log keeps this many entries, the newest.
const MAX_LOG_ENTRIES: usize = 1_024;

/// What the last reading of a device said.
#[derive(Debug)]
pub struct Latest {
    pub device: Device,
    pub facts: Arc<DeviceFacts>,
    pub read_at_ms: i64,
    /// The uptime of the last reading that did not find the device lost, or else of its first.
    pub sampled_at_ms: i64,
    pub lost: bool,
    /// The device may have MIG instances that the exporter is not allowed to see.
    pub hides_instances: bool,
    pub telemetry: Telemetry,
    /// The profile of each GPU instance, or `None` with MIG off.
    pub profiles: Option<BTreeMap<u32, Arc<str>>>,
    pub tenancies: Vec<Tenancy>,
    /// Each entry is a mask of clock events, with the first and the last uptime at which it was seen.
    pub clock_events: VecDeque<(u64, i64, i64)>,
    /// The PCIe rates, summed over the time in which they were known.
    pub pcie_bytes: BTreeMap<Sensor, f64>,
}

impl Latest {
    pub(super) fn new(device: Device) -> Self {
        Self {
            device,
            facts: Arc::default(),
            read_at_ms: 0,
            sampled_at_ms: 0,
            lost: false,
            hides_instances: false,
            telemetry: Telemetry::default(),
            profiles: None,
            tenancies: Vec::new(),
            clock_events: VecDeque::new(),
            pcie_bytes: BTreeMap::new(),
        }
    }

    pub(super) fn update(
        &mut self,
        reading: Reading,
        profiles: Option<BTreeMap<u32, Arc<str>>>,
        tenancies: Vec<Tenancy>,
        gap_ms: i64,
    ) {
        // Nothing was read, so the last true reading ages as it would in any gap.
        if reading.telemetry.driver_released {
            return;
        }
        let previous_ms = std::mem::replace(&mut self.read_at_ms, reading.uptime_ms);
        self.lost = reading.board.is_none();
        if !self.lost || self.sampled_at_ms <= 0 {
            self.sampled_at_ms = reading.uptime_ms;
        }
        self.hides_instances = reading.board.is_some_and(|board| board.layout.hides_instances());
        self.facts = reading.facts;
        self.telemetry = reading.telemetry;
        self.profiles = profiles;
        self.tenancies = tenancies;

        let elapsed_ms = self.read_at_ms - previous_ms;
        let was_watched = elapsed_ms <= gap_ms;
        if was_watched {
            self.add_pcie_traffic(elapsed_ms);
        }
        self.log_clock_events(previous_ms, was_watched);
    }

    fn add_pcie_traffic(&mut self, elapsed_ms: i64) {
        for sensor in [Sensor::PcieTransmit, Sensor::PcieReceive] {
            if let Some(bytes_per_second) = self.telemetry.board.get(&sensor) {
                *self.pcie_bytes.entry(sensor).or_default() += bytes_per_second * elapsed_ms as f64 / 1e3;
            }
        }
    }

    /// Events that have lasted since the previous reading extend their entry.
    fn log_clock_events(&mut self, previous_ms: i64, was_watched: bool) {
        let mask = self.telemetry.board.get(&Sensor::ClockEvents).map_or(0, |&mask| mask as u64);
        if mask == 0 {
            return;
        }
        match self.clock_events.back_mut() {
            Some((last_mask, _, until_ms)) if was_watched && *last_mask == mask && *until_ms == previous_ms => {
                *until_ms = self.read_at_ms;
            }
            _ => push_bounded(&mut self.clock_events, (mask, self.read_at_ms, self.read_at_ms)),
        }
    }
}

/// One device's XIDs.
#[derive(Debug, Default)]
pub struct XidLog {
    /// For each code, how many there have been and the date of the last.
    pub totals: BTreeMap<u32, (u64, Timestamp)>,
    /// Each entry is a code, an uptime at which it was found, and how many times it was found then.
    pub recent: VecDeque<(u32, i64, u64)>,
}

impl XidLog {
    pub(super) fn add(&mut self, xid: &Xid, at: Timestamp) {
        let (count, last_at) = self.totals.entry(xid.code).or_insert((0, at));
        *count += 1;
        *last_at = at;

        match self.recent.back_mut() {
            Some((code, uptime_ms, repeats)) if *code == xid.code && *uptime_ms == xid.uptime_ms => *repeats += 1,
            _ => push_bounded(&mut self.recent, (xid.code, xid.uptime_ms, 1)),
        }
    }
}

fn push_bounded<T>(log: &mut VecDeque<T>, entry: T) {
    if log.len() == MAX_LOG_ENTRIES {
        log.pop_front();
    }
    log.push_back(entry);
}
