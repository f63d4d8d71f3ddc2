//! Shows a simulated device to the node as the exporter's collectors would, and the node's orders to the device.

use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::units::MIB;
use gpuledger_model::usage::record::Owner;
use gpuledger_model::usage::span::Device;
use gpuledger_model::wire::report::DeviceFacts;
use gpuledger_node::control::{PaceKind, PaceOrder};
use gpuledger_node::input::host::HostUse;
use gpuledger_node::input::launches::{LaunchReport, Tick, Timing};
use gpuledger_node::input::placement::{Placement, describe};
use gpuledger_node::input::reading::{Activity, Board, Layout, Memory, Process, ProcessId, Reading, SliceUsers};
use gpuledger_node::input::telemetry::{Sensor, Sensors, Telemetry};
use gpuledger_simulator::kernels::{self, Gauges, Limit, LimitKind, Order, Report, Scenario, scenario};

use crate::VICTIM;

const DEVICE: &str = "00000000-aaaa-4bbb-8ccc-dddddddddddd";
/// The configuration accepts no lower target.
const MIN_LATENCY_TARGET_MS: f64 = 10.0;
const FIRST_UID: usize = 2_000;
const FIRST_PID: usize = 1_000;
const MPS_SERVER: ProcessId = ProcessId { start_ticks: Some(1), pid: 900 };
const JOB_BYTES: u64 = 8_192 * MIB;
const DEVICE_BYTES: u64 = 32_768 * MIB;

/// Returns the default settings, with the first tenant protected and the others best-effort.
pub fn config(scenario: &Scenario, is_dry_run: bool) -> Config {
    let mode = if is_dry_run { "dry-run" } else { "enforce" };
    let mut text = format!("[control]\nmode = '{mode}'\n");
    for tenant in 0..kernels::MAX_TENANTS {
        text += &format!("[[tenant]]\nname = '{tenant}'\nmatch = [{{ uid = {} }}]\n", FIRST_UID + tenant);
        if tenant != scenario.jobs[VICTIM].tenant {
            // They consent to restarts, so that a controller which needs any shows it.
            text += "priority = 'best-effort'\nrestartable = true\n";
            continue;
        }
        text += "priority = 'protected'\n";
        if let Some(seconds) = scenario.jobs[VICTIM].latency_target_seconds() {
            text += &format!("latency_target = '{}ms'\n", (seconds * 1e3).ceil().max(MIN_LATENCY_TARGET_MS));
        }
    }
    Config::parse(&text).expect("the configuration is valid")
}

fn process_id(job: usize) -> ProcessId {
    ProcessId { start_ticks: Some(1), pid: (FIRST_PID + job) as u32 }
}

pub fn job_of(process: ProcessId) -> usize {
    process.pid as usize - FIRST_PID
}

fn owner(unit: String, uid: usize) -> Arc<Owner> {
    Arc::new(Owner { workload: describe(&Placement::Unit(unit), uid as u32, &format!("user{uid}")), tenant: None })
}

/// Returns what the shim of a job is to do.
pub fn order_for(job: usize, orders: &[PaceOrder]) -> Order {
    let is_for_job = |order: &&PaceOrder| order.process == process_id(job) && *order.device == *DEVICE;
    let Some(order) = orders.iter().find(is_for_job) else { return Order::default() };
    let seconds = |microseconds: i64| microseconds as f64 / 1e6;
    Order {
        probe: order.probe_us.as_ref().map(|probe| seconds(probe.start)..seconds(probe.end)),
        limit: order.limit.as_ref().map(|limit| Limit {
            kind: match limit.kind {
                PaceKind::DutyCycle => LimitKind::DutyCycle,
                PaceKind::Gate => LimitKind::Gate,
            },
            share: limit.share,
            period_seconds: limit.period_ms as f64 / 1e3,
            seed: limit.seed,
            in_flight_seconds: seconds(limit.in_flight_us),
            victims: limit.victims.iter().copied().map(job_of).collect(),
            rest_seconds: seconds(limit.rest_us),
        }),
    }
}

/// Makes the node's inputs for one scenario.
pub struct Collectors<'a> {
    scenario: &'a Scenario,
    device: Device,
    name: Arc<str>,
    facts: Arc<DeviceFacts>,
    mps_server: Arc<Owner>,
    /// Each job is a workload of its own.
    pub owners: Vec<Arc<Owner>>,
    host_use: Vec<HostUse>,
    joules: f64,
}

impl<'a> Collectors<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let jobs = scenario.jobs.iter().enumerate();
        Collectors {
            scenario,
            device: Device { uuid: GpuUuid::new(&format!("GPU-{DEVICE}")), model: "Simulated GPU".into() },
            name: DEVICE.into(),
            facts: Arc::default(),
            mps_server: owner("mps.service".to_owned(), 0),
            owners: jobs.map(|(index, job)| owner(format!("job{index}.service"), FIRST_UID + job.tenant)).collect(),
            host_use: vec![HostUse::default(); scenario.jobs.len()],
            joules: 0.0,
        }
    }

    /// Under MPS the driver's samples name only the server.
    fn processes(&self, jobs: impl Iterator<Item = usize>, gauges: &Gauges) -> Vec<Process> {
        let is_time_sliced = self.scenario.is_time_sliced;
        let process = |job: usize| Process {
            memory_bytes: Some(JOB_BYTES),
            sampled_activity: is_time_sliced.then(|| gauges.by_job[job]),
            mps_client: !is_time_sliced,
            ..Process::new(process_id(job), self.owners[job].clone())
        };
        let server = (!is_time_sliced).then(|| Process {
            memory_bytes: Some(30 * MIB),
            sampled_activity: Some(gauges.busy),
            named_mps_server: true,
            ..Process::new(MPS_SERVER, self.mps_server.clone())
        });
        jobs.map(process).chain(server).collect()
    }

    /// Returns the reading that ends an interval of one second.
    pub fn reading(&mut self, device: &mut kernels::Device, uptime_ms: i64) -> Reading {
        let gauges = device.take_gauges();
        let watts = 50.0 + 200.0 * gauges.sm;
        self.joules += watts;
        let mut sensors = Sensors::from([
            (Sensor::SmClock, 1.53e9),
            (Sensor::ClockEvents, 0.0),
            (Sensor::Power, watts),
            (Sensor::PowerLimit, 300.0),
            (Sensor::Utilization, gauges.busy),
        ]);
        let has_gpm = self.scenario.has_gpm;
        if has_gpm {
            sensors.extend([(Sensor::Graphics, gauges.busy), (Sensor::Sm, gauges.sm), (Sensor::Dram, gauges.dram)]);
        }

        let processes = self.processes(device.jobs(), &gauges);
        let used_bytes = processes.iter().filter_map(|process| process.memory_bytes).sum();
        let layout = Layout::Whole {
            memory: Some(Memory::dedicated(DEVICE_BYTES, used_bytes)),
            activity: Activity::from_sensors(&sensors),
            users: SliceUsers { processes: Some(processes), ..SliceUsers::default() },
        };
        Reading {
            device: self.device.clone(),
            facts: self.facts.clone(),
            uptime_ms,
            board: Some(Board { energy_mj: Some((self.joules * 1e3) as u64), power_mw: None, layout }),
            telemetry: Telemetry { board: sensors, has_gpm, ..Telemetry::default() },
        }
    }

    pub fn launches(&self, report: Report, uptime_ms: i64) -> LaunchReport {
        let tick = |tick: kernels::Tick| Tick {
            at_us: tick.at_us,
            launches: tick.launches,
            burst_us: tick.burst_us,
            burst_launches: tick.burst_launches,
            held_us: tick.held_us,
            is_outstanding: Some(tick.is_outstanding),
            timing: tick.timing.map(|(key, duration_ns)| Timing { key, duration_ns }),
        };
        LaunchReport {
            process: process_id(report.job),
            sender: self.owners[report.job].clone(),
            device: self.name.clone(),
            uptime_ms,
            launches: report.launches,
            mix: report.mix,
            ticks: report.ticks.into_iter().map(tick).collect(),
            holds: report.holds,
            is_paceable: true,
            is_last: report.is_last,
        }
    }

    /// Returns a process's CPU figures. It keeps a core busy unless it rests, as a thread that polls the device does.
    pub fn host_use(&mut self, process: ProcessId, uptime_ms: i64) -> HostUse {
        let job = job_of(process);
        let last = self.host_use[job];
        let mut cpu = last.cpu.unwrap_or(0.0);
        let mut cpu_wait = last.cpu_wait.unwrap_or(0.0);
        let script = &self.scenario.jobs[job];
        for second in (last.read_at_ms / 1_000).max(script.present.start as i64)..uptime_ms / 1_000 {
            cpu += 1.0;
            for activity in script.activities_at(second as f64) {
                match activity {
                    scenario::Activity::Rest => cpu -= 0.98,
                    scenario::Activity::CpuStarvation { extra, is_visible: true } => cpu_wait += extra / (1.0 + extra),
                    _ => {}
                }
            }
        }
        self.host_use[job] = HostUse {
            read_at_ms: uptime_ms,
            cpu: Some(cpu.max(last.cpu.unwrap_or(0.0))),
            cgroup: Some(job as u64),
            cpu_wait: Some(cpu_wait),
            io_wait: Some(0.0),
        };
        self.host_use[job]
    }
}
