//! What both programs agree on: units, the configuration, tenant rules, the usage record and its
//! wire format. Nothing here reads a clock, a file or a socket.
//!
//! The modules form layers, and each imports only from earlier ones:
//!
//! 1. [`ids`], [`units`], [`money`], [`time`], [`text`], [`workload`] and [`mig`] are the basic vocabulary.
//! 2. `values` has the kinds of value that configuration keys take, and `shadowing` finds rules that can never match.
//! 3. [`tenant`] decides who pays, [`usage`] records what was held, and [`finding`] describes what went wrong.
//! 4. [`config`] parses the configuration file, and [`wire`] encodes what a node sends to the aggregator.

pub mod config;
pub mod finding;
pub mod ids;
pub mod mig;
pub mod money;
mod shadowing;
pub mod tenant;
pub mod text;
pub mod time;
pub mod units;
pub mod usage;
mod values;
pub mod wire;
pub mod workload;
