//! The node's MPS control daemons: where they are, which clients they have, and their limits.
//!
//! A [`Daemon`] is asked through NVIDIA's tool, in either protocol. The inventory joins the answers with the driver's
//! processes. Nothing here decides what a limit should be.

mod daemon;
mod find;
mod inventory;
mod limits;
mod pids;
mod records;
#[cfg(test)]
mod tests;
mod tool;
mod v2;
mod v3;

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::daemon::{Daemon, Protocol};
pub use self::find::{Pipe, inode};
pub use self::inventory::{Attachment, MpsClient, MpsInventory};
pub use self::limits::{LimitKind, Limits};
pub use self::records::{DaemonRecord, ServerRecord};

pub const PIPE_VARIABLE: &str = "CUDA_MPS_PIPE_DIRECTORY";
pub const THREADS_VARIABLE: &str = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";
pub const MEMORY_VARIABLE: &str = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT";
pub const PRIORITY_VARIABLE: &str = "CUDA_MPS_CLIENT_PRIORITY";
/// Where a client looks without [`PIPE_VARIABLE`].
pub const DEFAULT_PIPES: [&str; 2] = ["/tmp/nvidia-mps", "/run/nvidia-mps"];
/// The name of the v3 server, and of the namespace in each server, that a client gets unless it picks another.
pub const DEFAULT: &str = "default";

/// Returns the pipe directories that a client tries, given the value of its [`PIPE_VARIABLE`].
pub fn pipe_directories(variable: Option<String>) -> Vec<PathBuf> {
    match variable {
        Some(path) => vec![PathBuf::from(path)],
        None => DEFAULT_PIPES.map(PathBuf::from).into(),
    }
}

/// Why a call to a daemon failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum MpsError {
    #[error("no MPS control daemon is there")]
    NoDaemon,
    #[error("{0}")]
    Tool(String),
    #[error("`{command}` had no answer within {timeout}")]
    TimedOut { command: String, timeout: String },
    #[error("`{command}` was answered with: {reply}")]
    Refused { command: String, reply: String },
    #[error("the {kind} was set to {wanted}, and reads back as {found}")]
    NotKept { kind: LimitKind, wanted: String, found: String },
    #[error("MPS server {0} is not ready, so its clients are unknown")]
    NotReady(String),
}

/// What a limit is set on within a daemon: a v2 server, whose name is its PID, or a v3 namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Scope {
    pub server: String,
    pub namespace: Option<String>,
}

/// A daemon's servers and clients. The PIDs are those of the daemon's own PID namespace.
#[derive(Debug, Default, PartialEq)]
pub struct Listing {
    pub servers: Vec<Server>,
    pub clients: Vec<(Scope, u32)>,
}

/// One server in a [`Listing`].
#[derive(Debug, PartialEq)]
pub struct Server {
    pub name: String,
    pub pid: Option<u32>,
    pub faulted: bool,
    /// A server that is still starting shows neither its clients nor its limits.
    pub is_ready: bool,
}

impl Scope {
    pub fn namespace(server: &str, name: &str) -> Scope {
        Scope { server: server.to_owned(), namespace: Some(name.to_owned()) }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = &self.namespace {
            write!(f, "namespace {name} of ")?;
        }
        write!(f, "server {}", self.server)
    }
}
