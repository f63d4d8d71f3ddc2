//! Writes the `DCGM_*` series. A board's figure appears once for each board, and a slice's once for each slice.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::units::MIB;
use gpuledger_node::input::telemetry::{CLOCK_EVENTS, Sensor, xid_meaning};

use super::counters::{Counter, Counters};
use super::holders::Holders;
use crate::export::prometheus::DeviceView;
use crate::formats::dcgm::fields::Source;
use crate::formats::dcgm::flags::DcgmFlags;
use crate::formats::prometheus_text::{push_header, push_label, push_sample};

/// The settings with which one scrape's `DCGM_*` series are written.
pub(super) struct Scrape<'a> {
    pub flags: &'a DcgmFlags,
    pub hostname: &'a str,
    pub counters: &'a Counters,
    /// Whether the series have the label `hpc_job`.
    pub names_jobs: bool,
    pub now_ms: i64,
}

/// A board or one of its GPU instances, which DCGM calls an entity.
struct Entity<'a> {
    device: &'a DeviceView<'a>,
    instance: Option<u32>,
    labels: String,
    holders: Holders<'a>,
}

/// The events of one kind that fall in a window of time.
struct WindowCounts {
    /// The name of the label that tells the series apart.
    label: &'static str,
    window_ms: i64,
    /// The count for each value of that label.
    counts: BTreeMap<String, u64>,
}

impl Scrape<'_> {
    pub fn write(&self, text: &mut String, devices: &[DeviceView]) {
        let entities: Vec<Entity> = devices.iter().flat_map(|device| self.entities(device)).collect();
        for Counter { name, source, kind, help } in &self.counters.series {
            let start = text.len();
            push_header(text, name, kind, help);
            let header_end = text.len();
            for entity in &entities {
                self.write_entity(text, name, *source, entity);
            }
            if text.len() == header_end {
                text.truncate(start);
            }
        }
    }

    fn entities<'a>(&self, device: &'a DeviceView) -> Vec<Entity<'a>> {
        let latest = device.latest;
        let wanted = self.flags.devices.clone().unwrap_or_default();
        let Some(index) = latest.facts.index else { return Vec::new() };
        let entity = |instance| {
            let tenancies = latest.tenancies.iter().filter(|tenancy| tenancy.gpu_instance == instance && device.fresh);
            Entity {
                device,
                instance,
                labels: self.entity_labels(device, index, instance),
                holders: self.holders(tenancies.collect()),
            }
        };

        let mut entities = Vec::new();
        if wanted.has_gpu(index) || (wanted.instances && latest.profiles.is_some()) {
            entities.push(entity(None));
        }
        if wanted.instances && device.fresh {
            entities.extend(latest.telemetry.instances.keys().map(|&id| entity(Some(id))));
        }
        entities
    }

    fn write_entity(&self, text: &mut String, name: &str, source: Source, entity: &Entity) {
        let Entity { device, instance, labels, holders } = entity;
        let mut push = |more: &[(&str, &str)], value: f64| {
            let mut extra = String::new();
            for (name, value) in more {
                push_label(&mut extra, name, value);
            }
            push_sample(text, name, [labels, &holders.labels, &extra], value);
        };
        match (source, self.value(device, *instance, source)) {
            (_, None) => {}
            (Source::LastXid, Some(code)) => {
                push(&[("err_code", &code.to_string()), ("err_msg", xid_meaning(code as u32))], code)
            }
            (Source::XidsInWindow | Source::ClockEventsInWindow, Some(_)) => {
                let WindowCounts { label, window_ms, counts } = self.count_in_window(device, source);
                let window = ("window_size_in_ms", &*window_ms.to_string());
                for (event, count) in &counts {
                    push(&[(label, event), window], *count as f64);
                }
                if counts.is_empty() {
                    push(&[window], 0.0);
                }
            }
            (Source::Scaled(sensor, _) | Source::Mib(sensor), Some(value)) => {
                let unit = if let Source::Scaled(_, factor) = source { factor } else { 1.0 / MIB as f64 };
                for (holder, part) in holders.divide(sensor, value / unit) {
                    push_sample(text, name, [labels, holder, ""], part * unit);
                }
            }
            (_, Some(value)) => push(&[], value),
        }
    }

    /// Returns a field's value in its own unit. For a field that counts in a window, it only shows that there is data.
    pub(super) fn value(&self, device: &DeviceView, instance: Option<u32>, source: Source) -> Option<f64> {
        let telemetry = &device.latest.telemetry;
        let sensors = instance.map_or(Some(&telemetry.board), |id| telemetry.instances.get(&id));
        let get = |sensor| if device.fresh { sensors?.get(&sensor).copied() } else { None };
        match source {
            Source::Scaled(sensor, factor) => Some(get(sensor)? * factor),
            Source::Mib(sensor) => Some((get(sensor)? / MIB as f64).floor()),
            Source::MemoryUsedRatio => {
                let usable = get(Sensor::MemoryTotal)? - get(Sensor::MemoryReserved)?;
                let used = get(Sensor::MemoryUsed)?;
                (usable > 0.0).then_some(used / usable)
            }
            Source::Extra(extra, factor) if instance.is_none() && device.fresh => {
                telemetry.extras.get(&extra).map(|value| value * factor)
            }
            Source::NvlinkTraffic(factor) => {
                Some((get(Sensor::NvlinkTransmit)? + get(Sensor::NvlinkReceive)?) * factor)
            }
            Source::ClockEventsInWindow => get(Sensor::ClockEvents),
            // A lost or hung GPU keeps its last XID, since that tells why it failed.
            Source::LastXid | Source::XidsInWindow if instance.is_none() => {
                let last = device.xids.and_then(|log| log.recent.back()).map(|&(code, ..)| f64::from(code));
                last.or((telemetry.xids_watched && device.fresh).then_some(0.0))
            }
            Source::Extra(..) | Source::LastXid | Source::XidsInWindow | Source::Text(_) => None,
        }
    }

    fn count_in_window(&self, device: &DeviceView, source: Source) -> WindowCounts {
        let mut counts = BTreeMap::new();
        if source == Source::XidsInWindow {
            let window_ms: i64 = self.flags.xid_count_window_size.into();
            if let Some(log) = device.xids {
                for (code, at_ms, count) in &log.recent {
                    if self.now_ms - at_ms < window_ms {
                        *counts.entry(code.to_string()).or_default() += count;
                    }
                }
            }
            return WindowCounts { label: "xid", window_ms, counts };
        }

        // dcgm-exporter counts its samples. This counts periods of that length, so alert thresholds carry over.
        let window_ms = i64::from(self.flags.clock_events_count_window_size);
        let period_ms = self.flags.collect_interval_ms();
        for (bit, reason) in CLOCK_EVENTS.iter().enumerate() {
            let seen = device
                .latest
                .clock_events
                .iter()
                .filter(|(mask, _, last_ms)| mask >> bit & 1 == 1 && self.now_ms - last_ms < window_ms);
            let ago = |at_ms: i64| (self.now_ms - at_ms).clamp(0, window_ms - 1) / period_ms;
            let periods: BTreeSet<i64> =
                seen.flat_map(|&(_, first_ms, last_ms)| ago(last_ms)..=ago(first_ms)).collect();
            if !periods.is_empty() {
                counts.insert(reason.to_string(), periods.len() as u64);
            }
        }
        WindowCounts { label: "clock_event", window_ms, counts }
    }
}
