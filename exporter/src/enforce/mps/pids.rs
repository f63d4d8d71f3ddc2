//! Turns a daemon's PIDs, which are those of its own PID namespace, into the host's.

use super::find::{self, Pipe};
use crate::collect::process::Proc;

/// Where a daemon's server runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ServerLocation {
    /// This is `None` if the driver does not list the server.
    pub host_pid: Option<u32>,
    /// How many PID namespaces the server is below the host's.
    depth: usize,
}

/// Finds the server that a daemon calls `pid` among the host PIDs that the driver lists. A server runs in its daemon's
/// namespace, so its innermost PID is `pid`. Returns `None` if several servers fit.
pub(super) fn locate_server(proc: &Proc, pipe: &Pipe, pid: Option<u32>, server_pids: &[u32]) -> Option<ServerLocation> {
    // Each candidate is a server's PIDs, from the host's namespace inwards.
    let mut candidates: Vec<_> = server_pids.iter().map(|&host_pid| proc.nested_pids(host_pid)).collect();
    candidates.retain(|nested| nested.last() == pid.as_ref());
    if candidates.len() > 1 {
        candidates.retain(|nested| find::named_by(proc, nested[0]).iter().any(|path| find::inode(path) == pipe.inode));
        if candidates.len() != 1 {
            return None;
        }
    }
    Some(match candidates.first() {
        Some(nested) => ServerLocation { host_pid: Some(nested[0]), depth: nested.len() - 1 },
        None => ServerLocation { host_pid: None, depth: 0 },
    })
}

impl ServerLocation {
    /// Returns the daemon's `pid` as a host PID, if the daemon runs in the host's namespace.
    pub fn on_host(self, pid: u32) -> Option<u32> {
        (self.depth == 0 && pid != 0).then_some(pid)
    }

    /// Returns the one of `host_pids` that the daemon calls `pid`. The daemon lists a client that it cannot see as 0.
    pub fn find_client(self, proc: &Proc, pid: u32, host_pids: impl Iterator<Item = u32>) -> Option<u32> {
        let fits = |&host_pid: &u32| match (self.depth, self.host_pid) {
            (depth @ 1.., Some(server)) => {
                let nested = proc.nested_pids(host_pid);
                let namespaces = || proc.pid_namespace(host_pid).zip(proc.pid_namespace(server));
                // Sibling containers use the same numbers, so a client at the server's depth must share its namespace.
                nested.get(depth) == Some(&pid)
                    && (nested.len() > depth + 1
                        || namespaces().is_none_or(|(of_client, of_server)| of_client == of_server))
            }
            _ => host_pid == pid,
        };
        let mut candidates: Vec<u32> = host_pids.filter(fits).collect();
        candidates.sort_unstable();
        candidates.dedup();
        if let [only] = candidates[..] { Some(only) } else { None }
    }
}
