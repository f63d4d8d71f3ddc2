//! Delivers a simulated fleet's minutes as its exporters would: `load ADDRESS NODES FIRST_MS MINUTES CONNECTIONS`.
//!
//! Its nodes have 8 GPUs and 12 workloads each. It prints what it did as JSON.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuledger_model::delivery::{CONTENT_TYPE, Parcel};
use gpuledger_model::ids::{BatchName, GpuUuid};
use gpuledger_model::node::{DeviceFacts, DeviceReport, Holding, NodeReport};
use gpuledger_model::record::{Basis, Figure, Holder, Measure, Owner, Record, Sharing, Slice};
use gpuledger_model::span::{Device, Span};
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::Parts;
use gpuledger_model::wire::{self, Origin};
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

const MINUTE_MS: u64 = 60_000;
const MODELS: [&str; 4] = ["NVIDIA H100 80GB HBM3", "NVIDIA H200", "NVIDIA A100-SXM4-80GB", "NVIDIA L40S"];

/// SplitMix64's finaliser.
fn scatter(of: u64) -> u64 {
    let own = (of ^ (of >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let own = (own ^ (own >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    own ^ (own >> 31)
}

/// The job that has the slot in this minute. Jobs last as long as those in `month.sql`.
fn job(slot: u64, minute: u64) -> (u64, Arc<Owner>) {
    let hours = [(3, 1), (15, 4), (40, 12), (75, 48), (100, 168)].into_iter().find(|own| scatter(slot) % 100 < own.0);
    let id = scatter(slot << 32 | ((minute + scatter(!slot) % 10_080) / (hours.unwrap().1 * 60)));
    let workload = Workload::new(WorkloadKind::Pod, format!("{id:032x}/main"))
        .with(Attribute::Namespace, format!("team-{:03}-{}", id % 500, id / 500 % 2))
        .with(Attribute::Pod, format!("train-{:x}", id >> 16))
        .with(Attribute::PodUid, format!("{id:032x}"))
        .with(Attribute::Container, "main");
    (id, Arc::new(Owner { workload, tenant: None }))
}

/// Each figure is its job's own level, and moves by up to a tenth from one minute to the next.
fn record(slot: u64, minute: u64, sharers: u64) -> Record {
    let (id, owner) = job(slot, minute);
    let (sharing, basis) =
        if sharers == 1 { (Sharing::Exclusive, Basis::Measured) } else { (Sharing::TimeSlice, Basis::Sampled) };
    let held = Parts::DEVICE.0 * MINUTE_MS / sharers;
    let mut record = Record::new(Holder::Workload(owner, sharing), Slice::whole(), Figure { amount: held, basis });
    let noisy = |most: u64, salt: u64| {
        (most as f64
            * (0.3 + (id % 60) as f64 / 100.0)
            * (1.0 - (scatter(id ^ minute << 8 ^ salt) % 1_000_003) as f64 / 1e7)) as u64
    };
    let memory_kib = (id % 30 + 4) << 20;
    for (measure, amount) in [
        (Measure::Active, noisy(held, 1)),
        (Measure::SmActive, noisy(held * 8 / 10, 2)),
        (Measure::TensorActive, noisy(held * 4 / 10, 3)),
        (Measure::DramActive, noisy(held * 5 / 10, 4)),
        (Measure::Energy, noisy(700 * MINUTE_MS / sharers, 5)),
        (Measure::Memory, memory_kib * MINUTE_MS),
    ] {
        record.figures[measure] = Some(Figure { amount, basis });
    }
    Record { memory_peak_bytes: Some(memory_kib << 10), ..record }
}

fn batch(node: u64, minute: u64) -> Vec<u8> {
    let (start, model) = (Timestamp((minute * MINUTE_MS) as i64), MODELS[node as usize % 4]);
    let span = |gpu: u64| {
        let records = Vec::from_iter((0..=gpu % 2).map(|own| record(gpu * 2 + own, minute, gpu % 2 + 1)));
        let board_energy_mj = records.iter().map(|own| own.figures.amount(Measure::Energy)).sum();
        let device = Device { uuid: GpuUuid::new(&format!("GPU-{gpu:036}")), model: model.into() };
        Span { device, start, end: start + MINUTE_MS as i64, board_energy_mj, records }
    };
    let spans = Vec::from_iter((node * 8..node * 8 + 8).map(span));
    let device = |(index, own): (usize, &Span)| {
        let (pci_address, driver_version) = (Some(format!("0000:{index:02}:00.0")), Some("590.48.01".into()));
        let facts = DeviceFacts { pci_address, driver_version, ..DeviceFacts::default() };
        DeviceReport {
            uuid: own.device.uuid.clone(),
            model: model.into(),
            mig: false,
            lost: false,
            fabric_domain: None,
            facts,
        }
    };
    let holdings = spans.iter().flat_map(|span| {
        let gpus = vec![(span.device.uuid.clone(), Parts(Parts::DEVICE.0 / span.records.len() as u64))];
        span.records
            .iter()
            .map(move |own| Holding { owner: Owner::clone(own.holder.owner().unwrap()), gpus: gpus.clone() })
    });
    let report = NodeReport {
        at: spans[0].end,
        exporter_version: "load".into(),
        node_kind: None,
        control: None,
        goodput: Vec::new(),
        rules_digest: String::new(),
        overdue_after_ms: 121_000,
        problems: Vec::new(),
        devices: spans.iter().enumerate().map(device).collect(),
        holdings: holdings.collect(),
        findings: Vec::new(),
    };
    let origin = Origin { cluster: "default".into(), node: format!("node-{node:05}"), simulated: true };
    wire::encode(&origin, &spans, Some(&report)).unwrap()
}

async fn post(stream: &mut BufReader<TcpStream>, parcel: &Parcel) -> std::io::Result<u16> {
    let (path, length) = (parcel.path_and_query(), parcel.body.len());
    let head = format!(
        "POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: {CONTENT_TYPE}\r\ncontent-length: {length}\r\n\r\n"
    );
    stream.write_all(&[head.as_bytes(), &parcel.body].concat()).await?;
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head).await? == 0 {
            return Err(std::io::ErrorKind::UnexpectedEof.into());
        }
    }
    let length = head.lines().find_map(|own| own.strip_prefix("content-length: ")).unwrap().parse().unwrap();
    stream.read_exact(&mut vec![0; length]).await?;
    Ok(head[9..12].parse().unwrap())
}

/// Returns how often it was told to wait.
async fn deliver(address: String, nodes: Vec<u64>, minutes: std::ops::Range<u64>, spools: u128) -> u64 {
    let (mut stream, mut waits) = (None, 0);
    for turn in 0..minutes.clone().count() * nodes.len() {
        let (minute, node) = (minutes.start + (turn / nodes.len()) as u64, nodes[turn % nodes.len()]);
        let (spool, previous) = (uuid::Uuid::from_u128(spools ^ u128::from(node)), minute - minutes.start);
        let parcel = Parcel { name: BatchName { spool, sequence: previous + 1 }, previous, body: batch(node, minute) };
        loop {
            if stream.is_none() {
                stream = Some(BufReader::new(TcpStream::connect(&address).await.unwrap()));
            }
            match post(stream.as_mut().unwrap(), &parcel).await {
                Ok(200) => break,
                Ok(429 | 503) => waits += 1,
                Ok(status) => panic!("a batch was answered with {status}"),
                Err(_) => stream = None,
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
    waits
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let [nodes, first_ms, minutes, connections] = [2, 3, 4, 5].map(|at| arguments[at].parse::<u64>().unwrap());
    let (first, spools, began) = (first_ms / MINUTE_MS, uuid::Uuid::new_v4().as_u128(), Instant::now());
    let mut all = tokio::task::JoinSet::new();
    for own in 0..connections.min(nodes) {
        let nodes = (own..nodes).step_by(connections as usize).collect();
        all.spawn(deliver(arguments[1].clone(), nodes, first..first + minutes, spools));
    }
    let waits: u64 = all.join_all().await.into_iter().sum();
    println!(
        "{}",
        serde_json::json!({"batches": nodes * minutes, "seconds": began.elapsed().as_secs_f64(), "waits": waits})
    );
}
