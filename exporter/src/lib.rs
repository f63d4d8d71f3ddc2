//! The node's half of gpuledger. Data flows one way:
//!
//! [`gpu`] makes a [`reading`] → [`claims`] joins it with what [`workload`] knows of owners → [`attribute`]
//! divides it → [`meter`] books the time since the last one → [`metrics`] shows it, and [`spool`] holds it
//! until [`push`] has delivered it. [`detect`] raises findings from the [`inventory`] of all devices,
//! and from the [`progress`] that workloads report, of which [`goodput`] is tallied too. [`control`] decides on caps,
//! and [`enforce`] sets them through [`mps`].
//!
//! [`sampling`] runs the first step on threads, and [`pipeline`] the pure ones, for a [`service`] or on a [`recording`].

mod allocator;
pub mod attribute;
#[cfg(test)]
mod bench;
mod books;
mod child;
pub mod claims;
pub mod cli;
mod clock;
pub mod control;
pub mod dcgm;
pub mod detect;
mod doubt;
pub mod enforce;
#[cfg(test)]
mod fixtures;
pub mod goodput;
pub mod gpu;
pub mod host;
pub mod http;
pub mod identify;
pub mod inventory;
mod memo;
pub mod meter;
pub mod metrics;
pub mod mps;
mod otlp;
pub mod oversight;
mod passthrough;
mod pci;
pub mod pipeline;
pub mod progress;
pub mod push;
pub mod reading;
pub mod recording;
pub mod sampling;
pub mod service;
pub mod spool;
pub mod telemetry;
pub mod upstream;
pub mod workload;
