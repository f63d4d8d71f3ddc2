//! The fleet as a whole: which nodes are there, and the findings that no single node can make.
//!
//! Each node sends a status report with its batches. This module compares the latest reports, to find nodes that are
//! silent or missing, nodes that differ from their peers, and tenants that hold too much across nodes. It does no I/O.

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
pub use self::presence::{KnownNode, NodeState, Presence, node_states};

/// A node that is reporting, with its latest status report.
#[derive(Clone, Copy)]
struct ReportingNode<'a> {
    known: &'a KnownNode,
    report: &'a NodeReport,
}

fn reporting(nodes: &[NodeState]) -> Vec<ReportingNode<'_>> {
    let mut reporting = Vec::new();
    for node in nodes {
        if node.presence == Presence::Reporting
            && let Some(known) = &node.known
            && let Some(report) = &known.report
        {
            reporting.push(ReportingNode { known, report });
        }
    }
    reporting
}

/// Returns the GPUs that each tenant holds at present.
pub fn holdings_by_tenant(nodes: &[NodeState], config: &Config, now: Timestamp) -> Vec<TenantHolding> {
    holdings::by_tenant(&reporting(nodes), config, now)
}

/// Returns all findings about the fleet that apply at present.
pub fn findings(nodes: &[NodeState], config: &Config, now: Timestamp) -> Vec<Finding> {
    let reporting = reporting(nodes);
    [
        presence::findings(nodes, config, now),
        drift::findings(&reporting, config, now),
        holdings::findings(&reporting, config, now),
    ]
    .concat()
}
