//! A device as its last reading showed it, and the little history that windowed figures need.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::{Figures, Owner};
use gpuledger_model::usage::span::Device;
use gpuledger_model::wire::report::DeviceFacts;
use gpuledger_node::attribute::inventory::DeviceState;
use gpuledger_node::input::reading::Reading;
use gpuledger_node::input::telemetry::{Sensor, Telemetry, Xid};

/// Each log keeps this many entries, the newest.
const MOST_LOGGED: usize = 1_024;

/// One holder's part of a slice.
#[derive(Debug)]
pub struct Tenancy {
    pub gpu_instance: Option<u32>,
    pub owner: Option<Arc<Owner>>,
    pub memory_bytes: Option<u64>,
    pub activity: Figures,
}

#[derive(Debug)]
pub struct Latest {
    pub device: Device,
    pub facts: Arc<DeviceFacts>,
    pub read_at_ms: i64,
    /// The uptime of the last reading that did not find it lost, or else of its first.
    pub sampled_at_ms: i64,
    pub lost: bool,
    pub hides_instances: bool,
    pub telemetry: Telemetry,
    /// Each GPU instance's profile. `None` with MIG off.
    pub profiles: Option<BTreeMap<u32, Arc<str>>>,
    pub tenancies: Vec<Tenancy>,
    /// Masks of clock events, each with the first and the last uptime at which it was seen.
    pub clock_events: VecDeque<(u64, i64, i64)>,
    /// The PCIe rates, summed over the time in which they were known.
    pub pcie_bytes: BTreeMap<Sensor, f64>,
}

impl Latest {
    pub(super) fn new(device: Device) -> Self {
        let (facts, telemetry, tenancies, clock_events, pcie_bytes) = Default::default();
        Self {
            device,
            facts,
            read_at_ms: 0,
            sampled_at_ms: 0,
            lost: false,
            hides_instances: false,
            telemetry,
            profiles: None,
            tenancies,
            clock_events,
            pcie_bytes,
        }
    }

    pub(super) fn update(&mut self, reading: Reading, state: &DeviceState, gap_ms: i64) {
        // Nothing was read, so the last true reading ages as it would in any gap.
        if reading.telemetry.driver_released {
            return;
        }
        self.hides_instances = reading.board.as_ref().is_some_and(|board| board.layout.hides_instances());
        let (earlier_ms, now_ms) = (self.read_at_ms, reading.uptime_ms);
        (self.facts, self.read_at_ms, self.lost) = (reading.facts, now_ms, reading.board.is_none());
        self.sampled_at_ms = if self.lost && self.sampled_at_ms > 0 { self.sampled_at_ms } else { now_ms };
        self.telemetry = reading.telemetry;
        self.profiles = state.instances.as_ref().map(|instances| {
            // A compute instance's name is its GPU instance's, behind its own size.
            let name = |own: &Arc<str>| own.split_once("c.").map_or_else(|| own.clone(), |(_, name)| name.into());
            instances.iter().map(|own| (own.gpu_instance, name(&own.profile))).collect()
        });
        self.tenancies.clear();
        self.tenancies.extend(state.shares.iter().map(|share| Tenancy {
            gpu_instance: share.instance_ids().map(|(id, _)| id),
            owner: share.holder.owner().cloned(),
            memory_bytes: share.memory_bytes,
            activity: share.activity,
        }));

        let watched = now_ms - earlier_ms <= gap_ms;
        for sensor in [Sensor::PcieTransmit, Sensor::PcieReceive] {
            if let Some(rate) = self.telemetry.board.get(&sensor).filter(|_| watched) {
                *self.pcie_bytes.entry(sensor).or_default() += rate * (now_ms - earlier_ms) as f64 / 1e3;
            }
        }
        match (self.telemetry.board.get(&Sensor::ClockEvents).map(|&mask| mask as u64), self.clock_events.back_mut()) {
            (None | Some(0), _) => {}
            (Some(mask), Some(last)) if watched && (last.0, last.2) == (mask, earlier_ms) => last.2 = now_ms,
            (Some(mask), _) => log(&mut self.clock_events, (mask, now_ms, now_ms)),
        }
    }
}

/// One device's XIDs.
#[derive(Debug, Default)]
pub struct XidLog {
    /// By code: how many there were, and the date of the last.
    pub totals: BTreeMap<u32, (u64, Timestamp)>,
    /// Each code with an uptime at which it was found, and how many times it was then.
    pub recent: VecDeque<(u32, i64, u64)>,
}

impl XidLog {
    /// Returns false for a repeat of the entry before.
    pub(super) fn add(&mut self, xid: &Xid, at: Timestamp) -> bool {
        let count = self.totals.get(&xid.code).map_or(0, |own| own.0);
        self.totals.insert(xid.code, (count + 1, at));
        let repeated = self.recent.back_mut().filter(|last| (last.0, last.1) == (xid.code, xid.uptime_ms));
        let is_news = repeated.map(|last| last.2 += 1).is_none();
        if is_news {
            log(&mut self.recent, (xid.code, xid.uptime_ms, 1));
        }
        is_news
    }
}

fn log<T>(entries: &mut VecDeque<T>, entry: T) {
    if entries.len() == MOST_LOGGED {
        entries.pop_front();
    }
    entries.push_back(entry);
}
