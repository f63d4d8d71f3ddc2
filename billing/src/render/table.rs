//! The statement as tables for a terminal.

use gpuledger_model::text::printable;
use gpuledger_model::text::table::{SIMULATED, layout};

use super::groups::GroupRow;
use super::numbers::number;
use super::words;
use crate::{Balance, STATES, Statement};

fn header<const N: usize>(names: [&str; N]) -> Vec<String> {
    names.map(str::to_owned).into()
}

fn title(statement: &Statement) -> String {
    let Statement { month, status, timezone, currency, .. } = statement;
    let simulated = if statement.simulated { SIMULATED } else { "" };
    let what_if = words::what_if_line(*status);
    format!("{what_if}Statement for {month} ({status}), in {currency}, by the calendar of {timezone}\n{simulated}")
}

/// With `narrowed`, it leaves out what is the whole fleet's.
pub fn render(statement: &Statement, narrowed: bool) -> String {
    let (mut text, places) = (title(statement), words::places(statement));
    if statement.tenants.is_empty() {
        text += "\nNo tenant has usage in this month.\n";
    } else {
        text += &format!("\n{}\n", tenants(statement, places));
    }
    if statement.tenants.iter().any(|tenant| !tenant.corrections.is_empty()) {
        text += &format!("\nCorrections\n\n{}\n", corrections(statement, places));
    }
    if statement.tenants.iter().any(|tenant| !tenant.throttles.is_empty()) {
        text += &format!("\nMPS caps, which change no charge\n\n{}\n", throttles(statement));
    }
    if statement.tenants.iter().flat_map(|tenant| &tenant.lines).any(|line| line.is_unpriced()) {
        let hours = number(statement.unpriced_gpu_hours, places);
        text += &format!("\n{hours} GPU-hours are unpriced and not in the total: no [[rate]] matches them.\n");
    }
    if !narrowed {
        text += &whole_fleet(statement, places);
    }
    if !statement.imported_gpu_hours.is_zero() {
        let hours = number(statement.imported_gpu_hours, places);
        text += &format!("\n{hours} GPU-hours were imported, and stand outside the balance of metered devices.\n");
    }
    text += &format!("\nCoverage: {}\n", words::coverage(statement));
    if !statement.coverage.basis.is_empty() {
        text += &format!("Basis of the GPU-hours: {}.\n", words::basis(&statement.coverage.basis));
    }
    if let Some(closed) = &statement.closed {
        text += &format!("Closed at {}, with the hash {}.\n", closed.at.floor(1_000), closed.hash);
        closed
            .override_reason
            .iter()
            .for_each(|reason| text += &format!("It was closed by override: {}\n", printable(reason)));
        let noted = closed
            .overridden
            .iter()
            .map(|own| ("Overridden", own))
            .chain(closed.tolerated.iter().map(|own| ("Tolerated", own)));
        noted.filter(|_| !narrowed).for_each(|(what, own)| text += &format!("{what}: {}\n", printable(own)));
    }
    text
}

/// `what` heads the column of names.
pub fn groups(statement: &Statement, what: &str, groups: &[GroupRow]) -> String {
    let places = words::places(statement);
    let has_families = groups.iter().any(|group| group.family.is_some());
    let mut rows: Vec<Vec<String>> = Vec::new();
    for GroupRow { name, within, members, family } in groups {
        let name = name.map_or("(none)".to_owned(), |name| printable(name));
        rows.push(vec![
            within.map_or(name.clone(), |within| format!("{name} (part of {})", printable(within))),
            members.tenants.to_string(),
            number(members.gpu_hours, places),
            if members.tenants == 0 { "-".to_owned() } else { words::total(members.cost) },
            family.map(|family| words::total(family.cost)).unwrap_or_default(),
        ]);
    }
    let (count, hours) = (statement.tenants.len().to_string(), number(statement.gpu_hours, places));
    rows.push(header(["Total", &count, &hours, &words::total(statement.priced_total()), ""]));
    let mut names = header([what, "Tenants", "GPU-hours", "Cost", "With descendants"]);
    if !has_families {
        for row in rows.iter_mut().chain([&mut names]) {
            row.pop();
        }
    }
    let numbers = 1..names.len();
    format!("{}\n{}\n", title(statement), layout(names, rows, numbers))
}

fn tenants(statement: &Statement, places: u32) -> String {
    let total =
        |name: &str, label: &str, hours: &str, cost| header([name, label, "", hours, "", &words::total(cost), "", ""]);
    let mut rows = Vec::new();
    for tenant in &statement.tenants {
        let mut name = printable(&tenant.tenant);
        for line in &tenant.lines {
            rows.push(vec![
                std::mem::take(&mut name),
                words::subject(line),
                line.sharing.map_or("-", Into::into).to_owned(),
                words::hours(line, places),
                words::rate(line, places),
                words::cost(line),
                line.id.clone(),
                words::remarks(line, places),
            ]);
        }
        let carried = tenant.corrections.iter().filter(|own| own.currency == statement.currency);
        if !tenant.corrections.is_empty() {
            let cost = carried.filter_map(|own| own.line.cost).reduce(|a, b| a + b);
            rows.push(total(&std::mem::take(&mut name), "corrections", "", cost));
        }
        if tenant.lines.len() + usize::from(!tenant.corrections.is_empty()) > 1 {
            rows.push(total("", "subtotal", &number(tenant.gpu_hours, places), tenant.cost));
        }
    }
    let priced = statement.tenants.iter().any(|tenant| tenant.cost.is_some());
    rows.push(total("Total", "", &number(statement.gpu_hours, places), priced.then_some(statement.total)));
    layout(header(["Tenant", "GPU", "Sharing", "GPU-hours", "Rate", "Cost", "Line", "Basis"]), rows, 3..6)
}

fn corrections(statement: &Statement, places: u32) -> String {
    let mut rows = Vec::new();
    for tenant in &statement.tenants {
        rows.extend(tenant.corrections.iter().map(|own| {
            vec![
                printable(&tenant.tenant),
                words::corrects(own),
                words::subject(&own.line),
                words::hours(&own.line, places),
                words::rate(&own.line, places),
                words::corrected_cost(own, &statement.currency),
                own.line.id.clone(),
                words::cause(own),
            ]
        }));
    }
    layout(header(["Tenant", "Corrects", "GPU", "GPU-hours", "Rate", "Cost", "Line", "Cause"]), rows, 3..6)
}

fn throttles(statement: &Statement) -> String {
    let rows = statement.tenants.iter().flat_map(|tenant| {
        let cells = tenant.throttles.iter().map(|own| [tenant.tenant.clone()].into_iter().chain(own.in_words()));
        cells.map(|row| row.map(|cell| printable(&cell)).collect())
    });
    layout(header(["Tenant", "Began", "Where", "Cap", "Restarts", "Outcome", "Reason"]), rows.collect(), 4..5)
}

fn whole_fleet(statement: &Statement, places: u32) -> String {
    let mut text = String::new();
    if !statement.operator.lines.is_empty() {
        let rows = statement.operator.lines.iter().map(|own| {
            let [hours, reserved] = [own.gpu_hours, own.reserved_gpu_hours].map(|hours| number(hours, places));
            vec![printable(&own.model), hours, reserved, words::money(own.spread), words::total(own.cost)]
        });
        let names = header(["Model", "GPU-hours", "Reserved", "Spread over tenants", "The operator's"]);
        text += &format!("\nIdle and stranded capacity\n\n{}\n", layout(names, rows.collect(), 1..5));
    }
    if !statement.pools.is_empty() {
        let rows = statement.pools.iter().map(|own| {
            let [cost, reserved, unrecovered] = [own.cost, own.from_reservations, own.unrecovered].map(words::money);
            let price = own.per_gpu_hour.map_or("-".to_owned(), |price| price.to_string());
            vec![printable(&own.model), cost, reserved, number(own.gpu_hours, places), price, unrecovered]
        });
        let names = header(["Pool", "Cost", "From reservations", "GPU-hours", "Derived rate", "Unrecovered"]);
        text += &format!("\nCost recovery\n\n{}\n", layout(names, rows.collect(), 1..6));
    }
    if statement.fleet.all.gpus > 0 {
        text += &format!("\nFleet balance, in GPU-hours\n\n{}\n", fleet(statement, places));
    }
    text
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
