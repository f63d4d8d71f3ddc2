//! Runs the node and its controller on a toy GPU whose jobs have the shim and report no progress.

#![allow(clippy::unwrap_used)]

mod control;
mod detection;
mod job;
mod world;
