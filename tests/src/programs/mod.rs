//! Runs the real programs, as commands or as daemons, and reads their metrics.

pub mod commands;
pub mod daemon;
pub mod demo;
pub mod scrape;
pub mod shares;
pub mod workloads;
