//! From the kubelet's and the API server's answers to booked time.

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

use super::api::Change;
use super::kubelet::*;
use super::lookup::Lookup;
use super::pod::{Pod, PodName};
use super::state::{Event, State};

struct Cluster {
    bench: Bench,
    state: State,
    listed: Vec<PodResources>,
}

/// A running pod with one container, `main`. Its name is also its UID.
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

fn replicas(of: &str, numbers: std::ops::Range<u32>) -> Vec<String> {
    numbers.map(|number| format!("{of}::{number}")).collect()
}

impl Cluster {
    fn new(config: &str, layouts: Vec<Layout>) -> Cluster {
        let mut cluster = Cluster { bench: Bench::new(config, layouts), state: State::default(), listed: Vec::new() };
        cluster.tell(Event::Pods(Change::All(Vec::new())));
        cluster.list();
        cluster
    }

    fn tell(&mut self, event: Event) {
        self.state.apply(event, self.bench.uptime_ms);
        self.bench.view = super::grants::view(&self.state, &self.bench.config, &self.bench.view);
    }

    fn list(&mut self) {
        self.tell(Event::Listed(Some(self.listed.clone())));
    }

    fn read(&self, pod: &Value) -> Pod {
        Pod::new(&serde_json::from_value(pod.clone()).unwrap(), &AllowList::new(&self.bench.config))
    }

    fn put(&mut self, pod: &Value) {
        self.tell(Event::Pods(Change::Put(self.read(pod).into())));
    }

    /// The API server alone learns of it.
    fn delete(&mut self, pod: &Value) {
        self.tell(Event::Pods(Change::Removed(self.read(pod).into())));
    }

    /// The kubelet alone learns of it.
    fn admit(&mut self, pod: &Value, containers: Vec<ContainerResources>) {
        let PodName { namespace, name } = self.read(pod).name;
        self.listed.push(PodResources { name, namespace, containers });
        self.list();
    }

    fn start(&mut self, pod: &Value, ids: &[String]) {
        self.put(pod);
        self.admit(pod, vec![container("main", ids)]);
    }

    fn attribute(&self, attribute: Attribute) -> Vec<String> {
        self.bench.workloads().iter().map(|own| own.get(attribute).unwrap_or("-").to_owned()).collect()
    }
}

fn container(name: &str, ids: &[String]) -> ContainerResources {
    ContainerResources { name: name.into(), devices: devices(ids), claims: Vec::new() }
}
