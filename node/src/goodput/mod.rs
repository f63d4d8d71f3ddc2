//! Tallies what came of each workload's held time. It is pure: every time comes in as an argument.

mod judge;
mod pool;
pub mod stream;
pub mod targets;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::finding::contention::Seat;
use gpuledger_model::time::{QUARTER_MS, Timestamp};
use gpuledger_model::units::{PART_MS_PER_GPU_HOUR, apportion};
use gpuledger_model::usage::goodput::{Entries, Entry, Tally};
use gpuledger_model::usage::record::{Basis, Holder, Owner};
use gpuledger_model::usage::span::Span;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use self::judge::{Judge, Setting};
use self::pool::Pool;
use self::stream::{Mark, Report, Stream};
use crate::attribute::inventory::DeviceState;
use crate::input::progress::ProgressMessage;
use crate::input::time::{Now, gap_ms};

/// Of training runs that have left, so that one which comes back is seen to redo its work.
const MOST_MARKS: usize = 256;
/// While the spool takes nothing.
const MOST_ENTRIES: usize = 50_000;

/// An addition to a workload's metrics.
pub struct Gain {
    pub owner: Arc<Owner>,
    pub tally: Tally,
    /// What the held time cost by the node's rates. Only a workload that reports has one.
    pub cost: Option<f64>,
}

struct Account {
    owner: Arc<Owner>,
    pool: Pool,
    judge: Judge,
    stream: Option<Box<Stream>>,
    /// When it was last seen with a process.
    resident_ms: Option<i64>,
    /// What has yet to be handed to the metrics, and by quarter-hour to the spool.
    gain: (Tally, Option<f64>),
    tallies: Vec<(Timestamp, Tally)>,
}

#[derive(Default)]
pub struct Goodput {
    /// By workload id.
    accounts: BTreeMap<WorkloadKind, BTreeMap<String, Box<Account>>>,
    marks: VecDeque<(String, Mark)>,
    /// Those of workloads that have left.
    entries: Entries,
    /// The first uptime that was booked. Whatever was there by then may have started long before.
    began_ms: Option<i64>,
}

/// What stays the same when a scheduler starts a workload again.
fn lineage(workload: &Workload) -> String {
    let controller = workload.get(Attribute::Controller).filter(|own| own.starts_with("Job/"));
    format!(
        "{:?} {}",
        workload.get(Attribute::Namespace),
        controller.map_or_else(|| workload.to_string(), str::to_owned)
    )
}

impl Account {
    fn note(&mut self, quarter: Timestamp, tally: &Tally) {
        self.gain.0.add(tally);
        match self.tallies.iter_mut().rfind(|own| own.0 == quarter) {
            Some(own) => own.1.add(tally),
            None => {
                self.tallies.reserve_exact(1);
                self.tallies.push((quarter, tally.clone()));
            }
        }
    }

    fn setting(&self, config: &Config, slowdown: Option<f64>) -> Setting {
        let targets = self.owner.tenant.as_ref().map(|tenant| config.tenants.targets(&tenant.name));
        let window_ms = config.detect.window.max(config.meter.interval).as_millis() as i64;
        Setting { window_ms, latency_target: targets.and_then(|own| own.latency_seconds), slowdown }
    }

    /// Carries out the verdicts on time that has been booked, or with `all` on whatever there is.
    fn settle(&mut self, all: bool) {
        while let Some(verdict) = self.judge.verdicts.pop_front_if(|own| all || own.until_ms <= self.pool.until_ms) {
            let weights: Vec<u64> = verdict.shares.iter().map(|own| (own.1 * 1e12).round() as u64).collect();
            for (quarter, amount) in self.pool.take(verdict.until_ms) {
                let amounts = verdict.shares.iter().map(|own| own.0).zip(apportion(amount, &weights));
                self.note(quarter, &Tally { outcomes: amounts.filter(|own| own.1 > 0).collect(), ..Tally::default() });
            }
        }
    }

    fn entries(&mut self) -> impl Iterator<Item = Entry> {
        let Workload { kind, id, .. } = &self.owner.workload;
        self.tallies.drain(..).map(|(quarter, tally)| Entry { quarter, kind: *kind, id: id.clone(), tally })
    }
}

impl Goodput {
    fn account(&mut self, workload: &Workload) -> Option<&mut Account> {
        self.accounts.get_mut(&workload.kind)?.get_mut(&workload.id).map(Box::as_mut)
    }

    fn all(&mut self) -> impl Iterator<Item = &mut Account> {
        self.accounts.values_mut().flat_map(BTreeMap::values_mut).map(Box::as_mut)
    }

    /// `span` is what the latest reading of `device` has booked. Time that nobody watched has no outcome.
    pub fn book(&mut self, span: &Span, device: &DeviceState, config: &Config) {
        let (until_ms, from_ms) = (device.read_at_ms, device.read_at_ms - span.duration_ms() as i64);
        let began_ms = *self.began_ms.get_or_insert(until_ms);
        // A span that was watched has a record for each share, in their order.
        let watched = span.records.iter().zip(&device.shares).filter(|own| own.0.held.basis != Basis::Bridged);
        for (record, share) in watched {
            let Holder::Workload(owner, sharing) = &record.holder else { continue };
            let Some(tenant) = &owner.tenant else { continue };
            if self.account(&owner.workload).is_none() {
                let starting = from_ms > began_ms + gap_ms(&config.meter);
                let (pool, judge, (gain, tallies)) =
                    (Pool::new(from_ms), Judge::new(from_ms, starting), Default::default());
                let account =
                    Account { owner: owner.clone(), pool, judge, stream: None, resident_ms: None, gain, tallies };
                self.accounts.entry(owner.workload.kind).or_default().insert(owner.workload.id.clone(), account.into());
            }
            let Some(account) = self.account(&owner.workload) else { continue };
            account.owner = owner.clone();
            let resident = match &share.processes[..] {
                _ if device.facts.is_passed_through() => None,
                [] => (share.memory_bytes == Some(0)).then_some(false),
                _ => Some(true),
            };
            account.resident_ms = account.resident_ms.max((resident == Some(true)).then_some(until_ms));
            let mut start = span.start;
            while start < span.end {
                let (quarter, end) = (start.floor(QUARTER_MS), (start.floor(QUARTER_MS) + QUARTER_MS).min(span.end));
                let held = share.parts.0 * (end - start) as u64;
                account.pool.add(quarter, held, until_ms);
                let [watched, resident] = [resident.is_some(), resident == Some(true)].map(|own| u64::from(own) * held);
                account.note(quarter, &Tally { watched, resident, ..Tally::default() });
                start = end;
            }
            if account.judge.has_heard() {
                let seat = Seat { model: span.device.model.clone(), slice: record.slice.clone(), sharing: *sharing };
                if let Some(price) = config.hourly_price(&tenant.name, &config.cluster, &seat, span.start) {
                    let hours = record.held.amount as f64 / PART_MS_PER_GPU_HOUR as f64;
                    *account.gain.1.get_or_insert_default() += price.as_f64() * hours;
                }
            }
        }
    }

    /// `None` for a workload that has yet to be booked any time, or a message that adds nothing.
    pub fn take(
        &mut self,
        owner: &Owner,
        said: ProgressMessage,
        slowdown: Option<f64>,
        config: &Config,
        date: Timestamp,
    ) -> Option<Report> {
        let account = self.accounts.get_mut(&owner.workload.kind)?.get_mut(&owner.workload.id)?;
        let stream = account.stream.get_or_insert_with(|| {
            let name = lineage(&owner.workload);
            Box::new(Stream::after(self.marks.iter().rfind(|own| own.0 == name).map(|own| own.1).unwrap_or_default()))
        });
        let report = stream.take(said.source, said.uptime_ms, said.message)?;
        let counts = account.judge.take(&report, account.setting(config, slowdown)).into_iter().collect();
        let unit = (!report.serving && report.work > 0.0).then(|| report.unit.clone());
        account.note(date.floor(QUARTER_MS), &Tally { counts, unit, ..Tally::default() });
        Some(report)
    }

    pub fn note_fault(&mut self, workload: &Workload) {
        self.account(workload).into_iter().for_each(|account| account.judge.faulted = true);
    }

    /// Judges silences, closes the accounts of workloads that have left, and hands over what is new.
    pub fn review(&mut self, config: &Config, now: Now, mut hand_over: impl FnMut(Gain)) {
        let since_ms = now.uptime_ms - gap_ms(&config.meter);
        for accounts in self.accounts.values_mut() {
            accounts.retain(|_, account| {
                let (held_ms, setting) = (account.pool.until_ms, account.setting(config, None));
                // A process that is started again within this time goes on with the same account.
                let gone = held_ms < since_ms - if account.judge.has_heard() { setting.window_ms } else { 0 };
                if gone {
                    account.judge.finish(held_ms);
                } else {
                    account.judge.faulted |=
                        account.resident_ms.is_some_and(|at_ms| at_ms < held_ms - setting.window_ms);
                    account.judge.wait(held_ms, setting);
                }
                account.settle(gone);
                let (tally, cost) = std::mem::take(&mut account.gain);
                hand_over(Gain { owner: account.owner.clone(), tally, cost });
                if gone {
                    self.entries.extend(account.entries());
                    self.marks.extend(account.stream.take().map(|own| (lineage(&account.owner.workload), own.mark)));
                }
                !gone
            });
        }
        self.marks.drain(..self.marks.len().saturating_sub(MOST_MARKS));
    }

    /// What has been tallied since the last call.
    pub fn take_entries(&mut self) -> Vec<Entry> {
        let mut entries = std::mem::take(&mut self.entries);
        self.all().for_each(|account| entries.extend(account.entries()));
        entries.take()
    }

    /// For entries that could not be spooled.
    pub fn put_back(&mut self, entries: Vec<Entry>) {
        self.entries.extend(entries);
        self.entries.keep_at_most(MOST_ENTRIES);
    }
}
