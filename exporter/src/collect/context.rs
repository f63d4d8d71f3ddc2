//! What every collector is given to work with.

use std::path::PathBuf;
use std::sync::Arc;

use gpuledger_service::config::LiveConfig;

use crate::system::health::Health;

/// The configuration and the host's folders, with the place where a collector says whether its source answers.
#[derive(Clone)]
pub struct Context {
    pub config: Arc<LiveConfig>,
    pub node: String,
    pub proc_root: PathBuf,
    pub sys_root: PathBuf,
    /// Where known owners outlast a restart.
    pub state_dir: Option<PathBuf>,
    pub health: Arc<Health>,
}
