//! The nodes, with a month's coverage.

use gpuledger_billing::render::numbers::number;
use gpuledger_model::text::printable;
use maud::html;

use super::page::Page;
use super::parts::{UNKNOWN, empty, percent};
use crate::fleet::Presence;
use crate::server::api::call::Call;
use crate::server::api::route::Reply;

pub(crate) fn nodes(call: &Call) -> Reply {
    let page = Page::new(call)?;
    let mut all = call.store().nodes(page.month, call.config(), call.now)?;
    let (simulated, any) = (all.iter().any(|own| own.simulated), !all.is_empty());
    all.retain(|own| [&own.node].into_iter().chain(&own.cluster).chain(&own.node_kind).any(|own| page.finds(own)));
    // Those that need a look come first.
    all.sort_by_key(|own| (own.state == Presence::Retired, own.state == Presence::Reporting, own.problems.is_empty()));
    let (shown, pager) = page.paged(&all);
    let content = html! {
        section {
            @if !any { (empty("No node has reported, and none is expected.")) } @else {
                (page.search("Node, cluster or kind"))
                @if shown.is_empty() { (empty("No node matches.")) } @else { div.wide { table {
                    thead { tr { th { "Node" } th { "Now" } th.n { "GPUs" } th.n { "Coverage" } } }
                    tbody { @for own in shown { tr {
                        td {
                            @if let Some(cluster) = &own.cluster { span.soft { (printable(cluster)) "/" } } (printable(&own.node))
                            @for note in own.node_kind.iter().chain(&own.problems).chain(&own.retired_because) { small { (printable(note)) } }
                        }
                        td {
                            span class={ "chip " (<&str>::from(own.state)) } { (<&str>::from(own.state)) }
                            @if let Some(time) = own.last_heard { small { (page.clock(time)) } }
                        }
                        td.n { (own.gpus.map_or(UNKNOWN.to_owned(), |own| own.to_string())) }
                        td.n {
                            (percent(own.coverage))
                            @if !own.unobserved_gpu_hours.is_zero() { small { (number(own.unobserved_gpu_hours, 2)) " GPU-hours unobserved" } }
                        }
                    } } }
                } } (pager) }
            }
        }
    };
    page.show("nodes", "Nodes", simulated, content)
}
