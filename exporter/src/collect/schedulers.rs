//! Runs a thread for each scheduler, Kubernetes and Slurm, which keeps a view of that scheduler's grants up to date.
//!
//! The meter loop only ever reads the last views, so a scheduler that is slow or down cannot hold up a sample.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpuledger_model::config::Config;
use gpuledger_node::input::view::{NEVER_MS, SchedulerView, ViewSnapshot};
use gpuledger_service::threads::{self, lock};

use super::context::Context;
use super::{kubernetes, slurm};
use crate::system::clock;

/// A thread that has not published for this long is stuck, most likely in a file system.
const STUCK_AFTER_MS: i64 = 30_000;

/// Returns how often to look for grants, which is as often as GPUs are sampled, within bounds.
pub(super) fn poll_interval(config: &Config) -> Duration {
    config.meter.interval.clamp(Duration::from_millis(100), Duration::from_secs(10))
}

/// The place where a scheduler's thread publishes its view.
#[derive(Default)]
pub(super) struct Slot(Mutex<Published>);

#[derive(Default)]
struct Published {
    view: Arc<SchedulerView>,
    /// The uptime of the last call of [`Slot::publish`].
    at_ms: Option<i64>,
    settled: bool,
}

impl Slot {
    /// Publishes a view, or confirms the last one if `view` is `None`. The view is `settled` once each of the
    /// scheduler's sources has answered or failed.
    pub fn publish(&self, view: Option<SchedulerView>, settled: bool) {
        let mut published = lock(&self.0);
        if let Some(view) = view.filter(|view| *view != *published.view) {
            published.view = Arc::new(view);
        }
        published.at_ms = Some(clock::uptime_ms());
        published.settled = settled;
    }

    pub fn view(&self) -> Arc<SchedulerView> {
        lock(&self.0).view.clone()
    }

    /// Whether anyone is left to read the view. The scheduler's thread ends when nobody is.
    pub fn is_read(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }

    fn is_settled(&self) -> bool {
        lock(&self.0).settled
    }

    fn snapshot(&self, now_ms: i64) -> ViewSnapshot {
        let published = lock(&self.0);
        let at_ms = published.at_ms.unwrap_or(NEVER_MS);
        let is_stuck = now_ms - at_ms > STUCK_AFTER_MS;
        ViewSnapshot { view: published.view.clone(), stuck_since_ms: is_stuck.then_some(at_ms) }
    }
}

/// The views of Kubernetes and Slurm. Dropping this ends their threads.
pub struct Schedulers {
    slots: [Arc<Slot>; 2],
}

impl Schedulers {
    /// Starts a thread for each scheduler.
    pub fn start(context: &Context) -> io::Result<Schedulers> {
        let kubernetes = spawn("kubernetes", kubernetes::follow, context)?;
        let slurm = spawn("slurm", slurm::follow, context)?;
        Ok(Schedulers { slots: [kubernetes, slurm] })
    }

    /// Returns whether every source answered or failed within `timeout`.
    pub fn wait_until_settled(&self, timeout: Duration) -> bool {
        threads::wait_until(timeout, || self.slots.iter().all(|slot| slot.is_settled()))
    }

    /// Returns the last view of Kubernetes and of Slurm, in that order.
    pub fn snapshots(&self, now_ms: i64) -> [ViewSnapshot; 2] {
        self.slots.each_ref().map(|slot| slot.snapshot(now_ms))
    }
}

/// Runs `follow` on a new thread, and returns the slot in which it publishes.
fn spawn(name: &str, follow: fn(&Context, &Arc<Slot>), context: &Context) -> io::Result<Arc<Slot>> {
    let slot = Arc::new(Slot::default());
    let thread_slot = slot.clone();
    let context = context.clone();
    threads::spawn(name, move || follow(&context, &thread_slot))?;
    Ok(slot)
}
