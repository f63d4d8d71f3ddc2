//! The folders in which a program keeps its state by default.

use std::path::{Path, PathBuf};

const SYSTEM_FOLDER: &str = "/var/lib";

fn xdg_state_folder() -> Option<PathBuf> {
    let configured = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    configured.or_else(|| Some(std::env::home_dir()?.join(".local/state")))
}

/// Returns `/var/lib/NAME` for root, and `NAME` in the XDG state folder for anyone else.
pub fn default_folder(name: &str) -> PathBuf {
    match xdg_state_folder() {
        Some(folder) if !nix::unistd::geteuid().is_root() => folder.join(name),
        _ => Path::new(SYSTEM_FOLDER).join(name),
    }
}

/// Returns where a command looks for a program that may run as another user: the system's folder, then the user's.
pub fn usual_folders(name: &str) -> Vec<PathBuf> {
    let mut folders = vec![Path::new(SYSTEM_FOLDER).join(name), default_folder(name)];
    folders.dedup();
    folders
}
