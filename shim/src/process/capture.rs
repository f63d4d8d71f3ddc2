//! Stream captures. A captured launch does not run, and a query could spoil the capture, so the shim steps aside.
//!
//! Each capture that is under way keeps the shim's own calls paused.

use core::ffi::c_int;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::Forward;
use crate::driver::{self, Handle, SUCCESS, Status, permit};
use crate::system::lock::Lock;
use crate::work::Stream;

/// The errors with which `cuStreamEndCapture` still ends a capture: it was invalidated, or it has unjoined streams.
const ENDING_ERRORS: [Status; 2] = [901, 904];
const MAX_LISTED: usize = 64;

#[derive(Clone, Copy)]
pub struct Capture {
    pub stream: Stream,
    pub context: Handle,
    pub ordinal: Option<c_int>,
}

impl Capture {
    /// Returns whether this is the capture of what the calling thread means by the stream.
    fn is_of(&self, stream: Stream, context: Handle) -> bool {
        self.stream.is_same(stream) && (matches!(stream, Stream::Created(_)) || self.context == context)
    }
}

struct Captures {
    listed: [Option<Capture>; MAX_LISTED],
    /// The number of captures for which the list had no room.
    unlisted: usize,
}

static CAPTURES: Lock<Captures> = Lock::new(Captures { listed: [None; MAX_LISTED], unlisted: 0 });
/// The number of captures, which a launch reads without the lock.
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Returns whether a launch on the stream would be captured. Only the driver knows of streams that have joined one.
#[inline]
pub fn is_captured(stream: Stream) -> bool {
    COUNT.load(Relaxed) != 0
        && driver::is_captured(stream).unwrap_or_else(|| {
            let context = driver::current_context();
            CAPTURES.lock().listed.iter().flatten().any(|capture| capture.is_of(stream, context))
        })
}

pub fn begin(stream: Stream, forward: Forward) -> Status {
    let context = driver::current_context();
    let ordinal = driver::current_device();
    permit::pause();
    let status = forward();
    if status != SUCCESS {
        permit::resume();
        return status;
    }

    // An earlier capture of this stream must have ended unseen.
    forget(|capture| capture.is_of(stream, context));
    let mut captures = CAPTURES.lock();
    match captures.listed.iter_mut().find(|place| place.is_none()) {
        Some(place) => *place = Some(Capture { stream, context, ordinal }),
        None => captures.unlisted += 1,
    }
    COUNT.fetch_add(1, Relaxed);
    status
}

pub fn end(stream: Stream, forward: Forward) -> Status {
    let context = driver::current_context();
    let status = forward();
    let has_ended = status == SUCCESS || ENDING_ERRORS.contains(&status);
    if has_ended || driver::is_captured(stream) == Some(false) {
        let was_listed = forget(|capture| capture.is_of(stream, context));
        let mut captures = CAPTURES.lock();
        if has_ended && !was_listed && captures.unlisted > 0 {
            captures.unlisted -= 1;
            release();
        }
    }
    status
}

/// Forgets the captures that pass the test, and returns whether there were any.
pub fn forget(has_ended: impl Fn(&Capture) -> bool) -> bool {
    let mut has_found = false;
    for place in &mut CAPTURES.lock().listed {
        if place.take_if(|capture| has_ended(capture)).is_some() {
            has_found = true;
            release();
        }
    }
    has_found
}

fn release() {
    COUNT.fetch_sub(1, Relaxed);
    permit::resume();
}

/// Forgets the parent's captures.
///
/// # Safety
/// This is only for the child of a fork, which has no other thread.
pub unsafe fn reset() {
    // SAFETY: The caller vouches that no holder exists.
    unsafe { CAPTURES.free() };
    *CAPTURES.lock() = Captures { listed: [None; MAX_LISTED], unlisted: 0 };
    COUNT.store(0, Relaxed);
}
