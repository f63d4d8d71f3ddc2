//! Takes usage to the aggregator.

pub mod push;
pub mod spool;
pub mod upstream;
