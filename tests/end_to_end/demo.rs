//! Tests `gpuledger demo --serve`, whose simulated nodes keep running.

use std::fs;

use gpuledger_tests::{Daemon, decimal_value, eventually, live_demo, program, run};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{HELD, UNHELD};

#[test]
fn the_served_demo_has_a_history_and_goes_on_metering_and_controlling() {
    let folder = TempDir::new().unwrap();
    let demo = live_demo(folder.path());
    let gpuledger = |arguments: &str| {
        let arguments = arguments.split(' ').chain(["--data", "d", "--config", "c.toml"]);
        run(program("gpuledger").current_dir(folder.path()).args(arguments))
    };
    let list = |value: &Value| value.as_array().unwrap().clone();

    let scrape = demo.scrape();
    let exporters =
        ["true", "false"].map(|simulated| scrape.sum("gpuledger_exporter_info", &[("simulated", simulated)]));
    assert_eq!(exporters, [Some(4.0), None]);
    // `sweeps` is running its first live job, which has been restarted under a cap.
    let threads =
        |tenant| scrape.sum("gpuledger_mps_client_active_thread_ratio", &[("tenant", tenant), ("instance", "lab-1")]);
    assert!(threads("sweeps").unwrap() < 1.0 && threads("vision") == Some(1.0), "{}", scrape.text());

    // On another node, one of its jobs has the shim, and has been paced.
    let of_shims = |metric, tenant| scrape.sum(metric, &[("tenant", tenant), ("instance", "shared-1")]).unwrap();
    assert!(of_shims("gpuledger_tenant_kernel_launches_total", "vision") > 0.0);
    assert!(of_shims("gpuledger_tenant_reported_paced_seconds_total", "sweeps") > 60.0, "{}", scrape.text());
    assert_eq!(of_shims("gpuledger_tenant_reported_paced_seconds_total", "vision"), 0.0);

    let statement = gpuledger("report --format json").json();
    let tenants: Vec<Value> = list(&statement["tenants"]).iter().map(|tenant| tenant["tenant"].clone()).collect();
    assert_eq!(tenants, ["language", "notebooks", "search", "speech", "sweeps", "vision"]);
    assert_eq!([&statement["simulated"], &statement["unpriced_gpu_hours"]], [&Value::from(true), &"0.000000".into()]);
    // The same GPUs are metered from last month up to the present. The only gap is one simulated hang.
    let nodes: Value = serde_json::from_str(&demo.body("/api/v1/nodes")).unwrap();
    let gpus: Vec<_> = list(&nodes).iter().map(|node| (node["node"].clone(), node["gpus"].clone())).collect();
    assert_eq!(json!(gpus), json!([["lab-1", 2], ["serve-1", 4], ["shared-1", 2], ["train-1", 4]]));
    assert!(decimal_value(&statement["fleet"]["unobserved_gpu_hours"]) < 10.0, "{statement}");
    let actions = list(&gpuledger("control --last 31days --format json").json()["actions"]);
    assert!(!actions.is_empty());
    for row in actions {
        assert!(row["simulated"] == true && row["action"]["tenant"] == "sweeps", "{row}");
    }

    // Four GPUs account for four seconds each second.
    let accounted = || {
        let scrape = demo.scrape();
        [HELD, UNHELD].iter().filter_map(|name| scrape.sum(name, &[("instance", "train-1")])).sum::<f64>()
    };
    let began = std::time::Instant::now();
    let before = accounted();
    eventually("the counters to keep pace with the clock", || {
        let seconds = (accounted() - before) / 4.0;
        (seconds >= 8.0 && (seconds - began.elapsed().as_secs_f64()).abs() < 2.0).then_some(())
    });

    gpuledger("control pause").succeeded();
    demo.wait_for_metric("gpuledger_control_state", &[("state", "paused")], 3.0);
    let hours = |statement: &Value| {
        list(&statement["tenants"]).iter().map(|tenant| decimal_value(&tenant["gpu_hours"])).sum::<f64>()
    };
    assert!(hours(&gpuledger("report --format json").json()) > hours(&statement));
    gpuledger("verify").succeeded();
    let log = demo.stop();
    assert!(!log.contains("ERROR") && !log.contains("WARN"), "{log}");
}

#[test]
fn a_demo_that_is_stopped_while_it_simulates_leaves_nothing_behind() {
    let folder = TempDir::new().unwrap();
    let mut command = program("gpuledger");
    command.args(["demo", "--serve", "--listen", "127.0.0.1:0"]).env("TMPDIR", folder.path());
    let demo = Daemon::start_announced(&mut command, "so far, with");
    let files_left = || fs::read_dir(folder.path()).unwrap().count();
    assert_eq!(files_left(), 1);
    assert!(!demo.stop().contains("listening"));
    assert_eq!(files_left(), 0);
}
