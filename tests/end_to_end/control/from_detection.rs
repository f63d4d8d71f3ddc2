//! Follows the control loop from a measured slowdown to a cap, and on to the cap's release.

use gpuledger_tests::{AlertReceiver, NoisyNode};

use super::*;

#[test]
fn a_noisy_neighbour_is_capped_restarted_verified_and_released_and_each_action_is_reported_everywhere() {
    let mut node = MpsNode::new(true, "run/nvidia-mps", "enforce");
    node.rig.set_config("control", "relax_step = 70");
    let operator = AlertReceiver::start(&node.rig, "operator", "webhook", "kinds = ['throttle']");
    let tenant = AlertReceiver::start(&node.rig, "tenant", "webhook", "owner = 'speech'");
    let victim = node.start_victim();
    let aggregator = node.rig.start_aggregator();
    let exporter = node.rig.start_exporter("state", Some(&aggregator.url()));
    node.start_aggressor_after_baseline(&exporter);
    assert_eq!(node.clients[0].limits, Limits::NONE);

    let [capped] = node.complete_restart()[..] else { panic!("one client is restarted") };
    // The memory limit is an H100's 81,559 MiB, less the victim's 8,000 MiB and a tenth of that.
    assert_eq!(capped, Limits { percent: 30.0, memory_mib: Some(72_759), low_priority: true });
    assert_eq!(node.limited_namespaces(), [("speech".to_owned(), capped)]);
    assert_eq!(node.launcher_variables("vision"), NONE);
    let status = node.wait_for_status("the verdict", |status| !recent_actions(status).is_empty());
    assert_eq!(recent_actions(&status), ["tighten mended"]);
    let action = &status["recent"][0];
    assert_eq!(json!([action["way"], action["restarts"], action["victim"]]), json!(["namespace", 1, "vision"]));
    assert!(
        action["slowdown_before"].as_f64() > Some(2.0) && action["slowdown_after"].as_f64() < Some(1.15),
        "{action}"
    );

    let scrape = exporter.scrape();
    let tenant_sum = |metric, tenant| scrape.sum(metric, &[("tenant", tenant)]);
    assert_eq!(
        ["speech", "vision"].map(|tenant| tenant_sum("gpuledger_mps_client_active_thread_ratio", tenant)),
        [Some(0.3), Some(1.0)]
    );
    assert_eq!(
        [tenant_sum("gpuledger_control_cap_ratio", "speech"), tenant_sum("gpuledger_control_restarts_total", "speech")],
        [Some(0.3), Some(1.0)]
    );
    assert_eq!(scrape.sum("gpuledger_control_actions_total", &[("outcome", "mended")]), Some(1.0));

    node.rig.replace_in_config("relax_after = '1h'", "relax_after = '1s'");
    exporter.send_sighup();
    node.wait_for_status("the release", |status| status["caps"][0]["percent"] == 100);
    assert_eq!(node.launcher_variables("speech"), NONE);
    node.end_client(node.clients[0].pid);
    node.wait_for_status("its end", |status| recent_actions(status) == ["tighten mended", "release in_force"]);
    eventually("the namespace to go", || (node.mps.with(|state| state.server.namespaces.len()) == 1).then_some(()));
    assert!(node.limited_namespaces().is_empty() && node.mps.with(|state| !state.terminated.contains(&victim)));

    let is_release = |body: &Value| body["type"] == "finding.resolved" && body["data"]["action"]["step"] == "release";
    operator.wait_for("the last alert", |call| is_release(&call.body));
    tenant.wait_for("the tenant's", |call| is_release(&call.body));
    assert!(operator.calls().iter().any(|call| call.body["data"]["action"]["outcome"] == "mended"));
    assert!(tenant.calls().iter().all(|call| !call.body.to_string().contains("vision")));
    exporter.stop();

    let row = &run(&mut node.rig.gpuledger(&["query", "throttling", "--format", "json"])).json()[0];
    assert_eq!(
        json!([row["tenant"], row["victim"], row["mended"], row["restarts"]]),
        json!(["speech", "vision", 1, "1"])
    );
    let tenants = node.rig.statement()["tenants"].clone();
    let steps = |tenant: &Value| -> Vec<Value> {
        tenant["throttles"].as_array().unwrap().iter().map(|throttle| throttle["step"].clone()).collect()
    };
    assert_eq!(
        json!([tenants[0]["tenant"], steps(&tenants[0]), steps(&tenants[1])]),
        json!(["speech", ["tighten", "release"], []])
    );
    for format in ["table", "html", "json"] {
        let page = run(&mut node.rig.gpuledger(&["report", "--tenant", "speech", "--format", format])).succeeded();
        assert!(
            page.contains("it slowed a tenant of a higher priority")
                && !page.replace("division", "").contains("vision"),
            "{page}"
        );
    }
}

#[test]
fn a_dry_run_says_what_it_would_do_and_changes_nothing() {
    let mut node = MpsNode::new(true, DEFAULT_PIPE, "dry-run");
    node.rig.replace_in_config("mode = 'dry-run'\n", "");
    node.start_victim();
    let exporter = node.rig.start_exporter("state", None);
    node.start_aggressor_after_baseline(&exporter);
    let finding = eventually("what it would do", || {
        let findings: Vec<Value> = serde_json::from_str(&exporter.body("/findings")).unwrap();
        findings.into_iter().find(|finding| finding["summary"].as_str().unwrap().contains("it would restart user"))
    });
    let action = &finding["action"];
    assert_eq!(json!([action["dry_run"], action["to_percent"], action["way"]]), json!([true, 30, "namespace"]));
    assert_eq!(
        NoisyNode::wait_for_finding(&exporter)["details"]["control"],
        "a dry run would cap the aggressor at 30%"
    );
    node.control(&["cap", "speech", "30", "--reason", "x"]).failed_with(&["control.mode = \"enforce\""]);
    assert_eq!(node.launcher_variables("speech"), NONE);
    exporter.stop();
    assert!(changes(&node).is_empty() && node.restart_requests().is_empty());
}

#[test]
fn a_shared_v2_server_is_left_alone_and_a_tenant_that_no_cap_reaches_is_not_restarted() {
    let mut node = MpsNode::new(false, DEFAULT_PIPE, "enforce");
    node.rig.set_config("control", "lapse_after = '6s'");
    node.rig.replace_in_config("cool_down = '1s'", "cool_down = '1h'");
    node.uses_launcher = false;
    node.start_victim();
    let exporter = node.rig.start_exporter("state", None);
    node.start_aggressor_after_baseline(&exporter);
    let status = node.wait_for_status("the cap", |status| status["caps"][0]["open"]["remark"].is_string());
    assert_eq!([stage(&status), &status["caps"][0]["open"]["way"]], ["pending", "launcher"]);
    assert!(node.launcher_variables("speech").contains(&format!("{THREADS_VARIABLE}=30")));

    node.wait_for_status("it to time out", |status| recent_actions(status) == ["tighten lapsed"]);
    assert_eq!(node.launcher_variables("speech"), NONE);
    eventually("the advice", || {
        let advice = NoisyNode::wait_for_finding(&exporter)["advice"].as_str()?.to_owned();
        (advice.starts_with("No cap can fix this") && advice.contains("a MIG instance of")).then_some(())
    });
    assert!(changes(&node).is_empty() && node.restart_requests().is_empty());
}
