//! The statement, which is also its JSON form. Decimals are strings there, and unknown is null.

use std::collections::BTreeMap;

use gpuledger_model::config::RateUnit;
use gpuledger_model::record::{Basis, Sharing};
use gpuledger_model::time::Month;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

/// The columns of the balance, which add up to the capacity.
pub const STATES: [&str; 6] = ["held", "unattributed", "idle", "stranded", "down", "unobserved"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub month: Month,
    pub status: String,
    pub currency: String,
    pub timezone: String,
    /// Some of the figures come from the simulator.
    pub simulated: bool,
    /// The sum of the priced lines.
    pub total: Decimal,
    pub gpu_hours: Decimal,
    pub gpu_seconds: Decimal,
    pub unpriced_gpu_hours: Decimal,
    pub imported_gpu_hours: Decimal,
    pub tenants: Vec<TenantTotal>,
    pub fleet: Fleet,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TenantTotal {
    pub tenant: String,
    pub parent: Option<String>,
    pub cost_centre: Option<String>,
    pub gpu_hours: Decimal,
    pub gpu_seconds: Decimal,
    /// The sum of its priced lines; `None` if it has none.
    pub cost: Option<Decimal>,
    pub unpriced_gpu_hours: Decimal,
    pub lines: Vec<Line>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub model: String,
    pub profile: Option<String>,
    /// Unknown for imported usage.
    pub sharing: Option<Sharing>,
    pub gpu_hours: Decimal,
    /// The GPU-hours by how they were obtained.
    pub basis: BTreeMap<Basis, Decimal>,
    /// `None`, like the cost, on an unpriced line.
    pub rate: Option<LineRate>,
    pub cost: Option<Decimal>,
    pub active_gpu_hours: Option<Decimal>,
    pub active_basis: Vec<Basis>,
    /// Held time of which `active_gpu_hours` says nothing.
    pub activity_unknown_gpu_hours: Decimal,
    pub energy_kwh: Option<Decimal>,
    pub energy_basis: Vec<Basis>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LineRate {
    pub price: Decimal,
    pub unit: RateUnit,
    /// How many of the unit were billed.
    pub quantity: Decimal,
    pub from: Option<String>,
    pub until: Option<String>,
}

/// The metered devices. Imported usage stands outside it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fleet {
    #[serde(flatten)]
    pub all: Balance,
    pub models: Vec<ModelBalance>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelBalance {
    pub model: String,
    #[serde(flatten)]
    pub balance: Balance,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Balance {
    pub gpus: u64,
    pub capacity_gpu_hours: Decimal,
    pub held_gpu_hours: Decimal,
    pub unattributed_gpu_hours: Decimal,
    pub idle_gpu_hours: Decimal,
    pub stranded_gpu_hours: Decimal,
    pub down_gpu_hours: Decimal,
    pub unobserved_gpu_hours: Decimal,
    /// What the boards used, over as much of the time as that is known.
    pub energy_kwh: Option<Decimal>,
}

impl Balance {
    /// In the order of [`STATES`].
    pub fn gpu_hours(&self) -> [Decimal; STATES.len()] {
        [
            self.held_gpu_hours,
            self.unattributed_gpu_hours,
            self.idle_gpu_hours,
            self.stranded_gpu_hours,
            self.down_gpu_hours,
            self.unobserved_gpu_hours,
        ]
    }
}
