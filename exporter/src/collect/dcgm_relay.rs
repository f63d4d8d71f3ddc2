//! Reads the activity counters of GPUs without GPM from a dcgm-exporter on the same node.
//!
//! NVML gives SM, tensor and DRAM activity only from Hopper on. On older GPUs only DCGM can read them. A thread
//! therefore scrapes a dcgm-exporter, and the samplers copy its latest figures into their readings.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpuledger_node::input::reading::{Activity, Layout, Reading};
use gpuledger_node::input::telemetry::{Sensor, Sensors};
use gpuledger_node::input::time::gap_ms;
use gpuledger_service::threads::{self, Signal, lock};
use ureq::http::Uri;

use super::context::Context;
use crate::formats::dcgm::fields::{self, Source};
use crate::formats::prometheus_text::Sample;
use crate::system::clock;

const SOURCE: &str = "dcgm_exporter";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_RESPONSE_BYTES: u64 = 16 << 20;

/// The URL of a dcgm-exporter's `/metrics`.
#[derive(Clone, Debug)]
pub struct DcgmUrl(String);

impl FromStr for DcgmUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse::<Uri>().ok().filter(|url| url.scheme_str() == Some("http")) {
            Some(url) if url.path() == "/" && url.query().is_none() => {
                Ok(Self(format!("{}/metrics", text.trim_end_matches('/'))))
            }
            Some(_) => Ok(Self(text.to_owned())),
            None => Err("expected a URL such as http://127.0.0.1:9401/metrics (https is not supported)"),
        }
    }
}

/// Activity counters, by the device's UUID and, under MIG, the GPU instance's id and profile.
pub(super) type Counters = BTreeMap<(String, Option<(u32, String)>), Sensors>;

/// Holds the latest counters of a dcgm-exporter for the sampler threads.
pub struct Relay {
    /// The counters, and the uptime at which they expire.
    counters: Mutex<(Counters, i64)>,
    /// The UUIDs of the devices that this exporter has read.
    uuids: Mutex<BTreeSet<String>>,
}

/// Finds the activity counters in a page of metrics. A series that is repeated for each pod counts once. DCGM has
/// been seen to give ratios above 1, which are dropped.
pub(super) fn parse(text: &str) -> Result<Counters, &'static str> {
    if text.contains("\ngpuledger_exporter_info{") {
        return Err("that URL leads to a gpuledger-exporter, not to a dcgm-exporter");
    }
    let mut counters = Counters::new();
    let mut has_dcgm_series = false;
    for sample in text.lines().filter_map(Sample::parse) {
        let source = fields::find(sample.name);
        has_dcgm_series |= source.is_some();
        let (Some(Source::Scaled(sensor, _)), Some(uuid)) = (source, sample.label("UUID").or(sample.label("uuid")))
        else {
            continue;
        };
        let instance =
            sample.label("GPU_I_ID").and_then(|id| Some((id.parse().ok()?, sample.label("GPU_I_PROFILE")?.to_owned())));
        let is_device_or_gpu_instance =
            instance.is_some() == sample.label("GPU_I_ID").is_some() && sample.label("GPU_CI_ID").is_none();
        if is_device_or_gpu_instance && Sensor::ACTIVITY.contains(&sensor) && (0.0..=1.0).contains(&sample.value) {
            counters.entry((uuid.to_owned(), instance)).or_default().entry(sensor).or_insert(sample.value);
        }
    }
    match (has_dcgm_series, counters.is_empty()) {
        (false, _) => Err("the answer has no series from dcgm-exporter"),
        (true, true) => {
            Err("the answer has no DCGM_FI_PROF_* activity; dcgm-exporter needs those fields, and CAP_SYS_ADMIN")
        }
        (true, false) => Ok(counters),
    }
}

impl Relay {
    pub(super) fn new(counters: Counters, until_ms: i64) -> Relay {
        Relay { counters: Mutex::new((counters, until_ms)), uuids: Mutex::default() }
    }

    pub(crate) fn start(url: DcgmUrl, context: &Context, stopping: Arc<Signal>) -> std::io::Result<Arc<Relay>> {
        let relay = Arc::new(Relay::new(Counters::new(), 0));
        let shared = relay.clone();
        let context = context.clone();
        threads::spawn("dcgm", move || shared.poll(&url, &context, &stopping))?;
        Ok(relay)
    }

    fn poll(&self, DcgmUrl(url): &DcgmUrl, context: &Context, stopping: &Signal) {
        let agent_config = ureq::Agent::config_builder().max_redirects(0).proxy(None);
        let agent: ureq::Agent = agent_config.timeout_global(Some(REQUEST_TIMEOUT)).build().into();
        loop {
            let page = agent
                .get(url)
                .call()
                .and_then(|mut response| response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_string());
            let settings = context.config.get().config.meter.clone();
            let pause = (5 * settings.interval).min(settings.health_interval());
            match page.map_err(|error| error.to_string()).and_then(|text| Ok(self.require_local_gpus(parse(&text)?)?)) {
                Ok(counters) => {
                    // The counters stay valid for long enough to cover one failed request.
                    let expires_ms = clock::uptime_ms() + 2 * pause.as_millis() as i64 + gap_ms(&settings);
                    *lock(&self.counters) = (counters, expires_ms);
                    context.health.answered(SOURCE);
                }
                Err(cause) => context.health.failed(SOURCE, &cause),
            }
            if stopping.wait(pause) {
                return;
            }
        }
    }

    /// Refuses counters that name none of this node's GPUs, which means that the URL leads to another node.
    pub(super) fn require_local_gpus(&self, counters: Counters) -> Result<Counters, &'static str> {
        let uuids = lock(&self.uuids);
        let is_local = uuids.is_empty() || counters.keys().any(|(uuid, _)| uuids.contains(uuid));
        if is_local { Ok(counters) } else { Err("its GPUs are not this node's") }
    }

    /// Adds the relayed counters to a reading, unless they have expired or the device has GPM.
    pub(crate) fn fill_in(&self, reading: &mut Reading) {
        lock(&self.uuids).insert(reading.device.uuid.to_string());
        let Reading { device, board: Some(board), telemetry, uptime_ms, .. } = reading else { return };
        let guard = lock(&self.counters);
        let (counters, until_ms) = &*guard;
        if *uptime_ms > *until_ms || telemetry.has_gpm {
            return;
        }
        let mut fill = |instance, sensors: &mut Sensors, activity: &mut Activity| {
            if let Some(relayed) = counters.get(&(device.uuid.to_string(), instance)) {
                sensors.extend(relayed);
                *activity = Activity::from_telemetry(sensors, true);
                telemetry.relayed = true;
            }
        };
        match &mut board.layout {
            Layout::Whole { activity, .. } => fill(None, &mut telemetry.board, activity),
            Layout::Mig { instances, .. } => {
                for instance in instances {
                    // An id that dcgm-exporter knows with another size is of an earlier layout.
                    let size = format!("{}g.", instance.compute_slices);
                    let on_device = counters.keys().filter(|(uuid, _)| uuid == device.uuid.as_str());
                    let mut known = on_device.flat_map(|(_, id_and_profile)| id_and_profile);
                    let name = known.find(|(id, profile)| *id == instance.id && profile.starts_with(&size));
                    if let Some((name, sensors)) = name.zip(telemetry.instances.get_mut(&instance.id)) {
                        fill(Some(name.clone()), sensors, &mut instance.activity);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use gpuledger_node::bench::sliced;
    use gpuledger_node::fixtures::reading_of;

    use super::*;

    #[test]
    fn relayed_counters_go_to_their_instance_once_and_only_until_they_expire() {
        let line = |field, id, profile, value| {
            format!(
                "DCGM_FI_PROF_{field}{{pod=\"a,b=\\\"}}\",UUID=\"GPU-0\",GPU_I_PROFILE=\"{profile}\",GPU_I_ID=\"{id}\"}} {value}\n"
            )
        };
        let lines = [
            line("SM_ACTIVE", 7, "1g.10gb", "0.5"),
            line("SM_ACTIVE", 7, "1g.10gb", "0.5"),
            line("TENSOR_UTIL_RATIO", 7, "1g.10gb", "2.5e-1 1700000000"),
            line("DRAM_ACTIVE", 7, "1g.10gb", "1.29"),
            line("GR_ENGINE_ACTIVE", 7, "1g.10gb", "NaN"),
            line("SM_ACTIVE", 8, "3g.40gb", "0.9"),
        ];
        let relay = Relay::new(parse(&lines.concat()).unwrap(), 5_000);
        let filled = |second: i64| {
            let mut reading = reading_of(0, second * 1_000, sliced(vec![(7, vec![]), (8, vec![])]));
            reading.telemetry.instances = [7, 8].map(|id| (id, Sensors::new())).into();
            relay.fill_in(&mut reading);
            reading.telemetry.instances.into_values().collect::<Vec<_>>()
        };
        assert_eq!(filled(5), [Sensors::from([(Sensor::Sm, 0.5), (Sensor::Tensor, 0.25)]), Sensors::new()]);
        assert_eq!(filled(6), [Sensors::new(), Sensors::new()]);
        assert!(relay.require_local_gpus(parse(&lines.concat().replace("GPU-0", "GPU-9")).unwrap()).is_err());
        for (answer, words) in [
            ("<html>", "no series"),
            ("DCGM_FI_DEV_GPU_TEMP{gpu=\"0\"} 1", "CAP_SYS_ADMIN"),
            ("\ngpuledger_exporter_info{", "gpuledger"),
        ] {
            assert!(parse(answer).unwrap_err().contains(words));
        }
    }
}
