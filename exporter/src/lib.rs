//! The node's half of gpuledger. Data flows one way:
//!
//! [`gpu`] makes a [`reading`] → [`claims`] joins it with what [`workload`] knows of owners → [`attribute`]
//! divides it → [`meter`] books the time since the last one → [`metrics`] shows it, and [`spool`] holds it
//! until [`push`] has delivered it. [`detect`] raises findings from the [`inventory`] of all devices.
//!
//! [`service`] runs all of that on threads.

pub mod attribute;
#[cfg(test)]
mod bench;
mod books;
pub mod claims;
mod clock;
pub mod detect;
#[cfg(test)]
mod fixtures;
pub mod gpu;
pub mod host;
pub mod http;
pub mod identify;
pub mod inventory;
pub mod listener;
mod memo;
pub mod meter;
pub mod metrics;
pub mod oversight;
mod passthrough;
mod pci;
pub mod push;
pub mod reading;
pub mod reload;
mod sampler;
pub mod service;
mod signal;
pub mod spool;
pub mod startup;
pub mod workload;
