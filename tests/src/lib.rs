//! What the end-to-end tests share: the real programs, real processes, and the stand-in driver.

#![allow(clippy::unwrap_used)]

mod api_server;
pub mod batches;
mod daemon;
mod demo;
mod hook;
mod kubelet;
pub mod mixed_node;
mod mps_node;
mod noisy_node;
mod programs;
mod rig;
mod scrape;
pub mod seeded;
mod server;
mod shares;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use self::api_server::ApiServer;
pub use self::daemon::{Daemon, get, post};
pub use self::demo::live_demo;
pub use self::hook::{Call, Hook};
pub use self::kubelet::Kubelet;
pub use self::mps_node::MpsNode;
pub use self::noisy_node::{NoisyNode, Trainer};
pub use self::programs::{Outcome, program, run, stand_in};
pub use self::rig::{Identity, Rig, node_of, number};
pub use self::scrape::Scrape;
pub use self::server::Server;
pub use self::shares::wait_for_shares;

const PATIENCE: Duration = Duration::from_secs(60);

/// `path`, and then all that is below it in the order of the names.
pub fn tree(path: &Path) -> Vec<PathBuf> {
    let mut entries = Vec::from_iter(std::fs::read_dir(path).into_iter().flatten().map(|entry| entry.unwrap().path()));
    entries.sort();
    [path.to_owned()].into_iter().chain(entries.iter().flat_map(|entry| tree(entry))).collect()
}

/// Waits for something that must happen. The limit only keeps a failure from hanging.
#[track_caller]
pub fn eventually<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    within(PATIENCE, what, look)
}

#[track_caller]
fn within<T>(limit: Duration, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < limit, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(40));
    }
}
