//! Events.

use super::{Call, Out};
use crate::driver::objects::{Event, Handle, Mark, Record};
use crate::driver::status::{Error, Result, put};
use crate::driver::{Driver, lock, wait_for};
use crate::now_ns;

const DISABLE_TIMING_FLAG: u32 = 2;

pub(super) fn create(_: Call, event: Out<Handle>, flags: u32) -> Result {
    let mut driver = lock()?;
    let context = driver.usable_context(0)?;
    let has_timing = flags & DISABLE_TIMING_FLAG == 0;
    put(event, driver.events.insert(Event { context, has_timing, record: Record::Never }))
}

pub(super) fn destroy(_: Call, event: Handle) -> Result {
    lock()?.events.remove(event).map(drop)
}

pub(super) fn record(call: Call, event: Handle, stream: Handle) -> Result {
    let mut driver = lock()?;
    let stream = driver.find_stream(call.stream(stream))?;
    let context = driver.streams.get(stream)?.context;
    if driver.events.get(event)?.context != context {
        return Err(Error::InvalidHandle);
    }
    let record = match driver.check_submission(stream)? {
        Some(capture) => Record::Captured(capture),
        None => Record::Queued { mark: driver.tail(stream)?, at_ns: now_ns() },
    };
    driver.events.get(event)?.record = record;
    Ok(())
}

/// Returns the work that a query or a wait is about. An event that was never recorded has none.
fn queried_work(event: Handle) -> Result<Mark> {
    let mut driver = lock()?;
    driver.check_event_query(event)?;
    match driver.events.get(event)?.record {
        Record::Queued { mark, .. } => Ok(mark),
        _ => Ok(Mark::default()),
    }
}

pub(super) fn query(_: Call, event: Handle) -> Result {
    let mark = queried_work(event)?;
    lock()?.gpus.reached_ns(mark).map(drop)
}

pub(super) fn wait(_: Call, event: Handle) -> Result {
    wait_for(queried_work(event)?)
}

fn timestamp_ns(driver: &mut Driver, event: Handle) -> Result<u64> {
    driver.check_event_query(event)?;
    match *driver.events.get(event)? {
        Event { has_timing: true, record: Record::Queued { mark, at_ns }, .. } => {
            Ok(driver.gpus.reached_ns(mark)?.max(at_ns))
        }
        _ => Err(Error::InvalidHandle),
    }
}

pub(super) fn elapsed(_: Call, milliseconds: Out<f32>, start: Handle, end: Handle) -> Result {
    let mut driver = lock()?;
    let start_ns = timestamp_ns(&mut driver, start)?;
    let end_ns = timestamp_ns(&mut driver, end)?;
    put(milliseconds, ((end_ns as f64 - start_ns as f64) / 1e6) as f32)
}

/// A stream that waits for a captured event joins that capture.
pub(super) fn make_stream_wait(call: Call, stream: Handle, event: Handle, _flags: u32) -> Result {
    let mut driver = lock()?;
    let stream = driver.find_stream(call.stream(stream))?;
    driver.check_submission(stream)?;
    match driver.events.get(event)?.record {
        Record::Never => {}
        Record::Captured(capture) => {
            driver.captures.get(capture).map_err(|_| Error::CapturedEvent)?;
            driver.streams.get(stream)?.capture = Some(capture);
        }
        Record::Queued { mark, .. } => {
            let tail = &mut driver.streams.get(stream)?.tail;
            // One GPU waiting for another is not simulated.
            if mark.device == tail.device {
                *tail = tail.and(mark);
            }
        }
    }
    Ok(())
}
