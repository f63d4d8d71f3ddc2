//! The commands of `gpuledger-exporter control`, and how they reach the exporter.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use gpuledger_node::control::ManualCap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::enforcement_loop::EnforcementLoop;
use super::{CONTROL_SOCKET, Link, Status, connect};
use crate::collect::context::Context;
use crate::collect::shim::ShimProcess;
use crate::system::published::Published;
use crate::system::{clock, file};

/// This is long because a command waits for any restart that is under way.
const REPLY_TIMEOUT: Duration = Duration::from_secs(900);
const QUERY_TIMEOUT: Duration = Duration::from_secs(5);
/// Asks for the state of the shim in each process. It is no [`Command`], since it need not wait for the enforcement thread.
pub(super) const SHIM_QUERY: &str = "shim_processes";

/// An operator's command, as it is sent on the control socket.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Status,
    /// Caps a tenant by hand. `slice` is a GPU's UUID or its beginning, followed by `/giN/ciN` for one MIG instance.
    Cap {
        tenant: String,
        slice: Option<String>,
        cap: ManualCap,
    },
    /// Removes a tenant's caps.
    Release {
        tenant: String,
        slice: Option<String>,
    },
    /// Removes every cap and restores the daemons' settings. Unless `keep_on` is set, it also switches control off.
    Restore {
        keep_on: bool,
    },
    /// Restarts the workloads that keep an MPS limit whose cap is gone, of one tenant or of all.
    Restart {
        tenant: Option<String>,
        slice: Option<String>,
    },
    /// Switches control on again.
    Resume,
}

/// The status after a command, or the reason why the command failed.
pub type Reply = Result<Status, String>;

fn ask_exporter<T: DeserializeOwned>(state_dir: &Path, request: impl Serialize, timeout: Duration) -> io::Result<T> {
    let mut stream = connect(&state_dir.join(CONTROL_SOCKET))?;
    stream.set_read_timeout(Some(timeout))?;
    stream.write_all(format!("{}\n", serde_json::json!(request)).as_bytes())?;
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    serde_json::from_str(&line).map_err(|_| io::Error::other("the exporter is stopping, or is of another version"))
}

/// Asks the exporter that uses `state_dir` how far the shim works in each GPU process.
pub fn shim_processes(state_dir: &Path) -> io::Result<Vec<ShimProcess>> {
    ask_exporter(state_dir, SHIM_QUERY, QUERY_TIMEOUT)
}

/// Sends the command to the exporter that uses `state_dir`. If none is running, this process carries it out from the
/// journal.
pub fn execute(state_dir: &Path, command: Command, context: impl FnOnce() -> Result<Context, String>) -> Reply {
    let failed = |error: &dyn std::fmt::Display| format!("{}: {error}", state_dir.display());
    match ask_exporter(state_dir, &command, REPLY_TIMEOUT) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {}
        reply => return reply.map_err(|error| failed(&error))?,
    }

    let lock = File::open(file::spool_folder(state_dir)).map_err(|error| match error.kind() {
        ErrorKind::NotFound => failed(&"no exporter has used this folder; name its own with --state-dir"),
        _ => failed(&error),
    })?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => failed(&"its exporter is starting or stopping; try again"),
        TryLockError::Error(error) => failed(&error),
    })?;
    if let Command::Cap { .. } | Command::Release { .. } = command {
        return Err(failed(
            &"its exporter is not running, and caps exist only while it runs; `control restore` puts the daemons' settings back",
        ));
    }
    if let Command::Restart { .. } = command {
        return Err(failed(&"its exporter is not running, and only that can restart a job safely; start it first"));
    }
    let context = context()?;
    let (events, _) = mpsc::channel();
    let link = Arc::new(Link::new(events, context.shim.clone(), clock::now().wall));
    EnforcementLoop::open(context, state_dir, link, Published::default()).execute_offline(command)
}
