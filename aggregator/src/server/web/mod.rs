//! The web page. Each view is one document with no script and no outside asset, and its links are relative, so it
//! works under any prefix.

mod contention;
mod corrections;
mod downloads;
mod findings;
mod frame;
mod goodput;
mod line;
mod nodes;
mod overview;
mod page;
mod parts;
mod session;
mod tenant;
mod tenants;
mod timeline;

pub(crate) use self::contention::contention;
pub(crate) use self::downloads::downloads;
pub(crate) use self::findings::findings;
pub(crate) use self::frame::refusal;
pub(crate) use self::goodput::goodput;
pub(crate) use self::line::line;
pub(crate) use self::nodes::nodes;
pub(crate) use self::overview::overview;
pub(crate) use self::session::{Sessions, sign_in, sign_out};
pub(crate) use self::tenant::tenant;
pub(crate) use self::tenants::tenants;

pub(crate) const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; \
    base-uri 'none'; frame-ancestors 'none'";
