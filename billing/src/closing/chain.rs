//! The closed months, and what they mean for the open ones.
//!
//! Each closed month is sealed by a hash of its terms, its statement and its detail. The statement holds the hash of
//! the month that was closed before it, so the months form a chain in which no change can go unnoticed.

use std::collections::BTreeSet;
use std::ops::Range;

use gpuledger_model::config::Config;
use gpuledger_model::ids::Digest;
use gpuledger_model::time::{Month, Timestamp};

use crate::terms::Terms;

/// One link of the chain.
pub struct ClosedMonth {
    pub month: Month,
    /// The month's start and end, in the time zone that it was closed under.
    pub range: Range<Timestamp>,
    pub hash: String,
}

/// The closed months, in the order in which they were closed.
pub struct ClosedMonths(Vec<ClosedMonth>);

impl ClosedMonths {
    pub fn new(in_closing_order: Vec<ClosedMonth>) -> ClosedMonths {
        ClosedMonths(in_closing_order)
    }

    pub fn in_closing_order(&self) -> &[ClosedMonth] {
        &self.0
    }

    /// Returns `None` if the month is open.
    pub fn get(&self, month: Month) -> Option<&ClosedMonth> {
        self.0.iter().find(|closed| closed.month == month)
    }

    /// Returns a month's terms. An open month meets its closed neighbours exactly, even if the time zone has changed.
    pub fn terms<'a>(&self, month: Month, config: &'a Config, now: Timestamp) -> Terms<'a> {
        if let Some(closed) = self.get(month) {
            return Terms::new(month, closed.range.clone(), config, now);
        }
        let by_calendar = month.range(&config.timezone);
        let start = self.get(month.previous()).map_or(by_calendar.start, |before| before.range.end);
        let end = self.get(month.next()).map_or(by_calendar.end, |after| after.range.start);
        Terms::new(month, start..end, config, now)
    }

    /// Returns the month that carries every correction, which is the one after the latest closed month. An earlier
    /// open month would not do, because it may be history that nobody will ever bill.
    fn correcting_month(&self) -> Option<Month> {
        self.0.iter().map(|closed| closed.month.next()).max()
    }

    /// Returns the closed months whose corrections `month` carries, the oldest first.
    pub fn carried_by(&self, month: Month) -> Vec<&ClosedMonth> {
        if self.correcting_month() != Some(month) {
            return Vec::new();
        }
        let mut carried: Vec<&ClosedMonth> = self.0.iter().collect();
        carried.sort_by_key(|closed| closed.month);
        carried
    }

    /// Returns the month whose statement shows a change to `month`. That is `month` itself if it is open.
    pub fn next_open(&self, month: Month) -> Month {
        match self.correcting_month() {
            Some(correcting) if self.get(month).is_some() => correcting,
            _ => month,
        }
    }

    /// Returns `month` itself, and every month whose statement can have corrections of it.
    pub fn showing(&self, month: Month) -> BTreeSet<Month> {
        let closed_later = self.closed_after(month).map(|closed| closed.month).filter(|&later| later > month);
        closed_later.chain([month, self.next_open(month)]).collect()
    }

    /// Returns the months that were closed after `month` was.
    pub fn closed_after(&self, month: Month) -> impl Iterator<Item = &ClosedMonth> {
        self.0.iter().skip_while(move |closed| closed.month != month).skip(1)
    }
}

/// Returns the hash that seals a closed month. Ledgers keep these hashes, so the way they are made must never change.
pub fn link_hash(config: &str, statement: &str, detail_sha256: &str) -> String {
    let text =
        format!("{}\n{}\n{detail_sha256}\n", Digest::sha256(config.as_bytes()), Digest::sha256(statement.as_bytes()));
    Digest::sha256(text.as_bytes()).to_string()
}
