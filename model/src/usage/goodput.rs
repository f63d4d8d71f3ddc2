//! Goodput: what came of a workload's held time. None of it is billed.
//!
//! A busy GPU is not always doing useful work. A node therefore divides each workload's held time by outcome, from
//! the progress that the workload reports, and sends these tallies to the aggregator beside the usage.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use crate::text::MAX_TEXT_BYTES;
use crate::time::{QUARTER_MS, Timestamp};
use crate::units::Parts;
use crate::workload::WorkloadKind;

/// The highest value that a workload's counter may have, so that sums of counters stay whole numbers in an `f64`.
pub const MAX_WORK: f64 = 1e15;

/// What a stretch of held time was spent on. Held time that has none of these is of unknown outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Productive,
    Startup,
    Checkpoint,
    /// Work that had been done before, and was lost.
    Redone,
    Stall,
    Fault,
    Contention,
    /// The workload had nothing to do.
    Idle,
    /// Serving requests that missed the tenant's latency target.
    Late,
}

/// What the CUDA shim shows of a stretch of held time, for a workload that does not report its progress.
///
/// These are kept apart from the outcomes. Launches cannot show that any time was productive, and a productive share
/// of zero would be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum LaunchState {
    /// The workload had work on the device.
    Launching,
    /// It had taken the device, and had not launched anything yet.
    Startup,
    /// It had no work on the device, between launches that were close together.
    Waiting,
    /// It had no work on the device, and had launched none for a while.
    Idle,
    /// It had work on the device, but had launched none for a long time.
    Stall,
    /// Its work stayed on the device this much longer because of a neighbour.
    Contention,
    /// The shim held its launches back, and it had no work on the device.
    Paced,
}

/// What a workload counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Count {
    /// A training run's new work, in its own unit.
    Steps,
    Requests,
    Tokens,
    /// The requests whose latency could be compared with a target.
    JudgedRequests,
    GoodRequests,
    JudgedTokens,
    GoodTokens,
}

/// A workload's goodput figures. Times are in parts × milliseconds, and what is absent is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// The held time in which it is known whether the workload had a process on the device.
    pub watched: u64,
    /// The part of that in which it had one.
    pub resident: u64,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub outcomes: BTreeMap<Outcome, u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub launch_states: BTreeMap<LaunchState, u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counts: BTreeMap<Count, f64>,
    /// The unit of [`Count::Steps`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<Arc<str>>,
}

impl Tally {
    pub fn add(&mut self, other: &Tally) {
        self.watched += other.watched;
        self.resident += other.resident;
        for (&outcome, amount) in &other.outcomes {
            *self.outcomes.entry(outcome).or_default() += amount;
        }
        for (&state, amount) in &other.launch_states {
            *self.launch_states.entry(state).or_default() += amount;
        }
        for (&count, amount) in &other.counts {
            *self.counts.entry(count).or_default() += amount;
        }
        self.unit = other.unit.clone().or(self.unit.take());
    }
}

/// An addition to one workload's tally on one node, for one quarter of an hour.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GoodputEntry {
    pub quarter: Timestamp,
    pub kind: WorkloadKind,
    pub id: String,
    pub tally: Tally,
}

impl GoodputEntry {
    /// Whether the entry is within the bounds that the ledger relies on.
    pub fn is_valid(&self) -> bool {
        let tally = &self.tally;
        let max_part_ms = 1_024 * Parts::DEVICE.0 * QUARTER_MS as u64;
        Timestamp::PLAUSIBLE.contains(&self.quarter)
            && self.quarter == self.quarter.floor(QUARTER_MS)
            && self.id.len().max(tally.unit.as_ref().map_or(0, |unit| unit.len())) <= MAX_TEXT_BYTES
            && tally.resident <= tally.watched
            && tally.outcomes.values().chain([&tally.watched]).all(|&amount| amount <= max_part_ms)
            && tally.launch_states.values().all(|&amount| amount <= max_part_ms)
            && tally.counts.values().all(|amount| (0.0..=MAX_WORK * MAX_WORK).contains(amount))
    }
}

/// Merges entries, so that there is one for each quarter of an hour and workload.
#[derive(Debug, Default)]
pub struct GoodputEntries(BTreeMap<(Timestamp, WorkloadKind, String), Tally>);

impl GoodputEntries {
    /// Removes and returns all the entries, the oldest first.
    pub fn take(&mut self) -> Vec<GoodputEntry> {
        let entry = |((quarter, kind, id), tally)| GoodputEntry { quarter, kind, id, tally };
        std::mem::take(&mut self.0).into_iter().map(entry).collect()
    }

    /// Drops the oldest entries until at most `max_entries` are left.
    pub fn keep_at_most(&mut self, max_entries: usize) {
        while self.0.len() > max_entries {
            self.0.pop_first();
        }
    }
}

impl Extend<GoodputEntry> for GoodputEntries {
    fn extend<I: IntoIterator<Item = GoodputEntry>>(&mut self, entries: I) {
        for GoodputEntry { quarter, kind, id, tally } in entries {
            self.0.entry((quarter, kind, id)).or_default().add(&tally);
        }
    }
}
