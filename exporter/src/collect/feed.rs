//! Merges the samplers' readings and the schedulers' views into one ordered stream of inputs.
//!
//! Readings arrive on a channel, while views are only polled. Whenever a view has changed, the feed puts it ahead of
//! the next reading, so the node always divides a reading by the claims that were known at its time.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use gpuledger_node::Input;
use gpuledger_node::input::view::ViewSnapshot;

use super::context::Context;
use super::schedulers::Schedulers;
use super::vfio::{BoundGpu, Identities};
use crate::system::clock;

/// The first readings queue for up to this long, because only with their claims can a restart be bridged.
const FIRST_VIEWS_TIMEOUT: Duration = Duration::from_secs(3);
/// All samplers wake on the same timer. Waiting this long after the first reading lets the others arrive, so that the
/// meter loop wakes once and not once for each device.
const BATCHING_DELAY: Duration = Duration::from_millis(10);

/// What the sampling threads send to the feed.
pub(in crate::collect) enum Event {
    Input(Input),
    /// All the GPUs that are bound to vfio at this uptime.
    Passthrough(Vec<BoundGpu>, i64),
    Close,
}

/// The stream of inputs that the meter loop consumes.
pub struct Feed {
    events: Receiver<Event>,
    schedulers: Schedulers,
    identities: Identities,
    context: Context,
    views: Vec<ViewSnapshot>,
}

impl Feed {
    pub(in crate::collect) fn new(events: Receiver<Event>, schedulers: Schedulers, context: Context) -> Self {
        let identities = Identities::open(context.state_dir.as_deref());
        Self { events, schedulers, identities, context, views: Vec::new() }
    }

    /// Waits briefly for each scheduler's first answer.
    pub fn wait_for_schedulers(&self) {
        self.schedulers.wait_until_settled(FIRST_VIEWS_TIMEOUT);
    }

    /// Returns the next inputs, which may be none if the uptime `deadline_ms` comes first. Returns `None` once sampling
    /// has stopped.
    pub fn next(&mut self, deadline_ms: i64) -> Option<Vec<Input>> {
        let event = self.events.try_recv().or_else(|_| {
            let pause = BATCHING_DELAY.min(self.context.config.get().config.meter.interval / 50);
            self.events.recv_timeout(clock::until(deadline_ms)).inspect(|_| std::thread::sleep(pause))
        });
        let mut inputs = match event {
            Ok(Event::Input(Input::Reading(reading))) if !self.identities.admit(&reading) => Vec::new(),
            Ok(Event::Input(input)) => vec![input],
            Ok(Event::Passthrough(gpus, at_ms)) => {
                let readings =
                    self.identities.readings(&gpus, at_ms, &self.context.node, &self.context.config.get().config);
                readings.into_iter().map(|reading| Input::Reading(Box::new(reading))).collect()
            }
            Ok(Event::Close) | Err(RecvTimeoutError::Disconnected) => return None,
            Err(RecvTimeoutError::Timeout) => Vec::new(),
        };

        let views =
            self.schedulers.snapshots(inputs.first().and_then(Input::uptime_ms).unwrap_or_else(clock::uptime_ms));
        let key = |snapshot: &ViewSnapshot| (Arc::as_ptr(&snapshot.view), snapshot.stuck_since_ms);
        if !views.iter().map(key).eq(self.views.iter().map(key)) {
            self.views = views.to_vec();
            inputs.insert(0, Input::Views(self.views.clone()));
        }
        Some(inputs)
    }
}
