//! The calls that the shim itself makes to the driver. The driver may lack any of them.

pub mod permit;

use core::ffi::{c_char, c_int, c_uint};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::system::loader::Library;
use crate::system::{bytes_at, thread};
use crate::units::MILLISECOND;
use crate::work::Stream;

/// `CUresult`.
pub type Status = c_int;
/// A context, stream, event, function or graph. The shim never looks behind one.
pub type Handle = usize;

pub const SUCCESS: Status = 0;
pub const NOT_FOUND: Status = 500;
const NOT_READY: Status = 600;
const CAPTURE_IMPLICIT: Status = 906;

const STREAM_LEGACY: Handle = 1;
const STREAM_PER_THREAD: Handle = 2;
const CAPTURE_MODE_RELAXED: c_uint = 2;
const EVENT_DISABLE_TIMING: c_uint = 2;

/// Declares each function by its exports, of which the first that the driver has is used.
macro_rules! functions {
    ($($function:ident = $exports:expr, fn($($argument:ident: $type:ty),*);)*) => {
        struct Addresses {
            $($function: AtomicUsize,)*
        }

        static ADDRESSES: Addresses = Addresses { $($function: AtomicUsize::new(0),)* };

        /// Looks the functions up.
        pub fn load(driver: &Library) {
            $(
                let address = $exports.iter().map(|name| driver.address(name)).find(|address| *address != 0);
                ADDRESSES.$function.store(address.unwrap_or(0), Relaxed);
            )*
        }

        $(fn $function($($argument: $type),*) -> Status {
            type Function = unsafe extern "C" fn($($type),*) -> Status;
            // SAFETY: The address is 0, or that of a function with this signature in NVIDIA's `cuda.h`.
            let function = unsafe { core::mem::transmute::<usize, Option<Function>>(ADDRESSES.$function.load(Relaxed)) };
            // SAFETY: Results go to references, and handles are the program's or the driver's own.
            function.map_or(NOT_FOUND, |function| unsafe { function($($argument),*) })
        })*
    };
}

functions! {
    get_context = ["cuCtxGetCurrent"], fn(context: &mut Handle);
    set_context = ["cuCtxSetCurrent"], fn(context: Handle);
    get_device = ["cuCtxGetDevice"], fn(ordinal: &mut c_int);
    // Only the second version names a MIG instance rather than its GPU.
    get_uuid = ["cuDeviceGetUuid_v2", "cuDeviceGetUuid"], fn(uuid: &mut [u8; 16], ordinal: c_int);
    get_function_name = ["cuFuncGetName"], fn(name: &mut *const c_char, function: Handle);
    get_kernel_name = ["cuKernelGetName"], fn(name: &mut *const c_char, kernel: Handle);
    exchange_capture_mode = ["cuThreadExchangeStreamCaptureMode"], fn(mode: &mut c_uint);
    get_capture = ["cuStreamIsCapturing"], fn(stream: Handle, capture: &mut c_uint);
    get_thread_capture = ["cuStreamIsCapturing_ptsz", "cuStreamIsCapturing"], fn(stream: Handle, capture: &mut c_uint);
    query_stream = ["cuStreamQuery"], fn(stream: Handle);
    query_thread_stream = ["cuStreamQuery_ptsz", "cuStreamQuery"], fn(stream: Handle);
    create_event = ["cuEventCreate"], fn(event: &mut Handle, flags: c_uint);
    destroy_event = ["cuEventDestroy_v2", "cuEventDestroy"], fn(event: Handle);
    record_event = ["cuEventRecord"], fn(event: Handle, stream: Handle);
    record_thread_event = ["cuEventRecord_ptsz", "cuEventRecord"], fn(event: Handle, stream: Handle);
    query_event = ["cuEventQuery"], fn(event: Handle);
    get_elapsed = ["cuEventElapsedTime_v2", "cuEventElapsedTime"], fn(time_ms: &mut f32, start: Handle, end: Handle);
}

/// What the driver says of a stream's or an event's work.
#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    Busy,
    Done,
    Failed,
}

impl Answer {
    fn of(status: Status) -> Answer {
        match status {
            SUCCESS => Answer::Done,
            NOT_READY => Answer::Busy,
            _ => Answer::Failed,
        }
    }
}

fn has(address: &AtomicUsize) -> bool {
    address.load(Relaxed) != 0
}

fn can_record() -> bool {
    has(&ADDRESSES.create_event) && has(&ADDRESSES.record_event)
}

pub fn can_query_streams() -> bool {
    has(&ADDRESSES.query_stream)
}

pub fn can_query_events() -> bool {
    can_record() && has(&ADDRESSES.query_event)
}

/// Returns whether the driver can tell in any way that work is done, without waiting for it.
pub fn can_query() -> bool {
    can_query_streams() || can_query_events()
}

pub fn can_time() -> bool {
    can_record() && has(&ADDRESSES.get_elapsed)
}

pub fn can_name_kernels() -> bool {
    has(&ADDRESSES.get_function_name)
}

/// Returns the stream that this thread means by a handle. In a per-thread twin, 0 means the thread's own.
pub fn stream_of(handle: Handle, is_per_thread: bool) -> Stream {
    match (handle, is_per_thread) {
        (STREAM_PER_THREAD, _) | (0, true) => Stream::PerThread { owner: thread::current(), handle },
        (STREAM_LEGACY, _) | (0, false) => Stream::Legacy { handle },
        _ => Stream::Created(handle),
    }
}

/// Picks a function or its per-thread twin, and the handle to give it, unless this thread cannot name the stream.
fn on_stream<Function>(stream: Stream, plain: Function, twin: Function) -> Option<(Function, Handle)> {
    match stream {
        Stream::Legacy { handle } | Stream::Created(handle) => Some((plain, handle)),
        Stream::PerThread { owner, handle } if owner == thread::current() => {
            Some((if handle == 0 { twin } else { plain }, handle))
        }
        Stream::PerThread { .. } | Stream::Destroyed => None,
    }
}

/// Returns the thread's context, or 0 if it has none or the driver cannot say.
pub fn current_context() -> Handle {
    let mut context = 0;
    if get_context(&mut context) == SUCCESS { context } else { 0 }
}

/// Gives the shim's own thread a context. The program's threads keep theirs.
pub fn enter_context(context: Handle) {
    set_context(context);
}

/// Lets this thread query during a capture that began through a function which the shim does not know.
pub fn relax_capture_mode() {
    exchange_capture_mode(&mut { CAPTURE_MODE_RELAXED });
}

pub fn current_device() -> Option<c_int> {
    let mut ordinal = 0;
    (get_device(&mut ordinal) == SUCCESS).then_some(ordinal)
}

pub fn device_uuid(ordinal: c_int) -> Option<[u8; 16]> {
    let mut uuid = [0; 16];
    (get_uuid(&mut uuid, ordinal) == SUCCESS).then_some(uuid)
}

/// Returns a kernel's name, or no bytes. A launch takes either a `CUfunction` or a `CUkernel`.
pub fn kernel_name(function: &Handle) -> &[u8] {
    let mut name = core::ptr::null();
    let is_named =
        get_function_name(&mut name, *function) == SUCCESS || get_kernel_name(&mut name, *function) == SUCCESS;
    // SAFETY: The driver keeps the name for as long as the kernel can be launched.
    if is_named { unsafe { bytes_at(name) } } else { &[] }
}

/// Returns whether work on the stream would be part of a capture, if the driver can tell.
pub fn is_captured(stream: Stream) -> Option<bool> {
    let (get, handle) = on_stream::<fn(Handle, &mut c_uint) -> Status>(stream, get_capture, get_thread_capture)?;
    let mut capture = 0;
    match get(handle, &mut capture) {
        SUCCESS => Some(capture != 0),
        CAPTURE_IMPLICIT => Some(true),
        _ => None,
    }
}

/// Asks after a stream's work, if this thread can. A query would spoil a capture that the hooks have missed.
pub fn ask_stream(stream: Stream) -> Option<Answer> {
    let (query, handle) = on_stream::<fn(Handle) -> Status>(stream, query_stream, query_thread_stream)?;
    (can_query_streams() && is_captured(stream) != Some(true)).then(|| Answer::of(query(handle)))
}

/// An event of the shim's own, in the context that was current when it was made.
#[derive(Clone, Copy, PartialEq)]
pub struct Event(Handle);

impl Event {
    pub fn create(is_timed: bool) -> Option<Event> {
        let mut event = 0;
        let flags = if is_timed { 0 } else { EVENT_DISABLE_TIMING };
        (create_event(&mut event, flags) == SUCCESS).then_some(Event(event))
    }

    pub fn destroy(self) {
        destroy_event(self.0);
    }

    /// Puts the event behind the stream's work, and returns whether that worked.
    pub fn record(self, stream: Stream) -> bool {
        let found = on_stream::<fn(Handle, Handle) -> Status>(stream, record_event, record_thread_event);
        found.is_some_and(|(record, handle)| is_captured(stream) != Some(true) && record(self.0, handle) == SUCCESS)
    }

    pub fn ask(self) -> Answer {
        Answer::of(query_event(self.0))
    }

    /// Returns the time since another event, which is never 0, or else why there is none.
    pub fn elapsed_ns(self, start: Event) -> Result<u64, Answer> {
        if self.ask() == Answer::Busy {
            return Err(Answer::Busy);
        }
        let mut time_ms = 0.0;
        match Answer::of(get_elapsed(&mut time_ms, start.0, self.0)) {
            Answer::Done => Ok(((f64::from(time_ms) * MILLISECOND as f64) as u64).max(1)),
            other => Err(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_driver_is_asked_with_the_handle_that_the_program_used() {
        for handle in 0..4 {
            assert_eq!(on_stream(stream_of(handle, false), "plain", "twin"), Some(("plain", handle)));
            let function = if handle == 0 { "twin" } else { "plain" };
            assert_eq!(on_stream(stream_of(handle, true), "plain", "twin"), Some((function, handle)));
        }
        assert!(stream_of(0, false).is_same(stream_of(STREAM_LEGACY, true)));
        assert!(stream_of(0, true).is_same(stream_of(STREAM_PER_THREAD, false)));
        assert!(!stream_of(0, true).is_same(stream_of(0, false)));
    }
}
