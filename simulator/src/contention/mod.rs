//! GPUs whose tenants slow each other down, and the truth of by how much. It shares no formula with a detector.
//!
//! The slowdowns are [`measured`] ones, and so is the noise of steps. The scripts and the device's counters are made up.

pub mod caps;
mod device;
pub mod duel;
pub mod measured;
mod play;
mod queue;
pub mod script;
mod steps;

pub use self::device::Gauges;
pub use self::play::{Frame, Play, Said, Seen};

pub const WINDOW_SECONDS: f64 = 10.0;
