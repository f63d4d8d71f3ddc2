//! Tests that the data of earlier builds opens whole, and gives the same bills as it did in those builds.
//! `tests/fixtures/make` writes that data.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use gpuledger_tests::batches::deliver;
use gpuledger_tests::{Daemon, Identity, Rig, eventually, program, run};
use serde_json::{Deserializer, Value, json};

use crate::busy_node;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");

/// Returns the sorted paths of the wanted files in `folder`, of which there must be at least one.
fn listed(folder: impl AsRef<Path>, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).unwrap().flatten().filter(|file| is_wanted(file.file_name().to_str().unwrap()));
    let mut paths: Vec<PathBuf> = files.map(|file| file.path()).collect();
    paths.sort();
    assert!(!paths.is_empty());
    paths
}

fn fixtures() -> Vec<PathBuf> {
    listed(FIXTURES, |name| name.starts_with("schema-"))
}

fn unpack_ledger(fixture: &Path, rig: &Rig) {
    fs::create_dir(rig.path("data")).unwrap();
    let mut packed = flate2::read::GzDecoder::new(File::open(fixture.join("ledger.duckdb.gz")).unwrap());
    std::io::copy(&mut packed, &mut File::create(rig.path("data/ledger.duckdb")).unwrap()).unwrap();
}

/// Reads a file of the fixture that holds one JSON statement after another.
fn saved(fixture: &Path, name: &str) -> Vec<Value> {
    Deserializer::from_slice(&fs::read(fixture.join(name)).unwrap()).into_iter().map(Result::unwrap).collect()
}

/// Picks the parts of a statement that must not change. The fleet's balance is left out, because the time for which
/// the node has been silent keeps growing.
fn essence(statement: &Value) -> Value {
    let tenants = statement["tenants"].as_array().unwrap().iter();
    let tenants: Vec<Value> =
        tenants.map(|tenant| json!([tenant["tenant"], tenant["gpu_hours"], tenant["cost"]])).collect();
    json!([statement["month"], statement["status"], statement["total"], statement["closed"]["hash"], tenants])
}

#[track_caller]
fn assert_bills(rig: &Rig, expected: &[Value]) {
    let verification = run(&mut rig.gpuledger(&["verify"])).succeeded();
    assert!(!verification.contains("Set aside") && !verification.contains("Missing batches"), "{verification}");
    for expected in expected {
        let mut report = program("gpuledger");
        report.args(["report", "--format", "json", "--month", expected["month"].as_str().unwrap(), "--data"]);
        report.arg(rig.path("data")).arg("--config").arg(format!("{FIXTURES}/config.toml"));
        assert_ne!(expected["total"], "0.00");
        assert_eq!(essence(&run(&mut report).json()), essence(expected));
    }
}

#[test]
fn an_earlier_ledger_gives_the_same_bills_and_takes_the_rest_of_an_earlier_spool() {
    for fixture in fixtures() {
        let (rig, mut node) = busy_node(1, "300ms");
        node.devices[0].jobs.clear();
        rig.simulate(&node);
        unpack_ledger(&fixture, &rig);
        let [before, after] = ["statements.json", "delivered.json"].map(|name| saved(&fixture, name));
        assert_ne!(before.last().map(essence), after.last().map(essence));
        assert_bills(&rig, &before);

        fs::create_dir_all(rig.path("state/spool")).unwrap();
        for file in listed(fixture.join("spool"), |_| true) {
            fs::copy(&file, rig.path("state/spool").join(file.file_name().unwrap())).unwrap();
        }
        let waiting = listed(fixture.join("spool"), |name| name.ends_with(".queued")).len();
        let aggregator = rig.start_aggregator();
        let exporter = rig.start_exporter("state", Some(&aggregator.url()));
        let scrape =
            exporter.wait_for_metric("gpuledger_push_attempts_total", &[("outcome", "stored")], waiting as f64);
        // The spool has kept its name.
        assert_eq!(scrape.sum("gpuledger_push_attempts_total", &[("outcome", "duplicate")]), Some(1.0));
        let logs = [exporter, aggregator].map(Daemon::stop).concat();
        assert!(
            !["damaged", "starting without", "cannot be read"].iter().any(|warning| logs.contains(warning)),
            "{logs}"
        );
        assert_bills(&rig, &after);
    }
}

#[test]
fn an_earlier_archive_is_restored_to_the_same_bills() {
    for fixture in fixtures() {
        let rig = Rig::new(Identity::Staged, "1s");
        run(rig.gpuledger(&["restore"]).arg(fixture.join("archive"))).succeeded();
        assert_bills(&rig, &saved(&fixture, "statements.json"));
    }
}

#[test]
fn an_earlier_exporters_batches_are_taken_as_it_sent_them() {
    for fixture in fixtures() {
        let rig = Rig::new(Identity::Staged, "1s");
        let aggregator = rig.start_aggregator();
        let files = [".sent", ".queued"].map(|suffix| listed(fixture.join("spool"), |name| name.ends_with(suffix)));
        for (sequence, file) in (1..).zip(files.concat()) {
            let bytes = fs::read(file).unwrap();
            let (status, receipt) = deliver(&aggregator.url(), 1, sequence, bytes[8..bytes.len() - 32].into()).unwrap();
            // These are the keys that every exporter reads.
            let receipt: Value = serde_json::from_str(&receipt).unwrap();
            let keys = ["sequence", "outcome", "high_water", "detail"].map(|key| &receipt[key]);
            assert_eq!((status, json!(keys)), (200, json!([sequence, "stored", sequence, null])));
        }
        assert!(!aggregator.stop().contains("cannot be read"));
        assert_bills(&rig, &saved(&fixture, "delivered.json")[2..]);
    }
}

#[test]
fn batches_that_an_earlier_build_set_aside_under_a_wrong_clock_are_booked_by_the_command_or_by_serve() {
    let expected = &saved(&Path::new(FIXTURES).join("schema-8"), "delivered.json")[2..];
    for by_serve in [false, true] {
        let rig = Rig::new(Identity::Staged, "1s");
        unpack_ledger(&Path::new(FIXTURES).join("set-aside-8"), &rig);
        let verification = run(&mut rig.gpuledger(&["verify"]));
        assert!(!verification.success && !verification.stdout.contains("unknown node"), "{verification:#?}");
        if by_serve {
            let aggregator = rig.start_aggregator();
            eventually("the booking", || aggregator.log().contains("set aside for their dates").then_some(()));
            aggregator.stop();
        } else {
            run(&mut rig.gpuledger(&["set-aside", "book"])).succeeded();
        }
        assert_bills(&rig, expected);
    }
}

#[test]
fn the_fixtures_are_at_most_one_schema_behind() {
    // A migration's name begins with its schema version.
    let migrations = listed(format!("{FIXTURES}/../../aggregator/src/store/migrations"), |_| true);
    let newest: usize = migrations.last().unwrap().file_name().unwrap().to_str().unwrap()[..4].parse().unwrap();
    let has = |version: usize| Path::new(&format!("{FIXTURES}/schema-{version}")).exists();
    assert!(has(newest) || has(newest - 1), "run tests/fixtures/make with the last build of each schema");
}
