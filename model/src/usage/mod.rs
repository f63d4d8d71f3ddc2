//! Metered GPU time: the records that a node books, the spans that they balance in, and goodput.

pub mod goodput;
pub mod record;
pub mod span;
