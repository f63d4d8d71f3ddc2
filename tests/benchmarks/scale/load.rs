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
use gpuledger_model::wire::delivery::{CONTENT_TYPE, EncodedBatch};
use gpuledger_model::wire::report::{DeviceFacts, DeviceReport, Holding, NodeReport};
use gpuledger_model::wire::{self, Origin};
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};

/// The sender shares the aggregator's cores.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MINUTE_MS: u64 = 60_000;
const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(30);
const MODELS: [&str; 4] = ["NVIDIA H100 80GB HBM3", "NVIDIA H200", "NVIDIA A100-SXM4-80GB", "NVIDIA L40S"];

/// Hashes a number with SplitMix64's finaliser.
fn hash(seed: u64) -> u64 {
    let mixed = (seed ^ (seed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}

/// Returns the id and owner of the job that has the slot in this minute. Jobs last as long as those in `month.sql`.
fn job(slot: u64, minute: u64) -> (u64, Arc<Owner>) {
    let hours = match hash(slot) % 100 {
        0..3 => 1,
        3..15 => 4,
        15..40 => 12,
        40..75 => 48,
        _ => 168,
    };
    let id = hash(slot << 32 | ((minute + hash(!slot) % 10_080) / (hours * 60)));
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
            * (1.0 - (hash(id ^ minute << 8 ^ salt) % 1_000_003) as f64 / 1e7)) as u64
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
    let start = Timestamp((minute * MINUTE_MS) as i64);
    let model = MODELS[node as usize % 4];
    let span = |gpu: u64| {
        let sharers = gpu % 2 + 1;
        let records: Vec<Record> = (0..sharers).map(|sharer| record(gpu * 2 + sharer, minute, sharers)).collect();
        let board_energy_mj = records.iter().map(|record| record.figures.amount(Measure::Energy)).sum();
        let device = Device { uuid: GpuUuid::new(&format!("GPU-{gpu:036}")), model: model.into() };
        Span { device, start, end: start + MINUTE_MS as i64, board_energy_mj, records }
    };
    let spans: Vec<Span> = (node * 8..node * 8 + 8).map(span).collect();
    let device = |(index, span): (usize, &Span)| {
        let pci_address = Some(format!("0000:{index:02}:00.0"));
        let driver_version = Some("590.48.01".into());
        let facts = DeviceFacts { pci_address, driver_version, ..DeviceFacts::default() };
        DeviceReport {
            uuid: span.device.uuid.clone(),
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
            .map(move |record| Holding { owner: Owner::clone(record.holder.owner().unwrap()), gpus: gpus.clone() })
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
    if with_finding {
        report.findings.push(serde_json::from_value(finding).unwrap());
    }
    wire::encode(&origin, &[], Some(&report)).unwrap()
}

async fn post(stream: &mut BufReader<TcpStream>, batch: &EncodedBatch) -> std::io::Result<u16> {
    let path = batch.path_and_query();
    let length = batch.body.len();
    let head = format!(
        "POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: {CONTENT_TYPE}\r\ncontent-length: {length}\r\n\r\n"
    );
    stream.write_all(&[head.as_bytes(), &batch.body].concat()).await?;
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head).await? == 0 {
            return Err(std::io::ErrorKind::UnexpectedEof.into());
        }
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap();
    stream.read_exact(&mut vec![0; length]).await?;
    Ok(head[9..12].parse().unwrap())
}

/// Connects from a loopback address of the node's own. With one address for all, the search for a free port would take
/// a whole core.
async fn connect(address: &str, node: u64) -> std::io::Result<BufReader<TcpStream>> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::from_bits(0x7f01_0001 + node as u32), 0).into())?;
    Ok(BufReader::with_capacity(1_024, socket.connect(address.parse().unwrap()).await?))
}

/// Sends a batch until it is accepted, and returns how often the aggregator told it to wait.
async fn deliver(address: &str, node: u64, stream: &mut Option<BufReader<TcpStream>>, batch: &EncodedBatch) -> u64 {
    let mut waits = 0;
    let mut retry = Duration::from_millis(250);
    let began = Instant::now();
    loop {
        if stream.is_none() {
            *stream = connect(address, node).await.ok();
        }
        if let Some(open) = stream {
            match post(open, batch).await {
                Ok(200) => return waits,
                Ok(429 | 503) => waits += 1,
                Ok(status) => panic!("a batch was answered with {status}"),
                Err(_) => *stream = None,
            }
        }
        assert!(began.elapsed() < 10 * MAX_RETRY_INTERVAL, "{address} has not taken a batch in five minutes");
        tokio::time::sleep(retry).await;
        retry = MAX_RETRY_INTERVAL.min(retry * 2);
    }
}

/// How many batches of usage a node delivered, and how often it was told to wait.
struct Sent {
    batches: u64,
    waits: u64,
}

async fn run_node(address: String, node: u64, minutes: Range<u64>, began: Instant, limit: Option<Duration>) -> Sent {
    let mut stream = None;
    let mut batches = 0;
    let mut waits = 0;
    let spool = uuid::Uuid::new_v4();
    let mut names = (0..).map(|previous| (BatchName { spool, sequence: previous + 1 }, previous));
    let mut named_batch = |body| names.next().map(|(name, previous)| EncodedBatch { name, previous, body }).unwrap();
    for minute in minutes.clone() {
        if limit.is_some_and(|limit| began.elapsed() >= limit) {
            break;
        }
        if let Some(limit) = limit
            && batches % 10 == 0
        {
            let body = present_report(node, minutes.end, node.is_multiple_of(10) && began.elapsed() > limit / 3);
            waits += deliver(&address, node, &mut stream, &named_batch(body)).await;
        }
        let body = {
            let (origin, spans, report) = batch(node, minute);
            wire::encode(&origin, &spans, Some(&report)).unwrap()
        };
        waits += deliver(&address, node, &mut stream, &named_batch(body)).await;
        batches += 1;
    }
    Sent { batches, waits }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let number = |index: usize| arguments.get(index).map(|argument| argument.parse::<u64>().unwrap());
    let [nodes, first_ms, minutes] = [2, 3, 4].map(|index| number(index).unwrap());
    let first = first_ms / MINUTE_MS;
    let limit = number(5).map(Duration::from_secs);
    let began = Instant::now();
    let all: tokio::task::JoinSet<_> =
        (0..nodes).map(|node| run_node(arguments[1].clone(), node, first..first + minutes, began, limit)).collect();
    let done = all.join_all().await;
    let batches: u64 = done.iter().map(|sent| sent.batches).sum();
    let waits: u64 = done.iter().map(|sent| sent.waits).sum();
    println!("{}", serde_json::json!({"batches": batches, "seconds": began.elapsed().as_secs_f64(), "waits": waits}));
}
