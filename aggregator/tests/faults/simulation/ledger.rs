//! The production ledger on a disk of its own, where it is killed, restored and closed.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use gpuledger::ledger::{Arrival, CloseOrder, Closing, Contents};
use gpuledger::store::DATABASE_FILE;
use gpuledger_model::config::Config;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::delivery::{Parcel, Receipt};
use serde_json::{Value, json};

use super::MONTH_END_MS;
use super::auditor::{self, Books, PRICE_A_GPU_SECOND};

const LOG_FILE: &str = "ledger.duckdb.wal";
const MONTHS: [&str; 2] = ["2026-11", "2026-12"];

#[derive(Clone, Copy)]
pub enum Mishap {
    KilledAfterCommit,
    /// With this share of the commit written.
    KilledInCommit(f64),
}

pub struct Ledger {
    /// The true time.
    pub now_ms: i64,
    pub clock_error_ms: i64,
    root: PathBuf,
    /// Each start has a new data folder, so that the last store's clean end changes nothing.
    starts: u32,
    store: gpuledger::ledger::Ledger,
    config: (Config, String),
    closed: Option<Value>,
    closed_in_backup: Option<Value>,
}

fn data_dir(root: &Path, starts: u32) -> PathBuf {
    let folder = root.join(format!("data-{starts}"));
    fs::create_dir_all(&folder).unwrap();
    folder
}

impl Ledger {
    pub fn new(root: &Path) -> Ledger {
        let text =
            format!("[billing]\nmax_unknown = '100%'\n[[rate]]\nper_gpu_hour = '{}'", PRICE_A_GPU_SECOND * 3_600.0);
        let (store, config) =
            (gpuledger::ledger::Ledger::open(&data_dir(root, 0)).unwrap(), (Config::parse(&text).unwrap(), text));
        Ledger {
            now_ms: 0,
            clock_error_ms: 0,
            root: root.into(),
            starts: 0,
            store,
            config,
            closed: None,
            closed_in_backup: None,
        }
    }

    fn clock(&self) -> Timestamp {
        Timestamp(self.now_ms + self.clock_error_ms)
    }

    /// What `serve` does to the books between commits.
    pub fn review(&self) {
        self.store.rebook_due(self.clock()).unwrap();
        self.store.age(&self.config.0, self.clock()).unwrap();
    }

    fn file(&self, name: &str) -> PathBuf {
        data_dir(&self.root, self.starts).join(name)
    }

    fn start_from(&mut self, database: &Path, log: Option<&[u8]>) {
        self.starts += 1;
        fs::copy(database, self.file(DATABASE_FILE)).unwrap();
        log.into_iter().for_each(|log| fs::write(self.file(LOG_FILE), log).unwrap());
        self.store = gpuledger::ledger::Ledger::open(&data_dir(&self.root, self.starts)).unwrap();
    }

    /// No receipts if the commit is torn.
    pub fn commit(&mut self, parcels: Vec<Parcel>, mishap: Option<Mishap>) -> Vec<Receipt> {
        let now = self.clock();
        let arrivals = Vec::from_iter(parcels.into_iter().map(|parcel| Arrival::open(parcel, now).unwrap()));
        let ingest = |store: &gpuledger::ledger::Ledger| {
            if arrivals.is_empty() { Vec::new() } else { store.ingest(&arrivals, now).unwrap() }
        };
        let Some(mishap) = mishap else { return ingest(&self.store) };
        let read_log = |own: &Ledger| fs::read(own.file(LOG_FILE)).unwrap_or_default();
        let (database, log_before) = (self.root.join("before"), read_log(self));
        fs::copy(self.file(DATABASE_FILE), &database).unwrap();
        let (receipts, log) = (ingest(&self.store), read_log(self));
        let Mishap::KilledInCommit(share) = mishap else {
            self.start_from(&self.file(DATABASE_FILE), Some(&log));
            return receipts;
        };
        // A commit that ended in a checkpoint has left no log to tear.
        let written = log.strip_prefix(&log_before[..]).unwrap_or_default();
        let torn = [&log_before, &written[..(written.len() as f64 * share) as usize]].concat();
        self.start_from(&database, Some(&torn));
        Vec::new()
    }

    pub fn back_up(&mut self) {
        self.store
            .copy_to(&self.root.join("backup"), Contents::Backup, &self.config.0, Timestamp(self.now_ms))
            .unwrap();
        self.closed_in_backup = self.closed.clone();
    }

    pub fn restore(&mut self) {
        self.start_from(&self.root.join("backup"), None);
        // A close that the backup lacks is made again at once, before the nodes have resent anything.
        if std::mem::replace(&mut self.closed, self.closed_in_backup.clone()).is_some() && self.closed.is_none() {
            self.close();
        }
    }

    /// At the true time. Nothing but batches that were set aside may speak against it.
    pub fn close(&mut self) {
        let close = |reason: Option<&str>| {
            let override_reason = reason.map(str::to_owned);
            let order = CloseOrder { month: MONTHS[0].parse().unwrap(), override_reason, dry_run: false };
            self.store.close(&order, &self.config.0, &self.config.1, Timestamp(self.now_ms)).unwrap()
        };
        let closing = match close(None) {
            Closing::Refused { objections, .. } if objections.iter().all(|text| text.contains("set aside")) => {
                close(Some("they come as corrections"))
            }
            closing => closing,
        };
        match closing {
            Closing::Closed { statement, .. } => self.closed = Some(json!(statement)),
            other => panic!("the month does not close: {other:?}"),
        }
    }

    /// Each cluster's books.
    pub fn finish(self) -> BTreeMap<String, Books> {
        // Every GPU is overdue by then, and every date that a clock has leapt to is past.
        let now_ms = MONTH_END_MS + 10 * 86_400_000;
        self.store.rebook_due(Timestamp(now_ms)).unwrap();
        let statement = |month: &str| self.store.statement(month.parse().unwrap(), &self.config.0, Timestamp(now_ms));
        let statements = MONTHS.map(|month| json!(statement(month).unwrap()));
        let (verdict, database) = (self.store.verify().unwrap(), self.file(DATABASE_FILE));
        drop(self.store);
        let mut faults = verdict.faults;
        faults.extend((self.closed.as_ref() != Some(&statements[0])).then(|| "the closed month has changed".into()));
        auditor::read_books(&database, &statements, MONTH_END_MS..now_ms, &faults)
    }
}
