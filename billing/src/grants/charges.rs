//! Keeps what grants need of a statement: each line and correction with its payer and its days.

use std::collections::{BTreeMap, HashMap};

use chrono::NaiveDate;
use gpuledger_model::time::Month;
use rust_decimal::Decimal;

use crate::exact::known_sum;
use crate::pricing::PricedMonth;
use crate::statement::{Cause, Kind, Line, Statement};
use crate::terms::Terms;

/// What a line's detail has for one day. A correction's held time is a difference, and it has no cost here.
pub struct LineDay {
    pub line: String,
    pub day: NaiveDate,
    pub held_part_ms: i128,
    pub cost_minor_units: Option<i128>,
}

/// Returns the days of each line of a month that was priced in periods which end at every midnight.
pub fn line_days(terms: &Terms, priced: &PricedMonth) -> Vec<LineDay> {
    let mut days = Vec::new();
    for charge in &priced.charges {
        let line = charge.id(terms.month);
        let mut by_day: BTreeMap<NaiveDate, LineDay> = BTreeMap::new();
        for (piece, cost) in charge.pieces.iter().zip(charge.piece_costs(&priced.cells)) {
            let day = terms.config.timezone.date_at(piece.period);
            let empty = || LineDay { line: line.clone(), day, held_part_ms: 0, cost_minor_units: None };
            let sums = by_day.entry(day).or_insert_with(empty);
            sums.held_part_ms += piece.cell.map_or(0, |cell| priced.cells[cell].held);
            sums.cost_minor_units = known_sum([sums.cost_minor_units, cost]);
        }
        days.extend(by_day.into_values());
    }
    days
}

/// The lines and corrections of one statement, with their days.
pub struct DatedCharges {
    pub(super) charges: Vec<Charge>,
    pub(super) simulated: bool,
}

/// One line or correction.
pub(super) struct Charge {
    /// The month that it counts for.
    pub month: Month,
    /// The tenant, and then the ancestors that it had for this charge.
    pub lineage: Vec<String>,
    /// The id of the month's own line that it is, or that it corrects.
    pub line_id: Option<String>,
    pub is_correction: bool,
    pub is_usage: bool,
    pub currency: String,
    pub cost: Option<Decimal>,
    pub unpriced_gpu_hours: Decimal,
    pub days: Vec<LineDay>,
}

impl DatedCharges {
    pub fn new(statement: &Statement, days: Vec<LineDay>) -> DatedCharges {
        let mut days_by_line: HashMap<String, Vec<LineDay>> = HashMap::new();
        for day in days {
            days_by_line.entry(day.line.clone()).or_default().push(day);
        }

        let mut charges = Vec::new();
        for tenant in &statement.tenants {
            let mut own_charge = |line: &Line| Charge {
                month: statement.month,
                lineage: std::iter::once(&tenant.tenant).chain(tenant.ancestors_of(line)).cloned().collect(),
                line_id: Some(line.id.clone()),
                is_correction: false,
                is_usage: line.kind == Kind::Usage,
                currency: statement.currency.clone(),
                cost: line.cost,
                unpriced_gpu_hours: line.unpriced_gpu_hours(),
                days: days_by_line.remove(&line.id).unwrap_or_default(),
            };
            charges.extend(tenant.lines.iter().map(&mut own_charge));
            // Each charge is converted from its own currency, so an exchange would count it a second time.
            for correction in tenant.corrections.iter().filter(|correction| correction.cause != Cause::Exchange) {
                charges.push(Charge {
                    month: correction.corrects.month,
                    line_id: correction.corrects.line.clone(),
                    is_correction: true,
                    currency: correction.currency.clone(),
                    ..own_charge(&correction.line)
                });
            }
        }
        DatedCharges { charges, simulated: statement.simulated }
    }
}
