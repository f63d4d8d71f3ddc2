//! The decisions about the books: statements, closes, amendments and usage.

pub mod form;
pub mod usage;
