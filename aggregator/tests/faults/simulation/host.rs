//! Simulates a node's clocks and GPUs, as an exporter finds them.

use std::sync::Arc;

use gpuledger_model::ids::GpuUuid;
use gpuledger_model::tenant::{Tenant, TenantSource};
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Owner;
use gpuledger_model::usage::span::Device;
use gpuledger_model::wire::Origin;
use gpuledger_model::wire::report::{DeviceFacts, DeviceReport, NodeReport};
use gpuledger_model::workload::{Workload, WorkloadKind};
use gpuledger_node::input::reading::{Activity, Board, Claim, Layout, Memory, Reading, SliceUsers};
use gpuledger_node::input::time::Now;

use super::TICK_MS;
use super::auditor::{Holder, Truth, WATTS};

/// The ledger refuses dates that are so far ahead.
pub const FAR_FUTURE_MS: i64 = 800 * 86_400_000;

/// A simulated node.
pub struct Host {
    pub origin: Origin,
    /// Each GPU's number, with its PCI slot.
    pub gpus: Vec<(usize, usize)>,
    /// The tick at which the node booted, or will boot. Its uptime counts from one tick earlier.
    pub booted: i64,
    /// The wall clock is wrong by the sum of this field and the next.
    pub step_ms: i64,
    pub leap_ms: i64,
    /// Whether the clock has ever been years ahead.
    pub was_far_future: bool,
    /// Whether an exporter here has lost its checkpoint, which it needs to recover from dates that are years ahead.
    pub lost_checkpoint: bool,
}

impl Host {
    /// Returns whether the node's dates are years ahead, or were and may not have been corrected since.
    pub fn may_be_far_future(&self) -> bool {
        self.leap_ms == FAR_FUTURE_MS || (self.was_far_future && (self.leap_ms < 0 || self.lost_checkpoint))
    }

    pub fn now(&self, truth: &Truth, tick: i64) -> Now {
        let wall = Timestamp(truth.time_ms(tick) + self.step_ms + self.leap_ms);
        Now { wall, uptime_ms: (tick - self.booted + 1) * TICK_MS }
    }

    /// The model is the cluster's name, so that a statement has a balance for each seed.
    fn device(&self, gpu: usize) -> Device {
        let cluster = &*self.origin.cluster;
        Device { uuid: GpuUuid::new(&format!("GPU-{cluster}-{gpu}")), model: cluster.into() }
    }

    /// Returns what an exporter reads from `gpu` at `tick`.
    pub fn read(&self, truth: &Truth, gpu: usize, tick: i64) -> Reading {
        let claim = |Holder { workload: id, tenant, quarters }: Holder| {
            let tenant = Some(Tenant { name: tenant, source: TenantSource::SlurmAccount });
            let owner = Arc::new(Owner { workload: Workload::new(WorkloadKind::SlurmJob, &id), tenant });
            Claim { owner, compute: quarters as f64 / 4.0, memory: 0.0, confirmed: true }
        };
        let claims = truth.holders(gpu, tick).into_iter().map(claim).collect();
        let layout = Layout::Whole {
            memory: Some(Memory::dedicated(80 << 30, 0)),
            activity: Activity { busy: Some(0.0), ..Activity::default() },
            users: SliceUsers { processes: Some(Vec::new()), claims, ..SliceUsers::default() },
        };
        let uptime_ms = self.now(truth, tick).uptime_ms;
        let board = Some(Board { energy_mj: Some((uptime_ms * WATTS) as u64), power_mw: None, layout });
        Reading { device: self.device(gpu), facts: Arc::default(), uptime_ms, board, telemetry: Default::default() }
    }

    pub fn report(&self, at: Timestamp) -> NodeReport {
        let device = |&(gpu, slot): &(usize, usize)| {
            let Device { uuid, model } = self.device(gpu);
            let facts = DeviceFacts { pci_address: Some(format!("0000:{slot:02x}:00.0")), ..DeviceFacts::default() };
            DeviceReport { uuid, model: model.to_string(), mig: false, lost: false, fabric_domain: None, facts }
        };
        NodeReport {
            at,
            exporter_version: "simulated".into(),
            node_kind: None,
            rules_digest: String::new(),
            overdue_after_ms: 3 * TICK_MS as u32,
            problems: Vec::new(),
            devices: self.gpus.iter().map(device).collect(),
            holdings: Vec::new(),
            findings: Vec::new(),
            goodput: Vec::new(),
            control: None,
        }
    }
}
