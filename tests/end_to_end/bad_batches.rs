//! Tests that malformed and oversized batches are refused with their cause, by an aggregator whose memory is capped.
//!
//! The Arrow messages here are built by hand, because Arrow's own writer cannot produce invalid ones.

use std::io::Write;
use std::sync::Arc;

use arrow_ipc as ipc;
use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset};
use gpuledger_model::ids::Digest;
use gpuledger_model::time::{DAY_MS, Timestamp};
use gpuledger_model::usage::record::{Basis, Figure, Holder, Measure, Owner, Sharing};
use gpuledger_model::usage::span::Span;
use gpuledger_model::wire::MAX_BATCH_BYTES;
use gpuledger_model::wire::delivery::CONTENT_TYPE;
use gpuledger_tests::batches::{batch_body, deliver, minute_span, origin};
use gpuledger_tests::{Identity, Rig, decimal_value, run};

const MIB: usize = 1 << 20;
const MEMORY_CAP: u64 = 512 << 20;

/// Frames one Arrow IPC message: the continuation marker, the header's length, the header, and a body of zeros.
fn message(
    mut builder: FlatBufferBuilder,
    kind: ipc::MessageHeader,
    header: WIPOffset<UnionWIPOffset>,
    body_bytes: usize,
) -> Vec<u8> {
    let arguments = ipc::MessageArgs {
        version: ipc::MetadataVersion::V5,
        header_type: kind,
        header: Some(header),
        bodyLength: body_bytes as i64,
        custom_metadata: None,
    };
    let message = ipc::Message::create(&mut builder, &arguments);
    builder.finish(message, None);
    let mut header = builder.finished_data().to_vec();
    header.resize(header.len().next_multiple_of(8), 0);
    [&[0xff; 4], &(header.len() as u32).to_le_bytes()[..], &header, &vec![0; body_bytes]].concat()
}

/// Builds a schema message whose columns are all the same integer field.
fn schema(columns: usize, name: &str, report: Option<&str>) -> Vec<u8> {
    let mut builder = FlatBufferBuilder::new();
    let origin = serde_json::json!(origin()).to_string();
    let integer = ipc::Int::create(&mut builder, &ipc::IntArgs { bitWidth: 64, is_signed: true });
    let name = Some(builder.create_string(name));
    let type_ = Some(integer.as_union_value());
    let field = ipc::FieldArgs { name, type_type: ipc::Type::Int, type_, ..Default::default() };
    let field = ipc::Field::create(&mut builder, &field);

    let mut metadata = vec![("gpuledger.version", "1"), ("gpuledger.origin", origin.as_str())];
    if let Some(report) = report {
        metadata.push(("gpuledger.report", report));
    }
    let mut pairs = Vec::new();
    for (key, value) in metadata {
        let key = Some(builder.create_string(key));
        let value = Some(builder.create_string(value));
        pairs.push(ipc::KeyValue::create(&mut builder, &ipc::KeyValueArgs { key, value }));
    }

    let fields = Some(builder.create_vector(&vec![field; columns]));
    let custom_metadata = Some(builder.create_vector(&pairs));
    let schema = ipc::Schema::create(&mut builder, &ipc::SchemaArgs { fields, custom_metadata, ..Default::default() });
    message(builder, ipc::MessageHeader::Schema, schema.as_union_value(), 0)
}

/// Builds a record batch message whose columns all point at the same bytes. Those are not aligned, so Arrow would copy
/// them once for each column.
fn table(columns: usize, rows: i64, bytes: usize, compressed: bool) -> Vec<u8> {
    let mut builder = FlatBufferBuilder::new();
    let nodes = Some(builder.create_vector(&vec![ipc::FieldNode::new(rows, 0); columns]));
    let buffers =
        Some(builder.create_vector(&[ipc::Buffer::new(0, 0), ipc::Buffer::new(1, bytes as i64)].repeat(columns)));
    let compression = compressed.then(|| ipc::BodyCompression::create(&mut builder, &Default::default()));
    let table = ipc::RecordBatchArgs { length: rows, nodes, buffers, compression, variadicBufferCounts: None };
    let table = ipc::RecordBatch::create(&mut builder, &table);
    message(builder, ipc::MessageHeader::RecordBatch, table.as_union_value(), bytes + 8)
}

/// Encodes a batch of one valid minute, after `change` has edited it.
fn changed(change: impl FnOnce(&mut Span)) -> Vec<u8> {
    let mut span = minute_span("gpu", "greedy", 0);
    change(&mut span);
    batch_body(&[span])
}

/// Encodes a batch of one minute that begins at `start`.
fn dated(start: Timestamp) -> Vec<u8> {
    changed(|span| {
        span.start = start;
        span.end = Timestamp(start.0.saturating_add(60_000));
    })
}

/// Encodes a batch of 420 workloads with 1,200 attributes each.
fn many_attributes() -> Vec<u8> {
    let mut owner = Owner::unknown();
    owner.workload.attributes.extend((0..1_200).map(|key| (key.to_string(), "")));
    let span = |number: i64| {
        let mut span = minute_span("gpu", "", number);
        let mut owner = owner.clone();
        owner.workload.id = number.to_string();
        span.records[0].holder = Holder::Workload(Arc::new(owner), Sharing::Exclusive);
        span
    };
    let spans: Vec<Span> = (0..420).map(span).collect();
    batch_body(&spans)
}

#[test]
fn a_malformed_or_oversized_batch_is_refused_with_its_cause_under_a_memory_cap() {
    let rig = Rig::new(Identity::Staged, "1s");
    let aggregator = rig.start_aggregator();
    aggregator.limit_heap_growth(MEMORY_CAP);
    let url = aggregator.url();
    let mut sequences = 1..;
    let mut answer = |body| deliver(&url, 1, sequences.next().unwrap(), body).expect("the aggregator has died");

    let maximum = Some(Figure { amount: u64::MAX, basis: Basis::Measured });
    let stream = |columns, table: Vec<u8>| [schema(columns, "n", None), table].concat();
    for (body, cause) in [
        (changed(|span| span.records[0].held.amount *= 2), "where one device has"),
        (changed(|span| span.records.push(span.records[0].clone())), "where one device has"),
        (changed(|span| span.records[0].figures[Measure::Active] = maximum), "more than a device can have"),
        (changed(|span| span.records[0].figures[Measure::Memory] = maximum), "more than a device can have"),
        (changed(|span| span.end = span.start + 3_000 * DAY_MS), "crosses a quarter of an hour"),
        (dated(Timestamp(0)), "between the years 2000 and 2099"),
        (dated(Timestamp(i64::MIN)), "between the years 2000 and 2099"),
        (dated(Timestamp(i64::MAX)), "between the years 2000 and 2099"),
        (dated(Timestamp::PLAUSIBLE.end + -DAY_MS), "over a year ahead"),
        (stream(1, table(1, 1, 64, true)), "is compressed"),
        (stream(128, table(128, MIB as i64, 8 * MIB, false)), "buffers that overlap"),
        (stream(1, table(1, 1 << 40, 64, false)), "more rows than its bytes"),
        (stream(0, table(0, i64::MAX, 0, false)), "more rows than its bytes"),
        (stream(1, table(1, 0, 0, false).repeat(5_000)), "over 4096 tables"),
        (schema(129, "n", None), "over 128 columns"),
        (schema(100, &"n".repeat(8 * MIB), None), "far more than its size"),
        ([0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f, 0].into(), "a length in it is wrong"),
        (many_attributes(), "over 500000 attributes"),
    ] {
        let (status, text) = answer(body);
        assert!(status == 422 && text.contains(cause), "expected {cause:?} in {status} {text}");
    }

    // Each of these objects would take hundreds of bytes once it was parsed.
    let objects = r#"{"":0},"#.repeat(MIB);
    let report = format!(r#"{{"findings":[{{"details":{{"":[{objects}0]}}}}]}}"#);
    let (status, _) = answer(schema(0, "", Some(&report)));
    assert_eq!(status, 200);
    assert!(aggregator.log().contains("100000 objects and lists"));
    let (status, _) = answer(batch_body(&[minute_span("gpu", "modest", 0)]));
    assert_eq!(status, 200);

    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&[0; MIB]).unwrap();
    // Gzip members may follow one another, so this expands to a gibibyte.
    let bomb = gzip.finish().unwrap().repeat(1_024);
    let route = format!("{url}/api/v1/batches/{}/1?previous=0&sha256={}", "7".repeat(32), Digest::sha256(&bomb));
    let agent = ureq::Agent::from(ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build());
    let request = || agent.post(&route).content_type(CONTENT_TYPE);
    let mut response = request().header("content-encoding", "gzip").send(&bomb).unwrap();
    assert!(response.status() == 415 && response.body_mut().read_to_string().unwrap().contains("never compressed"));
    let too_long = request().header("expect", "100-continue").send(&vec![0; MAX_BATCH_BYTES + 1]).unwrap();
    assert_eq!(too_long.status(), 413);

    assert_eq!(aggregator.status("/health"), 200);
    aggregator.stop();
    // Of the 18 refused batches, only the one that is dated in the future holds usage that could be booked.
    let verification = run(&mut rig.gpuledger(&["verify"]));
    assert!(verification.stdout.contains("Set aside (invalid): 17 batches"), "{verification:#?}");
    assert!(
        !verification.success && verification.stderr.contains("60.000 GPU-seconds were set aside"),
        "{verification:#?}"
    );
    let statement = run(&mut rig.gpuledger(&["report", "--month", "2025-03", "--format", "json"])).json();
    assert_eq!(decimal_value(&statement["gpu_seconds"]), 60.0);
}
