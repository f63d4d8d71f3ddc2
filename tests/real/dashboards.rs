//! Checks `dashboards/` with Grafana's Foundation SDK, promtool and a Prometheus that scrapes the demo.

mod grafana;
mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use gpuledger_tests::{eventually, live_demo, run};
use serde_json::{Value, json};
use tempfile::TempDir;

use self::grafana::Dashboard;
use crate::prometheus::Prometheus;

fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../dashboards").join(path)
}

fn yaml(path: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(shipped(path)).unwrap()).unwrap()
}

/// Returns the text of each file in a folder, by its name.
fn files(folder: &Path) -> BTreeMap<String, String> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries.map(|file| (file.file_name().into_string().unwrap(), fs::read_to_string(file.path()).unwrap())).collect()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

fn dashboards() -> Vec<Dashboard> {
    let all = files(&shipped("grafana"));
    let names = ["chargeback", "contention", "device", "fleet", "pipeline", "tenant"];
    assert_eq!(all.keys().cloned().collect::<Vec<_>>(), names.map(|name| format!("{name}.json")));
    all.values().map(|json| Dashboard(serde_json::from_str(json).unwrap())).collect()
}

#[test]
fn the_dashboards_are_what_the_foundation_sdk_builds() {
    let folder = TempDir::new().unwrap();
    run(Command::new("python3").arg("-B").arg(shipped("generator/generate.py")).arg(folder.path())).succeeded();
    let built = files(folder.path());
    let kept = files(&shipped("grafana"));
    let stale: BTreeSet<_> =
        built.keys().chain(kept.keys()).filter(|&name| built.get(name) != kept.get(name)).collect();
    assert!(stale.is_empty(), "run dashboards/generator/generate.py for {stale:?}");
}

#[test]
fn the_dashboards_need_only_the_prometheus_that_a_variable_chooses() {
    let provisioned = &yaml("provisioning/datasources.yaml")["datasources"][0];
    let chosen = json!({"type": provisioned["type"], "uid": "${datasource}"});
    for dashboard in dashboards() {
        let (chooser, variables) = list(&dashboard.0["templating"]["list"]).split_first().unwrap();
        assert_eq!([&chooser["name"], &chooser["type"], &chooser["query"]], ["datasource", "datasource", "prometheus"]);
        let targets = dashboard.panels().flat_map(|panel| list(&panel["targets"]));
        for user in dashboard.panels().chain(targets).chain(variables) {
            assert_eq!(user["datasource"], chosen, "{user}");
        }
    }
    // Grafana works the window of a rate out from this.
    let interval = &provisioned["jsonData"]["timeInterval"];
    for config in ["prometheus/prometheus.yaml", "prometheus/demo.yaml"] {
        assert_eq!(yaml(config)["global"]["scrape_interval"], *interval);
    }
    assert!(text(&yaml("provisioning/dashboards.yaml")["providers"][0]["options"]["path"]).ends_with("/grafana"));
}

#[test]
fn every_query_has_data_in_a_prometheus_that_scrapes_the_demo() {
    let folder = TempDir::new().unwrap();
    let demo = live_demo(folder.path());
    let mut config = yaml("prometheus/demo.yaml");
    config["global"] = json!({"scrape_interval": "2s", "evaluation_interval": "2s"});
    config["rule_files"] = json!([shipped("prometheus/rules.yaml")]);
    config["scrape_configs"][0]["static_configs"][0]["targets"] = json!([demo.address]);
    fs::write(folder.path().join("prometheus.yaml"), config.to_string()).unwrap();
    let prometheus = Prometheus::start(&folder.path().join("prometheus.yaml"), &folder.path().join("tsdb"));
    // A counter that rises once per flush has a rate only after two flushes.
    prometheus.query("sum(increase(gpuledger_ingest_batches_total[5m])) > 0");
    prometheus.query("min(count_over_time(gpuledger_fleet_nodes[5m])) > 4");

    let dashboards = dashboards();
    let empty: Vec<_> = dashboards.iter().flat_map(|dashboard| dashboard.panels_without_data(&prometheus)).collect();
    assert!(empty.is_empty(), "{empty:#?}");

    let figure = |name: &str, title: &str| {
        let dashboard = dashboards.iter().find(|dashboard| dashboard.0["uid"] == format!("gpuledger-{name}")).unwrap();
        dashboard.sum(title, &prometheus)
    };
    assert_eq!([figure("fleet", "Data"), figure("fleet", "GPUs")], [1.0, 12.0]);
    assert_eq!([figure("pipeline", "Nodes silent or missing"), figure("pipeline", "Batches set aside")], [0.0; 2]);
    assert_eq!(figure("contention", "Caps"), 2.0);
    eventually("the parts of the fleet's time to add up to its GPUs", || {
        ((figure("fleet", "Where the GPUs' time goes") - 12.0).abs() < 0.05).then_some(())
    });

    for record in rules::all().iter().filter_map(|rule| rule["record"].as_str()) {
        prometheus.query(record);
    }
    let loaded = prometheus.ask("rules", &[]);
    let loaded: Vec<_> = list(&loaded["data"]["groups"]).iter().flat_map(|group| list(&group["rules"])).collect();
    assert_eq!(loaded.len(), rules::all().len());
    for rule in loaded {
        assert_eq!(rule["health"], "ok", "{rule}");
    }
}
