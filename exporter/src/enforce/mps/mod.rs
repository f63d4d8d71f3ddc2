//! The node's MPS control daemons: where they are, which clients they have, and their limits.
//!
//! A [`Daemon`] is asked through NVIDIA's tool, in either protocol. The [`Census`] joins the answers with the
//! driver's processes. Nothing here decides what a limit should be.

mod census;
mod daemon;
mod find;
mod limits;
mod pids;
#[cfg(test)]
mod tests;
mod tool;
mod v2;
mod v3;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::census::{Attachment, Census, Known, Post, ServerRecord};
pub use self::daemon::{Daemon, Protocol};
pub use self::find::{Pipe, inode};
pub use self::limits::{Knob, Limits};

pub const PIPE_VARIABLE: &str = "CUDA_MPS_PIPE_DIRECTORY";
pub const THREADS_VARIABLE: &str = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";
pub const MEMORY_VARIABLE: &str = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT";
pub const PRIORITY_VARIABLE: &str = "CUDA_MPS_CLIENT_PRIORITY";
/// Where a client looks without [`PIPE_VARIABLE`].
pub const DEFAULT_PIPES: [&str; 2] = ["/tmp/nvidia-mps", "/run/nvidia-mps"];
/// The name of the v3 server, and of the namespace in each server, that a client gets unless it picks another.
pub const DEFAULT: &str = "default";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("no MPS control daemon is there")]
    Absent,
    #[error("{0}")]
    Tool(String),
    #[error("`{command}` had no answer within {limit}")]
    Silent { command: String, limit: String },
    #[error("`{command}` was answered with: {reply}")]
    Refused { command: String, reply: String },
    #[error("the {knob} was set to {wanted}, and reads back as {found}")]
    NotKept { knob: Knob, wanted: String, found: String },
    #[error("MPS server {0} is not ready, so its clients are unknown")]
    NotReady(String),
}

/// What a limit is set on: a v2 server, which goes by its PID, or a v3 namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Scope {
    pub server: String,
    pub namespace: Option<String>,
}

/// What a daemon has. Its PIDs are those of its own PID namespace.
#[derive(Debug, Default, PartialEq)]
pub struct Listing {
    pub servers: Vec<Server>,
    pub clients: Vec<(Scope, u32)>,
}

#[derive(Debug, PartialEq)]
pub struct Server {
    pub name: String,
    pub pid: Option<u32>,
    pub faulted: bool,
    /// One that is initializing shows neither clients nor limits, whatever it has.
    pub is_ready: bool,
}

impl Scope {
    pub fn namespace(server: &str, name: &str) -> Scope {
        Scope { server: server.to_owned(), namespace: Some(name.to_owned()) }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.namespace.iter().try_for_each(|name| write!(f, "namespace {name} of "))?;
        write!(f, "server {}", self.server)
    }
}
