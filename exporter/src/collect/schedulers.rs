//! Asks each scheduler on a thread of its own. The meter only ever reads their last answers.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpuledger_model::config::Config;
use gpuledger_node::input::view::{NEVER_MS, Snapshot, View};
use gpuledger_service::threads::{self, lock};

use super::context::Context;
use super::{kubernetes, slurm};
use crate::system::clock;

/// A thread that has not come round for this long is stuck, in a file system most likely.
const STUCK_MS: i64 = 30_000;

/// Grants are looked for as often as GPUs are sampled, within bounds.
pub(super) fn poll_interval(config: &Config) -> Duration {
    config.meter.interval.clamp(Duration::from_millis(100), Duration::from_secs(10))
}

/// Where a scheduler's thread leaves its view.
#[derive(Default)]
pub(super) struct Slot(Mutex<Published>);

#[derive(Default)]
struct Published {
    view: Arc<View>,
    at_ms: Option<i64>,
    settled: bool,
}

impl Slot {
    /// `None` says that the last view still holds. It is `settled` once every source has answered or failed.
    pub fn publish(&self, view: Option<View>, settled: bool) {
        let mut published = lock(&self.0);
        if let Some(view) = view.filter(|view| *view != *published.view) {
            published.view = Arc::new(view);
        }
        (published.at_ms, published.settled) = (Some(clock::uptime_ms()), settled);
    }

    pub fn view(&self) -> Arc<View> {
        lock(&self.0).view.clone()
    }

    /// Its thread ends when nobody is left to read it.
    pub fn is_read(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }
}

pub struct Sources([Arc<Slot>; 2]);

impl Sources {
    pub fn start(context: &Context) -> io::Result<Sources> {
        let start = |name: &str, follow: fn(&Context, &Arc<Slot>)| {
            let (slot, context) = (Arc::new(Slot::default()), context.clone());
            let shared = slot.clone();
            threads::spawn(name, move || follow(&context, &slot)).map(|_| shared)
        };
        Ok(Sources([start("kubernetes", kubernetes::follow)?, start("slurm", slurm::follow)?]))
    }

    /// Returns whether every source answered or failed within `limit`.
    pub fn wait_until_settled(&self, limit: Duration) -> bool {
        threads::wait_until(limit, || self.0.iter().all(|slot| lock(&slot.0).settled))
    }

    pub fn snapshots(&self, now_ms: i64) -> [Snapshot; 2] {
        self.0.each_ref().map(|slot| {
            let published = lock(&slot.0);
            let at_ms = published.at_ms.unwrap_or(NEVER_MS);
            Snapshot { view: published.view.clone(), stuck_since_ms: (now_ms - at_ms > STUCK_MS).then_some(at_ms) }
        })
    }
}
