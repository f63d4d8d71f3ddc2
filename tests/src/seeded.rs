//! Generates repeatable pseudo-random usage of every kind, and delivers it as a node would.

use std::ops::Range;
use std::sync::Arc;

use gpuledger_model::ids::{BatchName, GpuUuid};
use gpuledger_model::tenant::{Tenant, TenantSource};
use gpuledger_model::time::{HOUR_MS, Timestamp};
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::{Basis, Figure, Holder, Measure, Owner, Record, Sharing, Slice};
use gpuledger_model::usage::span::{Device, Span, SpanSet};
use gpuledger_model::wire::delivery::{CONTENT_TYPE, EncodedBatch};
use gpuledger_model::wire::{self, Origin};
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use crate::{Daemon, post};

const MODELS: [&str; 4] = ["NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB", "NVIDIA L40S", "NVIDIA B300"];
/// Each namespace comes with the node's name for its tenant, and where that name came from.
const NAMESPACES: [(&str, &str, TenantSource); 7] = [
    ("vision-1", "vision-1", TenantSource::Namespace),
    ("vision-2", "vision", TenantSource::Rule),
    ("speech", "speech", TenantSource::Namespace),
    ("language", "language", TenantSource::Namespace),
    ("guests", "guests", TenantSource::Rule),
    ("sweeps", "sweeps", TenantSource::Namespace),
    ("=é\"'\\ x", "=é\"'\\ x", TenantSource::Namespace),
];

/// A linear congruential generator, which gives the same usage for the same seed.
struct Generator {
    state: u64,
}

impl Generator {
    fn below(&mut self, limit: u64) -> u64 {
        self.state = self.state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.state >> 16) % limit
    }

    /// Picks a pod as a holder. One in 30 has no known owner.
    fn pod(&mut self, sharing: Sharing) -> Holder {
        let (namespace, name, source) = NAMESPACES[self.below(7) as usize];
        let pod = format!("p{}", self.below(3));
        let workload = Workload::new(WorkloadKind::Pod, format!("{namespace}-{pod}"));
        let workload = workload.with(Attribute::Namespace, namespace).with(Attribute::Pod, pod);
        let owner = Owner { workload, tenant: Some(Tenant { name: name.to_owned(), source }) };
        Holder::Workload(Arc::new(if self.below(30) == 0 { Owner::unknown() } else { owner }), sharing)
    }

    /// Divides a device, and returns each holder with its slice and its parts of the device.
    fn shares(&mut self) -> Vec<(Holder, Slice, u64)> {
        let all = Parts::DEVICE.0;
        let whole = Slice::whole;
        let some = 1 + self.below(all - 1);
        let weight = Parts(all / 7 * 3);
        let mig = Slice { id: "gi1/ci0".into(), profile: "3g.40gb".into(), weight };
        match self.below(12) {
            0 => vec![(Holder::Down, whole(), all)],
            1 => vec![(Holder::Unobserved, whole(), all)],
            2 | 3 => vec![(Holder::Idle, whole(), all)],
            4 => vec![(Holder::Idle, mig, weight.0), (Holder::Stranded, whole(), all - weight.0)],
            5 | 6 => vec![(self.pod(Sharing::Mig), mig, weight.0), (Holder::Stranded, whole(), all - weight.0)],
            7 | 8 => vec![(self.pod(Sharing::TimeSlice), whole(), some), (self.pod(Sharing::Mps), whole(), all - some)],
            _ => vec![(self.pod(Sharing::Exclusive), whole(), all)],
        }
    }

    /// Generates the records of one span.
    fn records(&mut self, duration_ms: u64) -> Vec<Record> {
        let is_observed = self.below(5) > 0;
        let basis = if is_observed { Basis::Measured } else { Basis::Bridged };
        let shares = self.shares();
        let max_active = Parts::DEVICE.0 / shares.len() as u64;
        let limits = [(Measure::Active, max_active), (Measure::Energy, 300), (Measure::Memory, 40 << 20)];

        let mut records = Vec::new();
        for (holder, slice, parts) in shares {
            let is_measured = is_observed && holder.owner().is_some();
            let mut record = Record::new(holder, slice, Figure { amount: parts * duration_ms, basis });
            if is_measured {
                for (measure, limit) in limits {
                    record.figures[measure] = Some(Figure { amount: self.below(limit) * duration_ms, basis });
                }
            }
            records.push(record);
        }
        records
    }
}

/// Generates spans that cover each GPU without a gap for `hours` from `start`, which is in RFC 3339.
pub fn usage(gpus: Range<u64>, start: &str, hours: i64) -> Vec<Span> {
    let first = Timestamp(chrono::DateTime::parse_from_rfc3339(start).unwrap().timestamp_millis());
    let last = first + hours * HOUR_MS;
    let mut spans = Vec::new();
    for gpu in gpus {
        let mut generator = Generator { state: first.0 as u64 + gpu };
        let device = Device { uuid: GpuUuid::new(&format!("GPU-{gpu}")), model: MODELS[gpu as usize % 4].into() };
        let mut start = first;
        while start < last {
            let end = last.min(start + 1 + generator.below(4 * HOUR_MS as u64) as i64);
            let records = generator.records((end - start) as u64);
            let energies = records.iter().filter_map(|record| record.figures.amount(Measure::Energy));
            let board_energy_mj = energies.reduce(|sum, energy| sum + energy);
            spans.push(Span { device: device.clone(), start, end, board_energy_mj, records });
            start = end;
        }
    }
    spans
}

/// Posts a body as the first batch of a new spool. Returns the status and the receipt.
pub fn send(aggregator: &Daemon, body: Vec<u8>) -> (u16, String) {
    let spool = gpuledger_model::ids::Digest::sha256(&body).to_string()[..32].parse().unwrap();
    let batch = EncodedBatch { name: BatchName { spool, sequence: 1 }, previous: 0, body };
    post(&format!("{}{}", aggregator.url(), batch.path_and_query()), CONTENT_TYPE, &batch.body)
}

/// Delivers spans as one batch from a node, and asserts that the aggregator stored it.
#[track_caller]
pub fn deliver(aggregator: &Daemon, cluster: &str, node: &str, spans: Vec<Span>) {
    let origin = Origin { cluster: cluster.into(), node: node.into(), simulated: false };
    let mut set = SpanSet::default();
    set.extend(spans);
    let (status, receipt) = send(aggregator, wire::encode(&origin, set.spans(), None).unwrap());
    assert!(status == 200 && receipt.contains("\"stored\""), "{receipt}");
}
