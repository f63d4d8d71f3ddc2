//! Evicts a pod, which is how one is restarted: its disruption budget is honoured, and its controller replaces it.

use gpuledger_model::config::Config;
use gpuledger_model::workload::{Attribute, Workload};
use gpuledger_service::kubernetes::{Failure, connect, within};
use kube::api::{ApiResource, GroupVersionKind, ListParams, PostParams};
use kube::core::Object;
use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::vcluster;

/// Labels and annotations whose value names a group of pods that work as one.
const GANGS: [&str; 8] = [
    "pod-group-name",
    "scheduling.k8s.io/group-name",
    "scheduling.x-k8s.io/pod-group",
    "kueue.x-k8s.io/pod-group-name",
    "jobset.sigs.k8s.io/jobset-name",
    "leaderworkerset.sigs.k8s.io/group-key",
    "training.kubeflow.org/job-name",
    "ray.io/cluster",
];
/// Their pods are replicas, none of which needs another.
const INDEPENDENT: [&str; 3] = ["ReplicaSet", "ReplicationController", "DaemonSet"];
/// Once its clients are terminated the pod is of no use, so a passing failure must not end the matter.
const TRIES: u32 = 3;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

type Pod = Object<Spec, Status>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Eviction {
    namespace: String,
    name: String,
    uid: String,
}

/// Its kind and its UID.
fn controller(pod: &Pod) -> Option<(String, String)> {
    let owners = vcluster::owners(pod).unwrap_or_else(|| pod.owner_references().to_vec());
    owners.into_iter().find(|own| own.controller == Some(true) && own.kind != "Node").map(|own| (own.kind, own.uid))
}

fn gang<'a>(pod: &'a Pod, key: &str) -> Option<&'a String> {
    pod.labels().get(key).or(pod.annotations().get(key))
}

impl Eviction {
    pub fn check(workload: &Workload, across_nodes: bool, config: &Config) -> Result<Eviction, String> {
        let [Some(namespace), Some(name), Some(uid)] =
            [Attribute::Namespace, Attribute::Pod, Attribute::PodUid].map(|own| workload.get(own).map(str::to_owned))
        else {
            return Err("the API server has not named it".to_owned());
        };
        let eviction = Eviction { namespace, name, uid };
        eviction.with_api(config, async |api| {
            let all = within(config.mps.restart_timeout, api.list(&ListParams::default().match_any())).await?;
            eviction.judge(&all.items, across_nodes)?;
            eviction.post(api, true, config).await
        })?;
        Ok(eviction)
    }

    fn judge(&self, all: &[Pod], across_nodes: bool) -> Result<(), String> {
        let pod =
            all.iter().find(|own| own.uid().as_ref() == Some(&self.uid)).ok_or("the API server has no such pod")?;
        let owner = controller(pod).ok_or("it has no controller that would start it again")?;
        let is_peer = |other: &&Pod| {
            (controller(other).as_ref() == Some(&owner) && !INDEPENDENT.contains(&owner.0.as_str()))
                || GANGS.iter().any(|key| gang(pod, key).is_some() && gang(pod, key) == gang(other, key))
        };
        let is_elsewhere = |other: &&Pod| {
            other.spec.node_name.is_some()
                && other.spec.node_name != pod.spec.node_name
                && !other.status.as_ref().is_some_and(|own| ["Succeeded", "Failed"].contains(&own.phase.as_str()))
        };
        match all.iter().filter(is_elsewhere).find(is_peer).filter(|_| !across_nodes) {
            Some(peer) => Err(format!("it spans nodes, with {}", peer.name_any())),
            None => Ok(()),
        }
    }

    pub fn carry_out(&self, config: &Config) -> Result<(), String> {
        self.with_api(config, async |api| {
            let mut tries = 1;
            loop {
                match self.post(api, false, config).await {
                    // It is gone, or its name is its successor's.
                    Err(Failure { status: Some(404 | 409), .. }) => return Ok(()),
                    Err(_) if tries < TRIES => tokio::time::sleep(config.mps.timeout).await,
                    result => return result,
                }
                tries += 1;
            }
        })
    }

    async fn post(&self, api: &Api<Pod>, dry_run: bool, config: &Config) -> Result<(), Failure> {
        let body = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": self.name, "namespace": self.namespace},
            "deleteOptions": {"preconditions": {"uid": self.uid}, "dryRun": Vec::from_iter(dry_run.then_some("All"))},
        });
        let parameters = PostParams { dry_run, ..PostParams::default() };
        let call = api.create_subresource::<_, Value>("eviction", &self.name, &parameters, &body);
        within(config.mps.restart_timeout, call).await.map(drop)
    }

    fn with_api(
        &self,
        config: &Config,
        work: impl AsyncFnOnce(&Api<Pod>) -> Result<(), Failure>,
    ) -> Result<(), String> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|own| own.to_string())?;
        let result = runtime.block_on(async {
            let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Pod"));
            work(&Api::namespaced_with(connect(config.kubernetes.kubeconfig.as_deref()).await?, &self.namespace, &kind))
                .await
        });
        runtime.shutdown_background();
        result.map_err(|Failure { status, cause }| match status {
            Some(403) => format!("{cause}; this takes deploy/kubernetes/rbac-control.yaml"),
            _ => cause,
        })
    }
}
