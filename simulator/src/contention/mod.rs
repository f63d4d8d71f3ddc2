//! Simulates GPUs whose tenants slow each other down, and knows by how much. It shares no formula with a detector.
//!
//! A [`script`] says who does what on one GPU for two hours, and a [`Playback`] turns it into what a node would
//! observe, one window at a time. [`mps_day`] is the closed-loop counterpart, in which caps change what happens.
//!
//! The slowdowns and the noise of steps come from published [`reference`] data. The scripts and the device's counters
//! are made up.

pub mod caps;
mod device;
pub mod mps_day;
mod playback;
mod queue;
pub mod reference;
pub mod script;
mod steps;

pub use self::device::Gauges;
pub use self::playback::{Frame, Observation, Playback, ProgressReport};

pub const WINDOW_SECONDS: f64 = 10.0;
