//! Runs the node. It has the timers and the I/O, and decides nothing itself.
//!
//! A [`Runner`] steps the node, logs its events and keeps its metrics. The service's meter loop, `top`, `doctor`,
//! `record` and `replay` each feed one. [`Service`] starts and stops the service's threads, and [`serve`] puts the HTTP
//! endpoints in front of it. This is the only module that imports [`crate::export`].

mod launches;
mod meter_loop;
mod printer;
mod progress;
mod runner;
mod server;
mod service;

pub use self::launches::launch_reports;
pub use self::printer::MetricsPrinter;
pub use self::progress::ProgressSources;
pub use self::runner::{DeviceSummary, Runner};
pub use self::server::{ServerOptions, serve};
pub use self::service::{Options, Service, StartError};
