//! Bills DRA claims that a real API server has validated. No scheduler runs, so the tests write the allocations.

use gpuledger_tests::{ApiServer, decimal_value, wait_for_shares};
use serde_json::{Value, json};

use super::{Cluster, wait_for_source};

/// Creates the node's ResourceSlice. `device` must be in the form of this version of the API.
fn publish(cluster: &Cluster, version: &str, device: Value) {
    let pool = json!({"name": "n1", "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": "gpu.nvidia.com", "nodeName": "n1", "pool": pool, "devices": [device]});
    let slice = json!({"metadata": {"name": "n1-gpus"}, "spec": spec});
    cluster.api.create(&format!("/apis/resource.k8s.io/{version}/resourceslices"), &slice);
}

/// Creates a pod and its claim, in a namespace of the pod's name. `result` has any further keys of the allocation.
fn claim_gpu(cluster: &Cluster, version: &str, name: &str, mut request: Value, mut result: Value) {
    cluster.api.create("/api/v1/namespaces", &json!({"metadata": {"name": name}}));
    let claims = format!("/apis/resource.k8s.io/{version}/namespaces/{name}/resourceclaims");
    let claim = format!("{name}-gpu");
    request["name"] = "gpu".into();
    cluster.api.create(&claims, &json!({"metadata": {"name": claim}, "spec": {"devices": {"requests": [request]}}}));

    let container = json!({"name": "main", "image": "trainer:1", "resources": {"claims": [{"name": "gpu"}]}});
    let spec =
        json!({"containers": [container], "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one"}]});
    let pods = format!("/api/v1/namespaces/{name}/pods");
    let pod = cluster.api.create(&pods, &json!({"metadata": {"name": name}, "spec": spec}));
    let statuses = json!([{"name": "gpu", "resourceClaimName": claim}]);
    cluster.api.patch(&format!("{pods}/{name}/status"), &json!({"status": {"resourceClaimStatuses": statuses}}));

    for (key, value) in [("request", "gpu"), ("driver", "gpu.nvidia.com"), ("pool", "n1"), ("device", "gpu-0")] {
        result[key] = value.into();
    }
    let consumer = json!({"resource": "pods", "name": name, "uid": pod["metadata"]["uid"]});
    let status = json!({"allocation": {"devices": {"results": [result]}}, "reservedFor": [consumer]});
    cluster.api.patch(&format!("{claims}/{claim}/status"), &json!({"status": status}));
    cluster
        .api
        .create(&format!("{pods}/{name}/binding"), &json!({"metadata": {"name": name}, "target": {"name": "n1"}}));
}

#[test]
fn claims_on_parts_of_one_gpu_are_billed_by_the_capacity_that_each_consumes() {
    let mut cluster = Cluster::with_api_server(ApiServer::start_with("--feature-gates DRAConsumableCapacity=true"));
    let uuid = &cluster.node.devices[0].uuid;
    let policy = json!({"default": "80Gi", "validRange": {"min": "1Mi", "max": "80Gi", "step": "1Mi"}});
    let device = json!({"name": "gpu-0", "attributes": {"uuid": {"string": uuid}}, "allowMultipleAllocations": true,
        "capacity": {"memory": {"value": "80Gi", "requestPolicy": policy}}});
    publish(&cluster, "v1", device);
    for (serial, name, memory) in [(1, "small", "4Gi"), (2, "large", "40Gi")] {
        let request =
            json!({"exactly": {"deviceClassName": "gpu.nvidia.com", "capacity": {"requests": {"memory": memory}}}});
        let share_id = format!("{serial:08}-0000-4000-8000-000000000000");
        claim_gpu(&cluster, "v1", name, request, json!({"shareID": share_id, "consumedCapacity": {"memory": memory}}));
        cluster.kubelet.admit_with_claim(name, name, "n1", "gpu-0");
    }
    let shares = [("small", 0.05), ("large", 0.5), ("idle", 0.45)];
    let exporter = cluster.exporter("state", None);
    wait_for_shares(&exporter, uuid, &shares);

    // The amounts outlast a restart of the exporter while the API server is down.
    cluster.api.kill();
    exporter.stop();
    let exporter = cluster.exporter("state", None);
    wait_for_source(&exporter, "pods", 0.0);
    wait_for_shares(&exporter, uuid, &shares);
}

#[test]
fn on_kubernetes_1_33_an_inactive_holder_is_billed_from_its_claim_until_it_finishes() {
    let flags = "--emulated-version 1.33 --feature-gates DynamicResourceAllocation=true \
        --runtime-config resource.k8s.io/v1beta1=true";
    let cluster = Cluster::with_api_server(ApiServer::start_with(flags));
    assert!(cluster.api.call("GET", "/apis/resource.k8s.io/v1/resourceslices", "application/json", "").is_err());
    let uuid = &cluster.node.devices[0].uuid;
    publish(&cluster, "v1beta1", json!({"name": "gpu-0", "basic": {"attributes": {"uuid": {"string": uuid}}}}));
    let aggregator = cluster.rig.start_aggregator();
    let exporter = cluster.exporter("state", Some(&aggregator.url()));
    wait_for_shares(&exporter, uuid, &[("idle", 1.0)]);

    let began = std::time::Instant::now();
    claim_gpu(&cluster, "v1beta1", "holder", json!({"deviceClassName": "gpu.nvidia.com"}), json!({}));
    // With its gate off, the kubelet lists the pod and none of its claims.
    cluster.kubelet.admit("holder", "holder", &[]);
    wait_for_shares(&exporter, uuid, &[("holder", 1.0)]);
    cluster.api.patch("/api/v1/namespaces/holder/pods/holder/status", &json!({"status": {"phase": "Succeeded"}}));
    wait_for_shares(&exporter, uuid, &[("idle", 1.0)]);
    let at_most = began.elapsed().as_secs_f64();
    exporter.stop();

    let statement = cluster.rig.statement();
    let seconds = decimal_value(&statement["tenants"][0]["gpu_seconds"]);
    assert!(statement["tenants"][0]["tenant"] == "holder" && (0.5..at_most).contains(&seconds), "{statement}");
}
