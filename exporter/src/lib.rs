//! The node's half of gpuledger. Data flows one way:
//!
//! [`gpu`] and [`workload`] make a [`reading`] → [`attribute`] divides it → [`meter`] books the time
//! since the last one → [`metrics`] shows it, and [`spool`] holds it until [`push`] has delivered it.
//!
//! [`service`] runs all of that on threads.

pub mod attribute;
mod books;
mod clock;
#[cfg(test)]
mod fixtures;
pub mod gpu;
pub mod http;
pub mod listener;
pub mod meter;
pub mod metrics;
pub mod push;
pub mod reading;
mod sampler;
pub mod service;
mod signal;
pub mod spool;
pub mod startup;
pub mod workload;
