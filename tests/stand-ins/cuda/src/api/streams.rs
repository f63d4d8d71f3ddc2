//! Streams, and the copy that waits for the default one.

use std::ffi::c_void;

use super::{Call, Out};
use crate::driver::objects::{Handle, Mark, StreamKind};
use crate::driver::status::{Result, put};
use crate::driver::{lock, wait_for};

const NON_BLOCKING_FLAG: u32 = 1;

pub(super) fn create(_: Call, stream: Out<Handle>, flags: u32) -> Result {
    let mut driver = lock()?;
    let context = driver.usable_context(0)?;
    let kind = if flags & NON_BLOCKING_FLAG == 0 { StreamKind::Blocking } else { StreamKind::NonBlocking };
    put(stream, driver.add_stream(context, kind)?)
}

pub(super) fn destroy(_: Call, stream: Handle) -> Result {
    lock()?.streams.remove(stream).map(drop)
}

/// Returns the work that a query or a wait is about.
fn queried_work(call: Call, stream: Handle) -> Result<Mark> {
    let mut driver = lock()?;
    let stream = driver.find_stream(call.stream(stream))?;
    driver.check_stream_query(stream)?;
    driver.tail(stream)
}

pub(super) fn query(call: Call, stream: Handle) -> Result {
    let mark = queried_work(call, stream)?;
    lock()?.gpus.reached_ns(mark).map(drop)
}

pub(super) fn wait(call: Call, stream: Handle) -> Result {
    wait_for(queried_work(call, stream)?)
}

pub(super) fn context(call: Call, stream: Handle, context: Out<Handle>) -> Result {
    let mut driver = lock()?;
    let stream = driver.find_stream(call.stream(stream))?;
    put(context, driver.streams.get(stream)?.context)
}

pub(super) fn contexts(call: Call, stream: Handle, plain_context: Out<Handle>, green_context: Out<Handle>) -> Result {
    if let Some(green_context) = green_context {
        *green_context = 0;
    }
    context(call, stream, plain_context)
}

/// The simulated GPUs have no memory, so this only waits.
pub(super) fn copy_to_host(call: Call, _host: *mut c_void, _device: u64, _bytes: usize) -> Result {
    wait(call, 0)
}
