//! How a command reaches the ledger. DuckDB admits one process, so a command opens the database
//! itself when it is free, and otherwise asks the server that has it, through a Unix socket.

mod folder;
mod protocol;
pub mod server;

use std::time::SystemTime;

use arrow_array::RecordBatch;
use gpuledger_exporter::startup::{ConfigFile, ConfigFileError};
use gpuledger_model::config::{Config, ConfigError};
use gpuledger_model::finding::{Accepted, Finding};
use gpuledger_model::time::{Month, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, to_value};

pub use self::folder::{Access, DataFolder, Lock};
use crate::billing::Statement;
use crate::fleet::NodeLine;
use crate::store::{ImportCounts, ImportRun, Retirement, Store, StoreError, Verdict};

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error("cannot use the data folder {folder}: {cause}")]
    Folder { folder: String, cause: std::io::Error },
    #[error(
        "there is no data folder {0}; name it with --data, or start one with `gpuledger serve` or `gpuledger import`"
    )]
    NoFolder(String),
    #[error("another gpuledger has been using {0} for too long; try again when it has finished")]
    Busy(String),
    #[error(
        "the connection to `gpuledger serve` broke ({0}); a change is stored whole or not at all, and is safe to repeat"
    )]
    Connection(String),
    #[error("{0}")]
    Server(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    ConfigFile(#[from] ConfigFileError),
    #[error("the configuration does not suit this version of gpuledger: {0}")]
    Config(#[from] ConfigError),
    #[error("this command and `gpuledger serve` do not understand each other; use one version for both: {0}")]
    Protocol(#[from] serde_json::Error),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    /// The text of the server's configuration.
    Config,
    Statement {
        month: Month,
        config: String,
    },
    Import(ImportRun),
    Verify,
    Findings {
        since: Option<Timestamp>,
        config: String,
    },
    Accept {
        id: String,
        accepted: Option<Accepted>,
        config: String,
    },
    Nodes {
        month: Month,
        config: String,
    },
    Retire(Retirement),
}

/// The one place where requests are carried out, whichever process has the store.
fn execute(store: &Store, server_config: &str, request: Request, tables: &[RecordBatch]) -> Result<Value, LedgerError> {
    let now = SystemTime::now().into();
    Ok(match request {
        Request::Config => server_config.into(),
        Request::Statement { month, config } => to_value(store.statement(month, &Config::parse(&config)?, now)?)?,
        Request::Import(run) => to_value(store.import(&run, tables, now)?)?,
        Request::Verify => to_value(store.verify()?)?,
        Request::Findings { since, config } => to_value(store.findings(since, &Config::parse(&config)?, now)?)?,
        Request::Accept { id, accepted, config } => {
            to_value(store.accept(&id, accepted, &Config::parse(&config)?, now)?)?
        }
        Request::Nodes { month, config } => to_value(store.nodes(month, &Config::parse(&config)?, now)?)?,
        Request::Retire(order) => to_value(store.retire(&order, now)?)?,
    })
}

enum Route {
    /// The store is listed first, so that it closes before the lock is let go.
    Direct {
        store: Store,
        _lock: Lock,
    },
    Served(DataFolder),
}

pub struct Ledger {
    route: Route,
    pub config: ConfigFile,
}

impl Ledger {
    /// Without `config`, a running server's configuration applies. Without `create`, a folder that
    /// has no ledger reads as an empty one and is left as it is.
    pub fn open(folder: DataFolder, config: Option<ConfigFile>, create: bool) -> Result<Ledger, LedgerError> {
        let route = match folder.acquire()? {
            Access::Served => Route::Served(folder),
            Access::Locked(_lock) if create || folder.has_ledger() => {
                Route::Direct { store: Store::open(folder.path())?, _lock }
            }
            Access::Locked(_lock) => {
                eprintln!("note: {} holds no ledger yet", folder.path().display());
                Route::Direct { store: Store::in_memory()?, _lock }
            }
        };
        let mut ledger = Ledger { route, config: ConfigFile::default() };
        ledger.config = match (config, &ledger.route) {
            (Some(config), _) => config,
            (None, Route::Direct { .. }) => ConfigFile::load(None)?,
            (None, Route::Served(_)) => {
                let text: String = ledger.call(Request::Config, &[])?;
                ConfigFile { config: Config::parse(&text)?, text }
            }
        };
        Ok(ledger)
    }

    pub fn statement(&self, month: Month) -> Result<Statement, LedgerError> {
        self.call(Request::Statement { month, config: self.config.text.clone() }, &[])
    }

    pub fn import(&self, run: ImportRun, tables: &[RecordBatch]) -> Result<ImportCounts, LedgerError> {
        self.call(Request::Import(run), tables)
    }

    pub fn verify(&self) -> Result<Verdict, LedgerError> {
        self.call(Request::Verify, &[])
    }

    pub fn findings(&self, since: Option<Timestamp>) -> Result<Vec<Finding>, LedgerError> {
        self.call(Request::Findings { since, config: self.config.text.clone() }, &[])
    }

    pub fn accept(&self, id: &str, accepted: Option<Accepted>) -> Result<Finding, LedgerError> {
        self.call(Request::Accept { id: id.to_owned(), accepted, config: self.config.text.clone() }, &[])
    }

    pub fn nodes(&self, month: Month) -> Result<Vec<NodeLine>, LedgerError> {
        self.call(Request::Nodes { month, config: self.config.text.clone() }, &[])
    }

    pub fn retire(&self, order: Retirement) -> Result<Vec<String>, LedgerError> {
        self.call(Request::Retire(order), &[])
    }

    fn call<T: DeserializeOwned>(&self, request: Request, tables: &[RecordBatch]) -> Result<T, LedgerError> {
        let answer = match &self.route {
            Route::Direct { store, .. } => execute(store, &self.config.text, request, tables)?,
            Route::Served(folder) => protocol::ask(&folder.connect().map_err(protocol::broken)?, request, tables)?,
        };
        Ok(serde_json::from_value(answer)?)
    }
}
