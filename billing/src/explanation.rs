//! A line taken down to its workloads, devices and intervals, which is also its JSON form.

use gpuledger_model::time::{Month, Timestamp, rfc3339};
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Correction, Line, OperatorLine, Pool, Status};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    pub month: Month,
    pub status: Status,
    pub currency: String,
    pub simulated: bool,
    pub tenant: String,
    pub line: Line,
    /// If the line is one.
    pub correction: Option<Correction>,
    /// Where the price of a share of idle time, or a derived one, comes from.
    pub idle: Option<OperatorLine>,
    pub pool: Option<Pool>,
    pub days: Vec<DayCost>,
    /// How many there are in all.
    pub holding_count: u64,
    /// The longest first.
    pub holdings: Vec<Holding>,
    /// What the rest come to, if `holdings` does not have them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub omitted: Option<Omitted>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Omitted {
    pub gpu_hours: Decimal,
    pub cost: Option<Decimal>,
}

/// A correction of a closed month, with the statement that carries it.
#[derive(Debug, Serialize, Deserialize)]
pub struct LaterCorrection {
    pub billed_in: Month,
    pub tenant: String,
    pub correction: Correction,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DayCost {
    pub tenant: String,
    /// `YYYY-MM-DD` in the statement's zone.
    pub day: String,
    pub gpu_hours: Decimal,
    pub cost: Option<Decimal>,
}

/// One workload on one device.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Holding {
    pub workload: String,
    pub workload_kind: String,
    pub workload_id: String,
    pub cluster: String,
    /// An import may name neither.
    pub node: Option<String>,
    pub gpu_uuid: Option<String>,
    pub gpu_hours: Decimal,
    pub basis: Vec<String>,
    /// Its part of the line. A correction's cost is not divided.
    pub cost: Option<Decimal>,
    /// On the days that the line covers, as the records stand now.
    pub intervals: Vec<Interval>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Interval {
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub start: Timestamp,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub end: Timestamp,
}
