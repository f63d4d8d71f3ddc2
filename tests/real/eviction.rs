//! Restarts a pod through a real API server, under the project's own RBAC roles.

use gpuledger_simulator::fleet::{Job, Role};
use gpuledger_tests::{ApiServer, Daemon, MpsNode, eventually};
use serde_json::{Value, json};

const PODS: &str = "/api/v1/namespaces/batch/pods";
const BUDGETS: &str = "/apis/policy/v1/namespaces/batch/poddisruptionbudgets";

/// Creates a running pod and returns its UID.
fn create(api: &ApiServer, name: &str, node: &str, owners: &Value) -> String {
    let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "trainer:1"}]});
    let pod = api.create(PODS, &json!({"metadata": {"name": name, "ownerReferences": owners}, "spec": spec}));
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    api.patch(&format!("{PODS}/{name}/status"), &json!({"status": status}));
    pod["metadata"]["uid"].as_str().unwrap().to_owned()
}

#[test]
fn a_pod_is_evicted_only_once_that_is_sure_to_be_allowed_and_its_client_is_terminated() {
    let api = ApiServer::start();
    let mut node = MpsNode::new(false, "tmp/nvidia-mps", "enforce");
    let kubelet = node.rig.start_kubelet();
    node.rig.set_config("kubernetes", &format!("kubeconfig = {:?}", api.kubeconfig()));
    node.rig.replace_in_config("{ uid = 52002 }", "{ namespace = 'batch' }");
    api.create("/api/v1/namespaces", &json!({"metadata": {"name": "batch"}}));
    let uid = create(&api, "train-0", "n1", &json!([]));
    let gpu = node.node.devices[0].uuid.clone();
    kubelet.replicate(&gpu, 2);
    kubelet.admit("batch", "train-0", &[&format!("{gpu}::0")]);
    let cgroup =
        format!("/kubepods.slice/kubepods-pod{}.slice/cri-containerd-{}.scope", uid.replace('-', "_"), "a".repeat(64));
    let job = Job { role: Role::MpsClient, ..node.rig.job_in_cgroup(&cgroup, 2_000, 0.5) };
    let pid = job.pid;
    std::fs::remove_file(node.rig.path(&format!("proc/{pid}/environ"))).unwrap();
    std::fs::write(node.rig.path(&format!("proc/{pid}/environ")), "GPULEDGER_LAUNCHED=1\0").unwrap();
    node.mps.attach(pid, &gpu, |_| None);
    node.node.devices[0].jobs.push(job);
    node.rig.simulate(&node.node);
    let _exporter = Daemon::start(node.rig.exporter_command("state", None).args(["--node", "n1"]));
    node.wait_for_status("the pod", |status| {
        status["clients"][0]["tenant"] == "speech" && status["clients"][0]["scope"].is_object()
    });

    let is_deleted = || {
        api.call("GET", &format!("{PODS}/train-0"), "text/plain", "").unwrap()["metadata"]["deletionTimestamp"]
            .is_string()
    };
    let is_refused = |words: &str| {
        node.wait_for_status(words, |status| {
            status["caps"][0]["open"]["remark"].as_str().is_some_and(|note| note.contains(words))
        });
        assert!(!is_deleted() && node.mps.with(|state| state.terminated.is_empty()), "{words}");
    };
    node.control(&["cap", "speech", "30", "--restart", "--reason", "a test"]).succeeded();
    is_refused("no controller");

    let owners = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "u", "controller": true}]);
    create(&api, "train-1", "n2", &owners);
    api.patch(&format!("{PODS}/train-0"), &json!({"metadata": {"ownerReferences": owners}}));
    is_refused("spans nodes, with train-1");
    api.patch(&format!("{PODS}/train-1/status"), &json!({"status": {"phase": "Succeeded"}}));
    is_refused("rbac-control.yaml");

    api.create(BUDGETS, &json!({"metadata": {"name": "all"}, "spec": {"minAvailable": 1, "selector": {}}}));
    let allow = |count: u32| {
        let status = json!({"observedGeneration": 1, "disruptionsAllowed": count, "currentHealthy": 1 + count, "desiredHealthy": 1, "expectedPods": 2});
        api.patch(&format!("{BUDGETS}/all/status"), &json!({"status": status}));
    };
    allow(0);
    let manifest =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/kubernetes/rbac-control.yaml"))
            .unwrap();
    for (path, document) in ["clusterroles", "namespaces/batch/rolebindings"].iter().zip(manifest.split("\n---\n")) {
        api.call("POST", &format!("/apis/rbac.authorization.k8s.io/v1/{path}"), "application/yaml", document).unwrap();
    }
    is_refused("disruption budget");

    // One disruption is enough: the check does not use it up.
    allow(1);
    eventually("the eviction", || is_deleted().then_some(()));
    assert_eq!(node.mps.with(|state| state.terminated.clone()), [pid]);
}
