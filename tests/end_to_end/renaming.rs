//! Tests what happens when a node or its cluster gets a new name, and a token that is bound to that name.

use std::fs;

use gpuledger_model::time::DAY_MS;
use gpuledger_tests::batches::{batch_body, deliver_with_token, minute_span, named_batch};
use gpuledger_tests::{Daemon, Identity, Rig, decimal_value, eventually, run};
use serde_json::json;

use crate::{HELD, busy_node};

const ATTEMPTS: &str = "gpuledger_push_attempts_total";
const PENDING: &str = "gpuledger_spool_pending_batches";

fn create_token(rig: &Rig, cluster: &str, node: &str) -> String {
    let mut command = rig.gpuledger(&["token", "create", "--role", "node", "--cluster", cluster, "--node", node]);
    run(&mut command).succeeded().trim().to_owned()
}

/// Starts an exporter that calls its node `node` and presents `token`.
fn start_named_exporter(rig: &Rig, aggregator: &Daemon, node: &str, token: &str) -> Daemon {
    fs::write(rig.path("token"), token).unwrap();
    let mut command = rig.exporter_command("state", Some(&aggregator.url()));
    Daemon::start(command.args(["--node", node, "--token-file"]).arg(rig.path("token")))
}

/// Returns the nodes in the ledger, each as `CLUSTER/NODE`.
fn known_nodes(rig: &Rig) -> Vec<String> {
    let nodes = run(&mut rig.gpuledger(&["nodes", "--format", "json"])).json();
    let name = |node: &serde_json::Value| ["cluster", "node"].map(|key| node[key].as_str().unwrap()).join("/");
    nodes.as_array().unwrap().iter().map(name).collect()
}

/// Checks that nothing is lost when a node delivers as `default/old`, builds up a backlog, and comes back renamed.
fn rename_to(cluster: &str, node: &str) {
    let (rig, _) = busy_node(1, "1h");
    let aggregator = rig.start_aggregator();
    let before = start_named_exporter(&rig, &aggregator, "old", &create_token(&rig, "default", "old"));
    before.wait_for_metric(ATTEMPTS, &[("outcome", "stored")], 0.0);
    fs::write(rig.path("token"), "not-a-token").unwrap();
    let mut held = before.wait_for_metric(HELD, &[], 1.0).sum(HELD, &[]).unwrap();
    // This run's last batch is given its name and then refused. The next run's batches are only queued.
    before.stop();
    let offline = Daemon::start(rig.exporter_command("state", None).args(["--node", "old"]));
    held += offline.wait_for_metric(HELD, &[("basis", "measured")], 0.5).sum(HELD, &[]).unwrap();
    offline.stop();

    rig.replace_in_config("timezone =", &format!("cluster = '{cluster}'\ntimezone ="));
    let after = start_named_exporter(&rig, &aggregator, node, &create_token(&rig, cluster, node));
    after.wait_for_metric(ATTEMPTS, &[("outcome", "stored")], 2.0);
    eventually("the backlog to drain", || (after.scrape().sum(PENDING, &[]) == Some(0.0)).then_some(()));
    after.stop();
    aggregator.stop();

    let statement = rig.statement();
    assert!(decimal_value(&statement["gpu_seconds"]) >= held - 1e-3, "{statement:#}");
    assert_eq!(statement["gpu_hours"], statement["fleet"]["capacity_gpu_hours"]);
    assert!(!run(&mut rig.gpuledger(&["verify"])).succeeded().contains("Set aside"));
    assert_eq!(known_nodes(&rig), ["default/old".to_owned(), format!("{cluster}/{node}")]);
}

#[test]
fn a_renamed_node_with_a_token_for_its_new_name_delivers_its_old_batches_too() {
    rename_to("default", "ü&node=new +1");
}

#[test]
fn a_node_of_a_renamed_cluster_delivers_its_old_batches_too() {
    rename_to("west", "old");
}

#[test]
fn a_token_cannot_book_usage_in_another_nodes_name_even_through_a_renaming() {
    let (rig, _) = busy_node(1, "1h");
    let aggregator = rig.start_aggregator();
    let token = create_token(&rig, "default", "mine");
    let impostor = start_named_exporter(&rig, &aggregator, "other", &token);
    eventually("the refusal", || impostor.log().contains("bound to another node").then_some(()));
    let held = impostor.wait_for_metric(HELD, &[], 0.5).sum(HELD, &[]).unwrap();
    impostor.stop();
    assert_eq!(known_nodes(&rig), [""; 0]);

    let renamed = start_named_exporter(&rig, &aggregator, "mine", &token);
    renamed.wait_for_metric(ATTEMPTS, &[("outcome", "stored")], 0.0);
    eventually("the backlog to drain", || (renamed.scrape().sum(PENDING, &[]) == Some(0.0)).then_some(()));
    renamed.stop();
    assert!(decimal_value(&rig.statement()["gpu_seconds"]) >= held);
    assert_eq!(known_nodes(&rig), ["default/mine"]);
}

#[test]
fn a_batch_is_set_aside_under_its_tokens_node_and_a_refused_one_does_not_move_the_high_water_mark() {
    let rig = Rig::new(Identity::Staged, "1s");
    let aggregator = rig.start_aggregator();
    let [owner, other] = ["n1", "n2"].map(|node| create_token(&rig, "by-hand", node));
    let send = |token: &str, spool, sequence, body| {
        deliver_with_token(&aggregator.url(), token, &named_batch(spool, sequence, body))
    };
    let send_for_status = |token: &str, spool, sequence, body| {
        let (status, _) = send(token, spool, sequence, body);
        status
    };
    let usage_of_n1 = |number| batch_body(&[minute_span("gpu", "vision", number)]);
    let misdated = usage_of_n1(20_000 * DAY_MS / 60_000);

    assert_eq!(send_for_status(&other, 1, 1, usage_of_n1(5)), 403);
    assert_eq!(send_for_status(&other, 1, 2, misdated.clone()), 403);
    let (status, receipt) = send(&owner, 1, 1, usage_of_n1(0));
    assert!(status == 200 && receipt.contains("\"high_water\":1"), "{receipt}");
    assert_eq!(send_for_status(&other, 2, 1, b"no batch".to_vec()), 422);

    let agent = gpuledger_service::http::client::agent(false, std::time::Duration::from_secs(60));
    let renamed = named_batch(2, 2, misdated);
    let request = agent.post(format!("{}{}", aggregator.url(), renamed.path_and_query()));
    let request = request.content_type(gpuledger_model::wire::delivery::CONTENT_TYPE);
    let request = request.header("authorization", format!("Bearer {other}")).header("gpuledger-sender", "node=n2");
    assert_eq!(request.send(&renamed.body[..]).unwrap().status(), 422);

    let listed = run(&mut rig.gpuledger(&["set-aside", "--format", "json"])).json();
    assert_eq!(json!([listed[0]["node"], listed[1]["node"], listed[2]]), json!(["n2", "n2", null]));
    run(&mut rig.gpuledger(&["set-aside", "book", "--node", "n2", "--earlier-by", "19999d"])).succeeded();
    assert_eq!(known_nodes(&rig), ["by-hand/n1", "by-hand/n2"]);
}
