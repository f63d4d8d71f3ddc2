//! Runs a script through the production code, from a workload's messages to the detectors' episodes.

use std::sync::Arc;

use gpuledger_exporter::detect::contention::{Counters, Detector, Resident, Window};
use gpuledger_exporter::progress::{Latencies, Message, Pacer, Phase, Source, Stream};
use gpuledger_exporter::reading::ProcessId;
use gpuledger_model::config::Targets;
use gpuledger_model::contention::{Evidence, Resource, Seat};
use gpuledger_model::finding::Kind;
use gpuledger_model::record::{Owner, Sharing, Slice};
use gpuledger_model::tenant::{Tenant, TenantSource};
use gpuledger_model::workload::{Workload, WorkloadKind};
use gpuledger_simulator::contention::script::{Mode, Script};
use gpuledger_simulator::contention::{Frame, Said, Seen, WINDOW_SECONDS};

const WINDOW_MS: i64 = WINDOW_SECONDS as i64 * 1_000;

/// What stands of one tenant in one window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Claim {
    pub evidence: Evidence,
    /// The window in which its episode is said to have begun.
    pub start: usize,
    pub aggressor: Option<usize>,
    /// It holds now, and is not just waiting to clear.
    pub holds: bool,
}

fn message(said: &Said) -> (f64, Message) {
    match said {
        Said::Steps(at, count) => (*at, Message { work: Some(*count), ..Message::default() }),
        Said::Checkpoint(at) => (*at, Message { phase: Some(Phase::Checkpoint), ..Message::default() }),
        Said::Served(at, all, queue) => {
            let mut latencies = Latencies::default();
            all.iter().for_each(|&seconds| latencies.add(seconds));
            (*at, Message { latencies, queue: Some(*queue as f64), ..Message::default() })
        }
    }
}

fn resident(script: &Script, index: usize) -> Resident {
    let tenant = Some(Tenant { name: index.to_string(), source: TenantSource::User });
    let sharing = match script.mode {
        Mode::Mps => Sharing::Mps,
        Mode::TimeSlice => Sharing::TimeSlice,
        Mode::Mig => Sharing::Mig,
    };
    let gpu_instance = (sharing == Sharing::Mig).then_some(index as u32);
    let slice = Slice { id: gpu_instance.map_or(String::new(), |id| format!("gi{id}/ci0")).into(), ..Slice::whole() };
    Resident {
        owner: Arc::new(Owner { workload: Workload::new(WorkloadKind::User, index.to_string()), tenant }),
        seat: Seat { model: "simulated".into(), slice, sharing },
        gpu_instance,
        under_mps: sharing == Sharing::Mps,
        process: ProcessId::UNSEEN,
        held: 0.25,
        memory_bytes: None,
        activity: None,
        cpu: None,
        counters: Counters::default(),
        pace: None,
        targets: Targets::default(),
    }
}

/// Only what a driver in that mode would give.
fn as_seen(script: &Script, mut resident: Resident, Seen { process, memory_bytes, gauges, .. }: &Seen) -> Resident {
    (resident.process, resident.memory_bytes) = (ProcessId { start_ticks: None, pid: *process }, Some(*memory_bytes));
    (resident.activity, resident.cpu) = ((script.mode != Mode::Mps).then_some(gauges.time_share), Some(gauges.cores));
    resident.counters = Counters {
        busy: Some(gauges.busy),
        sm: script.has_gpm.then_some(gauges.sm),
        dram: script.has_gpm.then_some(gauges.dram),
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

/// By tenant and window.
pub fn claims(script: &Script, frames: &[Frame], target: Option<f64>, with_progress: bool) -> Vec<Vec<Option<Claim>>> {
    let mut templates: Vec<Resident> = (0..script.actors.len()).map(|index| resident(script, index)).collect();
    templates[0].targets.latency_seconds = target;
    let mut streams: Vec<Option<(Stream, Pacer)>> = templates.iter().map(|_| None).collect();
    let (mut detector, mut claims) = (Detector::default(), vec![vec![None; frames.len()]; templates.len()]);
    let index = |owner: &Owner| templates.iter().position(|own| own.owner.workload.is(&owner.workload));
    for (window, frame) in frames.iter().enumerate() {
        let (during, mut residents) = (window as i64 * WINDOW_MS..(window as i64 + 1) * WINDOW_MS, Vec::new());
        for ((seen, template), stream) in frame.iter().zip(&templates).zip(&mut streams) {
            let Some(seen) = seen else { continue };
            let mut resident = as_seen(script, template.clone(), seen);
            for (at, message) in seen.said.iter().filter(|_| with_progress).map(message) {
                let (stream, pacer) = stream.get_or_insert_default();
                stream
                    .take(Source::Process(resident.process), (at * 1e3) as i64, message)
                    .iter()
                    .for_each(|own| pacer.add(own));
            }
            resident.pace = stream.as_mut().map(|own| own.1.take(during.clone(), resident.targets.quantile()));
            residents.push(resident);
        }
        detector.observe(Window { during: during.clone(), residents });
        for (resident, episode) in detector.episodes() {
            let verdict = &episode.verdict;
            if let Some(victim) = index(&resident.owner)
                .filter(|_| verdict.kind == Kind::Contention && verdict.resource != Resource::MemoryCapacity)
            {
                claims[victim][window] = Some(Claim {
                    evidence: verdict.evidence.min(Evidence::Measured),
                    start: (episode.start_ms / WINDOW_MS) as usize,
                    aggressor: verdict.aggressor.as_deref().and_then(index),
                    holds: episode.held_ms == during.end,
                });
            }
        }
    }
    claims
}
