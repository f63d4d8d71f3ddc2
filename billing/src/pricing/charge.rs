//! A statement's line while it is being priced, with its amounts still in the ledger's exact units.

use std::collections::BTreeSet;

use gpuledger_model::config::RateUnit;
use gpuledger_model::money::{Currency, Percent};
use gpuledger_model::time::{Month, Timestamp};
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::{Basis, Sharing};

use super::tariff::Tariff;
use super::{gpu_hours_by_basis, held_time, sum_by_key};
use crate::exact::{self, PRICE_PLACES, apportion, gpu_hours, gpu_seconds, known_sum, ledger_units_per, ratio};
use crate::statement::{Kind, Line, LineRate, Payer, short_id};
use crate::terms::Cell;

/// The identity of a line. Usage with the same key is billed on one line, and lines are listed in the keys' order.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineKey {
    pub tenant: String,
    pub kind: Kind,
    pub model: String,
    pub profile: String,
    pub sharing: Option<Sharing>,
    pub source: PriceSource,
    /// The start of the line's payer, if the tenant had another one earlier in the month.
    pub payer_from: Option<Timestamp>,
    /// The line's discount in millionths, if the tenant began the month with another one.
    pub later_discount: Option<i128>,
}

/// The entry of the configuration that prices a line, by its index.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PriceSource {
    Rate(usize),
    Reservation(usize),
    /// The line is unpriced usage, or a share of idle cost.
    #[default]
    None,
}

/// The part of a line that lies in one period and one cell.
#[derive(Clone, Default)]
pub struct Piece {
    pub period: Timestamp,
    /// The index of the cell. A reservation's fee and a share of idle cost have none.
    pub cell: Option<usize>,
    /// The billed amount in the ledger's units, or `None` if it is unknown.
    pub amount: Option<i128>,
    /// The held time that a reservation covered.
    pub reserved_part_ms: i128,
    /// The reserved time that is not charged because devices were down.
    pub waived_part_ms: i128,
}

/// A line before its figures are rounded.
#[derive(Default)]
pub struct Charge {
    pub key: LineKey,
    pub tariff: Option<Tariff>,
    pub pieces: Vec<Piece>,
    /// Who pays. Its cost centres have not been given their parts yet.
    pub payer: Payer,
    /// The cost in minor units, or `None` if the line has no price.
    pub cost: Option<i128>,
}

impl Charge {
    /// Returns the line's id, which stays the same whenever the month is priced again.
    pub fn id(&self, month: Month) -> String {
        let LineKey { tenant, kind, model, profile, sharing, source, payer_from, later_discount } = &self.key;
        let mut source = match source {
            PriceSource::Rate(index) => format!("rate {index}"),
            PriceSource::Reservation(index) => format!("reservation {index}"),
            PriceSource::None => String::new(),
        };
        if let Some(from) = payer_from {
            source += &format!(" from {}", from.0);
        }
        if let Some(discount) = later_discount {
            source += &format!(" less {discount}");
        }
        short_id('L', &serde_json::json!([month, tenant, kind, model, profile, sharing, source]))
    }

    /// Names the figure of a cell that the line bills, such as `held` or `energy`.
    pub fn measure(&self) -> &'static str {
        match (self.key.kind, &self.tariff) {
            (Kind::Usage, Some(tariff)) => tariff.bill_by.into(),
            (kind, _) => kind.into(),
        }
    }

    /// Returns how many parts count as one billed GPU: the piece's MIG slice if it is priced by the instance.
    fn parts_per_unit(&self, piece: &Piece, cells: &[Cell]) -> i128 {
        let is_by_instance = self.tariff.as_ref().is_some_and(|tariff| tariff.unit == RateUnit::InstanceHour);
        match piece.cell {
            Some(cell) if is_by_instance => cells[cell].slice_parts,
            _ => Parts::DEVICE.0.into(),
        }
    }

    /// Returns the billed amount in the ledger's units, or `None` if all of it is unknown.
    pub(super) fn quantity(&self, cells: &[Cell]) -> Option<i128> {
        // Summing before dividing keeps the answer the same however the month is cut into periods.
        let amounts = self.pieces.iter().filter_map(|piece| Some((self.parts_per_unit(piece, cells), piece.amount?)));
        let by_unit = sum_by_key(amounts);
        known_sum(by_unit.into_iter().map(|(parts, amount)| Some(scaled_to_device(amount, parts))))
    }

    /// Whether this is usage that a reservation covers in full, which is free even though no rate matches it.
    pub(super) fn needs_no_rate(&self, cells: &[Cell]) -> bool {
        self.key.kind == Kind::Usage && self.tariff.is_none() && self.quantity(cells) == Some(0)
    }

    /// Returns the cost in minor units if the line has a fixed price. This is the one place where such a cost is rounded.
    pub(super) fn cost_at_fixed_price(&self, cells: &[Cell], currency: Currency) -> Option<i128> {
        let tariff = self.tariff.as_ref()?;
        let billionths_per_minor_unit = 10_i128.pow(PRICE_PLACES - currency.decimals());
        Some(ratio(
            &[self.quantity(cells)?, tariff.fixed_price?.billionths(), Percent::WHOLE - tariff.discount.millionths()],
            &[ledger_units_per(tariff.unit), billionths_per_minor_unit, Percent::WHOLE],
        ))
    }

    /// Splits the line's cost over its pieces. A piece has no cost if the line has none, or if its amount is unknown.
    pub fn piece_costs(&self, cells: &[Cell]) -> Vec<Option<i128>> {
        let Some(cost) = self.cost else { return vec![None; self.pieces.len()] };
        let weight = |piece: &Piece| scaled_to_device(piece.amount.unwrap_or(0), self.parts_per_unit(piece, cells));
        let weights: Vec<i128> = self.pieces.iter().map(weight).collect();
        let shares = apportion(cost, &weights);
        self.pieces.iter().zip(shares).map(|(piece, share)| piece.amount.is_some().then_some(share)).collect()
    }

    /// Rounds the figures, and makes the statement's line of them.
    pub(super) fn to_line(&self, month: Month, cells: &[Cell], currency: Currency) -> Line {
        let LineKey { kind, model, profile, sharing, .. } = &self.key;
        let line_cells: Vec<&Cell> = self.pieces.iter().filter_map(|piece| Some(&cells[piece.cell?])).collect();
        // Memory and energy lines have the same cells as a usage line, whose hours must not be counted again.
        let usage_cells: &[&Cell] = if *kind == Kind::Usage { &line_cells } else { &[] };
        let energy_cells: &[&Cell] = if matches!(kind, Kind::Usage | Kind::Energy) { &line_cells } else { &[] };

        let held = held_time(usage_cells);
        let unknown_pieces = self.pieces.iter().filter(|piece| piece.amount.is_none());
        let with_unknown_amount = unknown_pieces.filter_map(|piece| Some(cells[piece.cell?].held)).sum();
        let with_unknown_activity = usage_cells.iter().filter(|cell| cell.active.is_none()).map(|cell| cell.held).sum();
        let energy_mj = known_sum(usage_cells.iter().map(|cell| cell.energy_mj));

        Line {
            id: self.id(month),
            kind: *kind,
            model: model.clone(),
            profile: (!profile.is_empty()).then(|| profile.clone()),
            sharing: *sharing,
            gpu_hours: gpu_hours(held),
            gpu_seconds: gpu_seconds(held),
            basis: gpu_hours_by_basis(usage_cells),
            rate: self.tariff.as_ref().map(|tariff| self.line_rate(tariff, cells)),
            cost: self.cost.map(|cost| currency.to_decimal(cost)),
            reserved_gpu_hours: gpu_hours(self.pieces.iter().map(|piece| piece.reserved_part_ms).sum()),
            waived_gpu_hours: gpu_hours(self.pieces.iter().map(|piece| piece.waived_part_ms).sum()),
            unknown_gpu_hours: gpu_hours(with_unknown_amount),
            active_gpu_hours: known_sum(usage_cells.iter().map(|cell| cell.active)).map(gpu_hours),
            active_basis: distinct(usage_cells.iter().filter_map(|cell| cell.active_basis)),
            activity_unknown_gpu_hours: gpu_hours(with_unknown_activity),
            energy_kwh: energy_mj.map(|energy_mj| exact::quantity(energy_mj, RateUnit::Kwh)),
            energy_basis: distinct(energy_cells.iter().filter_map(|cell| cell.energy_basis)),
            payer: Some(self.payer.clone()),
        }
    }

    fn line_rate(&self, tariff: &Tariff, cells: &[Cell]) -> LineRate {
        LineRate {
            price: tariff.price(),
            unit: tariff.unit,
            quantity: self.quantity(cells).map(|amount| exact::quantity(amount, tariff.unit)),
            discount_percent: tariff.discount.decimal(),
            bill_by: tariff.bill_by,
            origin: tariff.origin,
            entry: match self.key.source {
                PriceSource::Rate(index) | PriceSource::Reservation(index) => index + 1,
                PriceSource::None => 0,
            },
            from: tariff.from.map(|time| time.to_string()),
            until: tariff.until.map(|time| time.to_string()),
        }
    }
}

/// Scales an amount so that a slice of `parts` counts as one whole device.
fn scaled_to_device(amount: i128, parts: i128) -> i128 {
    ratio(&[amount, Parts::DEVICE.0.into()], &[parts])
}

fn distinct(bases: impl Iterator<Item = Basis>) -> Vec<Basis> {
    bases.collect::<BTreeSet<_>>().into_iter().collect()
}
