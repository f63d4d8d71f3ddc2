//! Lays out findings and nodes for a terminal.

use std::collections::BTreeSet;

use gpuledger_billing::render::numbers::number;
use gpuledger_model::finding::Finding;
use gpuledger_model::finding::contention::Impact;
use gpuledger_model::text::table::{SIMULATED_NOTICE, layout};
use gpuledger_model::text::{join_with_and, printable};
use gpuledger_model::time::{Month, Timestamp};
use rust_decimal::{Decimal, RoundingStrategy};

use super::{NodeLine, Presence};

fn to_second(time: Timestamp) -> Timestamp {
    time.floor(1_000)
}

/// Returns `CLUSTER/NODE`, or as much of it as is known.
fn location(cluster: Option<&str>, node: Option<&str>) -> String {
    [cluster, node].into_iter().flatten().collect::<Vec<_>>().join("/")
}

/// Gives each finding a few lines, since its sentences are too long for a table.
pub fn findings(findings: &[Finding]) -> String {
    if findings.is_empty() {
        return "No findings.\n".to_owned();
    }
    let mut paragraphs = Vec::new();
    if findings.iter().any(|finding| finding.simulated) {
        paragraphs.push(SIMULATED_NOTICE.to_owned());
    }
    paragraphs.extend(findings.iter().map(finding_paragraph));
    paragraphs.join("\n")
}

fn finding_paragraph(finding: &Finding) -> String {
    let mut lines = vec![finding_heading(finding), finding.summary.clone()];
    if let Some(loss) = finding.impact.as_ref().and_then(Impact::describe_loss) {
        lines.push(loss);
    }
    lines.push(match &finding.accepted {
        Some(accepted) => format!("Accepted until {}: {}", accepted.until, accepted.reason),
        None => finding.advice.clone(),
    });
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n    ") + "\n"
}

fn finding_heading(finding: &Finding) -> String {
    let mut parts = vec![finding.id.clone(), finding.severity.to_string(), finding.kind.clone()];
    let location = location(finding.cluster.as_deref(), finding.node.as_deref());
    if !location.is_empty() {
        parts.push(location);
    }
    if let Some(uuid) = &finding.gpu_uuid {
        parts.push(uuid.clone());
    }
    parts.push(match finding.end {
        Some(end) => format!("from {} to {}", to_second(finding.start), to_second(end)),
        None => format!("since {}", to_second(finding.start)),
    });
    if finding.page {
        parts.push("PAGES".to_owned());
    }
    parts.join("  ")
}

/// Returns a table of the nodes, followed by their problems and the reasons for their retirement.
pub fn nodes(nodes: &[NodeLine], month: Month) -> String {
    if nodes.is_empty() {
        return "No node has reported, and none is expected.\n".to_owned();
    }
    let header = ["Node", "State", "GPUs", "Coverage", "Unobserved", "Unattributed", "Last heard", "Driver", "Kind"];
    let banner = if nodes.iter().any(|node| node.simulated) { SIMULATED_NOTICE } else { "" };
    let table = layout(header.map(str::to_owned).into(), nodes.iter().map(node_row).collect(), 2..6);
    let mut text = format!("Nodes, with their coverage and GPU-hours in {month}\n{banner}\n{table}\n");

    let notes: Vec<String> = nodes.iter().flat_map(node_notes).collect();
    if !notes.is_empty() {
        text += &format!("\n{}\n", notes.join("\n"));
    }
    text
}

fn node_row(node: &NodeLine) -> Vec<String> {
    let drivers: BTreeSet<_> = node.devices.iter().filter_map(|device| device.facts.driver_version.as_ref()).collect();
    // The share is rounded down, so that a node with any gap never shows 100%.
    let percent = |share: Decimal| (share * Decimal::ONE_HUNDRED).round_dp_with_strategy(2, RoundingStrategy::ToZero);
    let has_capacity = node.coverage.is_some();
    let cells = [
        Some(location(node.cluster.as_deref(), Some(&node.node))),
        Some(<&str>::from(node.state).to_owned()),
        node.gpus.map(|gpus| gpus.to_string()),
        node.coverage.map(|share| format!("{}%", number(percent(share), 2))),
        has_capacity.then(|| number(node.unobserved_gpu_hours, 2)),
        has_capacity.then(|| number(node.unattributed_gpu_hours, 2)),
        node.last_heard.map(|time| to_second(time).to_string()),
        Some(join_with_and(drivers)).filter(|text| !text.is_empty()),
        node.node_kind.clone(),
    ];
    cells.map(|cell| cell.map_or_else(|| "-".to_owned(), |text| printable(&text))).to_vec()
}

fn node_notes(node: &NodeLine) -> Vec<String> {
    let mut notes = if node.state == Presence::Retired { Vec::new() } else { node.problems.clone() };
    if let Some(reason) = &node.retired_because {
        notes.push(format!("retired: {reason}"));
    }
    let location = location(node.cluster.as_deref(), Some(&node.node));
    notes.iter().map(|note| printable(&format!("{location}: {note}"))).collect()
}
