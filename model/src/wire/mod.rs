//! The wire format: a batch of spans as an Arrow IPC stream, one row for each record.

mod decode;
pub mod delivery;
mod encode;
mod inspect;
pub mod report;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use self::decode::{DecodeError, decode, decode_owned};
pub use self::encode::encode;
use self::report::NodeReport;
use crate::usage::span::Span;

/// The latest version of the format. Raise it whenever an aggregator that knows only earlier versions would misread or
/// refuse a batch. Version 2 allows held time to have the basis `reported`.
pub const VERSION: u32 = 2;
/// A batch has the earliest version that can express it, so that an older aggregator takes all that it can.
const FIRST_VERSION: u32 = 1;
/// The largest batch that an aggregator takes.
pub const MAX_BATCH_BYTES: usize = 32 << 20;
/// Exporters start another batch beyond this many records, which stays well inside the size limit.
pub const FULL_BATCH_RECORDS: usize = 4_096;
const MAX_TABLES: usize = 4_096;
const MAX_COLUMNS: usize = 128;
/// The limit on the attributes of all the workloads in a batch together.
const MAX_ATTRIBUTES: usize = 500_000;
/// A value takes up to a hundred times more memory than its JSON, so a report's values are limited as well as its
/// bytes.
const MAX_REPORT_BYTES: usize = 8 << 20;
const MAX_REPORT_VALUES: usize = 500_000;
const MAX_REPORT_OBJECTS: usize = 100_000;

const VERSION_KEY: &str = "gpuledger.version";
const ORIGIN_KEY: &str = "gpuledger.origin";
const REPORT_KEY: &str = "gpuledger.report";

/// Where a batch comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub cluster: String,
    pub node: String,
    /// Whether the readings come from the simulator.
    pub simulated: bool,
}

/// The content of a decoded batch.
#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    pub origin: Origin,
    pub spans: Vec<Span>,
    /// The node's report, or why it cannot be read. An unreadable report is no reason to refuse the usage.
    pub report: Result<Option<NodeReport>, String>,
}
