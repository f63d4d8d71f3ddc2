//! Seeded fuzzing of batches and imports. Whatever is accepted must also be stored, balance and be priced.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use gpuledger::import::{self, Options, Parsed, sacct};
use gpuledger::ledger::{Ledger, PreparedBatch};
use gpuledger_model::config::Config;
use gpuledger_model::finding::{Finding, FindingLocation, Kind};
use gpuledger_model::text::MAX_TEXT_BYTES;
use gpuledger_model::time::{QUARTER_MS, Timestamp};
use gpuledger_model::units::Parts;
use gpuledger_model::usage::goodput::{Count, GoodputEntry, Tally};
use gpuledger_model::usage::record::{Measure, Sharing};
use gpuledger_model::wire;
use gpuledger_model::wire::delivery::{EncodedBatch, Outcome};
use gpuledger_model::wire::report::{Holding, NodeReport};
use gpuledger_model::workload::WorkloadKind;
use gpuledger_simulator::fuzz::fuzz;

use crate::support::*;

const START: &str = "2026-11-10 12:00";

fn goodput(watched: u64) -> GoodputEntry {
    let tally = Tally { watched, resident: watched, counts: [(Count::Steps, 12.0)].into(), ..Tally::default() };
    GoodputEntry { quarter: at(START), kind: WorkloadKind::User, id: "a".into(), tally }
}

fn full_report() -> NodeReport {
    let mut report = crate::fleet::report("n1", 1);
    let owner = (**user("a", Sharing::Exclusive).owner().unwrap()).clone();
    report.holdings = vec![Holding { owner, gpus: vec![(report.devices[0].uuid.clone(), Parts::DEVICE)] }];
    report.findings = vec![Finding::new(Kind::IdleClaim, FindingLocation::default(), "", "idle".into(), at(START))];
    NodeReport { goodput: vec![goodput(5_040_000_000)], ..report }
}

fn with_report(device: &str, report: Option<&NodeReport>) -> Vec<u8> {
    let spans = [measured(active(exclusive(device, "a", START, 1), 0.5), Measure::Energy, 9_000)];
    wire::encode(&origin(), &spans, report).unwrap()
}

fn prepare_batch(spool: usize, body: Vec<u8>) -> Option<PreparedBatch> {
    PreparedBatch::decode(EncodedBatch { body, ..encoded_batch(spool as u128, 1, []) }, LATER).ok()
}

fn store_all(batches: Vec<PreparedBatch>) {
    let ledger = Ledger::in_memory().unwrap();
    let config = flat_rate("2");
    let now = at("2026-11-10 12:02");
    for group in batches.chunks(500) {
        ledger.ingest(group, now).unwrap();
    }
    assert_eq!(ledger.verify().unwrap().faults, [""; 0]);
    assert!(!statement(&ledger, "2026-11", &config).tenants.is_empty());
    assert!(!ledger.findings(Some(Timestamp(0)), &Config::parse(&config).unwrap(), now).unwrap().is_empty());
}

#[test]
fn a_fuzzed_batch_is_refused_or_can_be_booked() {
    let mut taken = Vec::new();
    fuzz(&[with_report("H100#n1-0", None), with_report("H100#n1-1", Some(&full_report()))], 4_000, |bytes| {
        let Some(prepared) = prepare_batch(taken.len(), bytes.into()).filter(|prepared| prepared.content.is_ok())
        else {
            return false;
        };
        taken.push(prepared);
        true
    });
    store_all(taken);
}

#[test]
fn a_fuzzed_report_is_left_out_or_can_be_stored_and_shown() {
    let mut taken = Vec::new();
    fuzz(&[serde_json::to_vec(&full_report()).unwrap()], 2_000, |bytes| {
        let Ok(report) = serde_json::from_slice(bytes) else { return false };
        // Each is from a node of its own, so that none replaces another.
        let mut origin = origin();
        let device = format!("H100#{}", taken.len());
        origin.node = taken.len().to_string();
        let body = wire::encode(&origin, &[exclusive(&device, "a", START, 1)], Some(&report)).unwrap();
        taken.extend(prepare_batch(taken.len(), body));
        true
    });
    store_all(taken);
}

#[test]
fn a_report_that_fails_the_commit_holds_up_neither_its_usage_nor_its_group() {
    // Each entry is within bounds, and their sum is not.
    let goodput = vec![goodput(1_024 * Parts::DEVICE.0 * QUARTER_MS as u64); 2_000];
    let reports = [full_report(), NodeReport { goodput, ..full_report() }, full_report()];
    let ledger = Ledger::in_memory().unwrap();
    let mut group = Vec::new();
    for (index, report) in reports.iter().enumerate() {
        if let Some(decoded) = prepare_batch(index, with_report(&format!("H100#{index}"), Some(report))) {
            group.push(decoded);
        }
    }
    assert!(ledger.ingest(&group, LATER).is_err());

    let receipts = ledger.ingest_isolating_failures(&mut group, LATER).unwrap();
    assert_eq!(receipts.iter().map(|receipt| receipt.outcome).collect::<Vec<_>>(), [Outcome::Stored; 3]);
    assert_eq!(
        group.iter().map(|prepared| prepared.content.as_ref().unwrap().report.is_ok()).collect::<Vec<_>>(),
        [true, false, true]
    );
    assert_eq!(lines(&ledger, "2026-11", &flat_rate("20")), ["a 0.05 1.00"]);
}

/// Returns whether the file was accepted, and asserts that the rows of an accepted file are valid.
fn has_valid_rows(parsed: Result<Parsed, import::ImportError>) -> bool {
    let Ok(Parsed { tables, .. }) = parsed else { return false };
    for (table, row) in tables.iter().flat_map(|table| (0..table.num_rows()).map(move |row| (table, row))) {
        let [start, end, parts] =
            ["start_ms", "end_ms", "parts"].map(|column| table[column].as_primitive::<Int64Type>().value(row));
        assert!(start <= end && [start, end].iter().all(|&time_ms| Timestamp::PLAUSIBLE.contains(&Timestamp(time_ms))));
        assert!(parts >= 0, "{parts}");
        assert!((1..=MAX_TEXT_BYTES).contains(&table["tenant"].as_string::<i32>().value(row).len()));
    }
    true
}

#[test]
fn a_fuzzed_csv_is_refused_or_has_valid_rows() {
    let samples = [
        "tenant,start,end,gpus,model\nZürich lab,2026-03-14T10:00:00Z,2026-03-14T12:30:00.5+01:00,1/2,H100\n",
        "sep=;\r\nid;tenant;start;duration;gpus;model\r\n7;\"a;b\";14.03.2026 10:00;1-02:03:04;0,5;A100\r\n",
        "tenant\tstart\tduration\tgpus\tmodel\na\t1773482400\t2h 30m\t8\tT4\nb\t1773482400123\tPT1H5M\t2\tT4\n",
    ];
    let options = Options { zone: "Europe/Berlin".parse().unwrap(), ..Options::default() };
    fuzz(&samples, 1_500, |bytes| has_valid_rows(import::parse(bytes, &options, |_, _| ())));
}

#[test]
fn a_fuzzed_sacct_listing_is_refused_or_has_valid_rows() {
    let rows = [
        "7|cv|2026-11-01T00:30:00|2026-11-01T01:30:00|02:00:00|n[01-04,7],big|cpu=8,gres/gpu=6,gres/gpu:a100=6",
        "8_1|cv|1793500000|Unknown|1-00:10:00|n1|gres/gpu:h100_1c.3g.40gb=1,gres/shard=2,gres/mps=1K",
        "9|cv|2026-11-10T12:00:00|2026-11-10T13:00:00|60:00|n1|gres/gpu:1g10gb=2\n9.batch|cv|None|None|00:00|n1|",
    ];
    let samples = rows.map(|row| format!("JobID|Account|Start|End|Elapsed|NodeList|AllocTRES\n{row}\n"));
    let options = Options { zone: "America/Los_Angeles".parse().unwrap(), ..Options::default() };
    let gres = sacct::GresOptions { shards_per_gpu: Some(8), ..Default::default() };
    fuzz(&samples, 4_000, |bytes| has_valid_rows(sacct::parse(bytes, &options, &gres)) && sacct::recognise(bytes));
}
