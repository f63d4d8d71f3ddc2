//! Tests findings from the driver through to `gpuledger findings`, the list of nodes, and configuration reloads.

use std::fs;

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Links};
use gpuledger_tests::{Daemon, Identity, Rig, decimal_value, eventually, node_with, program, run};
use serde_json::{Value, json};

use crate::{HELD, busy_node};

const RELOADED: &str = "gpuledger_config_last_reload_successful";

fn kinds(findings: &Value) -> Vec<&str> {
    findings.as_array().unwrap().iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}

/// Waits until `gpuledger findings` lists exactly the `expected` kinds, and returns the findings.
fn wait_for_findings(rig: &Rig, arguments: &str, expected: &[&str]) -> Value {
    let list = || run(rig.gpuledger(&["findings", "--format", "json"]).args(arguments.split_whitespace())).json();
    eventually(&format!("the findings {expected:?}"), || Some(list()).filter(|findings| kinds(findings) == expected))
}

#[test]
fn a_finding_is_served_delivered_accepted_and_ended() {
    let mut rig = Rig::new(Identity::Staged, "300ms");
    rig.replace_in_config("name = 'speech'", "name = 'speech'\ntrust_domain = 'restricted'");
    rig.set_config("findings", "page = ['shared_device']");
    let jobs = vec![rig.job(Rig::AWKWARD_TENANT, 500, 0.3), rig.job("speech", 500, 0.3)];
    let mut node = node_with(vec![Device { jobs, ..Device::new(Model::T4, 1) }]);
    rig.simulate(&node);
    let aggregator = rig.start_aggregator();
    let exporter = rig.start_exporter("state", Some(&aggregator.url()));

    exporter.wait_for_metric(
        "gpuledger_findings",
        &[("kind", "shared_device"), ("severity", "critical"), ("page", "true")],
        0.0,
    );
    let findings = wait_for_findings(&rig, "", &["shared_device", "shared_host"]);
    assert_eq!(serde_json::from_str::<Value>(&exporter.body("/findings")).unwrap(), findings);
    // On a busy machine a batch can be late, and the node then counts as silent for a moment.
    eventually("the API to give the same findings", || {
        (serde_json::from_str::<Value>(&aggregator.body("/api/v1/findings")).unwrap() == findings).then_some(())
    });
    assert_eq!(
        [&findings[0]["tenants"], &findings[1]["page"]],
        [&json!([Rig::AWKWARD_TENANT, "speech"]), &json!(false)]
    );
    let table = run(&mut rig.gpuledger(&["findings", "--severity", "high"])).succeeded();
    assert!(
        ["SIMULATED", "PAGES", "Move one tenant"].iter().all(|word| table.contains(word))
            && !table.contains("shared_host")
    );

    let id = findings[0]["id"].as_str().unwrap();
    let accept =
        |id, until| run(&mut rig.gpuledger(&["findings", "accept", id, "--reason", "agreed", "--until", until]));
    accept(id, "2020-01-01").failed_with(&["has passed"]);
    accept("zz", "2099-01-01").failed_with(&["no open finding"]);
    assert!(accept(&id[..8], "2099-01-01").succeeded().contains("Accepted until"));
    wait_for_findings(&rig, "--unaccepted", &["shared_host"]);
    aggregator.wait_for_metric("gpuledger_fleet_findings", &[("accepted", "true"), ("page", "false")], 0.0);
    run(&mut rig.gpuledger(&["findings", "unaccept", id])).succeeded();

    // The episode goes on through a restart.
    exporter.stop();
    let exporter = rig.start_exporter("state", Some(&aggregator.url()));
    exporter.wait_for_metric("gpuledger_push_attempts_total", &[("outcome", "stored")], 2.0);
    node.devices[0].jobs.pop();
    rig.simulate(&node);
    wait_for_findings(&rig, "--kind shared_device,shared_host", &[]);
    let ended = wait_for_findings(&rig, "--all --kind shared_device", &["shared_device"]);
    assert!(ended[0]["start"] == findings[0]["start"] && ended[0]["end"].is_string() && ended[0]["accepted"].is_null());
}

#[test]
fn a_devices_topology_is_exported_and_a_workload_that_is_split_over_it_is_found() {
    let (rig, mut node) = busy_node(4, "1s");
    let links =
        [Links::Bridge { peer: 1 }, Links::Bridge { peer: 0 }, Links::Switch, Links::Fabric { cluster: 7, clique: 3 }];
    for (index, (device, links)) in (0..).zip(node.devices.iter_mut().zip(links)) {
        device.links = Some(links);
        device.jobs.retain(|_| [1, 2].contains(&index));
        rig.stage_pci_gpu(0x1a + index, "nvidia", index / 2, true);
    }
    node.confidential = true;
    rig.simulate(&node);
    let exporter = rig.start_exporter("state", None);
    exporter.wait_for_metric("gpuledger_findings", &[("kind", "split_numa"), ("tenants", "vision")], 0.0);
    let scrape = exporter.wait_for_metric("gpuledger_findings", &[("kind", "split_fabric")], 0.0);
    let domains =
        ["local:0000:1a:00.0", "local:0000:1a:00.0", "local:0000:1c:00.0", "00000000-0000-0000-0000-000000000007.3"];
    for ((device, domain), numa) in node.devices.iter().zip(domains).zip(["0", "0", "1", "1"]) {
        let labels = [
            ("gpu_uuid", device.uuid.as_str()),
            ("fabric_domain", domain),
            ("numa_node", numa),
            ("virtualization", "none"),
            ("confidential_compute", "on"),
            ("driver_version", "590.48.01"),
            ("firmware_version", "96.00.74.00.01"),
        ];
        assert_eq!(scrape.sum("gpuledger_device_topology_info", &labels), Some(1.0), "{labels:?}\n{}", scrape.text());
    }
}

#[test]
fn nodes_that_drift_fall_silent_or_never_report_are_listed_and_one_can_be_retired() {
    let rig = Rig::new(Identity::Staged, "500ms");
    rig.set_config("fleet", "expected_nodes = ['gpu[01-03]']");
    let aggregator = rig.start_aggregator();
    let start = |serial: u32, driver: &str| {
        let node_rig = Rig::new(Identity::Staged, "500ms");
        let mut node = node_with(vec![Device::new(Model::T4, serial)]);
        node.driver_version = driver.into();
        node_rig.simulate(&node);
        let mut command = node_rig.exporter_command("state", Some(&aggregator.url()));
        (Daemon::start(command.env("NODE_NAME", format!("gpu0{serial}"))), node_rig)
    };
    let _first = start(1, "590.48.01");
    let (second_exporter, _second_rig) = start(2, "580.9.01");
    let findings = wait_for_findings(&rig, "", &["node_missing", "driver_drift"]);
    assert_eq!([&findings[0]["node"], &findings[1]["node"]], ["gpu03", "gpu02"]);

    second_exporter.stop();
    wait_for_findings(&rig, "--node gpu02", &["node_silent"]);
    aggregator.wait_for_metric("gpuledger_fleet_nodes", &[("state", "silent")], 0.0);
    let nodes = || run(&mut rig.gpuledger(&["nodes", "--format", "json"])).json();
    assert!(nodes()[1]["state"] == "silent" && decimal_value(&nodes()[1]["coverage"]) < 1.0);

    run(&mut rig.gpuledger(&["nodes", "retire", "gpu09"])).failed_with(&["no node \"gpu09\""]);
    assert!(run(&mut rig.gpuledger(&["nodes", "retire", "gpu02", "--reason", "sold"])).succeeded().contains("1 GPUs"));
    wait_for_findings(&rig, "--node gpu02", &[]);
    let table = run(&mut rig.gpuledger(&["nodes"])).succeeded();
    assert!(["retired: sold", "missing", "580.9.01", "Tesla T4"].iter().all(|word| table.contains(word)), "{table}");
    assert!(aggregator.body("/api/v1/nodes").contains("\"retired\""));
}

#[test]
fn sighup_reloads_both_programs_and_a_bad_file_keeps_the_old_rules_and_says_why() {
    let (rig, _) = busy_node(1, "300ms");
    let aggregator = rig.start_aggregator();
    let exporter = rig.start_exporter("state", Some(&aggregator.url()));
    exporter.wait_for_metric(HELD, &[("tenant", "vision")], 0.0);
    let valid = fs::read_to_string(rig.path("config.toml")).unwrap();

    let before_rates = valid.split("[[rate]]").next().unwrap();
    for (text, cause) in [
        (valid.replace("match", "mach"), "unknown key `mach`"),
        (String::new(), "is empty"),
        ("# This file is generated.\n".to_owned(), "has only comments"),
        (before_rates.to_owned(), "has lost every [[rate]]"),
        (format!("{valid}[[rate]]\nper_gpu_hour = 2\nfrom = 2026-11-01\n"), "this [[rate]] can never apply"),
    ] {
        fs::write(rig.path("config.toml"), text).unwrap();
        for daemon in [&exporter, &aggregator] {
            daemon.send_sighup();
            eventually(cause, || daemon.log().contains(cause).then_some(()));
            assert_eq!(daemon.scrape().sum(RELOADED, &[]), Some(0.0));
        }
    }
    let before = exporter.scrape().sum(HELD, &[("tenant", "vision")]).unwrap();
    exporter.wait_for_metric(HELD, &[("tenant", "vision")], before + 0.3);

    fs::write(rig.path("config.toml"), valid.replace("name = 'vision'", "name = 'sight'\ncost_centre = '4711'"))
        .unwrap();
    exporter.send_sighup();
    aggregator.send_sighup();
    exporter.wait_for_metric(HELD, &[("tenant", "sight")], 0.0);
    aggregator.wait_for_metric(RELOADED, &[], 0.0);

    // Without --config, the command uses the server's configuration.
    let report =
        || run(program("gpuledger").args(["report", "--format", "json", "--data"]).arg(rig.path("data"))).json();
    let statement = eventually("a batch to arrive", || Some(report()).filter(|found| found["tenants"][0].is_object()));
    let tenants: Vec<_> = statement["tenants"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tenant| [&tenant["tenant"], &tenant["cost_centre"]])
        .collect();
    assert_eq!(tenants, [["sight", "4711"]]);
}

#[test]
fn identify_explains_a_process_by_the_rule_that_matches_it() {
    let (rig, node) = busy_node(1, "1s");
    let identify = |pid: u32| {
        let mut command = program("gpuledger-exporter");
        command.args(["identify", "--pid", &pid.to_string(), "--config"]).arg(rig.path("config.toml"));
        run(command.arg("--proc-root").arg(rig.path("proc")))
    };
    let explained = identify(node.devices[0].jobs[0].pid).json();
    assert_eq!(
        [&explained["tenant"], &explained["tenant_source"], &explained["pod_uid"]],
        [&json!("vision"), &json!("rule"), &json!(null)]
    );
    let last = explained["steps"].as_array().unwrap().last().unwrap();
    assert_eq!(last, "The first rule that matches is { uid = \"52001\" }, so the tenant is vision.");
    identify(1).failed_with(&["shows no process 1"]);
}

#[test]
fn an_acceptance_is_kept_even_if_no_node_has_reported_yet() {
    let rig = Rig::new(Identity::Staged, "1s");
    rig.set_config("fleet", "expected_nodes = ['gpu01']");
    fs::create_dir(rig.path("data")).unwrap();
    let id = wait_for_findings(&rig, "", &["node_missing"])[0]["id"].as_str().unwrap().to_owned();
    run(&mut rig.gpuledger(&["findings", "accept", &id, "--reason", "on order", "--until", "2099-01-01"])).succeeded();
    assert_eq!(wait_for_findings(&rig, "", &["node_missing"])[0]["accepted"]["reason"], "on order");
}
