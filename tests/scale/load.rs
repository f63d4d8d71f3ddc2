//! Delivers a simulated fleet's minutes as its exporters would: `load ADDRESS NODES FIRST_MS MINUTES [SECONDS]`.
//!
//! Its nodes have 8 GPUs and 12 workloads each. Each has one batch on its way at a time. It prints what it did as JSON.
//! With `SECONDS`, the minutes are a backlog of which only so much is sent. Each node then puts its present report
//! ahead of every ten batches, and from a third of the time on, the reports of every tenth node have a finding.

#![allow(clippy::unwrap_used)]

use std::net::Ipv4Addr;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use gpuledger_model::ids::{BatchName, GpuUuid};
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::{Basis, Figure, Holder, Measure, Owner, Record, Sharing, Slice};
use gpuledger_model::usage::span::{Device, Span};
use gpuledger_model::wire::delivery::{CONTENT_TYPE, Parcel};
use gpuledger_model::wire::report::{DeviceFacts, DeviceReport, Holding, NodeReport};
use gpuledger_model::wire::{self, Origin};
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};

/// The sender shares the aggregator's cores.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MINUTE_MS: u64 = 60_000;
const LONGEST_RETRY: Duration = Duration::from_secs(30);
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

fn batch(node: u64, minute: u64) -> (Origin, Vec<Span>, NodeReport) {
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
    (origin, spans, report)
}

fn present_report(node: u64, minute: u64, with_finding: bool) -> Vec<u8> {
    let (origin, _, mut report) = batch(node, minute);
    report.at = SystemTime::now().into();
    let finding = serde_json::json!({
        "id": origin.node, "kind": "load", "severity": "high", "tenants": [], "summary": "", "advice": "",
        "details": {}, "start": "2025-09-30T00:00:00Z", "end": null, "page": false, "simulated": true,
    });
    report.findings.extend(with_finding.then(|| serde_json::from_value(finding).unwrap()));
    wire::encode(&origin, &[], Some(&report)).unwrap()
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

/// From a loopback address of the node's own: with one for all, the search for a free port takes a whole core.
async fn connect(address: &str, node: u64) -> std::io::Result<BufReader<TcpStream>> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::from_bits(0x7f01_0001 + node as u32), 0).into())?;
    Ok(BufReader::with_capacity(1_024, socket.connect(address.parse().unwrap()).await?))
}

/// Returns how often it was told to wait.
async fn deliver(address: &str, node: u64, stream: &mut Option<BufReader<TcpStream>>, parcel: &Parcel) -> u64 {
    let (mut waits, mut retry, began) = (0, Duration::from_millis(250), Instant::now());
    loop {
        if stream.is_none() {
            *stream = connect(address, node).await.ok();
        }
        if let Some(open) = stream {
            match post(open, parcel).await {
                Ok(200) => return waits,
                Ok(429 | 503) => waits += 1,
                Ok(status) => panic!("a batch was answered with {status}"),
                Err(_) => *stream = None,
            }
        }
        assert!(began.elapsed() < 10 * LONGEST_RETRY, "{address} has not taken a batch in five minutes");
        tokio::time::sleep(retry).await;
        retry = LONGEST_RETRY.min(retry * 2);
    }
}

/// Returns its batches of usage, and its waits.
async fn run_node(address: String, node: u64, minutes: Range<u64>, began: Instant, time: Option<Duration>) -> [u64; 2] {
    let (mut stream, [mut batches, mut waits], spool) = (None, [0; 2], uuid::Uuid::new_v4());
    let mut names = (0..).map(|previous| (BatchName { spool, sequence: previous + 1 }, previous));
    let mut parcel = |body| names.next().map(|(name, previous)| Parcel { name, previous, body }).unwrap();
    for minute in minutes.clone().take_while(|_| time.is_none_or(|own| began.elapsed() < own)) {
        if let Some(time) = time.filter(|_| batches % 10 == 0) {
            let body = present_report(node, minutes.end, node.is_multiple_of(10) && began.elapsed() > time / 3);
            waits += deliver(&address, node, &mut stream, &parcel(body)).await;
        }
        let body = {
            let (origin, spans, report) = batch(node, minute);
            wire::encode(&origin, &spans, Some(&report)).unwrap()
        };
        waits += deliver(&address, node, &mut stream, &parcel(body)).await;
        batches += 1;
    }
    [batches, waits]
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let number = |at: usize| arguments.get(at).map(|own| own.parse::<u64>().unwrap());
    let [nodes, first_ms, minutes] = [2, 3, 4].map(|at| number(at).unwrap());
    let (first, time, began) = (first_ms / MINUTE_MS, number(5).map(Duration::from_secs), Instant::now());
    let all: tokio::task::JoinSet<_> =
        (0..nodes).map(|node| run_node(arguments[1].clone(), node, first..first + minutes, began, time)).collect();
    let done = all.join_all().await;
    let [batches, waits] = [0, 1].map(|at| done.iter().map(|own| own[at]).sum::<u64>());
    println!("{}", serde_json::json!({"batches": batches, "seconds": began.elapsed().as_secs_f64(), "waits": waits}));
}
