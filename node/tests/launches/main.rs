//! What a node makes of the CUDA shims' reports: shares of busy time, goodput, and bills.

#![allow(clippy::unwrap_used)]

mod billing;
mod busy;
mod goodput;
mod run;
