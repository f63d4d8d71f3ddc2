//! Simulated nodes that a test changes while an exporter meters them.

pub mod mps_node;
pub mod noisy_node;
pub mod shim_node;
