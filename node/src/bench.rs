//! A node for tests: layouts and a scheduler's view go in, and [`Node::step`] books them.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::finding::Finding;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::{MIB, PART_MS_PER_GPU_SECOND};
use gpuledger_model::usage::record::{Measure, Owner};
use gpuledger_model::usage::span::Span;
use gpuledger_model::wire::report::{DeviceFacts, NodeReport};
use gpuledger_model::workload::Workload;

use crate::fixtures::{self, GIB};
use crate::input::driver::DriverState;
use crate::input::placement::{Placement, describe};
use crate::input::reading::{Activity, ComputeInstance, GpuInstance, Layout, Memory, Process, ProcessId};
use crate::input::time::Now;
use crate::input::view::{SchedulerView, ViewSnapshot};
use crate::meter::Checkpoint;
use crate::step::{Input, Node, Observation, Setup};

/// 2026-11-01 in UTC.
pub const START: Timestamp = Timestamp(1_793_491_200_000);

/// A node whose devices and scheduler a test sets by hand, between runs of some seconds.
pub struct Bench {
    pub config: Config,
    pub view: SchedulerView,
    pub gpus: Vec<(DeviceFacts, Layout)>,
    pub uptime_ms: i64,
    /// Each board draws this much.
    pub watts: u64,
    pub findings: Vec<Finding>,
    pub spans: Vec<Span>,
    node: Node,
}

/// The UUID of the GPU at `index`.
pub fn gpu(index: usize) -> String {
    format!("GPU-{index:08}-aaaa-4bbb-8ccc-dddddddddddd")
}

/// Returns a process as /proc shows it, with no tenant yet.
pub fn running(pid: u32, workload: Workload, mib: u64, activity: f64) -> Process {
    let process = Process::new(ProcessId { start_ticks: Some(1), pid }, Arc::new(Owner { workload, tenant: None }));
    Process { memory_bytes: Some(mib * MIB), sampled_activity: Some(activity), ..process }
}

/// A process of the container whose id is `POD-CONTAINER`, in the pod whose UID is `POD`.
pub fn in_pod(pid: u32, pod: &str, container: &str, mib: u64, activity: f64) -> Process {
    let placement = Placement::Pod { uid: pod.into(), container_id: Some(format!("{pod}-{container}")) };
    running(pid, describe(&placement, 0, "root"), mib, activity)
}

/// Returns a process that the user of this name runs outside any container or job.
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
    for (index, (id, processes)) in computes.into_iter().enumerate() {
        let instance = instances.entry(id).or_insert(GpuInstance {
            id,
            compute_slices: 0,
            memory_slices: None,
            memory: Some(Memory::dedicated(10 * GIB, 0)),
            activity: Activity::default(),
            compute_instances: Vec::new(),
        });
        // The driver samples no process's activity under MIG.
        let processes = processes.into_iter().map(|process| Process { sampled_activity: None, ..process }).collect();
        instance.compute_instances.push(ComputeInstance {
            id: instance.compute_slices,
            index: Some(index as u32),
            uuid: Some(format!("MIG-{index}")),
            profile: "1g.10gb".into(),
            compute_slices: 1,
            activity: Activity::default(),
            users: fixtures::users(processes, Vec::new()),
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

/// Returns the report of a node that has no devices and no findings.
pub fn empty_report(now: Now) -> NodeReport {
    Node::new(Setup::new("n1", Config::default(), now)).report(now)
}

fn start_node(config: &Config, uptime_ms: i64, checkpoint: Option<Checkpoint>) -> Node {
    let mut node = Node::new(Setup {
        boot_id: Some("boot".into()),
        checkpoint: checkpoint.map(|checkpoint| (checkpoint, Vec::new())),
        ..Setup::new("n1", config.clone(), Now { wall: START + uptime_ms, uptime_ms })
    });
    node.step(Input::Driver(DriverState { simulated: true, ..DriverState::default() }));
    node
}

impl Bench {
    /// Makes a node with one GPU for each layout. Their minor numbers run the other way from their indexes.
    pub fn new(config: &str, layouts: Vec<Layout>) -> Bench {
        let config = Config::parse(config).expect("the test's configuration is valid");
        let count = layouts.len() as u32;
        let facts = |index| DeviceFacts {
            index: Some(index),
            minor: Some(count - 1 - index),
            pci_address: Some(format!("0000:{index:02x}:00.0")),
            ..DeviceFacts::default()
        };
        Bench {
            node: start_node(&config, 0, None),
            gpus: (0..).map(facts).zip(layouts).collect(),
            config,
            view: SchedulerView::default(),
            uptime_ms: 0,
            watts: 70,
            findings: Vec::new(),
            spans: Vec::new(),
        }
    }

    /// Samples for `seconds` more, and returns what was booked for them, as lines of "who GPU-seconds basis".
    pub fn run(&mut self, seconds: i64) -> Vec<String> {
        self.spans.clear();
        if self.node.inventory().devices.is_empty() {
            self.sample();
        }
        let end_ms = self.uptime_ms + seconds * 1_000;
        while self.uptime_ms < end_ms {
            self.uptime_ms += self.config.meter.interval.as_millis() as i64;
            self.sample();
        }

        let mut totals: BTreeMap<(&str, String), u64> = BTreeMap::new();
        for record in self.spans.iter().flat_map(|span| &span.records) {
            let key = match record.holder.owner().and_then(|owner| owner.tenant.as_ref()) {
                Some(tenant) => (tenant.name.as_str(), format!(" {}", <&str>::from(record.held.basis))),
                None => (record.holder.state(), String::new()),
            };
            *totals.entry(key).or_default() += record.held.amount;
        }
        let seconds = |amount: u64| (amount as f64 * 1e3 / PART_MS_PER_GPU_SECOND as f64).round() / 1e3;
        totals.into_iter().map(|((who, basis), amount)| format!("{who} {}{basis}", seconds(amount))).collect()
    }

    /// Stays down for `seconds`, and then remembers only its checkpoint.
    pub fn restart(&mut self, seconds: i64) {
        let flush = self.node.step(Input::Stop { uptime_ms: self.uptime_ms }).flush.expect("a stop flushes");
        let saved = serde_json::from_value(serde_json::json!(flush.checkpoint)).expect("a checkpoint reads back");
        self.uptime_ms += seconds * 1_000;
        self.node = start_node(&self.config, self.uptime_ms, Some(saved));
    }

    /// Returns the sum of a figure in the last run, if any record has it.
    pub fn total(&self, measure: Measure) -> Option<u64> {
        let records = self.spans.iter().flat_map(|span| &span.records);
        records.filter_map(|record| record.figures.amount(measure)).reduce(|sum, amount| sum + amount)
    }

    /// Returns the workloads of the last sample.
    pub fn workloads(&self) -> Vec<Workload> {
        self.node.inventory().holdings(0).into_iter().map(|holding| holding.owner.workload).collect()
    }

    /// Returns the kind of each open finding.
    pub fn kinds(&self) -> Vec<&str> {
        self.findings.iter().map(|finding| finding.kind.as_str()).collect()
    }

    /// Returns how many grants of the last sample have no slice.
    pub fn unplaced(&self) -> usize {
        self.node.unplaced_grants().len()
    }

    fn sample(&mut self) {
        let snapshot = ViewSnapshot { view: Arc::new(self.view.clone()), stuck_since_ms: None };
        self.node.step(Input::Views(vec![snapshot]));

        let energy_mj = self.watts * self.uptime_ms as u64;
        for (index, (facts, layout)) in self.gpus.iter().enumerate() {
            let mut reading = fixtures::reading(self.uptime_ms, Some(energy_mj), layout.clone());
            reading.device.uuid = GpuUuid::new(&gpu(index));
            reading.facts = facts.clone().into();
            if let Some(span) = self.node.step(Input::Reading(Box::new(reading))).span() {
                self.spans.push(span.clone());
            }
        }
        if let Some(Observation::Summary(summary)) = self.node.step(Input::Tick(self.uptime_ms)).observation {
            self.findings = summary.findings;
        }
    }
}
