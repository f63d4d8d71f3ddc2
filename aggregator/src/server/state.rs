//! The state that all requests share.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gpuledger_service::config::LiveConfig;
use prometheus_client::registry::Registry;
use uuid::Uuid;

use super::auth::oidc::RelyingParty;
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
    pub(super) relying_party: RelyingParty,
    /// The secret from which the ids of the findings that signed-in people see are made.
    pub(super) person_salt: String,
    has_had_provider: AtomicBool,
}

impl ServerState {
    pub fn new(parts: ServerParts) -> Arc<ServerState> {
        let state = ServerState {
            parts,
            sessions: Sessions::default(),
            limits: Limits::default(),
            relying_party: RelyingParty::default(),
            person_salt: Uuid::new_v4().to_string(),
            has_had_provider: AtomicBool::new(false),
        };
        state.note_provider();
        Arc::new(state)
    }

    /// Whether the ledger has ever had a token, or pods have theirs.
    pub(super) fn has_tokens(&self) -> bool {
        self.parts.pod_tokens.is_some() || !self.parts.ledger.tokens().0.is_empty()
    }

    /// Whether requests need a token or a session. Until they do, the server listens on loopback and checks the client's
    /// Unix user.
    pub(super) fn needs_tokens(&self) -> bool {
        self.note_provider();
        self.has_tokens() || self.has_had_provider.load(Ordering::Relaxed)
    }

    /// Remembers that `[oidc]` has been in force. A reload that removes it must not open the server again, because the
    /// proxy that was put in front of it would pass for a trusted Unix user.
    fn note_provider(&self) {
        let has_provider = self.parts.config.get().config.oidc.is_some();
        if has_provider && !self.has_had_provider.swap(true, Ordering::Relaxed) && !self.has_tokens() {
            tracing::warn!(
                "with [oidc], nodes and Prometheus need tokens, and the ledger has none. Usage waits on its node until \
                 that has one from `gpuledger token create --role node`"
            );
        }
    }
}
