//! Removes the snapshots that have had a successor for long enough, and the files that no snapshot names.

use std::collections::BTreeSet;
use std::time::Duration;

use super::prefix::{manifest_path, snapshot_of_file};
use super::{ArchiveError, ArchivePrefix, Manifest};

/// Prunes after `latest` has been written. A snapshot stays for the time `keep` after its successor was taken.
pub(super) async fn prune(prefix: &ArchivePrefix, latest: &Manifest, keep: Duration) -> Result<(), ArchiveError> {
    let mut needed: BTreeSet<String> = latest.files().map(|file| file.path.clone()).collect();

    // A snapshot after `latest` comes from a later writer, who prunes in turn. It needs no old file that `latest` does
    // not need too.
    let mut older = prefix.snapshots().await?;
    older.retain(|&snapshot| snapshot < latest.snapshot);

    // This takes the snapshots that stay off the list, the newest first.
    let cutoff_ms = latest.taken_ms.saturating_sub(keep.as_millis() as i64);
    let mut successor_taken_ms = latest.taken_ms;
    while successor_taken_ms > cutoff_ms
        && let Some(snapshot) = older.pop()
    {
        let manifest = prefix.manifest(snapshot).await?;
        needed.extend(manifest.files().map(|file| file.path.clone()));
        successor_taken_ms = manifest.taken_ms;
    }

    // Manifests are removed first, so that none is ever left without its files.
    for snapshot in older {
        prefix.storage.remove(&prefix.path(&manifest_path(snapshot))).await?;
    }

    // A file that was written for a later snapshot stays, since it may be about to get its manifest.
    let is_orphan = |path: &str| {
        !needed.contains(path) && snapshot_of_file(path).is_some_and(|snapshot| snapshot <= latest.snapshot)
    };
    let files = prefix.storage.list(&prefix.path("")).await?;
    for path in files.keys().filter(|path| is_orphan(path)) {
        prefix.storage.remove(&prefix.path(path)).await?;
    }
    prefix.storage.remove_unfinished(&prefix.path(""), is_orphan)
}
