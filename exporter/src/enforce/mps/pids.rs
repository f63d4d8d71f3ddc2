//! Turns a daemon's PIDs, which are those of its own PID namespace, into the host's.

use super::find::{self, Pipe};
use crate::collect::process::Proc;

/// Where a daemon's server is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Placed {
    /// `None` where the driver does not list it.
    pub host_pid: Option<u32>,
    /// How many PID namespaces below the host's.
    depth: usize,
}

/// `servers` are the host's PIDs of those that the driver lists. A server runs in its daemon's namespace, so it is
/// one whose innermost PID is `pid`. `None` where that leaves several.
pub(super) fn place(proc: &Proc, pipe: &Pipe, pid: Option<u32>, servers: &[u32]) -> Option<Placed> {
    let nested = servers.iter().map(|&own| proc.nested_pids(own));
    let mut fitting = Vec::from_iter(nested.filter(|own| own.last() == pid.as_ref()));
    if fitting.len() > 1 {
        fitting.retain(|own| find::named_by(proc, own[0]).iter().any(|path| find::inode(path) == pipe.inode));
        (fitting.len() == 1).then_some(())?;
    }
    Some(Placed { host_pid: fitting.first().map(|own| own[0]), depth: fitting.first().map_or(0, |own| own.len() - 1) })
}

impl Placed {
    pub fn on_host(self, pid: u32) -> Option<u32> {
        (self.depth == 0 && pid != 0).then_some(pid)
    }

    /// The one of `clients`, by the host's PIDs, that the daemon calls `pid`. It calls one that it cannot see 0.
    pub fn client(self, proc: &Proc, pid: u32, clients: impl Iterator<Item = u32>) -> Option<u32> {
        let is_it = |&own: &u32| match (self.depth, self.host_pid) {
            (depth @ 1.., Some(server)) => {
                let nested = proc.nested_pids(own);
                let namespaces = || proc.pid_namespace(own).zip(proc.pid_namespace(server));
                // Containers side by side have the same numbers.
                nested.get(depth) == Some(&pid)
                    && (nested.len() > depth + 1 || namespaces().is_none_or(|(a, b)| a == b))
            }
            _ => own == pid,
        };
        let mut fitting = Vec::from_iter(clients.filter(is_it));
        fitting.sort_unstable();
        fitting.dedup();
        if let [only] = fitting[..] { Some(only) } else { None }
    }
}
