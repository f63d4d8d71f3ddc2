//! The statement as CSV: a row for each line, then one for each model's capacity that no tenant held.
//! No row is a total, so a column's sum is meaningful.

use gpuledger_model::config::RateUnit;
use gpuledger_model::record::{Basis, Sharing};
use gpuledger_model::time::Month;
use rust_decimal::Decimal;
use serde::Serialize;

use super::{Line, STATES, Statement};

const HEADER: [&str; 26] = [
    "month",
    "state",
    "tenant",
    "model",
    "profile",
    "sharing",
    "gpu_hours",
    "cost",
    "currency",
    "pricing",
    "price",
    "unit",
    "quantity",
    "measured_gpu_hours",
    "sampled_gpu_hours",
    "estimated_gpu_hours",
    "bridged_gpu_hours",
    "imported_gpu_hours",
    "active_gpu_hours",
    "active_basis",
    "activity_unknown_gpu_hours",
    "energy_kwh",
    "energy_basis",
    "simulated",
    "parent",
    "cost_centre",
];

/// In the order of [`HEADER`].
#[derive(Serialize)]
struct Row<'a> {
    month: Month,
    state: &'a str,
    tenant: String,
    model: String,
    profile: String,
    sharing: Option<Sharing>,
    gpu_hours: Decimal,
    cost: Option<Decimal>,
    currency: &'a str,
    details: Details,
    simulated: bool,
    parent: Option<String>,
    cost_centre: Option<String>,
}

#[derive(Default, Serialize)]
struct Details {
    pricing: &'static str,
    price: Option<Decimal>,
    unit: Option<RateUnit>,
    quantity: Option<Decimal>,
    by_basis: [Option<Decimal>; 5],
    active_gpu_hours: Option<Decimal>,
    active_basis: String,
    activity_unknown_gpu_hours: Option<Decimal>,
    energy_kwh: Option<Decimal>,
    energy_basis: String,
}

pub fn render(statement: &Statement) -> Result<Vec<u8>, csv::Error> {
    let row = |state, model: &str, gpu_hours| Row {
        month: statement.month,
        state,
        tenant: String::new(),
        model: as_text(model),
        profile: String::new(),
        sharing: None,
        gpu_hours,
        cost: None,
        currency: &statement.currency,
        details: Details::default(),
        simulated: statement.simulated,
        parent: None,
        cost_centre: None,
    };
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    writer.write_record(HEADER)?;
    for tenant in &statement.tenants {
        for line in &tenant.lines {
            writer.serialize(Row {
                tenant: as_text(&tenant.tenant),
                profile: as_text(line.profile.as_deref().unwrap_or_default()),
                sharing: line.sharing,
                cost: line.cost,
                details: details(line),
                parent: tenant.parent.as_deref().map(as_text),
                cost_centre: tenant.cost_centre.as_deref().map(as_text),
                ..row(STATES[0], &line.model, line.gpu_hours)
            })?;
        }
    }
    for model in &statement.fleet.models {
        for (state, hours) in
            STATES.into_iter().zip(model.balance.gpu_hours()).skip(1).filter(|(_, hours)| !hours.is_zero())
        {
            writer.serialize(row(state, &model.model, hours))?;
        }
    }
    writer.into_inner().map_err(|error| error.into_error().into())
}

fn details(line: &Line) -> Details {
    let words = |bases: &[Basis]| bases.iter().map(<&str>::from).collect::<Vec<_>>().join(" ");
    Details {
        pricing: if line.rate.is_some() { "priced" } else { "unpriced" },
        price: line.rate.as_ref().map(|rate| rate.price),
        unit: line.rate.as_ref().map(|rate| rate.unit),
        quantity: line.rate.as_ref().map(|rate| rate.quantity),
        by_basis: Basis::OF_HELD_TIME.map(|basis| Some(line.basis.get(&basis).copied().unwrap_or_default())),
        active_gpu_hours: line.active_gpu_hours,
        active_basis: words(&line.active_basis),
        activity_unknown_gpu_hours: Some(line.activity_unknown_gpu_hours),
        energy_kwh: line.energy_kwh,
        energy_basis: words(&line.energy_basis),
    }
}

/// A leading apostrophe keeps a spreadsheet from taking a name for a formula.
fn as_text(name: &str) -> String {
    let risky = name.starts_with(['\t', '\r', '\n']) || name.trim_start().starts_with(['=', '+', '-', '@']);
    if risky { format!("'{name}") } else { name.to_owned() }
}
