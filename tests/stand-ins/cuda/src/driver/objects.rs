//! The objects that a program makes, and the tables that give them handles.

use std::collections::BTreeMap;
use std::ffi::CString;

use super::status::{Error, Result};

/// A handle looks like a pointer, but nothing is mapped there.
pub type Handle = usize;
/// A thread's number within its process.
pub type ThreadId = u64;

pub const LEGACY_STREAM: Handle = 1;
pub const PER_THREAD_STREAM: Handle = 2;

/// The living objects of one kind.
pub struct Table<T> {
    pub live: BTreeMap<Handle, T>,
    first: Handle,
    next: Handle,
    reuses_handles: bool,
}

impl<T> Table<T> {
    /// Tables of different `kind`s never give the same handle.
    pub fn new(kind: usize, reuses_handles: bool) -> Table<T> {
        Table { live: BTreeMap::new(), first: kind << 40, next: kind << 40, reuses_handles }
    }

    pub fn insert(&mut self, object: T) -> Handle {
        if self.reuses_handles {
            self.next = self.first;
        }
        while self.live.contains_key(&self.next) {
            self.next += 64;
        }
        let handle = self.next;
        self.live.insert(handle, object);
        self.next += 64;
        handle
    }

    pub fn get(&mut self, handle: Handle) -> Result<&mut T> {
        self.live.get_mut(&handle).ok_or(Error::InvalidHandle)
    }

    pub fn remove(&mut self, handle: Handle) -> Result<T> {
        self.live.remove(&handle).ok_or(Error::InvalidHandle)
    }
}

/// What the driver keeps for each thread.
#[derive(Default)]
pub struct Thread {
    pub contexts: Vec<Handle>,
    pub capture_mode: CaptureMode,
}

pub struct Context {
    pub device: u8,
    /// The number of references to a primary context, which keeps its handle while it has none.
    pub primary_references: Option<u32>,
    /// This differs each time that the context is created or reset.
    pub id: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamKind {
    Legacy,
    PerThread(ThreadId),
    Blocking,
    NonBlocking,
}

pub struct Stream {
    pub context: Handle,
    pub kind: StreamKind,
    /// The work that has been put on it.
    pub tail: Mark,
    pub capture: Option<Handle>,
}

/// A point in the work that a process has put on one GPU.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub device: u8,
    /// The number of the launch that must have finished, or 0.
    pub launch: usize,
    /// The number of the rendezvous that must have been met, or 0.
    pub rendezvous: usize,
}

impl Mark {
    /// Returns the point at which both have been reached.
    pub fn and(self, other: Mark) -> Mark {
        Mark { launch: self.launch.max(other.launch), rendezvous: self.rendezvous.max(other.rendezvous), ..self }
    }
}

pub struct Event {
    pub context: Handle,
    pub has_timing: bool,
    pub record: Record,
}

/// Where an event was last recorded.
#[derive(Clone, Copy)]
pub enum Record {
    Never,
    Queued { mark: Mark, at_ns: u64 },
    Captured(Handle),
}

pub struct Function {
    pub context: Handle,
    pub name: CString,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum CaptureMode {
    #[default]
    Global = 0,
    ThreadLocal = 1,
    Relaxed = 2,
}

impl CaptureMode {
    pub fn from_number(number: u32) -> Result<CaptureMode> {
        let modes = [CaptureMode::Global, CaptureMode::ThreadLocal, CaptureMode::Relaxed];
        modes.get(number as usize).copied().ok_or(Error::InvalidValue)
    }
}

/// A capture that has begun and has not ended.
pub struct Capture {
    pub origin: Handle,
    pub thread: ThreadId,
    pub mode: CaptureMode,
    pub is_invalidated: bool,
    pub graph: Graph,
}

#[derive(Clone, Copy, Default)]
pub struct Graph {
    pub work_ns: u64,
    pub nodes: usize,
}
