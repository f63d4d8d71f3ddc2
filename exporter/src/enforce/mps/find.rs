//! Where control daemons keep their pipes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use gpuledger_model::config::Mps;

use super::{DEFAULT_PIPES, PIPE_VARIABLE};
use crate::collect::process::Proc;

/// NVIDIA's DRA driver starts a daemon for each claim.
const OF_CLAIMS: &str = "var/lib/kubelet/plugins/gpu.nvidia.com/mps/*/pipe";
/// The device plugin's, whose resource has a slash in its name, and by convention those of MIG instances.
const OTHERS: [&str; 3] = ["run/nvidia/mps/*/pipe", "run/nvidia/mps/*/*/pipe", "tmp/MIG-*"];
/// Eight GPUs have 56 MIG instances. Any user can make more folders, and theirs are left out first.
const MOST_PIPES: usize = 96;

#[derive(Clone, Debug, PartialEq)]
pub struct Pipe {
    pub path: PathBuf,
    /// It serves one DRA claim.
    pub of_claim: bool,
    /// The folder's device and inode, which are the same through any mount.
    pub(super) inode: Option<(u64, u64)>,
    /// A user's own daemon is believed only about that user's processes.
    pub(super) only_for_uid: Option<u32>,
    /// One that only a client names is believed only about the clients that name it, and is never changed.
    pub(super) only_for_pids: Option<Vec<u32>>,
}

impl Pipe {
    pub fn is_trusted(&self) -> bool {
        self.only_for_uid.is_none() && self.may_be_changed()
    }

    pub fn may_be_changed(&self) -> bool {
        self.only_for_pids.is_none()
    }

    fn at(path: PathBuf) -> Pipe {
        Pipe { inode: inode(&path), path, of_claim: false, only_for_uid: None, only_for_pids: None }
    }

    fn found(path: PathBuf) -> Option<Pipe> {
        let sign =
            ["control", "nvidia-cuda-mps-control.pid"].iter().find_map(|own| path.join(own).symlink_metadata().ok())?;
        let only_for_uid = Some(sign.uid()).filter(|&uid| uid != 0 && uid != nix::unistd::geteuid().as_raw());
        Some(Pipe { only_for_uid, ..Pipe::at(path) })
    }
}

pub fn inode(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|own| (own.dev(), own.ino()))
}

/// The folders that a process may mean, as paths through its own root.
pub(super) fn named_by(proc: &Proc, pid: u32) -> Vec<PathBuf> {
    let named = proc.environment(pid).and_then(|all| all.get(PIPE_VARIABLE));
    let paths = named.map_or_else(|| DEFAULT_PIPES.map(PathBuf::from).into(), |path| vec![PathBuf::from(path)]);
    let plain = paths.into_iter().filter(|own| own.components().all(|part| part != Component::ParentDir));
    plain.filter_map(|own| Some(proc.path(pid, "root").join(own.strip_prefix("/").ok()?))).collect()
}

fn under(root: &Path, pattern: &str) -> impl Iterator<Item = Pipe> + use<> {
    let pattern = format!(
        "{}/{}",
        glob::Pattern::escape(root.to_string_lossy().trim_end_matches('/')),
        pattern.trim_start_matches('/')
    );
    glob::glob(&pattern).into_iter().flatten().flatten().filter_map(Pipe::found)
}

/// Each daemon once, the most trusted first. `servers` and `clients` are the host's PIDs.
pub(super) fn pipes(settings: &Mps, proc: &Proc, servers: &[u32], clients: &[u32]) -> Vec<Pipe> {
    let (root, mut all) =
        (&settings.host_root, Vec::from_iter(settings.pipe_directories.iter().cloned().map(Pipe::at)));
    if !root.as_os_str().is_empty() {
        all.extend(under(root, OF_CLAIMS).map(|pipe| Pipe { of_claim: true, ..pipe }));
        all.extend(DEFAULT_PIPES.iter().chain(&OTHERS).flat_map(|pattern| under(root, pattern)));
        // In v3 a process may name a server's or a namespace's folder, which lie within the daemon's.
        let of = |pid| {
            named_by(proc, pid).into_iter().filter_map(move |path| {
                let inside = path.ancestors().take(3).take_while(|own| own.starts_with(proc.path(pid, "root")));
                inside.filter_map(|own| Pipe::found(own.to_owned())).last()
            })
        };
        all.extend(servers.iter().flat_map(|&pid| of(pid)));
        all.extend(
            clients.iter().flat_map(|&pid| of(pid).map(move |pipe| Pipe { only_for_pids: Some(vec![pid]), ..pipe })),
        );
    }
    let mut distinct: Vec<Pipe> = Vec::new();
    for pipe in all {
        match distinct.iter_mut().find(|own| own.path == pipe.path || (own.inode.is_some() && own.inode == pipe.inode))
        {
            Some(first) => {
                first.of_claim |= pipe.of_claim;
                first.only_for_pids.iter_mut().for_each(|pids| pids.extend(pipe.only_for_pids.iter().flatten()));
            }
            None => distinct.push(pipe),
        }
    }
    distinct.sort_by_key(|own| !own.is_trusted());
    distinct.truncate(MOST_PIPES);
    distinct
}
