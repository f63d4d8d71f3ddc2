//! The ends of streams, contexts and graphs, and of the process itself. The shim never uses a handle that is gone.

use core::ffi::c_int;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::{Forward, ask, capture, device, kernels, sampler};
use crate::driver::permit::{self, Permit};
use crate::driver::{self, Handle, SUCCESS, Status};
use crate::system::thread::{self, Inside};
use crate::system::{Errno, now_ns};
use crate::work::{SLOTS, Stream};

static IS_WATCHING: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// The context that a call destroys.
#[derive(Clone, Copy)]
pub enum Doomed {
    Context(Handle),
    /// The primary context of this device.
    Device(c_int),
    /// The shim cannot tell which, or whether any is destroyed at all.
    Unknown,
}

pub fn destroy_stream(stream: Stream, forward: Forward) -> Status {
    let Stream::Created(_) = stream else { return forward() };
    // The stream's work runs on, and a marker is the only way to follow it.
    if let Some(permit) = Permit::take() {
        for device in device::all() {
            let slots = device.state.lock().work.select(|id| id.stream == stream);
            for slot in slots.iter() {
                ask::mark(device, slot, driver::current_context(), &permit);
            }
        }
    }

    permit::pause();
    for device in device::all() {
        let work = &mut device.state.lock().work;
        for slot in 0..SLOTS {
            if work.queue(slot).id.stream == stream {
                work.queue_mut(slot).id.stream = Stream::Destroyed;
            }
        }
    }
    // This comes before the call, after which another thread may be given the same handle.
    capture::forget(|capture| capture.stream == stream);
    let status = forward();
    permit::resume();
    status
}

/// Forgets the streams and events of every context, since a handle does not always show which one it belongs to.
pub fn destroy_context(doomed: Doomed, forward: Forward) -> Status {
    permit::pause();
    for device in device::all() {
        let now_ns = now_ns();
        let mut state = device.state.lock();
        for slot in 0..SLOTS {
            state.work.forget(slot, now_ns);
        }
        state.show_presence(now_ns);
        let events = core::mem::take(&mut state.markers).into_events().chain(state.timer.take_events());
        drop(state);

        // During a capture or the exit, it is safer to leave a few events behind.
        if permit::is_only_pause() {
            for event in events {
                event.destroy();
            }
        }
    }

    let status = forward();
    for device in device::all() {
        device.context.store(0, Relaxed);
    }
    kernels::forget_kernels();
    if status == SUCCESS {
        capture::forget(|capture| match doomed {
            Doomed::Context(context) => capture.context == context,
            Doomed::Device(ordinal) => capture.ordinal == Some(ordinal),
            Doomed::Unknown => false,
        });
    }
    permit::resume();
    status
}

pub fn destroy_graph(graph: Handle, forward: Forward) -> Status {
    kernels::forget_graph(graph);
    forward()
}

/// Registers the handlers of fork and exit, and returns whether they are in place.
///
/// This is done at the first launch. The driver has registered its own by then, so ours run before them.
pub fn watch() -> bool {
    if !IS_WATCHING.load(Relaxed) {
        let is_watching = thread::on_exit(on_exit) && thread::on_fork(before_fork, after_fork, in_child);
        IS_WATCHING.store(is_watching, Relaxed);
    }
    IS_WATCHING.load(Relaxed)
}

/// Keeps the shim's thread out of the driver for good, and writes a last tick with the final sums.
pub extern "C" fn on_exit() {
    if IS_EXITING.swap(true, Relaxed) {
        return;
    }
    permit::pause();
    // If a signal's handler exits from within a hook, this thread may hold a lock.
    if let Some(_inside) = Inside::enter() {
        for device in device::all() {
            sampler::write_tick(&mut device.state.lock(), None, None);
        }
    }
}

/// The child would inherit any lock of the driver or the loader that the shim's thread held.
extern "C" fn before_fork() {
    permit::pause();
}

extern "C" fn after_fork() {
    permit::resume();
}

extern "C" fn in_child() {
    let errno = Errno::save();
    // SAFETY: This is the child of a fork.
    unsafe {
        device::reset();
        capture::reset();
    }
    kernels::forget_kernels();
    sampler::reset();
    permit::reset();
    errno.restore();
}
