//! What is in `dashboards/`, held against Grafana's Foundation SDK, promtool and a Prometheus that scrapes the demo.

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

/// Each one's text, by its name.
fn files(folder: &Path) -> BTreeMap<String, String> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries.map(|own| (own.file_name().into_string().unwrap(), fs::read_to_string(own.path()).unwrap())).collect()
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
    assert_eq!(Vec::from_iter(all.keys().cloned()), names.map(|name| format!("{name}.json")));
    all.values().map(|own| Dashboard(serde_json::from_str(own).unwrap())).collect()
}

#[test]
fn the_dashboards_are_what_the_foundation_sdk_builds() {
    let folder = TempDir::new().unwrap();
    run(Command::new("python3").arg("-B").arg(shipped("generator/generate.py")).arg(folder.path())).succeeded();
    let (built, kept) = (files(folder.path()), files(&shipped("grafana")));
    let stale = BTreeSet::from_iter(built.keys().chain(kept.keys()).filter(|&name| built.get(name) != kept.get(name)));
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
    // What is counted once a flush has a rate only after two of them.
    prometheus.query("sum(increase(gpuledger_ingest_batches_total[5m])) > 0");
    prometheus.query("min(count_over_time(gpuledger_fleet_nodes[5m])) > 4");

    let dashboards = dashboards();
    let empty = Vec::from_iter(dashboards.iter().flat_map(|own| own.panels_without_data(&prometheus)));
    assert!(empty.is_empty(), "{empty:#?}");

    let figure = |dashboard: &str, title: &str| {
        let own = dashboards.iter().find(|own| own.0["uid"] == format!("gpuledger-{dashboard}")).unwrap();
        own.sum(title, &prometheus)
    };
    assert_eq!([figure("fleet", "Data"), figure("fleet", "GPUs")], [1.0, 12.0]);
    assert_eq!([figure("pipeline", "Nodes silent or missing"), figure("pipeline", "Batches set aside")], [0.0; 2]);
    assert_eq!(figure("contention", "Caps"), 1.0);
    eventually("the parts of the fleet's time to add up to its GPUs", || {
        ((figure("fleet", "Where the GPUs' time goes") - 12.0).abs() < 0.05).then_some(())
    });

    for record in rules::all().iter().filter_map(|rule| rule["record"].as_str()) {
        prometheus.query(record);
    }
    let loaded = prometheus.ask("rules", &[]);
    let loaded = Vec::from_iter(list(&loaded["data"]["groups"]).iter().flat_map(|group| list(&group["rules"])));
    assert_eq!(loaded.len(), rules::all().len());
    loaded.iter().for_each(|rule| assert_eq!(rule["health"], "ok", "{rule}"));
}
