//! The folders in which a program keeps its state by default.

use std::path::{Path, PathBuf};

/// `/var/lib/NAME` for root, and `NAME` in the XDG state folder for anyone else.
pub fn default_folder(name: &str) -> PathBuf {
    let xdg = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let own = xdg.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    own.filter(|_| !nix::unistd::geteuid().is_root()).unwrap_or_else(|| "/var/lib".into()).join(name)
}

/// Where a command looks for a program that may run as another user: the system's folder, then the user's own.
pub fn usual_folders(name: &str) -> Vec<PathBuf> {
    let mut all = vec![Path::new("/var/lib").join(name), default_folder(name)];
    all.dedup();
    all
}
