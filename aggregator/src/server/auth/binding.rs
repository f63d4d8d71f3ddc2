//! The names under which a node's token may deliver usage.

use std::fmt;

use gpuledger_model::wire::Origin;

/// The cluster and the node that a token is bound to. A name that is `None` is not restricted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct NodeBinding {
    pub cluster: Option<String>,
    pub node: Option<String>,
}

impl NodeBinding {
    /// Whether a batch from `origin` has the names that are bound.
    pub fn allows(&self, origin: &Origin) -> bool {
        self.apply_to(origin) == *origin
    }

    /// Returns `origin` with the bound names in place of its own.
    pub fn apply_to(&self, origin: &Origin) -> Origin {
        Origin {
            cluster: self.cluster.as_ref().unwrap_or(&origin.cluster).clone(),
            node: self.node.as_ref().unwrap_or(&origin.node).clone(),
            simulated: origin.simulated,
        }
    }
}

impl fmt::Display for NodeBinding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.node, &self.cluster) {
            (Some(node), Some(cluster)) => write!(formatter, "node {node}, cluster {cluster}"),
            (Some(node), None) => write!(formatter, "node {node}"),
            (None, Some(cluster)) => write!(formatter, "cluster {cluster}"),
            (None, None) => write!(formatter, "any node"),
        }
    }
}
