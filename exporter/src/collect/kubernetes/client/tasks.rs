//! The tasks that ask the kubelet and the API server, and send each answer to the thread's loop as an event.

use std::time::Duration;

use gpuledger_model::config::tags::AllowList;
use gpuledger_model::workload::Tag;
use kube::ResourceExt;
use kube::api::DynamicObject;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, sleep};

use super::api::{self, Change, Watcher};
use super::kubelet::Kubelet;
use super::lookup::Lookup;
use crate::collect::context::Context;
use crate::collect::kubernetes::dra;
use crate::collect::kubernetes::pod::{ApiPod, Pod};
use crate::collect::kubernetes::state::Event;
use crate::collect::schedulers::poll_interval;
use crate::system::clock;

/// Every name under which `/health` reports on Kubernetes.
pub const SOURCES: [&str; 9] = [
    "kubelet",
    "kubelet_allocatable",
    "pods",
    "namespaces",
    "resource_slices",
    "pod_groups",
    "resource_claims",
    "dra_claims",
    "node_name",
];
const ALLOCATABLE_INTERVAL: Duration = Duration::from_secs(30);

/// Returns the time until halfway between two samples. If the kubelet is polled then, a grant and a release are each
/// booked within half a sample. A poll that drifted against the samples could be a whole sample off at each end.
fn until_between_samples(interval: Duration) -> Duration {
    let until_sample = clock::until_next_tick(interval);
    until_sample.checked_sub(interval / 2).unwrap_or(until_sample + interval / 2)
}

/// What every task needs. Each public method is one task, and takes a clone of this.
#[derive(Clone)]
pub struct Tasks {
    pub context: Context,
    pub settings: gpuledger_model::config::Kubernetes,
    pub allowed: AllowList,
    pub events: UnboundedSender<Event>,
}

impl Tasks {
    fn send(&self, event: Event) {
        // The loop outlives its tasks, so this cannot fail.
        let _ = self.events.send(event);
    }

    /// Asks the kubelet for its pods at every poll interval, and for its allocatable devices less often.
    pub async fn poll_kubelet(self) {
        let mut kubelet = Kubelet::new(&self.settings.pod_resources_socket);
        let mut allocatable_due = Instant::now();
        let mut last_device_count = 0;
        loop {
            let listed = kubelet.list().await;
            match &listed {
                Ok(pods) => {
                    self.context.health.answered("kubelet");
                    let containers = pods.iter().flat_map(|pod| &pod.containers);
                    let device_count: usize =
                        containers.flat_map(|container| &container.devices).map(|devices| devices.ids.len()).sum();
                    // A new grant may be of a new kind of replica, whose number must be known before it is billed.
                    if device_count > last_device_count || Instant::now() >= allocatable_due {
                        allocatable_due = Instant::now() + ALLOCATABLE_INTERVAL;
                        self.read_allocatable(&mut kubelet).await;
                    }
                    last_device_count = device_count;
                }
                Err(cause) => self.context.health.failed("kubelet", cause),
            }
            self.send(Event::KubeletList(listed.ok()));
            sleep(until_between_samples(poll_interval(&self.context.config.get().config))).await;
        }
    }

    async fn read_allocatable(&self, kubelet: &mut Kubelet) {
        match kubelet.allocatable().await {
            Ok(devices) => {
                self.context.health.answered("kubelet_allocatable");
                self.send(Event::Allocatable(devices));
            }
            Err(cause) => self.context.health.failed("kubelet_allocatable", &cause),
        }
    }

    /// Follows the pods of this node.
    pub async fn watch_pods(self) {
        let field_selector = format!("spec.nodeName={}", self.context.node);
        let watcher = Watcher { source: "pods", group: "", versions: &["v1"], kind: "Pod", field_selector };
        let on_change = |change: Change<ApiPod>| self.send(Event::Pods(change.map(|pod| Pod::new(pod, &self.allowed))));
        watcher.follow(self.settings.kubeconfig.as_deref(), &self.context.health, on_change).await;
    }

    /// Follows the allowed labels of all namespaces.
    pub async fn watch_namespaces(self) {
        let field_selector = String::new();
        let watcher = Watcher { source: "namespaces", group: "", versions: &["v1"], kind: "Namespace", field_selector };
        let labels = |namespace: &DynamicObject| {
            (namespace.name_any(), self.allowed.keep(Tag::NamespaceLabel, namespace.labels()))
        };
        let on_change = |change: Change<DynamicObject>| self.send(Event::Namespaces(change.map(labels)));
        watcher.follow(self.settings.kubeconfig.as_deref(), &self.context.health, on_change).await;
    }

    /// Follows the ResourceSlices that NVIDIA's DRA driver publishes for this node.
    pub async fn watch_slices(self) {
        let watcher = Watcher {
            source: "resource_slices",
            group: "resource.k8s.io",
            versions: dra::VERSIONS,
            kind: "ResourceSlice",
            field_selector: format!("spec.nodeName={},spec.driver={}", self.context.node, dra::DRIVER),
        };
        let devices = |slice: &dra::ApiSlice| (slice.name_any(), dra::devices(slice));
        let on_change = |change: Change<dra::ApiSlice>| self.send(Event::Slices(change.map(devices)));
        watcher.follow(self.settings.kubeconfig.as_deref(), &self.context.health, on_change).await;
    }

    /// Makes one attempt to read one object.
    pub async fn look_up(self, lookup: Lookup) {
        match api::get(self.settings.kubeconfig.as_deref(), &lookup).await {
            Ok(object) => {
                self.context.health.answered(lookup.source());
                self.send(Event::LookedUp(lookup, object));
            }
            Err(cause) => self.context.health.failed(lookup.source(), &cause),
        }
    }
}
