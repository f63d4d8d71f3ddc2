//! Writes the explanation of a line as text for a terminal.

use gpuledger_model::text::printable;
use gpuledger_model::text::table::{SIMULATED_NOTICE, layout};

use super::numbers::number;
use super::table::cells;
use super::words;
use crate::explanation::{Explanation, Holding};
use crate::statement::{Kind, LineRate, Origin};

const HOUR_PLACES: u32 = 6;

/// Writes an explanation, with up to `max_intervals` for each pair of workload and device.
pub fn render(explanation: &Explanation, max_intervals: usize) -> String {
    let Explanation { month, status, line, holdings, days, .. } = explanation;
    let simulated = if explanation.simulated { SIMULATED_NOTICE } else { "" };
    let mut text = format!("{}Line {} of {month} ({status})\n{simulated}\n", words::what_if_line(*status), line.id);
    for (label, value) in facts(explanation) {
        if !value.is_empty() {
            text += &format!("{label:<11}{value}\n");
        }
    }

    if !holdings.is_empty() {
        let header = cells(["Workload", "Node", "Device", "GPU-hours", "Cost", "Basis", "From", "Until"]);
        let rows = holdings.iter().flat_map(|holding| holding_rows(holding, max_intervals)).collect();
        text += &format!("\n{}\n", layout(header, rows, 3..5));
    } else if matches!(line.kind, Kind::Reservation | Kind::Idle) && !days.is_empty() {
        let rows = days.iter().map(|day| vec![day.day.clone(), words::total(day.cost)]).collect();
        text += &format!("\n{}\n", layout(cells(["Day", "Cost"]), rows, 1..2));
    }
    if let Some(omitted) = &explanation.omitted {
        let count = explanation.holding_count - holdings.len() as u64;
        let total = words::omitted(omitted);
        text += &format!("\n{count} more pairs of workload and device come to {total}; --all shows them.\n");
    }
    text
}

/// Returns the labels and values that are listed above the table.
fn facts(explanation: &Explanation) -> Vec<(&'static str, String)> {
    let line = &explanation.line;
    let mut facts = vec![("Tenant", printable(&explanation.tenant)), ("For", words::subject(line))];
    if let Some(sharing) = line.sharing {
        facts.push(("Sharing", <&str>::from(sharing).to_owned()));
    }
    if let Some(correction) = &explanation.correction {
        facts.push(("Corrects", words::corrects(correction)));
        facts.push(("Cause", words::cause(correction)));
    }
    facts.push(("GPU-hours", words::hours(line, HOUR_PLACES)));
    facts.push(("Basis", words::remarks(line, HOUR_PLACES)));
    if let Some(rate) = &line.rate {
        facts.push(("Rate", words::rate(line, HOUR_PLACES)));
        facts.push(("Set by", price_source(rate)));
    }
    if let Some(pool) = &explanation.pool {
        let cost = words::money(pool.cost);
        let reserved = words::money(pool.from_reservations);
        let hours = number(pool.gpu_hours, HOUR_PLACES);
        facts.push(("Pool", format!("{cost}, less {reserved} from reservations, over {hours} GPU-hours")));
    }
    if let Some(idle) = &explanation.idle {
        let spread = words::money(idle.spread);
        let hours = number(idle.gpu_hours - idle.reserved_gpu_hours, HOUR_PLACES);
        facts.push(("Part of", format!("{spread}, for {hours} idle and stranded GPU-hours at the rates")));
    }
    facts.push(("Cost", format!("{} {}", words::cost(line), explanation.currency)));
    facts
}

/// Names the entry of the configuration that set a price, with its dates.
fn price_source(rate: &LineRate) -> String {
    let mut text = match rate.origin {
        Origin::Rate | Origin::Recovery => format!("[[rate]] number {}", rate.entry),
        Origin::LaterRate => "a [[rate]] that was added after the close".to_owned(),
        Origin::Reservation | Origin::Burst => format!("[[reservation]] number {}", rate.entry),
    };
    if let Some(from) = &rate.from {
        text += &format!(", from {from}");
    }
    if let Some(until) = &rate.until {
        text += &format!(", until {until}");
    }
    text
}

/// Returns a row for each interval of a holding. Only the first of them has the holding's own figures.
fn holding_rows(holding: &Holding, max_intervals: usize) -> Vec<Vec<String>> {
    let shown = holding.intervals.iter().take(max_intervals);
    let mut times: Vec<[String; 2]> =
        shown.map(|interval| [interval.start.to_string(), interval.end.to_string()]).collect();
    let left_out = holding.intervals.len() - times.len();
    if left_out > 0 {
        times.push([format!("and {left_out} more (--all)"), String::new()]);
    } else if times.is_empty() {
        times.push(["no longer in the ledger".to_owned(), String::new()]);
    }

    let name_or_dash = |name: &Option<String>| name.as_deref().map_or("-".to_owned(), printable);
    let mut figures = [
        printable(&holding.workload),
        name_or_dash(&holding.node),
        name_or_dash(&holding.gpu_uuid),
        number(holding.gpu_hours, HOUR_PLACES),
        holding.cost.map_or("-".to_owned(), words::money),
        holding.basis.join(", "),
    ];
    let mut rows = Vec::new();
    for from_and_until in times {
        rows.push(std::mem::take(&mut figures).into_iter().chain(from_and_until).collect());
    }
    rows
}
