//! The launcher, caps by hand and at admission, and the fleet's pause.

use gpuledger_tests::program;

use super::*;

#[test]
fn the_launcher_runs_its_command_as_it_is_with_no_exporter_and_fails_as_a_shell_does() {
    let node = MpsNode::new(false, USUAL_PIPE, "enforce");
    let launch = |words: &[&str]| {
        let output = program("gpuledger-exporter")
            .args(["run", "--state-dir"])
            .arg(node.rig.path("state"))
            .args(words)
            .output()
            .unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    };
    for _ in 0..2 {
        let script = r#"echo "$* ${CUDA_MPS_ACTIVE_THREAD_PERCENTAGE-none}"; exit 3"#;
        assert_eq!(
            launch(&["--", "sh", "-c", script, "sh", "-v", "-address", "--help"]),
            (Some(3), "-v -address --help none\n".into())
        );
        assert_eq!(
            [launch(&["no-such-program"]).0, launch(&["/"]).0, launch(&["--task-prolog"]).0],
            [Some(127), Some(126), Some(0)]
        );
        // It leaves a socket that nobody listens on.
        drop(node.rig.exporter("state", None));
    }
}

#[test]
fn a_cap_by_hand_is_shared_among_the_tenants_clients_and_expires() {
    let (mut node, exporter) = shared(MpsNode::new(false, USUAL_PIPE, "enforce"));
    node.start_aggressor();
    node.wait_for_clients();
    let order = |words: &[&str]| node.control(&[&["cap", "--reason", "x"], words].concat());
    order(&["speech", "10"]).failed_with(&["floor of 20%"]);
    order(&["nobody", "30"]).failed_with(&["nobody has no MPS client", "speech and vision"]);
    order(&["vision", "30", "--restart"]).failed_with(&["not restartable"]);
    node.control(&["release", "speech"]).failed_with(&["no cap"]);

    cap(&node, &["--restart", "--memory-mib", "20000"]);
    assert_eq!(node.be_restarted(), [Limits { percent: 15.0, memory_mib: Some(10_000), low_priority: true }; 2]);
    node.wait_for("it to be in force", |own| recent(own) == ["manual in_force"]);
    assert!(node.offered("speech").contains(&format!("{THREADS}=10")));
    cap(&node, &["--for", "1s"]);
    node.wait_for("it to expire", |own| recent(own).last().is_some_and(|own| own == "release expired"));
    assert_eq!(node.offered("speech"), NONE);
    assert!(
        changes(&node).iter().all(|own| own.starts_with("terminate_client"))
            && exporter.stop().contains("an operator ordered it")
    );
}

#[test]
fn a_cap_runs_out_when_its_device_falls_silent() {
    let node = MpsNode::new(true, USUAL_PIPE, "enforce");
    node.rig.set("control", "lease = '3s'");
    let (mut node, _exporter) = shared(node);
    cap(&node, &[]);
    node.node.devices[0].faults.push((gpuledger_simulator::fleet::Fault::Hung, gpuledger_simulator::fleet::ALWAYS));
    node.rig.simulate(&node.node);
    node.wait_for("the lease", |own| recent(own).last().is_some_and(|own| own == "release expired"));
    assert!(node.limited().is_empty() && node.offered("speech").is_empty());
}

#[test]
fn a_newcomer_is_capped_at_admission_only_where_that_is_asked_for() {
    let mut node = MpsNode::new(false, USUAL_PIPE, "enforce");
    node.start_victim();
    let exporter = node.rig.exporter("state", None);
    node.wait_for_clients();
    assert_eq!(node.offered("speech"), NONE);
    node.rig.set("control", "admission = true");
    exporter.hang_up();
    eventually("the reload", || exporter.log().contains("reloaded").then_some(()));
    assert_eq!([node.offered("search"), node.offered("vision")], [NONE; 2]);
    assert_eq!(node.start_aggressor().percent, 50.0);
    node.wait_for("its row", |own| recent(own) == ["admit in_force"]);
}

#[test]
fn one_command_on_the_aggregator_pauses_the_fleet_and_a_node_stays_paused_without_it() {
    let mut node = MpsNode::new(true, USUAL_PIPE, "enforce");
    node.start_victim();
    let aggregator = node.rig.serve();
    let exporter = node.rig.exporter("state", Some(&aggregator.url()));
    node.start_aggressor();
    node.wait_for_clients();
    cap(&node, &[]);
    assert_eq!(node.limited().len(), 1);
    run(&mut node.rig.gpuledger(&["control", "pause", "--reason", "an incident"])).succeeded();
    eventually("the node to say so", || {
        run(&mut node.rig.gpuledger(&["control", "--format", "json"])).json()["nodes"].get("paused").map(drop)
    });
    assert!(node.limited().is_empty() && node.offered("speech").is_empty());
    aggregator.wait_for("gpuledger_fleet_control_paused", &[], 0.0);
    let listed = run(&mut node.rig.gpuledger(&["control"])).succeeded();
    assert!(listed.contains("an incident") && listed.contains("30% to 100%"), "{listed}");

    drop(exporter);
    let exporter = node.rig.exporter("state", None);
    node.control(&["cap", "speech", "30", "--reason", "x"]).failed_with(&["paused"]);
    exporter.stop();
    run(&mut node.rig.gpuledger(&["control", "resume"])).succeeded();
    let _exporter = node.rig.exporter("state", Some(&aggregator.url()));
    node.wait_for("the end of the pause", |own| own["state"] == "enforce");
}
