//! The aggregator's HTTP routes.
//!
//! One [`table`] lists them. The router, the check of a caller's role and the OpenAPI file all come from it.

pub(crate) mod call;
mod change;
mod deliver;
mod dispatch;
mod fleet;
pub(crate) mod gate;
pub mod limits;
pub(crate) mod money;
pub mod openapi;
mod opencost;
mod pod_tokens;
pub mod route;
pub mod table;

use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::routing::{MethodFilter, on};
use gpuledger_service::config::LiveConfig;
use prometheus_client::registry::Registry;

use self::gate::Door;
use self::limits::Limits;
pub use self::pod_tokens::PodTokens;
use super::web::Sessions;
use crate::access::Need;
use crate::ingest::Committer;
use crate::ledger::Ledger;
use crate::metrics::Metrics;

pub struct Parts {
    pub store: Arc<Ledger>,
    pub folder: PathBuf,
    pub config: Arc<LiveConfig>,
    pub committer: Committer,
    pub metrics: Arc<Metrics>,
    pub registry: Registry,
    pub pod_tokens: Option<PodTokens>,
    /// All its usage and terms are made up, so any user of this machine may read them while there is no token.
    pub is_public_demo: bool,
}

pub struct Api {
    pub(crate) parts: Parts,
    pub(crate) sessions: Sessions,
    limits: Limits,
}

impl Api {
    pub fn new(parts: Parts) -> Arc<Api> {
        Arc::new(Api { parts, sessions: Sessions::default(), limits: Limits::default() })
    }

    /// Whether requests need a token. Until then, the server listens on loopback and goes by the client's Unix user.
    fn needs_tokens(&self) -> bool {
        self.parts.pod_tokens.is_some() || !self.parts.store.tokens().0.is_empty()
    }

    pub fn router(self: &Arc<Self>) -> Router {
        self.behind(Door::Public)
    }

    /// For the exporter in this process, which has no token or certificate. It takes only batches, with the secret of this hash.
    pub fn private_router(self: &Arc<Self>, sha256: String) -> Router {
        self.behind(Door::Private(sha256.into()))
    }

    fn behind(self: &Arc<Self>, door: Door) -> Router {
        let handler = |target: dispatch::Target| {
            let (api, door) = (self.clone(), door.clone());
            move |request: Request| dispatch::answer(api, door, target, request)
        };
        let routes = table::ROUTES.iter().filter(|own| matches!(door, Door::Public) || own.need == Need::Deliver);
        let routes = routes.filter_map(|own| Some((own, MethodFilter::try_from(own.method.clone()).ok()?)));
        routes
            .fold(Router::new(), |router, (route, method)| router.route(route.path, on(method, handler(Ok(route)))))
            .method_not_allowed_fallback(handler(Err(axum::http::StatusCode::METHOD_NOT_ALLOWED)))
            .fallback(handler(Err(axum::http::StatusCode::NOT_FOUND)))
    }
}
