//! A statement's lines and corrections.

use std::collections::BTreeMap;

use gpuledger_model::config::{BillBy, RateUnit};
use gpuledger_model::ids::Digest;
use gpuledger_model::time::Month;
use gpuledger_model::usage::record::{Basis, Sharing};
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::Payer;
use crate::exact::{gpu_hours, gpu_seconds, with_places};

/// What a line charges for. A tenant's lines are listed in this order.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    /// A reservation's fee.
    Reservation,
    /// GPU time. Only these lines have GPU-hours.
    #[default]
    Usage,
    Memory,
    Energy,
    /// A share of the cost of idle and stranded capacity.
    Idle,
    /// A sum of money that stands for no usage.
    Credit,
    /// Cost of a closed month that leaves a cost centre, or comes to one.
    CostMove,
}

impl Kind {
    /// Whether such a line is only a sum of money, with no product, quantity or price.
    pub fn is_money(self) -> bool {
        matches!(self, Kind::Credit | Kind::CostMove)
    }
}

/// One charge to one tenant in one month.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Line {
    pub id: String,
    pub kind: Kind,
    /// The GPU model. A reservation's line has the reservation's pattern here.
    pub model: String,
    pub profile: Option<String>,
    /// How the GPU was shared. It is unknown for most imported usage.
    pub sharing: Option<Sharing>,
    pub gpu_hours: Decimal,
    pub gpu_seconds: Decimal,
    /// The GPU-hours by how they were obtained.
    pub basis: BTreeMap<Basis, Decimal>,
    /// The price. Like the cost, it is null on an unpriced line.
    pub rate: Option<LineRate>,
    pub cost: Option<Decimal>,
    /// The held time that a reservation covered.
    pub reserved_gpu_hours: Decimal,
    /// The reserved time that is not charged because devices were down.
    pub waived_gpu_hours: Decimal,
    /// The held time whose memory or energy is unknown, and so is not charged.
    pub unknown_gpu_hours: Decimal,
    pub active_gpu_hours: Option<Decimal>,
    pub active_basis: Vec<Basis>,
    /// The held time whose activity is unknown, and so is not in `active_gpu_hours`.
    pub activity_unknown_gpu_hours: Decimal,
    pub energy_kwh: Option<Decimal>,
    pub energy_basis: Vec<Basis>,
    /// Who pays the line. The key is left out if the tenant's `ancestors` and `cost_centre` say so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payer: Option<Payer>,
}

/// The price that a line was charged at.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LineRate {
    /// The price of one unit, before the discount.
    pub price: Decimal,
    pub unit: RateUnit,
    /// The number of units that were billed. It is null if that is wholly unknown.
    pub quantity: Option<Decimal>,
    pub discount_percent: Decimal,
    pub bill_by: BillBy,
    pub origin: Origin,
    /// The number of the `[[rate]]` or `[[reservation]]` in the configuration, counted from 1.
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
    /// A rate of a later configuration, for usage that had no price when its month was closed.
    LaterRate,
    /// A pool, whose price is derived from its cost.
    Recovery,
    Reservation,
    /// A reservation's price for usage above the reserved GPUs.
    Burst,
}

/// A change to what was billed for a month. The figures of its line are differences.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Correction {
    pub corrects: Corrected,
    pub cause: Cause,
    pub reason: Option<String>,
    pub currency: String,
    #[serde(flatten)]
    pub line: Line,
}

/// The month and the line that a correction applies to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Corrected {
    pub month: Month,
    /// The id of the line. Late usage that has no line in its month names the line that it would have had.
    pub line: Option<String>,
}

/// Why a correction was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    /// Usage arrived after its month was closed.
    LateUsage,
    /// Imported usage was replaced, or metered time took its place.
    WithdrawnUsage,
    /// The tenant's usage is the same, but its part of a shared cost has changed, or a missing price was added.
    Repriced,
    Reassignment,
    Credit,
    /// Corrections were taken out of an earlier currency, or brought into the statement's.
    Exchange,
    /// An operator moved cost to another cost centre. The two corrections of a move add up to nothing.
    CostMove,
}

impl Line {
    /// Makes a line for a sum of money that stands for no usage.
    pub(crate) fn from_money(id: String, cost: Decimal) -> Line {
        let no_hours = gpu_hours(0);
        Line {
            id,
            kind: Kind::Credit,
            cost: Some(cost),
            gpu_hours: no_hours,
            gpu_seconds: gpu_seconds(0),
            reserved_gpu_hours: no_hours,
            waived_gpu_hours: no_hours,
            unknown_gpu_hours: no_hours,
            activity_unknown_gpu_hours: no_hours,
            ..Line::default()
        }
    }

    /// Whether this is usage that no rate matches.
    pub fn is_unpriced(&self) -> bool {
        self.kind == Kind::Usage && self.cost.is_none()
    }

    /// Returns the hours that have no price and that no reservation covered.
    pub fn unpriced_gpu_hours(&self) -> Decimal {
        if self.is_unpriced() { self.gpu_hours - self.reserved_gpu_hours } else { Decimal::new(0, 6) }
    }

    /// Returns the number of units that were billed.
    pub fn quantity(&self) -> Option<Decimal> {
        self.rate.as_ref()?.quantity
    }

    /// Whether the line has no time, quantity or cost, so that a correction by it would change nothing.
    pub(crate) fn is_zero(&self) -> bool {
        let figures = [
            self.gpu_hours,
            self.gpu_seconds,
            self.unpriced_gpu_hours(),
            self.quantity().unwrap_or_default(),
            self.cost.unwrap_or_default(),
        ];
        figures.iter().all(Decimal::is_zero)
    }

    /// Adds the figures of a later correction of this line.
    pub(crate) fn add(&mut self, later: &Line) {
        self.add_multiple(later, 1);
    }

    /// Subtracts the figures of an earlier state of this line.
    pub(crate) fn subtract(&mut self, earlier: &Line) {
        self.add_multiple(earlier, -1);
    }

    /// Returns the line that takes this one back.
    pub(crate) fn negated(&self) -> Line {
        let mut negated = self.clone();
        negated.add_multiple(self, -2);
        negated
    }

    fn add_multiple(&mut self, other: &Line, factor: i8) {
        let add = |figure: &mut Decimal, other: Decimal| {
            let places = figure.scale().max(other.scale());
            *figure = with_places(*figure + other * Decimal::from(factor), places);
        };
        let add_if_known = |figure: &mut Option<Decimal>, other: Option<Decimal>| {
            if let Some(other) = other {
                add(figure.get_or_insert_default(), other);
            }
        };

        add(&mut self.gpu_hours, other.gpu_hours);
        add(&mut self.gpu_seconds, other.gpu_seconds);
        add(&mut self.reserved_gpu_hours, other.reserved_gpu_hours);
        add(&mut self.waived_gpu_hours, other.waived_gpu_hours);
        add(&mut self.unknown_gpu_hours, other.unknown_gpu_hours);
        add(&mut self.activity_unknown_gpu_hours, other.activity_unknown_gpu_hours);
        add_if_known(&mut self.active_gpu_hours, other.active_gpu_hours);
        add_if_known(&mut self.energy_kwh, other.energy_kwh);
        if let Some(rate) = &mut self.rate {
            add_if_known(&mut rate.quantity, other.quantity());
        }
        for (&basis, &hours) in &other.basis {
            add(self.basis.entry(basis).or_default(), hours);
        }
        self.basis.retain(|_, hours| !hours.is_zero());

        // Usage without a rate is free while a reservation covers all of it, and is unpriced otherwise. The later of
        // the two lines says which it is, and that is `other` only when it is added.
        let is_usage_without_rate = self.kind == Kind::Usage && self.rate.is_none();
        if !is_usage_without_rate {
            add_if_known(&mut self.cost, other.cost);
        } else if factor > 0 {
            self.cost = other.cost;
        }
    }
}

/// Makes the id of a line, a correction or an amendment from what identifies it.
///
/// Ledgers keep these ids, so the way they are made must never change. The letter in front keeps a spreadsheet from
/// reading one as a number.
pub fn short_id(letter: char, identity: &serde_json::Value) -> String {
    let digest = Digest::sha256(identity.to_string().as_bytes()).to_string();
    format!("{letter}{}", &digest[..11])
}
