//! Interprets the labels of a series, in the dialect of any release of dcgm-exporter and however Prometheus renamed
//! them.

use std::collections::BTreeMap;

use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use super::pages::Targets;
use super::scrape::{GpuFacts, Holding};

/// The names that scrape configurations give to the node of a target.
const NODE_LABELS: [&str; 6] =
    ["node", "kubernetes_node", "node_name", "nodename", "k8s_node_name", "kubernetes_io_hostname"];
/// Docker names a container's host by this many digits of its id.
const CONTAINER_ID_DIGITS: usize = 12;

/// The labels of one series, with the scrape targets of its page.
pub(super) struct Labels<'a> {
    pub all: &'a BTreeMap<String, String>,
    pub targets: &'a Targets,
}

/// Who holds the GPU, according to a series.
pub(super) enum Owner {
    Pod(Holding),
    PodWithoutNamespace,
    SlurmJob,
    Nobody,
}

/// A label's value, and how many times `exported_` has been put before its name.
#[derive(Clone, Copy)]
struct NestedLabel<'a> {
    depth: usize,
    value: &'a str,
}

impl<'a> Labels<'a> {
    /// Returns the value of the first of these labels that is not empty.
    fn first(&self, names: &[&str]) -> Option<&'a str> {
        names.iter().find_map(|name| self.all.get(*name).filter(|value| !value.is_empty())).map(String::as_str)
    }

    /// Finds the label that was set closest to the exporter. Prometheus puts `exported_` before a label each time that
    /// the target has one of the same name.
    fn innermost(&self, name: &str) -> Option<NestedLabel<'a>> {
        (0..3).rev().find_map(|depth| {
            let value = self.first(&[&("exported_".repeat(depth) + name)])?;
            Some(NestedLabel { depth, value })
        })
    }

    fn innermost_value(&self, name: &str) -> Option<&'a str> {
        self.innermost(name).map(|label| label.value)
    }

    /// Returns whether the series came through federation or a collector, whose own labels then have the plain names.
    fn is_relayed(&self) -> bool {
        self.first(&["exported_job", "exported_instance"]).is_some()
    }

    /// Returns the GPU's UUID. A relabelling rule may have moved it to another label, such as `gpu_uuid` or `board_id`.
    pub fn gpu_uuid(&self) -> Option<&'a str> {
        let is_uuid =
            |(name, value): &(&String, &String)| value.starts_with("GPU-") && name.to_ascii_lowercase().ends_with("id");
        self.first(&["UUID", "uuid"]).or_else(|| self.all.iter().find(is_uuid).map(|(_, value)| value.as_str()))
    }

    /// Returns the GPU's number on its node.
    pub fn gpu_index(&self) -> Option<&'a str> {
        self.innermost_value("gpu").or_else(|| self.innermost_value("device")?.strip_prefix("nvidia"))
    }

    /// Returns whether the series is about a MIG instance.
    pub fn is_instance(&self) -> bool {
        self.first(&["GPU_I_ID"]).is_some()
    }

    /// Returns whether the series measures activity. The other series measure memory.
    pub fn is_activity(&self) -> bool {
        self.first(&["__name__"]).is_some_and(|name| !name.to_ascii_lowercase().contains("fb_used"))
    }

    fn hostname(&self) -> Option<&'a str> {
        self.innermost_value("Hostname")
            .or_else(|| self.innermost_value("hostname"))
            .filter(|name| !name.starts_with("localhost"))
    }

    /// Returns whether `hostname` is really the name of the exporter's pod or container. dcgm-exporter reports that as
    /// its host's name unless it is given `NODE_NAME`.
    fn is_exporter_hostname(&self, hostname: &str) -> bool {
        let mut pod_labels = self.all.iter().filter(|(name, _)| name.ends_with("pod") || name.ends_with("pod_name"));
        let target_pods = self.first(&["instance"]).and_then(|instance| self.targets.get(instance));
        let is_container_id =
            hostname.len() == CONTAINER_ID_DIGITS && hostname.bytes().all(|byte| byte.is_ascii_hexdigit());
        hostname.contains("dcgm-exporter")
            || pod_labels.any(|(_, pod)| pod == hostname)
            || target_pods.is_some_and(|pods| pods.contains(hostname))
            || is_container_id
    }

    fn node(&self) -> Option<&'a str> {
        let hostname = self.hostname().filter(|name| !self.is_exporter_hostname(name));
        match NODE_LABELS.iter().find_map(|name| self.innermost(name)) {
            // The plain label of a relayed series may name the relay's node.
            Some(NestedLabel { depth: 0, value }) if self.is_relayed() => hostname.or(Some(value)),
            Some(label) => Some(label.value),
            None => hostname,
        }
    }

    /// Returns every name that tells the GPU's machine from others, starting with the most stable.
    pub fn machine_names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        [self.node(), self.hostname(), self.innermost_value("instance")].into_iter().flatten()
    }

    pub fn cluster(&self) -> &'a str {
        self.first(&["cluster"]).unwrap_or_default()
    }

    pub fn gpu_facts(&self) -> GpuFacts {
        GpuFacts {
            node: self.node().unwrap_or_default().to_owned(),
            cluster: self.cluster().to_owned(),
            model: self.first(&["modelName"]).unwrap_or_default().to_owned(),
        }
    }

    /// Returns whether the label names the exporter's own pod, which Prometheus attaches to a GPU that no pod holds.
    /// The pod's name decides only if `up` cannot, as behind federation.
    fn is_exporter_pod(&self, NestedLabel { depth, value: pod }: NestedLabel) -> bool {
        match self.targets.get(self.first(&["instance"]).unwrap_or_default()) {
            Some(pods) if depth == 0 => pods.contains(pod),
            _ => pod.contains("dcgm-exporter") && (depth == 0 || self.is_relayed()),
        }
    }

    pub fn owner(&self) -> Owner {
        let tenant_pod =
            |name| self.innermost(name).filter(|label| !self.is_exporter_pod(*label)).map(|label| label.value);
        if let Some(namespace) = self.innermost_value("pod_namespace")
            && let Some(pod) = tenant_pod("pod_name")
        {
            return Owner::Pod(self.holding(namespace, pod, self.innermost_value("container_name")));
        }
        match (self.innermost_value("namespace"), tenant_pod("pod")) {
            (Some(namespace), Some(pod)) => Owner::Pod(self.holding(namespace, pod, self.innermost_value("container"))),
            (None, Some(_)) => Owner::PodWithoutNamespace,
            (_, None) if self.innermost_value("hpc_job").is_some() => Owner::SlurmJob,
            (_, None) => Owner::Nobody,
        }
    }

    fn holding(&self, namespace: &str, pod: &str, container: Option<&str>) -> Holding {
        let id = match container {
            Some(container) => format!("{namespace}/{pod}/{container}"),
            None => format!("{namespace}/{pod}"),
        };
        let workload = Workload::new(WorkloadKind::Pod, id)
            .with(Attribute::Namespace, namespace)
            .with(Attribute::ImportedTenant, namespace)
            .with(Attribute::Pod, pod)
            .with_known(Attribute::Container, container)
            .with_known(Attribute::PodUid, self.first(&["pod_uid"]));
        let text = |name| self.first(&[name]).unwrap_or_default().to_owned();
        Holding {
            instance: text("GPU_I_ID"),
            profile: text("GPU_I_PROFILE"),
            workload,
            replica: text("vgpu"),
            gpu: self.gpu_facts(),
        }
    }
}
