//! Times one sampled launch at a time, with a pair of events.
//!
//! A tick asks for a timing, the next launch records the events around itself, and a later tick collects the result.

use gpuledger_shim_pages::counters::Timing;

use super::ask::in_context;
use super::device::Device;
use crate::driver::permit::Permit;
use crate::driver::{self, Answer, Event, Handle};
use crate::units::SECOND;
use crate::work::StreamId;

/// A launch that has not ended after this long is given up, so that others can be timed.
const GIVE_UP_NS: u64 = 30 * SECOND;

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Idle,
    Wanted,
    /// A launching thread has the events.
    Recording,
    /// The shim's thread has the events.
    Pending {
        key: u32,
        since_ns: u64,
    },
}

#[derive(Clone, Copy)]
struct Pair {
    context: Handle,
    start: Event,
    end: Event,
}

#[derive(Default)]
pub struct Timer {
    phase: Phase,
    pair: Option<Pair>,
    /// This grows when the events are taken away, which may happen while the timed launch is in the driver.
    epoch: u64,
}

/// A timing whose first event has been recorded.
pub struct Started {
    end: Event,
    epoch: u64,
}

impl Timer {
    pub fn is_wanted(&self) -> bool {
        self.phase == Phase::Wanted
    }

    /// Drops the present timing, and gives up the events.
    pub fn take_events(&mut self) -> impl Iterator<Item = Event> + use<> {
        self.phase = Phase::Idle;
        self.epoch += 1;
        self.pair.take().into_iter().flat_map(|pair| [pair.start, pair.end])
    }
}

impl Pair {
    fn create(context: Handle) -> Option<Pair> {
        let start = Event::create(true)?;
        let end = Event::create(true);
        if end.is_none() {
            start.destroy();
        }
        Some(Pair { context, start, end: end? })
    }
}

/// Records the first event before a launch, if a timing is still wanted.
#[cold]
pub fn start(device: &Device, id: StreamId) -> Option<Started> {
    let _permit = Permit::take()?;
    let mut state = device.state.lock();
    if !state.timer.is_wanted() {
        return None;
    }
    state.timer.phase = Phase::Recording;
    let epoch = state.timer.epoch;
    let mut pair = state.timer.pair.take();
    drop(state);

    if let Some(old) = pair.take_if(|pair| pair.context != id.context) {
        old.start.destroy();
        old.end.destroy();
    }
    let pair = pair.or_else(|| Pair::create(id.context));
    let started = pair.filter(|pair| pair.start.record(id.stream)).map(|pair| Started { end: pair.end, epoch });

    let timer = &mut device.state.lock().timer;
    if timer.epoch == epoch {
        timer.pair = pair;
        timer.phase = if started.is_some() { Phase::Recording } else { Phase::Idle };
    }
    started
}

/// Records the second event. The key is `None` if the driver has refused the launch.
#[cold]
pub fn stop(device: &Device, id: StreamId, started: Started, key: Option<u32>, now_ns: u64) {
    let permit = Permit::take();
    let is_current = device.state.lock().timer.epoch == started.epoch;
    let key = key.filter(|_| permit.is_some() && is_current && started.end.record(id.stream));

    let timer = &mut device.state.lock().timer;
    if timer.epoch == started.epoch {
        timer.phase = key.map_or(Phase::Idle, |key| Phase::Pending { key, since_ns: now_ns });
    }
}

/// Returns the timing that has come in, if any has, and asks for the next. The shim's thread calls this at each tick.
pub fn collect(device: &Device, now_ns: u64) -> Option<Timing> {
    let _permit = Permit::take().filter(|_| driver::can_time())?;
    let state = device.state.lock();
    let Timer { phase, pair, .. } = state.timer;
    drop(state);

    let timing = match (phase, pair) {
        (Phase::Wanted | Phase::Recording, _) => return None,
        (Phase::Pending { key, since_ns }, Some(pair)) => {
            match in_context(pair.context, || pair.end.elapsed_ns(pair.start)) {
                Err(Answer::Busy) if now_ns < since_ns + GIVE_UP_NS => return None,
                result => result.ok().map(|duration_ns| Timing { key, duration_ns }),
            }
        }
        _ => None,
    };
    device.state.lock().timer.phase = Phase::Wanted;
    timing
}
