//! Device plugins, DRA, and who a pod belongs to.

use gpuledger_model::record::Measure;
use gpuledger_model::units::PART_MS_PER_GPU_SECOND;

use super::*;
use crate::reading::Process;
use crate::workload::kubernetes::dra;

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
    cluster.tell(Event::Allocatable(devices(&replicas(&gpu(0), 0..4))));
    for (number, (name, _)) in (0..).zip(names) {
        cluster.start(&pod(name, name), &replicas(&gpu(0), number..number + 1));
    }
    assert_eq!(cluster.bench.run(100), ["a 40 sampled", "b 25 measured", "c 25 measured", "idle 10"]);
    assert_eq!(cluster.bench.total(Measure::Active), Some(71 * PART_MS_PER_GPU_SECOND));
}

#[test]
fn four_replicas_on_a_board_that_draws_70_watts_and_its_idle_share_draw_70_watts_together() {
    let mut cluster = Cluster::new("", vec![with(vec![])]);
    cluster.tell(Event::Allocatable(devices(&replicas(&gpu(0), 0..4))));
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
    cluster.tell(Event::Allocatable(devices(&replicas(&gpu(0), 0..2))));
    cluster.start(&pod("gpu-operator", "mps"), &[]);
    cluster.start(&pod("a", "a"), &replicas(&gpu(0), 0..1));
    cluster.start(&pod("b", "b"), &replicas(&gpu(0), 1..2));
    assert_eq!(cluster.bench.run(60), ["a 30 measured", "b 30 measured"]);
    let memory = cluster.bench.spans[0].records.iter().map(|record| record.memory_peak_bytes.unwrap() >> 20);
    assert_eq!((memory.collect::<Vec<_>>(), cluster.bench.kinds()), (vec![2_354, 7_986], vec![]));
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
    assert_eq!(cluster.bench.run(10), ["a 3 sampled", "idle 7"]);
    cluster.bench.gpus[0].1 = with(vec![in_pod(1, "p", "main", 500, 1.0)]);
    assert_eq!(cluster.bench.run(10), ["a 10 sampled"]);
    assert_eq!(cluster.bench.spans[0].records[0].holder.sharing().map(<&str>::from), Some("time_slice"));
}

#[test]
fn gke_names_a_gpu_by_its_minor_number_and_mig_is_found_by_uuid_or_by_ids() {
    let mig = sliced(vec![(1, vec![]), (2, vec![]), (3, vec![]), (4, vec![])]);
    let mut cluster = Cluster::new("", vec![with(vec![]), with(vec![]), mig]);
    cluster.tell(Event::Allocatable(devices(&["nvidia0/gi4/vgpu0".into(), "nvidia0/gi4/vgpu1".into()])));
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
    let mut own = pod("vision", "p");
    own["spec"]["initContainers"] = json!([{"name": "warm-up"}]);
    cluster.start(&own, &[gpu(0)]);
    assert_eq!(cluster.bench.run(20), ["vision 20 measured"]);
    assert_eq!((cluster.attribute(Attribute::Container), cluster.bench.kinds()), (vec!["main".to_owned()], vec![]));
}

#[test]
fn dra_devices_are_found_in_resource_slices_of_each_version_and_a_shared_claim_is_divided() {
    let text = |value: &str| json!({"string": value});
    let slice = json!({"metadata": {"name": "s"}, "spec": {"pool": {"name": "n1"}, "devices": [
        {"name": "gpu-0", "attributes": {"type": text("gpu"), "uuid": text(&gpu(0)), "driverVersion": {"version": "1.0.0"}}},
        {"name": "mig-a", "basic": {"attributes": {"uuid": text("MIG-0"), "parentUUID": text(&gpu(1))}}},
        {"name": "mig-b", "attributes": {"gpu.nvidia.com/parentUUID": text(&gpu(1)), "profile": text("1g.10gb")}},
    ]}});
    let mig = sliced(vec![(1, vec![]), (2, vec![]), (3, vec![in_pod(1, "d", "main", 500, 0.0)])]);
    let mut cluster = Cluster::new("", vec![with(vec![]), mig]);
    for (name, driver, device) in [
        ("a", dra::DRIVER, "gpu-0"),
        ("b", dra::DRIVER, "gpu-0"),
        ("c", dra::DRIVER, "mig-a"),
        ("d", dra::DRIVER, "mig-b"),
        ("e", "nic", "gpu-0"),
    ] {
        let claims = vec![DraClaim {
            devices: vec![DraDevice { driver: driver.into(), pool: "n1".into(), device: device.into() }],
        }];
        cluster.put(&pod(name, name));
        let containers =
            ["main", "sidecar"].map(|own| ContainerResources { claims: claims.clone(), ..container(own, &[]) });
        cluster.admit(&pod(name, name), containers.into());
    }
    cluster.bench.run(1);
    assert_eq!(cluster.bench.unplaced(), 4);

    cluster
        .tell(Event::Slices(Change::Put(("s".into(), dra::devices(&serde_json::from_value(slice).unwrap())).into())));
    let held = ["a 7 measured", "b 7 measured", "c 2 measured", "d 2 measured", "idle 2", "stranded 8"];
    assert_eq!((cluster.bench.run(14), cluster.bench.unplaced()), (held.map(String::from).into(), 0));
    // The driver restarts, and the instance that was found by its process is remembered without it.
    cluster.tell(Event::Slices(Change::All(Vec::new())));
    cluster.bench.gpus[1].1 = sliced(vec![(1, vec![]), (2, vec![]), (3, vec![])]);
    assert_eq!(cluster.bench.run(14), held);
}

#[test]
fn the_controller_is_named_and_only_allowed_labels_are_kept() {
    let mut cluster = Cluster::new("[metadata]\nlabels = ['team']", vec![with(vec![]); 4]);
    for (index, (kind, owner)) in
        [("ReplicaSet", "web-5d9c7"), ("StatefulSet", "db"), ("Job", "train-1"), ("ReplicaSet", "bare")]
            .into_iter()
            .enumerate()
    {
        let mut own = pod("n", &format!("p{index}"));
        own["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": kind, "name": owner, "uid": "u", "controller": true}]);
        own["metadata"]["labels"] = json!({"pod-template-hash": "5d9c7", "team": "vision"});
        own["metadata"]["annotations"] = json!({"team": "secret"});
        cluster.start(&own, &[gpu(index)]);
    }
    cluster.bench.run(1);
    assert_eq!(
        cluster.attribute(Attribute::Controller),
        ["Deployment/web", "StatefulSet/db", "Job/train-1", "ReplicaSet/bare"]
    );
    let tags: Vec<String> =
        cluster.bench.workloads().remove(0).attributes.into_keys().filter(|key| key.contains(':')).collect();
    assert_eq!(tags, ["label:team"]);
    assert!(!json!(cluster.state.known).to_string().contains("secret"));
}

#[test]
fn a_virtual_cluster_is_the_tenant_by_what_its_tenants_cannot_forge() {
    let mut cluster =
        Cluster::new("[[tenant]]\nname = 'lab'\nmatch = [{ vcluster = 'vc-lab/lab' }]", vec![with(vec![]); 3]);
    let synced = |namespace: &str, name: &str| {
        let mut own = pod(namespace, name);
        own["metadata"]["labels"] = json!({"vcluster.loft.sh/managed-by": "lab"});
        own["metadata"]["annotations"] = json!({
            "vcluster.loft.sh/object-name": "train", "vcluster.loft.sh/object-namespace": "inner",
            "vcluster.loft.sh/object-host-namespace": "vc-lab",
            "vcluster.loft.sh/name": "forged", "vcluster.loft.sh/namespace": "forged",
        });
        own
    };
    cluster.start(&synced("vc-lab", "a"), &[gpu(0)]);
    cluster.start(&synced("intruder", "b"), &[gpu(1)]);
    cluster.start(&pod("vc-lab", "c"), &[gpu(2)]);
    assert_eq!(cluster.bench.run(1), ["intruder/lab 1 measured", "lab 1 measured", "vc-lab 1 measured"]);
    assert_eq!(cluster.attribute(Attribute::VclusterNamespace), ["inner", "-", "-"]);
    assert_eq!(cluster.attribute(Attribute::VclusterPod), ["train", "-", "-"]);
}

#[test]
fn a_static_pod_is_found_by_its_hash() {
    let hash = "0123456789abcdef0123456789abcdef";
    let mut cluster = Cluster::new("", vec![with(vec![in_pod(1, hash, "new", 500, 0.5)])]);
    let mut mirror = pod("kube-system", "p");
    mirror["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": hash});
    mirror["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "Node", "name": "n1", "uid": "u"}]);
    cluster.start(&mirror, &[gpu(0)]);
    assert_eq!(cluster.bench.run(1), ["kube-system 1 measured"]);
}
