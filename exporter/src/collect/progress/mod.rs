//! Collects the workloads' progress reports, and the kernel's figures for their CPU and I/O.
//!
//! The [`socket`] and the [`scrape`]r leave messages in an [`Inbox`], which the meter loop empties once per tick.

pub mod host;
mod inbox;
pub mod scrape;
pub mod socket;
mod status;

pub use self::inbox::Inbox;
pub use self::status::ProgressStatus;
