//! Writes the grants' statuses as a table for a terminal, and as a sheet for CSV and SQL.

use gpuledger_model::text::table::{SIMULATED_NOTICE, layout};
use gpuledger_model::text::{join_with_and, printable};
use rust_decimal::Decimal;

use super::numbers::number;
use super::sheet::Type::{Date, Flag, Number, Text};
use super::sheet::{Column, HOURS, Sheet, Value};
use crate::grants::{GPU_HOURS, GrantStatus, PACE_DAYS};

/// Makes one row for each grant. Users' queries read it as a view, so a column is never removed or renamed.
pub fn sheet(statuses: &[GrantStatus]) -> Sheet {
    let columns: [Column<&GrantStatus>; 16] = [
        ("name", Text, |status| (&status.name).into()),
        ("tenant", Text, |status| (&status.tenant).into()),
        ("unit", Text, |status| (&status.unit).into()),
        ("from_day", Date, |status| status.from.as_ref().into()),
        ("until_day", Date, |status| status.until.as_ref().into()),
        ("state", Text, |status| status.state.to_string().into()),
        ("amount", Number(0), |status| status.amount.into()),
        ("used", Number(0), |status| status.used.into()),
        ("remaining", Number(0), |status| status.remaining.into()),
        ("overdrawn", Number(0), |status| status.overdrawn.into()),
        ("unpriced_gpu_hours", HOURS, |status| status.unpriced_gpu_hours.into()),
        ("unconverted_currencies", Text, |status| Value::unless_empty(&status.unconverted_currencies.join(" "))),
        ("per_day", Number(0), |status| status.per_day.into()),
        ("ran_out_on", Date, |status| status.ran_out_on.as_ref().into()),
        ("runs_out_on", Date, |status| status.runs_out_on.as_ref().into()),
        ("simulated", Flag, |status| status.simulated.into()),
    ];
    Sheet::new(&columns, statuses)
}

/// Lays the grants out, and says below them how the forecast is made and what the figures leave out.
pub fn table(statuses: &[GrantStatus]) -> String {
    if statuses.is_empty() {
        return "There are no grants.\n".to_owned();
    }
    let header = [
        "Grant",
        "Tenant",
        "From",
        "Until",
        "State",
        "Unit",
        "Amount",
        "Used",
        "Remaining",
        "Overdrawn",
        "Per day",
        "Runs out",
    ];
    let notice = if statuses.iter().any(|status| status.simulated) { SIMULATED_NOTICE } else { "" };
    let rows = layout(header.map(str::to_owned).into(), statuses.iter().map(row).collect(), 6..11);
    let mut text = format!(
        "{notice}{rows}\n\nPer day is the average of the last {PACE_DAYS} days, or of the days since the grant began.\n\
         The forecast lets each tenant keep that pace, and draws first on the grant that ends first.\n"
    );

    for status in statuses {
        let name = printable(&status.name);
        if !status.unpriced_gpu_hours.is_zero() {
            let hours = status.unpriced_gpu_hours.normalize();
            text += &format!("The figures of {name} leave out {hours} GPU-hours that have no price. Add a [[rate]].\n");
        }
        if !status.unconverted_currencies.is_empty() {
            let currencies = join_with_and(status.unconverted_currencies.iter().cloned());
            text += &format!("The figures of {name} leave out charges in {currencies}. Set billing.exchange_rates.\n");
        }
    }
    text
}

fn row(status: &GrantStatus) -> Vec<String> {
    let figure = |value: Decimal| number(value, if status.unit == GPU_HOURS { 2 } else { value.scale() });
    let if_known = |value: Option<Decimal>| value.map_or("unknown".to_owned(), figure);
    let runs_out = match (&status.ran_out_on, &status.runs_out_on) {
        (Some(day), _) => format!("ran out on {day}"),
        (None, Some(day)) => day.clone(),
        (None, None) if status.per_day.is_some() => "not at this pace".to_owned(),
        (None, None) => String::new(),
    };
    vec![
        printable(&status.name),
        printable(&status.tenant),
        status.from.clone().unwrap_or_default(),
        status.until.clone().unwrap_or_default(),
        status.state.to_string(),
        status.unit.clone(),
        figure(status.amount),
        if_known(status.used),
        if_known(status.remaining),
        figure(status.overdrawn),
        status.per_day.map(figure).unwrap_or_default(),
        runs_out,
    ]
}
