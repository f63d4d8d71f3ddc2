//! Compares what we serve with dcgm-exporter's own counter files, scrapes and dashboard.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Job, Links};
use gpuledger_tests::{Daemon, Identity, MockServer, Rig, Scrape, node_with};
use serde_json::Value;

use crate::prometheus::Prometheus;
use crate::reference;

/// The A100 of the real scrapes.
const CAPTURED_UUID: &str = "GPU-7099682b-a20d-2bcc-74ab-b9060454d81e";

fn read(name: &str) -> String {
    fs::read_to_string(reference(&format!("dcgm-exporter/{name}"))).unwrap()
}

/// Simulates an H100 that two tenants share, and another with three MIG instances that have the ids of the real scrape.
fn node() -> Rig {
    let mut rig = Rig::new(Identity::Real, "1s");
    let whole = Device {
        jobs: vec![rig.job("vision", 1_000, 0.2), rig.job("speech", 1_000, 0.3)],
        links: Some(Links::Switch),
        ..Device::new(Model::H100, 0)
    };
    let layout = [(7, "1g.10gb"), (9, "1g.10gb"), (5, "2g.20gb")];
    let sliced = Device {
        jobs: vec![Job { slice: 1, ..rig.job("search", 4_000, 0.7) }],
        ..Device::new(Model::H100, 1).with_mig(&layout)
    };
    rig.simulate(&node_with(vec![whole, sliced]));
    rig
}

fn serving(rig: &Rig, file: &std::path::Path) -> (Daemon, Scrape) {
    let exporter = Daemon::start(rig.exporter_command("state", None).arg("-f").arg(file));
    exporter.wait_for_metric("gpuledger_device_activity_ratio", &[("gpu_instance", "")], 0.0);
    let scrape = exporter.wait_for_metric("gpuledger_device_activity_ratio", &[("gpu_instance", "9")], 0.0);
    (exporter, scrape)
}

/// Returns the label names of each field's series, from the lines that are `wanted`.
fn labels(text: &str, wanted: impl Fn(&str) -> bool) -> BTreeMap<&str, BTreeSet<&str>> {
    let series =
        text.lines().filter(|line| line.starts_with("DCGM_") && wanted(line)).filter_map(|line| line.split_once('{'));
    series
        .map(|(field, rest)| (field, rest.split("\",").filter_map(|label| Some(label.split_once("=\"")?.0)).collect()))
        .collect()
}

#[test]
fn the_shipped_counter_files_load_and_every_row_is_served_under_its_name_and_type() {
    let rig = node();
    for name in ["default-counters.csv", "dcp-metrics-included.csv", "1.x-compatibility-metrics.csv"] {
        let (exporter, scrape) = serving(&rig, &reference(&format!("dcgm-exporter/{name}")));
        assert!(!exporter.stop().contains("line "), "{name}");
        let text = read(name);
        let rows = text
            .lines()
            .filter(|line| line.starts_with(['D', 'd']))
            .map(|line| line.split(',').map(str::trim).collect::<Vec<_>>());
        let unserved = rows.filter(|row| match row[1] {
            "label" => !scrape.0.contains(&format!(",{}=\"", row[0])),
            kind => scrape.0.matches(&format!("# TYPE {} {kind}\n", row[0])).count() != 1,
        });
        // These GPUs are no vGPUs.
        let expected = if name.starts_with('1') { vec![] } else { vec!["DCGM_FI_DEV_VGPU_LICENSE_STATUS"] };
        assert_eq!(unserved.map(|row| row[0]).collect::<Vec<_>>(), expected, "{name}");

        // Each file also loads with all its commented rows enabled.
        fs::write(rig.path("all.csv"), text.replace("# DCGM_", "DCGM_").replace("# dcgm_", "dcgm_")).unwrap();
        let (exporter, _) = serving(&rig, &rig.path("all.csv"));
        let log = exporter.stop();
        let left_out: Vec<_> =
            log.lines().filter_map(|line| line.split_once(" is left out")?.0.rsplit(' ').next()).collect();
        let needs_dcgm = ["DCGM_EXP_GPU_HEALTH_STATUS", "DCGM_EXP_P2P_STATUS"];
        assert!(left_out.iter().all(|field| needs_dcgm.contains(field)), "{left_out:?}");
    }
}

#[test]
fn the_built_in_lists_are_the_default_lists_of_4_8_and_4_9() {
    let rig = node();
    let table = read("names-4.8-to-4.9.tsv");
    for (flag, column) in [("--dcgm", 0), ("--dcgm=4.9", 3)] {
        let exporter = Daemon::start(rig.exporter_command("state", None).arg(flag));
        let scrape = exporter.wait_for_metric("DCGM_FI_PROF_PCIE_RX_BYTES", &[("gpu", "0")], 0.0);
        let rows =
            table.lines().skip(1).map(|line| line.split('\t').skip(column).take(2).collect::<Vec<_>>().join(" "));
        // dcgm-exporter calls this rate a counter.
        let rows = rows.map(|row| row.replace("BANDWIDTH_TOTAL counter", "BANDWIDTH_TOTAL gauge"));
        let expected: BTreeSet<String> =
            rows.filter(|row| row.starts_with("DCGM") && !row.ends_with("label") && !row.contains("VGPU")).collect();
        let served =
            scrape.0.lines().filter_map(|line| line.strip_prefix("# TYPE ")).filter(|row| row.starts_with("DCGM"));
        assert_eq!(served.map(str::to_owned).collect::<BTreeSet<_>>(), expected);
    }
}

#[test]
fn our_series_carry_the_labels_of_the_real_scrapes() {
    let (_exporter, scrape) = serving(&node(), &reference("dcgm-exporter/default-counters.csv"));
    let real_mig = read("a100-mig-3-active.prom");
    let real_whole = read("a100-mig-disabled.prom");
    let of_instances = labels(&scrape.0, |line| line.contains("GPU_I_ID"));
    let of_parent = labels(&scrape.0, |line| line.contains("{gpu=\"1\"") && !line.contains("GPU_I_ID"));
    for (field, names) in labels(&real_mig, |_| true) {
        let of_slice = field.contains("_FB_") || field.contains("_PROF_");
        let lacking = |ours: &BTreeSet<&str>| names.iter().filter(|name| !ours.contains(*name)).count();
        match (of_slice, field) {
            (true, _) => assert_eq!(lacking(&of_instances[field]), 0, "{field}"),
            // MIG switches the links off, and this one has none.
            (_, "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL") => {}
            // The board's figures appear once, without GPU_I_ID and GPU_I_PROFILE.
            _ => assert!(lacking(&of_parent[field]) == 2 && !of_instances.contains_key(field), "{field}"),
        }
    }
    let whole = labels(&scrape.0, |line| line.contains("{gpu=\"0\""));
    for (field, names) in labels(&real_whole, |_| true) {
        assert!(names.is_subset(&whole[field]), "{field}");
    }
    let instance = [
        ("gpu", "1"),
        ("device", "nvidia1"),
        ("UUID", &*Device::new(Model::H100, 1).uuid),
        ("GPU_I_PROFILE", "1g.10gb"),
        ("GPU_I_ID", "9"),
    ];
    assert_eq!(scrape.sum("DCGM_FI_DEV_FB_USED", &instance), Some(4_009.0));
}

#[test]
fn a_real_scrape_gives_an_a100s_instances_their_activity() {
    let mut rig = Rig::new(Identity::Real, "1s");
    let real = Scrape(read("a100-mig-3-active.prom"));
    let sliced = Device::new(Model::A100, 0).with_mig(&[(7, "1g.10gb"), (9, "1g.10gb"), (5, "2g.20gb")]);
    let job = Job { slice: 1, ..rig.job("search", 4_000, 0.7) };
    rig.simulate(&node_with(vec![Device { uuid: CAPTURED_UUID.into(), jobs: vec![job], ..sliced }]));
    let text = real.0.clone();
    let dcgm = MockServer::start(move |_| (200, text.clone().into()));
    let exporter = Daemon::start(rig.exporter_command("state", None).args(["--dcgm", "--dcgm-url", &dcgm.url]));
    let ours = exporter.wait_for_metric("gpuledger_tenant_active_gpu_seconds_total", &[("basis", "sampled")], 0.0);
    for (field, id) in
        ["GR_ENGINE", "PIPE_TENSOR", "DRAM"].iter().flat_map(|field| ["5", "7", "9"].map(|id| (field, id)))
    {
        let [ours, real] =
            [&ours, &real].map(|scrape| scrape.sum(&format!("DCGM_FI_PROF_{field}_ACTIVE"), &[("GPU_I_ID", id)]));
        assert!(ours.is_some() && ours == real, "{field} of {id}: {ours:?}, {real:?}");
    }
}

/// Collects the text of every field named `key`, at any depth.
fn strings_under<'a>(value: &'a Value, key: &str) -> Vec<&'a str> {
    match value {
        Value::Object(fields) => fields
            .values()
            .flat_map(|child| strings_under(child, key))
            .chain(fields.get(key).and_then(Value::as_str))
            .collect(),
        Value::Array(children) => children.iter().flat_map(|child| strings_under(child, key)).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn every_query_of_dashboard_12239_returns_data_from_a_real_prometheus() {
    let rig = node();
    let (exporter, scrape) = serving(&rig, &reference("dcgm-exporter/default-counters.csv"));
    let prometheus = Prometheus::scraping(&rig, &[&exporter]);
    let dashboard = serde_json::from_str(&read("dashboard-12239.json")).unwrap();
    let mut queries: Vec<String> = strings_under(&dashboard, "expr").into_iter().map(str::to_owned).collect();
    let variables = strings_under(&dashboard, "definition");
    assert_eq!((queries.len(), variables.len()), (8, 2));
    for definition in variables {
        let (metric, label) =
            definition.strip_prefix("label_values(").unwrap().trim_end_matches(')').split_once(", ").unwrap();
        let values: BTreeSet<String> = prometheus
            .query(metric)
            .iter()
            .map(|series| series["metric"][label].as_str().unwrap().to_owned())
            .collect();
        let any_value = values.into_iter().collect::<Vec<_>>().join("|");
        for query in &mut queries {
            *query = query.replace(&format!("${label}"), &any_value);
        }
    }
    for query in &queries {
        assert!(!query.contains('$') && !prometheus.query(query).is_empty());
    }
    // Its total is that of the two boards, with nothing counted for each instance or tenant.
    let total = prometheus.value(queries.iter().find(|query| query.starts_with("sum(")).unwrap());
    assert!((total - (349.5 + 125.1)).abs() < 1e-6 && scrape.0.contains("GPU_I_ID"), "{total}");
}
