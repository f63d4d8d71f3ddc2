//! The few system calls that this library makes, on x86-64 and AArch64.

use alloc::vec::Vec;
use core::arch::asm;
use core::ffi::{CStr, c_char};
use core::ptr;

/// Picks a system call's number.
const fn number(x86_64: usize, aarch64: usize) -> usize {
    if cfg!(target_arch = "x86_64") { x86_64 } else { aarch64 }
}

const CLONE: usize = number(56, 220);
const CLOSE: usize = number(3, 57);
const DUP3: usize = number(292, 24);
const EXECVE: usize = number(59, 221);
const EXIT_GROUP: usize = number(231, 94);
const KILL: usize = number(62, 129);
const OPENAT: usize = number(257, 56);
const PIPE2: usize = number(293, 59);
const PPOLL: usize = number(271, 73);
const READ: usize = number(0, 63);
const WAIT4: usize = number(61, 260);
#[cfg(shared_library)]
const MMAP: usize = number(9, 222);

const AT_FDCWD: usize = -100_isize as usize;
const O_CLOEXEC: usize = 0o2_000_000;
const POLLIN: i16 = 1;
const SIGKILL: usize = 9;
const SIGCHLD: usize = 17;

/// Makes a system call, and returns its result unless that is an error.
///
/// # Safety
///
/// The arguments must be valid for the call.
unsafe fn call<const COUNT: usize>(number: usize, given: [usize; COUNT]) -> Option<usize> {
    let argument = |index: usize| given.get(index).copied().unwrap_or(0);
    let result: usize;
    // SAFETY: this is the kernel's calling convention, and the caller vouches for the arguments.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "syscall", inlateout("rax") number => result, in("rdi") argument(0), in("rsi") argument(1),
            in("rdx") argument(2), in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "svc 0", in("x8") number, inlateout("x0") argument(0) => result, in("x1") argument(1),
            in("x2") argument(2), in("x3") argument(3), in("x4") argument(4), in("x5") argument(5),
            options(nostack),
        );
    }
    (result.cast_signed() >= 0).then_some(result)
}

/// The time that is left for waiting. The kernel counts it down.
#[repr(C)]
pub struct Timeout {
    seconds: i64,
    nanoseconds: i64,
}

impl Timeout {
    pub fn from_seconds(seconds: i64) -> Timeout {
        Timeout { seconds, nanoseconds: 0 }
    }
}

/// The kernel's `struct pollfd`.
#[repr(C)]
struct PollRequest {
    descriptor: i32,
    wanted: i16,
    happened: i16,
}

/// A file descriptor, which is closed when it is dropped or another program is started.
pub struct File(usize);

impl File {
    fn read(&self, buffer: &mut [u8]) -> Option<usize> {
        // SAFETY: the buffer has that length.
        unsafe { call(READ, [self.0, buffer.as_mut_ptr() as usize, buffer.len()]) }
    }

    /// Returns the contents, unless their end does not come in time.
    pub fn read_to_end(&self, mut timeout: Timeout) -> Option<Vec<u8>> {
        let mut contents = Vec::new();
        let mut buffer = [0; 4096];
        loop {
            let mut request = PollRequest { descriptor: self.0 as i32, wanted: POLLIN, happened: 0 };
            // SAFETY: both structures have the kernel's layout.
            let ready = unsafe { call(PPOLL, [&raw mut request as usize, 1, &raw mut timeout as usize]) }?;
            if ready == 0 {
                return None;
            }
            match self.read(&mut buffer)? {
                0 => return Some(contents),
                length => contents.extend_from_slice(buffer.get(..length)?),
            }
        }
    }

    /// Makes this file the standard output, and closes standard error.
    pub fn become_only_output(&self) {
        // SAFETY: neither call takes an address.
        unsafe {
            call(DUP3, [self.0, 1]);
            call(CLOSE, [2]);
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { call(CLOSE, [self.0]) };
    }
}

/// Returns a pipe's reading end and its writing end.
pub fn pipe() -> Option<(File, File)> {
    let mut ends = [0_u32; 2];
    // SAFETY: the kernel writes two descriptors.
    unsafe { call(PIPE2, [&raw mut ends as usize, O_CLOEXEC]) }?;
    Some((File(ends[0] as usize), File(ends[1] as usize)))
}

pub fn first_bytes(path: &CStr) -> Option<[u8; 4]> {
    // SAFETY: the path is a string.
    let file = File(unsafe { call(OPENAT, [AT_FDCWD, path.as_ptr() as usize, O_CLOEXEC]) }?);
    let mut bytes = [0; 4];
    file.read(&mut bytes)?;
    Some(bytes)
}

/// Which of the two processes this is, after a fork.
pub enum Forked {
    Parent(Child),
    Child,
}

/// A child process that has not been waited for.
pub struct Child(usize);

impl Child {
    /// Kills the child if it still runs, and waits for it, so that the program finds no child that it did not start.
    pub fn end(self) {
        // SAFETY: neither call is given an address.
        unsafe {
            call(KILL, [self.0, SIGKILL]);
            call(WAIT4, [self.0]);
        }
    }
}

pub fn fork() -> Option<Forked> {
    // SAFETY: the process has one thread, and the child gets a copy of its memory.
    let pid = unsafe { call(CLONE, [SIGCHLD]) }?;
    Some(if pid == 0 { Forked::Child } else { Forked::Parent(Child(pid)) })
}

/// Replaces the process's program. It returns only if that fails.
pub fn execute(path: &CStr, arguments: &[&CStr], variables: &[&CStr]) {
    let pointers = |strings: &[&CStr]| -> Vec<*const c_char> {
        strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
    };
    let arguments = pointers(arguments);
    let variables = pointers(variables);
    // SAFETY: both lists are of strings, and end with a null pointer.
    unsafe { call(EXECVE, [path.as_ptr() as usize, arguments.as_ptr() as usize, variables.as_ptr() as usize]) };
}

pub fn exit(status: usize) -> ! {
    loop {
        // SAFETY: the call takes no address.
        unsafe { call(EXIT_GROUP, [status]) };
    }
}

/// Returns new memory that starts at a page, or a null pointer.
#[cfg(shared_library)]
pub fn map_memory(bytes: usize) -> *mut u8 {
    const READ_AND_WRITE: usize = 0x3;
    const PRIVATE_AND_ANONYMOUS: usize = 0x22;
    // SAFETY: the kernel picks an address that is not in use.
    let address = unsafe { call(MMAP, [0, bytes, READ_AND_WRITE, PRIVATE_AND_ANONYMOUS, usize::MAX]) };
    address.unwrap_or(0) as *mut u8
}
