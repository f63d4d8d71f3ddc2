//! The tables that say where the exporter learns who holds a GPU.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::GresTypes;
use crate::values::{Expression, Glob};

/// Whether the exporter reads claims from Kubernetes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KubernetesMode {
    /// It does if the kubelet's folder exists.
    #[default]
    Auto,
    On,
    Off,
}

/// The settings of the `[kubernetes]` table.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kubernetes {
    pub mode: KubernetesMode,
    pub pod_resources_socket: PathBuf,
    /// Without a kubeconfig, the exporter uses its pod's service account.
    pub kubeconfig: Option<PathBuf>,
    /// The names of the folders in here give a pod's name for its UID when the API server cannot.
    pub pod_log_dir: PathBuf,
    /// The namespaces in which KAI and Run:ai keep the pods that hold GPUs for fractional claims.
    pub reservation_namespaces: Vec<String>,
    /// The namespaces whose pods are believed when they say that they belong to a virtual cluster.
    pub vcluster_namespaces: Vec<Glob>,
}

impl Default for Kubernetes {
    fn default() -> Self {
        Self {
            mode: KubernetesMode::Auto,
            pod_resources_socket: "/var/lib/kubelet/pod-resources/kubelet.sock".into(),
            kubeconfig: None,
            pod_log_dir: "/var/log/pods".into(),
            reservation_namespaces: vec!["kai-resource-reservation".into(), "runai-reservation".into()],
            vcluster_namespaces: "*".parse().into_iter().collect(),
        }
    }
}

/// The settings of the `[slurm]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Slurm {
    /// Where the prolog leaves its records.
    pub job_dir: PathBuf,
    /// dcgm-exporter's folder, with a file of job ids for each GPU.
    pub job_mapping_dir: Option<PathBuf>,
    /// The `squeue` program, or an empty path to never run it. `scontrol` is taken from the same folder.
    pub squeue: PathBuf,
    pub gpu_numbering: GpuNumbering,
    /// What an import of `sacct`'s output needs to know about each type of GPU.
    pub gres: GresTypes,
}

impl Slurm {
    pub const DEFAULT_JOB_DIR: &str = "/run/gpuledger/slurm";
}

impl Default for Slurm {
    fn default() -> Self {
        Self {
            job_dir: Self::DEFAULT_JOB_DIR.into(),
            job_mapping_dir: None,
            squeue: "squeue".into(),
            gpu_numbering: GpuNumbering::Nvml,
            gres: GresTypes::default(),
        }
    }
}

/// The order of the GPUs in `gres.conf`. It is used for a job when Slurm's own configuration cannot be found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuNumbering {
    /// As with `AutoDetect=nvml`.
    Nvml,
    /// As with `File=/dev/nvidia[0-7]`.
    Minor,
}

/// The settings of the `[containers]` table: where Docker and Podman keep their state.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Containers {
    pub docker_dir: PathBuf,
    pub podman_dir: PathBuf,
}

impl Default for Containers {
    fn default() -> Self {
        Self { docker_dir: "/var/lib/docker".into(), podman_dir: "/var/lib/containers/storage".into() }
    }
}

/// The settings of the `[passthrough]` table, for GPUs that are handed to virtual machines.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Passthrough {
    /// The Kubernetes resources whose numeric device ids are IOMMU groups.
    pub resources: Vec<Glob>,
    /// Model names by PCI device id, such as `2330`.
    pub models: BTreeMap<String, String>,
}

impl Default for Passthrough {
    fn default() -> Self {
        let resources = ["nvidia.com/pgpu", "nvidia.com/[A-Z]*"].into_iter().flat_map(str::parse).collect();
        Self { resources, models: BTreeMap::new() }
    }
}

/// The settings of the `[metadata]` table: the labels and annotations to keep, besides those that tenant rules name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Metadata {
    pub labels: Vec<Glob>,
    /// Further labels to keep, which come from the flags that the exporter shares with dcgm-exporter.
    #[serde(skip)]
    pub label_expressions: Vec<Expression>,
    pub annotations: Vec<Glob>,
    pub namespace_labels: Vec<Glob>,
}
