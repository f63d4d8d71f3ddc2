//! Findings and nodes for a terminal.

use std::collections::BTreeSet;

use gpuledger_billing::render::numbers::number;
use gpuledger_model::finding::Finding;
use gpuledger_model::finding::contention::Harm;
use gpuledger_model::text::table::{SIMULATED, layout};
use gpuledger_model::text::{in_words, printable};
use gpuledger_model::time::{Month, Timestamp};
use rust_decimal::{Decimal, RoundingStrategy};

use super::{NodeLine, Presence};

fn to_second(time: Timestamp) -> Timestamp {
    time.floor(1_000)
}

fn place(cluster: &Option<String>, node: Option<&String>) -> String {
    cluster.iter().chain(node).map(String::as_str).collect::<Vec<_>>().join("/")
}

/// A few lines for each, since its sentences are too long for a table.
pub fn findings(findings: &[Finding]) -> String {
    let paragraph = |finding: &Finding| {
        let Finding { id, kind, severity, summary, advice, .. } = finding;
        let when = match finding.end {
            Some(end) => format!("from {} to {}", to_second(finding.start), to_second(end)),
            None => format!("since {}", to_second(finding.start)),
        };
        let place = Some(place(&finding.cluster, finding.node.as_ref())).filter(|place| !place.is_empty());
        let head =
            [id.clone(), severity.to_string(), kind.clone()].into_iter().chain(place).chain(finding.gpu_uuid.clone());
        let head: Vec<String> = head.chain([when]).chain(finding.page.then(|| "PAGES".to_owned())).collect();
        let last = match &finding.accepted {
            Some(accepted) => format!("Accepted until {}: {}", accepted.until, accepted.reason),
            None => advice.clone(),
        };
        let lines =
            [head.join("  "), summary.clone()].into_iter().chain(finding.harm.as_ref().and_then(Harm::loss_in_words));
        Vec::from_iter(lines.chain([last]).map(|line| printable(&line))).join("\n    ") + "\n"
    };
    let banner = findings.iter().any(|finding| finding.simulated).then(|| SIMULATED.to_owned());
    let none = findings.is_empty().then(|| "No findings.\n".to_owned());
    banner.into_iter().chain(findings.iter().map(paragraph)).chain(none).collect::<Vec<_>>().join("\n")
}

pub fn nodes(nodes: &[NodeLine], month: Month) -> String {
    if nodes.is_empty() {
        return "No node has reported, and none is expected.\n".to_owned();
    }
    let row = |line: &NodeLine| {
        let drivers: BTreeSet<_> = line.devices.iter().filter_map(|own| own.facts.driver_version.as_ref()).collect();
        // Rounded down, so that a node with any gap never shows as whole.
        let percent =
            |share: Decimal| (share * Decimal::ONE_HUNDRED).round_dp_with_strategy(2, RoundingStrategy::ToZero);
        let cells = [
            Some(place(&line.cluster, Some(&line.node))),
            Some(<&str>::from(line.state).to_owned()),
            line.gpus.map(|gpus| gpus.to_string()),
            line.coverage.map(|share| format!("{}%", number(percent(share), 2))),
            line.coverage.map(|_| number(line.unobserved_gpu_hours, 2)),
            line.coverage.map(|_| number(line.unattributed_gpu_hours, 2)),
            line.last_heard.map(|time| to_second(time).to_string()),
            Some(in_words(drivers)).filter(|text| !text.is_empty()),
            line.node_kind.clone(),
        ];
        cells.map(|cell| cell.map_or_else(|| "-".to_owned(), |text| printable(&text))).to_vec()
    };
    let header = ["Node", "State", "GPUs", "Coverage", "Unobserved", "Unattributed", "Last heard", "Driver", "Kind"];
    let banner = if nodes.iter().any(|line| line.simulated) { SIMULATED } else { "" };
    let table = layout(header.map(str::to_owned).into(), nodes.iter().map(row).collect(), 2..6);
    let notes = nodes.iter().flat_map(|line| {
        let problems = line.problems.iter().filter(|_| line.state != Presence::Retired).cloned();
        let notes = problems.chain(line.retired_because.iter().map(|reason| format!("retired: {reason}")));
        notes.map(|note| format!("\n{}", printable(&format!("{}: {note}", place(&line.cluster, Some(&line.node))))))
    });
    let notes: String = notes.collect();
    let end = if notes.is_empty() { "" } else { "\n" };
    format!("Nodes, with their coverage and GPU-hours in {month}\n{banner}\n{table}\n{notes}{end}")
}
