//! Turns the table of routes into a router and an OpenAPI document.
//!
//! Each row of the [`table`] names a method, a path, a permission and a handler. The router puts the guard in front of
//! every handler, with that row's permission, so no route can be served without one.

mod guard;
pub mod openapi;
pub mod route;
pub mod table;

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::MethodRouter;

use self::guard::Guard;
use self::route::Route;
use super::ServerState;
use super::auth::{Permission, Port};

impl ServerState {
    /// Builds the router of the public port, which has every route.
    pub fn router(self: &Arc<Self>) -> Router {
        self.build_router(Port::Public, table::routes())
    }

    /// Builds the router for the exporter inside this process, which has no token or certificate.
    ///
    /// It has only the routes for nodes, and answers only a client that sends the secret with this hash.
    pub fn private_router(self: &Arc<Self>, secret_sha256: String) -> Router {
        let mut routes = table::routes();
        routes.retain(|route| route.spec.permission == Permission::Deliver);
        self.build_router(Port::Private { secret_sha256: secret_sha256.into() }, routes)
    }

    fn build_router(self: &Arc<Self>, port: Port, routes: Vec<Route>) -> Router {
        let guard = Guard { server: self.clone(), port };

        let mut router = Router::new();
        for Route { spec, handler } in routes {
            let path = spec.path;
            let layer = from_fn_with_state((guard.clone(), Arc::new(spec)), guard::protect);
            router = router.route(path, MethodRouter::from(handler).route_layer(layer));
        }

        let reject_with = |status: StatusCode| {
            let guard = guard.clone();
            move |request: Request| guard.reject_unrouted(status, request)
        };
        router
            .method_not_allowed_fallback(reject_with(StatusCode::METHOD_NOT_ALLOWED))
            .fallback(reject_with(StatusCode::NOT_FOUND))
    }
}
