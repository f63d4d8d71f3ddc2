//! Writes the `DCGM_*` series. A figure of the board stands once for each board, and a slice's once for each slice.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::units::MIB;
use gpuledger_node::input::telemetry::{CLOCK_EVENTS, Sensor, xid_meaning};

use super::counters::{Counter, Counters};
use super::holders::Holders;
use crate::export::prometheus::DeviceView;
use crate::formats::dcgm::fields::Source;
use crate::formats::dcgm::flags::DcgmFlags;
use crate::formats::prometheus_text::{push_header, push_label, push_sample};

pub(super) struct Scrape<'a> {
    pub flags: &'a DcgmFlags,
    pub hostname: &'a str,
    pub counters: &'a Counters,
    /// Series carry `hpc_job`.
    pub names_jobs: bool,
    pub now_ms: i64,
}

/// A board, or one of its GPU instances.
struct Place<'a> {
    device: &'a DeviceView<'a>,
    instance: Option<u32>,
    labels: String,
    holders: Holders<'a>,
}

impl Scrape<'_> {
    pub fn write(&self, text: &mut String, devices: &[DeviceView]) {
        let places: Vec<Place> = devices.iter().flat_map(|device| self.places(device)).collect();
        for Counter { name, source, kind, help } in &self.counters.series {
            let start = text.len();
            push_header(text, name, kind, help);
            let header_end = text.len();
            places.iter().for_each(|place| self.write_place(text, name, *source, place));
            if text.len() == header_end {
                text.truncate(start);
            }
        }
    }

    fn places<'a>(&self, device: &'a DeviceView) -> Vec<Place<'a>> {
        let (latest, wanted) = (device.latest, self.flags.devices.clone().unwrap_or_default());
        let Some(index) = latest.facts.index else { return Vec::new() };
        let instances =
            latest.telemetry.instances.keys().filter(|_| wanted.instances && device.fresh).copied().map(Some);
        let board = (wanted.has_gpu(index) || (wanted.instances && latest.profiles.is_some())).then_some(None);
        let place = |instance| {
            let here = latest.tenancies.iter().filter(|own| own.gpu_instance == instance && device.fresh);
            Place {
                device,
                instance,
                labels: self.place_labels(device, index, instance),
                holders: self.holders(here.collect()),
            }
        };
        board.into_iter().chain(instances).map(place).collect()
    }

    fn write_place(&self, text: &mut String, name: &str, source: Source, place: &Place) {
        let Place { device, instance, labels, holders } = place;
        let mut push = |more: &[(&str, &str)], value: f64| {
            let mut extra = String::new();
            more.iter().for_each(|(name, value)| push_label(&mut extra, name, value));
            push_sample(text, name, [labels, &holders.labels, &extra], value);
        };
        match (source, self.value(device, *instance, source)) {
            (_, None) => {}
            (Source::LastXid, Some(code)) => {
                push(&[("err_code", &code.to_string()), ("err_msg", xid_meaning(code as u32))], code)
            }
            (Source::XidsInWindow | Source::ClockEventsInWindow, Some(_)) => {
                let (label, window_ms, counts) = self.in_window(device, source);
                let window = ("window_size_in_ms", &*window_ms.to_string());
                counts.iter().for_each(|(which, count)| push(&[(label, which), window], *count as f64));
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

    /// In the field's unit. That of a windowed field only says that it is known.
    pub(super) fn value(&self, device: &DeviceView, instance: Option<u32>, source: Source) -> Option<f64> {
        let telemetry = &device.latest.telemetry;
        let sensors =
            instance.map_or(Some(&telemetry.board), |id| telemetry.instances.get(&id)).filter(|_| device.fresh);
        let get = |sensor| sensors?.get(&sensor).copied();
        match source {
            Source::Scaled(sensor, factor) => Some(get(sensor)? * factor),
            Source::Mib(sensor) => Some((get(sensor)? / MIB as f64).floor()),
            Source::MemoryUsedRatio => {
                let usable = get(Sensor::MemoryTotal)? - get(Sensor::MemoryReserved)?;
                get(Sensor::MemoryUsed).filter(|_| usable > 0.0).map(|used| used / usable)
            }
            Source::Extra(extra, factor) => {
                telemetry.extras.get(&extra).filter(|_| instance.is_none() && device.fresh).map(|value| value * factor)
            }
            Source::NvlinkTraffic(factor) => {
                Some((get(Sensor::NvlinkTransmit)? + get(Sensor::NvlinkReceive)?) * factor)
            }
            Source::ClockEventsInWindow => get(Sensor::ClockEvents),
            // The last XID of a lost or hung GPU says why it is.
            Source::LastXid | Source::XidsInWindow if instance.is_none() => {
                let last = device.xids.and_then(|log| log.recent.back()).map(|entry| f64::from(entry.0));
                last.or((telemetry.xids_watched && device.fresh).then_some(0.0))
            }
            Source::LastXid | Source::XidsInWindow | Source::Text(_) => None,
        }
    }

    /// The label that tells its series apart, the window, and each series' count.
    fn in_window(&self, device: &DeviceView, source: Source) -> (&'static str, i64, BTreeMap<String, u64>) {
        let mut counts = BTreeMap::new();
        if source == Source::XidsInWindow {
            let window_ms = self.flags.xid_count_window_size.into();
            let recent =
                device.xids.iter().flat_map(|log| &log.recent).filter(|entry| self.now_ms - entry.1 < window_ms);
            recent.for_each(|(code, _, count)| *counts.entry(code.to_string()).or_default() += count);
            return ("xid", window_ms, counts);
        }
        // dcgm-exporter counts its samples, so this counts periods of their length, and thresholds carry over.
        let (window_ms, period_ms) =
            (i64::from(self.flags.clock_events_count_window_size), self.flags.collect_interval_ms());
        for (bit, reason) in CLOCK_EVENTS.iter().enumerate() {
            let seen = device
                .latest
                .clock_events
                .iter()
                .filter(|(mask, _, last_ms)| mask >> bit & 1 == 1 && self.now_ms - last_ms < window_ms);
            let ago = |at_ms: i64| (self.now_ms - at_ms).clamp(0, window_ms - 1) / period_ms;
            let periods: BTreeSet<i64> =
                seen.flat_map(|&(_, first_ms, last_ms)| ago(last_ms)..=ago(first_ms)).collect();
            counts.extend((!periods.is_empty()).then(|| (reason.to_string(), periods.len() as u64)));
        }
        ("clock_event", window_ms, counts)
    }
}
