//! The tasks that ask the kubelet and the API server, and tell the thread's loop what they hear.

use std::time::Duration;

use gpuledger_model::config::tags::AllowList;
use gpuledger_model::workload::Tag;
use kube::ResourceExt;
use kube::api::DynamicObject;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, sleep};

use super::api::{self, Change, Subject};
use super::dra;
use super::kubelet::Kubelet;
use super::lookup::Lookup;
use super::pod::{ApiPod, Pod};
use super::state::Event;
use crate::collect::context::Context;
use crate::collect::schedulers::poll_interval;

pub(super) const SOURCES: [&str; 9] = [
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
const ALLOCATABLE_EVERY: Duration = Duration::from_secs(30);

/// The time until halfway between two samples. A grant and a release are then each booked within half a sample. A poll
/// that drifted against the samples could be a whole one off at each end.
fn until_between_samples(interval: Duration) -> Duration {
    let until_sample = crate::system::clock::until_beat(interval);
    until_sample.checked_sub(interval / 2).unwrap_or(until_sample + interval / 2)
}

#[derive(Clone)]
pub(super) struct Tasks {
    pub context: Context,
    pub settings: gpuledger_model::config::Kubernetes,
    pub allowed: AllowList,
    pub events: UnboundedSender<Event>,
}

impl Tasks {
    fn tell(&self, event: Event) {
        // The loop outlives its tasks.
        let _ = self.events.send(event);
    }

    pub async fn poll_kubelet(self) {
        let (mut kubelet, health) = (Kubelet::new(&self.settings.pod_resources_socket), &self.context.health);
        let (mut allocatable_due, mut device_count) = (Instant::now(), 0);
        loop {
            let listed = kubelet.list().await;
            match &listed {
                Ok(pods) => {
                    health.answered("kubelet");
                    // A new grant may be of a new kind of replica, whose number must be known before it is billed.
                    let containers = pods.iter().flat_map(|pod| &pod.containers);
                    let count = containers.flat_map(|own| &own.devices).map(|devices| devices.ids.len()).sum();
                    if std::mem::replace(&mut device_count, count) < count || Instant::now() >= allocatable_due {
                        allocatable_due = Instant::now() + ALLOCATABLE_EVERY;
                        match kubelet.allocatable().await {
                            Ok(devices) => {
                                health.answered("kubelet_allocatable");
                                self.tell(Event::Allocatable(devices));
                            }
                            Err(cause) => health.failed("kubelet_allocatable", &cause),
                        }
                    }
                }
                Err(cause) => health.failed("kubelet", cause),
            }
            self.tell(Event::Listed(listed.ok()));
            sleep(until_between_samples(poll_interval(&self.context.config.get().config))).await;
        }
    }

    pub async fn watch_pods(self) {
        let fields = format!("spec.nodeName={}", self.context.node);
        let subject = Subject { source: "pods", group: "", versions: &["v1"], kind: "Pod", fields };
        let tell = |change: Change<ApiPod>| self.tell(Event::Pods(change.map(|pod| Pod::new(pod, &self.allowed))));
        subject.follow(self.settings.kubeconfig.as_deref(), &self.context.health, tell).await;
    }

    pub async fn watch_namespaces(self) {
        let subject =
            Subject { source: "namespaces", group: "", versions: &["v1"], kind: "Namespace", fields: String::new() };
        let labels = |own: &DynamicObject| (own.name_any(), self.allowed.keep(Tag::NamespaceLabel, own.labels()));
        let tell = |change: Change<DynamicObject>| self.tell(Event::Namespaces(change.map(labels)));
        subject.follow(self.settings.kubeconfig.as_deref(), &self.context.health, tell).await;
    }

    pub async fn watch_slices(self) {
        let subject = Subject {
            source: "resource_slices",
            group: "resource.k8s.io",
            versions: dra::VERSIONS,
            kind: "ResourceSlice",
            fields: format!("spec.nodeName={},spec.driver={}", self.context.node, dra::DRIVER),
        };
        let devices = |slice: &dra::ApiSlice| (slice.name_any(), dra::devices(slice));
        let tell = |change: Change<dra::ApiSlice>| self.tell(Event::Slices(change.map(devices)));
        subject.follow(self.settings.kubeconfig.as_deref(), &self.context.health, tell).await;
    }

    pub async fn look_up(self, lookup: Lookup) {
        match api::get(self.settings.kubeconfig.as_deref(), &lookup).await {
            Ok(object) => {
                self.context.health.answered(lookup.source());
                self.tell(Event::LookedUp(lookup, object));
            }
            Err(cause) => self.context.health.failed(lookup.source(), &cause),
        }
    }
}
