//! The `[meter]`, `[spool]`, `[ledger]` and `[detect]` tables, with their defaults.

use std::time::Duration;

use serde::Deserialize;

use crate::time::DAY_MS;
use crate::values::{count, duration, optional_duration, size};

const DAY: u64 = DAY_MS as u64;

/// The settings of the `[meter]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Meter {
    /// The time between samples: 10 ms to 15 minutes.
    #[serde(deserialize_with = "duration::<10, 900_000, _>")]
    pub interval: Duration,
    /// The time between readings of error counters and of sensors that are slow to change or to read: 10 ms to a day.
    #[serde(deserialize_with = "optional_duration")]
    pub health_interval: Option<Duration>,
    /// The time between batches: 10 ms to a day.
    #[serde(deserialize_with = "duration::<10, DAY, _>")]
    pub flush: Duration,
    /// How long a tenant's counters for a device outlive its last use of it: up to 30 days.
    #[serde(deserialize_with = "duration::<0, { 30 * DAY }, _>")]
    pub series_expiry: Duration,
    /// How long a claim is still billed after it was last seen: up to 30 days.
    #[serde(deserialize_with = "duration::<0, { 30 * DAY }, _>")]
    pub claim_expiry: Duration,
    /// How long the exporter runs on without reaching any GPU before it exits: up to 30 days, or 0 to never exit.
    #[serde(deserialize_with = "duration::<0, { 30 * DAY }, _>")]
    pub exit_after: Duration,
    /// Whether `/metrics` has series for each workload.
    pub workload_series: bool,
    /// The most series that `/metrics` has for tenants and workloads: at least 100.
    #[serde(deserialize_with = "count::<100, _>")]
    pub max_series: usize,
    pub mig_weight: MigWeight,
    pub shared_weight: SharedWeight,
    pub mps_weight: MpsWeight,
}

impl Meter {
    /// Returns the time between health readings, which defaults to ten samples.
    pub fn health_interval(&self) -> Duration {
        self.health_interval.unwrap_or(10 * self.interval)
    }

    /// A report is due after one flush. It is overdue once the next has been missed as well.
    pub fn overdue_after_ms(&self) -> i64 {
        (2 * self.flush + self.interval).as_millis() as i64
    }
}

impl Default for Meter {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(1),
            health_interval: None,
            flush: Duration::from_secs(60),
            series_expiry: Duration::from_secs(300),
            claim_expiry: Duration::from_secs(600),
            exit_after: Duration::from_secs(180),
            workload_series: true,
            max_series: 16_000,
            mig_weight: MigWeight::Compute,
            shared_weight: SharedWeight::Larger,
            mps_weight: MpsWeight::Estimated,
        }
    }
}

/// What share of its device a MIG instance counts as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MigWeight {
    Compute,
    Memory,
    /// The larger of the two, scaled down where the instances would exceed the device.
    Larger,
}

/// What a workload with a claim on a fraction of a slice weighs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SharedWeight {
    /// The larger of what it declared and what it was seen to use.
    Larger,
    Declared,
}

/// What divides a slice among its MPS clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MpsWeight {
    /// Their memory and their claims, which is all that the driver and the schedulers show.
    Estimated,
    /// Also the activity that their shims report, which a tenant can forge.
    Reported,
}

/// The settings of the `[spool]` table, for the batches that a node keeps on disk.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spool {
    /// The most bytes of batches to keep on disk: at least 64 KiB.
    #[serde(deserialize_with = "size::<65_536, _>")]
    pub max_size: u64,
    /// How long acknowledged batches are kept, space allowing: up to a year.
    #[serde(deserialize_with = "duration::<0, { 365 * DAY }, _>")]
    pub keep: Duration,
}

impl Default for Spool {
    fn default() -> Self {
        Self { max_size: 256 << 20, keep: Duration::from_millis(7 * DAY) }
    }
}

/// The settings of the `[ledger]` table, for the aggregator's database.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ledger {
    /// How long records are kept beside their rollups: a day to a hundred years.
    #[serde(deserialize_with = "duration::<DAY, { 36_525 * DAY }, _>")]
    pub keep_detail: Duration,
    /// The bytes of memory that the database may use before it spills to disk: at least 512 MiB.
    #[serde(deserialize_with = "size::<{ 512 << 20 }, _>")]
    pub memory: u64,
}

impl Default for Ledger {
    fn default() -> Self {
        Self { keep_detail: Duration::from_millis(92 * DAY), memory: 768 << 20 }
    }
}

/// The settings of the `[detect]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Detect {
    /// The length of the windows in which the detectors compare progress: 10 ms to a day.
    #[serde(deserialize_with = "duration::<10, DAY, _>")]
    pub window: Duration,
}

impl Default for Detect {
    fn default() -> Self {
        Self { window: Duration::from_secs(10) }
    }
}
