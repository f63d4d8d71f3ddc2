//! The breakdown of a statement's line into workloads, devices and intervals. These types are also its JSON form.

use gpuledger_model::time::{Month, Timestamp, rfc3339};
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::statement::{Correction, Line, OperatorLine, Pool, Status};

/// One line of a statement, with the usage and the prices that it is made of.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    pub month: Month,
    pub status: Status,
    pub currency: String,
    pub simulated: bool,
    pub tenant: String,
    pub line: Line,
    /// The correction, if the line is one.
    pub correction: Option<Correction>,
    /// The idle capacity that the line pays a share of, if it is such a line.
    pub idle: Option<OperatorLine>,
    /// The pool that the line's price is derived from, if it has one.
    pub pool: Option<Pool>,
    pub days: Vec<DayCost>,
    /// The number of holdings in all, including any that are left out.
    pub holding_count: u64,
    /// The holdings, the longest first.
    pub holdings: Vec<Holding>,
    /// The total of the holdings that are left out, if any are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub omitted: Option<Omitted>,
}

/// The total of the holdings that an explanation does not list.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Omitted {
    pub gpu_hours: Decimal,
    pub cost: Option<Decimal>,
}

/// A correction of a closed month, and the month whose statement carries it.
#[derive(Debug, Serialize, Deserialize)]
pub struct LaterCorrection {
    pub billed_in: Month,
    pub tenant: String,
    pub correction: Correction,
}

/// One tenant's usage and cost on one day.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DayCost {
    pub tenant: String,
    /// The date as `YYYY-MM-DD`, in the statement's time zone.
    pub day: String,
    pub gpu_hours: Decimal,
    pub cost: Option<Decimal>,
}

/// One workload's time on one device.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Holding {
    pub workload: String,
    pub workload_kind: String,
    pub workload_id: String,
    pub cluster: String,
    /// The node. Imported usage may name neither a node nor a GPU.
    pub node: Option<String>,
    pub gpu_uuid: Option<String>,
    pub gpu_hours: Decimal,
    pub basis: Vec<String>,
    /// Its share of the line's cost. The cost of a correction is not divided.
    pub cost: Option<Decimal>,
    /// When the workload held the device on the days that the line covers, according to the ledger's present records.
    pub intervals: Vec<Interval>,
}

/// A stretch of time, which does not include its end.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Interval {
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub start: Timestamp,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub end: Timestamp,
}

impl Explanation {
    /// Keeps what the line's tenant may see. Every field is named, so that a new one does not compile until it is listed.
    pub fn for_tenant(self) -> Explanation {
        Explanation {
            month: self.month,
            status: self.status,
            currency: self.currency,
            simulated: self.simulated,
            tenant: self.tenant,
            line: self.line,
            correction: self.correction,
            days: self.days,
            holding_count: self.holding_count,
            holdings: self.holdings,
            omitted: self.omitted,
            idle: None,
            pool: None,
        }
    }
}
