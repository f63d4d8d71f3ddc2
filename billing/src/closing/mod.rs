//! Closing a month, which freezes its statement for good: the checks before it, and the chain of months after it.

mod chain;
mod preview;
mod review;

pub use self::chain::{ClosedMonth, ClosedMonths, link_hash};
pub use self::preview::{Preview, TenantChange, UnusedRate, preview_close};
pub use self::review::{NodeGap, Review, review_close};
