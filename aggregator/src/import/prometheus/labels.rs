//! What a series' labels say, in any of dcgm-exporter's dialects and however Prometheus renamed them.

use std::collections::BTreeMap;

use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use super::Targets;

pub(super) struct Labels<'a>(pub &'a BTreeMap<String, String>);

/// A pod on a GPU or on one of its instances.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Holding {
    pub instance: String,
    pub profile: String,
    pub workload: Workload,
    /// Which of a shared slice's it has.
    pub replica: String,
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

    /// Prometheus puts `exported_` before a label each time that the target has one of that name.
    fn innermost(&self, name: &str) -> Option<(usize, &'a str)> {
        (0..3).rev().find_map(|depth| Some((depth, self.first(&[&("exported_".repeat(depth) + name)])?)))
    }

    /// Whether `pod` is the exporter's own, which Prometheus gives to a GPU that no pod holds. Only where `up`
    /// cannot say, as behind federation, does its name decide.
    fn is_own(&self, depth: usize, pod: &str, targets: &Targets) -> bool {
        match targets.get(self.first(&["instance"]).unwrap_or_default()) {
            Some(own) if depth == 0 => own.contains(pod),
            _ => {
                pod.contains("dcgm-exporter")
                    && (depth == 0 || self.first(&["exported_job", "exported_instance"]).is_some())
            }
        }
    }

    /// `None` for a GPU that no pod holds.
    pub fn holding(&self, targets: &Targets) -> Option<Holding> {
        let inner = |name| self.innermost(name).map(|own| own.1);
        let (namespace, pod, container) = match (inner("pod_namespace").zip(inner("pod_name")), self.innermost("pod")) {
            (Some((namespace, pod)), _) if !self.is_own(self.innermost("pod_name")?.0, pod, targets) => {
                (namespace, pod, inner("container_name"))
            }
            (_, Some((depth, pod))) if !self.is_own(depth, pod, targets) => {
                (inner("namespace")?, pod, inner("container"))
            }
            _ => return None,
        };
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
            replica: text(&["vgpu"]),
            node: text(&["Hostname", "exported_hostname", "hostname", "node", "kubernetes_node"]),
            cluster: text(&["cluster"]),
            model: self.first(&["modelName"]).unwrap_or("gpu").to_owned(),
        })
    }
}
