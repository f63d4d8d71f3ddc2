//! How the programs declare and encode their metrics.

mod declare;
mod findings;

pub use self::declare::{Metric, Sink};
pub use self::findings::encode_findings;
