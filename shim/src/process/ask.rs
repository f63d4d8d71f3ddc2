//! Asks the driver whether streams have work outstanding.
//!
//! A stream that the asking thread cannot name is asked after through a *marker*: an event behind its latest launch.
//! That covers another thread's default stream, a destroyed stream, and a driver that has no `cuStreamQuery`.

use super::device::{Device, State};
use crate::driver::permit::Permit;
use crate::driver::{self, Answer, Event, Handle};
use crate::system::now_ns;
use crate::work::{End, Queue, SLOTS, Slots, Stream};

/// Who asks.
#[derive(Clone, Copy, PartialEq)]
pub enum Asker {
    /// A thread of the program, which must keep its context.
    Program { context: Handle, end: End },
    /// The shim's thread, which enters each stream's context.
    Sampler,
}

#[derive(Clone, Copy)]
struct Marker {
    event: Event,
    context: Handle,
    /// The stream's version when the event was recorded.
    version: u64,
}

#[derive(Default)]
pub struct Markers {
    /// An event is destroyed only during a pause, since any thread with a permit may be asking after it.
    of_slots: [Option<Marker>; SLOTS],
}

impl Markers {
    pub fn into_events(self) -> impl Iterator<Item = Event> {
        self.of_slots.into_iter().flatten().map(|marker| marker.event)
    }
}

/// Asks after these streams, and notes the answers. Returns whether any has work outstanding, if that can be told.
pub fn ask(device: &Device, slots: Slots, asker: Asker) -> Option<bool> {
    let mut is_any_busy = Some(false);
    for slot in slots.iter() {
        match ask_one(device, slot, asker) {
            Some(true) => is_any_busy = Some(true),
            None if is_any_busy == Some(false) => is_any_busy = None,
            _ => {}
        }
    }
    is_any_busy
}

fn ask_one(device: &Device, slot: usize, asker: Asker) -> Option<bool> {
    let permit = Permit::take().filter(|_| driver::can_query())?;
    let state = device.state.lock();
    if !state.work.outstanding.contains(slot) {
        return Some(false);
    }
    let queue = *state.work.queue(slot);
    // A driver whose launches block may keep a query waiting just as long.
    let is_in_launch = queue.calls > 0 && state.do_launches_block;
    drop(state);

    let asked_ns = now_ns();
    let answer = match asker {
        _ if is_in_launch => Some(Answer::Busy),
        Asker::Program { context, .. } => query(device, slot, &queue, context, &permit),
        Asker::Sampler => in_context(queue.id.context, || query(device, slot, &queue, queue.id.context, &permit)),
    };
    drop(permit);

    let now_ns = now_ns();
    let mut state = device.state.lock();
    match (answer, asker) {
        (Some(Answer::Busy), _) => state.work.saw_busy(slot, asked_ns),
        (Some(Answer::Done), Asker::Program { end, .. }) => state.work.finish(slot, queue.version, end, now_ns),
        (Some(Answer::Done), Asker::Sampler) => finish_unless_awaited(&mut state, slot, queue.version, now_ns),
        // The stream is broken, and nothing is gained by waiting for it.
        (Some(Answer::Failed), Asker::Program { .. }) => state.work.finish(slot, queue.version, End::Guessed, now_ns),
        (Some(Answer::Failed), Asker::Sampler) | (None, _) => {}
    }
    state.show_presence(now_ns);
    answer.filter(|answer| *answer != Answer::Failed).map(|answer| answer == Answer::Busy)
}

/// A thread that waits knows the end exactly, so it is given until the next tick to say so.
fn finish_unless_awaited(state: &mut State, slot: usize, version: u64, now_ns: u64) {
    let seen_idle = core::mem::replace(&mut state.work.queue_mut(slot).seen_idle, version);
    if state.work.waiters == 0 || seen_idle == version {
        state.work.finish(slot, version, End::Unseen, now_ns);
    }
}

/// Runs calls of the shim's thread in a context. The thread keeps none, since the program may destroy it.
pub fn in_context<T>(context: Handle, calls: impl FnOnce() -> T) -> T {
    if context == 0 {
        return calls();
    }
    driver::enter_context(context);
    let result = calls();
    driver::enter_context(0);
    result
}

fn query(device: &Device, slot: usize, queue: &Queue, context: Handle, permit: &Permit) -> Option<Answer> {
    // A default stream is that of the current context.
    let is_at_hand = context == queue.id.context || matches!(queue.id.stream, Stream::Created(_));
    if is_at_hand && let Some(answer) = driver::ask_stream(queue.id.stream) {
        return Some(answer);
    }
    if !driver::can_query_streams() {
        mark(device, slot, context, permit);
    }

    let marker = device.state.lock().markers.of_slots[slot % SLOTS];
    let marker = marker.filter(|marker| marker.version >= queue.opened)?;
    // A marker that is done says nothing of the launches behind it.
    Some(marker.event.ask()).filter(|answer| *answer != Answer::Done || marker.version >= queue.version)
}

/// Records a marker behind a stream's latest launch, unless one is there. The context is the thread's present one.
pub fn mark(device: &Device, slot: usize, context: Handle, _permit: &Permit) -> Option<()> {
    let state = device.state.lock();
    let Queue { id, version, .. } = *state.work.queue(slot);
    let old = state.markers.of_slots[slot % SLOTS];
    drop(state);
    let is_useless = |old: Marker| old.context != context || old.version >= version;
    if id.context != context || !driver::can_query_events() || old.is_some_and(is_useless) {
        return None;
    }

    let event = match old {
        Some(old) => old.event,
        None => {
            let new = Event::create(false)?;
            let marker = Marker { event: new, context, version: 0 };
            if device.state.lock().markers.of_slots[slot % SLOTS].get_or_insert(marker).event != new {
                // Another thread was quicker.
                new.destroy();
                return None;
            }
            new
        }
    };
    event
        .record(id.stream)
        .then(|| device.state.lock().markers.of_slots[slot % SLOTS] = Some(Marker { event, context, version }))
}
