//! Shows the node.

pub mod dcgm;
pub mod http;
pub(crate) mod otlp;
pub mod prometheus;
