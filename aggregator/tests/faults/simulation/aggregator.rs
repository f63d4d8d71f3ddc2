//! The production ledger in a folder of its own, where it can be killed, backed up, restored and closed.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use gpuledger::ledger::{CloseCommand, CloseOutcome, CopyContents, Ledger, PreparedBatch};
use gpuledger::store::DATABASE_FILE;
use gpuledger_model::config::Config;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::delivery::{EncodedBatch, Receipt};
use serde_json::{Value, json};

use super::MONTH_END_MS;
use super::auditor::{self, LedgerContents, PRICE_PER_GPU_SECOND};

const LOG_FILE: &str = "ledger.duckdb.wal";
const MONTHS: [&str; 2] = ["2026-11", "2026-12"];

/// A fault that happens to the aggregator around a commit.
#[derive(Clone, Copy)]
pub enum CommitFault {
    KilledAfterCommit,
    /// The aggregator is killed when this share of the commit has been written.
    KilledInCommit(f64),
}

/// A simulated aggregator, which a group of seeds shares.
pub struct Aggregator {
    /// The true time.
    pub now_ms: i64,
    pub clock_error_ms: i64,
    root: PathBuf,
    /// Each start has a new data folder, so that the clean shutdown of the previous ledger changes nothing.
    starts: u32,
    ledger: Ledger,
    config: Config,
    config_text: String,
    /// The statement of the first month, once that is closed.
    closed: Option<Value>,
    closed_in_backup: Option<Value>,
}

fn data_dir(root: &Path, starts: u32) -> PathBuf {
    let folder = root.join(format!("data-{starts}"));
    fs::create_dir_all(&folder).unwrap();
    folder
}

impl Aggregator {
    pub fn new(root: &Path) -> Aggregator {
        let config_text =
            format!("[billing]\nmax_unknown = '100%'\n[[rate]]\nper_gpu_hour = '{}'", PRICE_PER_GPU_SECOND * 3_600.0);
        let ledger = Ledger::open(&data_dir(root, 0)).unwrap();
        let config = Config::parse(&config_text).unwrap();
        Aggregator {
            now_ms: 0,
            clock_error_ms: 0,
            root: root.into(),
            starts: 0,
            ledger,
            config,
            config_text,
            closed: None,
            closed_in_backup: None,
        }
    }

    fn clock(&self) -> Timestamp {
        Timestamp(self.now_ms + self.clock_error_ms)
    }

    /// Does the upkeep that `serve` does between commits.
    pub fn review(&self) {
        self.ledger.rebook_due(self.clock()).unwrap();
        self.ledger.drop_old_records(&self.config, self.clock()).unwrap();
    }

    fn file(&self, name: &str) -> PathBuf {
        data_dir(&self.root, self.starts).join(name)
    }

    /// Restarts the aggregator from a copy of `database`, with `log` as its write-ahead log.
    fn start_from(&mut self, database: &Path, log: Option<&[u8]>) {
        self.starts += 1;
        fs::copy(database, self.file(DATABASE_FILE)).unwrap();
        if let Some(log) = log {
            fs::write(self.file(LOG_FILE), log).unwrap();
        }
        self.ledger = Ledger::open(&data_dir(&self.root, self.starts)).unwrap();
    }

    /// Ingests `batches` in one commit. Returns no receipts if the commit is torn.
    pub fn commit(&mut self, batches: Vec<EncodedBatch>, commit_fault: Option<CommitFault>) -> Vec<Receipt> {
        let now = self.clock();
        let prepared: Vec<_> = batches.into_iter().map(|batch| PreparedBatch::decode(batch, now).unwrap()).collect();
        let ingest = |ledger: &Ledger| {
            if prepared.is_empty() { Vec::new() } else { ledger.ingest(&prepared, now).unwrap() }
        };
        let Some(commit_fault) = commit_fault else { return ingest(&self.ledger) };

        let read_log = |aggregator: &Aggregator| fs::read(aggregator.file(LOG_FILE)).unwrap_or_default();
        let database = self.root.join("before");
        let log_before = read_log(self);
        fs::copy(self.file(DATABASE_FILE), &database).unwrap();
        let receipts = ingest(&self.ledger);
        let log = read_log(self);
        let CommitFault::KilledInCommit(share) = commit_fault else {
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
        self.ledger
            .copy_to(&self.root.join("backup"), CopyContents::Backup, &self.config, Timestamp(self.now_ms))
            .unwrap();
        self.closed_in_backup = self.closed.clone();
    }

    pub fn restore(&mut self) {
        self.start_from(&self.root.join("backup"), None);
        let was_closed = self.closed.is_some();
        self.closed = self.closed_in_backup.clone();
        // A close that the backup lacks is made again at once, before the nodes have resent anything.
        if was_closed && self.closed.is_none() {
            self.close();
        }
    }

    /// Closes the first month at the true time. Only batches that were set aside may block the close.
    pub fn close(&mut self) {
        let close = |reason: Option<&str>| {
            let override_reason = reason.map(str::to_owned);
            let command = CloseCommand { month: MONTHS[0].parse().unwrap(), override_reason, dry_run: false };
            self.ledger.close(&command, &self.config, &self.config_text, Timestamp(self.now_ms)).unwrap()
        };
        let outcome = match close(None) {
            CloseOutcome::Refused { objections, .. } if objections.iter().all(|text| text.contains("set aside")) => {
                close(Some("they come as corrections"))
            }
            outcome => outcome,
        };
        match outcome {
            CloseOutcome::Closed { statement, .. } => self.closed = Some(json!(statement)),
            other => panic!("the month does not close: {other:?}"),
        }
    }

    /// Closes the database, and reads what it holds for each cluster.
    pub fn finish(self) -> BTreeMap<String, LedgerContents> {
        // Every GPU is overdue by then, and every date that a clock has leapt to is past.
        let now_ms = MONTH_END_MS + 10 * 86_400_000;
        self.ledger.rebook_due(Timestamp(now_ms)).unwrap();
        let statement = |month: &str| self.ledger.statement(month.parse().unwrap(), &self.config, Timestamp(now_ms));
        let statements = MONTHS.map(|month| json!(statement(month).unwrap()));
        let verification = self.ledger.verify().unwrap();
        let database = self.file(DATABASE_FILE);
        drop(self.ledger);
        let mut faults = verification.faults;
        if self.closed.as_ref() != Some(&statements[0]) {
            faults.push("the closed month has changed".into());
        }
        auditor::read_contents(&database, &statements, MONTH_END_MS..now_ms, &faults)
    }
}
