//! The state of the driver in one process.

mod capture_rules;
pub mod objects;
mod queue;
pub mod status;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use self::objects::{
    Capture, Context, Event, Function, Graph, Handle, LEGACY_STREAM, Mark, PER_THREAD_STREAM, Stream, StreamKind,
    Table, Thread, ThreadId,
};
use self::queue::Gpus;
pub use self::queue::wait_for;
use self::status::{Error, Result};
use crate::truth::ILLEGAL_CALLS_FILE;
use crate::{FOLDER_VARIABLE, Machine};

static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::var_os(FOLDER_VARIABLE).map(PathBuf::from));
pub static MACHINE: LazyLock<Machine> = LazyLock::new(|| {
    let Some(folder) = FOLDER.as_ref() else { return Machine::new(Vec::new()) };
    Machine::read(folder).unwrap_or_else(|error| panic!("no machine is installed in {}: {error}", folder.display()))
});

static DRIVER: LazyLock<Result<Mutex<Driver>>> = LazyLock::new(|| Driver::new().map(Mutex::new));
/// The process that called `cuInit`. As with a real driver, a child that it forks cannot use CUDA.
static OWNER: AtomicU32 = AtomicU32::new(0);
static HAS_SHUT_DOWN: AtomicBool = AtomicBool::new(false);

pub struct Driver {
    pub gpus: Gpus,
    threads: BTreeMap<ThreadId, Thread>,
    pub contexts: Table<Context>,
    pub streams: Table<Stream>,
    pub events: Table<Event>,
    /// Each module's context.
    pub modules: Table<Handle>,
    pub functions: Table<Function>,
    pub captures: Table<Capture>,
    pub graphs: Table<Graph>,
    pub executable_graphs: Table<Graph>,
}

/// Returns a number that no other call has returned.
pub fn unique_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, SeqCst)
}

pub fn thread_id() -> ThreadId {
    thread_local!(static ID: ThreadId = unique_number());
    ID.with(|id| *id)
}

/// Initialises the driver, and returns whether this call was the one to do so.
pub fn initialize() -> Result<bool> {
    DRIVER.as_ref().map_err(|&error| error)?;
    let is_first = OWNER.compare_exchange(0, std::process::id(), SeqCst, SeqCst).is_ok();
    lock().map(|_| is_first)
}

/// A real driver shuts down in an exit handler, and refuses the calls that come later.
pub extern "C" fn shut_down() {
    HAS_SHUT_DOWN.store(true, SeqCst);
}

pub fn lock() -> Result<MutexGuard<'static, Driver>> {
    if OWNER.load(SeqCst) != std::process::id() {
        return Err(Error::NotInitialized);
    }
    if HAS_SHUT_DOWN.load(SeqCst) {
        return Err(Error::Deinitialized);
    }
    Ok(DRIVER.as_ref().map_err(|&error| error)?.lock().unwrap_or_else(PoisonError::into_inner))
}

pub fn record_illegal_call(symbol: &str, error: Error) {
    let Some(folder) = FOLDER.as_ref() else { return };
    let file = std::fs::File::options().append(true).open(folder.join(ILLEGAL_CALLS_FILE));
    let line = format!("{symbol}: {error:?}\n");
    file.and_then(|mut file| file.write_all(line.as_bytes())).expect("the machine's folder can be written");
}

impl Driver {
    fn new() -> Result<Driver> {
        let folder = FOLDER.as_ref().filter(|_| !MACHINE.gpus.is_empty()).ok_or(Error::NoDevice)?;
        let reuses_handles = MACHINE.reuses_handles;
        Ok(Driver {
            gpus: Gpus::open(folder)?,
            threads: BTreeMap::new(),
            contexts: Table::new(1, reuses_handles),
            streams: Table::new(2, reuses_handles),
            events: Table::new(3, reuses_handles),
            modules: Table::new(4, reuses_handles),
            functions: Table::new(5, reuses_handles),
            captures: Table::new(6, false),
            graphs: Table::new(7, reuses_handles),
            executable_graphs: Table::new(8, reuses_handles),
        })
    }

    pub fn thread(&mut self) -> &mut Thread {
        self.threads.entry(thread_id()).or_default()
    }

    /// Returns a context that can be used. The null handle stands for the thread's current one.
    pub fn usable_context(&mut self, handle: Handle) -> Result<Handle> {
        let handle = if handle == 0 { *self.thread().contexts.last().ok_or(Error::InvalidContext)? } else { handle };
        match self.contexts.get(handle) {
            Ok(context) if context.primary_references != Some(0) => Ok(handle),
            _ => Err(Error::ContextIsDestroyed),
        }
    }

    /// Destroys everything that was made in a context.
    pub fn clear_context(&mut self, context: Handle) {
        self.streams.live.retain(|_, stream| stream.context != context);
        self.events.live.retain(|_, event| event.context != context);
        self.modules.live.retain(|_, owner| *owner != context);
        self.functions.live.retain(|_, function| function.context != context);
        self.captures.live.retain(|_, capture| self.streams.live.contains_key(&capture.origin));
    }

    pub fn add_stream(&mut self, context: Handle, kind: StreamKind) -> Result<Handle> {
        let tail = Mark { device: self.contexts.get(context)?.device, ..Mark::default() };
        Ok(self.streams.insert(Stream { context, kind, tail, capture: None }))
    }

    /// Returns the stream that a handle means. The two default streams are those of the current context.
    pub fn find_stream(&mut self, handle: Handle) -> Result<Handle> {
        let kind = match handle {
            LEGACY_STREAM => StreamKind::Legacy,
            PER_THREAD_STREAM => StreamKind::PerThread(thread_id()),
            _ => return self.streams.get(handle).map(|_| handle),
        };
        let context = self.usable_context(0)?;
        match self.streams.live.iter().find(|(_, stream)| stream.context == context && stream.kind == kind) {
            Some((&handle, _)) => Ok(handle),
            None => self.add_stream(context, kind),
        }
    }

    /// Returns the work that comes before whatever is put on a stream next. The legacy stream and the blocking streams
    /// of a context wait for each other.
    pub fn tail(&mut self, handle: Handle) -> Result<Mark> {
        let &mut Stream { context, kind, tail, .. } = self.streams.get(handle)?;
        let is_awaited = |other: &&Stream| {
            let kinds = [kind, other.kind];
            other.context == context && kinds.contains(&StreamKind::Legacy) && !kinds.contains(&StreamKind::NonBlocking)
        };
        Ok(self.streams.live.values().filter(is_awaited).fold(tail, |mark, other| mark.and(other.tail)))
    }
}
