//! The state that all requests share.

use std::path::PathBuf;
use std::sync::Arc;

use gpuledger_service::config::LiveConfig;
use prometheus_client::registry::Registry;

use super::auth::{PodTokens, Sessions};
use super::limits::Limits;
use crate::ingest::Committer;
use crate::ledger::Ledger;
use crate::metrics::Metrics;

/// The parts of the aggregator that the server is started with.
pub struct ServerParts {
    pub ledger: Arc<Ledger>,
    /// The ledger's data folder.
    pub folder: PathBuf,
    pub config: Arc<LiveConfig>,
    pub committer: Committer,
    pub metrics: Arc<Metrics>,
    /// The collectors that `/metrics` reports.
    pub registry: Registry,
    /// This is set if nodes may authenticate with their pods' service-account tokens.
    pub pod_tokens: Option<PodTokens>,
    /// Whether all usage and terms are simulated, so that any local user may read them while there is no token.
    pub is_public_demo: bool,
}

/// The state that all requests share, on the public port and the private one alike.
pub struct ServerState {
    pub(super) parts: ServerParts,
    pub(super) sessions: Sessions,
    pub(super) limits: Limits,
}

impl ServerState {
    pub fn new(parts: ServerParts) -> Arc<ServerState> {
        Arc::new(ServerState { parts, sessions: Sessions::default(), limits: Limits::default() })
    }

    /// Whether requests need a token. Until they do, the server listens on loopback and checks the client's Unix user.
    pub(super) fn needs_tokens(&self) -> bool {
        self.parts.pod_tokens.is_some() || !self.parts.ledger.tokens().0.is_empty()
    }
}
