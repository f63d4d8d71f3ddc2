//! Divides a line that several cost centres share into one line for each, for the formats that are tables of rows.

use gpuledger_model::usage::record::Basis;
use rust_decimal::Decimal;

use super::{Correction, Line, Payer, Statement, TenantTotal};
use crate::exact::{QUANTITY_PLACES, apportion_decimal, with_places};

/// The part of a line that falls on one cost centre, or a whole line that falls on none.
pub(crate) struct LinePart {
    /// The line with this part's figures.
    pub line: Line,
    /// The payer of the whole line.
    pub payer: Payer,
    pub cost_centre: Option<String>,
    /// The part's share of the line, from 0 to 1.
    pub share: Decimal,
}

/// A part of a line, with its place in the statement.
pub(crate) struct BilledPart<'a> {
    pub tenant: &'a TenantTotal,
    /// The correction that the line belongs to, if it does.
    pub correction: Option<&'a Correction>,
    pub part: LinePart,
}

impl LinePart {
    pub fn parent(&self) -> Option<&String> {
        self.payer.ancestors.first()
    }
}

impl Statement {
    /// Returns the parts of each tenant's lines, and then those of its corrections.
    pub(crate) fn billed_parts(&self) -> Vec<BilledPart<'_>> {
        let mut parts = Vec::new();
        for tenant in &self.tenants {
            for (line, correction) in tenant.lines_with_corrections() {
                parts.extend(tenant.line_parts(line).into_iter().map(|part| BilledPart { tenant, correction, part }));
            }
        }
        parts
    }
}

impl TenantTotal {
    /// Divides one of the tenant's lines among its cost centres. Each figure of the parts adds up to the line's.
    pub(crate) fn line_parts(&self, line: &Line) -> Vec<LinePart> {
        let payer = self.payer_of(line).into_owned();
        if payer.cost_centres.len() < 2 {
            let cost_centre = payer.only_cost_centre().cloned();
            let share = with_places(Decimal::ONE, QUANTITY_PLACES);
            return vec![LinePart { line: line.clone(), payer, cost_centre, share }];
        }

        let weights: Vec<Decimal> = payer.cost_centres.iter().map(|centre| centre.share).collect();
        let shares = apportion_decimal(Decimal::ONE, QUANTITY_PLACES, &weights);
        let mut parts = Vec::new();
        for (index, centre) in payer.cost_centres.iter().enumerate() {
            let divide = |figure: Decimal| apportion_decimal(figure, figure.scale(), &weights)[index];
            parts.push(LinePart {
                line: Line { cost: centre.cost, gpu_hours: centre.gpu_hours, ..with_quantities(line, divide) },
                payer: payer.clone(),
                cost_centre: Some(centre.name.clone()),
                share: shares[index],
            });
        }
        parts
    }
}

/// Returns a copy of the line in which `divide` has changed each quantity other than its hours and its cost.
fn with_quantities(line: &Line, divide: impl Fn(Decimal) -> Decimal) -> Line {
    let mut rate = line.rate.clone();
    if let Some(rate) = &mut rate {
        rate.quantity = rate.quantity.map(&divide);
    }
    let divide_basis = |(&basis, &hours): (&Basis, &Decimal)| (basis, divide(hours));
    Line {
        rate,
        gpu_seconds: divide(line.gpu_seconds),
        basis: line.basis.iter().map(divide_basis).collect(),
        reserved_gpu_hours: divide(line.reserved_gpu_hours),
        waived_gpu_hours: divide(line.waived_gpu_hours),
        unknown_gpu_hours: divide(line.unknown_gpu_hours),
        active_gpu_hours: line.active_gpu_hours.map(&divide),
        activity_unknown_gpu_hours: divide(line.activity_unknown_gpu_hours),
        energy_kwh: line.energy_kwh.map(&divide),
        ..line.clone()
    }
}
