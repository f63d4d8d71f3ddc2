//! What the handlers of the API and of the web page are built from: extractors, typed parameters, replies, and reads
//! of the ledger that are limited to what the caller may see.
//!
//! No error about a parameter quotes its value, so none can be made to show a secret or another tenant's name.

mod context;
mod extract;
mod param;
mod reply;
mod visible;

pub(super) use self::context::RequestContext;
pub(super) use self::extract::{JsonBody, Path, Query};
pub(super) use self::param::{CommaList, FromParam, Param, Repeated, parse_segment};
pub(super) use self::reply::{PlainText, Reply, describe_response, internal_error, media_type};
pub(super) use self::visible::FindingFilter;
