//! What is forbidden while a stream is being captured. A call that breaks a rule fails, and invalidates the capture.

use super::objects::{Capture, CaptureMode, Handle, Record, Stream, StreamKind};
use super::status::{Error, Result};
use super::{Driver, thread_id};

impl Driver {
    /// Fails with `error` unless there are no `captures`.
    fn invalidate(&mut self, captures: Vec<Handle>, error: Error) -> Result {
        for &capture in &captures {
            self.captures.get(capture)?.is_invalidated = true;
        }
        if captures.is_empty() { Ok(()) } else { Err(error) }
    }

    /// Checks a call that is "potentially unsafe", by the rules of `cuThreadExchangeStreamCaptureMode`.
    pub fn check_unsafe_call(&mut self) -> Result {
        let thread_mode = self.thread().capture_mode;
        let forbids = |capture: &Capture| match thread_mode {
            CaptureMode::Relaxed => false,
            _ if capture.thread == thread_id() => capture.mode != CaptureMode::Relaxed,
            CaptureMode::ThreadLocal => false,
            CaptureMode::Global => capture.mode == CaptureMode::Global,
        };
        let captures = self.captures.live.iter().filter(|(_, capture)| forbids(capture)).map(|(&handle, _)| handle);
        self.invalidate(captures.collect(), Error::CaptureUnsupported)
    }

    /// Returns the captures that a stream would implicitly wait for. Only the legacy stream has any.
    pub fn implicit_captures(&mut self, stream: Handle) -> Result<Vec<Handle>> {
        let &mut Stream { context, kind, .. } = self.streams.get(stream)?;
        let is_awaited = |other: &&Stream| {
            kind == StreamKind::Legacy && other.context == context && other.kind != StreamKind::NonBlocking
        };
        Ok(self.streams.live.values().filter(is_awaited).filter_map(|other| other.capture).collect())
    }

    /// Checks that work may be put on a stream, and returns the capture that takes it, if any.
    pub fn check_submission(&mut self, stream: Handle) -> Result<Option<Handle>> {
        let implicit = self.implicit_captures(stream)?;
        self.invalidate(implicit, Error::CaptureImplicit)?;
        match self.streams.get(stream)?.capture {
            Some(capture) if self.captures.get(capture)?.is_invalidated => Err(Error::CaptureInvalidated),
            capture => Ok(capture),
        }
    }

    /// Checks that a stream may be queried or waited for.
    pub fn check_stream_query(&mut self, stream: Handle) -> Result {
        let capture = self.check_submission(stream)?;
        self.invalidate(capture.into_iter().collect(), Error::CaptureUnsupported)?;
        self.check_unsafe_call()
    }

    /// Checks that a context may be waited for.
    pub fn check_context_wait(&mut self, context: Handle) -> Result {
        let streams = self.streams.live.values().filter(|stream| stream.context == context);
        self.invalidate(streams.filter_map(|stream| stream.capture).collect(), Error::CaptureUnsupported)?;
        self.check_unsafe_call()
    }

    /// Checks that an event may be queried or waited for.
    pub fn check_event_query(&mut self, event: Handle) -> Result {
        if let Record::Captured(capture) = self.events.get(event)?.record {
            if let Ok(capture) = self.captures.get(capture) {
                capture.is_invalidated = true;
            }
            return Err(Error::CapturedEvent);
        }
        self.check_unsafe_call()
    }
}
