//! The figures of OpenCost's allocation that are not about GPUs.
//!
//! gpuledger bills none of these. They are present all the same, as zeros, because clients add them up.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

/// The numeric fields of OpenCost's `AllocationJSON` and `SummaryAllocationResponse`, except the GPU's and the total.
const FIELDS: [&str; 32] = [
    "cpuCores",
    "cpuCoreRequestAverage",
    "cpuCoreUsageAverage",
    "cpuCoreHours",
    "cpuCost",
    "cpuCostAdjustment",
    "cpuCostIdle",
    "cpuEfficiency",
    "networkTransferBytes",
    "networkReceiveBytes",
    "networkCost",
    "networkCrossZoneCost",
    "networkCrossRegionCost",
    "networkInternetCost",
    "networkCostAdjustment",
    "loadBalancerCost",
    "loadBalancerCostAdjustment",
    "pvBytes",
    "pvByteHours",
    "pvCost",
    "pvCostAdjustment",
    "ramBytes",
    "ramByteRequestAverage",
    "ramByteUsageAverage",
    "ramByteHours",
    "ramCost",
    "ramCostAdjustment",
    "ramCostIdle",
    "ramEfficiency",
    "externalCost",
    "sharedCost",
    "totalEfficiency",
];

/// Serialises as a 0 for each of the [`FIELDS`].
pub(super) struct Unmetered;

impl Serialize for Unmetered {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(FIELDS.map(|name| (name, 0)))
    }
}

impl JsonSchema for Unmetered {
    fn schema_name() -> Cow<'static, str> {
        "Unmetered".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let zero = json!({"type": "number", "description": "This is always 0."});
        let properties: Map<String, Value> = FIELDS.iter().map(|&name| (name.to_owned(), zero.clone())).collect();
        json_schema!({"type": "object", "properties": properties})
    }
}
