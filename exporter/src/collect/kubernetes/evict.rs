//! Restarts a pod by evicting it. The API server then respects its disruption budget, and its controller replaces it.

use gpuledger_model::config::Config;
use gpuledger_model::workload::{Attribute, Workload};
use gpuledger_service::kubernetes::{KubernetesError, connect, with_timeout};
use kube::api::{ApiResource, GroupVersionKind, ListParams, PostParams};
use kube::core::Object;
use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::addons::vcluster;

/// Labels and annotations whose value names a group of pods that work as one.
const GANG_KEYS: [&str; 8] = [
    "pod-group-name",
    "scheduling.k8s.io/group-name",
    "scheduling.x-k8s.io/pod-group",
    "kueue.x-k8s.io/pod-group-name",
    "jobset.sigs.k8s.io/jobset-name",
    "leaderworkerset.sigs.k8s.io/group-key",
    "training.kubeflow.org/job-name",
    "ray.io/cluster",
];
/// The kinds of controller whose pods are replicas, none of which needs another.
const REPLICA_CONTROLLERS: [&str; 3] = ["ReplicaSet", "ReplicationController", "DaemonSet"];
/// Once its MPS clients are terminated the pod is of no use, so the eviction is retried after a transient failure.
const MAX_ATTEMPTS: u32 = 3;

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

/// A pod that [`Eviction::check`] has found safe to evict.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Eviction {
    namespace: String,
    name: String,
    uid: String,
}

/// The object that would replace a pod.
#[derive(PartialEq)]
struct Controller {
    kind: String,
    uid: String,
}

fn controller(pod: &Pod) -> Option<Controller> {
    let owners = vcluster::owners(pod).unwrap_or_else(|| pod.owner_references().to_vec());
    let owner = owners.into_iter().find(|owner| owner.controller == Some(true) && owner.kind != "Node")?;
    Some(Controller { kind: owner.kind, uid: owner.uid })
}

fn gang_name<'a>(pod: &'a Pod, key: &str) -> Option<&'a String> {
    pod.labels().get(key).or(pod.annotations().get(key))
}

fn is_finished(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|status| matches!(status.phase.as_str(), "Succeeded" | "Failed"))
}

impl Eviction {
    /// Checks that the workload's pod would be started again, and tries its eviction as a dry run. A pod that works
    /// with pods on other nodes is refused unless `across_nodes` is set. The error says why the pod cannot be evicted.
    pub fn check(workload: &Workload, across_nodes: bool, config: &Config) -> Result<Eviction, String> {
        let required = |attribute| workload.get(attribute).map(str::to_owned).ok_or("the API server has not named it");
        let eviction = Eviction {
            namespace: required(Attribute::Namespace)?,
            name: required(Attribute::Pod)?,
            uid: required(Attribute::PodUid)?,
        };
        eviction.with_api(config, async |api| {
            let pods = with_timeout(config.mps.restart_timeout, api.list(&ListParams::default().match_any())).await?;
            eviction.check_restartable(&pods.items, across_nodes)?;
            eviction.post(api, true, config).await
        })?;
        Ok(eviction)
    }

    /// Checks the pod's controller and peers. `pods` are all those of its namespace.
    fn check_restartable(&self, pods: &[Pod], across_nodes: bool) -> Result<(), String> {
        let pod =
            pods.iter().find(|pod| pod.uid().as_ref() == Some(&self.uid)).ok_or("the API server has no such pod")?;
        let owner = controller(pod).ok_or("it has no controller that would start it again")?;
        if across_nodes {
            return Ok(());
        }

        let is_replica = REPLICA_CONTROLLERS.contains(&owner.kind.as_str());
        let is_peer = |other: &&Pod| {
            let shares_gang = |key: &&str| gang_name(pod, key).is_some_and(|gang| gang_name(other, key) == Some(gang));
            (!is_replica && controller(other).as_ref() == Some(&owner)) || GANG_KEYS.iter().any(shares_gang)
        };
        let runs_elsewhere = |other: &&Pod| {
            other.spec.node_name.is_some() && other.spec.node_name != pod.spec.node_name && !is_finished(other)
        };
        match pods.iter().filter(runs_elsewhere).find(is_peer) {
            Some(peer) => Err(format!("it spans nodes, with {}", peer.name_any())),
            None => Ok(()),
        }
    }

    /// Evicts the pod. A pod that is already gone counts as evicted.
    pub fn carry_out(&self, config: &Config) -> Result<(), String> {
        self.with_api(config, async |api| {
            let mut attempts = 1;
            loop {
                match self.post(api, false, config).await {
                    // The pod is gone, or its successor has taken its name.
                    Err(KubernetesError { status: Some(404 | 409), .. }) => return Ok(()),
                    Err(_) if attempts < MAX_ATTEMPTS => tokio::time::sleep(config.mps.timeout).await,
                    result => return result,
                }
                attempts += 1;
            }
        })
    }

    async fn post(&self, api: &Api<Pod>, dry_run: bool, config: &Config) -> Result<(), KubernetesError> {
        let dry_run_stages: &[&str] = if dry_run { &["All"] } else { &[] };
        let body = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": self.name, "namespace": self.namespace},
            "deleteOptions": {"preconditions": {"uid": self.uid}, "dryRun": dry_run_stages},
        });
        let parameters = PostParams { dry_run, ..PostParams::default() };
        let call = api.create_subresource::<_, Value>("eviction", &self.name, &parameters, &body);
        with_timeout(config.mps.restart_timeout, call).await.map(drop)
    }

    /// Connects to the API server and runs `work` on the pods of the namespace. It blocks until `work` is done.
    fn with_api(
        &self,
        config: &Config,
        work: impl AsyncFnOnce(&Api<Pod>) -> Result<(), KubernetesError>,
    ) -> Result<(), String> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|error| error.to_string())?;
        let result = runtime.block_on(async {
            let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Pod"));
            let client = connect(config.kubernetes.kubeconfig.as_deref()).await?;
            work(&Api::namespaced_with(client, &self.namespace, &kind)).await
        });
        runtime.shutdown_background();
        result.map_err(|KubernetesError { status, cause }| match status {
            Some(403) => format!("{cause}; this needs the permissions in deploy/kubernetes/rbac-control.yaml"),
            _ => cause,
        })
    }
}
