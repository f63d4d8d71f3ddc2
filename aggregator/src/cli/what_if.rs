//! Decides whether `report`, `explain` or `query` shows a closed month as it was closed, or under the terms of
//! `--config`.
//!
//! Operators pass the ledger's own configuration with every command, and that file changes over time. It must keep
//! giving the closed statement. So without `--what-if`, a what-if is chosen only if the file is certainly another one.

use std::path::Path;

use gpuledger_model::config::Config;
use gpuledger_model::time::Month;
use gpuledger_service::config::ConfigFile;

use super::CommonArgs;
use crate::ipc::{LedgerClient, known_configs};
use crate::ledger::Pricing;

/// The flags that choose how a closed month is priced.
#[derive(clap::Args)]
pub struct WhatIfArgs {
    /// Price a closed month again under this configuration. The result is marked as a what-if, and changes nothing
    #[arg(long, conflicts_with = "as_closed")]
    pub what_if: bool,
    /// Show a closed month as it was closed, whatever --config says
    #[arg(long)]
    as_closed: bool,
}

impl WhatIfArgs {
    /// Chooses how to price `month`. If the terms of the named file differ from those of the close, a note on standard
    /// error says what was chosen.
    pub fn pricing(&self, common: &CommonArgs, ledger: &LedgerClient, month: Month) -> anyhow::Result<Pricing> {
        if self.as_closed || (common.config.is_none() && !self.what_if) {
            return Ok(Pricing::AsClosed);
        }
        let closed = ledger.compare_closed_terms()?;
        let Some(&(_, terms_differ)) = closed.iter().find(|(closed_month, _)| *closed_month == month) else {
            return Ok(Pricing::AsClosed);
        };
        let other_terms = if terms_differ { common.config.as_deref() } else { None };
        if self.what_if || other_terms.is_some_and(|path| is_another_file(common, path, &ledger.config)) {
            eprintln!("note: {month} is closed, and this is a what-if under other terms; --as-closed gives the bill");
            return Ok(Pricing::WhatIf);
        }
        if let Some(path) = other_terms {
            eprintln!(
                "note: {month} is shown as it was closed. The terms in {} differ; --what-if applies them to it",
                path.display()
            );
        }
        Ok(Pricing::AsClosed)
    }

    /// Notes if the named file's terms differ from those of a close. This is for a query of all months, which always
    /// shows the closed ones as they were closed.
    pub fn note_other_terms(&self, common: &CommonArgs, ledger: &LedgerClient) -> anyhow::Result<()> {
        if self.as_closed {
            return Ok(());
        }
        let Some(path) = &common.config else { return Ok(()) };
        if let Some((month, _)) = ledger.compare_closed_terms()?.iter().rfind(|(_, terms_differ)| *terms_differ) {
            eprintln!(
                "note: closed months are shown as they were closed. The terms in {} differ; \
                 --month {month} --what-if applies them to that month",
                path.display()
            );
        }
        Ok(())
    }
}

/// Returns whether `file` is certainly not the ledger's own configuration.
///
/// That is so if the ledger's own files are known, can all be read, and all have terms that differ from those of
/// `file`. A copy of one of them does not count as another file, and nor does the file that the environment names for
/// every command.
fn is_another_file(common: &CommonArgs, path: &Path, file: &ConfigFile) -> bool {
    if std::env::var_os("GPULEDGER_CONFIG").is_some_and(|usual| usual == path) {
        return false;
    }
    let terms = Config::billing_keys(&file.text).ok();
    let has_other_terms =
        |known: &Path| ConfigFile::load(Some(known)).is_ok_and(|known| Config::billing_keys(&known.text).ok() != terms);
    let known = known_configs::list(&common.data_dir()).unwrap_or_default();
    !known.is_empty() && known.iter().all(|known| has_other_terms(known))
}
