//! What a node reports about itself beside its usage: its devices, who holds them now, and its findings.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::finding::Finding;
use crate::ids::GpuUuid;
use crate::time::Timestamp;
use crate::units::Parts;
use crate::usage::goodput::{GoodputEntries, GoodputEntry};
use crate::usage::record::Owner;

/// A report keeps at most this many ended findings, and drops the oldest.
pub const MAX_ENDED_FINDINGS: usize = 1_000;

/// The state of a node at the time of one flush.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    pub at: Timestamp,
    pub exporter_version: String,
    /// The operator's name for nodes that should be alike.
    pub node_kind: Option<String>,
    pub rules_digest: String,
    /// After this long, the next report is overdue.
    pub overdue_after_ms: u32,
    /// What keeps the exporter from seeing all that it should, in words.
    pub problems: Vec<String>,
    pub devices: Vec<DeviceReport>,
    pub holdings: Vec<Holding>,
    /// The open findings, and those that ended since the last report.
    pub findings: Vec<Finding>,
    /// What has been tallied since the last report.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub goodput: Vec<GoodputEntry>,
    /// What its control loop does now: `enforce`, `dry-run`, `paused`, `switched-off` or `off`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control: Option<String>,
}

impl NodeReport {
    /// Takes over the ended findings and the goodput of an `earlier` report, so that this one can replace both.
    pub fn absorb(&mut self, earlier: NodeReport) {
        let mut ended: Vec<Finding> = earlier.findings.into_iter().filter(|finding| finding.end.is_some()).collect();
        let room = MAX_ENDED_FINDINGS.saturating_sub(self.findings.len());
        self.findings.splice(..0, ended.split_off(ended.len().saturating_sub(room)));
        let mut goodput = GoodputEntries::default();
        goodput.extend(earlier.goodput.into_iter().chain(self.goodput.drain(..)));
        self.goodput = goodput.take();
    }
}

/// One GPU of a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DeviceReport {
    pub uuid: GpuUuid,
    pub model: String,
    pub mig: bool,
    pub lost: bool,
    /// The NVLink domain. The name of one that does not reach beyond the node begins with `local:`.
    pub fabric_domain: Option<String>,
    #[serde(flatten)]
    pub facts: DeviceFacts,
}

/// The prefix of the name of an NVLink domain that does not reach beyond its node.
pub const LOCAL_FABRIC: &str = "local:";
/// The [`DeviceFacts::virtualization`] of a GPU that the host has given over to VMs.
pub const VFIO: &str = "vfio";

/// The facts about a device that seldom change. A fact that is unknown is absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DeviceFacts {
    /// The address as sysfs writes it, such as `0000:3b:00.0`.
    pub pci_address: Option<String>,
    pub numa_node: Option<u32>,
    pub virtualization: Option<String>,
    pub confidential_compute: Option<String>,
    pub driver_version: Option<String>,
    /// The version of the VBIOS.
    pub firmware_version: Option<String>,
    pub gsp_firmware_version: Option<String>,
    /// NVML's index, which only dcgm-exporter's job mapping and Slurm name devices by.
    #[serde(skip)]
    pub index: Option<u32>,
    /// The N of `/dev/nvidiaN`.
    #[serde(skip)]
    pub minor: Option<u32>,
    #[serde(skip)]
    pub iommu_group: Option<u32>,
    /// The cluster's UUID and the clique, where the fabric can reach beyond the node.
    #[serde(skip)]
    pub fabric: Option<String>,
    /// The PCI addresses at the far ends of its active NVLinks.
    #[serde(skip)]
    pub link_peers: BTreeSet<String>,
}

impl DeviceFacts {
    pub fn is_passed_through(&self) -> bool {
        self.virtualization.as_deref() == Some(VFIO)
    }
}

/// What one workload holds on the node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    pub owner: Owner,
    pub gpus: Vec<(GpuUuid, Parts)>,
}
