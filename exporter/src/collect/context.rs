//! The settings and shared state that every collector is given.

use std::path::PathBuf;
use std::sync::Arc;

use gpuledger_service::config::LiveConfig;

use super::shim::Clients;
use crate::system::health::Health;

/// The configuration, the host's folders, and the record of which sources are answering.
#[derive(Clone)]
pub struct Context {
    pub config: Arc<LiveConfig>,
    pub node: String,
    pub proc_root: PathBuf,
    pub sys_root: PathBuf,
    /// The folder in which identified workloads are kept across a restart.
    pub state_dir: Option<PathBuf>,
    pub health: Arc<Health>,
    /// The shims that are connected. There are none unless this program serves their socket.
    pub shim: Arc<Clients>,
}
