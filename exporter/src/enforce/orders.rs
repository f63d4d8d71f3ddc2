//! What `gpuledger-exporter control` asks for.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use gpuledger_node::control::ManualCap;
use serde::{Deserialize, Serialize};

use super::keeper::Keeper;
use super::{Link, ORDER_SOCKET, Status, connect};
use crate::collect::context::Context;
use crate::system::published::Published;
use crate::system::{clock, file};

/// A restart that is under way comes first.
const PATIENCE: Duration = Duration::from_secs(900);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Status,
    /// `slice` is a GPU's UUID or its beginning, with `/giN/ciN` after it for one MIG instance.
    Cap {
        tenant: String,
        slice: Option<String>,
        cap: ManualCap,
    },
    Release {
        tenant: String,
        slice: Option<String>,
    },
    Restore {
        keep_on: bool,
    },
    Resume,
}

pub type Reply = Result<Status, String>;

fn ask(state_dir: &Path, order: &Order) -> io::Result<Reply> {
    let (mut stream, mut line) = (connect(&state_dir.join(ORDER_SOCKET))?, String::new());
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(format!("{}\n", serde_json::json!(order)).as_bytes())?;
    BufReader::new(stream).read_line(&mut line)?;
    serde_json::from_str(&line).map_err(|_| io::Error::other("the exporter is stopping, or is of another version"))
}

/// Gives the order to the exporter that has `state_dir`. With none running, it is carried out here, from the journal.
pub fn give(state_dir: &Path, order: Order, context: impl FnOnce() -> Result<Context, String>) -> Reply {
    let failed = |error: &dyn std::fmt::Display| format!("{}: {error}", state_dir.display());
    match ask(state_dir, &order) {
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
    if let Order::Cap { .. } | Order::Release { .. } = order {
        return Err(failed(
            &"its exporter is not running, and no cap outlasts that; `control restore` puts daemons right",
        ));
    }
    let (context, link) = (context()?, Arc::new(Link::new(mpsc::channel().0, clock::now().wall)));
    Keeper::open(context, state_dir, link, Published::default()).obey_alone(order)
}
