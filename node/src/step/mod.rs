//! The step.

mod input;
pub mod oversight;

pub use self::input::Input;
