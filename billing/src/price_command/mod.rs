//! The requests and answers of `gpuledger price`, which prices usage that another program has grouped.
//!
//! The Spark job reads an archive and sums its usage, which needs a cluster. For everything that decides a bill it runs
//! this command, so that pricing is written only once. The command keeps no state and reads no ledger. Each run takes
//! `{"version": 1, "request": {...}}` as JSON, and gives one JSON answer. A statement takes these [`Step`]s:
//!
//! 1. `plan` takes each aggregator's snapshot, and says which months to group, and into which periods.
//! 2. `payers` takes workloads, and names the tenant of each. The caller can then sum usage into cells.
//! 3. `reserved-cells` takes those cells, and says which of them must also be summed by the hour.
//! 4. `statement` takes the snapshots again with the sums, and gives the statement.
//!
//! Times are milliseconds since 1970, and GPU time is in part-milliseconds.

mod compatibility;
mod grouping;
mod ledger;
mod plan;
mod snapshot;
mod statement;
mod usage;

use std::ops::Range;

use gpuledger_model::config::ConfigError;
use gpuledger_model::time::{Month, Timestamp};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

/// The version of the requests and answers. Raise it, here and in the Spark job, with any change that one side could
/// misread.
const PROTOCOL_VERSION: u64 = 1;

const USE_MATCHING_PROGRAM: &str = "Use the Spark job and the gpuledger program of the aggregator's version";

/// What a request asks for.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Step {
    /// Say which months and periods of some snapshots must be grouped for a month's statement
    Plan,
    /// Name the tenant of each workload, by the tenant rules
    Payers,
    /// Say which cells a reservation applies to, since those are also needed by the hour
    ReservedCells,
    /// Price the grouped usage, and make one statement for all the snapshots
    Statement,
}

/// Why a request has no answer. The Spark job shows these messages to its user, so they name that job's flags.
#[derive(Debug, thiserror::Error)]
pub enum PriceError {
    #[error("the request cannot be read: {0}")]
    Unreadable(serde_json::Error),
    #[error("the request is not valid: {0}")]
    Invalid(String),
    #[error("the request has version {0}, and this program takes version {PROTOCOL_VERSION}. {USE_MATCHING_PROGRAM}")]
    ProtocolVersion(u64),
    #[error("cannot price {subject}: {cause}\n{USE_MATCHING_PROGRAM}")]
    Terms { subject: String, cause: ConfigError },
    #[error("{subject}: this program cannot price {what}. {USE_MATCHING_PROGRAM}")]
    Unsupported { subject: String, what: String },
    #[error(
        "the closed month {month} of {aggregator} does not match its hash: its statement or its rates have been changed"
    )]
    ClosedMonthChanged { aggregator: String, month: Month },
    #[error(
        "{aggregator} and this machine disagree on when {month} begins in {timezone}; update tzdata or gpuledger, \
         whichever is older"
    )]
    TimeZoneRules { aggregator: String, month: Month, timezone: String },
    #[error("{aggregators} bill {month} in {first} and {second}; choose with --aggregator")]
    DifferentCurrencies { aggregators: String, month: Month, first: &'static str, second: &'static str },
    #[error(
        "{aggregators} have {month} from {} to {} and from {} to {}; give them one timezone, or choose with --aggregator",
        first.start, first.end, second.start, second.end
    )]
    DifferentMonths { aggregators: String, month: Month, first: Range<Timestamp>, second: Range<Timestamp> },
    #[error(
        "{aggregators} each charge all of the same entry ({entries}); keep it in the configuration of one, or pass \
         --allow-repeated-terms if it is due in each"
    )]
    RepeatedTerms { aggregators: String, entries: String },
    #[error("the answer cannot be written: {0}")]
    Unwritable(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope<T> {
    request: T,
    #[serde(rename = "version")]
    _version: IgnoredAny,
}

/// The part of the input that every version has.
#[derive(Deserialize)]
struct Header {
    version: u64,
}

/// Answers one request. Both are JSON.
pub fn answer(step: Step, input: &[u8]) -> Result<String, PriceError> {
    // The version is checked first, since a request of another version would fail with a misleading message.
    let Header { version } = serde_json::from_slice(input).map_err(PriceError::Unreadable)?;
    if version != PROTOCOL_VERSION {
        return Err(PriceError::ProtocolVersion(version));
    }
    match step {
        Step::Plan => run(input, plan::plan),
        Step::Payers => run(input, grouping::payers),
        Step::ReservedCells => run(input, grouping::reserved_cells),
        Step::Statement => run(input, statement::statement),
    }
}

fn run<Request: DeserializeOwned, Answer: Serialize>(
    input: &[u8],
    handler: fn(Request) -> Result<Answer, PriceError>,
) -> Result<String, PriceError> {
    let envelope: Envelope<Request> = serde_json::from_slice(input).map_err(PriceError::Unreadable)?;
    let answer = handler(envelope.request)?;
    serde_json::to_string(&answer).map_err(|error| PriceError::Unwritable(error.to_string()))
}
