//! What both of gpuledger's programs need in order to run as a service. Nothing here knows about GPUs or prices.

pub mod backoff;
pub mod config;
pub mod errors;
pub mod http;
pub mod kubernetes;
pub mod metrics;
pub mod program;
pub mod tabular;
pub mod threads;
