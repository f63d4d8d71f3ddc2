//! Kills the exporter with SIGKILL at each stage of a change of limits, and checks how it recovers.

use super::*;

const STAGES: [&str; 5] = ["desired", "pending", "terminated", "applied", "verified"];

/// Kills the exporter while its cap on `speech` is at the stage `wanted`, and checks that the next exporter puts the
/// operator's limits back.
fn crash_at(wanted: &str) {
    let mut node = MpsNode::new(true, DEFAULT_PIPE, "enforce");
    node.rig.set_config("mps", "timeout = '1m'");
    let operators_limits = Limits { percent: 90.0, ..Limits::NONE };
    node.mps.with(|state| state.server.namespaces.insert("speech".into(), operators_limits));
    match wanted {
        "desired" => set_daemon_faults(&node, &[("--active-thread-percentage=", Misbehaviour::Hang)]),
        "pending" => node.rig.replace_in_config("restartable = true", ""),
        "terminated" => set_daemon_faults(&node, &[("client terminate", Misbehaviour::Hang)]),
        _ => {}
    }
    node.start_victim();
    let aggregator = node.rig.start_aggregator();
    let exporter = node.rig.start_exporter("state", Some(&aggregator.url()));
    node.start_aggressor_after_baseline(&exporter);
    eventually("the daemon to be changed", || (first_limits(&node).percent == 30.0).then_some(()));
    match wanted {
        "desired" => {}
        "pending" => {
            node.wait_for_status(wanted, |status| stage(status) == wanted);
        }
        "terminated" => wait_for_termination(&node),
        _ => {
            node.complete_restart();
            node.wait_for_status(wanted, |status| {
                if wanted == "applied" { stage(status) == wanted } else { !recent_actions(status).is_empty() }
            });
        }
    }
    drop(exporter);
    assert_eq!(node.launcher_variables("speech"), NONE, "{wanted}");
    set_daemon_faults(&node, &[]);

    let exporter = node.rig.start_exporter("state", Some(&aggregator.url()));
    let first = if wanted == "verified" { "tighten mended" } else { "tighten interrupted" };
    let status =
        node.wait_for_status("the recovery", |status| recent_actions(status) == [first, "release interrupted"]);
    assert_eq!(node.launcher_variables("speech"), NONE, "{wanted}");
    match wanted {
        // The new exporter finishes the restart that the old one began.
        "terminated" => assert_eq!(node.complete_restart(), [Limits::NONE]),
        // The daemon refuses to change a namespace that has a client. The status says so until the change is made.
        "applied" | "verified" => {
            assert!(status["unrestored"][0].as_str().unwrap().starts_with("namespace speech"), "{status}");
            let status = node.wait_for_clients();
            assert!(
                status["clients"].as_array().unwrap().iter().any(|client| client["limits"]["threads_percent"] == 30.0),
                "{status}"
            );
            node.end_client(node.clients[0].pid);
        }
        _ => assert!(node.restart_requests().is_empty()),
    }
    node.wait_for_status("the last setting", |status| status["unrestored"] == json!([]));
    assert_eq!(node.limited_namespaces(), [("speech".to_owned(), operators_limits)], "{wanted}");
    eventually("the ledger to have both", || {
        let listed = run(&mut node.rig.gpuledger(&["control", "--format", "json"])).json();
        let actions = listed["actions"].as_array()?.iter().map(|row| &row["action"]);
        // The time for which a job ran under the limit is a record of its own, and no step of the cap.
        let steps = actions.filter(|action| action["step"] != "limited");
        let finished: Vec<&Value> = steps.filter(|action| action["outcome"].is_string()).collect();
        (recent_actions(&json!({"recent": finished})) == [first, "release interrupted"]).then_some(())
    });
    exporter.stop();
}

#[test]
fn no_limit_is_left_after_a_crash_at_any_stage_once_the_exporter_is_back() {
    std::thread::scope(|scope| {
        for stage in STAGES {
            std::thread::Builder::new().name(stage.into()).spawn_scoped(scope, move || crash_at(stage)).unwrap();
        }
    });
}

#[test]
fn control_restore_works_without_the_exporter_and_leaves_what_someone_else_has_set() {
    let mut node = private_server();
    node.mps.with(|state| {
        state.server.namespaces.insert("default".into(), Limits { memory_mib: Some(900), ..Limits::NONE })
    });
    let exporter = node.rig.start_exporter("state", None);
    node.start_aggressor();
    node.wait_for_clients();
    assert_eq!(cap(&node, &["--memory-mib", "512"])["caps"][0]["open"]["way"], "server");
    assert_eq!(first_limits(&node), Limits { percent: 30.0, memory_mib: Some(512), low_priority: true });
    drop(exporter);

    node.mps.with(|state| state.server.namespaces.get_mut("default").unwrap().percent = 75.0);
    let restore = || run(node.control_command(&["restore"]).arg("--config").arg(node.rig.path("config.toml")));
    let pipe = node.rig.path("var");
    let unmounted = node.rig.path("elsewhere");
    std::fs::rename(&pipe, &unmounted).unwrap();
    assert!(restore().stdout.contains("not yet restored"));
    std::fs::rename(&unmounted, &pipe).unwrap();
    set_daemon_faults(&node, &[("set_device", Misbehaviour::Ignore)]);
    let failed = restore();
    assert!(!failed.success && failed.stdout.contains("was set to 900M, and reads back as 512M"), "{failed:?}");
    set_daemon_faults(&node, &[]);
    // A roster that cannot be read keeps no cap in place.
    node.rig.replace_in_config("timezone", "roster = 'absent.csv'\ntimezone");
    assert!(restore().succeeded().starts_with("The control mode is switched-off."));
    node.rig.replace_in_config("roster = 'absent.csv'\n", "");
    assert_eq!(first_limits(&node), Limits { percent: 75.0, memory_mib: Some(900), low_priority: false });

    let _exporter = node.rig.start_exporter("state", None);
    node.control(&["cap", "speech", "30", "--reason", "x"]).failed_with(&["`control resume`"]);
    assert_eq!(node.control(&["resume", "--json"]).json()["state"], "enforce");
}

#[test]
fn a_damaged_journal_switches_control_off_and_is_kept_while_metering_goes_on() {
    let (node, exporter) = start_both_tenants(MpsNode::new(true, DEFAULT_PIPE, "enforce"));
    cap(&node, &[]);
    exporter.stop();
    assert!(node.limited_namespaces().is_empty());
    std::fs::write(node.rig.path("state/spool/control"), "torn").unwrap();
    let exporter = node.rig.start_exporter("state", None);
    exporter.wait_for_metric(crate::HELD, &[], 0.1);
    assert!(
        node.control(&[]).succeeded().contains("control is damaged") && exporter.body("/health").contains("journal")
    );
    assert_eq!(node.control(&["resume", "--json"]).json()["problems"], json!([]));
    assert_eq!(std::fs::read_to_string(node.rig.path("state/spool/control.unreadable")).unwrap(), "torn");
}
