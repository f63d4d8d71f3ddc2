//! Shows the node to monitoring systems. Nothing here is the source of a bill, and nothing here reaches the driver.
//!
//! [`prometheus`] adds up what the node's steps have returned, and reads the statuses that the other layers publish.
//! [`http`] serves that, [`dcgm`] adds dcgm-exporter's series, and `otlp` pushes it to a collector. Only
//! `daemon` imports this module.

pub mod dcgm;
pub mod http;
pub(crate) mod otlp;
pub mod prometheus;
