//! Tests that a client is restarted only after the daemon has terminated it, and that every terminated client is
//! restarted.

use super::*;

#[test]
fn a_tenants_own_namespace_is_changed_between_its_termination_and_its_restart() {
    let mut node = MpsNode::new(true, "run/nvidia/mps/nvidia.com/gpu.shared/pipe", "enforce");
    let operators_limits = in_own_namespace(&mut node);
    let (mut node, exporter) = start_both_tenants(node);
    cap(&node, &["--restart"]);
    assert_eq!(node.complete_restart(), [Limits { percent: 30.0, low_priority: true, ..operators_limits }]);
    node.end_client(node.clients[0].pid);
    exporter.stop();
    assert_eq!(node.limited_namespaces(), [("speech".to_owned(), operators_limits)]);
}

#[test]
fn nothing_is_restarted_while_the_check_refuses_or_the_termination_fails_or_hangs() {
    let node = MpsNode::new(false, DEFAULT_PIPE, "enforce");
    let check =
        node.rig.write_script("check", r#"[ -e "$0.allows" ] || { echo "not $GPULEDGER_TENANT, not now"; exit 1; }"#);
    node.rig.set_config("control", &format!("restart_check = {check:?}"));
    node.rig.set_config("mps", "restart_timeout = '2s'");
    let (mut node, _exporter) = start_both_tenants(node);
    let wait_for_remark = |text: &'static str| {
        node.wait_for_status(text, |status| {
            status["caps"][0]["open"]["remark"].as_str().is_some_and(|remark| remark.contains(text))
        })
    };
    cap(&node, &["--restart"]);
    wait_for_remark("refuses: not speech, not now");
    assert_eq!(changes(&node), NONE);
    set_daemon_faults(&node, &[("terminate", Misbehaviour::Fail)]);
    std::fs::write(node.rig.path("check.allows"), "").unwrap();
    wait_for_remark("was answered with: Failed");
    set_daemon_faults(&node, &[("terminate", Misbehaviour::Hang)]);
    wait_for_remark("had no answer within 2s");
    assert!(node.restart_requests().is_empty());
    // The unanswered termination did take effect, and the daemon's list of clients shows that.
    assert_eq!(node.complete_restart()[0].percent, 30.0);
}

#[test]
fn nothing_is_restarted_if_the_daemon_disappears_after_the_check() {
    let node = MpsNode::new(false, DEFAULT_PIPE, "enforce");
    let check = node.rig.write_script("check", &format!("mv {0}/control {0}/gone", node.pipe_directory));
    node.rig.set_config("control", &format!("restart_check = {check:?}"));
    let (node, _exporter) = start_both_tenants(node);
    cap(&node, &["--restart"]);
    let status = node.wait_for_status("the refusal", |status| status["caps"][0]["open"]["remark"].is_string());
    assert!(node.restart_requests().is_empty() && status["caps"][0]["open"]["restarts"] == 0, "{status}");
}

#[test]
fn a_restart_that_fails_halfway_is_finished_under_its_cap_however_slow_the_hook() {
    let node = MpsNode::new(false, DEFAULT_PIPE, "enforce");
    node.rig.set_config("control", "lease = '2s'");
    node.rig.write_script(
        "hook",
        r#"sleep 3; echo "$GPULEDGER_PIDS" >>"$0.asked"; until [ -e "$0.done" ]; do sleep 0.1; done"#,
    );
    let (mut node, _exporter) = start_both_tenants(node);
    node.start_aggressor();
    node.wait_for_clients();
    let last = node.clients.iter().map(|client| client.pid).max().unwrap();
    set_daemon_faults(&node, &[(&format!(" {last} "), Misbehaviour::Fail)]);
    cap(&node, &["--restart"]);
    node.wait_for_status("the failure", |status| status["caps"][0]["open"]["restarts"] == 1);
    assert!(node.restart_requests().is_empty());
    set_daemon_faults(&node, &[]);
    let percents: Vec<f64> = node.complete_restart().iter().map(|limits| limits.percent).collect();
    assert_eq!(percents, [15.0; 2]);
    std::fs::write(node.rig.path("hook.done"), "").unwrap();
    node.wait_for_status("it to be in force", |status| recent_actions(status) == ["manual in_force"]);
}

#[test]
fn a_restart_that_a_crash_interrupted_is_not_finished_by_a_dry_run() {
    let (mut node, exporter) = start_both_tenants(MpsNode::new(false, DEFAULT_PIPE, "enforce"));
    node.start_aggressor();
    node.wait_for_clients();
    set_daemon_faults(&node, &[("terminate", Misbehaviour::Hang)]);
    cap(&node, &["--restart"]);
    wait_for_termination(&node);
    drop(exporter);
    set_daemon_faults(&node, &[]);
    node.rig.replace_in_config("mode = 'enforce'", "mode = 'dry-run'");
    let exporter = node.rig.start_exporter("state", None);
    eventually("it to say so", || exporter.log().contains("restart it by hand").then_some(()));
    assert!(node.restart_requests().is_empty() && node.mps.with(|state| state.terminated.len() == 1));
}

#[test]
fn two_workloads_in_one_namespace_are_both_terminated_before_either_is_restarted() {
    let mut node = MpsNode::new(true, DEFAULT_PIPE, "enforce");
    in_own_namespace(&mut node);
    let (mut node, _exporter) = start_both_tenants(node);
    let pid = node.rig.spawn_through(&[], "speech", &[("CUDA_MPS_PIPE_DIRECTORY", &node.pipe_directory)]);
    std::fs::write(node.rig.path(&format!("proc/{pid}/cgroup")), "0::/system.slice/train.service\n").unwrap();
    node.attach(pid);
    node.wait_for_clients();
    node.rig.write_script(
        "hook",
        &format!(
            r#"grep -c '"percent":15' {}/control >>"$0.found"; echo "$GPULEDGER_PIDS" >>"$0.asked""#,
            node.mps.0.display()
        ),
    );
    cap(&node, &["--restart"]);
    let percents: Vec<f64> = node.complete_restart().iter().map(|limits| limits.percent).collect();
    assert_eq!(percents, [15.0; 2]);
    assert_eq!(std::fs::read_to_string(node.rig.path("hook.found")).unwrap(), "1\n1\n");
}
