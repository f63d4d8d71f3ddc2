//! Tokens, and what a tenant may know of a finding.
//!
//! These are pure values and rules that the store, the alerts and the command socket share with the HTTP server.
//! Checking the credentials of a request is the job of `server::auth`.

mod finding_view;
mod token;

pub use self::finding_view::{as_seen_by, evidence_of};
pub use self::token::{Grant, IssueTokenCommand, IssuedToken, Role, Secret, Token, TokenState, Tokens};
