//! A recording is a header and then a node's inputs, as one JSON object a line. It is gzipped if its name ends in `.gz`.

mod check;
mod player;
mod recorder;

use std::io;
use std::path::PathBuf;

use gpuledger_model::time::Timestamp;
use gpuledger_node::input::time::Now;
use serde::{Deserialize, Serialize};

pub use self::player::Player;
pub use self::recorder::Recorder;

const VERSION: u32 = 1;

/// The first line of a recording.
#[derive(Serialize, Deserialize)]
pub struct Header {
    /// The version of the format.
    gpuledger_recording: u32,
    pub exporter_version: String,
    pub node: String,
    /// The wall clock at the start.
    pub wall_ms: Timestamp,
    /// The uptime at the same moment.
    pub uptime_ms: i64,
    /// The configuration's text.
    pub config: String,
    /// A node was stepped while this was recorded, and the recording has each of its ticks and the host figures that
    /// it asked for. A recording without this key has no host figures, and about one tick a second.
    #[serde(default)]
    pub has_every_tick: bool,
}

impl Header {
    pub fn new(node: String, config: String, started: Now) -> Self {
        Self {
            gpuledger_recording: VERSION,
            exporter_version: env!("CARGO_PKG_VERSION").to_owned(),
            node,
            wall_ms: started.wall,
            uptime_ms: started.uptime_ms,
            config,
            has_every_tick: true,
        }
    }
}

/// Why a recording could not be written or read.
#[derive(Debug, thiserror::Error)]
pub enum RecordingError {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} exists already; a recording never replaces a file", .0.display())]
    Exists(PathBuf),
    #[error("{}: line {line}: {cause}", path.display())]
    Line { path: PathBuf, line: usize, cause: String },
}
