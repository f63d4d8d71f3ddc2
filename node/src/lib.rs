//! The decisions of one GPU node.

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

pub use self::step::Input;
