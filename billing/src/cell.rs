//! What pricing reads.

use gpuledger_model::config::BillBy;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::{Basis, Sharing};

/// All the usage that no price can tell apart: a row of `queries/steps/cells.sql`. Time is in part-milliseconds.
pub struct Cell {
    pub period: Timestamp,
    pub state: String,
    pub tenant: Option<String>,
    pub cluster: String,
    pub model: String,
    pub profile: String,
    pub slice_parts: i128,
    pub sharing: Option<Sharing>,
    /// The model is the name of a Slurm GRES type, which is in lower case.
    pub slurm_type: bool,
    pub basis: Basis,
    pub active_basis: Option<Basis>,
    pub energy_basis: Option<Basis>,
    pub held: i128,
    pub active: Option<i128>,
    pub larger: i128,
    pub energy_mj: Option<i128>,
    pub memory_kib_ms: Option<i128>,
}

impl Cell {
    /// Where activity is unknown it is held time, since unknown is not zero.
    pub fn time(&self, bill_by: BillBy) -> i128 {
        match bill_by {
            BillBy::Held => self.held,
            BillBy::Active => self.active.unwrap_or(self.held),
            BillBy::Larger => self.larger,
        }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.state.as_str(), "idle" | "stranded")
    }

    pub fn is_down(&self) -> bool {
        self.state == "down"
    }
}

/// A row of `queries/steps/cell_hours.sql`.
pub struct HourlyUse {
    /// From the month's start.
    pub hour: i64,
    pub cell: usize,
    pub held: i128,
}
