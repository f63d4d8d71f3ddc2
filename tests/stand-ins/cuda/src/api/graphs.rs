//! Stream capture, and the graphs that come of it.

use super::launches::{Work, enqueue};
use super::{Call, Out};
use crate::driver::objects::{Capture, CaptureMode, Graph, Handle, StreamKind};
use crate::driver::status::{Error, Result, put};
use crate::driver::{lock, thread_id};

/// `CUstreamCaptureStatus`.
enum CaptureStatus {
    None = 0,
    Active = 1,
    Invalidated = 2,
}

pub(super) fn begin_global_capture(call: Call, stream: Handle) -> Result {
    begin_capture(call, stream, CaptureMode::Global as u32)
}

pub(super) fn begin_capture(call: Call, stream: Handle, mode: u32) -> Result {
    let mode = CaptureMode::from_number(mode)?;
    let mut driver = lock()?;
    let origin = driver.find_stream(call.stream(stream))?;
    let stream = driver.streams.get(origin)?;
    if stream.kind == StreamKind::Legacy {
        return Err(Error::CaptureUnsupported);
    }
    if stream.capture.is_some() {
        return Err(Error::IllegalState);
    }
    let capture = Capture { origin, thread: thread_id(), mode, is_invalidated: false, graph: Graph::default() };
    driver.streams.get(origin)?.capture = Some(driver.captures.insert(capture));
    Ok(())
}

pub(super) fn end_capture(call: Call, stream: Handle, graph: Out<Handle>) -> Result {
    let mut driver = lock()?;
    let origin = driver.find_stream(call.stream(stream))?;
    let handle = driver.streams.get(origin)?.capture.ok_or(Error::IllegalState)?;
    let capture = driver.captures.get(handle)?;
    if capture.mode != CaptureMode::Relaxed && capture.thread != thread_id() {
        return Err(Error::CaptureWrongThread);
    }

    let capture = driver.captures.remove(handle)?;
    for stream in driver.streams.live.values_mut() {
        stream.capture.take_if(|capture| *capture == handle);
    }
    if capture.is_invalidated {
        put(graph, 0)?;
        return Err(Error::CaptureInvalidated);
    }
    put(graph, driver.graphs.insert(capture.graph))
}

pub(super) fn is_capturing(call: Call, stream: Handle, status: Out<u32>) -> Result {
    let mut driver = lock()?;
    let stream = driver.find_stream(call.stream(stream))?;
    if !driver.implicit_captures(stream)?.is_empty() {
        return Err(Error::CaptureImplicit);
    }
    let capture = driver.streams.get(stream)?.capture;
    let answer = match capture {
        None => CaptureStatus::None,
        Some(capture) if driver.captures.get(capture)?.is_invalidated => CaptureStatus::Invalidated,
        Some(_) => CaptureStatus::Active,
    };
    put(status, answer as u32)
}

pub(super) fn exchange_mode(_: Call, mode: Out<u32>) -> Result {
    let mode = mode.ok_or(Error::InvalidValue)?;
    let new_mode = CaptureMode::from_number(*mode)?;
    *mode = std::mem::replace(&mut lock()?.thread().capture_mode, new_mode) as u32;
    Ok(())
}

/// Nodes have no handles here, so only their number can be asked for.
pub(super) fn count_nodes(_: Call, graph: Handle, nodes: usize, count: Out<usize>) -> Result {
    if nodes != 0 {
        return Err(Error::InvalidValue);
    }
    put(count, lock()?.graphs.get(graph)?.nodes)
}

pub(super) fn instantiate(_: Call, executable: Out<Handle>, graph: Handle, _flags: u64) -> Result {
    let mut driver = lock()?;
    let graph = *driver.graphs.get(graph)?;
    put(executable, driver.executable_graphs.insert(graph))
}

pub(super) fn launch(call: Call, executable: Handle, stream: Handle) -> Result {
    let mut driver = lock()?;
    let stream = driver.find_stream(call.stream(stream))?;
    let graph = *driver.executable_graphs.get(executable)?;
    drop(driver);
    enqueue(stream, &Work { graph, serial: None, is_rendezvous: false })
}

pub(super) fn destroy(_: Call, graph: Handle) -> Result {
    lock()?.graphs.remove(graph).map(drop)
}

pub(super) fn destroy_executable(_: Call, executable: Handle) -> Result {
    lock()?.executable_graphs.remove(executable).map(drop)
}
