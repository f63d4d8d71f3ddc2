//! The ledger's decisions: what is booked, who pays for it, and what a statement says.
//!
//! [`Ledger`] is the only way in which the rest of the aggregator reads or changes the open database. Each module here gives it the methods of one
//! subject. A method opens a transaction, reads rows through [`crate::store`], decides with the help of the billing
//! crate, and writes rows back. No module here contains SQL.

mod ageing;
mod amendments;
mod audit;
mod backup;
mod booking;
mod closing;
mod export;
pub(crate) mod fleet;
mod grants;
mod imports;
mod statement;
pub mod statement_files;
mod tokens;
pub mod usage;
mod verify;

use std::path::Path;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};

use gpuledger_model::config::Config;
use gpuledger_model::finding::control::Pause;
use gpuledger_model::time::Timestamp;

pub use self::amendments::{Amendments, CreditCommand, MoveCostCommand, ReassignCommand, StoredAmendment};
pub use self::backup::CopyContents;
pub use self::booking::{
    DecodedBatch, DismissCommand, PreparedBatch, RebookCommand, Rebooked, SetAside, UnbookedUsage,
};
pub use self::closing::{CloseCommand, CloseOutcome};
pub use self::export::{Export, ExportCommand};
pub use self::fleet::{FleetControl, FleetReview, RetireCommand};
use self::grants::GrantCache;
pub use self::imports::{Gain, ImportCommand, ImportOutcome, MonthGain, PastImport, UndoCommand, UndoOutcome};
pub use self::statement::{ExplainQuery, Pricing, Report, ReportQuery};
pub use self::tokens::REVOCATIONS_FILE;
use self::tokens::Revocations;
pub use self::verify::Verification;
use crate::access::Tokens;
use crate::store::{Store, StoreError, Transaction};

/// The ledger of one fleet. It may be shared between threads, and a report never waits for a writer.
pub struct Ledger {
    store: Store,
    writers: Writers,
    /// Every request needs the tokens, so they are also held in memory.
    tokens: RwLock<Arc<Tokens>>,
    /// Nodes ask for the pause every second, so it is held in memory too. Its order to restart is held only here.
    pause: RwLock<Option<Pause>>,
    /// This is `None` for a ledger in memory.
    revocations: Option<Revocations>,
    listening_since: OnceLock<Timestamp>,
    grant_cache: GrantCache,
    /// Wakes the thread that sends statements, if this is a server's ledger.
    statement_sender: OnceLock<SyncSender<()>>,
}

/// One lock for each kind of change, which admits one writer at a time. The kinds write different tables, except that
/// dropping old records, which is a command, deletes from the table that batches append to.
#[derive(Default)]
struct Writers {
    /// Batches, set-aside usage and retirements.
    usage: Mutex<()>,
    /// Imports, closes, amendments and ageing.
    commands: Mutex<()>,
    pause: Mutex<()>,
    outbox: Mutex<()>,
    tokens: Mutex<()>,
}

impl Ledger {
    /// Opens the ledger in `data_dir`, creating it or bringing its schema up to date.
    pub fn open(data_dir: &Path) -> Result<Ledger, StoreError> {
        Ledger::new(Store::open(data_dir)?, Some(Revocations::in_folder(data_dir)))
    }

    /// Makes an empty ledger that is never written to disk.
    pub fn in_memory() -> Result<Ledger, StoreError> {
        Ledger::new(Store::in_memory()?, None)
    }

    fn new(store: Store, revocations: Option<Revocations>) -> Result<Ledger, StoreError> {
        let tokens = RwLock::new(tokens::load_at_start(&store, revocations.as_ref())?.into());
        let pause = RwLock::new(store.transaction(|transaction| transaction.pause())?);
        Ok(Ledger {
            store,
            writers: Writers::default(),
            tokens,
            pause,
            revocations,
            listening_since: OnceLock::new(),
            grant_cache: GrantCache::default(),
            statement_sender: OnceLock::new(),
        })
    }

    /// Puts the configuration's `ledger.memory` in force.
    pub fn limit_memory(&self, config: &Config) -> Result<(), StoreError> {
        self.store.limit_memory(config.ledger.memory)
    }

    /// Records that nodes have been able to deliver since `now`. Their silence before that is not held against them.
    pub fn start_listening(&self, now: Timestamp) {
        self.listening_since.get_or_init(|| now);
    }

    /// Returns whether no node and no administrator has put anything in the ledger.
    pub fn is_empty(&self) -> Result<bool, StoreError> {
        self.store.is_empty()
    }

    /// Empties the write-ahead log, so that the database file can be moved by itself.
    pub fn checkpoint(&self) -> Result<(), StoreError> {
        self.store.checkpoint()
    }

    pub(crate) fn set_statement_sender(&self, wake: SyncSender<()>) {
        self.statement_sender.get_or_init(|| wake);
    }

    /// Has a server look at the outbox of statements. It never blocks.
    pub(crate) fn wake_statement_sender(&self) {
        if let Some(wake) = self.statement_sender.get() {
            // A full channel holds a wake-up already.
            let _ = wake.try_send(());
        }
    }

    /// Returns the store, for reading the outboxes.
    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    /// Runs `work` in a transaction that may write the outboxes.
    pub(crate) fn write_outbox<T>(
        &self,
        work: impl FnOnce(Transaction) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.write(&self.writers.outbox, work)
    }

    /// Runs `work` in a transaction while holding `writer`, which is one of [`Writers`].
    fn write<T>(
        &self,
        writer: &Mutex<()>,
        work: impl FnOnce(Transaction) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let _one_writer = writer.lock().unwrap_or_else(PoisonError::into_inner);
        self.store.transaction(work)
    }
}

/// Refuses a command, with a message for the user.
pub(crate) fn refuse<T>(message: impl Into<String>) -> Result<T, StoreError> {
    Err(StoreError::Refused(message.into()))
}

/// Refuses a configuration that has terms without effect, since a bill under it would silently ignore them.
fn check_terms(config: &Config) -> Result<(), StoreError> {
    config
        .check_effect()
        .or_else(|faults| refuse(format!("no open month can be billed under this configuration:\n{faults}")))
}
