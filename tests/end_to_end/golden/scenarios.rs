//! The scenarios of the golden files. Each is one hour on one H100 of 80 GiB, which draws 360 W and is read each minute.

use std::sync::Arc;

use gpuledger_model::usage::record::Owner;
use gpuledger_model::workload::{Attribute, Workload};
use gpuledger_node::Input;
use gpuledger_node::fixtures::{GIB, reading, users, whole};
use gpuledger_node::input::placement::{Placement, describe};
use gpuledger_node::input::reading::{Activity, ComputeInstance, GpuInstance, Layout, Memory, Process, ProcessId};
use gpuledger_node::input::telemetry::{Sensor, Sensors};
use gpuledger_node::input::view::{Alias, Amount, DeviceName, Grant, SchedulerView, Target, ViewSnapshot};

const MILLIJOULES_PER_MINUTE: u64 = 360_000 * 60;

fn read(minute: i64, layout: Layout) -> Input {
    let mut sensors = Sensors::from([(Sensor::Power, 360.0), (Sensor::Temperature, 61.0)]);
    if let Layout::Whole { memory: Some(memory), activity, .. } = &layout {
        sensors.insert(Sensor::MemoryTotal, memory.total_bytes as f64);
        sensors.insert(Sensor::MemoryUsed, memory.used_bytes as f64);
        sensors.insert(Sensor::Utilization, activity.busy.unwrap());
    }
    let mut reading = reading(minute * 60_000, Some(minute as u64 * MILLIJOULES_PER_MINUTE), layout);
    reading.telemetry.board = sensors;
    Input::Reading(Box::new(reading))
}

fn process(pid: u32, workload: Workload, gib: u64, sampled_activity: Option<f64>) -> Process {
    let owner = Arc::new(Owner { workload, tenant: None });
    let id = ProcessId { start_ticks: Some(1), pid };
    Process { memory_bytes: Some(gib * GIB), sampled_activity, ..Process::new(id, owner) }
}

fn vision(gib: u64, sampled_activity: Option<f64>) -> Process {
    process(101, describe(&Placement::Host, 2001, "vision"), gib, sampled_activity)
}

fn speech(gib: u64, sampled_activity: Option<f64>) -> Process {
    process(102, describe(&Placement::Host, 2002, "speech"), gib, sampled_activity)
}

/// Makes the view of a scheduler that has granted each workload a fraction of the GPU.
fn scheduler(fractions: &[(&Workload, f64)]) -> Input {
    let mut view = SchedulerView { active: true, ..SchedulerView::default() };
    for &(workload, fraction) in fractions {
        view.workloads.extend(Alias::for_workload(workload).map(|alias| (alias, workload.clone())));
        view.grants.push(Grant {
            workload: workload.clone(),
            target: Target::Device(DeviceName::Uuid("GPU-1".into())),
            amount: Amount::ratio(fraction),
            unconfirmed_since_ms: None,
        });
    }
    Input::Views(vec![ViewSnapshot { view: Arc::new(view), stuck_since_ms: None }])
}

/// The GPU is idle for 15 minutes. Then one user has it, and keeps it 80% busy.
pub fn exclusive(minute: i64) -> Vec<Input> {
    let layout = if minute > 15 {
        whole(Some(0.8), users(vec![vision(40, Some(0.8))], vec![]))
    } else {
        whole(Some(0.0), users(vec![], vec![]))
    };
    vec![read(minute, layout)]
}

/// Two MIG instances are in use, a third is empty, and one compute slice is in no instance.
pub fn mig(minute: i64) -> Vec<Input> {
    let instance = |id, profile: &str, compute_slices, memory_slices, busy, processes: Vec<Process>| GpuInstance {
        id,
        compute_slices,
        memory_slices: Some(memory_slices),
        memory: Some(Memory::dedicated(
            u64::from(memory_slices) * 10 * GIB,
            processes.iter().filter_map(|process| process.memory_bytes).sum(),
        )),
        activity: Activity { busy: Some(busy), ..Activity::default() },
        compute_instances: vec![ComputeInstance {
            id: 0,
            index: None,
            uuid: None,
            profile: profile.into(),
            compute_slices,
            activity: Activity::default(),
            users: users(processes, vec![]),
        }],
    };
    let instances = vec![
        instance(1, "3g.40gb", 3, 4, 0.7, vec![vision(30, None)]),
        instance(5, "2g.20gb", 2, 2, 0.35, vec![speech(10, None)]),
        instance(13, "1g.10gb", 1, 1, 0.0, vec![]),
    ];
    vec![read(minute, Layout::Mig { compute_slices: 7, memory_slices: 8, instances, hides_instances: false })]
}

/// Two MPS clients keep the GPU 80% busy, and the driver credits all of that to the MPS server.
pub fn mps(minute: i64) -> Vec<Input> {
    let server = process(100, describe(&Placement::Host, 0, "root"), 0, Some(0.8));
    let processes = vec![
        Process { named_mps_server: true, ..server },
        Process { mps_client: true, ..vision(30, Some(0.0)) },
        Process { mps_client: true, ..speech(10, Some(0.0)) },
    ];
    vec![read(minute, whole(Some(0.8), users(processes, vec![])))]
}

/// Two processes with little memory take turns on the GPU.
pub fn time_slice(minute: i64) -> Vec<Input> {
    let processes = vec![vision(4, Some(0.45)), speech(4, Some(0.3))];
    vec![read(minute, whole(Some(0.75), users(processes, vec![])))]
}

/// One pod has half of the GPU and stays within that. Another has a quarter, and never opens it.
pub fn kubernetes(minute: i64) -> Vec<Input> {
    let pod = |uid: &str, namespace: &str, name: &str| {
        let placement = Placement::Pod { uid: uid.into(), container_id: None };
        describe(&placement, 0, "root").with(Attribute::Namespace, namespace).with(Attribute::Pod, name)
    };
    let training = pod("00000000-0000-4000-8000-000000000001", "vision", "train-0");
    let notebook = pod("00000000-0000-4000-8000-000000000002", "notebooks", "jupyter-0");
    let layout = whole(Some(0.4), users(vec![process(101, training.clone(), 20, Some(0.4))], vec![]));
    vec![scheduler(&[(&training, 0.5), (&notebook, 0.25)]), read(minute, layout)]
}

/// A job has the whole GPU. The driver hangs after minute 20, and answers again at minute 30.
pub fn slurm(minute: i64) -> Vec<Input> {
    let job = describe(&Placement::SlurmJob("4711".into()), 2003, "user3").with(Attribute::SlurmAccount, "physics");
    let mut inputs = vec![scheduler(&[(&job, 1.0)])];
    if !(21..30).contains(&minute) {
        inputs.push(read(minute, whole(Some(0.9), users(vec![process(101, job, 60, Some(0.9))], vec![]))));
    }
    inputs
}
