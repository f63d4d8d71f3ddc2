//! What both programs agree on: units, the configuration, tenant rules, the usage record and its
//! wire format. Nothing here reads a clock, a file or a socket.

pub mod attributes;
pub mod config;
pub mod contention;
pub mod control;
pub mod delivery;
pub mod finding;
pub mod goodput;
pub mod ids;
pub mod mig;
pub mod money;
pub mod node;
pub mod record;
pub mod span;
pub mod tags;
pub mod tenant;
pub mod text;
pub mod time;
pub mod units;
pub mod wire;
pub mod workload;
pub mod zone;
