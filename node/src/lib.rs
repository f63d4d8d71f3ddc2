//! The decisions of one GPU node: whose its GPU time is, what came of that time, and who slows whom.
//!
//! This crate is pure. It reads no clock, file or socket, starts no thread and writes no log. Whatever a node learns
//! arrives as an [`Input`], and whatever must be shown, stored or done leaves as an [`Output`]. So the service, `top`,
//! `replay` and the demo all call the same [`Node::step`], and a recording of the inputs replays exactly.
//!
//! The folders follow the data:
//!
//! - [`input`] has the values that the exporter's collectors make.
//! - [`attribute`] joins a reading with the schedulers' claims, and divides the device among its holders.
//! - [`meter`] turns successive readings into spans of booked time.
//! - [`goodput`] tallies what the workloads report came of their time.
//! - [`detect`] raises findings on slowdowns and on breaches of isolation policy.
//! - [`control`] decides who is capped. The exporter's enforcement thread steps it, on timers of its own.
//! - [`step`] holds the [`Node`], which runs the others in order and decides when usage is flushed.

pub mod attribute;
#[cfg(any(test, feature = "test-hooks"))]
pub mod bench;
pub mod control;
pub mod detect;
#[cfg(any(test, feature = "test-hooks"))]
pub mod fixtures;
pub mod goodput;
pub mod input;
pub mod meter;
pub mod statistics;
pub mod step;

pub use self::step::{Input, Node, Output};
