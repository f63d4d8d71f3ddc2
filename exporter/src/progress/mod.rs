//! What workloads say of their own progress. Nothing here is trusted, and nothing is billed.
//!
//! The [`socket`] and the [`scrape`]r leave [`Message`]s in an [`Inbox`]. A [`Stream`] makes one workload's into
//! [`Report`]s, and a [`Pacer`] sums those over the detectors' windows.

pub mod host;
mod inbox;
mod latency;
mod message;
mod pace;
pub mod scrape;
pub mod socket;
mod stream;

pub use self::inbox::{Inbox, Said, Source};
pub use self::latency::Latencies;
pub use self::message::{Message, Phase};
pub use self::pace::{Gauge, Pace, Pacer};
pub use self::stream::{Mark, Report, Stream};
