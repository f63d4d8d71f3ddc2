//! The kinds of finding, with the severity and the advice of each.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

/// How serious a finding is, from the least to the most.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
    JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    Low,
    Medium,
    High,
    Critical,
}

/// The kinds of finding that this release raises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, EnumString, IntoStaticStr, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Contention,
    Throttle,
    StarvedInput,
    CoolingFault,
    SharedDevice,
    SharedMigDevice,
    SharedHost,
    SharedFabric,
    GuaranteeBroken,
    SplitFabric,
    SplitNuma,
    UnclaimedUse,
    UnplacedClaim,
    MemoryOverFraction,
    IdleClaim,
    OverQuota,
    OverBudget,
    BudgetThreshold,
    BudgetForecast,
    GrantSpent,
    GrantThreshold,
    OverFairShare,
    DriverDrift,
    FirmwareDrift,
    TopologyDrift,
    RulesDrift,
    NodeSilent,
    NodeMissing,
    GpuSilent,
}

impl Kind {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Returns the severity that a finding of this kind has, unless weak evidence lowers it.
    pub fn max_severity(self) -> Severity {
        match self {
            Kind::SharedDevice => Severity::Critical,
            Kind::Contention
            | Kind::CoolingFault
            | Kind::SharedMigDevice
            | Kind::GuaranteeBroken
            | Kind::UnclaimedUse
            | Kind::UnplacedClaim
            | Kind::OverBudget
            | Kind::GrantSpent
            | Kind::NodeSilent
            | Kind::GpuSilent
            | Kind::NodeMissing => Severity::High,
            Kind::Throttle
            | Kind::StarvedInput
            | Kind::SharedHost
            | Kind::SplitFabric
            | Kind::MemoryOverFraction
            | Kind::OverQuota
            | Kind::BudgetThreshold
            | Kind::GrantThreshold
            | Kind::DriverDrift
            | Kind::TopologyDrift
            | Kind::RulesDrift => Severity::Medium,
            Kind::SharedFabric
            | Kind::SplitNuma
            | Kind::IdleClaim
            | Kind::BudgetForecast
            | Kind::OverFairShare
            | Kind::FirmwareDrift => Severity::Low,
        }
    }

    /// Returns what an operator should do about a finding of this kind.
    pub fn advice(self) -> &'static str {
        match self {
            Kind::Contention => "Move one of the workloads to another GPU.",
            Kind::Throttle => "Run `gpuledger-exporter control` on the node to see its caps or to remove them.",
            Kind::StarvedInput => "Give the workload more CPU or faster storage: its GPU is waiting for its input.",
            Kind::CoolingFault => "Check the node's fans, airflow and inlet temperature.",
            Kind::SharedDevice => {
                "Move one tenant to a GPU of its own: nothing protects these workloads from each other's load or faults."
            }
            Kind::SharedMigDevice => {
                "Give each trust domain its own GPUs: MIG isolates performance, but does not guarantee confidentiality."
            }
            Kind::SharedHost => {
                "Give each trust domain its own nodes or VMs: these tenants share a kernel and a GPU driver."
            }
            Kind::SharedFabric => {
                "Partition the NVLink domain by trust domain, or schedule the tenants on separate ones."
            }
            Kind::GuaranteeBroken => {
                "Schedule the tenant on whole GPUs or MIG instances, or change its guarantee to soft."
            }
            Kind::SplitFabric => {
                "Place the workload in one NVLink domain: traffic between domains goes over PCIe or the network."
            }
            Kind::SplitNuma => {
                "Set the scheduler's topology policy so that it keeps a workload's GPUs on one NUMA node."
            }
            Kind::UnclaimedUse => {
                "Make the workload request the GPU, and deny it access to devices that it was not granted."
            }
            Kind::UnplacedClaim => {
                "Check the scheduler's list of the node's GPUs, and the exporter's /health. \
                 Until the claim is matched to a GPU, only observed use is billed."
            }
            Kind::MemoryOverFraction => {
                "Raise the workload's request, or limit its GPU memory before a neighbour runs out."
            }
            Kind::IdleClaim => "Ask the owner to release the GPU, which is billed for as long as it is held.",
            Kind::OverQuota => "Stop some of the tenant's workloads, or raise its gpu_quota.",
            Kind::OverBudget => "Stop some of the tenant's workloads, or raise its budget.",
            Kind::BudgetThreshold | Kind::BudgetForecast => {
                "Warn the tenant while it can still reduce its usage, or raise its budget."
            }
            Kind::GrantSpent => "Run `gpuledger grants` to see whether another grant has anything left, or add one.",
            Kind::GrantThreshold => "Warn the tenant while it can still reduce its usage, or add a grant.",
            Kind::OverFairShare => {
                "If others are waiting, lower the tenant's priority in the scheduler, or raise its fair_share."
            }
            Kind::DriverDrift => "Install the driver that the other nodes of this kind have.",
            Kind::FirmwareDrift => "Flash the firmware that the other nodes of this kind have.",
            Kind::TopologyDrift => {
                "Look for a lost GPU or link, or a changed setting. If the node is meant to differ, set its node_kind."
            }
            Kind::RulesDrift => "Give the node the current configuration, and send its exporter SIGHUP.",
            Kind::NodeSilent => {
                "Check the node's exporter and its connection to the aggregator. \
                 If the node is gone for good, run `gpuledger nodes retire`."
            }
            Kind::GpuSilent => {
                "Check the GPU and its driver. If it is gone for good, run `gpuledger nodes retire NODE --gpu UUID`."
            }
            Kind::NodeMissing => "Start an exporter on the node, or remove the node from fleet.expected_nodes.",
        }
    }
}
