//! A seeded GPU fleet that knows its true usage.
//!
//! It shares no code with the product, so that [`truth`] is an independent check of a statement.

pub mod contention;
pub mod fleet;
pub mod fuzz;
pub mod kernels;
pub mod scenarios;
pub mod truth;
