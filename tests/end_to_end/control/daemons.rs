//! Tests MPS control daemons that run in unusual places, and daemons that misbehave.

use gpuledger_simulator::fleet::{Job, Role};

use super::*;

const INFO: &str = "gpuledger_mps_client_info";

#[test]
fn with_control_off_each_clients_limits_are_exported_from_a_daemon_in_mig_and_in_its_own_pid_namespace() {
    let mut node = MpsNode::new(false, &format!("tmp/MIG-{}", "0".repeat(100)), "off");
    let device = node.node.devices.remove(0);
    let server = device.jobs[0].pid;
    let mut device = device.with_mig(&[(1, "3g.40gb")]);
    let client = Job { role: Role::MpsClient, ..node.rig.job("vision", 1_000, 0.5) };
    for (pid, namespace_pid) in [(server, 41), (client.pid, 57)] {
        std::fs::write(
            node.rig.path(&format!("proc/{pid}/status")),
            format!("Uid:\t52001\nNSpid:\t{pid}\t{namespace_pid}\n"),
        )
        .unwrap();
    }
    let set_default_limits = |limits| {
        node.mps.with(|state| {
            state.server.pid = 41;
            state.server.namespaces.insert("default".into(), limits);
        })
    };
    set_default_limits(Limits { percent: 25.0, memory_mib: Some(8_192), low_priority: true });
    node.mps.attach(57, "MIG-00000000-5111-4000-8000-000000000000", |_| None);
    let pid = client.pid.to_string();
    device.jobs.push(client);
    node.node.devices.push(device);
    node.rig.simulate(&node.node);

    let exporter = node.rig.start_exporter("state", None);
    exporter.wait_for_metric(INFO, &[("pid", &pid), ("server", "41"), ("slice", "gi1/ci0"), ("tenant", "vision")], 0.0);

    // A later change does not apply to the running client, however often the daemon is queried again.
    set_default_limits(Limits::NONE);
    node.start_aggressor();
    let scrape = exporter.wait_for_metric(INFO, &[], 1.0);
    let limits = ["active_thread_ratio", "memory_limit_bytes", "low_priority"]
        .map(|limit| scrape.sum(&format!("gpuledger_mps_client_{limit}"), &[("pid", &pid)]));
    assert_eq!(limits, [0.25, 8_589_934_592.0, 1.0].map(Some));
    assert!(
        node.mps
            .with(|state| state.log.iter().any(|command| command.starts_with("get_device_pinned_mem_limit 41 MIG-")))
    );

    let mut doctor = gpuledger_tests::program("gpuledger-exporter");
    doctor
        .args(["doctor", "--config"])
        .arg(node.rig.path("config.toml"))
        .arg("--state-dir")
        .arg(node.rig.path("state"));
    assert!(
        run(node.rig.on_simulated_host(&mut doctor)).stdout.contains("00 answers in v2") && changes(&node).is_empty()
    );
}

#[test]
fn a_new_namespace_keeps_the_operators_limits_and_one_with_another_tenant_in_it_is_not_touched() {
    let node = MpsNode::new(true, DEFAULT_PIPE, "enforce");
    let operators_limits = Limits { percent: 25.0, memory_mib: Some(4_096), low_priority: false };
    node.mps.with(|state| state.server.namespaces.insert("default".into(), operators_limits));
    let (mut node, _exporter) = start_both_tenants(node);
    cap(&node, &[]);
    node.wait_for_status("the client that is within it", |status| recent_actions(status) == ["manual in_force"]);
    assert_eq!(node.start_aggressor(), Limits { percent: 15.0, low_priority: true, ..operators_limits });
    assert_eq!(node.limited_namespaces()[1], ("speech".to_owned(), Limits { low_priority: true, ..operators_limits }));

    node.control(&["release", "speech"]).succeeded();
    node.mps.with(|state| {
        state.server.namespaces.insert("speech".into(), Limits::NONE);
        state.clients[0].namespace = "speech".into();
        state.log.clear();
    });
    node.start_aggressor();
    node.wait_for_clients();
    assert_eq!(cap(&node, &[])["caps"][0]["open"]["way"], "launcher");
    assert_eq!(changes(&node), NONE);
}

#[test]
fn a_setting_that_the_daemon_ignores_is_noticed_and_causes_no_restart() {
    let mut node = private_server();
    node.uses_launcher = false;
    set_daemon_faults(&node, &[("set_active", Misbehaviour::Ignore)]);
    let _exporter = node.rig.start_exporter("state", None);
    node.start_aggressor();
    node.wait_for_clients();
    let action = cap(&node, &["--restart", "--for", "3s"])["caps"][0]["open"].clone();
    assert!(
        action["way"] == "launcher"
            && action["remark"].as_str().unwrap().ends_with("set to 30, and reads back as 100.0"),
        "{action}"
    );
    node.wait_for_status("its end", |status| !recent_actions(status).is_empty());
    assert!(node.restart_requests().is_empty() && node.mps.with(|state| state.terminated.is_empty()));
}

#[test]
fn a_daemon_that_hangs_blocks_neither_metering_nor_the_launcher_nor_shutdown() {
    let node = MpsNode::new(true, DEFAULT_PIPE, "enforce");
    node.rig.set_config("mps", "timeout = '1s'");
    let (mut node, exporter) = start_both_tenants(node);
    cap(&node, &[]);
    set_daemon_faults(&node, &[("", Misbehaviour::Hang)]);
    eventually("the failure", || exporter.body("/health").contains("had no answer within 1s").then_some(()));
    assert!(node.launcher_variables("speech").contains(&format!("{THREADS_VARIABLE}=30")));
    let held = exporter.scrape().sum(crate::HELD, &[]).unwrap();
    exporter.wait_for_metric(crate::HELD, &[], held + 0.5);
    assert!(
        exporter.stop().contains("cannot restore the limits of namespace speech")
            && node.limited_namespaces().len() == 1
    );

    set_daemon_faults(&node, &[]);
    let _exporter = node.rig.start_exporter("state", None);
    eventually("the next start to restore it", || node.limited_namespaces().is_empty().then_some(()));
}

#[test]
fn a_v2_server_is_changed_only_while_no_other_tenant_can_connect_to_it() {
    let mut node = MpsNode::new(false, DEFAULT_PIPE, "enforce");
    let status = node.rig.path(&format!("proc/{}/status", node.node.devices[0].jobs[0].pid));
    let _exporter = node.rig.start_exporter("state", None);
    node.start_aggressor();
    node.wait_for_clients();
    // A server that runs as root accepts the clients of any user.
    assert_eq!(cap(&node, &[])["caps"][0]["open"]["way"], "launcher");
    assert_eq!(changes(&node), NONE);

    std::fs::write(status, "Uid:\t52002\n").unwrap();
    eventually("the server's limit", || {
        node.limited_namespaces().pop().filter(|(_, limits)| *limits == Limits { percent: 30.0, ..Limits::NONE })
    });
    node.start_victim();
    eventually("it to be lifted", || node.limited_namespaces().is_empty().then_some(()));
}

#[test]
fn hung_daemons_do_not_lift_the_cap_on_a_healthy_one_and_a_v3_list_needs_no_header() {
    let node = MpsNode::new(true, DEFAULT_PIPE, "enforce");
    node.rig.set_config("mps", "timeout = '1s'");
    node.rig.set_config("control", "lease = '5s'");
    set_daemon_faults(&node, &[("--format=csv ", Misbehaviour::Fail)]);
    let (node, _exporter) = start_both_tenants(node);
    cap(&node, &[]);

    let start_daemon =
        |index| gpuledger_mps_stand_in::Daemon::start(&node.rig.path(&format!("tmp/MIG-{index}")), false, 1);
    let hung: Vec<_> = (0..6).map(start_daemon).collect();
    for daemon in &hung {
        daemon.with(|state| state.misbehaviours.push((String::new(), Misbehaviour::Hang)));
    }
    let is_silent = |daemon: &&Value| daemon["failure"].as_str().is_some_and(|failure| failure.contains("no answer"));
    let status = node.wait_for_status("them to be asked", |status| {
        status["daemons"].as_array().unwrap().iter().filter(is_silent).count() >= 3
    });
    assert!(status["caps"][0]["percent"] == 30 && node.limited_namespaces().len() == 1, "{status}");
}
