//! The usage record: what one holder had of one slice, and how each figure was obtained.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{EnumCount, EnumString, IntoStaticStr, VariantArray};

use crate::tenant::Tenant;
use crate::units::Parts;
use crate::workload::Workload;

/// How a figure was obtained.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    EnumString,
    IntoStaticStr,
    JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Basis {
    Measured,
    Sampled,
    Estimated,
    Bridged,
    Reported,
    Imported,
}

/// How a workload shares its device with others.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    EnumString,
    IntoStaticStr,
    JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Sharing {
    Exclusive,
    Mig,
    Mps,
    TimeSlice,
}

/// What can be held: a whole device, or a MIG compute instance.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Slice {
    /// An id such as `gi2/ci0`. It is empty for the whole device.
    pub id: Arc<str>,
    /// The driver's name for the MIG profile. It is empty for the whole device.
    pub profile: Arc<str>,
    pub weight: Parts,
}

impl Slice {
    pub fn whole() -> Self {
        Self { id: Arc::default(), profile: Arc::default(), weight: Parts::DEVICE }
    }
}

/// A workload, and the node's name for its tenant. Without a tenant it is unattributed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub workload: Workload,
    pub tenant: Option<Tenant>,
}

impl Owner {
    /// Returns the owner of GPU use whose process cannot be seen.
    pub fn unknown() -> Self {
        Self { workload: Workload::unknown(), tenant: None }
    }
}

/// Where a share of a device went.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    Workload(Arc<Owner>, Sharing),
    Idle,
    /// Capacity that no MIG instance covers.
    Stranded,
    /// The driver reports the device lost.
    Down,
    /// No exporter was watching the device.
    Unobserved,
}

impl Holder {
    /// Returns the name of the column of the balance that this share counts in.
    pub fn state(&self) -> &'static str {
        match self {
            Holder::Workload(owner, _) if owner.tenant.is_some() => "held",
            Holder::Workload(..) => "unattributed",
            Holder::Idle => "idle",
            Holder::Stranded => "stranded",
            Holder::Down => "down",
            Holder::Unobserved => "unobserved",
        }
    }

    pub fn owner(&self) -> Option<&Arc<Owner>> {
        match self {
            Holder::Workload(owner, _) => Some(owner),
            _ => None,
        }
    }

    pub fn sharing(&self) -> Option<Sharing> {
        match self {
            Holder::Workload(_, sharing) => Some(*sharing),
            _ => None,
        }
    }
}

/// An amount, and how it was obtained.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Figure {
    pub amount: u64,
    pub basis: Basis,
}

/// A figure that a record may lack. Each adds up over time and over holders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumCount, VariantArray)]
pub enum Measure {
    Active,
    SmActive,
    TensorActive,
    DramActive,
    Energy,
    Memory,
}

impl Measure {
    /// The measures that are shares of device time, in parts × milliseconds.
    pub const ACTIVITY: [Measure; 4] = [Self::Active, Self::SmActive, Self::TensorActive, Self::DramActive];

    /// Returns the name of the amount's column, on the wire and in the ledger alike.
    pub fn amount_column(self) -> &'static str {
        match self {
            Measure::Active => "active_part_ms",
            Measure::SmActive => "sm_active_part_ms",
            Measure::TensorActive => "tensor_active_part_ms",
            Measure::DramActive => "dram_active_part_ms",
            Measure::Energy => "energy_mj",
            Measure::Memory => "memory_kib_ms",
        }
    }

    /// Returns the name of the column that has the amount's basis.
    pub fn basis_column(self) -> &'static str {
        match self {
            Measure::Active => "active_basis",
            Measure::SmActive => "sm_active_basis",
            Measure::TensorActive => "tensor_active_basis",
            Measure::DramActive => "dram_active_basis",
            Measure::Energy => "energy_basis",
            Measure::Memory => "memory_basis",
        }
    }
}

/// One figure for each [`Measure`]. Unknown is `None`, never zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures([Option<Figure>; Measure::COUNT]);

impl Figures {
    pub fn bases(&self) -> [Option<Basis>; Measure::COUNT] {
        self.0.map(|figure| figure.map(|figure| figure.basis))
    }

    pub fn amount(&self, measure: Measure) -> Option<u64> {
        self[measure].map(|figure| figure.amount)
    }
}

impl Index<Measure> for Figures {
    type Output = Option<Figure>;

    fn index(&self, measure: Measure) -> &Option<Figure> {
        &self.0[measure as usize]
    }
}

impl IndexMut<Measure> for Figures {
    fn index_mut(&mut self, measure: Measure) -> &mut Option<Figure> {
        &mut self.0[measure as usize]
    }
}

/// One holder's use of one slice during a [`Span`](crate::usage::span::Span).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub holder: Holder,
    pub slice: Slice,
    /// The held time, in parts × milliseconds.
    pub held: Figure,
    pub figures: Figures,
    pub memory_peak_bytes: Option<u64>,
}

impl Record {
    /// A record of held time, with every other figure unknown.
    pub fn new(holder: Holder, slice: Slice, held: Figure) -> Self {
        Self { holder, slice, held, figures: Figures::default(), memory_peak_bytes: None }
    }

    /// Whether the two can be added without mixing holders, bases, or the known with the unknown.
    pub(crate) fn same_series(&self, other: &Record) -> bool {
        self.held.basis == other.held.basis
            && self.holder == other.holder
            && self.slice == other.slice
            && self.figures.bases() == other.figures.bases()
    }

    /// Adds a record of the [same series](Record::same_series) to this one.
    pub(crate) fn add(&mut self, other: &Record) {
        self.held.amount += other.held.amount;
        for (figure, other) in self.figures.0.iter_mut().flatten().zip(other.figures.0.iter().flatten()) {
            figure.amount += other.amount;
        }
        self.memory_peak_bytes = self.memory_peak_bytes.max(other.memory_peak_bytes);
    }
}
