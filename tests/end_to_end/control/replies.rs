//! Tests that the exporter does not rely on a daemon's rounded figures or incomplete lists.

use gpuledger_mps_stand_in::{Driver, Status};
use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Job, Role};

use super::*;

fn set_operators_memory_limit(node: &MpsNode, namespace: &str, mib: u64) -> Limits {
    let limits = Limits { memory_mib: Some(mib), ..Limits::NONE };
    node.mps.with(|state| state.server.namespaces.insert(namespace.into(), limits));
    limits
}

fn memory_limit(node: &MpsNode, namespace: &str) -> Option<u64> {
    node.mps.with(|state| state.server.namespaces[namespace].memory_mib)
}

/// Returns the remark of the open action on the first cap, or an empty string.
fn remark(status: &Value) -> &str {
    status["caps"][0]["open"]["remark"].as_str().unwrap_or_default()
}

fn set_status(node: &MpsNode, status: Status) {
    node.mps.with(|state| state.server.status = status);
}

/// Starts an exporter and one client of `speech`, with no other tenant, and waits until the exporter knows the client.
fn start_aggressor_alone(mut node: MpsNode) -> (MpsNode, Daemon) {
    let exporter = node.rig.start_exporter("state", None);
    node.start_aggressor();
    node.wait_for_clients();
    (node, exporter)
}

/// Waits until the exporter has listed the daemon's servers afresh. When a later listing begins, the exporter must have
/// processed the one before it.
fn wait_for_fresh_listing(node: &MpsNode) {
    node.mps.with(|state| state.log.clear());
    let is_listing = |command: &&String| *command == "get_server_list" || command.starts_with("server list");
    eventually("a survey", || (node.mps.with(|state| state.log.iter().filter(is_listing).count()) >= 3).then_some(()));
}

#[test]
fn an_operators_limit_that_reads_back_rounded_is_left_alone_and_the_launcher_sets_the_cap() {
    // The daemon shows these as 1G, 1G and 2G.
    for operators_mib in [1_500, 1_024, 2_500] {
        let node = private_server();
        let operators_limits = set_operators_memory_limit(&node, "default", operators_mib);
        let (mut node, exporter) = start_aggressor_alone(node);
        let status = cap(&node, &["--memory-mib", "512"]);
        assert_eq!(first_limits(&node), Limits { percent: 30.0, low_priority: true, ..operators_limits });
        assert!(remark(&status).contains("could not be put back exactly"), "{status}");
        assert_eq!(node.start_aggressor().memory_mib, Some(512));
        exporter.stop();
        assert_eq!(first_limits(&node), operators_limits);
    }
}

#[test]
fn an_operators_limit_that_reads_back_rounded_is_left_alone_in_a_v3_namespace() {
    let node = MpsNode::new(true, DEFAULT_PIPE, "enforce");
    let operators_limits = set_operators_memory_limit(&node, "speech", 2_500);
    let (node, exporter) = start_both_tenants(node);
    cap(&node, &["--memory-mib", "512"]);
    assert_eq!(first_limits(&node), Limits { percent: 30.0, low_priority: true, ..operators_limits });
    exporter.stop();
    assert_eq!(first_limits(&node), operators_limits);
}

#[test]
fn a_memory_cap_and_each_change_to_it_are_applied_even_if_they_read_back_as_the_same_gib() {
    let node = MpsNode::new(true, DEFAULT_PIPE, "enforce");
    set_operators_memory_limit(&node, "default", 2_048);
    let (node, _exporter) = start_both_tenants(node);
    for mib in [1_024, 512, 1_900, 1_100] {
        cap(&node, &["--memory-mib", &mib.to_string()]);
        assert_eq!(memory_limit(&node, "speech"), Some(mib));
    }
    assert_eq!(memory_limit(&node, "default"), Some(2_048));

    // The exporter does not set the limit again each time that it reads the rounded figure back.
    node.mps.with(|state| state.log.clear());
    let is_read = |command: &&String| command.starts_with("namespace get speech default pinned-memory-limit");
    eventually("two looks", || (node.mps.with(|state| state.log.iter().filter(is_read).count()) >= 2).then_some(()));
    assert_eq!(changes(&node), NONE);
}

#[test]
fn a_refused_change_within_the_same_gib_is_not_mistaken_for_a_success() {
    let (node, _exporter) = start_both_tenants(MpsNode::new(true, DEFAULT_PIPE, "enforce"));
    cap(&node, &["--memory-mib", "1900"]);
    set_daemon_faults(&node, &[("--pinned-memory-limit=", Misbehaviour::Fail)]);
    let status = cap(&node, &["--memory-mib", "1100"]);
    assert!(remark(&status).contains("Failed to execute"), "{status}");
    set_daemon_faults(&node, &[]);
    eventually("another try", || (memory_limit(&node, "speech") == Some(1_100)).then_some(()));
}

#[test]
fn a_daemon_that_treats_every_uuid_as_ordinal_0_is_given_no_memory_limit_by_uuid() {
    for driver in [Driver::R535, Driver::R555] {
        let node = private_server();
        node.mps.with(|state| state.driver = driver);
        let operators_limits = set_operators_memory_limit(&node, "default", 900);
        let (node, exporter) = start_aggressor_alone(node);
        let status = cap(&node, &["--memory-mib", "512"]);
        assert_eq!(first_limits(&node), Limits { percent: 30.0, low_priority: true, ..operators_limits });
        assert!(remark(&status).contains("does not tell devices apart"), "{status}");
        exporter.stop();
        assert_eq!(first_limits(&node), operators_limits);
    }
}

#[test]
fn a_daemon_that_cannot_tell_devices_apart_gives_no_memory_limit_for_clients_on_several() {
    for (driver, expected) in [(Driver::R535, json!(null)), (Driver::Recent, json!(900))] {
        let mut node = MpsNode::new(false, DEFAULT_PIPE, "dry-run");
        node.mps.with(|state| state.driver = driver);
        set_operators_memory_limit(&node, "default", 900);
        let client = Job { role: Role::MpsClient, ..node.rig.job("search", 800, 0.5) };
        let second = Device::new(Model::H100, 2);
        node.mps.attach(client.pid, &second.uuid, |_| None);
        node.node.devices.push(Device { jobs: vec![node.node.devices[0].jobs[0].clone(), client], ..second });
        node.start_aggressor();
        let _exporter = node.rig.start_exporter("state", None);
        let status = node.wait_for_clients();
        let shown = status["clients"].as_array().unwrap().iter().map(|client| &client["limits"]["memory_mib"]);
        assert_eq!(shown.collect::<Vec<_>>(), [&expected; 2], "{driver:?}");
    }
}

#[test]
fn the_clients_of_a_server_that_is_initializing_are_unknown_and_none_is_restarted() {
    for (v3, driver) in [(false, Driver::R535), (false, Driver::Recent), (true, Driver::Recent)] {
        let node = MpsNode::new(v3, DEFAULT_PIPE, "enforce");
        node.mps.with(|state| state.driver = driver);
        let check = node.rig.write_script("check", r#"touch "$0.began"; until [ -e "$0.allows" ]; do sleep 0.1; done"#);
        node.rig.set_config("control", &format!("restart_check = {check:?}"));
        let (mut node, _exporter) = start_both_tenants(node);
        cap(&node, &["--restart"]);
        eventually("the check", || node.rig.path("check.began").exists().then_some(()));
        set_status(&node, Status::Initializing);
        std::fs::write(node.rig.path("check.allows"), "").unwrap();

        let status = node
            .wait_for_status("its outcome", |status| !remark(status).is_empty() || !node.restart_requests().is_empty());
        assert!(node.restart_requests().is_empty(), "a live client was restarted: {status}");
        assert!(remark(&status).contains("is not ready, so its clients are unknown"), "{status}");
        wait_for_fresh_listing(&node);
        let status = node.control(&["--json"]).json();
        assert!(status["clients"].as_array().unwrap().iter().all(|client| client["scope"].is_object()), "{status}");
        assert!(status["daemons"][0]["failure"].as_str().unwrap().contains("is not ready"), "{status}");

        set_status(&node, Status::Active);
        assert_eq!(node.complete_restart()[0].percent, 30.0);
    }
}

#[test]
fn a_memory_limit_that_an_initializing_server_does_not_show_is_still_put_back() {
    let node = private_server();
    // The operator's other limits are already as tight as the cap, so only the memory limit changes.
    let operators_limits = Limits { percent: 20.0, memory_mib: Some(900), low_priority: true };
    node.mps.with(|state| state.server.namespaces.insert("default".into(), operators_limits));
    let (node, _exporter) = start_aggressor_alone(node);
    cap(&node, &["--memory-mib", "512"]);
    assert_eq!(memory_limit(&node, "default"), Some(512));
    set_status(&node, Status::Initializing);
    let status = node.control(&["release", "speech", "--json"]).json();
    assert!(status["unrestored"][0].as_str().is_some_and(|cause| cause.contains("is not ready")), "{status}");
    set_status(&node, Status::Active);
    eventually("the operator's limit", || (first_limits(&node) == operators_limits).then_some(()));
}
