//! A statement's lines and corrections, which are also their JSON form.

use std::collections::BTreeMap;

use gpuledger_model::config::{BillBy, RateUnit};
use gpuledger_model::time::Month;
use gpuledger_model::usage::record::{Basis, Sharing};
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::exact::{gpu_hours, gpu_seconds};

/// In the order of a tenant's lines.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Reservation,
    /// Only these have GPU-hours.
    #[default]
    Usage,
    Memory,
    Energy,
    /// A share of idle and stranded capacity.
    Idle,
    Credit,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Line {
    pub id: String,
    pub kind: Kind,
    /// On a reservation's line, its pattern.
    pub model: String,
    pub profile: Option<String>,
    /// Unknown for most imported usage.
    pub sharing: Option<Sharing>,
    pub gpu_hours: Decimal,
    pub gpu_seconds: Decimal,
    /// The GPU-hours by how they were obtained.
    pub basis: BTreeMap<Basis, Decimal>,
    /// `None`, like the cost, on an unpriced line.
    pub rate: Option<LineRate>,
    pub cost: Option<Decimal>,
    /// Held time that a reservation covered.
    pub reserved_gpu_hours: Decimal,
    /// Reserved time that is not charged because devices were down.
    pub waived_gpu_hours: Decimal,
    /// Held time whose memory or energy is unknown, and so is not charged.
    pub unknown_gpu_hours: Decimal,
    pub active_gpu_hours: Option<Decimal>,
    pub active_basis: Vec<Basis>,
    /// Held time of which `active_gpu_hours` says nothing.
    pub activity_unknown_gpu_hours: Decimal,
    pub energy_kwh: Option<Decimal>,
    pub energy_basis: Vec<Basis>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LineRate {
    /// Before the discount.
    pub price: Decimal,
    pub unit: RateUnit,
    /// How many of the unit were billed; `None` if that is wholly unknown.
    pub quantity: Option<Decimal>,
    pub discount_percent: Decimal,
    pub bill_by: BillBy,
    pub origin: Origin,
    /// Which `[[rate]]` or `[[reservation]]` it is, from 1.
    pub entry: usize,
    pub from: Option<String>,
    pub until: Option<String>,
}

/// Where a price comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Origin {
    Rate,
    /// A later configuration's, for usage that its closed month had no price for.
    LaterRate,
    Recovery,
    Reservation,
    Burst,
}

/// A change to a month. Its figures are differences.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Correction {
    pub corrects: Corrected,
    pub cause: Cause,
    pub reason: Option<String>,
    pub currency: String,
    #[serde(flatten)]
    pub line: Line,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Corrected {
    pub month: Month,
    /// Late usage of a new sort names the line that it would have been.
    pub line: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    LateUsage,
    /// An import was replaced, or gave way to metered time.
    WithdrawnUsage,
    /// The tenant's usage is the same, but its part of a shared cost is not, or a missing price has come.
    Repriced,
    Reassignment,
    Credit,
    /// It takes corrections out of an earlier currency, or brings them into the statement's.
    Exchange,
}

impl Line {
    /// A sum of money that stands for no usage.
    pub(super) fn of_money(id: String, cost: Decimal) -> Line {
        let none = gpu_hours(0);
        Line {
            id,
            kind: Kind::Credit,
            cost: Some(cost),
            gpu_hours: none,
            gpu_seconds: gpu_seconds(0),
            reserved_gpu_hours: none,
            waived_gpu_hours: none,
            unknown_gpu_hours: none,
            activity_unknown_gpu_hours: none,
            ..Line::default()
        }
    }

    pub fn is_unpriced(&self) -> bool {
        self.kind == Kind::Usage && self.cost.is_none()
    }

    pub fn unpriced_gpu_hours(&self) -> Decimal {
        if self.is_unpriced() { self.gpu_hours - self.reserved_gpu_hours } else { Decimal::new(0, 6) }
    }

    pub fn quantity(&self) -> Option<Decimal> {
        self.rate.as_ref()?.quantity
    }

    /// Adds `times` each figure of `other`, which is this same line at another time.
    pub(super) fn add(&mut self, other: &Line, times: i8) {
        let add = |own: &mut Decimal, other: Decimal| {
            let (sum, places) = (*own + other * Decimal::from(times), own.scale().max(other.scale()));
            *own = if sum.is_zero() { Decimal::ZERO } else { sum };
            own.rescale(places);
        };
        let add_known = |own: &mut Option<Decimal>, other: Option<Decimal>| {
            other.into_iter().for_each(|other| add(own.get_or_insert_default(), other));
        };
        add(&mut self.gpu_hours, other.gpu_hours);
        add(&mut self.gpu_seconds, other.gpu_seconds);
        add(&mut self.reserved_gpu_hours, other.reserved_gpu_hours);
        add(&mut self.waived_gpu_hours, other.waived_gpu_hours);
        add(&mut self.unknown_gpu_hours, other.unknown_gpu_hours);
        add(&mut self.activity_unknown_gpu_hours, other.activity_unknown_gpu_hours);
        match (self.kind, &self.rate) {
            // Without a rate it is free only while a reservation covers all of it, so the later of the two decides.
            (Kind::Usage, None) => self.cost = if times > 0 { other.cost } else { self.cost },
            _ => add_known(&mut self.cost, other.cost),
        }
        add_known(&mut self.active_gpu_hours, other.active_gpu_hours);
        add_known(&mut self.energy_kwh, other.energy_kwh);
        if let Some(rate) = &mut self.rate {
            add_known(&mut rate.quantity, other.quantity());
        }
        other.basis.iter().for_each(|(&basis, &hours)| add(self.basis.entry(basis).or_default(), hours));
        self.basis.retain(|_, hours| !hours.is_zero());
    }
}
