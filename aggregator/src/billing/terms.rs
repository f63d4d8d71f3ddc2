//! Cuts a month into periods in which no rate and no tenant rule changes.

use std::collections::BTreeSet;
use std::ops::Range;

use gpuledger_model::config::Config;
use gpuledger_model::time::{DAY_MS, Month, Timestamp};

pub struct Period {
    pub all: Range<Timestamp>,
    /// The whole UTC days within it, which may be none.
    pub whole_days: Range<Timestamp>,
}

pub fn periods(month: Month, config: &Config) -> Vec<Period> {
    let month = month.range(&config.timezone);
    let changes =
        config.rates.iter().flat_map(|rate| [rate.from, rate.until]).flatten().chain(config.tenants.changes());
    let cuts: BTreeSet<Timestamp> = changes.filter(|cut| month.contains(cut)).chain([month.start, month.end]).collect();
    let period = |(&start, &end): (&Timestamp, &Timestamp)| {
        let first_day = start.ceil(DAY_MS).min(end);
        Period { all: start..end, whole_days: first_day..end.floor(DAY_MS).max(first_day) }
    };
    cuts.iter().zip(cuts.iter().skip(1)).map(period).collect()
}
