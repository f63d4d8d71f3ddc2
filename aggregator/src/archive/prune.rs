//! Removes the snapshots that have had a successor for long enough, and the files that no snapshot names.

use std::collections::BTreeSet;
use std::time::Duration;

use super::shelf::{manifest_path, written_for};
use super::{ArchiveError, Manifest, Shelf};

pub(super) async fn prune(shelf: &Shelf, latest: &Manifest, keep: Duration) -> Result<(), ArchiveError> {
    let mut needed: BTreeSet<String> = latest.files().map(|own| own.path.clone()).collect();
    let mut older = shelf.snapshots().await?;
    // A later one is a later writer's, who prunes in turn. It has no old file that `latest` has not.
    older.retain(|&own| own < latest.snapshot);
    let (mut succeeded_ms, cutoff_ms) = (latest.taken_ms, latest.taken_ms.saturating_sub(keep.as_millis() as i64));
    while let Some(snapshot) = older.pop_if(|_| succeeded_ms > cutoff_ms) {
        let manifest = shelf.manifest(snapshot).await?;
        needed.extend(manifest.files().map(|own| own.path.clone()));
        succeeded_ms = manifest.taken_ms;
    }
    // Manifests go first, so that none is ever left without its files.
    for snapshot in older {
        shelf.place.remove(&shelf.path(&manifest_path(snapshot))).await?;
    }
    // A file for a later snapshot may be about to get its manifest.
    let is_stray = |path: &str| !needed.contains(path) && written_for(path).is_some_and(|own| own <= latest.snapshot);
    for path in shelf.place.list(&shelf.path("")).await?.keys().filter(|own| is_stray(own)) {
        shelf.place.remove(&shelf.path(path)).await?;
    }
    shelf.place.remove_unfinished(&shelf.path(""), is_stray)
}
