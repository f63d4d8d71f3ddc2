//! Seeded usage of every sort, delivered as a node would.

use std::ops::Range;
use std::sync::Arc;

use gpuledger_model::ids::{BatchName, GpuUuid};
use gpuledger_model::tenant::{Tenant, TenantSource};
use gpuledger_model::time::{HOUR_MS, Timestamp};
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::{Basis, Figure, Holder, Measure, Owner, Record, Sharing, Slice};
use gpuledger_model::usage::span::{Device, Span, SpanSet};
use gpuledger_model::wire::delivery::{CONTENT_TYPE, Parcel};
use gpuledger_model::wire::{self, Origin};
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use crate::{Daemon, post};

const MODELS: [&str; 4] = ["NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB", "NVIDIA L40S", "NVIDIA B300"];
/// Each with the node's name for its tenant.
const NAMESPACES: [(&str, &str, TenantSource); 7] = [
    ("vision-1", "vision-1", TenantSource::Namespace),
    ("vision-2", "vision", TenantSource::Rule),
    ("speech", "speech", TenantSource::Namespace),
    ("language", "language", TenantSource::Namespace),
    ("guests", "guests", TenantSource::Rule),
    ("sweeps", "sweeps", TenantSource::Namespace),
    ("=é\"'\\ x", "=é\"'\\ x", TenantSource::Namespace),
];

struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 16) % limit
    }

    fn pod(&mut self, sharing: Sharing) -> Holder {
        let ((namespace, name, source), pod) = (NAMESPACES[self.below(7) as usize], format!("p{}", self.below(3)));
        let workload = Workload::new(WorkloadKind::Pod, format!("{namespace}-{pod}"));
        let workload = workload.with(Attribute::Namespace, namespace).with(Attribute::Pod, pod);
        let owner = Owner { workload, tenant: Some(Tenant { name: name.to_owned(), source }) };
        Holder::Workload(Arc::new(if self.below(30) == 0 { Owner::unknown() } else { owner }), sharing)
    }

    /// Each holder with its slice and its parts of the device.
    fn shares(&mut self) -> Vec<(Holder, Slice, u64)> {
        let (all, whole) = (Parts::DEVICE.0, Slice::whole);
        let (some, weight) = (1 + self.below(all - 1), Parts(all / 7 * 3));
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
}

/// Every moment of each GPU from `start`, which is in RFC 3339.
pub fn usage(gpus: Range<u64>, start: &str, hours: i64) -> Vec<Span> {
    let first = Timestamp(chrono::DateTime::parse_from_rfc3339(start).unwrap().timestamp_millis());
    let (last, mut spans) = (first + hours * HOUR_MS, Vec::new());
    for gpu in gpus {
        let (mut dice, mut start) = (Dice(first.0 as u64 + gpu), first);
        let device = Device { uuid: GpuUuid::new(&format!("GPU-{gpu}")), model: MODELS[gpu as usize % 4].into() };
        while start < last {
            let end = last.min(start + 1 + dice.below(4 * HOUR_MS as u64) as i64);
            let (ms, is_known, shares) = ((end - start) as u64, dice.below(5) > 0, dice.shares());
            let (basis, count) = (if is_known { Basis::Measured } else { Basis::Bridged }, shares.len() as u64);
            let record = |(holder, slice, parts): (Holder, Slice, u64)| {
                let is_measured = is_known && holder.owner().is_some();
                let mut record = Record::new(holder, slice, Figure { amount: parts * ms, basis });
                let limits =
                    [(Measure::Active, Parts::DEVICE.0 / count), (Measure::Energy, 300), (Measure::Memory, 40 << 20)];
                for (measure, limit) in limits.into_iter().filter(|_| is_measured) {
                    record.figures[measure] = Some(Figure { amount: dice.below(limit) * ms, basis });
                }
                record
            };
            let records: Vec<Record> = shares.into_iter().map(record).collect();
            let energy = records.iter().filter_map(|own| own.figures.amount(Measure::Energy)).reduce(|a, b| a + b);
            spans.push(Span { device: device.clone(), start, end, board_energy_mj: energy, records });
            start = end;
        }
    }
    spans
}

/// As the first batch of a spool of its own. Gives the status and the receipt.
pub fn send(aggregator: &Daemon, body: Vec<u8>) -> (u16, String) {
    let spool = gpuledger_model::ids::Digest::of(&body).to_string()[..32].parse().unwrap();
    let parcel = Parcel { name: BatchName { spool, sequence: 1 }, previous: 0, body };
    post(&format!("{}{}", aggregator.url(), parcel.path_and_query()), CONTENT_TYPE, &parcel.body)
}

#[track_caller]
pub fn deliver(aggregator: &Daemon, cluster: &str, node: &str, spans: Vec<Span>) {
    let (origin, mut set) =
        (Origin { cluster: cluster.into(), node: node.into(), simulated: false }, SpanSet::default());
    set.extend(spans);
    let (status, receipt) = send(aggregator, wire::encode(&origin, set.spans(), None).unwrap());
    assert!(status == 200 && receipt.contains("\"stored\""), "{receipt}");
}
