//! Fleets that are made from a seed, for the tests and the demo.

pub mod demo;
pub mod mixed;
pub mod unmodified;
