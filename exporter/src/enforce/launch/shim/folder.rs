//! Writes the shim to a folder that only its user can change: `BASE/gpuledger-shim-UID/DIGEST`.
//!
//! The digest covers all that is in the folder, so launches that run at once write the same, and an upgrade never
//! changes a folder that a job uses. Each entry appears in one step, and the shim only after the alias that it needs.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use gpuledger_model::ids::Digest;
use gpuledger_shim_pages::messages::DRIVER_ALIAS;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use nix::time::ClockId;
use nix::unistd::geteuid;
use uuid::Uuid;

use super::{DRIVER, UNVERSIONED_DRIVER};
use crate::collect::shim::FOLDER_PREFIX;

/// Inside a user namespace, the host's root has this id.
const UNMAPPED_UID: u32 = 65_534;
const DAY_SECONDS: i64 = 86_400;
/// Entries are dated this far ahead, since a cleaner of old files that took only the alias would break CUDA.
const KEPT_SECONDS: i64 = 3_650 * DAY_SECONDS;
const DIGEST_CHARS: usize = 16;

/// What a folder holds.
pub(super) struct Content<'a> {
    pub library: &'a [u8],
    pub driver: &'a Path,
    pub has_unversioned_name: bool,
}

/// Returns where the shim may be written, in the order of preference.
pub fn usual_bases() -> Vec<PathBuf> {
    let mut bases = vec![std::env::temp_dir(), "/tmp".into(), "/var/tmp".into(), "/dev/shm".into()];
    bases.dedup();
    bases.extend(std::env::home_dir().map(|home| home.join(".cache")));
    bases
}

/// Fails if another user could put something else in the place of what is in `base`.
fn check_base(base: &Path) -> io::Result<()> {
    if base.to_str().is_none_or(|text| text.contains([':', ';', '$', '\n'])) {
        return Err(io::Error::other("its name cannot be part of LD_LIBRARY_PATH"));
    }
    // Everybody can write to a pod's volumes, and only that pod sees them.
    let is_in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    for folder in base.ancestors() {
        let metadata = fs::metadata(folder)?;
        let is_shared_without_sticky_bit = metadata.mode() & 0o022 != 0 && metadata.mode() & 0o1000 == 0;
        let has_trusted_owner = [0, UNMAPPED_UID, geteuid().as_raw()].contains(&metadata.uid());
        if !has_trusted_owner || (is_shared_without_sticky_bit && !is_in_pod) {
            return Err(io::Error::other(format!("other users can change {}", folder.display())));
        }
    }
    Ok(())
}

/// Makes a folder, or checks that the one which is there can be changed only by this user. Everybody may read it, since
/// a command may go on as another user.
fn make_folder(path: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o755).create(path) {
        Ok(()) => fs::set_permissions(path, Permissions::from_mode(0o755))?,
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error),
    }
    let metadata = fs::symlink_metadata(path)?;
    if !metadata.is_dir() || metadata.uid() != geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other(format!("{} is not a folder that only this user can change", path.display())));
    }
    Ok(())
}

fn postdate(path: &Path) -> io::Result<()> {
    let modified = ClockId::CLOCK_REALTIME.now()? + TimeSpec::new(KEPT_SECONDS, 0);
    // A read resets the time of access unless that is the later one.
    let accessed = modified + TimeSpec::new(DAY_SECONDS, 0);
    Ok(utimensat(AT_FDCWD, path, &accessed, &modified, UtimensatFlags::NoFollowSymlink)?)
}

/// Has `make` create an entry under a name of its own, and then moves it to `path`.
fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let temporary = path.with_file_name(format!(".{}", Uuid::new_v4()));
    let replaced = make(&temporary).and_then(|()| postdate(&temporary)).and_then(|()| fs::rename(&temporary, path));
    if replaced.is_err() {
        let _ = fs::remove_file(&temporary);
    }
    replaced
}

fn ensure_link(path: &Path, target: &Path) -> io::Result<()> {
    if fs::read_link(path).is_ok_and(|present| present == target) {
        return Ok(());
    }
    replace(path, |temporary| symlink(target, temporary))
}

fn ensure_file(path: &Path, content: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|present| present == content) {
        return Ok(());
    }
    replace(path, |temporary| {
        let mut file = File::options().write(true).create_new(true).mode(0o555).open(temporary)?;
        file.write_all(content)?;
        file.set_permissions(Permissions::from_mode(0o555))
    })
}

/// Makes or mends the folder for this content, and returns its path.
pub(super) fn install(base: &Path, content: &Content) -> io::Result<PathBuf> {
    let Content { library, driver, has_unversioned_name } = *content;
    let base = fs::canonicalize(base)?;
    check_base(&base)?;
    let user_folder = base.join(format!("{FOLDER_PREFIX}{}", geteuid()));
    make_folder(&user_folder)?;
    let digest = Digest::sha256_of_parts(&[library, driver.as_os_str().as_bytes(), &[has_unversioned_name.into()]]);
    let folder = user_folder.join(&digest.to_string()[..DIGEST_CHARS]);
    make_folder(&folder)?;

    ensure_link(&folder.join(DRIVER_ALIAS), driver)?;
    ensure_file(&folder.join(DRIVER), library)?;
    if has_unversioned_name {
        ensure_link(&folder.join(UNVERSIONED_DRIVER), DRIVER.as_ref())?;
    }
    Ok(folder)
}
