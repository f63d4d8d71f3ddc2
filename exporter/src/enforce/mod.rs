//! Steps the node's [`Controller`](gpuledger_node::control::Controller), and carries out what it decides.
//!
//! Enforcement has a thread and timers of its own. So no call to an MPS daemon or a scheduler ever holds up the meter,
//! and a cap expires even while the meter is stuck. The meter loop hands that thread a snapshot of the node at the end
//! of each window, and takes back an update for the node's findings.
//!
//! The thread writes each decision to a journal before it acts. It then gives the shims their orders ([`pacing`]),
//! changes the settings of [`mps`] daemons, offers limits to clients that start through the [`launch`]er, and has
//! workloads restarted. A second thread answers the launcher and the operator's [`commands`] on two sockets.

pub mod commands;
mod enforcement_loop;
mod journal;
pub mod launch;
mod limit_writer;
mod link;
mod mechanisms;
pub mod mps;
pub mod pacing;
mod restart;
mod simulated;
mod socket;
mod status;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use gpuledger_model::time::Timestamp;
use gpuledger_node::Node;
use gpuledger_node::step::Review;
use gpuledger_service::threads::{self, lock};

use self::enforcement_loop::EnforcementLoop;
use self::link::Event;
pub use self::link::Link;
pub use self::simulated::SimulatedEnforcer;
pub use self::socket::{CONTROL_SOCKET, LAUNCH_SOCKET, connect};
pub use self::status::{ClientStatus, ControlStatus, LimitedJobStatus, Status};
use crate::collect::context::Context;
use crate::system::health::Health;
use crate::system::published::Published;

/// After a panic, the thread waits this long before it starts afresh.
const RESTART_DELAY: Duration = Duration::from_secs(1);

/// The handle of the enforcement thread. Dropping it removes every limit.
pub struct Enforcer {
    pub link: Arc<Link>,
    thread: Option<JoinHandle<()>>,
}

impl Enforcer {
    /// Starts the thread, which keeps `status` and `health` up to date. The caller holds the spool's lock. `now` is
    /// the date that records have.
    pub fn start(
        context: &Context,
        state_dir: &Path,
        status: Published<ControlStatus>,
        health: Arc<Health>,
        now: Timestamp,
    ) -> io::Result<Enforcer> {
        let context = Context { health: health.clone(), ..context.clone() };
        let (events, inbox) = mpsc::channel();
        let link = Arc::new(Link::new(events, context.shim.clone(), now));
        let open_loop = {
            let context = context.clone();
            let state_dir = state_dir.to_owned();
            let link = link.clone();
            move || EnforcementLoop::open(context.clone(), &state_dir, link.clone(), status.clone())
        };
        let mut enforcement_loop = open_loop();
        socket::open(&context, state_dir, &link)?;

        let thread_link = link.clone();
        let thread = threads::spawn("control", move || {
            // A panic is a crash like any other, which the journal puts right.
            while catch_unwind(AssertUnwindSafe(|| enforcement_loop.run(&inbox))).is_err() {
                thread_link.shims.free_all();
                if lock(&thread_link.shared).stopping {
                    return;
                }
                health.failed("control_loop", "it has crashed, taken its caps back and begun afresh; see the log");
                let mut shared = lock(&thread_link.shared);
                shared.offers.clear();
                shared.restarting = false;
                drop(shared);
                std::thread::sleep(RESTART_DELAY);
                enforcement_loop = open_loop();
            }
        })?;
        Ok(Enforcer { link, thread: Some(thread) })
    }

    /// Gives the thread what a review of the node has found.
    pub fn hand_over(&self, review: Review, node: &Node) {
        let mut shared = lock(&self.link.shared);
        let Timestamp(date_ms) = review.now.wall;
        shared.offset_ms = date_ms - review.now.uptime_ms;
        let has_use_for_assignments = node.config().control.admission || !shared.offers.is_empty();
        shared.assignments = has_use_for_assignments.then(|| node.slice_assignments().into());

        // A thread that is busy has been woken already, and will find only the last snapshot.
        let is_woken = shared.snapshot.is_some() || shared.shim_clients.is_some();
        let has_news = review.snapshot.is_some() || review.shim_clients.is_some();
        if let Some(snapshot) = review.snapshot {
            shared.snapshot = Some(snapshot);
        }
        if let Some(clients) = review.shim_clients {
            shared.shim_clients = Some(clients);
        }
        if has_news && !is_woken {
            self.link.send(Event::Wake);
        }
        self.link.reviewed.notify_waiters();
    }

    /// Returns once the thread has removed its limits and ended.
    pub fn stop(&mut self) {
        lock(&self.link.shared).stopping = true;
        self.link.shims.free_all();
        self.link.send(Event::Wake);
        self.link.closing.notify_one();
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the control loop had failed; `gpuledger-exporter control restore` takes its limits back");
        }
    }
}

impl Drop for Enforcer {
    fn drop(&mut self) {
        self.stop();
    }
}
