//! Sends alerts to a real Alertmanager, and verifies a webhook with the reference library of Standard Webhooks.

use std::process::Command;

use gpuledger_simulator::fleet::Role;
use gpuledger_tests::{AlertReceiver, Daemon, Identity, NoisyNode, Rig, run};
use serde_json::json;

#[test]
fn a_noisy_neighbour_fires_and_resolves_in_alertmanager_and_its_webhook_verifies() {
    let mut rig = Rig::new(Identity::Staged, "1h");
    // Alertmanager's own notifications go to a hook that gpuledger is not told of.
    let notified = AlertReceiver::start(&Rig::new(Identity::Staged, "1h"), "", "", "");
    let config = json!({
        "route": {"receiver": "hook", "group_by": ["..."], "group_wait": "10ms", "group_interval": "1s"},
        "receivers": [{"name": "hook", "webhook_configs": [{"url": notified.server.url}]}],
    });
    std::fs::write(rig.path("alertmanager.yml"), config.to_string()).unwrap();
    let mut command = Command::new("prometheus-alertmanager");
    command.args(["--web.listen-address=127.0.0.1:0", "--cluster.listen-address="]);
    command.arg("--config.file").arg(rig.path("alertmanager.yml")).arg("--storage.path").arg(rig.path("alertmanager"));
    let alertmanager = Daemon::start_announced(&mut command, "\"Listening on\" address=");
    rig.append_config(&format!("[[receiver]]\nname = 'am'\ntype = 'alertmanager'\nurl = '{}'", alertmanager.url()));
    rig.set_config("alerts", "repeat = '300ms'");
    let signed = AlertReceiver::start(&rig, "signed", "webhook", "");

    let mut node = NoisyNode::new(&mut rig, Role::MpsClient);
    let aggregator = rig.start_aggregator();
    let exporter = rig.start_exporter("state", Some(&aggregator.url()));
    node.start_aggressor_after_baseline(&mut rig, &exporter);
    let notice = |status: &str| {
        let has_status = |call: &gpuledger_tests::AlertRequest| {
            call.body["status"] == status && call.body["commonLabels"]["severity"] == "high"
        };
        notified.wait_for(status, has_status).body["alerts"][0].clone()
    };
    let firing = notice("firing");
    let labels = &firing["labels"];
    let notes = &firing["annotations"];
    assert_eq!(
        [&labels["alertname"], &labels["tenant"], &notes["aggressor"], &notes["evidence"]],
        ["gpuledger_contention", "vision", "speech", "measured"]
    );
    node.stop_aggressor(&rig);
    assert_eq!(notice("resolved")["fingerprint"], firing["fingerprint"]);
    // gpuledger sent the resolution. The alert did not merely expire.
    assert!(
        run(&mut rig.gpuledger(&["alerts"]))
            .succeeded()
            .lines()
            .any(|line| line.contains(" am ") && line.contains("resolved"))
    );
    run(&mut rig.gpuledger(&["alerts", "test", "am"])).succeeded();
    notified.wait_for("the test alert", |call| call.body["commonLabels"]["kind"] == "test");

    let call = signed.wait_for("a webhook", |_| true);
    let headers = ["webhook-id", "webhook-timestamp", "webhook-signature"]
        .map(|name| (name.to_owned(), json!(call.header(name))));
    let headers = json!(serde_json::Map::from_iter(headers)).to_string();
    let body = str::from_utf8(call.request.body()).unwrap();
    let script = "import json, sys, standardwebhooks as s; print(s.Webhook(sys.argv[1]).verify(sys.argv[2], json.loads(sys.argv[3]))['type'])";
    let verify = |body: &str| run(Command::new("python3").args(["-c", script, AlertReceiver::SECRET, body, &headers]));
    assert_eq!(verify(body).succeeded(), "finding.firing\n");
    verify(&body.replace("vision", "search")).failed_with(&["No matching signature"]);
}
