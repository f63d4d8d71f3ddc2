//! Stands where the exporter's collector and its control pages do, between the node and the simulated shims.

use std::sync::Arc;

use gpuledger_model::usage::record::Owner;
use gpuledger_node::control::{PaceKind, PaceLimit, PaceOrder};
use gpuledger_node::input::launches::{LaunchReport, Tick, Timing};
use gpuledger_node::input::reading::ProcessId;
use gpuledger_simulator::kernels::{self, Limit, LimitKind, Order, Report};

/// The process that a report comes from, and where it runs.
pub(super) struct Sender<'a> {
    pub process: ProcessId,
    pub owner: Arc<Owner>,
    pub gpu_uuid: &'a str,
}

/// Returns the node's input for a simulated report, whose times count from the uptime `origin_us`.
pub(super) fn launch_report(report: Report, sender: Sender, origin_us: i64, uptime_ms: i64) -> LaunchReport {
    let tick = |tick: kernels::Tick| Tick {
        at_us: origin_us + tick.at_us,
        launches: tick.launches,
        burst_us: tick.burst_us,
        burst_launches: tick.burst_launches,
        held_us: tick.held_us,
        is_outstanding: Some(tick.is_outstanding),
        timing: tick.timing.map(|(key, duration_ns)| Timing { key, duration_ns }),
    };
    LaunchReport {
        process: sender.process,
        sender: sender.owner,
        device: sender.gpu_uuid.trim_start_matches("GPU-").into(),
        uptime_ms,
        launches: report.launches,
        mix: report.mix,
        ticks: report.ticks.into_iter().map(tick).collect(),
        holds: report.holds.into_iter().map(|hold| origin_us + hold.start..origin_us + hold.end).collect(),
        is_paceable: true,
        is_last: report.is_last,
    }
}

/// Returns the simulator's form of an order. `jobs` are the simulator's processes, in its order.
pub(super) fn simulated_order(order: &PaceOrder, jobs: &[ProcessId], origin_us: i64) -> Order {
    let seconds = |microseconds: i64| microseconds as f64 / 1e6;
    let limit = |limit: &PaceLimit| Limit {
        kind: match limit.kind {
            PaceKind::DutyCycle => LimitKind::DutyCycle,
            PaceKind::Gate => LimitKind::Gate,
        },
        share: limit.share,
        period_seconds: seconds(limit.period_ms * 1_000),
        seed: limit.seed,
        in_flight_seconds: seconds(limit.in_flight_us),
        victims: (0..jobs.len()).filter(|&index| limit.victims.contains(&jobs[index])).collect(),
        rest_seconds: seconds(limit.rest_us),
    };
    Order {
        probe: order.probe_us.as_ref().map(|probe| seconds(probe.start - origin_us)..seconds(probe.end - origin_us)),
        limit: order.limit.as_ref().map(limit),
    }
}
