//! Compares the whole of `/metrics` and of the statement with golden files, for each main way of sharing a GPU.
//!
//! A scenario is one simulated hour of a node's inputs. The real exporter replays it and prints its metrics. The same
//! inputs are booked by a [`Node`] and delivered to a real aggregator, which prints the statement. Each test also states
//! the costs that were worked out from the accounting rules, so that a golden file cannot be rewritten to a wrong bill.
//!
//! After an intended change, run these tests with `GPULEDGER_REWRITE=1`, and review the difference.

mod scenarios;

use std::fs;
use std::path::Path;

use gpuledger_exporter::formats::recording::Header;
use gpuledger_model::config::Config;
use gpuledger_model::wire;
use gpuledger_node::input::driver::DriverState;
use gpuledger_node::input::time::Now;
use gpuledger_node::step::Setup;
use gpuledger_node::{Input, Node};
use gpuledger_tests::batches::{MARCH, deliver};
use gpuledger_tests::{Daemon, program, run};
use serde_json::Value;

/// An H100 costs 7.00 an hour, so each of its seven MIG compute slices costs 1.00.
const CONFIG: &str = r#"
[[rate]]
model = "*H100*"
per_gpu_hour = "7.00"

[meter]
interval = "60s"
"#;
const NODE_NAME: &str = "gpu01";
const START: Now = Now { wall: MARCH, uptime_ms: 0 };

/// Returns the inputs that a node gets at the end of the given minute.
type Scenario = fn(i64) -> Vec<Input>;

fn inputs(scenario: Scenario) -> Vec<Input> {
    let driver =
        DriverState { version: Some("590.48.01".into()), device_count: 1, simulated: true, ..Default::default() };
    let mut inputs = vec![Input::Driver(driver)];
    for minute in 0..=60 {
        inputs.extend(scenario(minute));
        // The first tick may ask for host figures, and then the review waits for the second.
        inputs.extend([Input::Tick(minute * 60_000), Input::Tick(minute * 60_000)]);
    }
    inputs
}

fn replayed_metrics(scenario: Scenario, folder: &Path) -> String {
    let header = Header::new(NODE_NAME.into(), CONFIG.into(), START);
    let mut recording = serde_json::to_string(&header).unwrap() + "\n";
    for input in inputs(scenario) {
        recording += &(serde_json::to_string(&input).unwrap() + "\n");
    }
    let path = folder.join("recording.jsonl");
    fs::write(&path, recording).unwrap();

    let metrics = run(program("gpuledger-exporter").arg("replay").arg(&path).args(["--format", "metrics"])).succeeded();
    metrics.replace(&format!("{{version=\"{}\"", env!("CARGO_PKG_VERSION")), "{version=\"VERSION\"")
}

/// Steps a node through the scenario, and returns the body of the one batch that it flushes.
fn batch_body(scenario: Scenario) -> Vec<u8> {
    let mut node = Node::new(Setup::new(NODE_NAME, Config::parse(CONFIG).unwrap(), START));
    for input in inputs(scenario) {
        node.step(input);
    }
    let flush = node.step(Input::Flush { uptime_ms: 3_600_000 }).flush.unwrap();
    wire::encode(&flush.origin, &flush.spans, flush.report.as_ref()).unwrap()
}

fn statement(scenario: Scenario, folder: &Path) -> String {
    let config = folder.join("config.toml");
    fs::write(&config, CONFIG).unwrap();
    let gpuledger = |arguments: &[&str]| {
        let mut command = program("gpuledger");
        command.args(arguments).arg("--config").arg(&config).arg("--data").arg(folder.join("data"));
        command
    };

    let aggregator = Daemon::start(&mut gpuledger(&["serve", "--listen", "127.0.0.1:0"]));
    let (status, receipt) = deliver(&aggregator.url(), 1, 1, batch_body(scenario)).unwrap();
    assert_eq!(status, 200, "{receipt}");
    run(&mut gpuledger(&["report", "--month", "2025-03", "--format", "json"])).succeeded()
}

#[track_caller]
fn assert_matches_golden_file(file_name: &str, actual: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("end_to_end/golden/expected").join(file_name);
    if std::env::var_os("GPULEDGER_REWRITE").is_some() {
        fs::write(&path, actual).unwrap();
    }
    let expected = fs::read_to_string(&path).unwrap();
    let first_difference = expected.lines().zip(actual.lines()).find(|(expected, actual)| expected != actual);
    assert!(expected == actual, "the output differs from {}, first in {first_difference:#?}", path.display());
}

/// `expected_costs` has each tenant with its cost, in the order of their names.
#[track_caller]
fn check(name: &str, scenario: Scenario, expected_costs: &[(&str, &str)]) {
    let folder = tempfile::tempdir().unwrap();
    let statement = statement(scenario, folder.path());

    let parsed: Value = serde_json::from_str(&statement).unwrap();
    let tenants = parsed["tenants"].as_array().unwrap().iter();
    let mut costs: Vec<_> =
        tenants.map(|tenant| (tenant["tenant"].as_str().unwrap(), tenant["cost"].as_str().unwrap())).collect();
    costs.sort_unstable();
    assert_eq!(costs, expected_costs);

    assert_matches_golden_file(&format!("{name}.json"), &statement);
    assert_matches_golden_file(&format!("{name}.prom"), &replayed_metrics(scenario, folder.path()));
}

#[test]
fn a_whole_gpu() {
    // 45 minutes of one device.
    check("exclusive", scenarios::exclusive, &[("vision", "5.25")]);
}

#[test]
fn mig_instances() {
    // Two and three of the seven compute slices.
    check("mig", scenarios::mig, &[("speech", "2.00"), ("vision", "3.00")]);
}

#[test]
fn mps_clients() {
    // 10 and 30 of the 40 GiB that the clients use.
    check("mps", scenarios::mps, &[("speech", "1.75"), ("vision", "5.25")]);
}

#[test]
fn time_sliced_processes() {
    // 0.3 and 0.45 of the device's time, scaled up to fill it.
    check("time-slice", scenarios::time_slice, &[("speech", "2.80"), ("vision", "4.20")]);
}

#[test]
fn fractions_of_a_gpu_on_kubernetes() {
    // A quarter and a half, as claimed.
    check("kubernetes", scenarios::kubernetes, &[("notebooks", "1.75"), ("vision", "3.50")]);
}

#[test]
fn a_slurm_job_across_a_gap() {
    // The whole hour, of which ten minutes are bridged.
    check("slurm", scenarios::slurm, &[("physics", "7.00")]);
}
