//! The support code that the test suites share.
//!
//! Most tests start from a [`Rig`]: a temporary folder with a configuration, real processes, and a scenario for the
//! stand-in driver. The rig starts the real programs, each as a [`Daemon`]. A test then polls their metrics or their
//! output with [`eventually`], so that it does not depend on the speed of the machine.

#![allow(clippy::unwrap_used)]

mod alert_receiver;
mod api_server;
pub mod batches;
mod daemon;
mod demo;
mod kubelet;
pub mod mixed_node;
mod mock_server;
mod mps_node;
mod noisy_node;
mod programs;
mod rig;
mod scrape;
pub mod seeded;
mod shares;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use self::alert_receiver::{Call, Hook};
pub use self::api_server::ApiServer;
pub use self::daemon::{Daemon, get, post};
pub use self::demo::live_demo;
pub use self::kubelet::Kubelet;
pub use self::mock_server::Server;
pub use self::mps_node::{MpsClient, MpsNode};
pub use self::noisy_node::NoisyNode;
pub use self::programs::{Outcome, program, run, stand_in};
pub use self::rig::{Identity, Rig, node_of, number};
pub use self::scrape::Scrape;
pub use self::shares::wait_for_shares;

const TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(40);

/// Lists `path`, and then everything below it, depth first and in the order of the names.
// rename: list_tree
pub fn tree(path: &Path) -> Vec<PathBuf> {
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
