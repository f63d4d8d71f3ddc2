//! Tallies what came of each workload's held time.
//!
//! Held time is booked at each reading, but its outcome is known only later, from the workload's progress reports. So
//! each workload has an account in which held time waits. [`stream`] merges the messages of the workload's processes
//! into reports, a classifier turns those into verdicts, and each verdict moves the waiting time that it covers into a
//! tally of outcomes. Time that never gets a verdict stays of unknown outcome.
//!
//! For a workload that sends no reports, `launches` tallies what its CUDA shim shows instead.

mod account;
mod classifier;
mod launches;
mod pending;
pub mod stream;
pub mod targets;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::finding::contention::GpuPlacement;
use gpuledger_model::time::{QUARTER_MS, Timestamp};
use gpuledger_model::units::PART_MS_PER_GPU_HOUR;
use gpuledger_model::usage::goodput::{GoodputEntries, GoodputEntry, Tally};
use gpuledger_model::usage::record::{Basis, Holder, Owner};
use gpuledger_model::usage::span::Span;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use self::account::Account;
use self::stream::{Report, RunPosition, Stream};
use crate::attribute::Share;
use crate::attribute::inventory::DeviceState;
use crate::attribute::reported::HeldUse;
use crate::input::progress::ProgressMessage;
use crate::input::time::{Now, gap_ms};

/// The positions of this many training runs that have left are kept, so that one that comes back is seen to redo work.
const MAX_DEPARTED_RUNS: usize = 256;
/// This many entries wait in memory while the spool cannot be written.
const MAX_UNSPOOLED_ENTRIES: usize = 50_000;

/// An addition to a workload's goodput metrics.
pub struct Gain {
    pub owner: Arc<Owner>,
    pub tally: Tally,
    /// What the held time cost by the node's rates. Only a workload that reports its progress has a cost.
    pub cost: Option<f64>,
}

/// The goodput accounts of all the workloads on a node.
#[derive(Default)]
pub struct Goodput {
    /// The accounts, by the workload's kind and then its id.
    accounts: BTreeMap<WorkloadKind, BTreeMap<String, Box<Account>>>,
    /// How far the training runs that have left had come, by [`run_name`].
    departed_runs: VecDeque<(String, RunPosition)>,
    /// The entries of workloads that have left, and those that could not be spooled.
    entries: GoodputEntries,
    /// The first uptime that was booked. A workload that was there by then may have started long before.
    began_ms: Option<i64>,
}

/// Returns a name that stays the same when a scheduler starts a workload again.
fn run_name(workload: &Workload) -> String {
    let namespace = workload.get(Attribute::Namespace);
    match workload.get(Attribute::Controller).filter(|controller| controller.starts_with("Job/")) {
        Some(job) => format!("{namespace:?} {job}"),
        None => format!("{namespace:?} {workload}"),
    }
}

/// Returns whether the holder has a process on the device, if that is known.
fn is_resident(share: &Share, device: &DeviceState) -> Option<bool> {
    if device.facts.is_passed_through() {
        None
    } else if share.processes.is_empty() {
        (share.memory_bytes == Some(0)).then_some(false)
    } else {
        Some(true)
    }
}

impl Goodput {
    fn account(&mut self, workload: &Workload) -> Option<&mut Account> {
        self.accounts.get_mut(&workload.kind)?.get_mut(&workload.id).map(Box::as_mut)
    }

    /// Adds the held time of `span`, which the latest reading of `device` has booked. Bridged time is left out, since
    /// nobody watched it.
    pub fn book(&mut self, span: &Span, device: &DeviceState, config: &Config) {
        let until_ms = device.read_at_ms;
        let from_ms = until_ms - span.duration_ms() as i64;
        let began_ms = *self.began_ms.get_or_insert(until_ms);

        // A span that was watched has a record for each share, in the same order.
        for (record, share) in span.records.iter().zip(&device.shares) {
            if record.held.basis == Basis::Bridged {
                continue;
            }
            let Holder::Workload(owner, sharing) = &record.holder else { continue };
            let Some(tenant) = &owner.tenant else { continue };
            if self.account(&owner.workload).is_none() {
                let is_starting = from_ms > began_ms + gap_ms(&config.meter);
                let account = Box::new(Account::new(owner.clone(), from_ms, is_starting));
                self.accounts.entry(owner.workload.kind).or_default().insert(owner.workload.id.clone(), account);
            }
            let Some(account) = self.account(&owner.workload) else { continue };
            account.owner = owner.clone();
            account.add_held(span, share, is_resident(share, device), until_ms);

            if account.classifier.has_report() {
                let placement =
                    GpuPlacement { model: span.device.model.clone(), slice: record.slice.clone(), sharing: *sharing };
                if let Some(price) = config.hourly_price(&tenant.name, &config.cluster, &placement, span.start) {
                    let hours = record.held.amount as f64 / PART_MS_PER_GPU_HOUR as f64;
                    account.add_cost(price.as_f64() * hours);
                }
            }
        }
    }

    /// Takes in a progress message, and returns the report that it makes. There is none for a workload that has not
    /// been booked any time yet, or for a message that adds nothing.
    pub fn add_message(
        &mut self,
        owner: &Owner,
        progress: ProgressMessage,
        slowdown: Option<f64>,
        config: &Config,
        date: Timestamp,
    ) -> Option<Report> {
        let account = self.accounts.get_mut(&owner.workload.kind)?.get_mut(&owner.workload.id)?;
        let stream = account.stream.get_or_insert_with(|| {
            let name = run_name(&owner.workload);
            let earlier = self.departed_runs.iter().rfind(|(departed, _)| *departed == name);
            Box::new(Stream::continuing(earlier.map(|&(_, position)| position).unwrap_or_default()))
        });
        let report = stream.add_message(progress.source, progress.uptime_ms, progress.message)?;

        let counts = account.classifier.add_report(&report, account.circumstances(config, slowdown));
        let unit = (!report.serving && report.work > 0.0).then(|| report.unit.clone());
        account.add_tally(
            date.floor(QUARTER_MS),
            &Tally { counts: counts.into_iter().collect(), unit, ..Tally::default() },
        );
        Some(report)
    }

    /// Takes in what the workload's shims show of some time that it held.
    pub fn add_launches(&mut self, workload: &Workload, used: &HeldUse, slowdown: Option<f64>, config: &Config) {
        if let Some(account) = self.account(workload) {
            account.add_launches(used, account.circumstances(config, slowdown));
        }
    }

    /// Notes that an XID has hit the workload, so that a silence after it counts as a fault.
    pub fn note_fault(&mut self, workload: &Workload) {
        if let Some(account) = self.account(workload) {
            account.classifier.faulted = true;
        }
    }

    /// Classifies silences, closes the accounts of workloads that have left, and hands over what each has gained.
    pub fn review(&mut self, config: &Config, now: Now, mut hand_over: impl FnMut(Gain)) {
        for accounts in self.accounts.values_mut() {
            accounts.retain(|_, account| {
                let has_left = account.review(config, now);
                hand_over(account.take_gain());
                if has_left {
                    self.entries.extend(account.take_entries());
                    if let Some(stream) = &account.stream {
                        self.departed_runs.push_back((run_name(&account.owner.workload), stream.position));
                    }
                }
                !has_left
            });
        }
        self.departed_runs.drain(..self.departed_runs.len().saturating_sub(MAX_DEPARTED_RUNS));
    }

    /// Returns what has been tallied since the last call.
    pub fn take_entries(&mut self) -> Vec<GoodputEntry> {
        let mut entries = std::mem::take(&mut self.entries);
        for account in self.accounts.values_mut().flat_map(BTreeMap::values_mut) {
            entries.extend(account.take_entries());
        }
        entries.take()
    }

    /// Takes back entries that could not be spooled.
    pub fn put_back(&mut self, entries: Vec<GoodputEntry>) {
        self.entries.extend(entries);
        self.entries.keep_at_most(MAX_UNSPOOLED_ENTRIES);
    }
}
