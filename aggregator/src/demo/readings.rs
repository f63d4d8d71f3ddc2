//! A simulated device: the readings that a sampler would take of it, and what a cap and a restart do to its jobs.

use std::collections::HashMap;
use std::sync::Arc;

use gpuledger_exporter::enforce::Rehearsal;
use gpuledger_model::config::Config;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::MIB;
use gpuledger_model::usage::record::Owner;
use gpuledger_model::usage::span::Device;
use gpuledger_model::wire::report::DeviceFacts;
use gpuledger_model::workload::Workload;
use gpuledger_node::input::placement::{Placement, describe};
use gpuledger_node::input::progress::{ProgressMessage, Source};
use gpuledger_node::input::reading::{
    Activity, Board, ComputeInstance, GpuInstance, Layout, Memory, Process, ProcessId, Reading, Users,
};
use gpuledger_node::input::telemetry::{Telemetry, Xid};
use gpuledger_simulator::fleet::{self, Fault, Job, Role};
use gpuledger_simulator::physics::{DRAM_PER_BUSY, Moment, SM_PER_BUSY, TENSOR_PER_BUSY};

use super::progress::Reporter;
use super::sensors;

/// Clear of the ids that the simulator gives out.
const REQUEUED_PID_STEP: u32 = 100_000_000;

fn id(job: &Job) -> ProcessId {
    ProcessId { start_ticks: Some(job.during.start as u64), pid: job.pid }
}

/// Each job is a Slurm job of its tenant's service account.
fn owner(job: &Job, config: &Config, booted: Timestamp) -> Arc<Owner> {
    let workload = job.tenant.as_ref().map_or_else(Workload::unknown, |tenant| {
        describe(&Placement::SlurmJob(job.pid.to_string()), 2_000, &format!("svc-{tenant}"))
    });
    Arc::new(Owner { tenant: config.tenants.name_on_node(&config.cluster, &workload, booted), workload })
}

pub(super) struct SimulatedDevice {
    simulated: fleet::Device,
    device: Device,
    facts: Arc<DeviceFacts>,
    booted: Timestamp,
    owners: HashMap<u32, Arc<Owner>>,
    /// What the jobs that started under a cap would keep busy without it.
    uncapped_demands: HashMap<u32, f64>,
    read_at_ms: i64,
    joules: f64,
    reporter: Reporter,
}

impl SimulatedDevice {
    pub fn new(simulated: fleet::Device, facts: Arc<DeviceFacts>, booted: Timestamp, config: &Config) -> Self {
        Self {
            device: Device { uuid: GpuUuid::new(&simulated.uuid), model: simulated.spec().name.into() },
            facts,
            booted,
            owners: simulated.jobs.iter().map(|job| (job.pid, owner(job, config, booted))).collect(),
            simulated,
            uncapped_demands: HashMap::new(),
            read_at_ms: booted.0,
            joules: 0.0,
            reporter: Reporter::default(),
        }
    }

    /// Goes on with other jobs and faults.
    pub fn follow(&mut self, simulated: fleet::Device, config: &Config) {
        let next = Self::new(simulated, self.facts.clone(), self.booted, config);
        *self = Self { read_at_ms: self.read_at_ms, joules: self.joules, ..next };
    }

    /// Gives the MPS clients that start before the next reading their tenants' caps.
    pub fn launch_until(&mut self, uptime_ms: i64, control: &mut Rehearsal) {
        let interval = self.read_at_ms..self.booted.0 + uptime_ms;
        let starts = |job: &&mut Job| job.role == Role::MpsClient && interval.contains(&job.during.start);
        for job in self.simulated.jobs.iter_mut().filter(starts) {
            let tenant = self.owners[&job.pid].tenant.as_ref();
            if let Some(percent) = tenant.and_then(|own| control.launch(&self.device.uuid, &own.name, job.pid)) {
                self.uncapped_demands.insert(job.pid, job.demand);
                job.demand = job.demand.min(percent / 100.0);
            }
        }
    }

    /// Ends the workload's job here, and queues the rest of it as a new one.
    pub fn requeue(&mut self, workload: &Owner, away_ms: i64, config: &Config) {
        let (jobs, now_ms) = (&mut self.simulated.jobs, self.read_at_ms);
        let is_its = |job: &&mut Job| self.owners[&job.pid].workload.is(&workload.workload);
        let Some(job) = jobs.iter_mut().filter(|job| job.during.contains(&now_ms)).find(is_its) else { return };
        let demand = self.uncapped_demands.remove(&job.pid).unwrap_or(job.demand);
        let during = now_ms + away_ms..std::mem::replace(&mut job.during.end, now_ms);
        let rest = Job { pid: job.pid.wrapping_add(REQUEUED_PID_STEP), demand, during, ..job.clone() };
        self.owners.insert(rest.pid, owner(&rest, config, self.booted));
        jobs.push(rest);
    }

    /// Those that come before the next reading.
    pub fn xids_until(&self, uptime_ms: i64) -> Vec<Xid> {
        let since_ms = self.read_at_ms - self.booted.0;
        let all = self.simulated.health.xids.iter();
        all.filter(|own| (since_ms..uptime_ms).contains(&(own.at_ms - self.booted.0)))
            .map(|own| Xid {
                gpu: self.device.uuid.clone(),
                code: own.code as u32,
                gpu_instance: own.gpu_instance,
                compute_instance: None,
                since_ms,
                uptime_ms,
            })
            .collect()
    }

    /// The reading, which is `None` while the driver hangs, and what the jobs report. Both show the interval that
    /// they end, in which the generated fleet does not change.
    pub fn read(&mut self, uptime_ms: i64, with_sensors: bool) -> (Option<Reading>, Vec<ProgressMessage>) {
        let now_ms = self.booted.0 + uptime_ms;
        let moment = self.simulated.at(now_ms - 1);
        let seconds = (now_ms - std::mem::replace(&mut self.read_at_ms, now_ms)) as f64 / 1e3;
        self.joules += moment.watts() * seconds;
        let report = |job: &Job| {
            let message = self.reporter.report(job, moment.activity(job), seconds)?;
            Some(ProgressMessage {
                source: Source::Process(id(job)),
                sender: self.owners[&job.pid].clone(),
                uptime_ms,
                message,
            })
        };
        let reports =
            self.simulated.slices().into_iter().flat_map(|slice| moment.jobs(slice)).filter_map(report).collect();
        if self.simulated.has_fault(Fault::Hung, now_ms - 1) {
            return (None, reports);
        }
        let energy_mj = Some((self.joules * 1e3).round() as u64);
        let board = (!moment.lost).then(|| Board { energy_mj, power_mw: None, layout: self.layout(&moment) });
        let telemetry = if with_sensors { sensors::telemetry(&moment, self.joules) } else { Telemetry::default() };
        let (device, facts) = (self.device.clone(), self.facts.clone());
        (Some(Reading { device, facts, uptime_ms, board, telemetry }), reports)
    }

    fn layout(&self, moment: &Moment) -> Layout {
        let device = &self.simulated;
        let memory =
            |slice| Some(Memory::dedicated(device.memory_mib(slice) * MIB, moment.used_memory_mib(slice) * MIB));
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
                index: Some(index as u32),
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
        Layout::Mig {
            compute_slices,
            memory_slices: compute_slices.next_power_of_two(),
            instances,
            hides_instances: false,
        }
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
