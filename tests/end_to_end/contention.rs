//! Follows progress reports, from the socket and from a scrape, through to findings and goodput.

use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Role};
use gpuledger_tests::{AlertReceiver, Identity, MockServer, NoisyNode, Rig, decimal_value, eventually, node_with, run};
use serde_json::json;

use crate::busy_node;

const MESSAGES: &str = "gpuledger_progress_messages_total";
const WORK: &str = "gpuledger_tenant_reported_work_total";

/// Lets `speech` slow `vision` down and then leave. Checks the finding, each receiver's alerts, and the queries.
fn check_contention_episode(role: Role, resource: &str) {
    // The flush interval is an hour, which shows that no alert waits for a flush.
    let mut rig = Rig::new(Identity::Staged, "1h");
    let operator = AlertReceiver::start(&rig, "operator", "webhook", "severity = 'high'");
    let victims = AlertReceiver::start(&rig, "victim", "webhook", "owner = 'vision'");
    let aggressors = AlertReceiver::start(&rig, "aggressor", "slack", "owner = 'speech'\nseverity = 'high'");
    let bystanders = AlertReceiver::start(&rig, "bystander", "slack", "tenants = ['search']");
    let mut node = NoisyNode::new(&mut rig, role);
    let aggregator = rig.start_aggregator();
    let exporter = rig.start_exporter("state", Some(&aggregator.url()));
    node.start_aggressor_after_baseline(&mut rig, &exporter);

    let finding = NoisyNode::wait_for_finding(&exporter);
    let named = ["kind", "victim", "aggressor", "resource"].map(|key| &finding[key]);
    assert_eq!(json!(named), json!(["contention", "vision", "speech", resource]));
    assert!((2.0..4.5).contains(&finding["slowdown"].as_f64().unwrap()), "{finding}");
    let firing = operator.wait_for("the alert", |call| call.body["type"] == "finding.firing").body;
    assert_eq!([&firing["data"]["id"], &firing["data"]["aggressor"]], [&finding["id"], &json!("speech")]);

    node.stop_aggressor(&rig);
    let resolved = operator.wait_for("its end", |call| call.body["type"] == "finding.resolved").body["data"].clone();
    // A GPU-second costs 100.
    let hours = resolved["lost_gpu_hours"].as_f64().unwrap();
    let cost = decimal_value(&resolved["lost_cost"]);
    assert!(hours > 0.0 && (cost - 360_000.0 * hours).abs() < 0.01, "{resolved}");
    victims.wait_for("the victim's", |call| {
        call.body["type"] == "finding.resolved" && call.body["data"]["slowdown"].is_number()
    });
    aggressors.wait_for("the aggressor's", |call| call.body.to_string().contains("RESOLVED"));
    for (hook, recipient, other) in [(&victims, "vision", "speech"), (&aggressors, "speech", "vision")] {
        for body in hook.calls().iter().map(|call| call.body.to_string()) {
            assert!(body.contains(recipient) && !body.contains(other), "{body}");
        }
    }
    assert!(bystanders.calls().is_empty());

    exporter.stop();
    let query = |name| run(&mut rig.gpuledger(&["query", name, "--format", "json"])).json();
    let rows = query("noisy_neighbours");
    assert_eq!([&rows[0]["victim"], &rows[0]["aggressor"]], ["vision", "speech"]);
    let goodput = query("training_goodput");
    assert!(goodput[0]["tenant"] == "vision" && decimal_value(&goodput[0]["productive_percent"]) > 50.0, "{goodput}");
}

#[test]
fn an_mps_client_that_slows_another_is_named_and_each_receiver_is_alerted_at_once_with_only_what_it_may_see() {
    check_contention_episode(Role::MpsClient, "sm");
}

#[test]
fn a_time_sliced_process_that_slows_another_is_named_and_each_receiver_is_alerted() {
    check_contention_episode(Role::Plain, "gpu_time");
}

#[test]
fn invalid_progress_reports_are_counted_and_a_report_belongs_to_its_sender_whatever_tenant_it_names() {
    let (rig, _) = busy_node(1, "1s");
    rig.stage_test_process("vision");
    let exporter = rig.start_exporter("state", None);
    exporter.wait_for_metric(crate::HELD, &[], 0.5);
    let socket = UnixDatagram::unbound().unwrap();
    let send = |bytes: &[u8]| socket.send_to(bytes, rig.path("progress.sock")).unwrap();
    let too_long = format!(r#"{{"work": 1{}}}"#, " ".repeat(5_000));
    for bytes in [b"" as &[u8], b"\xff\xfe", br#"{"work": -1}"#, too_long.as_bytes()] {
        send(bytes);
    }
    send(br#"{"work": 10, "tenant": "speech", "pid": 1}"#);
    send(br#"{"work": 17, "tenant": "speech", "pid": 1}"#);
    let scrape = exporter.wait_for_metric(WORK, &[("tenant", "vision"), ("counted", "steps")], 0.0);
    assert_eq!([scrape.sum(WORK, &[]), scrape.sum(MESSAGES, &[("outcome", "invalid")])], [Some(7.0), Some(4.0)]);
    assert_eq!(exporter.stop().matches("dropping a progress report").count(), 1);
}

#[test]
fn a_server_is_scraped_beside_one_that_never_answers_and_one_that_redirects() {
    let mut rig = Rig::new(Identity::Staged, "1s");
    let jobs = ["vision", "speech", "search"].map(|tenant| rig.job(tenant, 1_000, 0.1)).into();
    rig.simulate(&node_with(vec![Device { jobs, ..Device::new(Model::H100, 1) }]));
    rig.replace_in_config("name = 'vision'", "name = 'vision'\nlatency_target = '1s'");
    let requests = Arc::new(AtomicU64::new(0));
    let vllm = MockServer::start(move |_| {
        let count = requests.fetch_add(1, Ordering::SeqCst).min(5);
        let bucket = "vllm:e2e_request_latency_seconds_bucket";
        let page = format!(
            "vllm:generation_tokens_total {}\nvllm:request_success_total {all}\n{bucket}{{le=\"1.0\"}} {}\n{bucket}{{le=\"+Inf\"}} {all}\n",
            1_000 * count,
            8 * count,
            all = 10 * count,
        );
        (200, page.into_bytes())
    });
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let moved = MockServer::start(|_| (302, Vec::new()));
    for (uid, url) in (52_001..).zip([&vllm.url, &format!("http://{}", silent.local_addr().unwrap()), &moved.url]) {
        rig.append_config(&format!("[[scrape]]\nmatch = {{ uid = {uid} }}\nurl = '{url}/metrics'"));
    }
    let exporter = rig.start_exporter("state", None);
    let scrape = exporter.wait_for_metric(WORK, &[("counted", "good_tokens")], 3_999.0);
    let counted =
        ["requests", "good_requests", "tokens", "good_tokens"].map(|unit| scrape.sum(WORK, &[("counted", unit)]));
    assert_eq!(counted, [50.0, 40.0, 5_000.0, 4_000.0].map(Some));
    for cause in ["no redirect is followed", "has not answered in 5 s"] {
        eventually(cause, || exporter.log().contains(cause).then_some(()));
    }
}
