//! The readings that a sampler would take of a simulated device.

use std::collections::HashMap;
use std::sync::Arc;

use gpuledger_exporter::progress::{Said, Source};
use gpuledger_exporter::reading::{
    Activity, Board, ComputeInstance, GpuInstance, Layout, Memory, Process, ProcessId, Reading, Users,
};
use gpuledger_exporter::workload::{self, cgroup::Placement};
use gpuledger_model::config::Config;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::record::Owner;
use gpuledger_model::span::Device;
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::MIB;
use gpuledger_model::workload::Workload;
use gpuledger_simulator::fleet::{self, Fault, Job, Role};
use gpuledger_simulator::physics::{DRAM_PER_BUSY, Moment, SM_PER_BUSY, TENSOR_PER_BUSY};

use super::progress::Reporter;

fn id(job: &Job) -> ProcessId {
    ProcessId { start_ticks: Some(job.during.start as u64), pid: job.pid }
}

pub(super) struct SimulatedDevice<'a> {
    simulated: &'a fleet::Device,
    device: Device,
    booted: Timestamp,
    owners: HashMap<u32, Arc<Owner>>,
    read_at_ms: i64,
    joules: f64,
    reporter: Reporter,
}

impl<'a> SimulatedDevice<'a> {
    pub fn new(simulated: &'a fleet::Device, booted: Timestamp, config: &Config) -> Self {
        let owner = |job: &Job| {
            // Each job is a Slurm job of its tenant's service account.
            let workload = job.tenant.as_ref().map_or_else(Workload::unknown, |tenant| {
                workload::describe(&Placement::SlurmJob(job.pid.to_string()), 2_000, &format!("svc-{tenant}"))
            });
            Arc::new(Owner { tenant: config.tenants.name_on_node(&config.cluster, &workload, booted), workload })
        };
        Self {
            simulated,
            device: Device { uuid: GpuUuid::new(&simulated.uuid), model: simulated.spec().name.into() },
            booted,
            owners: simulated.jobs.iter().map(|job| (job.pid, owner(job))).collect(),
            read_at_ms: booted.0,
            joules: 0.0,
            reporter: Reporter::default(),
        }
    }

    /// The reading, which is `None` while the driver hangs, and what the jobs report. Both show the interval that
    /// they end, in which the generated fleet does not change.
    pub fn read(&mut self, uptime_ms: i64) -> (Option<Reading>, Vec<Said>) {
        let now_ms = self.booted.0 + uptime_ms;
        let moment = self.simulated.at(now_ms - 1);
        let seconds = (now_ms - std::mem::replace(&mut self.read_at_ms, now_ms)) as f64 / 1e3;
        self.joules += moment.watts() * seconds;
        let report = |job: &Job| {
            let message = self.reporter.report(job, moment.activity(job), seconds)?;
            Some(Said { source: Source::Process(id(job)), sender: self.owners[&job.pid].clone(), uptime_ms, message })
        };
        let reports =
            self.simulated.slices().into_iter().flat_map(|slice| moment.jobs(slice)).filter_map(report).collect();
        if self.simulated.has_fault(Fault::Hung, now_ms - 1) {
            return (None, reports);
        }
        let energy_mj = Some((self.joules * 1e3).round() as u64);
        let board = (!moment.lost).then(|| Board { energy_mj, power_mw: None, layout: self.layout(&moment) });
        let (device, facts, telemetry) = (self.device.clone(), Arc::default(), Default::default());
        (Some(Reading { device, facts, uptime_ms, board, telemetry }), reports)
    }

    fn layout(&self, moment: &Moment) -> Layout {
        let device = self.simulated;
        let memory = |slice| {
            Some(Memory {
                total_bytes: device.memory_mib(slice) * MIB,
                used_bytes: moment.used_memory_mib(slice) * MIB,
            })
        };
        let counters = |slice| {
            let counter = |per_busy: f64| device.spec().has_gpm.then(|| per_busy * moment.busy(slice));
            Activity {
                busy: counter(1.0),
                sm: counter(SM_PER_BUSY),
                tensor: counter(TENSOR_PER_BUSY),
                dram: counter(DRAM_PER_BUSY),
                ..Activity::default()
            }
        };
        if device.mig.is_none() {
            let activity = Activity { busy: Some(moment.busy(0)), ..counters(0) };
            return Layout::Whole { memory: memory(0), activity, users: self.users(moment, 0) };
        }
        // The generated fleet has one compute instance in each GPU instance.
        let instance = |index| {
            let slice = device.mig_slice(index)?;
            let compute = ComputeInstance {
                id: slice.compute_instance,
                uuid: None,
                profile: device.slice_name(index)?.into(),
                compute_slices: slice.compute_slices,
                activity: Activity::default(),
                users: self.users(moment, index),
            };
            Some(GpuInstance {
                id: slice.gpu_instance,
                compute_slices: slice.compute_slices,
                memory_slices: None,
                memory: memory(index),
                activity: counters(index),
                compute_instances: vec![compute],
            })
        };
        let compute_slices = device.spec().compute_slices();
        let instances = device.slices().into_iter().filter_map(instance).collect();
        Layout::Mig { compute_slices, memory_slices: compute_slices.next_power_of_two(), instances }
    }

    fn users(&self, moment: &Moment, slice: usize) -> Users {
        let process = |job: &Job| Process {
            id: id(job),
            owner: self.owners[&job.pid].clone(),
            memory_bytes: Some(job.memory_mib * MIB),
            sampled_activity: self.simulated.mig.is_none().then(|| moment.sampled_activity(job)),
            recent_activity: None,
            mps_client: job.role == Role::MpsClient,
            named_mps_server: job.role == Role::MpsServer,
            unclaimed: false,
        };
        Users { processes: Some(moment.jobs(slice).map(process).collect()), ..Users::default() }
    }
}
