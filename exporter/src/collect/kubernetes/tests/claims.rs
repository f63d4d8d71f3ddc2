//! Tests of GPUs that pods get through dynamic resource allocation.

use super::*;
use crate::collect::kubernetes::dra;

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
            name: name.into(),
            devices: vec![DraDevice { driver: driver.into(), pool: "n1".into(), device: device.into() }],
        }];
        cluster.put(&pod(name, name));
        let containers = ["main", "sidecar"]
            .map(|container_name| ContainerResources { claims: claims.clone(), ..container(container_name, &[]) });
        cluster.admit(&pod(name, name), containers.into());
    }
    cluster.bench.run(1);
    assert_eq!(cluster.bench.unplaced(), 4);

    let devices = dra::devices(&serde_json::from_value(slice).unwrap());
    cluster.apply(Event::Slices(Change::Put(("s".into(), devices).into())));
    let held = ["a 7 measured", "b 7 measured", "c 2 measured", "d 2 measured", "idle 2", "stranded 8"];
    assert_eq!(cluster.bench.run(14), held);
    assert_eq!(cluster.bench.unplaced(), 0);
    // The driver restarts, and the instance that was found by its process is remembered without it.
    cluster.apply(Event::Slices(Change::All(Vec::new())));
    cluster.set_layout(1, sliced(vec![(1, vec![]), (2, vec![]), (3, vec![])]));
    assert_eq!(cluster.bench.run(14), held);
}

/// Starts a pod that claims `device`. Its namespace and its claim have the same name as the pod.
fn start_with_claim(cluster: &mut Cluster, name: &str, device: &str) {
    let devices = vec![DraDevice { driver: dra::DRIVER.into(), pool: "n1".into(), device: device.into() }];
    cluster.put(&pod(name, name));
    let claims = vec![DraClaim { name: name.into(), devices }];
    cluster.admit(&pod(name, name), vec![ContainerResources { claims, ..container("main", &[]) }]);
}

/// Publishes a slice with this one device.
fn offer(cluster: &mut Cluster, device: Value) {
    let name = device["name"].as_str().unwrap().to_owned();
    let slice = json!({"metadata": {}, "spec": {"pool": {"name": "n1"}, "devices": [device]}});
    cluster.apply(Event::Slices(Change::Put((name, dra::devices(&serde_json::from_value(slice).unwrap())).into())));
}

fn whole_gpu(index: usize) -> Value {
    json!({"name": format!("gpu-{index}"), "attributes": {"uuid": {"string": gpu(index)}}})
}

/// Returns a pod in the namespace `team` that names the claim in its spec.
fn pod_with_claim(name: &str, claim: &str) -> Value {
    let mut pod = pod("team", name);
    pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": claim}]);
    pod
}

/// Answers the one lookup that is wanted.
fn answer(cluster: &mut Cluster, status: Value) {
    let lookups: Vec<Lookup> = cluster.state.lookups().into_iter().collect();
    let [lookup] = &lookups[..] else { panic!("{lookups:?}") };
    cluster.apply(Event::LookedUp(lookup.clone(), json!({"status": status})));
}

fn allocation(device: &str, consumed: Value) -> Value {
    let result = json!({"driver": dra::DRIVER, "pool": "n1", "device": device, "consumedCapacity": consumed});
    json!({"allocation": {"devices": {"results": [result]}}})
}

fn divisible_gpu() -> Cluster {
    let mut cluster = Cluster::new("", vec![with(vec![])]);
    let mut device = whole_gpu(0);
    device["allowMultipleAllocations"] = true.into();
    device["capacity"] = json!({"memory": {"value": "80Gi"}, "gpu.nvidia.com/shares": {"value": "4"}});
    offer(&mut cluster, device);
    cluster
}

#[test]
fn a_claim_holds_the_largest_part_that_it_consumes_of_any_capacity_however_many_pods_share_it() {
    for (consumed, held) in [
        (json!({"memory": "0", "shares": "1"}), vec!["idle 6", "team 2 measured"]),
        (json!({"memory": "61440Mi", "shares": "1"}), vec!["idle 2", "team 6 measured"]),
        (json!({"memory": "85899345920"}), vec!["team 8 measured"]),
        (json!({"memory": "0"}), vec!["idle 8", "team 0 measured"]),
        (json!({"novel": "1"}), vec!["team 0 measured", "unobserved 8"]),
    ] {
        let mut cluster = divisible_gpu();
        cluster.put(&pod_with_claim("a", "both"));
        cluster.put(&pod_with_claim("b", "both"));
        answer(&mut cluster, allocation("gpu-0", consumed.clone()));
        assert_eq!(cluster.bench.run(8), held, "{consumed}");
    }
}

#[test]
fn a_part_of_a_gpu_whose_claim_cannot_be_read_is_not_the_whole_gpu() {
    let mut cluster = divisible_gpu();
    start_with_claim(&mut cluster, "a", "gpu-0");
    cluster.set_layout(0, with(vec![in_pod(1, "a", "main", 500, 0.25)]));
    assert_eq!(cluster.bench.run(4), ["a 1 sampled", "unobserved 3"]);
}

#[test]
fn a_claim_that_outlives_its_pod_is_read_again_for_the_next_and_counts_once_it_is_that_pods() {
    let mut cluster = Cluster::new("", vec![with(vec![]), with(vec![])]);
    offer(&mut cluster, whole_gpu(0));
    offer(&mut cluster, whole_gpu(1));
    let states = |cluster: &mut Cluster| {
        cluster.bench.run(1);
        [0, 1].map(|index| cluster.bench.spans[index].records[0].holder.state())
    };
    cluster.put(&pod_with_claim("first", "kept"));
    assert_eq!(states(&mut cluster), ["unobserved"; 2]);
    let mut for_first = allocation("gpu-0", Value::Null);
    for_first["reservedFor"] = json!([{"resource": "pods", "uid": "first"}]);
    answer(&mut cluster, for_first.clone());
    assert_eq!(states(&mut cluster), ["held", "idle"]);

    cluster.delete(&pod_with_claim("first", "kept"));
    let mut second = pod_with_claim("second", "kept");
    second["status"] = json!({"phase": "Pending"});
    cluster.put(&second);
    for status in [for_first, json!({})] {
        answer(&mut cluster, status);
        assert_eq!(states(&mut cluster), ["idle"; 2]);
    }
    answer(&mut cluster, allocation("gpu-1", Value::Null));
    assert_eq!(states(&mut cluster), ["idle", "held"]);
}

#[test]
fn a_limit_that_dra_serves_is_held_and_a_claim_on_another_kind_of_device_is_not() {
    let mut cluster = Cluster::new("", vec![with(vec![]), with(vec![])]);
    offer(&mut cluster, whole_gpu(0));
    offer(&mut cluster, whole_gpu(1));
    let mut extended = pod("a", "a");
    extended["status"]["extendedResourceClaimStatus"] =
        json!({"resourceClaimName": "a-extended", "requestMappings": [{"containerName": "main"}]});
    cluster.put(&extended);
    answer(&mut cluster, allocation("gpu-0", Value::Null));
    cluster.put(&pod_with_claim("b", "network"));
    let result = json!({"driver": "dra.net", "pool": "n1", "device": "gpu-1"});
    answer(&mut cluster, json!({"allocation": {"devices": {"results": [result]}}}));
    assert_eq!(cluster.bench.run(20), ["a 20 measured", "idle 20"]);
    assert_eq!(cluster.bench.kinds(), [""; 0]);
}

#[test]
fn slices_that_were_saved_without_capacities_still_name_their_gpus() {
    let saved = json!({"slices": {"s": {"n1/gpu-0": {"Device": {"Uuid": gpu(0)}}}}});
    let mut cluster = Cluster::new("", vec![with(vec![])]);
    cluster.state.known = serde_json::from_value(saved).unwrap();
    start_with_claim(&mut cluster, "a", "gpu-0");
    assert_eq!(cluster.bench.run(1), ["a 1 measured"]);
}

#[test]
fn a_monitors_admin_access_holds_nothing() {
    let mut cluster = Cluster::new("", vec![with(vec![])]);
    offer(&mut cluster, whole_gpu(0));
    for (name, admin) in [("a", false), ("monitor", true)] {
        start_with_claim(&mut cluster, name, "gpu-0");
        let claim = Lookup::Claim(NamespacedName { namespace: name.into(), name: name.into() });
        assert_eq!(cluster.state.lookups(), [claim.clone()].into());
        let results = json!([{"driver": dra::DRIVER, "pool": "n1", "device": "gpu-0", "adminAccess": admin}]);
        cluster.apply(Event::LookedUp(claim, json!({"status": {"allocation": {"devices": {"results": results}}}})));
    }
    assert_eq!(cluster.bench.run(1), ["a 1 measured"]);
}

#[test]
fn instances_that_are_made_on_demand_go_one_to_each_claim() {
    let mut cluster = Cluster::new("", vec![sliced(vec![(1, vec![])])]);
    for name in ["a", "b"] {
        let attributes = json!({"parentUUID": {"string": gpu(0)}, "profile": {"string": "1g.10gb"}});
        offer(&mut cluster, json!({"name": name, "attributes": attributes}));
        start_with_claim(&mut cluster, name, name);
    }
    assert_eq!(cluster.bench.run(7), ["a 1 measured", "stranded 6"]);
    assert_eq!(cluster.bench.unplaced(), 1);
    // At first neither pod runs. Then each turns out to have the instance that the other was assumed to have.
    for processes in [vec![], vec![in_pod(1, "b", "main", 500, 0.0)]] {
        cluster.set_layout(0, sliced(vec![(1, processes), (2, vec![])]));
        assert_eq!(cluster.bench.run(21), ["a 3 measured", "b 3 measured", "stranded 15"]);
    }
    assert_eq!(cluster.bench.kinds(), [""; 0]);
    assert_eq!(cluster.bench.unplaced(), 0);
}
