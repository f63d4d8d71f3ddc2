//! Puts the samplers' readings and the schedulers' views in one order.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use gpuledger_node::Input;
use gpuledger_node::input::view::Snapshot;

use super::context::Context;
use super::schedulers::Sources;
use super::vfio::{BoundGpu, Identities};
use crate::system::clock;

/// The first readings queue for up to this long, because only with their claims can a restart be bridged.
const FIRST_ANSWERS: Duration = Duration::from_secs(3);
/// The devices are read on one beat. Waiting this long after the first reading costs one wake-up, and not one for each.
const GATHERING: Duration = Duration::from_millis(10);

pub(in crate::collect) enum Event {
    Input(Input),
    /// All the GPUs that vfio has at this uptime.
    Passthrough(Vec<BoundGpu>, i64),
    Close,
}

pub struct Feed {
    events: Receiver<Event>,
    sources: Sources,
    identities: Identities,
    context: Context,
    views: Vec<Snapshot>,
}

impl Feed {
    pub(in crate::collect) fn new(events: Receiver<Event>, sources: Sources, context: Context) -> Self {
        let identities = Identities::open(context.state_dir.as_deref());
        Self { events, sources, identities, context, views: Vec::new() }
    }

    pub fn wait_for_schedulers(&self) {
        self.sources.wait_until_settled(FIRST_ANSWERS);
    }

    /// What comes next, which is nothing if the uptime `deadline_ms` comes first. `None` once sampling has stopped.
    pub fn next(&mut self, deadline_ms: i64) -> Option<Vec<Input>> {
        let event = self.events.try_recv().or_else(|_| {
            let pause = GATHERING.min(self.context.config.get().config.meter.interval / 50);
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
        let views = self.sources.snapshots(inputs.first().and_then(Input::uptime_ms).unwrap_or_else(clock::uptime_ms));
        let key = |own: &Snapshot| (Arc::as_ptr(&own.view), own.stuck_since_ms);
        if !views.iter().map(key).eq(self.views.iter().map(key)) {
            self.views = views.to_vec();
            inputs.insert(0, Input::Views(self.views.clone()));
        }
        Some(inputs)
    }
}
