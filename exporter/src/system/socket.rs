//! Unix sockets in the state folder, whose paths may be too long for a socket address.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The longest path that a socket address holds.
const MAX_PATH_BYTES: usize = 107;

/// Calls `open` with a path that fits a socket address. A deep folder is reached through a file descriptor.
pub fn with_short_path<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    if path.as_os_str().len() > MAX_PATH_BYTES
        && let Some(folder) = path.parent()
        && let Some(name) = path.file_name()
    {
        let folder = File::open(folder)?;
        return open(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name));
    }
    open(path)
}

/// Makes a socket with `bind`, and gives it `mode`. It replaces whatever is at `path`, so the caller must know that
/// nobody listens there.
pub fn replace<T>(path: &Path, mode: u32, bind: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
        fs::create_dir(folder).and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o755)))?;
    }
    let _ = fs::remove_file(path);
    let socket = with_short_path(path, bind)?;
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    Ok(socket)
}
