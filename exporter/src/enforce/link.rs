//! State shared by the enforcement, meter, push and socket threads. No thread waits for anything while it holds the lock.

use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, mpsc};

use gpuledger_model::finding::control::Pause;
use gpuledger_model::time::Timestamp;
use gpuledger_node::control::{CapKey, ControlUpdate, NodeSnapshot, ShimClient, SliceAssignments};
use gpuledger_service::threads::lock;
use tokio::sync::{Notify, oneshot};

use super::commands::Command;
use super::launch::{Launch, Offer};
use crate::collect::shim::Clients;
use crate::system::clock;

/// A message that wakes the enforcement thread.
pub(super) enum Event {
    /// Something in [`Shared`] has changed.
    Wake,
    /// A client is about to start. The sender is dropped once the offers are up to date.
    Admit(Vec<CapKey>, oneshot::Sender<()>),
    /// An operator has sent a command, and waits for the reply on this connection.
    Command(Command, UnixStream),
}

/// The values behind the [`Link`]'s lock.
#[derive(Default)]
pub(super) struct Shared {
    /// Adding this to an uptime gives the date that records have.
    pub offset_ms: i64,
    /// The newest snapshot that the enforcement thread has not taken yet.
    pub snapshot: Option<NodeSnapshot>,
    /// The processes that have the shim, if they have changed since the enforcement thread last took them.
    pub shim_clients: Option<Vec<ShimClient>>,
    /// Who may start on which slice. This is `None` while the launcher has no use for it.
    pub assignments: Option<Arc<SliceAssignments>>,
    pub pause: Option<Pause>,
    /// Whether the node should learn of a pause before its next batch.
    pub awaits_pause: bool,
    pub stopping: bool,
    /// Whether an operator's `restore` is waiting for the enforcement thread.
    pub is_restore_waiting: bool,
    /// Whether the enforcement thread is busy with a restart. No lease expires meanwhile.
    pub restarting: bool,
    pub offers: Vec<Offer>,
    pub launches: Vec<Launch>,
    /// The update that the meter loop has not taken yet.
    pub update: Option<ControlUpdate>,
}

impl Shared {
    /// Whether a shim may hold its process. Whoever makes this false frees the shims itself, since the enforcement
    /// thread may be waiting for an MPS daemon.
    pub fn allows_pacing(&self) -> bool {
        self.pause.is_none() && !self.stopping && !self.is_restore_waiting
    }
}

/// The other threads' connection to the enforcement thread.
pub struct Link {
    pub(super) shared: Mutex<Shared>,
    /// Tells the socket thread to stop.
    pub(super) closing: Notify,
    /// Tells those who wait that a review of the node has been handed over.
    pub(super) reviewed: Notify,
    pub(super) shims: Arc<Clients>,
    events: mpsc::Sender<Event>,
}

impl Link {
    pub(super) fn new(events: mpsc::Sender<Event>, shims: Arc<Clients>, now: Timestamp) -> Link {
        let Timestamp(date_ms) = now;
        let shared = Shared { offset_ms: date_ms - clock::uptime_ms(), ..Shared::default() };
        Link { shared: Mutex::new(shared), closing: Notify::new(), reviewed: Notify::new(), shims, events }
    }

    /// Returns the present time on the clock that dates the records.
    pub(super) fn now(&self) -> Timestamp {
        Timestamp(clock::uptime_ms() + lock(&self.shared).offset_ms)
    }

    /// Wakes the enforcement thread. If that has stopped, the event is dropped, and whoever waits for it notices.
    pub(super) fn send(&self, event: Event) {
        let _ = self.events.send(event);
    }

    /// Passes on whether the aggregator's last receipt says that enforcement is paused.
    pub fn set_pause(&self, pause: Option<Pause>) {
        if std::mem::replace(&mut lock(&self.shared).pause, pause.clone()) != pause {
            if pause.is_some() {
                self.shims.free_all();
            }
            self.send(Event::Wake);
        }
    }

    /// Whether the node limits anything or is about to, so that a pause is urgent.
    pub fn awaits_pause(&self) -> bool {
        lock(&self.shared).awaits_pause
    }

    /// Frees every shim, and keeps them free until the enforcement thread has restored the node.
    pub(super) fn begin_restore(&self) {
        lock(&self.shared).is_restore_waiting = true;
        self.shims.free_all();
    }

    /// Returns what has changed for the node's findings since the last call.
    pub fn take_update(&self) -> Option<ControlUpdate> {
        lock(&self.shared).update.take()
    }

    /// Leaves an update for the meter loop. It keeps the ended actions of an earlier one that has not been taken.
    pub(super) fn post_update(&self, update: ControlUpdate) {
        let mut shared = lock(&self.shared);
        shared.update = Some(update.supersede(shared.update.take()));
    }
}
