//! The goodput account of one workload.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::time::{QUARTER_MS, Timestamp};
use gpuledger_model::units::{Parts, apportion};
use gpuledger_model::usage::goodput::{GoodputEntry, LaunchState, Tally};
use gpuledger_model::usage::record::Owner;
use gpuledger_model::usage::span::Span;
use gpuledger_model::workload::Workload;

use super::Gain;
use super::classifier::{Circumstances, OutcomeClassifier};
use super::launches::{self, Startup};
use super::pending::PendingTime;
use super::stream::Stream;
use crate::attribute::Share;
use crate::attribute::reported::HeldUse;
use crate::input::time::{Now, gap_ms};

/// A workload's held time that is waiting for its outcome, and the tallies that have not been handed on yet.
pub(super) struct Account {
    pub owner: Arc<Owner>,
    pub classifier: OutcomeClassifier,
    /// A workload has a stream once it has sent a message.
    pub stream: Option<Box<Stream>>,
    pending: PendingTime,
    /// This is there until the time before the first launch has been tallied.
    startup: Option<Box<Startup>>,
    /// When the workload was last seen with a process.
    resident_ms: Option<i64>,
    /// What has not been handed to the metrics yet.
    unexported_tally: Tally,
    unexported_cost: Option<f64>,
    /// What has not been handed to the spool yet, by quarter-hour.
    unspooled: Vec<(Timestamp, Tally)>,
}

/// Returns what `parts` of a device come to in each quarter-hour of `dates`.
fn held_by_quarter(dates: Range<Timestamp>, parts: Parts) -> impl Iterator<Item = (Timestamp, u64)> {
    let quarters = std::iter::successors(Some(dates.start.floor(QUARTER_MS)), |&quarter| Some(quarter + QUARTER_MS));
    quarters.take_while(move |&quarter| quarter < dates.end).map(move |quarter| {
        let length_ms = (quarter + QUARTER_MS).min(dates.end) - quarter.max(dates.start);
        (quarter, parts.0 * length_ms as u64)
    })
}

/// Divides `held` by these fractions of it, and leaves out what comes to nothing.
fn divide<K: Copy + Ord>(held: u64, fractions: &[(K, f64)]) -> BTreeMap<K, u64> {
    let weights: Vec<u64> = fractions.iter().map(|(_, fraction)| (fraction * 1e12).round() as u64).collect();
    let amounts = fractions.iter().map(|&(key, _)| key).zip(apportion(held, &weights));
    amounts.filter(|&(_, amount)| amount > 0).collect()
}

impl Account {
    /// `is_starting` says that the workload has only just taken its GPUs.
    pub fn new(owner: Arc<Owner>, from_ms: i64, is_starting: bool) -> Account {
        Account {
            owner,
            classifier: OutcomeClassifier::new(from_ms, is_starting),
            stream: None,
            pending: PendingTime::new(from_ms),
            startup: is_starting.then(Box::default),
            resident_ms: None,
            unexported_tally: Tally::default(),
            unexported_cost: None,
            unspooled: Vec::new(),
        }
    }

    pub fn circumstances(&self, config: &Config, slowdown: Option<f64>) -> Circumstances {
        let targets = self.owner.tenant.as_ref().map(|tenant| config.tenants.targets(&tenant.name));
        Circumstances {
            window_ms: config.detect.window.max(config.meter.interval).as_millis() as i64,
            latency_target: targets.and_then(|targets| targets.latency_seconds),
            slowdown,
        }
    }

    /// Adds `share` of a device for the length of `span`, which ends at the uptime `until_ms`.
    pub fn add_held(&mut self, span: &Span, share: &Share, is_resident: Option<bool>, until_ms: i64) {
        if is_resident == Some(true) {
            self.resident_ms = self.resident_ms.max(Some(until_ms));
        }
        if let Some(startup) = &mut self.startup {
            startup.note_processes(&share.processes);
        }
        for (quarter, held) in held_by_quarter(span.start..span.end, share.parts) {
            self.pending.add(quarter, held, until_ms);

            let watched = if is_resident.is_some() { held } else { 0 };
            let resident = if is_resident == Some(true) { held } else { 0 };
            self.add_tally(quarter, &Tally { watched, resident, ..Tally::default() });
        }
    }

    /// Tallies what the shims show, unless the workload reports its own progress, which says more.
    pub fn add_launches(&mut self, used: &HeldUse, circumstances: Circumstances) {
        if self.classifier.has_report() || (self.startup.is_some() && used.first_launch_ms.is_none()) {
            return;
        }
        if let Some(startup) = self.startup.as_mut().and_then(|startup| startup.finish(used, &self.pending)) {
            self.startup = None;
            for (quarter, held) in startup {
                let launch_states = BTreeMap::from([(LaunchState::Startup, held)]);
                self.add_tally(quarter, &Tally { launch_states, ..Tally::default() });
            }
        }
        let fractions = launches::classify(used, circumstances);
        for (quarter, held) in held_by_quarter(used.dates.clone(), used.parts) {
            self.add_tally(quarter, &Tally { launch_states: divide(held, &fractions), ..Tally::default() });
        }
    }

    pub fn add_cost(&mut self, cost: f64) {
        *self.unexported_cost.get_or_insert_default() += cost;
    }

    pub fn add_tally(&mut self, quarter: Timestamp, tally: &Tally) {
        self.unexported_tally.add(tally);
        match self.unspooled.iter_mut().rfind(|(start, _)| *start == quarter) {
            Some((_, total)) => total.add(tally),
            None => {
                // Nearly every account has just one quarter-hour here, and a node can have hundreds of accounts.
                self.unspooled.reserve_exact(1);
                self.unspooled.push((quarter, tally.clone()));
            }
        }
    }

    /// Classifies the time that can be classified by now, and returns whether the workload has left.
    pub fn review(&mut self, config: &Config, now: Now) -> bool {
        let held_until_ms = self.pending.until_ms;
        let circumstances = self.circumstances(config, None);
        // A reporting process that is started again within a window goes on with the same account.
        let grace_ms = if self.classifier.has_report() { circumstances.window_ms } else { 0 };
        let has_left = held_until_ms < now.uptime_ms - gap_ms(&config.meter) - grace_ms;

        if has_left {
            self.classifier.finish(held_until_ms);
        } else {
            let lost_its_processes =
                self.resident_ms.is_some_and(|at_ms| at_ms < held_until_ms - circumstances.window_ms);
            self.classifier.faulted |= lost_its_processes;
            self.classifier.classify_silence(held_until_ms, circumstances);
        }
        self.apply_verdicts(has_left);
        has_left
    }

    /// Applies the verdicts whose time has been booked or, for a workload that has left, all of them.
    fn apply_verdicts(&mut self, has_left: bool) {
        while let Some(verdict) =
            self.classifier.verdicts.pop_front_if(|verdict| has_left || verdict.until_ms <= self.pending.until_ms)
        {
            for (quarter, held) in self.pending.take(verdict.until_ms) {
                self.add_tally(quarter, &Tally { outcomes: divide(held, &verdict.shares), ..Tally::default() });
            }
        }
    }

    pub fn take_gain(&mut self) -> Gain {
        Gain {
            owner: self.owner.clone(),
            tally: std::mem::take(&mut self.unexported_tally),
            cost: self.unexported_cost.take(),
        }
    }

    pub fn take_entries(&mut self) -> impl Iterator<Item = GoodputEntry> {
        let Workload { kind, id, .. } = &self.owner.workload;
        self.unspooled.drain(..).map(|(quarter, tally)| GoodputEntry { quarter, kind: *kind, id: id.clone(), tally })
    }
}
