//! Scores the production detectors and controller on jobs that have the shim and report no progress.
//!
//! Each scenario of the simulator's `kernels` is played twice: in a dry run, which shows what happens without control,
//! and with control enforced. The first gives the episodes of harm, and the second shows what became of them.
//! `docs/reference/noisy-neighbour-scores.md` defines every figure.

mod episode;
mod fixed_pace;
mod inputs;
mod judge;
mod log;
mod play;
mod scores;
mod table;
#[cfg(test)]
mod tests;
mod totals;
mod truth;
mod verdict;

pub use self::log::replay;
pub use self::scores::{Scope, Scores};

/// The truth is kept for each window of this length.
const WINDOW_SECONDS: f64 = 10.0;
/// The index of the protected job in a scenario.
const VICTIM: usize = 0;

/// A slowdown above this is harm.
const HARMFUL_SLOWDOWN: f64 = 1.2;
/// A slowdown is mended once it is within this.
const MENDED_SLOWDOWN: f64 = 1.15;
/// A server's 99th percentile should be within this many times the one that it has alone.
const TAIL_TARGET: f64 = 1.3;
