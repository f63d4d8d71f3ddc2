//! Sets up a node with a stand-in kubelet, and a stand-in API server whose objects do not change.

use std::collections::BTreeMap;
use std::fs;

use gpuledger_simulator::fleet::{Device, Job};
use gpuledger_tests::{Daemon, Identity, Kubelet, MockServer, Rig, node_with};
use serde_json::{Value, json};

/// A Kubernetes cluster of one node. A test adds pods and API responses to it, and then calls [`Cluster::start`].
pub struct Cluster {
    pub rig: Rig,
    pub kubelet: Kubelet,
    /// The status and the body that the API server returns for each path. The list of pods is added unless it is here,
    /// and any other path is not found.
    pub answers: BTreeMap<String, (u16, Value)>,
    pods: Vec<Value>,
    api: Option<MockServer>,
}

/// Wraps objects as the API server's response to a list request.
pub fn list(items: &[Value]) -> Value {
    json!({"metadata": {"resourceVersion": "1"}, "items": items})
}

/// Builds the API server's error response.
pub fn error_response(code: u16, message: &str) -> (u16, Value) {
    (code, json!({"kind": "Status", "status": "Failure", "code": code, "message": message}))
}

impl Cluster {
    pub fn new() -> Cluster {
        let rig = Rig::new(Identity::Staged, "1s");
        rig.replace_in_config("series_expiry = '3s'", "series_expiry = '1h'");
        Cluster { kubelet: rig.start_kubelet(), rig, answers: BTreeMap::new(), pods: Vec::new(), api: None }
    }

    /// Adds a running pod in a namespace of the same name, and returns it to be edited. Its container is `main`.
    pub fn pod(&mut self, name: &str, limits: Value) -> &mut Value {
        let serial = self.pods.len();
        self.pods.push(json!({
            "metadata": {"namespace": name, "name": name, "uid": uid(serial)},
            "spec": {"containers": [{"name": "main", "resources": {"limits": limits}}]},
            "status": {"phase": "Running", "containerStatuses": [{"name": "main", "containerID": format!("containerd://{serial:064}")}]},
        }));
        &mut self.pods[serial]
    }

    /// Starts a process with 500 MiB of GPU memory in the pod that was added last.
    pub fn process(&mut self, demand: f64) -> Job {
        let serial = self.pods.len() - 1;
        self.rig.job_in_cgroup(&format!("/kubepods/pod{}/{serial:064}", uid(serial)), 500, demand)
    }

    /// Starts the API server, and then an exporter for these GPUs.
    pub fn start(&mut self, devices: Vec<Device>, aggregator: Option<&str>) -> Daemon {
        let mut answers = self.answers.clone();
        answers.entry("/api/v1/pods".to_owned()).or_insert((200, list(&self.pods)));
        let api = MockServer::start(move |request| {
            let (status, body) =
                answers.get(request.uri().path()).cloned().unwrap_or_else(|| error_response(404, "not found"));
            let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
            (status, if is_watch { Vec::new() } else { body.to_string().into_bytes() })
        });
        let kubeconfig = json!({
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": api.url}}],
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        });
        fs::write(self.rig.path("kubeconfig"), kubeconfig.to_string()).unwrap();
        self.rig.set_config("kubernetes", &format!("kubeconfig = {:?}", self.rig.path("kubeconfig")));
        self.api = Some(api);
        self.rig.simulate(&node_with(devices));
        self.rig.start_exporter("state", aggregator)
    }
}

fn uid(serial: usize) -> String {
    format!("{serial:08}-0000-4000-8000-000000000000")
}
