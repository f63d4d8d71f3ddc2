//! A line while it is being priced, in exact units.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::config::{BillBy, RateUnit};
use gpuledger_model::money::{Currency, Percent, Price};
use gpuledger_model::time::{Month, Timestamp};
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::Sharing;
use rust_decimal::Decimal;

use super::exact::{self, apportion, gpu_hours, gpu_seconds, known_sum, ratio, size_of};
use super::{Cell, Kind, Line, LineRate, Origin};

/// What makes a line one line.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub tenant: String,
    pub kind: Kind,
    pub model: String,
    pub profile: String,
    pub sharing: Option<Sharing>,
    pub source: Source,
}

/// The entry that prices a line, by its position.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Rate(usize),
    Reservation(usize),
    #[default]
    None,
}

#[derive(Clone)]
pub struct Tariff {
    /// `None` until a pool's is derived.
    pub price: Option<Price>,
    pub derived: Decimal,
    pub unit: RateUnit,
    pub bill_by: BillBy,
    pub discount: Percent,
    pub origin: Origin,
    pub during: [Option<Timestamp>; 2],
}

/// A line's part in one period and cell.
pub struct Piece {
    pub period: Timestamp,
    /// A fee has none.
    pub cell: Option<usize>,
    /// What is billed, in the ledger's own units; `None` if that is unknown.
    pub amount: Option<i128>,
}

#[derive(Default)]
pub struct Charge {
    pub key: Key,
    pub tariff: Option<Tariff>,
    pub pieces: Vec<Piece>,
    pub reserved: i128,
    pub waived: i128,
    /// In minor units.
    pub cost: Option<i128>,
}

impl Charge {
    pub fn id(&self, month: Month) -> String {
        let Key { tenant, kind, model, profile, sharing, source } = &self.key;
        let source = match source {
            Source::Rate(position) => format!("rate {position}"),
            Source::Reservation(position) => format!("reservation {position}"),
            Source::None => String::new(),
        };
        exact::short_id('L', &serde_json::json!([month, tenant, kind, model, profile, sharing, source]))
    }

    /// Which of a cell's figures the line bills.
    pub fn measure(&self) -> &'static str {
        match (self.key.kind, &self.tariff) {
            (Kind::Usage, Some(tariff)) => tariff.bill_by.into(),
            (kind, _) => kind.into(),
        }
    }

    /// Priced by the instance, a whole MIG slice counts as one, whatever it weighs.
    fn slice_parts(&self, piece: &Piece, cells: &[Cell]) -> i128 {
        let by_instance = self.tariff.as_ref().is_some_and(|tariff| tariff.unit == RateUnit::InstanceHour);
        piece.cell.filter(|_| by_instance).map_or(Parts::DEVICE.0.into(), |cell| cells[cell].slice_parts)
    }

    pub(super) fn quantity(&self, cells: &[Cell]) -> Option<i128> {
        // Dividing last keeps the answer the same however the month is cut.
        let mut by_size: BTreeMap<i128, i128> = BTreeMap::new();
        for piece in &self.pieces {
            piece.amount.into_iter().for_each(|own| *by_size.entry(self.slice_parts(piece, cells)).or_default() += own);
        }
        known_sum(by_size.into_iter().map(|(size, amount)| Some(ratio(&[amount, Parts::DEVICE.0.into()], &[size]))))
    }

    /// This is the one place where a price is rounded.
    pub(super) fn at_fixed_price(&self, cells: &[Cell], currency: Currency) -> Option<i128> {
        let tariff = self.tariff.as_ref()?;
        Some(ratio(
            &[self.quantity(cells)?, tariff.price?.billionths(), Percent::WHOLE - tariff.discount.millionths()],
            &[size_of(tariff.unit), 10_i128.pow(9 - currency.decimals()), Percent::WHOLE],
        ))
    }

    /// The cost of each piece. They add up to the line's.
    pub fn piece_costs(&self, cells: &[Cell]) -> Vec<Option<i128>> {
        let weight =
            |own: &Piece| ratio(&[own.amount.unwrap_or(0), Parts::DEVICE.0.into()], &[self.slice_parts(own, cells)]);
        let costs = apportion(self.cost.unwrap_or(0), &self.pieces.iter().map(weight).collect::<Vec<_>>());
        self.pieces.iter().zip(costs).map(|(piece, cost)| self.cost.and(piece.amount).map(|_| cost)).collect()
    }

    pub(super) fn line(&self, month: Month, cells: &[Cell], currency: Currency) -> Line {
        let own = || self.pieces.iter().filter_map(|piece| Some((piece, &cells[piece.cell?])));
        let used = || own().map(|(_, cell)| cell).filter(|_| self.key.kind == Kind::Usage);
        let held = used().map(|cell| cell.held).sum();
        let mut by_basis = BTreeMap::new();
        used().for_each(|cell| *by_basis.entry(cell.basis).or_default() += cell.held);
        let energy_cells = own().map(|(_, cell)| cell).filter(|_| matches!(self.key.kind, Kind::Usage | Kind::Energy));
        Line {
            id: self.id(month),
            kind: self.key.kind,
            model: self.key.model.clone(),
            profile: Some(self.key.profile.clone()).filter(|profile| !profile.is_empty()),
            sharing: self.key.sharing,
            gpu_hours: gpu_hours(held),
            gpu_seconds: gpu_seconds(held),
            basis: by_basis.into_iter().map(|(basis, held)| (basis, gpu_hours(held))).collect(),
            rate: self.tariff.as_ref().map(|tariff| self.rate(tariff, cells)),
            cost: self.cost.map(|cost| currency.sum(cost)),
            reserved_gpu_hours: gpu_hours(self.reserved),
            waived_gpu_hours: gpu_hours(self.waived),
            unknown_gpu_hours: gpu_hours(own().filter(|own| own.0.amount.is_none()).map(|own| own.1.held).sum()),
            active_gpu_hours: known_sum(used().map(|cell| cell.active)).map(gpu_hours),
            active_basis: Vec::from_iter(used().filter_map(|cell| cell.active_basis).collect::<BTreeSet<_>>()),
            activity_unknown_gpu_hours: gpu_hours(used().filter(|own| own.active.is_none()).map(|own| own.held).sum()),
            energy_kwh: known_sum(used().map(|cell| cell.energy_mj)).map(|own| exact::quantity(own, RateUnit::Kwh)),
            energy_basis: Vec::from_iter(energy_cells.filter_map(|cell| cell.energy_basis).collect::<BTreeSet<_>>()),
        }
    }

    fn rate(&self, tariff: &Tariff, cells: &[Cell]) -> LineRate {
        let [from, until] = tariff.during.map(|time| time.map(|time| time.to_string()));
        LineRate {
            price: tariff.price.map_or(tariff.derived, Price::decimal),
            unit: tariff.unit,
            quantity: self.quantity(cells).map(|amount| exact::quantity(amount, tariff.unit)),
            discount_percent: tariff.discount.decimal(),
            bill_by: tariff.bill_by,
            origin: tariff.origin,
            entry: match self.key.source {
                Source::Rate(position) | Source::Reservation(position) => position + 1,
                Source::None => 0,
            },
            from,
            until,
        }
    }
}
