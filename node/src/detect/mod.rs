//! Finds slowed workloads and breaches of isolation, and follows each finding from its start to its end.
//! Everything here is pure: it takes values and a time.

pub mod contention;
mod episodes;
pub mod isolation;

pub use self::episodes::{Condition, Episodes};
