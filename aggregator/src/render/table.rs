//! The statement as tables for a terminal.

use gpuledger_model::config::RateUnit;
use gpuledger_model::text::printable;
use rust_decimal::Decimal;

use super::{Balance, Line, STATES, Statement};
use crate::terminal::{SIMULATED, layout, number};

pub fn render(statement: &Statement) -> String {
    let Statement { month, status, timezone, currency, .. } = statement;
    let mut text = format!("Statement for {month} ({status}), in {currency}, by the calendar of {timezone}\n");
    if statement.simulated {
        text += SIMULATED;
    }
    // A first try lasts seconds, which two decimal places of an hour would show as nothing.
    let shortest = statement.tenants.iter().map(|tenant| tenant.gpu_hours).min();
    let places = if shortest.unwrap_or(statement.fleet.all.capacity_gpu_hours) < Decimal::new(1, 1) { 6 } else { 2 };

    if statement.tenants.is_empty() {
        text += "\nNo tenant has usage in this month.\n";
    } else {
        text += &format!("\n{}\n", tenants(statement, places));
    }
    if statement.tenants.iter().flat_map(|tenant| &tenant.lines).any(|line| line.rate.is_none()) {
        let hours = number(statement.unpriced_gpu_hours, places);
        text += &format!("\n{hours} GPU-hours are unpriced and not in the total: no [[rate]] matches them.\n");
    }
    if statement.fleet.all.gpus > 0 {
        text += &format!("\nFleet balance, in GPU-hours\n\n{}\n", fleet(statement, places));
    }
    if !statement.imported_gpu_hours.is_zero() {
        let hours = number(statement.imported_gpu_hours, places);
        text += &format!("\n{hours} GPU-hours were imported, and stand outside the balance of metered devices.\n");
    }
    text
}

fn tenants(statement: &Statement, places: u32) -> String {
    let money = |cost: Option<Decimal>| cost.map_or_else(|| "unpriced".to_owned(), |cost| number(cost, cost.scale()));
    let total = |name: &str, label: &str, hours, cost| {
        [name, label, "", &number(hours, places), "", &money(cost), ""].map(str::to_owned).to_vec()
    };
    let mut rows = Vec::new();
    for tenant in &statement.tenants {
        let mut name = printable(&tenant.tenant);
        for line in &tenant.lines {
            let gpu = printable(format!("{} {}", line.model, line.profile.as_deref().unwrap_or_default()).trim_end());
            let sharing = line.sharing.map_or("-", Into::into).to_owned();
            let hours = number(line.gpu_hours, places);
            rows.push(vec![
                std::mem::take(&mut name),
                gpu,
                sharing,
                hours,
                rate(line, places),
                money(line.cost),
                basis(line),
            ]);
        }
        if tenant.lines.len() > 1 {
            rows.push(total("", "subtotal", tenant.gpu_hours, tenant.cost));
        }
    }
    let priced = statement.tenants.iter().any(|tenant| tenant.cost.is_some());
    rows.push(total("Total", "", statement.gpu_hours, priced.then_some(statement.total)));
    layout(["Tenant", "GPU", "Sharing", "GPU-hours", "Rate", "Cost", "Basis"].map(str::to_owned).into(), rows, 3..6)
}

fn rate(line: &Line, places: u32) -> String {
    match &line.rate {
        None => "-".to_owned(),
        Some(rate) if rate.unit == RateUnit::GpuHour => rate.price.to_string(),
        Some(rate) => format!("{} instance-hours at {}", number(rate.quantity, places), rate.price),
    }
}

fn basis(line: &Line) -> String {
    let mut bases: Vec<_> = line.basis.iter().collect();
    bases.sort_by_key(|(_, hours)| std::cmp::Reverse(**hours));
    let share = |(basis, hours): (_, &Decimal)| {
        let percent = (hours * Decimal::ONE_HUNDRED).checked_div(line.gpu_hours).unwrap_or_default().round();
        match <&str>::from(basis) {
            word if line.basis.len() == 1 => word.to_owned(),
            word if percent.is_zero() => format!("<1% {word}"),
            word => format!("{}% {word}", percent.min(99.into())),
        }
    };
    bases.into_iter().map(share).collect::<Vec<_>>().join(", ")
}

fn fleet(statement: &Statement, places: u32) -> String {
    let row = |name: &str, balance: &Balance| {
        let hours = balance.gpu_hours().into_iter().chain([balance.capacity_gpu_hours]);
        [printable(name), balance.gpus.to_string()]
            .into_iter()
            .chain(hours.map(|hours| number(hours, places)))
            .collect()
    };
    let mut rows: Vec<Vec<String>> = statement.fleet.models.iter().map(|own| row(&own.model, &own.balance)).collect();
    if rows.len() > 1 {
        rows.push(row("All", &statement.fleet.all));
    }
    let states = STATES.map(|state| state[..1].to_uppercase() + &state[1..]);
    let header: Vec<String> =
        ["Model".into(), "GPUs".into()].into_iter().chain(states).chain(["Capacity".into()]).collect();
    let numbers = 1..header.len();
    layout(header, rows, numbers)
}
