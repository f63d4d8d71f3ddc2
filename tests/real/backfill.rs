//! Backfills from a real Prometheus that holds dcgm-exporter's history, with the names and labels of each version.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::process::Command;

use gpuledger_tests::{Daemon, Identity, Rig, eventually, mixed_node, run};
use tempfile::TempDir;

use crate::prometheus::Prometheus;
use crate::{gpuledger, reference};

/// 2025-10-31T21:00:00Z. November begins two hours later in Berlin.
const START_S: i64 = 1_761_944_400;
const HOUR: i64 = 3_600;

/// Returns each series' metric, its labels, and the seconds from the start in which it is scraped every 30 s.
fn history() -> Vec<(&'static str, String, Range<i64>)> {
    let gpu = |number: u32, host: &str| {
        format!("gpu=\"{number}\",UUID=\"GPU-{number}\",modelName=\"NVIDIA H100\",{host}=\"n{number}\"")
    };
    let pod = |prefix: &str, namespace: &str, name: &str| {
        format!("{prefix}namespace=\"{namespace}\",{prefix}pod=\"{name}\",{prefix}container=\"main\"")
    };
    let target =
        "job=\"gpu\",instance=\"10.0.0.1:9400\",namespace=\"monitoring\",pod=\"metrics-x2x9z\",container=\"exporter\"";
    let used = "DCGM_FI_DEV_FB_USED";
    let renamed = "DCGM_FI_DEV_FB_USED_BYTES";
    let instance =
        |id: u32, profile: &str| format!("{},GPU_I_ID=\"{id}\",GPU_I_PROFILE=\"{profile}\"", gpu(3, "hostname"));
    let replica = |number: u32, namespace: &str| {
        format!(
            "{},job=\"plain\",instance=\"n5\",pod_name=\"x\",vgpu=\"{number}\",{}",
            gpu(5, "hostname"),
            pod("", namespace, "not-dcgm-exporter")
        )
    };
    vec![
        // Up to 4.8.2, behind service discovery: an idle GPU bears the name of the exporter's own pod.
        ("up", target.to_owned(), 0..4 * HOUR),
        (used, format!("{},{target},{}", gpu(0, "Hostname"), pod("exported_", "old", "a")), 0..3 * HOUR),
        (
            "DCGM_FI_DEV_GPU_UTIL",
            format!("{},{target},{}", gpu(0, "Hostname"), pod("exported_", "old", "a")),
            0..3 * HOUR,
        ),
        (used, format!("{},{target}", gpu(0, "Hostname")), 3 * HOUR..4 * HOUR),
        // 4.8.3, with its own labels honoured. Two pods share the second hour, and one lives for 30 s.
        (used, format!("{},{}", gpu(1, "hostname"), pod("", "shared", "b")), 0..2 * HOUR),
        (used, format!("{},{}", gpu(1, "hostname"), pod("", "guest", "c")), HOUR..2 * HOUR),
        (used, format!("{},{}", gpu(1, "hostname"), pod("", "brief", "d")), 2 * HOUR..2 * HOUR + 30),
        (used, gpu(1, "hostname"), 2 * HOUR + 30..4 * HOUR),
        // An upgrade to 4.9 in mid-job costs two minutes of scrapes, and later Prometheus is down for an hour.
        (used, format!("{},{}", gpu(2, "Hostname"), pod("", "upgraded", "e")), 0..HOUR),
        (renamed, format!("{},{}", gpu(2, "hostname"), pod("", "upgraded", "e")), HOUR + 120..2 * HOUR),
        (renamed, format!("{},{}", gpu(2, "hostname"), pod("", "upgraded", "e")), 3 * HOUR..4 * HOUR),
        // 4.9 with MIG, whose board has series of its own.
        ("DCGM_FI_DEV_GPU_UTIL_RATIO", gpu(3, "hostname"), 0..4 * HOUR),
        (renamed, format!("{},{}", instance(1, "3g.40gb"), pod("", "mig", "f")), 0..4 * HOUR),
        (renamed, instance(2, "4g.40gb"), 0..4 * HOUR),
        // One pod has three replicas and another has one. Their name resembles dcgm-exporter's. A second exporter shows
        // no pods.
        ("up", "job=\"plain\",instance=\"n5\"".to_owned(), 0..HOUR),
        (used, replica(0, "three"), 0..HOUR),
        (used, replica(1, "three"), 0..HOUR),
        (used, replica(2, "three"), 0..HOUR),
        (used, replica(3, "one"), 0..HOUR),
        (used, gpu(5, "hostname"), 3..HOUR - 30),
        // Behind federation, an idle GPU has the exporter's pod one prefix deep.
        (
            used,
            format!(
                "{},{},exported_job=\"gpu\",pod=\"p\"",
                gpu(6, "hostname"),
                pod("exported_", "operator", "dcgm-exporter-z")
            ),
            0..HOUR,
        ),
        // With --use-old-namespace.
        (used, "uuid=\"GPU-4\",modelName=\"T4\",pod_namespace=\"legacy\",pod_name=\"g\"".to_owned(), 0..HOUR),
    ]
}

fn serve(folder: &TempDir, history: &[(&str, String, Range<i64>)], flags: &[&str]) -> Daemon {
    let mut samples: BTreeMap<(&str, &str), String> = BTreeMap::new();
    for (metric, labels, during) in history {
        let lines = during.clone().step_by(30).map(|second| format!("{metric}{{{labels}}} 1 {}\n", START_S + second));
        samples.entry((metric, labels)).or_default().extend(lines);
    }
    serve_open_metrics(folder, &(samples.into_values().collect::<String>() + "# EOF\n"), flags)
}

fn serve_open_metrics(folder: &TempDir, text: &str, flags: &[&str]) -> Daemon {
    fs::write(folder.path().join("history"), text).unwrap();
    fs::write(folder.path().join("p.yml"), "").unwrap();
    let in_folder = |program: &str, arguments: &str| {
        let mut command = Command::new(program);
        command.current_dir(folder.path()).args(arguments.split(' '));
        command
    };
    run(&mut in_folder("promtool", "tsdb create-blocks-from openmetrics history tsdb")).succeeded();
    let mut command =
        in_folder("prometheus", "--web.listen-address=127.0.0.1:0 --config.file=p.yml --storage.tsdb.path=tsdb");
    let server = Daemon::start_announced(
        command.arg("--storage.tsdb.retention.time=100y").args(flags),
        "\"Listening on\" address=",
    );
    eventually("Prometheus to be ready", || (server.get("/-/ready").0 == 200).then_some(()));
    server
}

fn ledger_folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    let config = "timezone = 'Europe/Berlin'\n[[tenant]]\nname = 'vision'\nmatch = [{ namespace = 'old' }]";
    fs::write(folder.path().join("c.toml"), config).unwrap();
    folder
}

/// Returns "TENANT GPU-SECONDS" for each tenant of the month's statement.
fn seconds(folder: &TempDir, month: &str) -> Vec<String> {
    let statement = run(&mut gpuledger(folder, &format!("report --month {month} --format json"))).json();
    let tenants = statement["tenants"].as_array().unwrap().iter();
    tenants
        .map(|tenant| format!("{} {}", tenant["tenant"], tenant["gpu_seconds"]).replace('"', "").replace(".000", ""))
        .collect()
}

#[test]
fn every_version_of_dcgm_exporter_is_billed_to_the_second_within_the_sample_limit_of_prometheus() {
    let folder = ledger_folder();
    // An hour has over a thousand samples.
    let server = serve(&folder, &history(), &["--query.max-samples=600"]);
    let backfill = |window: &str| run(&mut gpuledger(&folder, &format!("backfill {} {window}", server.url())));

    backfill("--from 2025-10-31T21:10:07Z --until 2025-10-31T21:11:23Z").succeeded();
    assert_eq!(
        seconds(&folder, "2025-10"),
        ["legacy 76", "mig 32.571", "one 19", "shared 76", "three 57", "upgraded 76", "vision 76"]
    );
    let output = backfill("--from 2025-10-31T20:00:00Z --until 2025-11-01T01:00:00Z").succeeded();
    assert!(
        output.contains("begins only at 2025-10-31T21:00:00Z")
            && output.contains("Gaps between scrapes come to 1.000000"),
        "{output}"
    );
    assert!(
        backfill("--from 2025-10-31T22:00:00Z --until 2025-11-01T00:00:00Z").succeeded().contains("gained 0.000000")
    );

    backfill("--from 2025-09-01 --until 2025-09-01T00:15:00").failed_with(&["no sample of dcgm-exporter"]);
    backfill("--month 2025-10 --match gpu=").failed_with(&["refused the query"]);
    drop(server);
    assert_eq!(
        seconds(&folder, "2025-10"),
        [
            "guest 1800",
            "legacy 3600",
            "mig 3085.714",
            "one 900",
            "shared 5400",
            "three 2700",
            "upgraded 7200",
            "vision 7200"
        ]
    );
    assert_eq!(seconds(&folder, "2025-11"), ["brief 30", "mig 3085.714", "upgraded 3600", "vision 3600"]);
}

#[test]
fn the_labels_of_real_scrapes_are_read() {
    let scrapes = ["a100-mig-3-active", "runai-fraction-1-workload"];
    let text =
        scrapes.map(|name| fs::read_to_string(reference(&format!("dcgm-exporter/{name}.prom"))).unwrap()).concat();
    let series = text.lines().filter_map(|line| line.strip_prefix("DCGM_FI_DEV_FB_USED{")?.rsplit_once('}'));
    // No instance there has a pod, so the 2g.10gb is given one.
    let held = |labels: &str| match labels.contains("2g.10gb") {
        true => labels.replace("namespace=\"\",pod=\"\"", "namespace=\"lab\",pod=\"a\""),
        false => labels.to_owned(),
    };
    let history: Vec<_> = series.map(|(labels, _)| ("DCGM_FI_DEV_FB_USED", held(labels), 0..7 * 360)).collect();
    let folder = ledger_folder();
    let server = serve(&folder, &history, &[]);
    let backfill = format!("backfill {} --month 2025-10", server.url());
    run(&mut gpuledger(&folder, &backfill)).failed_with(&["add --leave-out fractions"]);
    let output = run(&mut gpuledger(&folder, &format!("{backfill} --leave-out fractions"))).succeeded();
    assert!(output.contains("0.700000 GPU-hours of KAI's or Run:ai's fractions name no tenant"), "{output}");
    assert_eq!(seconds(&folder, "2025-10"), ["lab 720"]);
}

#[test]
fn old_names_a_renamed_uuid_and_a_pod_for_a_host_are_one_gpu_on_its_node() {
    let histories = concat!(env!("CARGO_MANIFEST_DIR"), "/../aggregator/tests/ledger/imports/backfill/histories");
    let together = ledger_folder();
    for name in ["old-names", "no-uuid", "pod-as-host"] {
        let folder = ledger_folder();
        let server = serve_open_metrics(&folder, &fs::read_to_string(format!("{histories}/{name}.om")).unwrap(), &[]);
        for folder in [&folder, &together] {
            let backfill = format!("backfill {} --from 2026-11-02 --until 2026-11-03", server.url());
            run(&mut gpuledger(folder, &backfill)).succeeded();
            assert_eq!(seconds(folder, "2026-11"), ["maple 420"], "{name}");
        }
        // Only its node ties this job to the pod.
        let job = "tenant,start,duration,gpus,model,node\nbirch,2026-11-02T09:00:00Z,2h,1,T4,oak1";
        fs::write(folder.path().join("jobs.csv"), job).unwrap();
        run(&mut gpuledger(&folder, "import jobs.csv")).failed_with(&["\"maple/job-1/main\", node \"oak1\""]);
    }
}

#[test]
fn what_a_live_prometheus_scraped_of_a_metered_node_is_clipped() {
    let mut rig = Rig::new(Identity::Real, "1s");
    let node = mixed_node::build(&mut rig);
    rig.simulate(&node);
    let aggregator = rig.start_aggregator();
    let exporter = rig.start_exporter("state", Some(&aggregator.url()));
    exporter.wait_for_metric("gpuledger_push_attempts_total", &[("outcome", "stored")], 1.0);
    // dcgm-exporter runs beside it, in a pod whose name it gives as the host's.
    let text = format!(
        "DCGM_FI_DEV_FB_USED{{UUID=\"{}\",Hostname=\"exporter-x2x9z\",namespace=\"lab\",pod=\"a\"}} 1\n",
        node.devices[0].uuid
    );
    let beside = gpuledger_tests::MockServer::start(move |_| (200, text.clone().into()));
    let prometheus = Prometheus::scraping_addresses(&rig, &[beside.url.trim_start_matches("http://")]);
    prometheus.query("count_over_time(DCGM_FI_DEV_FB_USED[1m]) > 3");

    let from = (chrono::Utc::now() - chrono::TimeDelta::minutes(5)).to_rfc3339();
    let output = run(&mut rig.gpuledger(&["backfill", &prometheus.url(), "--from", &from])).succeeded();
    assert!(output.contains("1 added") && output.contains("Clipped 0.00"), "{output}");
    exporter.stop();
    assert_eq!(rig.statement()["imported_gpu_hours"], "0.000000");
}
