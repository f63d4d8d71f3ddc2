//! A second record of the tokens that were revoked, in a file beside the database. The file outlasts the database, so
//! restoring an older backup does not make those tokens valid again.
//!
//! Each line has a token's id, a space, and the time of its revocation in Unix milliseconds.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use gpuledger_model::time::Timestamp;
use tempfile::NamedTempFile;

use crate::access::Tokens;
use crate::store::DATABASE_FILE;

/// The name of the file in a data folder.
pub const REVOCATIONS_FILE: &str = "revoked-tokens";

/// The file of revocations in one data folder.
pub(in crate::ledger) struct Revocations {
    folder: PathBuf,
}

impl Revocations {
    pub fn in_folder(folder: &Path) -> Revocations {
        Revocations { folder: folder.to_owned() }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(REVOCATIONS_FILE)
    }

    /// Returns when each token was revoked, by its id.
    pub fn read(&self) -> io::Result<BTreeMap<String, Timestamp>> {
        let text = match fs::read_to_string(self.path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            read => read?,
        };
        let parse = |line: &str| {
            let (id, revoked_ms) = line.split_once(' ')?;
            Some((id.to_owned(), Timestamp(revoked_ms.parse().ok()?)))
        };
        let malformed = |index: usize| io::Error::other(format!("line {} is not an id and a time", index + 1));
        text.lines().enumerate().map(|(index, line)| parse(line).ok_or_else(|| malformed(index))).collect()
    }

    /// Adds those of `tokens` that are revoked. The database has them as revoked already, so a failure is only logged.
    pub fn record(&self, tokens: &Tokens) {
        if let Err(cause) = self.add(tokens) {
            tracing::warn!("cannot write {}, so a restore may revive a revoked token: {cause}", self.path().display());
        }
    }

    fn add(&self, tokens: &Tokens) -> io::Result<()> {
        let mut revoked = self.read()?;
        let recorded = revoked.len();
        revoked.extend(tokens.0.values().filter_map(|token| Some((token.id.clone(), token.revoked?))));
        if revoked.len() == recorded {
            return Ok(());
        }

        let mut file = NamedTempFile::with_prefix_in(REVOCATIONS_FILE, &self.folder)?;
        for (id, time) in revoked {
            writeln!(file, "{id} {}", time.0)?;
        }
        file.as_file().sync_all()?;
        // A command that root runs must not leave a file that the ledger's owner cannot read.
        if nix::unistd::geteuid().is_root() {
            crate::file_modes::chown_tree(file.path(), &self.folder.join(DATABASE_FILE).metadata()?)?;
        }
        file.persist(self.path())?;
        File::open(&self.folder)?.sync_all()
    }
}
