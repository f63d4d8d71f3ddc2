//! An explanation as text for a terminal.

use gpuledger_model::text::printable;
use gpuledger_model::text::table::{SIMULATED, layout};

use super::numbers::number;
use super::words;
use crate::explanation::{Explanation, Holding};
use crate::{Kind, Origin};

const PLACES: u32 = 6;

/// It shows up to `most_intervals` of each workload and device.
pub fn render(own: &Explanation, most_intervals: usize) -> String {
    let Explanation { month, status, currency, line, .. } = own;
    let mut text = format!("Line {} of {month} ({status})\n{}\n", line.id, if own.simulated { SIMULATED } else { "" });
    text.insert_str(0, &words::what_if_line(*status));
    let mut facts = vec![("Tenant", printable(&own.tenant)), ("For", words::subject(line))];
    facts.extend(line.sharing.map(|sharing| ("Sharing", <&str>::from(sharing).to_owned())));
    if let Some(correction) = &own.correction {
        facts.extend([("Corrects", words::corrects(correction)), ("Cause", words::cause(correction))]);
    }
    facts.extend([("GPU-hours", words::hours(line, PLACES)), ("Basis", words::remarks(line, PLACES))]);
    if let Some(rate) = &line.rate {
        let entry = match rate.origin {
            Origin::Rate | Origin::Recovery => format!("[[rate]] number {}", rate.entry),
            Origin::LaterRate => "a [[rate]] that was added after the close".to_owned(),
            Origin::Reservation | Origin::Burst => format!("[[reservation]] number {}", rate.entry),
        };
        let bounds = [("from", &rate.from), ("until", &rate.until)]
            .map(|(word, time)| time.as_ref().map(|time| format!(", {word} {time}")));
        facts.extend([
            ("Rate", words::rate(line, PLACES)),
            ("Set by", entry + &bounds.into_iter().flatten().collect::<String>()),
        ]);
    }
    if let Some(pool) = &own.pool {
        let [cost, reserved] = [pool.cost, pool.from_reservations].map(words::money);
        facts.push((
            "Pool",
            format!("{cost}, less {reserved} from reservations, over {} GPU-hours", number(pool.gpu_hours, PLACES)),
        ));
    }
    if let Some(idle) = &own.idle {
        let hours = number(idle.gpu_hours - idle.reserved_gpu_hours, PLACES);
        facts.push((
            "Part of",
            format!("{}, for {hours} idle and stranded GPU-hours at the rates", words::money(idle.spread)),
        ));
    }
    facts.push(("Cost", format!("{} {currency}", words::cost(line))));
    facts.iter().filter(|fact| !fact.1.is_empty()).for_each(|(name, value)| text += &format!("{name:<11}{value}\n"));

    if !own.holdings.is_empty() {
        let names =
            ["Workload", "Node", "Device", "GPU-hours", "Cost", "Basis", "From", "Until"].map(str::to_owned).into();
        let rows = own.holdings.iter().flat_map(|holding| rows(holding, most_intervals)).collect();
        text += &format!("\n{}\n", layout(names, rows, 3..5));
    } else if matches!(line.kind, Kind::Reservation | Kind::Idle) && !own.days.is_empty() {
        let rows = own.days.iter().map(|day| vec![day.day.clone(), words::total(day.cost)]).collect();
        text += &format!("\n{}\n", layout(vec!["Day".to_owned(), "Cost".to_owned()], rows, 1..2));
    }
    if let Some(omitted) = &own.omitted {
        let more = own.holding_count - own.holdings.len() as u64;
        text += &format!(
            "\n{more} more pairs of workload and device come to {}; --all shows them.\n",
            words::omitted(omitted)
        );
    }
    text
}

fn rows(holding: &Holding, most_intervals: usize) -> Vec<Vec<String>> {
    let name = |name: &Option<String>| name.as_deref().map_or("-".to_owned(), printable);
    let mut front = [
        printable(&holding.workload),
        name(&holding.node),
        name(&holding.gpu_uuid),
        number(holding.gpu_hours, PLACES),
        holding.cost.map_or("-".to_owned(), words::money),
        holding.basis.join(", "),
    ];
    let mut times: Vec<_> =
        holding.intervals.iter().take(most_intervals).map(|own| [own.start.to_string(), own.end.to_string()]).collect();
    match holding.intervals.len() - times.len() {
        0 if times.is_empty() => times.push(["no longer in the ledger".to_owned(), String::new()]),
        0 => {}
        more => times.push([format!("and {more} more (--all)"), String::new()]),
    }
    times.into_iter().map(|own| front.iter_mut().map(std::mem::take).chain(own).collect()).collect()
}
