//! Finds the pipe directories of MPS control daemons, and decides how far each daemon is trusted.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use gpuledger_model::config::Mps;

use super::{DEFAULT_PIPES, PIPE_VARIABLE, pipe_directories};
use crate::collect::process::Proc;

/// NVIDIA's DRA driver starts a daemon for each claim.
const CLAIM_PATTERN: &str = "var/lib/kubelet/plugins/gpu.nvidia.com/mps/*/pipe";
/// The device plugin's folders, whose resource name may have a slash, and those that MIG instances have by convention.
const OTHER_PATTERNS: [&str; 3] = ["run/nvidia/mps/*/pipe", "run/nvidia/mps/*/*/pipe", "tmp/MIG-*"];
/// Eight GPUs have 56 MIG instances. Any user can make more folders, so those of users are left out first.
const MAX_PIPES: usize = 96;

/// A daemon's pipe directory.
#[derive(Clone, Debug, PartialEq)]
pub struct Pipe {
    pub path: PathBuf,
    /// Whether the daemon serves a single DRA claim.
    pub serves_claim: bool,
    /// The folder's device and inode, which are the same through any mount.
    pub(super) inode: Option<(u64, u64)>,
    /// A user's own daemon is believed only about that user's processes.
    only_for_uid: Option<u32>,
    /// A daemon that only clients name is believed only about those clients, and is never changed.
    only_for_pids: Option<Vec<u32>>,
}

impl Pipe {
    pub fn is_trusted(&self) -> bool {
        self.only_for_uid.is_none() && self.may_be_changed()
    }

    pub fn may_be_changed(&self) -> bool {
        self.only_for_pids.is_none()
    }

    /// Whether the daemon is believed when it lists the process as its client.
    pub(super) fn is_believed_about(&self, proc: &Proc, pid: u32) -> bool {
        self.only_for_pids.as_ref().is_none_or(|pids| pids.contains(&pid))
            && self.only_for_uid.is_none_or(|uid| proc.uid(pid) == Some(uid))
    }

    fn new(path: PathBuf) -> Pipe {
        Pipe { inode: inode(&path), path, serves_claim: false, only_for_uid: None, only_for_pids: None }
    }

    /// Returns the folder if it holds a daemon's files. Their owner is the daemon's user.
    fn detect(path: PathBuf) -> Option<Pipe> {
        let names = ["control", "nvidia-cuda-mps-control.pid"];
        let uid = names.iter().find_map(|name| path.join(name).symlink_metadata().ok())?.uid();
        let is_another_users = uid != 0 && uid != nix::unistd::geteuid().as_raw();
        Some(Pipe { only_for_uid: is_another_users.then_some(uid), ..Pipe::new(path) })
    }
}

/// Returns the device and inode of a path.
pub fn inode(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Returns the pipe directories that a process may use, as paths through its own root.
pub(super) fn named_by(proc: &Proc, pid: u32) -> Vec<PathBuf> {
    let variable = proc.environment(pid).and_then(|variables| variables.get(PIPE_VARIABLE));
    pipe_directories(variable)
        .into_iter()
        .filter(|path| path.components().all(|part| part != Component::ParentDir))
        .filter_map(|path| Some(proc.path(pid, "root").join(path.strip_prefix("/").ok()?)))
        .collect()
}

/// Returns the daemons that a process names. In v3 it may name a server's or a namespace's folder, which lie up to two
/// levels inside the daemon's.
fn used_by(proc: &Proc, pid: u32) -> Vec<Pipe> {
    let root = proc.path(pid, "root");
    let outermost_daemon = |path: &PathBuf| {
        let folders = path.ancestors().take(3).take_while(|folder| folder.starts_with(&root));
        folders.filter_map(|folder| Pipe::detect(folder.to_owned())).last()
    };
    named_by(proc, pid).iter().filter_map(outermost_daemon).collect()
}

/// Returns the daemons whose folders under `root` match the glob `pattern`.
fn matching(root: &Path, pattern: &str) -> Vec<Pipe> {
    let root = glob::Pattern::escape(root.to_string_lossy().trim_end_matches('/'));
    let Ok(paths) = glob::glob(&format!("{root}/{}", pattern.trim_start_matches('/'))) else { return Vec::new() };
    paths.filter_map(|path| Pipe::detect(path.ok()?)).collect()
}

/// Merges the entries that are the same folder, keeping the first path.
fn merge_duplicates(pipes: Vec<Pipe>) -> Vec<Pipe> {
    let mut distinct: Vec<Pipe> = Vec::new();
    for pipe in pipes {
        let is_same =
            |other: &&mut Pipe| other.path == pipe.path || (other.inode.is_some() && other.inode == pipe.inode);
        let Some(first) = distinct.iter_mut().find(is_same) else {
            distinct.push(pipe);
            continue;
        };
        first.serves_claim |= pipe.serves_claim;
        if let Some(pids) = &mut first.only_for_pids {
            pids.extend(pipe.only_for_pids.unwrap_or_default());
        }
    }
    distinct
}

/// Returns each daemon once, the most trusted first. The PIDs are the host's.
pub(super) fn pipes(settings: &Mps, proc: &Proc, server_pids: &[u32], client_pids: &[u32]) -> Vec<Pipe> {
    let root = &settings.host_root;
    let mut found: Vec<Pipe> = settings.pipe_directories.iter().cloned().map(Pipe::new).collect();
    if !root.as_os_str().is_empty() {
        found.extend(matching(root, CLAIM_PATTERN).into_iter().map(|pipe| Pipe { serves_claim: true, ..pipe }));
        for pattern in DEFAULT_PIPES.iter().chain(&OTHER_PATTERNS) {
            found.extend(matching(root, pattern));
        }
        for &pid in server_pids {
            found.extend(used_by(proc, pid));
        }
        for &pid in client_pids {
            found.extend(used_by(proc, pid).into_iter().map(|pipe| Pipe { only_for_pids: Some(vec![pid]), ..pipe }));
        }
    }

    let mut pipes = merge_duplicates(found);
    pipes.sort_by_key(|pipe| !pipe.is_trusted());
    pipes.truncate(MAX_PIPES);
    pipes
}
