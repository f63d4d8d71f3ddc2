//! Sets who may read an archive that is in a folder.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gpuledger_model::config::Location;

use super::prefix::FOLDER_PREFIX;
use super::{ArchiveError, ArchivePrefix, io_error};
use crate::file_modes;

/// Restricts an archive that is new, or that every user could read, to its owner. An archive that is shared with a
/// group or by an ACL, as it may be for Spark, is left as it is.
pub(super) fn restrict(folder: &Path) {
    let is_prefix = |name: &str| name.starts_with(FOLDER_PREFIX);
    let prefixes: Vec<PathBuf> =
        file_modes::names_in(folder).iter().filter(|name| is_prefix(name)).map(|name| folder.join(name)).collect();
    let exposed: Vec<&PathBuf> = prefixes.iter().filter(|prefix| file_modes::is_world_readable(prefix)).collect();
    for prefix in &exposed {
        file_modes::restrict_tree(prefix);
    }

    // Aggregators that run as different users may share the folder.
    let has_one_owner = prefixes.iter().all(|prefix| owner_of(prefix) == owner_of(folder));
    if has_one_owner && (file_modes::is_world_readable(folder) || !exposed.is_empty()) {
        file_modes::restrict_folder(folder, is_prefix);
    }
}

/// Gives the files that root has written into the service's archive to the service's user, who owns the data folder.
/// The service could otherwise not read its last snapshot.
pub fn give_to_ledger_owner(prefix: &ArchivePrefix, data_folder: &Path) -> Result<(), ArchiveError> {
    let Location::Folder(folder) = &prefix.storage.location else { return Ok(()) };
    let ledger_owner = data_folder.metadata().map_err(io_error("read", data_folder))?;
    let prefix_folder = folder.join(format!("{FOLDER_PREFIX}{}", prefix.name));

    let belongs_to_service = |path: &Path| owner_of(path) == Some(ledger_owner.uid());
    let is_for_another_user = nix::unistd::geteuid().is_root() && ledger_owner.uid() != 0;
    if is_for_another_user && (belongs_to_service(folder) || belongs_to_service(&prefix_folder)) {
        file_modes::chown_tree(&prefix_folder, &ledger_owner)
            .map_err(io_error("change the owner of", &prefix_folder))?;
    }
    Ok(())
}

fn owner_of(path: &Path) -> Option<u32> {
    path.metadata().ok().map(|metadata| metadata.uid())
}
