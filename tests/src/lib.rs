//! The support code that the test suites share.
//!
//! Most tests start from a [`Rig`]: a temporary folder with a configuration, real processes, and a scenario for the
//! stand-in driver. The rig starts the real programs, each as a [`Daemon`]. A test then polls their metrics or their
//! output with [`eventually`], so that it does not depend on the speed of the machine.

#![allow(clippy::unwrap_used)]

pub mod batches;
pub mod mixed_node;
mod nodes;
mod programs;
mod rig;
pub mod seeded;
mod servers;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use self::nodes::mps_node::{MpsClient, MpsNode};
pub use self::nodes::noisy_node::NoisyNode;
pub use self::nodes::noisy_node::Trainer;
pub use self::nodes::shim_node::ShimNode;
pub use self::programs::commands::{CommandOutput, program, run, stand_in_cuda_library, stand_in_library};
pub use self::programs::daemon::{Daemon, get, post};
pub use self::programs::demo::live_demo;
pub use self::programs::scrape::Scrape;
pub use self::programs::shares::wait_for_shares;
pub use self::programs::workloads::{c_compiler, workload};
pub use self::rig::{Identity, Rig, decimal_value, node_with};
pub use self::servers::alert_receiver::{AlertReceiver, AlertRequest};
pub use self::servers::api_server::ApiServer;
pub use self::servers::kubelet::Kubelet;
pub use self::servers::mock_server::MockServer;

const TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(40);

/// Lists `path`, and then everything below it, depth first and in the order of the names.
pub fn list_tree(path: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    let mut unvisited = vec![path.to_owned()];
    while let Some(path) = unvisited.pop() {
        if let Ok(folder) = std::fs::read_dir(&path) {
            let mut children: Vec<PathBuf> = folder.map(|child| child.unwrap().path()).collect();
            children.sort();
            unvisited.extend(children.into_iter().rev());
        }
        paths.push(path);
    }
    paths
}

/// Polls until `poll` returns a value, for something that must happen. The timeout only keeps a failing test from
/// hanging.
#[track_caller]
pub fn eventually<T>(what: &str, poll: impl FnMut() -> Option<T>) -> T {
    poll_until(TIMEOUT, what, poll)
}

#[track_caller]
fn poll_until<T>(timeout: Duration, what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = poll() {
            return found;
        }
        assert!(began.elapsed() < timeout, "gave up waiting for {what}");
        std::thread::sleep(POLL_INTERVAL);
    }
}
