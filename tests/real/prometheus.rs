//! A real Prometheus scrapes both programs, and promtool lints what they serve.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use gpuledger_tests::{Daemon, Identity, Rig, eventually, mixed_node, run};
use serde_json::Value;

/// A running Prometheus server.
pub struct Prometheus(Daemon);

impl Prometheus {
    pub fn scraping(rig: &Rig, targets: &[&Daemon]) -> Prometheus {
        let addresses: Vec<&str> = targets.iter().map(|daemon| daemon.address.as_str()).collect();
        Prometheus::scraping_addresses(rig, &addresses)
    }

    pub fn url(&self) -> String {
        self.0.url()
    }

    pub fn scraping_addresses(rig: &Rig, targets: &[&str]) -> Prometheus {
        // Service discovery adds labels such as these, and renames any of ours that clash.
        let config = serde_json::json!({"scrape_configs": [{
            "job_name": "gpuledger",
            "scrape_interval": "1s",
            "static_configs": [{
                "targets": targets,
                "labels": {"pod": "p", "namespace": "n", "container": "c", "node": "n", "cluster": "c"},
            }],
        }]});
        fs::write(rig.path("prometheus.yml"), config.to_string()).unwrap();
        Prometheus::start(&rig.path("prometheus.yml"), &rig.path("tsdb"))
    }

    pub fn start(config: &Path, storage: &Path) -> Prometheus {
        let mut command = Command::new("prometheus");
        command.arg("--web.listen-address=127.0.0.1:0").arg("--config.file").arg(config);
        Prometheus(Daemon::start_announced(
            command.arg("--storage.tsdb.path").arg(storage),
            "\"Listening on\" address=",
        ))
    }

    /// Returns what a route of its API answers, or null while it is starting.
    pub fn ask(&self, route: &str, parameters: &[(&str, &str)]) -> Value {
        let escape = |text: &str| text.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>();
        let form: Vec<String> = parameters.iter().map(|(name, value)| format!("{name}={}", escape(value))).collect();
        let (_, body) = self.0.get(&format!("/api/v1/{route}?{}", form.join("&")));
        serde_json::from_str(&body).unwrap_or_default()
    }

    /// Waits until the expression gives at least one series, and returns them all.
    pub fn query(&self, expression: &str) -> Vec<Value> {
        eventually(expression, || {
            let answer = self.ask("query", &[("query", expression)]);
            answer["data"]["result"].as_array().filter(|series| !series.is_empty()).cloned()
        })
    }

    pub fn value(&self, expression: &str) -> f64 {
        gpuledger_tests::decimal_value(&self.query(expression)[0]["value"][1])
    }
}

#[test]
fn prometheus_scrapes_both_programs_and_promtool_finds_nothing() {
    let mut rig = Rig::new(Identity::Real, "1s");
    let mut node = mixed_node::build(&mut rig);
    node.devices[0].links = Some(gpuledger_simulator::fleet::Links::Switch);
    rig.simulate(&node);
    let aggregator = rig.start_aggregator();
    let exporter = rig.start_exporter("state", Some(&aggregator.url()));
    exporter.wait_for_metric("gpuledger_push_attempts_total", &[("outcome", "stored")], 1.0);

    for daemon in [&exporter, &aggregator] {
        fs::write(rig.path("metrics"), daemon.scrape().0).unwrap();
        let lint =
            run(Command::new("promtool").args(["check", "metrics"]).stdin(File::open(rig.path("metrics")).unwrap()));
        assert!(lint.success && lint.stdout.is_empty() && lint.stderr.is_empty(), "{lint:#?}");
    }

    let prometheus = Prometheus::scraping(&rig, &[&exporter, &aggregator]);
    let query = |text: &str| prometheus.query(text);
    let value = |text: &str| prometheus.value(text);

    query("sum(up) == 2");
    assert!(value("sum(gpuledger_ingest_batches_total)") >= 2.0);
    for metric in ["held_gpu_seconds_total", "active_gpu_seconds_total", "energy_joules_total", "memory_bytes"] {
        let series = query(&format!("gpuledger_tenant_{metric}"));
        let labels = || series.iter().map(|series| series["metric"].as_object().unwrap());
        assert!(labels().any(|labels| labels["tenant"] == Rig::AWKWARD_TENANT), "{metric}");
        assert!(
            labels()
                .all(|labels| labels.contains_key("gpu_uuid")
                    && !labels.keys().any(|name| name.starts_with("exported_")))
        );
    }
    // The MPS clients hold 2,354 and 7,986 MiB, and the time-sliced GPU is 71% busy.
    let on = |device: usize, what: &str, more: &str| {
        format!("sum(gpuledger_{what}_gpu_seconds_total{{gpu_uuid='{}'{more}}})", node.devices[device].uuid)
    };
    let speech = value(&format!("{} / {}", on(2, "tenant_held", ",tenant='speech'"), on(2, "tenant_held", "")));
    assert!((speech - 2_354.0 / 10_340.0).abs() < 1e-6, "{speech}");
    let watched =
        format!("({} + {})", on(1, "tenant_held", ",basis!='bridged'"), on(1, "unheld", ",state='unattributed'"));
    assert!((value(&format!("{} / {watched}", on(1, "tenant_active", ""))) - 0.71).abs() < 1e-6);
}
