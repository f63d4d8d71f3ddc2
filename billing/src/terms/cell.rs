//! The summed usage that pricing reads.

use gpuledger_model::config::{BillBy, Glob};
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::{Basis, Sharing};
use serde::Deserialize;

/// The sum of all the usage that no price can tell apart, which is one row of `queries/steps/cells.sql`.
///
/// GPU time is in part-milliseconds. `gpuledger price` reads cells as JSON, with these names.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cell {
    /// The start of the period that the usage lies in.
    pub period: Timestamp,
    /// `held`, `unattributed`, `idle`, `stranded`, `down` or `unobserved`.
    pub state: String,
    /// Who pays. Only a cell in the state `held` has a tenant.
    pub tenant: Option<String>,
    pub cluster: String,
    pub model: String,
    /// The MIG profile, which is empty for a whole device.
    pub profile: String,
    /// The weight of the slice, in parts of a device.
    pub slice_parts: i128,
    pub sharing: Option<Sharing>,
    /// Whether `model` is the name of a Slurm GRES type, which is in lower case.
    pub slurm_type: bool,
    /// How the held time was obtained.
    pub basis: Basis,
    pub active_basis: Option<Basis>,
    pub energy_basis: Option<Basis>,
    /// The GPU time in this state, whether or not a tenant held it.
    pub held: i128,
    pub active: Option<i128>,
    /// The larger of held and active time in each quarter of an hour, summed.
    pub larger: i128,
    pub energy_mj: Option<i128>,
    pub memory_kib_ms: Option<i128>,
}

impl Cell {
    /// Returns the time that a rate bills. Unknown activity is billed as held time, since unknown is not zero.
    pub fn billed_time(&self, bill_by: BillBy) -> i128 {
        match bill_by {
            BillBy::Held => self.held,
            BillBy::Active => self.active.unwrap_or(self.held),
            BillBy::Larger => self.larger,
        }
    }

    /// Whether this is working capacity that nobody held. Stranded capacity is priced as idle capacity is.
    pub fn is_idle(&self) -> bool {
        matches!(self.state.as_str(), "idle" | "stranded")
    }

    /// Whether the driver reported the devices as lost.
    pub fn is_down(&self) -> bool {
        self.state == "down"
    }

    pub(crate) fn gpu_kind(&self) -> GpuKind<'_> {
        GpuKind { model: &self.model, cluster: &self.cluster, slurm_type: self.slurm_type }
    }
}

/// The time of one cell in one hour, which is one row of `queries/steps/cell_hours.sql`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HourlyUse {
    /// The number of hours since the start of the month.
    pub hour: i64,
    /// The index of the cell.
    pub cell: usize,
    /// The time in part-milliseconds.
    pub held: i128,
}

/// A kind of GPU, as far as the `model` and `cluster` of a rate or a reservation can tell kinds apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GpuKind<'a> {
    model: &'a str,
    cluster: &'a str,
    slurm_type: bool,
}

impl GpuKind<'_> {
    /// Whether both patterns match. An absent pattern matches everything.
    pub fn matches(self, model: &Option<Glob>, cluster: &Option<Glob>) -> bool {
        let model_matches = model.as_ref().is_none_or(|glob| self.model_matches(glob));
        model_matches && cluster.as_ref().is_none_or(|glob| glob.matches(self.cluster))
    }

    fn model_matches(self, glob: &Glob) -> bool {
        if glob.matches(self.model) {
            return true;
        }
        // Slurm writes "NVIDIA L40S" as "nvidia_l40s".
        self.slurm_type
            && (glob.matches_in_any_case(self.model) || glob.matches_in_any_case(&self.model.replace('_', " ")))
    }
}
