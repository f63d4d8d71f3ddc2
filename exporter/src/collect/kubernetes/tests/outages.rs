//! Tests of a kubelet or an API server that is down, and of pods that disappear unannounced.

use super::*;

/// `vision` holds GPU 0 and runs on it; `speech` holds GPU 1 and does not.
fn two_holders() -> Cluster {
    let mut cluster = Cluster::new("", vec![with(vec![in_pod(1, "v", "main", 500, 0.5)]), with(vec![])]);
    cluster.start(&pod("vision", "v"), &[gpu(0)]);
    cluster.start(&pod("speech", "s"), &[gpu(1)]);
    assert_eq!(cluster.bench.run(10), BOTH);
    cluster
}

const BOTH: [&str; 2] = ["speech 10 measured", "vision 10 measured"];

#[test]
fn known_owners_stay_while_the_kubelet_or_the_api_server_is_down_or_the_kubelet_has_just_started() {
    for event in [Event::KubeletList(None), Event::Pods(Change::Failed), Event::KubeletList(Some(Vec::new()))] {
        let mut cluster = two_holders();
        cluster.apply(event);
        cluster.bench.run(700);
        assert_eq!(cluster.bench.run(10), BOTH);
        assert_eq!(cluster.bench.kinds(), [""; 0]);
    }
}

#[test]
fn with_both_down_a_claim_is_estimated_until_it_expires_and_then_only_its_processes_are_billed() {
    let mut cluster = two_holders();
    cluster.apply(Event::KubeletList(None));
    cluster.apply(Event::Pods(Change::Failed));
    assert_eq!(cluster.bench.run(1_000), ["speech 600 estimated", "unobserved 400", "vision 1000 measured"]);
    cluster.list();
    assert_eq!(cluster.bench.run(10), BOTH);
}

#[test]
fn a_pod_that_is_force_deleted_while_the_meter_is_down_stops_where_the_evidence_stops() {
    let mut cluster = two_holders();
    cluster.bench.restart(3_600);
    cluster.state = State::new(serde_json::from_value(json!(cluster.state.known)).unwrap(), cluster.bench.uptime_ms);
    cluster.listed.remove(0);
    cluster.set_layout(0, with(vec![]));
    cluster.list();
    cluster.apply(Event::Pods(Change::All(vec![cluster.read(&pod("speech", "s"))])));
    assert_eq!(cluster.bench.run(10), ["idle 10", "speech 3600 bridged", "speech 10 measured", "unobserved 3600"]);
}

#[test]
fn owners_that_were_saved_name_processes_after_a_restart_but_bridge_no_claim() {
    let mut cluster = two_holders();
    cluster.bench.restart(100);
    cluster.state = State::new(serde_json::from_value(json!(cluster.state.known)).unwrap(), cluster.bench.uptime_ms);
    cluster.apply(Event::KubeletList(None));
    assert_eq!(cluster.bench.run(10), ["unobserved 110", "vision 100 bridged", "vision 10 measured"]);
}

#[test]
fn a_pod_releases_its_gpu_at_the_poll_after_it_finishes_though_an_old_kubelet_goes_on_listing_it() {
    let mut cluster = two_holders();
    let mut finished = pod("speech", "s");
    finished["status"]["phase"] = "Failed".into();
    cluster.put(&finished);
    assert_eq!(cluster.bench.run(1), ["speech 1 measured", "vision 1 measured"]);
    cluster.list();
    assert_eq!(cluster.bench.run(10), ["idle 10", "vision 10 measured"]);
    cluster.delete(&finished);
    cluster.bench.run(400);
    cluster.apply(Event::Pods(Change::Failed));
    assert_eq!(cluster.bench.run(10), ["idle 10", "vision 10 measured"]);
}

#[test]
fn a_later_pod_of_the_same_name_inherits_nothing_from_a_stale_answer() {
    let mut cluster = two_holders();
    cluster.apply(Event::KubeletList(None));
    cluster.delete(&pod("speech", "s"));
    let mut successor = pod("speech", "s");
    successor["metadata"]["uid"] = "another".into();
    cluster.put(&successor);
    assert_eq!(cluster.bench.run(10), ["idle 10", "vision 10 measured"]);
}

#[test]
fn a_process_that_outlives_its_pod_keeps_its_owner() {
    let mut cluster = two_holders();
    cluster.delete(&pod("vision", "v"));
    cluster.listed.remove(0);
    cluster.list();
    cluster.bench.run(400);
    cluster.put(&pod("speech", "s"));
    assert!(!cluster.state.known.pods.contains_key("v"));
    assert_eq!(cluster.bench.run(10), BOTH);
    assert_eq!(cluster.bench.kinds(), ["unclaimed_use"]);
}

#[test]
fn without_the_api_server_no_pod_is_weighed_twice() {
    let shared = with(vec![in_pod(2, "a", "main", 9_000, 0.7), in_pod(3, "b", "main", 500, 0.1)]);
    let mut cluster = Cluster::new("", vec![with(vec![in_pod(1, "v", "main", 500, 0.5)]), shared]);
    cluster.apply(Event::Pods(Change::Failed));
    cluster.apply(Event::Allocatable(devices(&replicas(&gpu(1), 0..4))));
    for (name, ids) in [("v", vec![gpu(0)]), ("a", replicas(&gpu(1), 0..1)), ("b", replicas(&gpu(1), 1..2))] {
        cluster.admit(&pod(name, name), vec![container("main", &ids)]);
    }
    assert_eq!(cluster.bench.run(20), ["a 5 measured", "b 5 measured", "idle 10", "v 20 measured"]);
    assert_eq!(cluster.bench.kinds(), [""; 0]);
    // The log folders tell the processes apart.
    let logged = ["a", "b"].map(|name| (NamespacedName { namespace: name.into(), name: name.into() }, name.to_owned()));
    cluster.apply(Event::LogFolders(logged.into()));
    assert_eq!(cluster.bench.run(20), ["a 14 sampled", "b 5 measured", "idle 1", "v 20 measured"]);
}

#[test]
fn a_mig_instance_that_is_made_again_under_its_uuid_does_not_inherit_the_old_owner() {
    let mut cluster = Cluster::new("", vec![sliced(vec![(1, vec![])])]);
    cluster.start(&pod("old", "o"), &["MIG-0".into()]);
    assert_eq!(cluster.bench.run(7), ["old 1 measured", "stranded 6"]);
    cluster.apply(Event::KubeletList(None));
    cluster.set_layout(0, sliced(vec![]));
    cluster.bench.run(1);
    cluster.set_layout(0, sliced(vec![(1, vec![])]));
    assert_eq!(cluster.bench.run(7), ["stranded 6", "unobserved 1"]);
    assert_eq!(cluster.bench.unplaced(), 1);

    cluster.start(&pod("new", "n"), &["MIG-0".into()]);
    assert_eq!(cluster.bench.run(7), ["new 1 measured", "stranded 6"]);
    // The instance is made again between two samples, with other ids.
    cluster.set_layout(0, sliced(vec![(2, vec![])]));
    assert_eq!(cluster.bench.run(7), ["stranded 6", "unobserved 1"]);
    // The kubelet lists both pods, and neither was granted this instance.
    assert_eq!(cluster.bench.unplaced(), 2);
}

#[test]
fn a_pod_whose_deletion_no_kubelet_can_finish_is_not_billed_for_ever() {
    let mut cluster = two_holders();
    let mut deleted = pod("speech", "s");
    cluster.apply(Event::KubeletList(None));
    deleted["metadata"]["deletionTimestamp"] = "2026-11-01T00:00:10Z".into();
    cluster.put(&deleted);
    assert_eq!(cluster.bench.run(1_000), ["speech 600 estimated", "unobserved 400", "vision 1000 measured"]);
}

#[test]
fn a_kubelet_that_starts_while_the_api_server_is_down_releases_nothing() {
    let mut cluster = two_holders();
    cluster.apply(Event::Pods(Change::Failed));
    cluster.apply(Event::KubeletList(Some(Vec::new())));
    assert_eq!(cluster.bench.run(20), ["speech 20 estimated", "vision 20 measured"]);
    assert_eq!(cluster.bench.kinds(), [""; 0]);
    // A kubelet that knows its pods is believed.
    cluster.listed.pop();
    cluster.list();
    assert_eq!(cluster.bench.run(20), ["idle 20", "vision 20 measured"]);
}

#[test]
fn a_replica_keeps_its_weight_while_its_gpu_is_unhealthy() {
    let mut cluster = Cluster::new("", vec![with(vec![])]);
    cluster.apply(Event::Allocatable(devices(&replicas(&gpu(0), 0..4))));
    cluster.start(&pod("a", "a"), &replicas(&gpu(0), 0..1));
    cluster.apply(Event::Allocatable(Vec::new()));
    assert_eq!(cluster.bench.run(4), ["a 1 measured", "idle 3"]);
}
