//! The view of the nodes, each with its coverage in a month.

use gpuledger_billing::render::numbers::number;
use gpuledger_model::text::printable;
use maud::{Markup, html};

use super::ViewResult;
use super::components::{UNKNOWN, empty_state, percent};
use super::page::Page;
use crate::fleet::{NodeLine, Presence};

pub(crate) fn view(page: &Page) -> ViewResult {
    let context = page.context;
    let mut nodes = context.ledger().nodes(page.month, context.config(), context.now)?;
    let is_simulated = nodes.iter().any(|node| node.simulated);
    let has_nodes = !nodes.is_empty();

    nodes.retain(|node| matches_search(page, node));
    // The nodes that need attention come first, and the retired ones last.
    nodes.sort_by_key(|node| {
        (node.state == Presence::Retired, node.state == Presence::Reporting, node.problems.is_empty())
    });
    let (shown, pager) = page.paginate(&nodes);

    let content = html! {
        section {
            @if has_nodes {
                (page.search_box("Node, cluster or kind"))
                @if shown.is_empty() {
                    (empty_state("No node matches."))
                } @else {
                    div.wide {
                        table {
                            thead { tr { th { "Node" } th { "State" } th.n { "GPUs" } th.n { "Coverage" } } }
                            tbody { @for node in shown { (table_row(page, node)) } }
                        }
                    }
                    (pager)
                }
            } @else {
                (empty_state("No node has reported, and none is expected."))
            }
        }
    };
    Ok(page.layout("nodes", "Nodes", is_simulated, content))
}

fn matches_search(page: &Page, node: &NodeLine) -> bool {
    page.matches_search(&node.node)
        || node.cluster.as_ref().is_some_and(|cluster| page.matches_search(cluster))
        || node.node_kind.as_ref().is_some_and(|kind| page.matches_search(kind))
}

fn table_row(page: &Page, node: &NodeLine) -> Markup {
    let state: &str = node.state.into();
    html! {
        tr {
            td {
                @if let Some(cluster) = &node.cluster { span.soft { (printable(cluster)) "/" } }
                (printable(&node.node))
                @if let Some(kind) = &node.node_kind { small { (printable(kind)) } }
                @for problem in &node.problems { small { (printable(problem)) } }
                @if let Some(reason) = &node.retired_because { small { (printable(reason)) } }
            }
            td {
                span class={ "chip " (state) } { (state) }
                @if let Some(time) = node.last_heard { small { (page.local_time(time)) } }
            }
            td.n { @if let Some(gpus) = node.gpus { (gpus) } @else { (UNKNOWN) } }
            td.n {
                (percent(node.coverage))
                @if !node.unobserved_gpu_hours.is_zero() {
                    small { (number(node.unobserved_gpu_hours, 2)) " GPU-hours unobserved" }
                }
            }
        }
    }
}
