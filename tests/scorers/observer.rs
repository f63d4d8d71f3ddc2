//! Shows the simulator's frames to the production code as a driver and a progress socket would.

use std::sync::Arc;

use gpuledger_model::finding::contention::GpuPlacement;
use gpuledger_model::tenant::{Targets, Tenant, TenantSource};
use gpuledger_model::usage::record::{Owner, Sharing, Slice};
use gpuledger_model::workload::{Workload, WorkloadKind};
use gpuledger_node::detect::contention::pace::PaceTracker;
use gpuledger_node::detect::contention::{Counters, Resident, Window};
use gpuledger_node::goodput::stream::Stream;
use gpuledger_node::input::progress::{Latencies, Message, Phase, Source};
use gpuledger_node::input::reading::ProcessId;
use gpuledger_simulator::contention::script::Mode;
use gpuledger_simulator::contention::{Observation, ProgressReport, WINDOW_SECONDS};

pub const WINDOW_MS: i64 = WINDOW_SECONDS as i64 * 1_000;

/// Turns the frames of one GPU into the detectors' windows.
pub struct Observer {
    mode: Mode,
    has_gpm: bool,
    /// What does not change about each tenant. A tenant's name is its index.
    pub templates: Vec<Resident>,
    streams: Vec<Option<(Stream, PaceTracker)>>,
}

/// Returns the second at which a report is sent, and its message.
fn message(report: &ProgressReport) -> (f64, Message) {
    match report {
        ProgressReport::Steps { at, count } => (*at, Message { work: Some(*count), ..Message::default() }),
        ProgressReport::Checkpoint { at } => (*at, Message { phase: Some(Phase::Checkpoint), ..Message::default() }),
        ProgressReport::Served { at, latencies: all_seconds, queue_length } => {
            let mut latencies = Latencies::default();
            for &seconds in all_seconds {
                latencies.add(seconds);
            }
            (*at, Message { latencies, queue: Some(*queue_length as f64), ..Message::default() })
        }
    }
}

fn resident(mode: Mode, index: usize) -> Resident {
    let tenant = Some(Tenant { name: index.to_string(), source: TenantSource::User });
    let sharing = match mode {
        Mode::Mps => Sharing::Mps,
        Mode::TimeSlice => Sharing::TimeSlice,
        Mode::Mig => Sharing::Mig,
    };
    let gpu_instance = (sharing == Sharing::Mig).then_some(index as u32);
    let slice = Slice { id: gpu_instance.map_or(String::new(), |id| format!("gi{id}/ci0")).into(), ..Slice::whole() };
    Resident {
        owner: Arc::new(Owner { workload: Workload::new(WorkloadKind::User, index.to_string()), tenant }),
        placement: GpuPlacement { model: "simulated".into(), slice, sharing },
        gpu_instance,
        process: ProcessId::UNSEEN,
        held_gpus: 0.25,
        memory_bytes: None,
        activity: None,
        cpu: None,
        counters: Counters::default(),
        pace: None,
        launches: None,
        targets: Targets::default(),
    }
}

/// Fills in only what a driver in that mode would give.
fn as_observed(mode: Mode, has_gpm: bool, mut resident: Resident, observation: &Observation) -> Resident {
    let Observation { process, memory_bytes, gauges, .. } = observation;
    resident.process = ProcessId { start_ticks: None, pid: *process };
    resident.memory_bytes = Some(*memory_bytes);
    resident.activity = (mode != Mode::Mps).then_some(gauges.time_share);
    resident.cpu = Some(gauges.cores);
    resident.counters = Counters {
        busy: Some(gauges.busy),
        sm: has_gpm.then_some(gauges.sm),
        dram: has_gpm.then_some(gauges.dram),
        pcie: Some(gauges.pcie),
        power: Some(gauges.power),
        clock_mhz: Some(gauges.clock_mhz),
        power_capped: Some(gauges.power_capped),
        overheated: Some(gauges.overheated),
        cpu_wait: Some(gauges.cpu_wait),
        ..Counters::default()
    };
    resident
}

impl Observer {
    pub fn new(mode: Mode, has_gpm: bool, tenants: usize) -> Observer {
        let templates = (0..tenants).map(|index| resident(mode, index)).collect();
        let streams = (0..tenants).map(|_| None).collect();
        Observer { mode, has_gpm, templates, streams }
    }

    pub fn window(&mut self, number: usize, frame: &[Option<Observation>], with_progress: bool) -> Window {
        let during = number as i64 * WINDOW_MS..(number as i64 + 1) * WINDOW_MS;
        let mut residents = Vec::new();
        for ((observation, template), stream) in frame.iter().zip(&self.templates).zip(&mut self.streams) {
            let Some(observation) = observation else { continue };
            let mut resident = as_observed(self.mode, self.has_gpm, template.clone(), observation);
            if with_progress {
                for (at, message) in observation.reports.iter().map(message) {
                    let (stream, pacer) = stream.get_or_insert_default();
                    if let Some(report) =
                        stream.add_message(Source::Process(resident.process), (at * 1e3) as i64, message)
                    {
                        pacer.add(&report);
                    }
                }
            }
            resident.pace =
                stream.as_mut().map(|(_, pacer)| pacer.close_window(during.clone(), resident.targets.quantile()));
            residents.push(resident);
        }
        Window { during, residents }
    }
}
