//! The fleet as a whole: which nodes are there, and the findings that no single node can make.
//! Everything here is pure.

mod drift;
mod holdings;
mod line;
mod presence;
pub mod table;

use gpuledger_model::config::Config;
use gpuledger_model::finding::Finding;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::report::NodeReport;

pub use self::holdings::TenantHolding;
pub use self::line::{Coverage, NodeLine};
pub use self::presence::{Heard, NodeState, Presence, states};

/// A node that is reporting, with its latest report.
#[derive(Clone, Copy)]
struct Reporting<'a> {
    heard: &'a Heard,
    report: &'a NodeReport,
}

fn reporting(nodes: &[NodeState]) -> Vec<Reporting<'_>> {
    let heard = nodes.iter().filter(|node| node.presence == Presence::Reporting).filter_map(|node| node.heard.as_ref());
    heard.filter_map(|heard| Some(Reporting { heard, report: heard.report.as_ref()? })).collect()
}

pub fn by_tenant(nodes: &[NodeState], config: &Config, now: Timestamp) -> Vec<TenantHolding> {
    holdings::by_tenant(&reporting(nodes), config, now)
}

/// All that holds now.
pub fn findings(nodes: &[NodeState], config: &Config, now: Timestamp) -> Vec<Finding> {
    let reporting = reporting(nodes);
    [
        presence::findings(nodes, config, now),
        drift::findings(&reporting, config, now),
        holdings::findings(&reporting, config, now),
    ]
    .concat()
}
