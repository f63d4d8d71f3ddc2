//! Runs the node.

mod books;
#[cfg(test)]
mod goodput_tests;
pub mod pipeline;
pub mod service;
