//! `gpuledger restore` rebuilds the ledger in an empty data folder, from a backup or from an archive's snapshot.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, ensure};
use gpuledger_model::config::{AggregatorName, Location};
use gpuledger_model::text::{join_with_and, printable};
use gpuledger_model::time::Timestamp;
use gpuledger_service::config::ConfigFile;

use super::{CommonArgs, archive, print_line, serve};
use crate::access::TokenState;
use crate::archive::{restore_backup, restore_snapshot};
use crate::ipc::RESTORED_TERMS_FILE;
use crate::ledger::Ledger;

/// The arguments of `gpuledger restore`.
#[derive(clap::Args)]
#[command(after_help = "Nodes then resend what the ledger lacks. Imports, closes and amendments that came later \
    must be made again.")]
pub struct RestoreArgs {
    /// Restore from this backup file, archive folder or s3://BUCKET/PREFIX [default: archive.location]
    source: Option<Location>,
    /// Restore the aggregator that has this name in the archive [default: archive.name, else the only one there]
    #[arg(long)]
    name: Option<AggregatorName>,
    /// Restore the snapshot that has this number in `gpuledger archive list` [default: the last]
    #[arg(long, value_name = "N")]
    snapshot: Option<u64>,
    /// Revoke every token in the restored ledger. Use this if you do not know which were revoked after the copy was
    /// made
    #[arg(long)]
    revoke_tokens: bool,
}

/// Lists or revokes the tokens that are valid in the restored ledger. Opening the ledger has already revoked again
/// the tokens that its folder knows to have been revoked.
fn review_tokens(data_dir: &Path, revoke_all: bool) -> anyhow::Result<()> {
    let ledger = Ledger::open(data_dir)?;
    let now = SystemTime::now().into();
    let mut valid = ledger.tokens().list();
    valid.retain(|token| token.state(now) == TokenState::Valid);
    for token in &valid {
        let label = printable(&token.label());
        if revoke_all {
            ledger.revoke_token(&token.id, now)?;
            eprintln!("revoked token {label}");
        } else {
            eprintln!("note: token {label} is valid; `gpuledger token revoke {}` ends it", token.id);
        }
    }
    Ok(())
}

pub fn run(
    common: &CommonArgs,
    RestoreArgs { source, name, snapshot, revoke_tokens }: RestoreArgs,
) -> anyhow::Result<()> {
    let data_dir = common.data_dir();
    if let Some(Location::Folder(file)) = &source
        && file.is_file()
    {
        ensure!(
            name.is_none() && snapshot.is_none(),
            "{} is a backup, which takes no --name or --snapshot",
            file.display()
        );
        let (folder, lock) = serve::lock_data_folder(&data_dir)?;
        restore_backup(file, &folder, &lock)?;
        review_tokens(&data_dir, revoke_tokens)?;
        return print_line(&format!("Restored {} into {}.", file.display(), data_dir.display()));
    }
    let config = ConfigFile::load_without_terms(common.config.as_deref())?.config;
    archive::block_on(async {
        let storage = archive::open(source.as_ref(), &config, false).await?;
        let prefixes = archive::prefixes(&storage, name.as_ref().or(config.archive.name.as_ref())).await?;
        let names = join_with_and(prefixes.iter().map(|aggregator| aggregator.name.to_string()));
        ensure!(prefixes.len() == 1, "{} has the aggregators {names}; choose with --name", storage.location);
        let prefix = &prefixes[0];
        let kept = prefix.snapshots().await?;
        let snapshot = kept.into_iter().rfind(|&number| snapshot.is_none_or(|wanted| number == wanted));
        let snapshot =
            snapshot.with_context(|| format!("{names} has no such snapshot; see `gpuledger archive list`"))?;
        let manifest = prefix.manifest(snapshot).await?;

        let (folder, lock) = serve::lock_data_folder(&data_dir)?;
        restore_snapshot(prefix, &manifest, &folder, &lock).await?;
        review_tokens(&data_dir, revoke_tokens)?;
        let terms = data_dir.join(RESTORED_TERMS_FILE);
        std::fs::write(&terms, &manifest.terms)
            .with_context(|| format!("the ledger is restored, but {} cannot be written", terms.display()))?;
        print_line(&format!(
            "Restored snapshot {snapshot} of {names}, taken at {}, into {}. Its tenants and rates are in {}.",
            Timestamp(manifest.taken_ms).floor(1_000),
            data_dir.display(),
            terms.display()
        ))
    })
}
