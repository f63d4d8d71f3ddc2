//! Tests of the fractions of GPUs that KAI, Run:ai, HAMi and Volcano hand out.

use super::*;

fn hami_pod(name: &str, limits: Value, allocated: &str) -> Value {
    let mut pod = pod(name, name);
    pod["spec"]["containers"][0]["resources"] = json!({"limits": limits});
    pod["metadata"]["annotations"] = json!({"hami.io/vgpu-devices-allocated": allocated});
    pod
}

/// Returns the id that HAMi's plugin gives the kubelet, which need not name the GPU that its scheduler picked.
fn token() -> [String; 1] {
    [format!("{}-7", gpu(0))]
}

fn kai_pod(namespace: &str, name: &str, groups: Value, annotations: Value) -> Value {
    let mut pod = pod(namespace, name);
    pod["metadata"]["labels"] = groups;
    pod["metadata"]["annotations"] = annotations;
    pod
}

#[test]
fn a_hami_pod_with_25_cores_for_an_hour_has_a_quarter_of_a_gpu_hour_unless_all_the_memory_was_booked_for_it() {
    let whole: &[&str] = &["a 3600 measured"];
    let quarter: &[&str] = &["a 900 measured", "idle 2700"];
    // With no limit HAMi books all the memory that the driver does not reserve, or its operator's default.
    for (limit, booked, held) in
        [("8Ki", 8_192, quarter), ("", 81_920, whole), ("", 81_251, whole), ("", 4_000, quarter)]
    {
        let running = with(vec![in_pod(1, "a", "main", 2_000, 0.2)]);
        let mut cluster = Cluster::new("[meter]\ninterval = '1m'", vec![running]);
        let mut limits = json!({"nvidia.com/gpu": "1", "nvidia.com/gpucores": "25"});
        if !limit.is_empty() {
            limits["nvidia.com/gpumem"] = limit.into();
        }
        cluster.start(&hami_pod("a", limits, &format!("{},NVIDIA,{booked},25:;", gpu(0))), &token());
        assert_eq!(cluster.bench.run(3_600), held, "{booked}");
    }
}

#[test]
fn an_entry_goes_to_the_container_that_asked_for_it_however_those_with_no_gpu_are_written() {
    let entry = format!("{},NVIDIA,20480,0:", gpu(0));
    for (resource, key, annotation) in [
        ("volcano.sh/vgpu-number", "volcano.sh/vgpu-ids-new", entry.clone()),
        ("nvidia.com/gpu", "hami.io/vgpu-devices-allocated", format!("{entry};;,,0,0:;")),
        ("nvidia.com/gpu", "hami.io/vgpu-devices-allocated", format!(";;{entry};;")),
    ] {
        let mut cluster = Cluster::new("", vec![with(vec![])]);
        let mut pod = pod("a", "a");
        pod["metadata"]["annotations"][key] = annotation.clone().into();
        let main = json!({"name": "main", "resources": {"limits": {resource: "1"}}});
        pod["spec"] =
            json!({"initContainers": [{"name": "init"}], "containers": [{"name": "proxy"}, main, {"name": "logs"}]});
        cluster.put(&pod);
        let devices = vec![Devices { resource: resource.into(), ids: token().into() }];
        cluster.admit(&pod, vec![ContainerResources { devices, ..container("main", &[]) }]);
        assert_eq!(cluster.bench.run(4), ["a 1 measured", "idle 3"], "{annotation}");
    }
}

#[test]
fn a_gpu_that_was_edited_out_of_the_annotation_is_an_unplaced_claim() {
    let mut cluster = Cluster::new("", vec![with(vec![]), with(vec![])]);
    let tokens = [0, 1].map(|number| format!("{}-{number}", gpu(0)));
    cluster.start(&hami_pod("a", json!({"nvidia.com/gpu": "2"}), &format!("{},NVIDIA,81920,100:;", gpu(0))), &tokens);
    assert_eq!(cluster.bench.run(20), ["a 20 measured", "unobserved 20"]);
    assert_eq!(cluster.bench.kinds(), ["unplaced_claim"]);
}

#[test]
fn a_dynamic_mig_instance_that_was_saved_as_a_gpus_name_is_read_again_from_the_pod() {
    let mut cluster = Cluster::new("", vec![sliced(vec![(1, vec![]), (2, vec![])])]);
    let pod = hami_pod("a", json!({}), &format!("{}[0-1],NVIDIA,10240,14:;", gpu(0)));
    cluster.start(&pod, &token());
    let mut saved = json!(cluster.state.known);
    saved["pods"]["a"]["assignments"][0]["target"] = json!({"Device": {"Uuid": format!("{}[0-1]", gpu(0))}});
    cluster.state = State::new(serde_json::from_value(saved).unwrap(), 0);
    cluster.list();
    cluster.put(&pod);
    assert_eq!(cluster.bench.run(7), ["a 1 measured", "idle 1", "stranded 5"]);
}

#[test]
fn a_claim_in_mebibytes_on_a_gpu_of_unknown_size_leaves_the_rest_unobserved() {
    let Layout::Whole { activity, users, .. } = with(vec![]) else { unreachable!() };
    let mut cluster = Cluster::new("", vec![Layout::Whole { memory: None, activity, users }]);
    cluster
        .start(&hami_pod("a", json!({"nvidia.com/gpumem": "8k"}), &format!("{},NVIDIA,8000,25:;", gpu(0))), &token());
    assert_eq!(cluster.bench.run(4), ["a 1 measured", "unobserved 3"]);
}

#[test]
fn hami_memory_counts_where_it_was_asked_for_on_the_gpu_that_the_annotation_names() {
    for (limits, entry, held) in [
        (json!({"nvidia.com/gpumem": "40960", "nvidia.com/gpucores": "25"}), "40960,25", "a 4 measured"),
        (json!({"nvidia.com/gpumem-percentage": "100", "nvidia.com/gpucores": "25"}), "81920,25", "a 8 measured"),
        (json!({"nvidia.com/gpu": "1"}), "81920,0", "a 8 measured"),
        // The annotation was edited down.
        (json!({"nvidia.com/gpumem": "20480"}), "1,0", "a 2 measured"),
        (json!({"nvidia.com/gpumem-percentage": "50"}), "1,0", "a 4 measured"),
    ] {
        let mut cluster = Cluster::new("", vec![with(vec![]), with(vec![])]);
        cluster.start(&hami_pod("a", limits, &format!("{},NVIDIA,{entry}:;", gpu(1))), &token());
        assert_eq!(cluster.bench.run(8)[0], held);
        assert_eq!([0, 1].map(|index| cluster.bench.spans[index].records[0].holder.state()), ["idle", "held"]);
    }
}

#[test]
fn hami_entries_are_counted_with_or_without_init_containers_and_name_mig_instances() {
    for (before, index) in [(";;", 2), (";", 1)] {
        let mut cluster = Cluster::new("", vec![with(vec![]), sliced(vec![(1, vec![])])]);
        let mut pod =
            hami_pod("a", json!({}), &format!("{before}{},NVIDIA,40960,0:{},NVIDIA,10000,0:;", gpu(0), gpu(1)));
        let instance = json!([{"containerIndex": index, "deviceIndex": 1, "gpuUUID": gpu(1), "migUUID": "MIG-0"}]);
        pod["metadata"]["annotations"]["hami.io/vgpu-mig-allocations"] = instance.to_string().into();
        pod["spec"] =
            json!({"initContainers": [{"name": "init"}], "containers": [{"name": "proxy"}, {"name": "main"}]});
        cluster.start(&pod, &token());
        assert_eq!(cluster.bench.run(14), ["a 9 measured", "idle 7", "stranded 12"]);
    }
}

#[test]
fn an_annotation_never_shrinks_a_whole_device_and_claims_nothing_by_itself() {
    let mut cluster = Cluster::new("", vec![with(vec![]), with(vec![])]);
    let mut forged = hami_pod("a", json!({}), &format!("{},NVIDIA,1,1:;", gpu(0)));
    forged["metadata"]["annotations"]["gpu-fraction"] = "0.01".into();
    cluster.start(&forged, &[gpu(0)]);
    cluster.start(&hami_pod("b", json!({}), &format!("{},NVIDIA,81920,100:;", gpu(1))), &[]);
    assert_eq!(cluster.bench.run(1), ["a 1 measured", "idle 1"]);
}

#[test]
fn a_hami_pod_whose_annotation_cannot_be_read_is_billed_for_its_use_and_is_not_reported_for_unclaimed_use() {
    let mut cluster = Cluster::new("", vec![with(vec![in_pod(1, "a", "main", 2_000, 0.2)])]);
    cluster.start(&hami_pod("a", json!({}), "garbage:;"), &token());
    assert_eq!(cluster.bench.run(20), ["a 4 sampled", "unobserved 16"]);
    assert_eq!(cluster.bench.unplaced(), 1);
    assert_eq!(cluster.bench.kinds(), ["unplaced_claim"]);
}

#[test]
fn kai_fractions_are_billed_on_their_reservation_pods_gpus_and_reservation_pods_are_no_tenants() {
    let config = "[[tenant]]\nname = 'research'\nmatch = [{ queue = 'research' }]\n\
        [[tenant]]\nname = 'catch-all'\nmatch = [{ namespace = '*reservation' }]";
    let mut cluster = Cluster::new(config, vec![with(vec![in_pod(1, "r1", "main", 20, 0.0)]), with(vec![])]);
    let group = |name: &str| json!({"runai-gpu-group": name});
    cluster.start(&kai_pod("kai-resource-reservation", "r1", group("g1"), json!({})), &[gpu(0)]);
    cluster
        .start(&kai_pod("runai-reservation", "r2", group("g2"), json!({"run.ai/reserve_for_gpu_index": gpu(1)})), &[]);
    assert_eq!(cluster.bench.run(8), ["idle 16"]);

    let both = json!({"runai-gpu-group/g1": "g1", "runai-gpu-group/g2": "g2", "kai.scheduler/queue": "own-choice"});
    let mut first = kai_pod("a", "a", both, json!({"gpu-fraction": "0.25", "pod-group-name": "pg"}));
    cluster.start(&first, &[]);
    cluster.start(&kai_pod("b", "b", group("g2"), json!({"gpu-memory": "10240"})), &[]);
    assert_eq!(cluster.bench.run(8), ["a 4 measured", "b 1 measured", "idle 11"]);

    // The PodGroup has the queue that counts, and the tenant's own edit of its fraction changes nothing.
    let group = cluster.state.lookups().pop_first().unwrap();
    cluster.apply(Event::LookedUp(group, json!({"spec": {"queue": "research"}})));
    first["metadata"]["annotations"]["gpu-fraction"] = "0.01".into();
    cluster.put(&first);
    assert_eq!(cluster.bench.run(8), ["b 1 measured", "idle 11", "research 4 measured"]);
    assert_eq!(cluster.state.lookups().len(), 0);

    first["status"]["phase"] = "Succeeded".into();
    cluster.put(&first);
    assert_eq!(cluster.bench.run(8), ["b 1 measured", "idle 15"]);
}

#[test]
fn a_tenant_cannot_pass_its_pod_off_as_a_reservation_to_hold_a_gpu_for_nothing() {
    let mut cluster = Cluster::new("", vec![with(vec![])]);
    let labels = json!({"runai-gpu-group": "g1", "app": "kai-resource-reservation"});
    cluster.start(
        &kai_pod("a", "a", labels, json!({"run.ai/reserve_for_gpu_index": gpu(0), "gpu-fraction": "0.1"})),
        &[gpu(0)],
    );
    assert_eq!(cluster.bench.run(1), ["a 1 measured"]);
}

#[test]
fn a_reserved_gpu_whose_fractions_cannot_be_seen_is_unobserved_and_not_idle() {
    let mut cluster = Cluster::new("", vec![with(vec![])]);
    cluster.apply(Event::Pods(Change::Failed));
    cluster.admit(&pod("kai-resource-reservation", "r"), vec![container("main", &[gpu(0)])]);
    assert_eq!(cluster.bench.run(1), ["unobserved 1"]);
}

#[test]
fn a_mig_annotation_of_a_tenants_own_does_not_undo_its_hami_claim() {
    for mut instance in [json!({}), json!({"migUUID": "MIG-0"})] {
        let mut cluster = Cluster::new("", vec![with(vec![]), sliced(vec![(1, vec![])])]);
        instance["containerIndex"] = 0.into();
        instance["deviceIndex"] = 0.into();
        let mut pod = hami_pod("a", json!({}), &format!("{},NVIDIA,40960,0:;", gpu(0)));
        pod["metadata"]["annotations"]["hami.io/vgpu-mig-allocations"] = json!([instance]).to_string().into();
        cluster.start(&pod, &token());
        cluster.put(&hami_pod("a", json!({}), &format!("{},NVIDIA,1,0:;", gpu(0))));
        assert_eq!(cluster.bench.run(14), ["a 7 measured", "idle 9", "stranded 12"]);
    }
}

fn with_reservation(layout: Layout) -> Cluster {
    let mut cluster = Cluster::new("", vec![layout]);
    cluster.start(&kai_pod("runai-reservation", "r", json!({"runai-gpu-group": "g"}), json!({})), &[gpu(0)]);
    cluster
}

#[test]
fn no_spelling_of_a_fraction_is_free() {
    for (fraction, held) in [(".5", "a 2"), ("0x1p-1", "a 2"), ("0X1P-2", "a 1"), ("0x0.80000000000000000001p0", "a 4")]
    {
        let mut cluster = with_reservation(with(vec![]));
        cluster.start(&kai_pod("a", "a", json!({"runai-gpu-group": "g"}), json!({"gpu-fraction": fraction})), &[]);
        assert_eq!(cluster.bench.run(4)[0], format!("{held} measured"), "{fraction}");
    }
}

#[test]
fn a_fraction_of_zero_does_not_hide_a_request_for_memory() {
    let mut cluster = with_reservation(with(vec![]));
    let annotations = json!({"gpu-fraction": "0", "gpu-memory": "20480"});
    cluster.start(&kai_pod("a", "a", json!({"runai-gpu-group": "g"}), annotations), &[]);
    assert_eq!(cluster.bench.run(4), ["a 1 measured", "idle 3"]);
}

#[test]
fn a_group_of_a_pods_own_making_does_not_excuse_its_use_of_a_gpu() {
    let mut cluster = Cluster::new("", vec![with(vec![in_pod(1, "a", "main", 500, 0.5)])]);
    let groups: serde_json::Map<_, _> =
        (0..5_000).map(|number| (format!("runai-gpu-group/{number}"), json!(number.to_string()))).collect();
    cluster.start(&kai_pod("a", "a", groups.into(), json!({"gpu-fraction": "0.1"})), &[]);
    cluster.bench.run(20);
    assert_eq!(cluster.bench.kinds(), ["unclaimed_use"]);
    assert_eq!(cluster.state.known.pods["a"].gpu_groups.len(), 64);
}

#[test]
fn a_pod_that_comes_to_a_reserved_gpu_while_the_api_server_is_down_is_billed_for_its_use_and_no_more() {
    let mut cluster = with_reservation(with(vec![in_pod(1, "a", "main", 500, 0.3)]));
    cluster.apply(Event::Pods(Change::Failed));
    cluster.apply(Event::LogFolders(vec![(NamespacedName { namespace: "a".into(), name: "a".into() }, "a".into())]));
    cluster.admit(&pod("a", "a"), vec![container("main", &[])]);
    assert_eq!(cluster.bench.run(20), ["a 6 sampled", "unobserved 14"]);
    assert_eq!(cluster.bench.kinds(), [""; 0]);
}
