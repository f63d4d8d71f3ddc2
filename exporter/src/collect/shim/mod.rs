//! The exporter's side of the CUDA shim. [`gpuledger_shim_pages`] defines all that the two exchange.
//!
//! The `listener`'s thread accepts each shim's connection, learns who it is from the kernel, and swaps pages with it.
//! From then on that thread only waits for it to hang up. The meter loop reads the counter pages in [`Clients`], and
//! the enforcement thread writes the control pages there. [`coverage`] checks from outside which processes have the
//! shim at all.
//!
//! Every local user can connect, so nothing that a client sends or writes is trusted.

mod client;
mod clients;
mod counters;
pub mod coverage;
mod holds;
mod identity;
mod listener;
mod pages;
mod quota;
mod status;
#[cfg(test)]
pub(crate) mod tests;
mod transport;

pub use self::client::{Client, Presence, free_order};
pub use self::clients::Clients;
pub use self::listener::{is_served, listen};
pub use self::status::{FOLDER_PREFIX, LaunchOutcome, PROBLEM_VARIABLE, ProcessState, ShimProcess, ShimStatus};
