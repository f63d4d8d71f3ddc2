//! The program's waits, which show exactly when its work ends.

use super::Forward;
use super::ask::{Asker, ask};
use super::device::{self, Device};
use crate::driver::{self, Handle, SUCCESS, Status};
use crate::system::now_ns;
use crate::units::MICROSECOND;
use crate::work::{End, Stream, StreamId};

/// Where the driver cannot be asked, a call that takes this long is taken to have blocked.
pub const BLOCKED_NS: u64 = 20 * MICROSECOND;

#[derive(Clone, Copy)]
pub enum Awaited {
    Stream(Stream),
    /// The shim does not know where the event was recorded.
    Event,
    /// This is 0 for the current one.
    Context(Handle),
}

impl Awaited {
    /// Returns whether all of a stream's work is done when the wait returns.
    fn covers(self, id: StreamId, context: Handle) -> bool {
        match self {
            Awaited::Stream(stream @ Stream::Created(_)) => id.stream == stream,
            Awaited::Stream(stream) if !driver::can_query() => id.context == context && id.stream.is_same(stream),
            Awaited::Stream(stream) => id == StreamId { context, stream },
            Awaited::Context(0) => id.context == context,
            Awaited::Context(other) => id.context == other || id.context == 0,
            Awaited::Event => false,
        }
    }

    /// Returns whether the wait may cover streams that it does not name.
    fn is_wide(self) -> bool {
        matches!(self, Awaited::Event | Awaited::Stream(Stream::Legacy { .. }))
    }
}

/// Returns the device that a wait is for. Only a launch opens one.
fn device_of(awaited: Awaited, context: Handle) -> Option<&'static Device> {
    if device::all().nth(1).is_none() {
        return device::all().next();
    }
    let is_covered = |device: &&Device| !device.state.lock().work.select(|id| awaited.covers(id, context)).is_empty();
    device::all().find(|device| context != 0 && is_covered(device)).or_else(|| {
        let ordinal = driver::current_device();
        device::all().find(|device| device.ordinal == ordinal)
    })
}

pub fn run(awaited: Awaited, forward: Forward) -> Status {
    let context = driver::current_context();
    let Some(device) = device_of(awaited, context) else { return forward() };

    let mut state = device.state.lock();
    let had_work = !state.work.outstanding.is_empty();
    if !had_work && driver::can_query() {
        drop(state);
        return forward();
    }
    let version = state.work.version;
    let named = state.work.select(|id| awaited.covers(id, context));
    let is_vague = named.is_empty() || awaited.is_wide();
    let concerned = if is_vague { state.work.outstanding } else { named };
    state.work.waiters += 1;
    drop(state);

    let was_busy = ask(device, concerned, Asker::Program { context, end: End::Unseen }).filter(|_| had_work);
    let began_ns = now_ns();
    let status = forward();
    let ended_ns = now_ns();
    let has_blocked = was_busy.unwrap_or(ended_ns.saturating_sub(began_ns) >= BLOCKED_NS);
    let end = if has_blocked { End::Exact } else { End::Unseen };

    let mut state = device.state.lock();
    if status == SUCCESS {
        let done = if awaited.is_wide() && !driver::can_query() { concerned } else { named };
        if !driver::can_query() {
            state.work.charge_wait(done, began_ns..ended_ns, has_blocked);
        }
        for slot in done.iter() {
            state.work.finish(slot, version, end, ended_ns);
        }
    }
    let rest = state.work.outstanding;
    if !rest.is_empty() {
        // The other streams may be done too, since the awaited work often depends on theirs.
        drop(state);
        ask(device, rest, Asker::Program { context, end: if is_vague { end } else { End::Unseen } });
        state = device.state.lock();
    }

    state.work.waiters -= 1;
    state.show_presence(ended_ns);
    if has_blocked && status == SUCCESS {
        if !had_work {
            state.work.end_late_wait(began_ns, ended_ns);
        }
        state.work.end_burst(began_ns, ended_ns);
    } else if state.work.outstanding.is_empty() && state.work.waiters == 0 {
        state.work.bursts.abandon();
    }
    status
}
