//! Finds what an operator should know of. Everything here is pure: it takes values and a time.

pub mod contention;
mod episodes;
pub mod isolation;

pub use self::episodes::{Condition, Episodes};
