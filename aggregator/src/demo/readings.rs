//! A simulated device: the readings that a sampler would take of it, and what a cap and a restart do to its jobs.

use std::collections::HashMap;
use std::sync::Arc;

use gpuledger_exporter::enforce::SimulatedEnforcer;
use gpuledger_model::config::Config;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::MIB;
use gpuledger_model::usage::record::Owner;
use gpuledger_model::usage::span::Device;
use gpuledger_model::wire::report::DeviceFacts;
use gpuledger_model::workload::Workload;
use gpuledger_node::Input;
use gpuledger_node::control::PaceOrder;
use gpuledger_node::input::placement::{Placement, describe};
use gpuledger_node::input::progress::{ProgressMessage, Source};
use gpuledger_node::input::reading::{
    Activity, Board, ComputeInstance, GpuInstance, Layout, Memory, Process, ProcessId, Reading, SliceUsers,
};
use gpuledger_node::input::telemetry::{Telemetry, Xid};
use gpuledger_simulator::fleet::physics::{DRAM_PER_BUSY, DeviceInstant, SM_PER_BUSY, TENSOR_PER_BUSY};
use gpuledger_simulator::fleet::{self, Fault, Job, Role};
use gpuledger_simulator::scenarios::unmodified::{MEETING_MS, Meeting};

use super::progress::Reporter;
use super::{sensors, shims};

/// A requeued job's PID is this much higher, which is clear of those that the simulator gives out.
const REQUEUED_PID_STEP: u32 = 100_000_000;

fn process_id(job: &Job) -> ProcessId {
    ProcessId { start_ticks: Some(job.during.start as u64), pid: job.pid }
}

/// Each job is a Slurm job of its tenant's service account.
fn owner(job: &Job, config: &Config, booted: Timestamp) -> Arc<Owner> {
    let workload = job.tenant.as_ref().map_or_else(Workload::unknown, |tenant| {
        describe(&Placement::SlurmJob(job.pid.to_string()), 2_000, &format!("svc-{tenant}"))
    });
    Arc::new(Owner { tenant: config.tenants.name_on_node(&config.cluster, &workload, booted), workload })
}

/// One of the simulator's devices, with what a collector would remember of it.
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
    /// The jobs that have the shim, while they are here. They report no progress.
    pub meeting: Option<Meeting>,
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
            meeting: None,
        }
    }

    /// Goes on with other jobs and faults.
    pub fn continue_with(&mut self, simulated: fleet::Device, config: &Config) {
        let next = Self::new(simulated, self.facts.clone(), self.booted, config);
        *self = Self { read_at_ms: self.read_at_ms, joules: self.joules, meeting: self.meeting.take(), ..next };
    }

    /// Gives the MPS clients that start before the next reading their tenants' caps.
    pub fn launch_until(&mut self, uptime_ms: i64, enforcer: &mut SimulatedEnforcer) {
        let interval = self.read_at_ms..self.booted.0 + uptime_ms;
        let starts = |job: &&mut Job| job.role == Role::MpsClient && interval.contains(&job.during.start);
        for job in self.simulated.jobs.iter_mut().filter(starts) {
            let tenant = self.owners[&job.pid].tenant.as_ref();
            if let Some(percent) = tenant.and_then(|tenant| enforcer.launch(&self.device.uuid, &tenant.name, job.pid)) {
                self.uncapped_demands.insert(job.pid, job.demand);
                job.demand = job.demand.min(percent / 100.0);
            }
        }
    }

    /// Ends the workload's job here, and queues the rest of it as a new one.
    pub fn requeue(&mut self, workload: &Owner, queued_ms: i64, config: &Config) {
        let now_ms = self.read_at_ms;
        let jobs = &mut self.simulated.jobs;
        let is_of_workload = |job: &&mut Job| self.owners[&job.pid].workload.is_same(&workload.workload);
        let Some(job) = jobs.iter_mut().filter(|job| job.during.contains(&now_ms)).find(is_of_workload) else { return };
        let demand = self.uncapped_demands.remove(&job.pid).unwrap_or(job.demand);
        let during = now_ms + queued_ms..job.during.end;
        job.during.end = now_ms;
        let rest = Job { pid: job.pid.wrapping_add(REQUEUED_PID_STEP), demand, during, ..job.clone() };
        self.owners.insert(rest.pid, owner(&rest, config, self.booted));
        jobs.push(rest);
    }

    /// Hands the controller's orders to the shims.
    pub fn pace(&mut self, orders: &[PaceOrder]) {
        let Some(meeting) = &mut self.meeting else { return };
        let origin_us = (meeting.start_ms - self.booted.0) * 1_000;
        let processes: Vec<ProcessId> = meeting.jobs.iter().map(process_id).collect();
        meeting.set_orders(|job| {
            let order = orders.iter().find(|order| order.process == process_id(job));
            order.map(|order| shims::simulated_order(order, &processes, origin_us)).unwrap_or_default()
        });
    }

    /// Plays the jobs that have the shim until this uptime, so that the next reading shows what they did. Returns their
    /// shims' reports.
    pub fn play_meeting(&mut self, uptime_ms: i64, config: &Config) -> Vec<Input> {
        let Some(meeting) = &mut self.meeting else { return Vec::new() };
        let now_ms = self.booted.0 + uptime_ms;
        let reports = meeting.run_until(now_ms);
        for job in &meeting.jobs {
            self.owners.entry(job.pid).or_insert_with(|| owner(job, config, self.booted));
            self.simulated.jobs.retain(|earlier| earlier.pid != job.pid);
            self.simulated.jobs.push(job.clone());
        }

        let origin_us = (meeting.start_ms - self.booted.0) * 1_000;
        let mut inputs = Vec::new();
        for report in reports {
            let job = &meeting.jobs[report.job];
            let owner = self.owners[&job.pid].clone();
            let sender = shims::Sender { process: process_id(job), owner, gpu_uuid: &self.simulated.uuid };
            inputs.push(Input::Launches(Box::new(shims::launch_report(report, sender, origin_us, uptime_ms))));
        }
        self.meeting.take_if(|meeting| now_ms >= meeting.start_ms + MEETING_MS);
        inputs
    }

    /// Returns what the collectors would give for the interval that ends at this uptime: the XIDs, a reading unless
    /// the driver hangs, and the jobs' reports. The generated fleet does not change within an interval.
    pub fn inputs_until(&mut self, uptime_ms: i64, with_sensors: bool) -> Vec<Input> {
        let mut inputs: Vec<Input> = self.xids_until(uptime_ms).map(Input::Xid).collect();

        let now_ms = self.booted.0 + uptime_ms;
        let instant = self.simulated.at(now_ms - 1);
        let seconds = (now_ms - self.read_at_ms) as f64 / 1e3;
        self.read_at_ms = now_ms;
        self.joules += instant.watts() * seconds;

        if !self.simulated.has_fault(Fault::Hung, now_ms - 1) {
            let energy_mj = Some((self.joules * 1e3).round() as u64);
            inputs.push(Input::Reading(Box::new(Reading {
                device: self.device.clone(),
                facts: self.facts.clone(),
                uptime_ms,
                board: (!instant.lost).then(|| Board { energy_mj, power_mw: None, layout: self.layout(&instant) }),
                telemetry: if with_sensors { sensors::telemetry(&instant, self.joules) } else { Telemetry::default() },
            })));
        }

        // The jobs of a meeting have the device to themselves.
        let jobs = self.simulated.slices().into_iter().flat_map(|slice| instant.jobs(slice));
        for job in jobs.filter(|_| self.meeting.is_none()) {
            if let Some(message) = self.reporter.report(job, instant.activity(job), seconds) {
                let source = Source::Process(process_id(job));
                let sender = self.owners[&job.pid].clone();
                inputs.push(Input::Progress(ProgressMessage { source, sender, uptime_ms, message }));
            }
        }
        inputs
    }

    fn xids_until(&self, uptime_ms: i64) -> impl Iterator<Item = Xid> {
        let since_ms = self.read_at_ms - self.booted.0;
        let interval = self.read_at_ms..self.booted.0 + uptime_ms;
        let xids = self.simulated.health.xids.iter().filter(move |xid| interval.contains(&xid.at_ms));
        xids.map(move |xid| Xid {
            gpu: self.device.uuid.clone(),
            code: xid.code as u32,
            gpu_instance: xid.gpu_instance,
            compute_instance: None,
            since_ms,
            uptime_ms,
        })
    }

    fn layout(&self, instant: &DeviceInstant) -> Layout {
        let device = &self.simulated;
        let memory =
            |slice| Some(Memory::dedicated(device.memory_mib(slice) * MIB, instant.used_memory_mib(slice) * MIB));
        let counters = |slice| {
            let counter = |per_busy: f64| device.spec().has_gpm.then(|| per_busy * instant.busy(slice));
            Activity {
                busy: counter(1.0),
                sm: counter(SM_PER_BUSY),
                tensor: counter(TENSOR_PER_BUSY),
                dram: counter(DRAM_PER_BUSY),
                ..Activity::default()
            }
        };
        if device.mig.is_none() {
            let activity = Activity { busy: Some(instant.busy(0)), ..counters(0) };
            return Layout::Whole { memory: memory(0), activity, users: self.users(instant, 0) };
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
                users: self.users(instant, index),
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

    fn users(&self, instant: &DeviceInstant, slice: usize) -> SliceUsers {
        let process = |job: &Job| Process {
            id: process_id(job),
            owner: self.owners[&job.pid].clone(),
            memory_bytes: Some(job.memory_mib * MIB),
            sampled_activity: self.simulated.mig.is_none().then(|| instant.sampled_activity(job)),
            recent_activity: None,
            mps_client: job.role == Role::MpsClient,
            named_mps_server: job.role == Role::MpsServer,
            unclaimed: false,
        };
        SliceUsers { processes: Some(instant.jobs(slice).map(process).collect()), ..SliceUsers::default() }
    }
}
