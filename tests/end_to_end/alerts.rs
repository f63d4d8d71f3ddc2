//! Tests the alert outbox against receivers that fail.

use gpuledger_tests::{AlertReceiver, Identity, Rig, eventually, run};

#[test]
fn an_alert_survives_a_failing_receiver_and_a_kill_and_a_silent_receiver_delays_no_other() {
    let rig = Rig::new(Identity::Staged, "300ms");
    rig.set_config("fleet", "expected_nodes = ['absent']");
    rig.set_config("alerts", "retry = '50ms'");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    rig.append_config(&format!(
        "[[receiver]]\nname = 'silent'\ntype = 'slack'\nurl = 'http://{}'",
        silent.local_addr().unwrap()
    ));
    let [failing, refusing, healthy] =
        ["failing", "refusing", "healthy"].map(|name| AlertReceiver::start(&rig, name, "webhook", ""));
    failing.answer_with(503);
    refusing.answer_with(400);
    let outbox = || run(&mut rig.gpuledger(&["alerts", "--format", "json"])).json().as_array().unwrap().clone();
    let wait_for_states = |expected: &[&str]| {
        eventually(&format!("{expected:?}"), || {
            outbox().iter().map(|message| &message["state"]).eq(expected.iter().copied()).then_some(())
        })
    };

    let aggregator = rig.start_aggregator();
    wait_for_states(&["waiting", "waiting", "given_up", "delivered"]);
    eventually("a retry", || (failing.calls().len() > 1).then_some(()));
    aggregator.wait_for_metric("gpuledger_alert_waiting_messages", &[("receiver", "failing")], 0.0);
    drop(aggregator);
    failing.answer_with(200);
    let aggregator = rig.start_aggregator();
    wait_for_states(&["waiting", "delivered", "given_up", "delivered"]);
    let calls = failing.calls();
    assert!(
        calls
            .iter()
            .all(|call| call.header("webhook-id") == calls[0].header("webhook-id") && call.body == calls[0].body)
    );
    assert_eq!((healthy.calls().len(), &calls[0].body["data"]["kind"]), (1, &"node_missing".into()));

    rig.replace_in_config("['absent']", "[]");
    aggregator.send_sighup();
    healthy.wait_for("the end", |call| call.body["type"] == "finding.resolved");
    assert!(!aggregator.stop().contains(&AlertReceiver::SECRET[6..]));
}

#[test]
fn a_test_alert_reports_the_result_for_each_receiver() {
    let rig = Rig::new(Identity::Staged, "1s");
    let test = |names: &[&str]| run(rig.gpuledger(&["alerts", "test"]).args(names));
    test(&[]).failed_with(&["no [[receiver]]"]);
    let chat = AlertReceiver::start(&rig, "chat", "slack", "");
    let pager = AlertReceiver::start(&rig, "pager", "alertmanager", "");
    chat.answer_with(404);
    let outcome = test(&[]);
    assert_eq!(outcome.stdout, "chat (slack): FAILED: it answered 404 Not Found\npager (alertmanager): delivered\n");
    assert!(!outcome.success && outcome.stderr.contains("1 of the receivers"));
    assert_eq!(pager.calls()[0].request.uri().path(), "/api/v2/alerts");
    test(&["pager"]).succeeded();
    test(&["pagr"]).failed_with(&["the receivers are chat, pager"]);
}
