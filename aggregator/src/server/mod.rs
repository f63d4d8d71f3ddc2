//! The aggregator's HTTP server: a JSON API and a web page.
//!
//! Start with [`routing::table`], which lists every route with its permission and its handler. A request first passes
//! the guard in [`routing`], which identifies the caller with [`auth`], checks the permission and applies the
//! [`limits`]. The handler, in `api` or `web`, then receives typed parameters through the extractors in `request`.

mod api;
pub mod auth;
pub mod limits;
mod request;
pub mod routing;
mod state;
mod web;

pub use self::state::{ServerParts, ServerState};
