//! Carries out what the [`gpuledger_node::control`] loop decides, on a thread of its own, so that no call to a daemon or a
//! scheduler ever holds up the meter. `docs/concepts/throttling.md` describes it for users.
//!
//! The books hand it a [`picture`] each window, and take back its findings. Its [`keeper`] writes the [`journal`],
//! changes daemons' [`settings`] where one of the [`ways`] is open, and has workloads [`restart`]ed. The [`door`]
//! answers the [`launch`]er and the operator's [`orders`].

mod door;
mod journal;
mod keeper;
pub mod launch;
mod link;
pub mod mps;
pub mod orders;
mod rehearsal;
mod restart;
mod settings;
mod status;
mod ways;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use gpuledger_model::config::Config;
use gpuledger_model::time::Timestamp;
use gpuledger_node::control::{NodeSnapshot, SliceAssignments};
use gpuledger_service::threads::{self, lock};

pub use self::door::{LAUNCH_SOCKET, ORDER_SOCKET, connect};
use self::keeper::Keeper;
use self::link::Event;
pub use self::link::Link;
pub use self::rehearsal::Rehearsal;
pub use self::status::{ClientStatus, ControlStatus, Status};
use crate::collect::context::Context;
use crate::daemon::pipeline::Pipeline;
use crate::system::published::Published;

const AFTER_PANIC: Duration = Duration::from_secs(1);

/// Dropping it takes every limit back.
pub struct Enforcer {
    pub link: Arc<Link>,
    keeper: Option<JoinHandle<()>>,
}

impl Enforcer {
    /// The caller has the spool's lock. `now` is the date that records have.
    pub fn start(
        context: &Context,
        state_dir: &Path,
        status: Published<ControlStatus>,
        now: Timestamp,
    ) -> io::Result<Enforcer> {
        let (events, inbox) = mpsc::channel();
        let link = Arc::new(Link::new(events, now));
        let (own, folder, shared) = (context.clone(), state_dir.to_owned(), link.clone());
        let open = move || Keeper::open(own.clone(), &folder, shared.clone(), status.clone());
        let (mut keeper, health, shared) = (open(), context.health.clone(), link.clone());
        door::open(context, state_dir, &link)?;
        // A panic is a crash like any other, which the journal puts right.
        let keep = move || {
            while catch_unwind(AssertUnwindSafe(|| keeper.run(&inbox))).is_err() && !lock(&shared.shared).stopping {
                health.failed("control_loop", "it has crashed, taken its caps back and begun afresh; see the log");
                let mut state = lock(&shared.shared);
                (state.offers, state.restarting) = Default::default();
                drop(state);
                std::thread::sleep(AFTER_PANIC);
                keeper = open();
            }
        };
        Ok(Enforcer { link, keeper: Some(threads::spawn("control", keep)?) })
    }

    /// After each review of the node.
    pub fn show(&self, pipeline: &mut Pipeline, config: &Config, uptime_ms: i64) {
        let now = pipeline.now(uptime_ms);
        let closed = std::mem::take(&mut pipeline.oversight.window_closed);
        let picture = closed.then(|| {
            NodeSnapshot::new(&pipeline.oversight.inventory, &pipeline.oversight.contention, &pipeline.views, now)
        });
        let mut shared = lock(&self.link.shared);
        shared.offset_ms = now.wall.0 - uptime_ms;
        let is_needed = config.control.admission || !shared.offers.is_empty();
        shared.lodging =
            is_needed.then(|| SliceAssignments::new(&pipeline.oversight.inventory, &pipeline.views).into());
        // A keeper that is busy finds only the last.
        if picture.is_some() && std::mem::replace(&mut shared.picture, picture).is_none() {
            self.link.send(Event::Look);
        }
    }

    pub fn stop(&mut self) {
        lock(&self.link.shared).stopping = true;
        self.link.send(Event::Look);
        self.link.closing.notify_one();
        if self.keeper.take().is_some_and(|keeper| keeper.join().is_err()) {
            tracing::error!("the control loop had failed; `gpuledger-exporter control restore` takes its limits back");
        }
    }
}

impl Drop for Enforcer {
    fn drop(&mut self) {
        self.stop();
    }
}
