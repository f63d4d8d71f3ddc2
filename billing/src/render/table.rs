//! Writes a statement as tables for a terminal.

use gpuledger_model::text::printable;
use gpuledger_model::text::table::{SIMULATED_NOTICE, layout};

use super::groups::GroupRow;
use super::numbers::number;
use super::{overview, payers, words};
use crate::exact::known_sum;
use crate::statement::{Balance, Closed, STATES, Statement};

/// Makes a row of a table.
pub(super) fn cells<const N: usize>(texts: [&str; N]) -> Vec<String> {
    texts.map(str::to_owned).into()
}

fn title(statement: &Statement) -> String {
    let Statement { month, status, timezone, currency, .. } = statement;
    let simulated = if statement.simulated { SIMULATED_NOTICE } else { "" };
    let what_if = words::what_if_line(*status);
    format!("{what_if}Statement for {month} ({status}), in {currency}, by the calendar of {timezone}\n{simulated}")
}

/// Writes a statement. If it has been `narrowed` to one tenant, the figures of the whole fleet are left out.
pub fn render(statement: &Statement, narrowed: bool) -> String {
    let places = words::hour_places(statement);
    let mut text = title(statement);

    if statement.tenants.is_empty() {
        text += "\nNo tenant has usage in this month.\n";
    } else {
        text += &format!("\n{}\n", tenants_table(statement, places));
    }
    if statement.tenants.iter().any(|tenant| !tenant.corrections.is_empty()) {
        text += &format!("\nCorrections\n\n{}\n", corrections_table(statement, places));
    }
    text += &payers::text(statement, places);
    text += &overview::text(statement);
    for (heading, table) in [
        ("Pacing, which limits a share of the GPU's time and changes no charge", throttles_table(statement, true)),
        ("MPS caps, which change no charge", throttles_table(statement, false)),
        ("MPS limits that jobs ran under", limits_table(statement)),
    ] {
        if let Some(table) = table {
            text += &format!("\n{heading}\n\n{table}\n");
        }
    }
    if statement.tenants.iter().flat_map(|tenant| &tenant.lines).any(|line| line.is_unpriced()) {
        let hours = number(statement.unpriced_gpu_hours, places);
        text += &format!("\n{hours} GPU-hours are unpriced and not in the total: no [[rate]] matches them.\n");
    }
    if !narrowed {
        text += &fleet_sections(statement, places);
    }
    if !statement.imported_gpu_hours.is_zero() {
        let hours = number(statement.imported_gpu_hours, places);
        text += &format!("\n{hours} GPU-hours were imported, and are not part of the balance of metered devices.\n");
    }

    text += &format!("\nCoverage: {}\n", words::coverage(statement));
    if !statement.coverage.basis.is_empty() {
        text += &format!("Basis of the GPU-hours: {}.\n", words::basis(&statement.coverage.basis));
    }
    if let Some(closed) = &statement.closed {
        text += &closing_notes(closed, narrowed);
    }
    text
}

fn closing_notes(closed: &Closed, narrowed: bool) -> String {
    let mut text = format!("Closed at {}, with the hash {}.\n", closed.at.floor(1_000), closed.hash);
    if let Some(reason) = &closed.override_reason {
        text += &format!("It was closed by override: {}\n", printable(reason));
    }
    if !narrowed {
        for objection in &closed.overridden {
            text += &format!("Overridden: {}\n", printable(objection));
        }
        for gap in &closed.tolerated {
            text += &format!("Tolerated: {}\n", printable(gap));
        }
    }
    text
}

/// Writes the totals by parent or by cost centre. `heading` is that of the column of names.
pub fn groups(statement: &Statement, heading: &str, groups: &[GroupRow]) -> String {
    let places = words::hour_places(statement);
    let mut header = cells([heading, "Tenants", "GPU-hours", "Cost", "With descendants"]);
    let mut rows = Vec::new();
    for GroupRow { name, within, members, family } in groups {
        let mut label = name.map_or("(none)".to_owned(), |name| printable(name));
        if let Some(within) = within {
            label += &format!(" (part of {})", printable(within));
        }
        rows.push(vec![
            label,
            members.tenants.to_string(),
            number(members.gpu_hours, places),
            if members.tenants == 0 { "-".to_owned() } else { words::total(members.cost) },
            family.map(|family| words::total(family.cost)).unwrap_or_default(),
        ]);
    }
    let tenant_count = statement.tenants.len().to_string();
    let hours = number(statement.gpu_hours, places);
    rows.push(cells(["Total", &tenant_count, &hours, &words::total(statement.priced_total()), ""]));

    // Only parents have descendants, so other groups need no last column.
    if groups.iter().all(|group| group.family.is_none()) {
        header.pop();
        for row in &mut rows {
            row.pop();
        }
    }
    let number_columns = 1..header.len();
    format!("{}\n{}\n", title(statement), layout(header, rows, number_columns))
}

fn tenants_table(statement: &Statement, places: u32) -> String {
    let total_row =
        |name: &str, label: &str, hours: &str, cost| cells([name, label, "", hours, "", &words::total(cost), "", ""]);

    let mut rows = Vec::new();
    for tenant in &statement.tenants {
        // Only the tenant's first row has its name.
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
                payers::after(words::remarks(line, places), statement, line),
            ]);
        }
        let has_corrections = !tenant.corrections.is_empty();
        if has_corrections {
            let in_currency = tenant.corrections.iter().filter(|correction| correction.currency == statement.currency);
            let cost = known_sum(in_currency.map(|correction| correction.line.cost));
            rows.push(total_row(&name, "corrections", "", cost));
        }
        if tenant.lines.len() + usize::from(has_corrections) > 1 {
            rows.push(total_row("", "subtotal", &number(tenant.gpu_hours, places), tenant.cost));
        }
    }
    rows.push(total_row("Total", "", &number(statement.gpu_hours, places), statement.priced_total()));
    layout(cells(["Tenant", "GPU", "Sharing", "GPU-hours", "Rate", "Cost", "Line", "Basis"]), rows, 3..6)
}

fn corrections_table(statement: &Statement, places: u32) -> String {
    let mut rows = Vec::new();
    for tenant in &statement.tenants {
        for correction in &tenant.corrections {
            rows.push(vec![
                printable(&tenant.tenant),
                words::corrects(correction),
                words::subject(&correction.line),
                words::hours(&correction.line, places),
                words::rate(&correction.line, places),
                words::corrected_cost(correction, &statement.currency),
                correction.line.id.clone(),
                payers::after(words::cause(correction), statement, &correction.line),
            ]);
        }
    }
    layout(cells(["Tenant", "Corrects", "GPU", "GPU-hours", "Rate", "Cost", "Line", "Cause"]), rows, 3..6)
}

/// Lays out the changes of paces, or else those of MPS caps, if there are any.
fn throttles_table(statement: &Statement, of_paces: bool) -> Option<String> {
    let mut rows = Vec::new();
    for tenant in &statement.tenants {
        for throttle in tenant.throttles.iter().filter(|throttle| throttle.is_pace() == of_paces) {
            let mut row = vec![printable(&tenant.tenant)];
            row.extend(throttle.table_cells().map(|cell| printable(&cell)));
            rows.push(row);
        }
    }
    let header = cells(["Tenant", "Began", "Where", "Cap", "Restarts", "Outcome", "Reason"]);
    (!rows.is_empty()).then(|| layout(header, rows, 4..5))
}

fn limits_table(statement: &Statement) -> Option<String> {
    let mut rows = Vec::new();
    for tenant in &statement.tenants {
        for limit in &tenant.limits {
            let mut row = vec![printable(&tenant.tenant)];
            row.extend(limit.table_cells().map(|cell| printable(&cell)));
            rows.push(row);
        }
    }
    let header = cells(["Tenant", "Job", "Where", "Limit of each client", "From", "Until"]);
    (!rows.is_empty()).then(|| layout(header, rows, []))
}

/// Writes the sections that are about the whole fleet, which a tenant does not see.
fn fleet_sections(statement: &Statement, places: u32) -> String {
    let mut text = String::new();
    if !statement.operator.lines.is_empty() {
        text += &format!("\nIdle and stranded capacity\n\n{}\n", idle_table(statement, places));
    }
    if !statement.pools.is_empty() {
        text += &format!("\nCost recovery\n\n{}\n", pools_table(statement, places));
    }
    if statement.fleet.all.gpus > 0 {
        text += &format!("\nFleet balance, in GPU-hours\n\n{}\n", balance_table(statement, places));
    }
    text
}

fn idle_table(statement: &Statement, places: u32) -> String {
    let rows = statement.operator.lines.iter().map(|line| {
        vec![
            printable(&line.model),
            number(line.gpu_hours, places),
            number(line.reserved_gpu_hours, places),
            words::money(line.spread),
            words::total(line.cost),
        ]
    });
    layout(cells(["Model", "GPU-hours", "Reserved", "Spread over tenants", "Operator's cost"]), rows.collect(), 1..5)
}

fn pools_table(statement: &Statement, places: u32) -> String {
    let rows = statement.pools.iter().map(|pool| {
        vec![
            printable(&pool.model),
            words::money(pool.cost),
            words::money(pool.from_reservations),
            number(pool.gpu_hours, places),
            words::derived_price(pool),
            words::money(pool.unrecovered),
        ]
    });
    let header = cells(["Pool", "Cost", "From reservations", "GPU-hours", "Derived rate", "Unrecovered"]);
    layout(header, rows.collect(), 1..6)
}

fn balance_table(statement: &Statement, places: u32) -> String {
    let row = |name: &str, balance: &Balance| {
        let mut row = vec![printable(name), balance.gpus.to_string()];
        row.extend(balance.gpu_hours().map(|hours| number(hours, places)));
        row.push(number(balance.capacity_gpu_hours, places));
        row
    };
    let fleet = &statement.fleet;
    let mut rows: Vec<Vec<String>> = fleet.models.iter().map(|model| row(&model.model, &model.balance)).collect();
    if rows.len() > 1 {
        rows.push(row("All", &fleet.all));
    }

    let mut header = cells(["Model", "GPUs"]);
    header.extend(STATES.map(words::state_heading));
    header.push("Capacity".to_owned());
    let number_columns = 1..header.len();
    layout(header, rows, number_columns)
}
