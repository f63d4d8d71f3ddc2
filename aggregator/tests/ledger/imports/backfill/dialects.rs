//! The names and labels that dcgm-exporter and scrape configurations give.

use super::prometheus::{Prometheus, Series, series};
use super::{GPU, POD, hours, rows, ten_hours};
use crate::commands::TestFolder;
use crate::support::exclusive;

const NO_UUID: &str = "gpu=0,Hostname=oak1,modelName=Tesla T4";

fn backfilled(history: impl Into<Vec<Series>>) -> TestFolder {
    let folder = TestFolder::new("", []);
    folder.run(&Prometheus::with(history).backfill(""));
    folder
}

#[test]
fn old_names_a_renamed_uuid_and_a_pod_for_a_host_are_one_gpu_on_its_node() {
    let histories = [
        include_str!("histories/old-names.om"),
        include_str!("histories/no-uuid.om"),
        include_str!("histories/pod-as-host.om"),
    ]
    .map(Series::from_open_metrics);
    let all = backfilled(histories.clone());
    for history in histories {
        all.assert_prints(&Prometheus::with([history.clone()]).backfill(""), "gained 0.000000");
        let folder = backfilled([history]);
        // Seven scrapes, a minute apart.
        assert_eq!(hours(&folder), "maple 0.116667");
        assert_eq!(rows(folder), ["GPU-0a |oak1|Tesla T4|"]);
    }
    assert_eq!(hours(&all), "maple 0.116667");
}

#[test]
fn the_node_is_never_the_exporters_pod_or_a_relays_node() {
    for (labels, node) in [
        ("Hostname=metrics-x2x9z,kubernetes_node=oak1", "oak1"),
        ("Hostname=nvidia-dcgm-exporter-q28k4", ""),
        ("Hostname=metrics-x2x9z,kubernetes_pod_name=metrics-x2x9z", ""),
        ("Hostname=4f1c09a7be22", ""),
        ("exported_job=gpu,node=relay", "oak1"),
        ("Hostname=dcgm-exporter-z,exported_job=gpu,node=relay,exported_node=oak1", "oak1"),
    ] {
        let folder = backfilled([series(&format!("{GPU},{POD},{labels}"), 0..60)]);
        assert_eq!(rows(folder), [format!("GPU-0a |{node}|Tesla T4|")], "{labels}");
    }
}

#[test]
fn gpus_with_no_uuid_are_told_apart_by_cluster_node_and_number_and_clipped_by_node() {
    let label_sets = ["cluster=east", "cluster=east,gpu=1", "cluster=west", "cluster=east,Hostname=n1,pod=job-2"];
    let history = label_sets.map(|labels| series(&format!("{NO_UUID},{POD},{labels}"), 0..120));
    let folder = TestFolder::new("", [exclusive("H100", "a", "2025-10-10 00:00", 60)]);
    folder.assert_prints(&Prometheus::with(history).backfill(""), "Clipped 1.000000");
    assert_eq!(hours(&folder), "a 1, maple 7");
}

#[test]
fn one_gpu_under_several_dialects_at_once_is_one_row() {
    let old = "__name__=dcgm_gpu_utilization,gpu=0,uuid=GPU-0a,pod_namespace=maple,pod_name=job-1";
    let folder = backfilled([
        series(&format!("{NO_UUID},{POD}"), 0..500).later_by(7),
        series(old, 480..590).later_by(20),
        series(&format!("{GPU},{POD}"), 480..600).later_by(7),
    ]);
    assert_eq!(hours(&folder), "maple 10");
    assert_eq!(rows(folder), ["GPU-0a |oak1|Tesla T4|"]);
}

#[test]
fn dialects_that_cannot_be_matched_are_refused() {
    let folder = TestFolder::new("", []);
    let by_address = series(&format!("gpu=0,instance=10.0.0.1:9400,{POD}"), 0..600);
    folder.assert_fails(&Prometheus::with([ten_hours(), by_address]).backfill(""), "maple/job-1 is on both");
    folder.assert_fails(&Prometheus::with([series(POD, 0..600)]).backfill(""), "does not say which GPU");
    assert_eq!(hours(&folder), "");
}

#[test]
fn a_gpu_with_its_uuid_in_one_backfill_and_without_in_another_is_ambiguous() {
    let servers = [Prometheus::with([ten_hours()]), Prometheus::with([series(&format!("{NO_UUID},{POD}"), 0..600)])];
    for [first, second] in [[0, 1], [1, 0]] {
        let folder = TestFolder::new("", []);
        folder.run(&servers[first].backfill(""));
        folder.assert_fails(&servers[second].backfill(""), "--keep");
        folder.run(&servers[second].backfill("--keep"));
        assert_eq!(hours(&folder), "maple 10");
    }
}

#[test]
fn a_staleness_marker_is_no_sample() {
    let next = series(&format!("{GPU},namespace=birch,pod=job-2"), 600..660);
    let folder = backfilled([ten_hours().with_staleness_marker(), next.with_staleness_marker()]);
    assert_eq!(hours(&folder), "birch 1, maple 10");
}

#[test]
fn two_clusters_keep_their_names_and_are_not_given_one() {
    let label_sets = ["cluster=east", "cluster=west,UUID=GPU-0b"];
    let prometheus = Prometheus::with(label_sets.map(|labels| series(&format!("{GPU},{POD},{labels}"), 0..60)));
    let folder = TestFolder::new("", []);
    folder.assert_fails(&prometheus.backfill("--cluster east"), "one name to the clusters \"east\" and \"west\"");
    folder.run(&prometheus.backfill(""));
    assert_eq!(rows(folder), ["GPU-0a |oak1|Tesla T4|east", "GPU-0b |oak1|Tesla T4|west"]);
}
