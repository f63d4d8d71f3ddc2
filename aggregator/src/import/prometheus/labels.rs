//! What a series' labels say, in any of dcgm-exporter's dialects and however Prometheus renamed them.

use std::collections::BTreeMap;

use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use super::OwnPods;

pub(super) struct Labels<'a>(pub &'a BTreeMap<String, String>);

/// A pod on a GPU or on one of its instances.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Holding {
    pub instance: String,
    pub profile: String,
    pub workload: Workload,
    /// It has one of several replicas.
    pub replica: bool,
    pub node: String,
    pub cluster: String,
    pub model: String,
}

impl<'a> Labels<'a> {
    fn first(&self, names: &[&str]) -> Option<&'a str> {
        names.iter().find_map(|name| self.0.get(*name).filter(|own| !own.is_empty())).map(String::as_str)
    }

    pub fn gpu_uuid(&self) -> Option<&'a str> {
        self.first(&["UUID", "uuid"])
    }

    pub fn is_instance(&self) -> bool {
        self.first(&["GPU_I_ID"]).is_some()
    }

    pub fn has_slurm_job(&self) -> bool {
        self.first(&["hpc_job"]).is_some()
    }

    /// `None` for a GPU that no pod holds. Prometheus gives that the `pod` of the exporter itself.
    pub fn holding(&self, own_pods: &OwnPods) -> Option<Holding> {
        let (names, pod) = [
            [["exported_namespace", "namespace"], ["exported_pod"; 2], ["exported_container", "container"]],
            [["pod_namespace"; 2], ["pod_name"; 2], ["container_name"; 2]],
            [["namespace"; 2], ["pod"; 2], ["container"; 2]],
        ]
        .into_iter()
        .find_map(|names| Some((names, self.first(&names[1])?)))?;
        let target = || (self.first(&["instance"]).unwrap_or_default().to_owned(), pod.to_owned());
        if names[1][0] == "pod" && (pod.contains("dcgm-exporter") || own_pods.contains(&target())) {
            return None;
        }
        // A label is renamed only where the target has one of its name.
        let namespace =
            self.first(if names[1][0] == "pod" { &["exported_namespace", "namespace"] } else { &names[0] })?;
        let container = self.first(&names[2]);
        let id = [Some(namespace), Some(pod), container].into_iter().flatten().collect::<Vec<_>>().join("/");
        let workload = Workload::new(WorkloadKind::Pod, id)
            .with(Attribute::Namespace, namespace)
            .with(Attribute::ImportedTenant, namespace)
            .with(Attribute::Pod, pod)
            .with_known(Attribute::Container, container)
            .with_known(Attribute::PodUid, self.first(&["pod_uid"]));
        let text = |names: &[&str]| self.first(names).unwrap_or_default().to_owned();
        Some(Holding {
            instance: text(&["GPU_I_ID"]),
            profile: text(&["GPU_I_PROFILE"]),
            workload,
            replica: self.first(&["vgpu"]).is_some(),
            node: text(&["Hostname", "exported_hostname", "hostname", "node", "kubernetes_node"]),
            cluster: text(&["cluster"]),
            model: self.first(&["modelName"]).unwrap_or("gpu").to_owned(),
        })
    }
}
