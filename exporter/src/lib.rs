//! The node's half of gpuledger.

pub mod cli;
pub mod collect;
pub mod daemon;
pub mod delivery;
pub mod enforce;
pub mod export;
pub mod formats;
pub mod system;
