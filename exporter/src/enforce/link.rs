//! What the keeper shares with the books, the pusher and the door. Nobody waits for anything while holding it.

use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, mpsc};

use gpuledger_model::finding::control::Pause;
use gpuledger_model::time::Timestamp;
use gpuledger_node::control::{ControlUpdate, Key, NodeSnapshot, SliceAssignments};
use gpuledger_service::threads::lock;
use tokio::sync::{Notify, oneshot};

use super::launch::{Launch, Offer};
use super::orders::Order;
use crate::system::clock;

pub(super) enum Event {
    /// Something in [`Shared`] has changed.
    Look,
    /// A client is about to start. The sender is dropped once the offers are up to date.
    Admit(Vec<Key>, oneshot::Sender<()>),
    Order(Order, UnixStream),
}

#[derive(Default)]
pub(super) struct Shared {
    /// From an uptime to the date that records have.
    pub offset_ms: i64,
    pub picture: Option<NodeSnapshot>,
    /// `None` while the launcher has no use for it.
    pub lodging: Option<Arc<SliceAssignments>>,
    pub pause: Option<Pause>,
    pub stopping: bool,
    /// The keeper waits for a restart, and no lease runs out meanwhile.
    pub restarting: bool,
    pub offers: Vec<Offer>,
    pub launches: Vec<Launch>,
    pub news: Option<ControlUpdate>,
}

pub struct Link {
    pub(super) shared: Mutex<Shared>,
    pub(super) closing: Notify,
    events: mpsc::Sender<Event>,
}

impl Link {
    pub(super) fn new(events: mpsc::Sender<Event>, now: Timestamp) -> Link {
        let shared = Shared { offset_ms: now.0 - clock::uptime_ms(), ..Shared::default() };
        Link { shared: Mutex::new(shared), closing: Notify::new(), events }
    }

    pub(super) fn now(&self) -> Timestamp {
        Timestamp(clock::uptime_ms() + lock(&self.shared).offset_ms)
    }

    /// Once the keeper has stopped, an event is dropped, and whoever waits on it sees that.
    pub(super) fn send(&self, event: Event) {
        let _ = self.events.send(event);
    }

    /// What the aggregator's last receipt said.
    pub fn set_pause(&self, pause: Option<Pause>) {
        if std::mem::replace(&mut lock(&self.shared).pause, pause.clone()) != pause {
            self.send(Event::Look);
        }
    }

    pub fn take_news(&self) -> Option<ControlUpdate> {
        lock(&self.shared).news.take()
    }

    /// Keeps the ended actions of any news that has not been taken.
    pub(super) fn tell(&self, news: ControlUpdate) {
        let mut shared = lock(&self.shared);
        shared.news = Some(news.supersede(shared.news.take()));
    }
}
