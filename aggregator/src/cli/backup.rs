//! `gpuledger backup` writes a consistent copy of the ledger to one file.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tempfile::NamedTempFile;

use super::{CommonArgs, print_line};
use crate::ledger::CopyContents;

/// The arguments of `gpuledger backup`.
#[derive(clap::Args)]
#[command(after_help = "The copy is a DuckDB database with the views that queries/ reads.\n\
    `gpuledger restore FILE` rebuilds an empty data folder from it.")]
pub struct BackupArgs {
    /// Write the copy to this file, which must not exist yet
    file: PathBuf,
}

pub fn run(common: &CommonArgs, BackupArgs { file }: &BackupArgs) -> anyhow::Result<()> {
    ensure!(!file.exists(), "{} exists already; name a new file", file.display());
    let folder = file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let failed = || format!("cannot write {}", file.display());

    // The copy gets its final name only once it is complete.
    let mut partial = NamedTempFile::with_prefix_in(".gpuledger-backup-", folder).with_context(failed)?;
    let copy = common.existing_ledger()?.copy(CopyContents::Backup)?;
    let bytes =
        File::open(&copy).and_then(|mut copy| std::io::copy(&mut copy, partial.as_file_mut())).with_context(failed)?;
    partial.as_file().sync_all().with_context(failed)?;
    partial.persist_noclobber(file).with_context(failed)?;
    File::open(folder).and_then(|folder| folder.sync_all()).with_context(failed)?;
    print_line(&format!("Wrote {}: {:.1} MiB.", file.display(), bytes as f64 / f64::from(1 << 20)))
}
