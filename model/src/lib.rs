//! What both programs agree on: units, the configuration, tenant rules, the usage record and its
//! wire format. Nothing here reads a clock, a file or a socket.

pub mod config;
pub mod finding;
pub mod ids;
pub mod mig;
pub mod money;
pub mod tenant;
pub mod text;
pub mod time;
pub mod units;
pub mod usage;
pub mod wire;
pub mod workload;
