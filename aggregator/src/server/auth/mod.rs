//! Finds out who sent a request, and checks what that caller may do.
//!
//! A caller proves who it is with a bearer token, a browser session, a user name and password from the web config, or
//! the service-account token of an exporter's pod. A browser gets its session for a token, or from an OpenID provider
//! through `oidc`. Until the ledger has a token or a provider, the Unix user of the connection is enough. The `gate`
//! turns any of these into a `Caller`, and compares that with the [`Permission`] that the route requires.

mod binding;
mod caller;
pub(super) mod gate;
pub(super) mod oidc;
mod person;
mod pod_tokens;
mod service_account;
pub(super) mod session;
mod token_review;

pub(super) use self::binding::NodeBinding;
pub(super) use self::caller::Caller;
pub use self::caller::Permission;
pub(super) use self::gate::Port;
pub(super) use self::person::{CHOICE_PARAMETER, Person, PersonSession};
pub use self::pod_tokens::PodTokens;
pub use self::service_account::ServiceAccount;
pub(super) use self::session::Sessions;
