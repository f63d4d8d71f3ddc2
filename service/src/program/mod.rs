//! What a program does at its start and its end: logging, its folders, shell completions, and stop signals.

pub mod completions;
pub mod folders;
pub mod logging;
pub mod shutdown;
