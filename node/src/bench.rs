//! A node for the unit tests: readings and views go in, and production code books them.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::finding::Finding;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::{MIB, PART_MS_PER_GPU_SECOND};
use gpuledger_model::usage::record::{Measure, Owner};
use gpuledger_model::usage::span::Span;
use gpuledger_model::wire::Origin;
use gpuledger_model::wire::report::DeviceFacts;
use gpuledger_model::workload::Workload;

use crate::fixtures::{self, GIB};
use crate::input::placement::{Placement, describe};
use crate::input::reading::*;
use crate::input::time::Now;
use crate::input::view::{Snapshot, View};
use crate::meter::Meter;
use crate::step::oversight::Oversight;

/// 2026-11-01 in UTC.
pub const START: Timestamp = Timestamp(1_793_491_200_000);

pub struct Bench {
    pub config: Config,
    pub view: View,
    pub gpus: Vec<(DeviceFacts, Layout)>,
    pub uptime_ms: i64,
    /// Each board draws this much.
    pub watts: u64,
    pub findings: Vec<Finding>,
    pub spans: Vec<Span>,
    oversight: Oversight,
    meter: Meter,
}

/// The UUID of the GPU at `index`.
pub fn gpu(index: usize) -> String {
    format!("GPU-{index:08}-aaaa-4bbb-8ccc-dddddddddddd")
}

/// As /proc shows it, with no tenant yet.
pub fn running(pid: u32, workload: Workload, mib: u64, activity: f64) -> Process {
    let process = Process::new(ProcessId { start_ticks: Some(1), pid }, Arc::new(Owner { workload, tenant: None }));
    Process { memory_bytes: Some(mib * MIB), sampled_activity: Some(activity), ..process }
}

/// A process of the container whose id is `POD-CONTAINER`, in the pod whose UID is `POD`.
pub fn in_pod(pid: u32, pod: &str, container: &str, mib: u64, activity: f64) -> Process {
    let placement = Placement::Pod { uid: pod.into(), container_id: Some(format!("{pod}-{container}")) };
    running(pid, describe(&placement, 0, "root"), mib, activity)
}

pub fn of_user(pid: u32, name: &str, mib: u64, activity: f64) -> Process {
    running(pid, describe(&Placement::Host, name.bytes().map(u32::from).sum(), name), mib, activity)
}

/// An 80 GiB GPU that is as busy as its processes.
pub fn with(processes: Vec<Process>) -> Layout {
    let busy = processes.iter().filter_map(|process| process.sampled_activity).sum::<f64>();
    fixtures::whole(Some(busy.min(1.0)), fixtures::users(processes, vec![]))
}

/// One `1g.10gb` compute instance for each entry: its GPU instance, and its processes. Their UUIDs are `MIG-0` on.
pub fn sliced(computes: Vec<(u32, Vec<Process>)>) -> Layout {
    let mut instances: BTreeMap<u32, GpuInstance> = BTreeMap::new();
    for (place, (id, processes)) in computes.into_iter().enumerate() {
        let (memory, activity) = (Some(Memory::dedicated(10 * GIB, 0)), Activity::default());
        let empty =
            GpuInstance { id, compute_slices: 0, memory_slices: None, memory, activity, compute_instances: vec![] };
        let instance = instances.entry(id).or_insert(empty);
        let processes = processes.into_iter().map(|process| Process { sampled_activity: None, ..process }).collect();
        let (uuid, users) = (Some(format!("MIG-{place}")), fixtures::users(processes, vec![]));
        let (id, profile) = (instance.compute_slices, "1g.10gb".into());
        instance.compute_instances.push(ComputeInstance {
            id,
            index: Some(place as u32),
            uuid,
            profile,
            compute_slices: 1,
            activity,
            users,
        });
        instance.compute_slices += 1;
    }
    Layout::Mig {
        compute_slices: 7,
        memory_slices: 8,
        instances: instances.into_values().collect(),
        hides_instances: false,
    }
}

/// The report of a node that has no devices and no findings.
pub fn empty_report(now: Now) -> gpuledger_model::wire::report::NodeReport {
    Oversight::new(Default::default()).report(&Config::default(), Vec::new(), Vec::new(), now)
}

impl Bench {
    /// Its GPUs' minor numbers run the other way from their indexes.
    pub fn new(config: &str, layouts: Vec<Layout>) -> Bench {
        let (config, count) = (Config::parse(config).unwrap(), layouts.len() as u32);
        let facts = |index| DeviceFacts {
            index: Some(index),
            minor: Some(count - 1 - index),
            pci_address: Some(format!("0000:{index:02x}:00.0")),
            ..DeviceFacts::default()
        };
        Bench {
            meter: Meter::new(config.meter.clone(), Some("boot".into()), Now { wall: START, uptime_ms: 0 }),
            gpus: (0..).map(facts).zip(layouts).collect(),
            config,
            view: View::default(),
            uptime_ms: 0,
            watts: 70,
            findings: Vec::new(),
            spans: Vec::new(),
            oversight: Oversight::new(Default::default()),
        }
    }

    /// Samples for `seconds` more, and returns what was booked for them: "who GPU-seconds basis".
    pub fn run(&mut self, seconds: i64) -> Vec<String> {
        self.spans.clear();
        if self.oversight.inventory.devices.is_empty() {
            self.sample();
        }
        let end_ms = self.uptime_ms + seconds * 1_000;
        while self.uptime_ms < end_ms {
            self.uptime_ms += self.config.meter.interval.as_millis() as i64;
            self.sample();
        }
        let mut totals: BTreeMap<_, u64> = BTreeMap::new();
        for record in self.spans.iter().flat_map(|span| &span.records) {
            let tenant = record.holder.owner().and_then(|owner| owner.tenant.as_ref());
            let basis = tenant.map_or(String::new(), |_| format!(" {}", <&str>::from(record.held.basis)));
            *totals.entry((tenant.map_or(record.holder.state(), |own| &own.name), basis)).or_default() +=
                record.held.amount;
        }
        let seconds = |amount: u64| (amount as f64 * 1e3 / PART_MS_PER_GPU_SECOND as f64).round() / 1e3;
        totals.into_iter().map(|((who, basis), amount)| format!("{who} {}{basis}", seconds(amount))).collect()
    }

    /// Stays down for `seconds`, and then remembers only its checkpoint.
    pub fn restart(&mut self, seconds: i64) {
        self.uptime_ms += seconds * 1_000;
        let saved = serde_json::from_value(serde_json::json!(self.meter.checkpoint())).unwrap();
        self.meter.resume(saved, &[], Now { wall: START + self.uptime_ms, uptime_ms: self.uptime_ms });
        self.oversight = Oversight::new(Default::default());
    }

    /// The sum of a figure in the last run, if any record has it.
    pub fn total(&self, measure: Measure) -> Option<u64> {
        self.spans
            .iter()
            .flat_map(|span| &span.records)
            .filter_map(|own| own.figures.amount(measure))
            .reduce(|a, b| a + b)
    }

    /// The workloads of the last sample.
    pub fn workloads(&self) -> Vec<Workload> {
        self.oversight.inventory.holdings(0).into_iter().map(|holding| holding.owner.workload).collect()
    }

    pub fn kinds(&self) -> Vec<&str> {
        self.findings.iter().map(|finding| finding.kind.as_str()).collect()
    }

    pub fn unplaced(&self) -> usize {
        self.oversight.unplaced(&self.views(), &self.config).len()
    }

    fn views(&self) -> [Snapshot; 1] {
        [Snapshot { view: Arc::new(self.view.clone()), stuck_since_ms: None }]
    }

    fn sample(&mut self) {
        let (views, now) = (self.views(), Now { wall: START + self.uptime_ms, uptime_ms: self.uptime_ms });
        for (index, (facts, layout)) in self.gpus.iter().enumerate() {
            let mut reading = fixtures::reading(now.uptime_ms, Some(self.watts * now.uptime_ms as u64), layout.clone());
            (reading.device.uuid, reading.facts) = (GpuUuid::new(&gpu(index)), facts.clone().into());
            let shares = self.oversight.divide(&mut reading, &views, &self.config, now.wall);
            self.spans.extend(self.meter.observe_divided(&reading, shares));
        }
        let origin = Origin { cluster: "east".into(), node: "n1".into(), simulated: true };
        self.findings = self.oversight.review(&self.config, &origin, now, |_| Default::default());
    }
}
