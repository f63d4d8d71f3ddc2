//! Tests HAMi, Volcano and Kueue. The ids and annotations are spelt as those projects' source code writes them.

use gpuledger_simulator::fleet::Device;
use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_tests::wait_for_shares;
use serde_json::json;

use super::cluster::Cluster;
use crate::HELD;

const HAMI: &str = "hami.io/vgpu-devices-allocated";
const VOLCANO: &str = "volcano.sh/vgpu-ids-new";

#[test]
fn a_hami_pod_that_requests_no_memory_holds_the_whole_gpu_and_one_that_requests_a_tenth_holds_its_share_of_cores() {
    let mut cluster = Cluster::new();
    let devices = vec![Device::new(Model::H100, 1), Device::new(Model::H100, 2)];
    let [first, second] = [0, 1].map(|index| devices[index].uuid.clone());
    cluster.pod("all", json!({"nvidia.com/gpu": "1", "nvidia.com/gpucores": "1"}))["metadata"]["annotations"] =
        json!({HAMI: format!("{first},NVIDIA,81559,1:;")});
    let limits = json!({"nvidia.com/gpu": "1", "nvidia.com/gpucores": "25", "nvidia.com/gpumem": "8k"});
    cluster.pod("part", limits)["metadata"]["annotations"] = json!({HAMI: format!("{second},NVIDIA,8000,25:;")});
    // The kubelet picks any of the device plugin's ids, whichever GPU the scheduler has chosen.
    cluster.kubelet.admit("all", "all", &[&format!("{second}-3")]);
    cluster.kubelet.admit("part", "part", &[&format!("{second}-4")]);

    let exporter = cluster.start(devices, None);
    wait_for_shares(&exporter, &first, &[("all", 1.0)]);
    wait_for_shares(&exporter, &second, &[("part", 0.25), ("idle", 0.75)]);
    assert_eq!(exporter.scrape().sum(HELD, &[("tenant", "all"), ("sharing", "time_slice")]), None);
}

#[test]
fn an_idle_pod_on_a_dynamic_mig_instance_of_hami_or_volcano_holds_that_instance() {
    let mut cluster = Cluster::new();
    let by_hami = Device::new(Model::H100, 1).with_mig(&[(1, "3g.40gb"), (2, "3g.40gb")]);
    let mut by_volcano =
        Device::new(Model::H100, 2).with_mig(&[(3, "2g.20gb"), (4, "2g.20gb"), (5, "2g.20gb"), (13, "1g.10gb")]);
    // The driver's indexes have a gap before the pod's instance.
    by_volcano.mig.as_mut().unwrap()[0] = None;
    let [first, second] = [&by_hami, &by_volcano].map(|device| device.uuid.clone());
    cluster.pod("hami", json!({"nvidia.com/gpu": "1", "nvidia.com/gpumem": "30k"}))["metadata"]["annotations"] =
        json!({HAMI: format!("{first}[2-1],NVIDIA,40960,42:;")});
    cluster.kubelet.admit("hami", "hami", &[&format!("{first}-0")]);
    cluster.pod("volcano", json!({"volcano.sh/vgpu-number": "1", "volcano.sh/vgpu-memory": "8k"}))["metadata"]["annotations"] =
        json!({VOLCANO: format!("{second}[group2-3],NVIDIA,8000,0:")});
    cluster.kubelet.admit_with_resources("volcano", "volcano", &[("volcano.sh/vgpu-number", &[format!("{first}-1")])]);

    let exporter = cluster.start(vec![by_hami, by_volcano], None);
    wait_for_shares(&exporter, &first, &[("hami", 3.0 / 7.0), ("idle", 3.0 / 7.0), ("stranded", 1.0 / 7.0)]);
    wait_for_shares(&exporter, &second, &[("volcano", 1.0 / 7.0), ("idle", 4.0 / 7.0), ("stranded", 2.0 / 7.0)]);
}

/// Checks that two Volcano pods with a tenth of the memory each hold a tenth each. The GPU has 81,559 MiB, and one of
/// Volcano's units of memory is `memory_factor` MiB.
fn two_volcano_pods_of_a_tenth(memory_factor: usize, cores: usize) {
    let mut cluster = Cluster::new();
    let mut device = Device::new(Model::H100, 1);
    let uuid = device.uuid.clone();
    let ids =
        |infix: &str, count| -> Vec<String> { (0..count).map(|number| format!("{uuid}{infix}-{number}")).collect() };
    let resources = [
        ("volcano.sh/vgpu-number", ids("", 10)),
        ("volcano.sh/vgpu-memory", ids("-memory", 81_559 / memory_factor)),
        ("volcano.sh/vgpu-cores", ids("-core", 100)),
    ];
    for (resource, ids) in &resources {
        cluster.kubelet.offer(resource, ids);
    }

    let (_, memory_ids) = &resources[1];
    let memory = memory_ids.len() / 10;
    for (number, name) in ["idle-pod", "busy-pod"].into_iter().enumerate() {
        let requested = || resources.iter().zip([1, memory, cores]).filter(|(_, count)| *count > 0);
        let limits = requested().map(|((resource, _), count)| (resource.to_string(), json!(count.to_string())));
        // The tenant has forged HAMi's annotation here, so it must not count.
        cluster.pod(name, limits.collect::<serde_json::Map<_, _>>().into())["metadata"]["annotations"] =
            json!({VOLCANO: format!("{uuid},NVIDIA,{memory},{cores}:"), HAMI: format!("{uuid},NVIDIA,1,1:;")});
        let granted = requested().map(|((resource, ids), count)| (*resource, &ids[number * count..][..count]));
        cluster.kubelet.admit_with_resources(name, name, &granted.collect::<Vec<_>>());
    }
    device.jobs.push(cluster.process(0.05));

    let exporter = cluster.start(vec![device], None);
    wait_for_shares(&exporter, &uuid, &[("idle-pod", 0.1), ("busy-pod", 0.1), ("idle", 0.8)]);
    assert_eq!(exporter.scrape().sum("gpuledger_unplaced_claims", &[]), Some(0.0));
}

#[test]
fn two_volcano_pods_of_a_tenth_hold_a_tenth_each_though_one_is_idle() {
    two_volcano_pods_of_a_tenth(10, 10);
}

#[test]
fn volcanos_memory_is_counted_in_the_units_that_its_operator_chose() {
    two_volcano_pods_of_a_tenth(1_019, 0);
}

#[test]
fn a_rule_on_the_queue_matches_the_local_queue_of_kueue() {
    let mut cluster = Cluster::new();
    cluster.rig.append_config("[[tenant]]\nname = 'research'\nmatch = [{ queue = 'research-*' }]");
    let devices = vec![Device::new(Model::T4, 1), Device::new(Model::T4, 2)];
    let uuids: Vec<String> = devices.iter().map(|device| device.uuid.clone()).collect();
    let admitted = json!({
        "kueue.x-k8s.io/local-queue-name": "research-batch",
        "kueue.x-k8s.io/cluster-queue-name": "shared",
        "kueue.x-k8s.io/queue-name": "left-in-the-template",
    });
    let plain = json!({"kueue.x-k8s.io/queue-name": "research-dev"});
    for ((name, labels), uuid) in [("job", admitted), ("plain", plain)].into_iter().zip(&uuids) {
        cluster.pod(name, json!({"nvidia.com/gpu": "1"}))["metadata"]["labels"] = labels;
        cluster.kubelet.admit(name, name, &[uuid]);
    }

    let exporter = cluster.start(devices, None);
    for (uuid, queue) in uuids.iter().zip(["research-batch", "research-dev"]) {
        wait_for_shares(&exporter, uuid, &[("research", 1.0)]);
        exporter.wait_for_metric("gpuledger_workload_info", &[("gpu_uuid", uuid), ("workload_queue", queue)], 0.0);
    }
}
