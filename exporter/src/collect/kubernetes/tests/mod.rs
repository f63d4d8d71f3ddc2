//! Tests that feed in the kubelet's and the API server's answers, and check the GPU time that the node books.

mod claims;
mod fractions;
mod outages;
mod owners;
mod plugins;

use gpuledger_model::config::tags::AllowList;
use gpuledger_model::workload::Attribute;
use gpuledger_node::bench::*;
use gpuledger_node::input::reading::Layout;
use serde_json::{Value, json};

use super::client::api::Change;
use super::client::kubelet::*;
use super::client::lookup::Lookup;
use super::pod::{NamespacedName, Pod};
use super::state::{Event, State};

/// One node of a cluster, whose kubelet and API server the test plays.
struct Cluster {
    bench: Bench,
    state: State,
    /// The pods that the kubelet lists.
    listed: Vec<PodResources>,
}

/// Returns a running pod with one container, `main`. Its name is also its UID.
fn pod(namespace: &str, name: &str) -> Value {
    json!({
        "metadata": {"namespace": namespace, "name": name, "uid": name, "labels": {}, "annotations": {}},
        "spec": {"containers": [{"name": "main", "image": "trainer:1"}]},
        "status": {"phase": "Running", "containerStatuses": [{"name": "main", "containerID": format!("containerd://{name}-main")}]},
    })
}

fn devices(ids: &[String]) -> Vec<Devices> {
    ids.iter().map(|id| Devices { resource: "nvidia.com/gpu".into(), ids: vec![id.clone()] }).collect()
}

fn replicas(device_id: &str, numbers: std::ops::Range<u32>) -> Vec<String> {
    numbers.map(|number| format!("{device_id}::{number}")).collect()
}

impl Cluster {
    fn new(config: &str, layouts: Vec<Layout>) -> Cluster {
        let mut cluster = Cluster { bench: Bench::new(config, layouts), state: State::default(), listed: Vec::new() };
        cluster.apply(Event::Pods(Change::All(Vec::new())));
        cluster.list();
        cluster
    }

    fn apply(&mut self, event: Event) {
        self.state.apply(event, self.bench.uptime_ms);
        self.bench.view = super::grants::view(&self.state, &self.bench.config, &self.bench.view);
    }

    /// Changes what the driver shows on a GPU.
    fn set_layout(&mut self, index: usize, layout: Layout) {
        let (_, current) = &mut self.bench.gpus[index];
        *current = layout;
    }

    /// Polls the kubelet.
    fn list(&mut self) {
        self.apply(Event::KubeletList(Some(self.listed.clone())));
    }

    fn read(&self, pod: &Value) -> Pod {
        Pod::new(&serde_json::from_value(pod.clone()).unwrap(), &AllowList::new(&self.bench.config))
    }

    /// Adds or changes a pod on the API server only.
    fn put(&mut self, pod: &Value) {
        self.apply(Event::Pods(Change::Put(self.read(pod).into())));
    }

    /// Deletes a pod on the API server only.
    fn delete(&mut self, pod: &Value) {
        self.apply(Event::Pods(Change::Removed(self.read(pod).into())));
    }

    /// Adds a pod to the kubelet's list only.
    fn admit(&mut self, pod: &Value, containers: Vec<ContainerResources>) {
        let NamespacedName { namespace, name } = self.read(pod).name;
        self.listed.push(PodResources { name, namespace, containers });
        self.list();
    }

    /// Shows a pod to both, with these device ids for its container `main`.
    fn start(&mut self, pod: &Value, ids: &[String]) {
        self.put(pod);
        self.admit(pod, vec![container("main", ids)]);
    }

    /// Returns this attribute of each workload that was booked, or `-` where a workload lacks it.
    fn attribute(&self, attribute: Attribute) -> Vec<String> {
        self.bench.workloads().iter().map(|workload| workload.get(attribute).unwrap_or("-").to_owned()).collect()
    }
}

fn container(name: &str, ids: &[String]) -> ContainerResources {
    ContainerResources { name: name.into(), devices: devices(ids), claims: Vec::new() }
}
