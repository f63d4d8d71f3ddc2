//! Dynamic resource allocation.

use super::*;
use crate::workload::kubernetes::dra;
use crate::workload::view::{DeviceName, Target};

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

/// The pod has a claim of its own name.
fn claiming(cluster: &mut Cluster, name: &str, device: &str) {
    let devices = vec![DraDevice { driver: dra::DRIVER.into(), pool: "n1".into(), device: device.into() }];
    cluster.put(&pod(name, name));
    let claims = vec![DraClaim { name: name.into(), devices }];
    cluster.admit(&pod(name, name), vec![ContainerResources { claims, ..container("main", &[]) }]);
}

fn offer(cluster: &mut Cluster, name: &str, target: Target) {
    cluster.tell(Event::Slices(Change::Put((name.to_owned(), [(format!("n1/{name}"), target)].into()).into())));
}

#[test]
fn a_monitors_admin_access_holds_nothing() {
    let mut cluster = Cluster::new("", vec![with(vec![])]);
    offer(&mut cluster, "gpu-0", Target::Device(DeviceName::Uuid(gpu(0))));
    for (name, admin) in [("a", false), ("monitor", true)] {
        claiming(&mut cluster, name, "gpu-0");
        let claim = Lookup::Claim(PodName { namespace: name.into(), name: name.into() });
        assert_eq!(Vec::from_iter(cluster.state.lookups()), std::slice::from_ref(&claim));
        let results = json!([{"pool": "n1", "device": "gpu-0", "adminAccess": admin}]);
        cluster.tell(Event::LookedUp(claim, json!({"status": {"allocation": {"devices": {"results": results}}}})));
    }
    assert_eq!(cluster.bench.run(1), ["a 1 measured"]);
}

#[test]
fn instances_that_are_made_on_demand_go_one_to_each_claim() {
    let mut cluster = Cluster::new("", vec![sliced(vec![(1, vec![])])]);
    for name in ["a", "b"] {
        offer(
            &mut cluster,
            name,
            Target::Profile { device: DeviceName::Uuid(gpu(0)), profile: "1g.10gb".into(), name: name.into() },
        );
        claiming(&mut cluster, name, name);
    }
    assert_eq!((cluster.bench.run(7), cluster.bench.unplaced()), (vec!["a 1 measured".into(), "stranded 6".into()], 1));
    // Neither runs; then each turns out to have the instance that the other was taken to have.
    for processes in [vec![], vec![in_pod(1, "b", "main", 500, 0.0)]] {
        cluster.bench.gpus[0].1 = sliced(vec![(1, processes), (2, vec![])]);
        assert_eq!(cluster.bench.run(21), ["a 3 measured", "b 3 measured", "stranded 15"]);
    }
    assert_eq!((cluster.bench.kinds(), cluster.bench.unplaced()), (vec![], 0));
}
