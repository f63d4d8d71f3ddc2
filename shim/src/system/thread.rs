//! Threads: starting the shim's own, marking those that are inside the shim, and the handlers of fork and exit.

use core::ffi::{CStr, c_int, c_uint};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::{AT_FDCWD, Call};

const ENOENT: c_int = 2;
const SIG_SETMASK: c_int = 2;
const PR_SET_NAME: usize = 15;
/// This is less than a huge page, which the kernel could otherwise put under the stack.
const STACK_BYTES: usize = 1 << 20;
const NO_KEY: c_uint = c_uint::MAX;

type Signals = [u64; 16];
/// This is as large as `pthread_attr_t` on either architecture.
type Attributes = [u64; 8];
type Handler = extern "C" fn();
type Body = extern "C" fn(usize) -> usize;

unsafe extern "C" {
    safe fn pthread_self() -> usize;
    safe fn pthread_sigmask(how: c_int, new: &Signals, old: Option<&mut Signals>) -> c_int;
    safe fn sigfillset(signals: &mut Signals) -> c_int;
    safe fn pthread_attr_init(attributes: &mut Attributes) -> c_int;
    safe fn pthread_attr_setstacksize(attributes: &mut Attributes, bytes: usize) -> c_int;
    fn pthread_create(thread: &mut usize, attributes: Option<&Attributes>, body: Body, argument: usize) -> c_int;
    safe fn pthread_key_create(key: &mut c_uint, destructor: usize) -> c_int;
    safe fn pthread_getspecific(key: c_uint) -> usize;
    safe fn pthread_setspecific(key: c_uint, value: usize) -> c_int;
    safe fn __register_atfork(before: Handler, in_parent: Handler, in_child: Handler, library: usize) -> c_int;
    safe fn __cxa_atexit(handler: Handler, argument: usize, library: usize) -> c_int;
}

/// The key of the thread-local value that marks a thread as inside the shim.
static INSIDE_KEY: AtomicU32 = AtomicU32::new(NO_KEY);

/// Marks a thread as inside the shim. A driver that calls its own exports then reaches the hooks only once.
pub struct Inside(c_uint);

impl Inside {
    /// Until this has succeeded, no thread can enter.
    pub fn allow() {
        let mut key = 0;
        if pthread_key_create(&mut key, 0) == 0 {
            INSIDE_KEY.store(key, Release);
        }
    }

    /// Returns the mark, unless the thread is inside already.
    pub fn enter() -> Option<Inside> {
        let key = INSIDE_KEY.load(Acquire);
        let has_entered = key != NO_KEY && pthread_getspecific(key) == 0 && pthread_setspecific(key, 1) == 0;
        has_entered.then(|| Inside(key))
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        pthread_setspecific(self.0, 0);
    }
}

/// Returns a number for this thread that is never 0.
pub fn current() -> usize {
    pthread_self()
}

/// Starts a thread that takes none of the program's signals, and returns whether that worked.
pub fn spawn(body: Body) -> bool {
    let mut all = [0; 16];
    let mut before = [0; 16];
    sigfillset(&mut all);
    pthread_sigmask(SIG_SETMASK, &all, Some(&mut before));

    let mut attributes = [0; 8];
    pthread_attr_init(&mut attributes);
    pthread_attr_setstacksize(&mut attributes, STACK_BYTES);
    // SAFETY: The attributes are initialised, and the body takes no argument.
    let create = |attributes| unsafe { pthread_create(&mut 0, attributes, body, 0) } == 0;
    // The program's thread-local variables are put on the stack too, and may need the default size.
    let has_started = create(Some(&attributes)) || create(None);

    pthread_sigmask(SIG_SETMASK, &before, None);
    has_started
}

/// Returns whether all other threads have ended. It opens no file, whose number the program could be counting on.
pub fn is_last() -> bool {
    /// The folder of threads has two links, and one for each thread. A main thread that has ended still counts.
    const LINKS_OF_TWO_THREADS: u64 = 4;
    let mut words = [0_u64; 18];
    let (folder, buffer) = (AT_FDCWD as usize, words.as_mut_ptr() as usize);
    // SAFETY: The path is a C string, and the buffer is as large as `struct stat` on either architecture.
    let status = unsafe { Call::NEWFSTATAT.make([folder, c"/proc/self/task".as_ptr() as usize, buffer]) };
    let links = if cfg!(target_arch = "x86_64") { words[2] } else { words[2] >> 32 };
    if status.is_err() || links > LINKS_OF_TWO_THREADS {
        return false;
    }
    // This link leads nowhere once the main thread has ended.
    // SAFETY: The path is a C string, and at most one byte is written.
    unsafe { Call::READLINKAT.make([folder, c"/proc/self/exe".as_ptr() as usize, buffer, 1]) == Err(ENOENT) }
}

pub fn set_name(name: &CStr) {
    // SAFETY: The name is a C string.
    let _ = unsafe { Call::PRCTL.make([PR_SET_NAME, name.as_ptr() as usize]) };
}

pub fn on_fork(before: Handler, in_parent: Handler, in_child: Handler) -> bool {
    __register_atfork(before, in_parent, in_child, 0) == 0
}

pub fn on_exit(handler: Handler) -> bool {
    __cxa_atexit(handler, 0, 0) == 0
}
