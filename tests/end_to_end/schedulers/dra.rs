//! Tests dynamic resource allocation (DRA). The suite in `tests/real` runs the same cases on a real API server.

use gpuledger_simulator::fleet::Device;
use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_tests::{Daemon, eventually, wait_for_shares};
use serde_json::{Value, json};

use super::cluster::{Cluster, error_response, list};

const FEATURE_GATE: &str = "KubeletPodResourcesDynamicResources";

/// Has the API server list a resource slice with this one device.
fn publish(cluster: &mut Cluster, version: &str, device: Value) {
    let slice = json!({"metadata": {"name": "n1"}, "spec": {"pool": {"name": "n1"}, "devices": [device]}});
    cluster.answers.insert(format!("/apis/resource.k8s.io/{version}/resourceslices"), (200, list(&[slice])));
}

/// Adds a pod whose claim was made from a template. Returns the claim's path.
fn claiming_pod(cluster: &mut Cluster, version: &str, name: &str) -> String {
    let pod = cluster.pod(name, json!({}));
    pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}]);
    pod["spec"]["containers"][0]["resources"]["claims"] = json!([{"name": "gpu"}]);
    pod["status"]["resourceClaimStatuses"] = json!([{"name": "gpu", "resourceClaimName": format!("{name}-gpu")}]);
    format!("/apis/resource.k8s.io/{version}/namespaces/{name}/resourceclaims/{name}-gpu")
}

/// Builds the response for a claim that was allocated `gpu-0`. `result` holds any further keys of its result.
fn allocated(mut result: Value) -> (u16, Value) {
    for (key, value) in [("request", "gpu"), ("driver", "gpu.nvidia.com"), ("pool", "n1"), ("device", "gpu-0")] {
        result[key] = value.into();
    }
    (200, json!({"metadata": {}, "status": {"allocation": {"devices": {"results": [result]}}}}))
}

fn wait_for_the_gate_to_be_named(exporter: &Daemon) {
    eventually("/health to name the gate", || exporter.body("/health").contains(FEATURE_GATE).then_some(()));
    assert_eq!(exporter.scrape().sum("gpuledger_source_up", &[("source", "dra_claims")]), Some(0.0));
}

#[test]
fn claims_of_4_and_40_gibibytes_on_one_gpu_of_80_hold_a_twentieth_and_a_half() {
    let mut cluster = Cluster::new();
    let device = Device::new(Model::H100, 1);
    let uuid = device.uuid.clone();
    let offered = json!({"name": "gpu-0", "attributes": {"uuid": {"string": uuid}},
        "allowMultipleAllocations": true, "capacity": {"memory": {"value": "80Gi"}}});
    publish(&mut cluster, "v1", offered);
    for (name, memory) in [("small", "4Gi"), ("large", "40Gi")] {
        let path = claiming_pod(&mut cluster, "v1", name);
        cluster.answers.insert(path, allocated(json!({"shareID": name, "consumedCapacity": {"memory": memory}})));
        cluster.kubelet.admit_with_claim(name, name, "n1", "gpu-0");
    }
    let exporter = cluster.start(vec![device], None);
    wait_for_shares(&exporter, &uuid, &[("small", 0.05), ("large", 0.5), ("idle", 0.45)]);
}

/// Starts a cluster as it is before Kubernetes 1.34: the kubelet lists the pod with no claim, and the API is `v1beta1`.
/// Returns the cluster, its exporter and the GPU's UUID.
fn with_the_gate_off(claim: (u16, Value)) -> (Cluster, Daemon, String) {
    let mut cluster = Cluster::new();
    let device = Device::new(Model::H100, 1);
    let uuid = device.uuid.clone();
    publish(&mut cluster, "v1beta1", json!({"name": "gpu-0", "basic": {"attributes": {"uuid": {"string": uuid}}}}));
    let path = claiming_pod(&mut cluster, "v1beta1", "holder");
    cluster.answers.insert(path, claim);
    cluster.kubelet.admit("holder", "holder", &[]);
    let exporter = cluster.start(vec![device], None);
    (cluster, exporter, uuid)
}

#[test]
fn an_idle_pod_whose_claim_the_kubelet_does_not_list_is_billed_from_the_api_server() {
    let (_cluster, exporter, uuid) = with_the_gate_off(allocated(json!({})));
    wait_for_shares(&exporter, &uuid, &[("holder", 1.0)]);
    let health = exporter.body("/health");
    assert!(!health.contains("fails"), "{health}");
}

#[test]
fn when_neither_server_gives_a_claim_health_names_the_feature_gate_and_the_gpu_is_unobserved() {
    let (_cluster, exporter, uuid) = with_the_gate_off(error_response(403, "cannot get resource \"resourceclaims\""));
    wait_for_shares(&exporter, &uuid, &[("unobserved", 1.0)]);
    wait_for_the_gate_to_be_named(&exporter);
}

#[test]
fn a_node_with_no_device_plugin_and_no_access_to_pods_names_the_feature_gate() {
    let mut cluster = Cluster::new();
    cluster.answers.insert("/api/v1/pods".to_owned(), error_response(403, "cannot list resource \"pods\""));
    cluster.kubelet.admit("holder", "holder", &[]);
    wait_for_the_gate_to_be_named(&cluster.start(vec![Device::new(Model::H100, 1)], None));
}
