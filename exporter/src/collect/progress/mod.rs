//! Collects what workloads say of their own progress, and what the kernel says of their CPU and I/O.
//!
//! The [`socket`] and the [`scrape`]r leave messages in an [`Inbox`], which the meter loop empties once a beat.

pub mod host;
mod inbox;
pub mod scrape;
pub mod socket;
mod status;

pub use self::inbox::Inbox;
pub use self::status::ProgressStatus;
