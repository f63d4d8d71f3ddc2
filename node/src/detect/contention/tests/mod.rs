//! Runs one device's detector on hand-made windows.

mod scenarios;

use std::sync::Arc;

use gpuledger_model::finding::contention::{Evidence, GpuPlacement, Resource};
use gpuledger_model::tenant::{Tenant, TenantSource};
use gpuledger_model::usage::record::{Sharing, Slice};
use gpuledger_model::workload::WorkloadKind;

use super::pace::PaceMetric;
use super::*;

const GIB: f64 = (1_u64 << 30) as f64;
const NONE: [&str; 0] = [];

/// A device whose first workload, `victim`, takes a second for a step when it is alone.
struct TestDevice {
    detector: DeviceDetector,
    residents: Vec<Resident>,
    counters: Counters,
    /// The pace that the victim reports, before 2% of noise is added.
    seconds: Option<f64>,
    /// If set, the victim serves this many requests a second, and `seconds` is their tail latency.
    load: Option<f64>,
    /// If set, the victim reports that it has no work whenever it has no `seconds`.
    rests: bool,
    windows: i64,
    ended: Vec<Episode>,
}

impl TestDevice {
    fn new(sharing: Sharing) -> TestDevice {
        let counters = Counters {
            busy: Some(0.6),
            sm: Some(0.4),
            dram: Some(0.2),
            pcie: Some(0.1),
            nvlink: Some(0.1),
            power: Some(0.6),
            clock_mhz: Some(1_900.0),
            ..Counters::default()
        };
        let mut device = TestDevice {
            detector: DeviceDetector::default(),
            residents: Vec::new(),
            counters,
            seconds: Some(1.0),
            load: None,
            rests: false,
            windows: 0,
            ended: Vec::new(),
        };
        device.add_workload("victim", sharing);
        device
    }

    /// Returns a device on which the victim has run alone for long enough to have a baseline.
    fn settled(sharing: Sharing) -> TestDevice {
        let mut device = TestDevice::new(sharing);
        assert_eq!(device.run(20), NONE);
        device
    }

    /// Adds a workload, whose tenant is its name up to any `#`.
    fn add_workload(&mut self, name: &str, sharing: Sharing) {
        let tenant = Some(Tenant { name: name.split('#').next().unwrap().into(), source: TenantSource::User });
        let gpu_instance = (sharing == Sharing::Mig).then_some(self.residents.len() as u32);
        let slice = Slice { id: format!("{gpu_instance:?}").into(), ..Slice::whole() };
        self.residents.push(Resident {
            owner: Arc::new(Owner { workload: Workload::new(WorkloadKind::User, name), tenant }),
            placement: GpuPlacement { model: "H100".into(), slice, sharing },
            gpu_instance,
            process: ProcessId::UNSEEN,
            held_gpus: 0.5,
            memory_bytes: Some(10.0 * GIB),
            activity: (sharing != Sharing::Mps).then_some(0.6),
            cpu: None,
            counters: Counters::default(),
            pace: None,
            launches: None,
            targets: Default::default(),
        });
    }

    /// Adds a neighbour that fills the device, after which the victim takes `seconds`.
    fn crowd(&mut self, name: &str, seconds: f64) {
        self.add_workload(name, self.residents[0].placement.sharing);
        self.fill();
        if self.seconds.is_some() {
            self.seconds = Some(seconds);
        }
    }

    fn fill(&mut self) {
        self.counters.busy = Some(1.0);
        self.counters.sm = Some(0.9);
    }

    fn victim_pace(&self, window: i64, during: &Range<i64>) -> Option<Pace> {
        let Some(seconds) = self.seconds else {
            return self.rests.then(|| Pace { working: Some(false), ..Pace::default() });
        };
        let seconds = seconds * [1.0, 1.02, 0.98][window as usize % 3];
        Some(Pace {
            metric: if self.load.is_some() { PaceMetric::TailLatency } else { PaceMetric::TimePerWork },
            seconds: Some((seconds, during.clone())),
            load: self.load,
            median_latency: None,
            demand: true,
            rate: self.load.unwrap_or(1.0 / seconds),
            working: Some(true),
            stalled_ms: 0,
        })
    }

    fn victim_episodes(&self) -> impl Iterator<Item = &Episode> {
        let episodes = self.detector.episodes().filter(|(resident, _)| resident.is_same(&self.residents[0]));
        episodes.map(|(_, episode)| episode)
    }

    /// Runs some windows, and returns the victim's open episodes as "kind evidence resource aggressor slowdown".
    fn run(&mut self, windows: i64) -> Vec<String> {
        for window in self.windows..self.windows + windows {
            let during = window * 10_000..(window + 1) * 10_000;
            self.residents[0].pace = self.victim_pace(window, &during);
            let residents = self
                .residents
                .iter()
                .map(|resident| Resident { counters: self.counters, ..resident.clone() })
                .collect();
            let ended = self.detector.observe(Window { during, residents });
            self.ended.extend(ended.into_iter().map(|(_, episode)| episode));
            self.detector.weigh_losses(|resident| resident.held_gpus);
        }
        self.windows += windows;

        let describe = |episode: &Episode| {
            let Verdict { kind, evidence, resource, aggressor, slowdown, .. } = &episode.verdict;
            let aggressor = aggressor.as_ref().map_or("-", |owner| &owner.workload.id);
            let slowdown = slowdown.map_or("-".into(), |factor| format!("{factor:.1}"));
            format!("{} {evidence} {resource} {aggressor} {slowdown}", kind.name())
        };
        self.victim_episodes().map(describe).collect()
    }

    #[track_caller]
    fn blames_nobody(&mut self, windows: i64) {
        for _ in 0..windows {
            let open = self.run(1);
            let blames = |episode: &String| episode.starts_with("contention measured") || episode.contains("hog");
            assert!(!open.iter().any(blames), "{open:?}");
        }
    }
}
