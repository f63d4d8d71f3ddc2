//! Makes the files that hold tenants' figures readable only by their owner.
//!
//! The program's umask does that for every file that it makes, DuckDB's included. The rest of this module is for what
//! exists already: a folder from `mkdir`, or files of an earlier version. A folder that holds anything else belongs to
//! the user, and its mode is never changed.
//!
//! Root may run this in another user's folder, so each file is changed through a descriptor and no link is followed.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use nix::fcntl::OFlag;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Uid, getegid, geteuid};

const GROUP_AND_OTHERS: u32 = 0o077;
const OTHERS: u32 = 0o007;
const GROUP_WRITES: u32 = 0o020;
/// Execute permission is not included, since a folder that others may only pass through shows them nothing.
const READ_OR_WRITE: u32 = 0o066;
const STICKY: u32 = 0o1000;

/// Makes every file that this process creates from now on private.
pub fn set_umask() {
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
}

/// Returns whether `user` is the one that this program runs as, or root.
pub fn is_owner_or_root(user: Uid) -> bool {
    user == geteuid() || user.is_root()
}

/// Takes other users' access away from a file, or from a folder and all that is below it.
pub fn restrict_tree(path: &Path) {
    log_failure(path, walk(path, &restrict));
}

/// Takes other users' access away from `folder` itself. It does so only if `is_ours` accepts the name of each entry,
/// and the folder is not the working folder, the home folder or a sticky one.
pub fn restrict_folder(folder: &Path, is_ours: impl Fn(&str) -> bool) {
    let restricted = File::open(folder).and_then(|handle| {
        let metadata = handle.metadata()?;
        let is_this_folder = |path: &Path| {
            path.metadata().is_ok_and(|other| (other.dev(), other.ino()) == (metadata.dev(), metadata.ino()))
        };
        let is_the_users = is_this_folder(Path::new("."))
            || std::env::home_dir().is_some_and(|home| is_this_folder(&home))
            || metadata.mode() & STICKY != 0
            || !names_in(folder).iter().all(|name| is_ours(name));
        if is_the_users { Ok(()) } else { restrict(&handle, &metadata) }
    });
    log_failure(folder, restricted);
}

/// Returns whether every user may read or write `path`, as after a umask of 022.
pub fn is_world_readable(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.mode() & READ_OR_WRITE & OTHERS != 0)
}

/// Gives all that root owns at or below `path` to the user and the group of `owner`.
pub fn chown_tree(path: &Path, owner: &Metadata) -> io::Result<()> {
    walk(path, &|file, metadata| {
        // A file with a second name could be any file of root's that someone has linked in here.
        if metadata.uid() == 0 && (metadata.is_dir() || metadata.nlink() == 1) {
            fchown(file, Some(owner.uid()), Some(owner.gid()))?;
        }
        Ok(())
    })
}

/// Returns the names in a folder, or none if it cannot be read.
pub fn names_in(folder: &Path) -> Vec<String> {
    let Ok(entries) = fs::read_dir(folder) else { return Vec::new() };
    entries.filter_map(Result::ok).map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
}

fn restrict(file: &File, metadata: &Metadata) -> io::Result<()> {
    // If another group may write, it was given that right on purpose, and the service may have access only through it.
    let is_shared = metadata.mode() & GROUP_WRITES != 0 && metadata.gid() != getegid().as_raw();
    let unwanted = if is_shared { OTHERS } else { GROUP_AND_OTHERS };
    // The file may belong to someone else. For example, root owns the top folder of a Kubernetes volume.
    let may_change = geteuid().is_root() || geteuid().as_raw() == metadata.uid();
    if may_change && metadata.mode() & unwanted & READ_OR_WRITE != 0 {
        file.set_permissions(Permissions::from_mode(metadata.mode() & 0o7777 & !unwanted))?;
    }
    Ok(())
}

/// Visits the plain files and folders at and below `path`.
fn walk(path: &Path, visit: &dyn Fn(&File, &Metadata) -> io::Result<()>) -> io::Result<()> {
    if !path.symlink_metadata().is_ok_and(|metadata| metadata.is_file() || metadata.is_dir()) {
        return Ok(());
    }
    let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
    let file = match File::options().read(true).custom_flags(flags.bits()).open(path) {
        // The file has gone since it was listed, or it is another user's and private already.
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {
            return Ok(());
        }
        opened => opened?,
    };
    let metadata = file.metadata()?;
    visit(&file, &metadata)?;
    if metadata.is_dir() {
        for entry in fs::read_dir(format!("/proc/self/fd/{}", file.as_raw_fd()))? {
            walk(&entry?.path(), visit)?;
        }
    }
    Ok(())
}

/// A failure is only logged. Some file systems are read-only or have no modes, and the ledger must still open there.
fn log_failure(path: &Path, result: io::Result<()>) {
    if let Err(cause) = result {
        tracing::warn!("other users may be able to read {}, whose mode cannot be changed: {cause}", path.display());
    }
}
