//! The program that runs on each GPU node. It does the I/O around the pure [`gpuledger_node::Node`].
//!
//! Data flows one way, and so do the imports:
//!
//! - [`collect`] reads the driver, /proc, the schedulers and the workloads, and makes the node's inputs.
//! - [`daemon`] steps the node with them, and hands each output to one of the next three.
//! - [`delivery`] spools usage and pushes it to the aggregator.
//! - [`enforce`] steps the controller, and carries out its decisions through MPS and the schedulers.
//! - [`export`] shows the node's outputs and the other parts' statuses to Prometheus and to OTLP.
//! - [`cli`] parses the command line.
//!
//! [`system`] and [`formats`] hold what several of those share.

pub mod cli;
pub mod collect;
pub mod daemon;
pub mod delivery;
pub mod enforce;
pub mod export;
pub mod formats;
pub mod system;
