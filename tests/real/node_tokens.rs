//! Each node delivers with its pod's projected token, which a real API server issues and reviews.

use std::fs;

use gpuledger_model::time::DAY_MS;
use gpuledger_model::wire::{self, Origin};
use gpuledger_simulator::fleet::Device;
use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_tests::batches::{deliver_with_token, minute_span, named_batch};
use gpuledger_tests::{ApiServer, Daemon, Identity, Rig, decimal_value, eventually, get, node_with, run};
use serde_json::{Value, json};

const NAMESPACE: &str = "/api/v1/namespaces/gpuledger";
const ACCOUNT: &str = "gpuledger-exporter";
const ATTEMPTS: &str = "gpuledger_push_attempts_total";

fn create_pod(api: &ApiServer, name: &str, account: &str, node: &str) {
    let containers = json!([{"name": "exporter", "image": "gpuledger"}]);
    let spec = json!({"nodeName": node, "serviceAccountName": account, "containers": containers});
    api.create(&format!("{NAMESPACE}/pods"), &json!({"metadata": {"name": name}, "spec": spec}));
}

/// Requests a token as a kubelet does for a projected volume.
fn issue(api: &ApiServer, account: &str, pod: Option<&str>, audience: &str) -> String {
    let bound = pod.map(|name| json!({"apiVersion": "v1", "kind": "Pod", "name": name}));
    let request = json!({"spec": {"audiences": [audience], "boundObjectRef": bound}});
    let answer = api.create(&format!("{NAMESPACE}/serviceaccounts/{account}/token"), &request);
    answer["status"]["token"].as_str().unwrap().to_owned()
}

/// Lets the user of [`ApiServer::kubeconfig`] review tokens.
fn allow_reviews(api: &ApiServer) {
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    let metadata = json!({"name": "reviews"});
    let rule = json!({"apiGroups": ["authentication.k8s.io"], "resources": ["tokenreviews"], "verbs": ["create"]});
    api.create(&format!("{rbac}/clusterroles"), &json!({"metadata": metadata, "rules": [rule]}));
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "reviews"});
    let subject = json!({"kind": "ServiceAccount", "namespace": "gpuledger", "name": ACCOUNT});
    let binding = json!({"metadata": metadata, "roleRef": role, "subjects": [subject]});
    api.create(&format!("{rbac}/clusterrolebindings"), &binding);
}

fn batch(cluster: &str, node: &str, minute_number: i64) -> Vec<u8> {
    let origin = Origin { cluster: cluster.into(), node: node.into(), simulated: true };
    wire::encode(&origin, &[minute_span("gpu", "vision", minute_number)], None).unwrap()
}

#[track_caller]
fn assert_answer((status, text): (u16, String), expected: u16, cause: &str) {
    assert!(status == expected && text.contains(cause), "expected {expected} {cause:?} in {status} {text}");
}

#[test]
fn a_pods_token_delivers_for_its_own_node_and_does_nothing_else() {
    let mut api = ApiServer::start();
    let mut rig = Rig::new(Identity::Staged, "1h");
    let device = Device { jobs: vec![rig.job("vision", 1_000, 0.5)], ..Device::new(Model::H100, 0) };
    rig.simulate(&node_with(vec![device]));
    let serve = || {
        rig.gpuledger(&["serve", "--listen", "127.0.0.1:0", "--node-service-account", "gpuledger/gpuledger-exporter"])
    };
    run(&mut serve()).failed_with(&["--node-service-account", "kubernetes.kubeconfig"]);
    rig.set_config("kubernetes", &format!("mode = 'off'\nkubeconfig = {:?}", api.kubeconfig()));
    let aggregator = Daemon::start(&mut serve());
    let url = aggregator.url();
    let send = |token: &str, sequence, body| deliver_with_token(&url, token, &named_batch(1, sequence, body));
    let own_batch = || batch("default", "n1", 0);

    api.create(&format!("{NAMESPACE}/serviceaccounts"), &json!({"metadata": {"name": "other"}}));
    for (pod, account, node) in
        [("one", ACCOUNT, "n1"), ("two", ACCOUNT, "n2"), ("pending", ACCOUNT, ""), ("tenant", "other", "n1")]
    {
        create_pod(&api, pod, account, node);
    }
    let token = issue(&api, ACCOUNT, Some("one"), "gpuledger");
    assert_answer(send(&token, 1, own_batch()), 503, "try again");
    assert!(aggregator.log().contains("cannot create resource \"tokenreviews\""));
    allow_reviews(&api);
    eventually("the role to be in force", || (send(&token, 1, own_batch()).0 == 200).then_some(()));

    // The ledger has no token of its own, and is guarded all the same.
    assert_eq!([aggregator.get("/metrics").0, aggregator.get("/health").0], [401, 200]);
    let bearer = format!("Bearer {token}");
    assert_eq!(get(&format!("{url}/api/v1/statements"), &[("authorization", &bearer)]).0, 401);

    let far_ahead = 70 * 365 * DAY_MS / 60_000;
    for foreign in [batch("default", "n2", 1), batch("west", "n1", 1), batch("default", "n2", far_ahead)] {
        assert_answer(send(&token, 2, foreign), 403, "node n1, cluster default");
    }
    assert_answer(send(&token, 2, b"no batch".to_vec()), 422, "not an Arrow IPC stream");
    let verdict = run(&mut rig.gpuledger(&["verify"])).succeeded();
    assert!(verdict.contains("Set aside (invalid): 1 batches from n1"), "{verdict}");

    let second = issue(&api, ACCOUNT, Some("two"), "gpuledger");
    let forged = format!("{}.{}", token.rsplit_once('.').unwrap().0, second.rsplit_once('.').unwrap().1);
    create_pod(&api, "gone", ACCOUNT, "n1");
    let orphan = issue(&api, ACCOUNT, Some("gone"), "gpuledger");
    api.call("DELETE", &format!("{NAMESPACE}/pods/gone?gracePeriodSeconds=0"), "application/json", "").unwrap();
    for (token, status, cause) in [
        (issue(&api, ACCOUNT, None, "gpuledger"), 403, "names no node"),
        (issue(&api, ACCOUNT, Some("pending"), "gpuledger"), 403, "names no node"),
        (issue(&api, ACCOUNT, Some("one"), "test"), 401, "another audience"),
        (issue(&api, "other", Some("tenant"), "gpuledger"), 401, "not of the service account"),
        ("admin".to_owned(), 401, "no such token"),
        (forged, 401, "the API server rejects"),
        (orphan, 401, "the API server rejects"),
    ] {
        assert_answer(send(&token, 3, batch("default", "n1", 1)), status, cause);
    }

    // While the API server is down, a token that was just reviewed goes on, and a new one waits.
    api.kill();
    assert_answer(send(&token, 3, batch("default", "n1", 1)), 200, "stored");
    fs::write(rig.path("token"), &second).unwrap();
    let mut command = rig.exporter_command("state", Some(&url));
    let exporter = Daemon::start(command.args(["--node", "n2", "--token-file"]).arg(rig.path("token")));
    eventually("the exporter to be put off", || exporter.log().contains("answered 503").then_some(()));
    api.restart();
    eventually("the backlog to drain", || exporter.log().contains("has taken the backlog").then_some(()));
    exporter.wait_for_metric(ATTEMPTS, &[("outcome", "stored")], 0.0);

    let logs = [exporter, aggregator].map(Daemon::stop).concat();
    assert!(!logs.contains(&token) && !logs.contains(&second));
    assert!(decimal_value(&rig.statement()["gpu_seconds"]) > 0.0);
    let nodes = run(&mut rig.gpuledger(&["nodes", "--format", "json"])).json();
    let names: Vec<Value> = nodes.as_array().unwrap().iter().map(|node| node["node"].clone()).collect();
    assert_eq!(Value::from(names), json!(["n1", "n2"]));
}
