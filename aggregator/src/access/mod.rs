//! Who may see and do what. Everything here is pure.

mod audience;
mod caller;
mod token;

pub use self::audience::as_seen_by;
pub use self::caller::{Caller, Need};
pub use self::token::{Grant, Issued, Role, Secret, Token, TokenOrder, TokenState, Tokens};
