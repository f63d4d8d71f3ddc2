//! Tests of the GPUs, MIG instances and replicas that device plugins hand out.

use gpuledger_model::units::PART_MS_PER_GPU_SECOND;
use gpuledger_model::usage::record::Measure;
use gpuledger_node::input::reading::Process;

use super::*;

#[test]
fn a_pod_that_holds_a_gpu_for_four_hours_in_image_pull_back_off_has_four_gpu_hours_and_no_activity() {
    let mut cluster = Cluster::new("[meter]\ninterval = '1m'", vec![with(vec![])]);
    let mut waiting = pod("vision", "p");
    waiting["status"] = json!({"phase": "Pending", "containerStatuses": [{"name": "main", "state": {"waiting": {}}}]});
    cluster.start(&waiting, &[gpu(0)]);
    assert_eq!(cluster.bench.run(4 * 3_600), ["vision 14400 measured"]);
    assert_eq!(cluster.bench.total(Measure::Active), Some(0));
}

#[test]
fn three_pods_that_time_slice_a_gpu_that_is_71_percent_busy_are_all_shown_and_71_percent_active_together() {
    let names = [("a", 0.4), ("b", 0.21), ("c", 0.1)];
    let processes = (1..).zip(names).map(|(pid, (name, busy))| in_pod(pid, name, "main", 500, busy)).collect();
    let mut cluster = Cluster::new("", vec![with(processes)]);
    cluster.apply(Event::Allocatable(devices(&replicas(&gpu(0), 0..4))));
    for (number, (name, _)) in (0..).zip(names) {
        cluster.start(&pod(name, name), &replicas(&gpu(0), number..number + 1));
    }
    assert_eq!(cluster.bench.run(100), ["a 40 sampled", "b 25 measured", "c 25 measured", "idle 10"]);
    assert_eq!(cluster.bench.total(Measure::Active), Some(71 * PART_MS_PER_GPU_SECOND));
}

#[test]
fn four_replicas_on_a_board_that_draws_70_watts_and_its_idle_share_draw_70_watts_together() {
    let mut cluster = Cluster::new("", vec![with(vec![])]);
    cluster.apply(Event::Allocatable(devices(&replicas(&gpu(0), 0..4))));
    cluster.start(&pod("a", "a"), &replicas(&gpu(0), 0..2));
    cluster.start(&pod("b", "b"), &replicas(&gpu(0), 2..3));
    assert_eq!(cluster.bench.run(1), ["a 0.5 measured", "b 0.25 measured", "idle 0.25"]);
    let energies = cluster.bench.spans[0].records.iter().map(|record| record.figures.amount(Measure::Energy).unwrap());
    assert_eq!(energies.collect::<Vec<_>>(), [35_000, 17_500, 17_500]);
}

#[test]
fn two_mps_clients_are_billed_with_their_memory_and_their_servers_pod_is_no_tenant() {
    let client = |pid, name, mib| Process { mps_client: true, ..in_pod(pid, name, "main", mib, 0.0) };
    let server = Process { named_mps_server: true, ..in_pod(3, "mps", "main", 30, 0.8) };
    let mut cluster = Cluster::new("", vec![with(vec![client(1, "a", 2_354), client(2, "b", 7_986), server])]);
    cluster.apply(Event::Allocatable(devices(&replicas(&gpu(0), 0..2))));
    cluster.start(&pod("gpu-operator", "mps"), &[]);
    cluster.start(&pod("a", "a"), &replicas(&gpu(0), 0..1));
    cluster.start(&pod("b", "b"), &replicas(&gpu(0), 1..2));
    assert_eq!(cluster.bench.run(60), ["a 30 measured", "b 30 measured"]);
    let memory = cluster.bench.spans[0].records.iter().map(|record| record.memory_peak_bytes.unwrap() >> 20);
    assert_eq!(memory.collect::<Vec<_>>(), [2_354, 7_986]);
    assert_eq!(cluster.bench.kinds(), [""; 0]);
}

#[test]
fn a_pod_that_uses_a_gpu_that_it_never_requested_is_attributed_by_its_cgroup_with_a_finding() {
    let mut cluster = Cluster::new("", vec![with(vec![in_pod(1, "p", "main", 500, 0.5)])]);
    cluster.start(&pod("vision", "p"), &[]);
    assert_eq!(cluster.bench.run(20), ["vision 20 measured"]);
    assert_eq!(cluster.bench.findings[0].summary, "Tenant vision: pod vision/p uses a GPU that it has no claim on.");
}

#[test]
fn a_replica_of_an_unknown_number_weighs_what_it_uses_and_one_that_takes_it_all_keeps_its_price() {
    let mut cluster = Cluster::new("", vec![with(vec![in_pod(1, "p", "main", 500, 0.3)])]);
    cluster.start(&pod("a", "p"), &replicas(&gpu(0), 0..1));
    assert_eq!(cluster.bench.run(10), ["a 3 sampled", "unobserved 7"]);
    cluster.set_layout(0, with(vec![in_pod(1, "p", "main", 500, 1.0)]));
    assert_eq!(cluster.bench.run(10), ["a 10 sampled"]);
    assert_eq!(cluster.bench.spans[0].records[0].holder.sharing().map(<&str>::from), Some("time_slice"));
}

#[test]
fn gke_names_a_gpu_by_its_minor_number_and_mig_is_found_by_uuid_or_by_ids() {
    let mig = sliced(vec![(1, vec![]), (2, vec![]), (3, vec![]), (4, vec![])]);
    let mut cluster = Cluster::new("", vec![with(vec![]), with(vec![]), mig]);
    cluster.apply(Event::Allocatable(devices(&["nvidia0/gi4/vgpu0".into(), "nvidia0/gi4/vgpu1".into()])));
    let old = format!("MIG-{}/2/0", gpu(2));
    for (name, id) in [("a", "nvidia2"), ("b", "MIG-0"), ("c", &old), ("d", "nvidia0/gi3"), ("e", "nvidia0/gi4/vgpu1")]
    {
        cluster.start(&pod(name, name), &[id.to_owned()]);
    }
    let held =
        ["a 14 measured", "b 2 measured", "c 2 measured", "d 2 measured", "e 1 measured", "idle 15", "stranded 6"];
    assert_eq!(cluster.bench.run(14), held);
    assert_eq!(cluster.bench.spans[0].records[0].holder.state(), "held");
}

#[test]
fn an_init_container_or_a_sidecar_runs_under_its_pods_claim() {
    let mut cluster = Cluster::new("", vec![with(vec![in_pod(1, "p", "warm-up", 500, 0.5)])]);
    let mut pod = pod("vision", "p");
    pod["spec"]["initContainers"] = json!([{"name": "warm-up"}]);
    cluster.start(&pod, &[gpu(0)]);
    assert_eq!(cluster.bench.run(20), ["vision 20 measured"]);
    assert_eq!(cluster.attribute(Attribute::Container), ["main"]);
    assert_eq!(cluster.bench.kinds(), [""; 0]);
}

#[test]
fn a_gpu_that_only_an_init_container_asked_for_is_held_from_when_it_is_seen_there() {
    let mut cluster = Cluster::new("", vec![with(vec![]); 3]);
    cluster.apply(Event::Allocatable(devices(&[gpu(0), gpu(1), gpu(2)])));
    let mut pod = pod("a", "p");
    pod["spec"]["initContainers"] = json!([{"name": "init", "resources": {"limits": {"nvidia.com/gpu": "2"}}}]);
    pod["status"]["initContainerStatuses"] = json!([{"name": "init", "containerID": "containerd://p-init"}]);
    cluster.start(&pod, &[gpu(0)]);
    assert_eq!(cluster.bench.run(1), ["a 1 measured", "unobserved 2"]);
    assert_eq!(cluster.bench.unplaced(), 1);

    let init = || with(vec![in_pod(1, "p", "init", 500, 0.5)]);
    cluster.set_layout(0, init());
    cluster.set_layout(1, init());
    assert_eq!(cluster.bench.run(20), ["a 40 measured", "idle 20"]);
    assert_eq!(cluster.bench.kinds(), [""; 0]);
    // The pod did not ask for a third GPU.
    cluster.set_layout(1, with(vec![]));
    cluster.set_layout(2, init());
    assert_eq!(cluster.bench.run(20), ["a 60 measured"]);
    assert_eq!(cluster.bench.kinds(), ["unclaimed_use"]);
}

#[test]
fn billing_what_was_declared_does_not_make_an_undeclared_claim_free() {
    let mut cluster =
        Cluster::new("[meter]\nshared_weight = 'declared'", vec![with(vec![in_pod(1, "p", "main", 500, 0.9)])]);
    cluster.start(&pod("a", "p"), &replicas(&gpu(0), 0..1));
    assert_eq!(cluster.bench.run(10), ["a 9 sampled", "unobserved 1"]);
}

#[test]
fn a_pod_that_runs_mps_on_its_own_whole_gpu_still_has_it_exclusively() {
    let client = Process { mps_client: true, ..in_pod(1, "p", "main", 500, 0.0) };
    let server = Process { named_mps_server: true, ..in_pod(2, "p", "main", 30, 0.5) };
    let mut cluster = Cluster::new("", vec![with(vec![client, server])]);
    cluster.start(&pod("a", "p"), &[gpu(0)]);
    cluster.bench.run(1);
    assert_eq!(cluster.bench.spans[0].records[0].holder.sharing().map(<&str>::from), Some("exclusive"));
}
