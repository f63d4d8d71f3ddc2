//! Builds readings for the unit tests.

use std::sync::Arc;

use gpuledger_model::ids::GpuUuid;
use gpuledger_model::tenant::{Tenant, TenantSource};
use gpuledger_model::usage::record::Owner;
use gpuledger_model::usage::span::Device;
use gpuledger_model::wire::report::DeviceFacts;
use gpuledger_model::workload::{Workload, WorkloadKind};

use crate::input::reading::*;

pub const GIB: u64 = 1 << 30;

pub fn owner(name: &str) -> Arc<Owner> {
    let tenant = Some(Tenant { name: name.into(), source: TenantSource::Rule });
    Arc::new(Owner { workload: Workload::new(WorkloadKind::User, name), tenant })
}

pub fn process(pid: u32, name: &str, gib: u64, sampled_activity: Option<f64>) -> Process {
    let id = ProcessId { start_ticks: Some(1), pid };
    Process { memory_bytes: Some(gib * GIB), sampled_activity, ..Process::new(id, owner(name)) }
}

pub fn claim(name: &str, compute: f64, memory: f64) -> Claim {
    Claim { owner: owner(name), compute, memory, confirmed: true }
}

pub fn users(processes: Vec<Process>, claims: Vec<Claim>) -> SliceUsers {
    SliceUsers { processes: Some(processes), claims, ..SliceUsers::default() }
}

/// An 80 GiB device whose used memory is its processes'.
pub fn whole(busy: Option<f64>, users: SliceUsers) -> Layout {
    let used_bytes = users.processes.iter().flatten().filter_map(|process| process.memory_bytes).sum();
    let memory = Some(Memory::dedicated(80 * GIB, used_bytes));
    Layout::Whole { memory, activity: Activity { busy, ..Activity::default() }, users }
}

pub fn reading(uptime_ms: i64, energy_mj: Option<u64>, layout: Layout) -> Reading {
    let device = Device { uuid: GpuUuid::new("GPU-1"), model: "H100".into() };
    Reading {
        device,
        facts: Arc::default(),
        uptime_ms,
        board: Some(Board { energy_mj, power_mw: None, layout }),
        telemetry: Default::default(),
    }
}

/// Makes a reading of the device `GPU-INDEX`, which has no energy counter.
pub fn reading_of(index: u32, uptime_ms: i64, layout: Layout) -> Reading {
    let device = Device { uuid: GpuUuid::new(&format!("GPU-{index}")), model: "H100".into() };
    let facts = DeviceFacts { index: Some(index), ..DeviceFacts::default() };
    Reading { device, facts: facts.into(), ..reading(uptime_ms, None, layout) }
}
