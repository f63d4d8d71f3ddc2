//! Lets a command reach the ledger, whether or not a server is running.
//!
//! DuckDB admits one process to a database. So a command opens the database itself when that is free, and otherwise
//! sends its request through a Unix socket to the server that has it. Either way the same function carries it out.

mod audit;
mod folder;
pub mod known_configs;
mod protocol;
mod request;
pub(crate) mod scratch;
pub mod server;

use arrow_array::RecordBatch;
use gpuledger_billing::explanation::{Explanation, LaterCorrection};
use gpuledger_billing::journal::Accounts;
use gpuledger_billing::{CostMove, Credit, GrantStatus, Reassignment, Statement};
use gpuledger_model::config::{Config, ConfigError};
use gpuledger_model::finding::{Accepted, Finding};
use gpuledger_model::time::{Month, Timestamp};
use gpuledger_service::config::{ConfigFile, ConfigFileError};
use serde::de::DeserializeOwned;
use tempfile::TempPath;

pub use self::folder::{Access, DataFolder, EXPORTER_FOLDER, Lock, RESTORE_FOLDER, RESTORED_TERMS_FILE};
pub(crate) use self::request::{Request, execute, parse_reason};
pub use self::scratch::ScratchFolder;
use crate::access::{IssueTokenCommand, IssuedToken, Token};
use crate::fleet::NodeLine;
use crate::ledger::{
    Amendments, CloseCommand, CloseOutcome, CopyContents, CreditCommand, DismissCommand, ExplainQuery, Export,
    ExportCommand, FleetControl, ImportCommand, ImportOutcome, MoveCostCommand, PastImport, ReassignCommand,
    RebookCommand, Rebooked, Report, ReportQuery, RetireCommand, SetAside, StoredAmendment, UndoCommand, UndoOutcome,
    Verification,
};
use crate::sending::{self, SendCommand, SendPlan};
use crate::store::sent_statements::StatementMessage;
use crate::store::{AuditEntry, OutboxEntry, StoreError};

/// The reason why a command could not reach the ledger, or why its request failed.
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
    /// The server's message about a request that failed there.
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

/// The way by which requests reach the database.
enum Route {
    /// This process has the database. The ledger is listed first, so that it closes before the lock is released.
    Direct { ledger: Box<crate::ledger::Ledger>, _lock: Lock },
    /// A server has the database, and requests go through its socket.
    Served,
}

/// A command's handle on the ledger. Each method sends one `Request`, whose variants say what they do.
pub struct LedgerClient {
    route: Route,
    folder: DataFolder,
    pub config: ConfigFile,
}

impl LedgerClient {
    /// Opens the database, or finds the server that has it.
    ///
    /// Without `config`, a running server's configuration applies. Without `create`, a folder that has no ledger reads
    /// as an empty one and is left as it is.
    pub fn open(folder: DataFolder, config: Option<ConfigFile>, create: bool) -> Result<LedgerClient, LedgerError> {
        if folder.has_ledger() {
            folder::restrict(folder.path());
        }

        let route = match folder.acquire()? {
            Access::Served => Route::Served,
            Access::Locked(_lock) if create || folder.has_ledger() => {
                Route::Direct { ledger: crate::ledger::Ledger::open(folder.path())?.into(), _lock }
            }
            Access::Locked(_lock) => {
                eprintln!("note: {} holds no ledger yet", folder.path().display());
                Route::Direct { ledger: crate::ledger::Ledger::in_memory()?.into(), _lock }
            }
        };

        let mut client = LedgerClient { route, folder, config: ConfigFile::default() };
        client.config = match (config, &client.route) {
            (Some(config), _) => config,
            (None, Route::Direct { .. }) => ConfigFile::load(None)?,
            (None, Route::Served) => {
                let text: String = client.call_with(None, Request::Config, &[])?;
                ConfigFile { config: Config::parse(&text)?, text }
            }
        };
        if let Route::Direct { ledger, .. } = &client.route {
            ledger.limit_memory(&client.config.config)?;
        }
        Ok(client)
    }

    pub fn statement(&self, month: Month) -> Result<Statement, LedgerError> {
        self.call(Request::Statement(month))
    }

    pub fn report(&self, query: ReportQuery, scope: Vec<String>) -> Result<Report, LedgerError> {
        self.call(Request::Report(query, scope))
    }

    pub fn send_statements(&self, command: SendCommand) -> Result<SendPlan, LedgerError> {
        self.call(Request::SendStatements(command))
    }

    pub fn statement_messages(&self, month: Month) -> Result<Vec<StatementMessage>, LedgerError> {
        self.call(Request::StatementMessages(month))
    }

    /// Tries each of `messages` once, unless a server is there to deliver them.
    pub fn deliver_unless_served(&self, messages: &[StatementMessage]) -> Result<(), LedgerError> {
        match &self.route {
            Route::Direct { ledger, .. } => Ok(sending::deliver_now(ledger, messages, &self.config.config)?),
            Route::Served => Ok(()),
        }
    }

    pub fn is_served(&self) -> bool {
        matches!(self.route, Route::Served)
    }

    pub fn accounts(&self, statement: &Statement) -> Result<Accounts, LedgerError> {
        self.call(Request::Accounts(Box::new(statement.clone())))
    }

    /// Returns each closed month, and whether its terms differ from the configuration's.
    pub fn compare_closed_terms(&self) -> Result<Vec<(Month, bool)>, LedgerError> {
        self.call(Request::CompareClosedTerms)
    }

    pub fn later_corrections(&self, month: Month) -> Result<Vec<LaterCorrection>, LedgerError> {
        self.call(Request::LaterCorrections(month))
    }

    pub fn explain(&self, query: ExplainQuery) -> Result<Vec<Explanation>, LedgerError> {
        self.call(Request::Explain(query))
    }

    pub fn close(&self, command: CloseCommand) -> Result<CloseOutcome, LedgerError> {
        self.call(Request::Close(command))
    }

    pub fn credit(&self, command: CreditCommand) -> Result<StoredAmendment<Credit>, LedgerError> {
        self.call(Request::Credit(command))
    }

    pub fn reassign(&self, command: ReassignCommand) -> Result<Option<StoredAmendment<Reassignment>>, LedgerError> {
        self.call(Request::Reassign(command))
    }

    pub fn move_cost(&self, command: MoveCostCommand) -> Result<StoredAmendment<CostMove>, LedgerError> {
        self.call(Request::MoveCost(command))
    }

    pub fn amendments(&self) -> Result<Amendments, LedgerError> {
        self.call(Request::Amendments)
    }

    pub fn withdraw_amendment(&self, id: &str) -> Result<(), LedgerError> {
        self.call(Request::WithdrawAmendment(id.to_owned()))
    }

    pub fn grants(&self, as_of: Option<Timestamp>) -> Result<Vec<GrantStatus>, LedgerError> {
        self.call(Request::Grants(as_of))
    }

    pub fn import(&self, command: ImportCommand, tables: &[RecordBatch]) -> Result<ImportOutcome, LedgerError> {
        self.call_with(Some(&self.config.text), Request::Import(command), tables)
    }

    pub fn imports(&self) -> Result<Vec<PastImport>, LedgerError> {
        self.call(Request::Imports)
    }

    pub fn undo_import(&self, command: UndoCommand) -> Result<UndoOutcome, LedgerError> {
        self.call(Request::UndoImport(command))
    }

    /// Copies the ledger into a database file, which is removed when its path is dropped.
    pub fn copy(&self, contents: CopyContents) -> Result<TempPath, LedgerError> {
        let path = self.folder.path().join(self.call::<String>(Request::Copy(contents))?);
        TempPath::try_from_path(path).map_err(|cause| folder::unusable(self.folder.path(), cause))
    }

    /// Writes the ledger as Parquet files, in a folder that is removed when it is dropped.
    pub fn export(&self, command: ExportCommand) -> Result<(ScratchFolder, Export), LedgerError> {
        let (name, export): (String, _) = self.call(Request::Export(command))?;
        Ok((ScratchFolder::new(self.folder.path(), &name), export))
    }

    pub fn verify(&self) -> Result<Verification, LedgerError> {
        self.call(Request::Verify)
    }

    pub fn set_aside(&self) -> Result<Vec<SetAside>, LedgerError> {
        self.call(Request::SetAside)
    }

    pub fn rebook(&self, command: RebookCommand) -> Result<Rebooked, LedgerError> {
        self.call(Request::Rebook(command))
    }

    pub fn dismiss(&self, command: DismissCommand) -> Result<usize, LedgerError> {
        self.call(Request::Dismiss(command))
    }

    pub fn findings(&self, since: Option<Timestamp>) -> Result<Vec<Finding>, LedgerError> {
        self.call(Request::Findings(since))
    }

    pub fn accept(&self, id: &str, accepted: Option<Accepted>) -> Result<Finding, LedgerError> {
        self.call(Request::Accept(id.to_owned(), accepted))
    }

    pub fn alerts(&self, limit: usize) -> Result<Vec<OutboxEntry>, LedgerError> {
        self.call(Request::Alerts(limit))
    }

    pub fn control(&self, since: Timestamp) -> Result<FleetControl, LedgerError> {
        self.call(Request::Control(since))
    }

    pub fn set_pause(&self, reason: Option<String>) -> Result<bool, LedgerError> {
        self.call(Request::SetPause(reason))
    }

    pub fn order_restarts(&self) -> Result<(), LedgerError> {
        self.call(Request::OrderRestarts)
    }

    pub fn nodes(&self, month: Month) -> Result<Vec<NodeLine>, LedgerError> {
        self.call(Request::Nodes(month))
    }

    pub fn retire(&self, command: RetireCommand) -> Result<Vec<String>, LedgerError> {
        self.call(Request::Retire(command))
    }

    pub fn issue_token(&self, command: IssueTokenCommand) -> Result<IssuedToken, LedgerError> {
        self.call(Request::IssueToken(command))
    }

    pub fn tokens(&self) -> Result<Vec<Token>, LedgerError> {
        self.call(Request::Tokens)
    }

    pub fn revoke_token(&self, id: &str) -> Result<Token, LedgerError> {
        self.call(Request::RevokeToken(id.to_owned()))
    }

    pub fn audit(&self, since: Timestamp) -> Result<Vec<AuditEntry>, LedgerError> {
        self.call(Request::Audit(since))
    }

    fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, LedgerError> {
        self.call_with(Some(&self.config.text), request, &[])
    }

    /// Carries out a request with the text of a configuration, or with the server's configuration if that is `None`.
    fn call_with<T: DeserializeOwned>(
        &self,
        config: Option<&str>,
        request: Request,
        tables: &[RecordBatch],
    ) -> Result<T, LedgerError> {
        let response = match &self.route {
            Route::Direct { ledger, .. } => {
                execute(ledger, self.folder.path(), &self.config.text, &audit::current_user(), request, tables)?
            }
            Route::Served => protocol::send_request(
                &self.folder.connect().map_err(protocol::connection_error)?,
                config,
                request,
                tables,
            )?,
        };
        Ok(serde_json::from_value(response)?)
    }
}
