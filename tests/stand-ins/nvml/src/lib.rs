//! A stand-in for `libnvidia-ml.so.1`: NVML's C interface on top of the simulator.
//!
//! [`SCENARIO_VARIABLE`] names a JSON file with a simulated node. The node runs on the wall clock,
//! and the file is read again whenever it is replaced.

// A C interface is unsafe throughout. Each function has NVML's own contract: its pointers are null,
// or valid for what the header says is written there.
#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc)]

mod call;
mod device;
mod events;
mod system;
mod tally;

pub const SCENARIO_VARIABLE: &str = "GPULEDGER_STAND_IN";
pub const TALLY_VARIABLE: &str = "GPULEDGER_STAND_IN_TALLY";
