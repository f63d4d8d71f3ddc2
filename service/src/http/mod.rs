//! The HTTP server and client that both programs use.
//!
//! The [`server`] takes TLS, users and headers from a [`web_config`], and the [`client`] has certificates and a token.
//! Both read their files again when those are renewed.

mod api_error;
pub mod client;
pub mod host;
mod peer_user;
mod pem;
pub mod rate;
pub mod server;
mod tls;
pub mod users;
mod verifier;
mod watched;
pub mod web_config;

pub use self::api_error::ApiError;
pub use self::tls::provider;
pub use self::watched::FileError;
