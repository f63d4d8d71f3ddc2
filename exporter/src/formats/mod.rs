//! The outside formats that more than one layer reads or writes.

pub mod dcgm;
pub(crate) mod prometheus_text;
pub mod recording;
