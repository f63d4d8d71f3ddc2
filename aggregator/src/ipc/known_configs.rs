//! Records in the data folder which configuration files belong to the ledger: those that `serve` or `close` ran with.
//!
//! Each path has a small file to itself, which is written once, so commands of several users need no lock.

use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use gpuledger_model::ids::Digest;
use gpuledger_service::config::DEFAULT_CONFIG;

/// The names of those files begin with this.
pub(super) const PREFIX: &str = "config-path.";

/// Records the path `config`, or else that of the default file if it exists. A failure is only logged, since no bill
/// depends on the record.
pub fn remember(data_folder: &Path, config: Option<&Path>) {
    let config = match config {
        Some(path) => path,
        None if Path::new(DEFAULT_CONFIG).exists() => Path::new(DEFAULT_CONFIG),
        None => return,
    };
    match write_record(data_folder, config) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
            tracing::warn!(
                "cannot record in {} that {} is its configuration: {error}",
                data_folder.display(),
                config.display()
            );
        }
        _ => {}
    }
}

fn write_record(data_folder: &Path, config: &Path) -> io::Result<()> {
    let config = std::path::absolute(config)?;
    let bytes = config.as_os_str().as_bytes();
    let name = format!("{PREFIX}{}", &Digest::sha256(bytes).to_string()[..12]);
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(data_folder.join(name))?.write_all(bytes)
}

/// Returns the recorded paths.
pub fn list(data_folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(data_folder)? {
        let entry = entry?;
        if entry.file_name().as_bytes().starts_with(PREFIX.as_bytes()) {
            paths.push(OsString::from_vec(fs::read(entry.path())?).into());
        }
    }
    Ok(paths)
}
