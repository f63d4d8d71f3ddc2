//! HTTP as both programs speak it.
//!
//! The [`server`] takes TLS, users and headers from a [`web_config`], and the [`client`] has certificates and a token.
//! Both follow their files as those are renewed.

pub mod client;
pub mod host;
mod peer_user;
mod pem;
pub mod rate;
mod refusal;
pub mod server;
mod tls;
pub mod users;
mod verifier;
mod watched;
pub mod web_config;

pub use self::refusal::Refusal;
pub use self::tls::provider;
pub use self::watched::FileError;
