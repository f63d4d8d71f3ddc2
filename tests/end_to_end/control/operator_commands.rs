//! Tests the launcher, manual caps, caps at admission, and the pause of the whole fleet.

use gpuledger_tests::program;

use super::*;

#[test]
fn without_an_exporter_the_launcher_runs_its_command_unchanged_and_exits_as_a_shell_does() {
    let node = MpsNode::new(false, DEFAULT_PIPE, "enforce");
    let launch = |arguments: &[&str]| {
        let output = program("gpuledger-exporter")
            .args(["run", "--state-dir"])
            .arg(node.rig.path("state"))
            .args(arguments)
            .output()
            .unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    };
    let exit_code = |arguments: &[&str]| {
        let (code, _) = launch(arguments);
        code
    };
    for _ in 0..2 {
        let script = r#"echo "$* ${CUDA_MPS_ACTIVE_THREAD_PERCENTAGE-none}"; exit 3"#;
        assert_eq!(
            launch(&["--", "sh", "-c", script, "sh", "-v", "-address", "--help"]),
            (Some(3), "-v -address --help none\n".into())
        );
        assert_eq!(
            [exit_code(&["no-such-program"]), exit_code(&["/"]), exit_code(&["--task-prolog"])],
            [Some(127), Some(126), Some(0)]
        );
        // The killed exporter leaves a socket that nobody listens on, for the second round.
        drop(node.rig.start_exporter("state", None));
    }
}

#[test]
fn a_manual_cap_is_divided_among_the_tenants_clients_and_expires() {
    let (mut node, exporter) = start_both_tenants(MpsNode::new(false, DEFAULT_PIPE, "enforce"));
    node.start_aggressor();
    node.wait_for_clients();
    let try_cap = |arguments: &[&str]| node.control(&[&["cap", "--reason", "x"], arguments].concat());
    try_cap(&["speech", "10"]).failed_with(&["floor of 20%"]);
    try_cap(&["nobody", "30"]).failed_with(&["nobody has no MPS client", "speech and vision"]);
    try_cap(&["vision", "30", "--restart"]).failed_with(&["not restartable"]);
    node.control(&["release", "speech"]).failed_with(&["no cap"]);

    cap(&node, &["--restart", "--memory-mib", "20000"]);
    assert_eq!(node.complete_restart(), [Limits { percent: 15.0, memory_mib: Some(10_000), low_priority: true }; 2]);
    node.wait_for_status("it to be in force", |status| recent_actions(status) == ["manual in_force"]);
    assert!(node.launcher_variables("speech").contains(&format!("{THREADS_VARIABLE}=10")));
    cap(&node, &["--for", "1s"]);
    node.wait_for_status("it to expire", |status| {
        recent_actions(status).last().is_some_and(|action| action == "release expired")
    });
    assert_eq!(node.launcher_variables("speech"), NONE);
    assert!(
        changes(&node).iter().all(|command| command.starts_with("terminate_client"))
            && exporter.stop().contains("an operator ordered it")
    );
}

#[test]
fn a_cap_expires_when_its_device_stops_answering() {
    let node = MpsNode::new(true, DEFAULT_PIPE, "enforce");
    node.rig.set_config("control", "lease = '3s'");
    let (mut node, _exporter) = start_both_tenants(node);
    cap(&node, &[]);
    node.node.devices[0].faults.push((gpuledger_simulator::fleet::Fault::Hung, gpuledger_simulator::fleet::ALWAYS));
    node.rig.simulate(&node.node);
    node.wait_for_status("the lease", |status| {
        recent_actions(status).last().is_some_and(|action| action == "release expired")
    });
    assert!(node.limited_namespaces().is_empty() && node.launcher_variables("speech").is_empty());
}

#[test]
fn a_new_client_is_capped_at_admission_only_if_that_is_configured() {
    let mut node = MpsNode::new(false, DEFAULT_PIPE, "enforce");
    node.start_victim();
    let exporter = node.rig.start_exporter("state", None);
    node.wait_for_clients();
    assert_eq!(node.launcher_variables("speech"), NONE);
    node.rig.set_config("control", "admission = true");
    exporter.send_sighup();
    eventually("the reload", || exporter.log().contains("reloaded").then_some(()));
    assert_eq!([node.launcher_variables("search"), node.launcher_variables("vision")], [NONE; 2]);
    assert_eq!(node.start_aggressor().percent, 50.0);
    node.wait_for_status("its row", |status| recent_actions(status) == ["admit in_force"]);
}

#[test]
fn one_command_on_the_aggregator_pauses_the_fleet_and_a_node_stays_paused_without_it() {
    let mut node = MpsNode::new(true, DEFAULT_PIPE, "enforce");
    node.start_victim();
    let aggregator = node.rig.start_aggregator();
    let exporter = node.rig.start_exporter("state", Some(&aggregator.url()));
    node.start_aggressor();
    node.wait_for_clients();
    cap(&node, &[]);
    assert_eq!(node.limited_namespaces().len(), 1);
    run(&mut node.rig.gpuledger(&["control", "pause", "--reason", "an incident"])).succeeded();
    eventually("the node to say so", || {
        run(&mut node.rig.gpuledger(&["control", "--format", "json"])).json()["nodes"].get("paused").cloned()
    });
    assert!(node.limited_namespaces().is_empty() && node.launcher_variables("speech").is_empty());
    aggregator.wait_for_metric("gpuledger_fleet_control_paused", &[], 0.0);
    let listed = run(&mut node.rig.gpuledger(&["control"])).succeeded();
    assert!(listed.contains("an incident") && listed.contains("30% to 100%"), "{listed}");

    drop(exporter);
    let exporter = node.rig.start_exporter("state", None);
    node.control(&["cap", "speech", "30", "--reason", "x"]).failed_with(&["paused"]);
    exporter.stop();
    run(&mut node.rig.gpuledger(&["control", "resume"])).succeeded();
    let _exporter = node.rig.start_exporter("state", Some(&aggregator.url()));
    node.wait_for_status("the end of the pause", |status| status["state"] == "enforce");
}
