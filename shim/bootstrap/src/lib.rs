//! Loads the shim into a container whose command and environment cannot be seen beforehand, as on Kubernetes.
//!
//! The container gets one variable, `LD_AUDIT`, which names this library. glibc's loader runs it before any of the
//! program's own code or libraries. It asks the launcher beside it for the variables that load the shim above this
//! container's driver, and starts the same program again in the same process, with those and without `LD_AUDIT`.
//!
//! It must never stay as an auditor, even if it has no shim to offer. While `LD_AUDIT` is set, glibc does not reserve
//! the thread-local storage of the program's libraries, so one that needs much of it, such as jemalloc, fails to load.
//!
//! It makes its own system calls, since a C library that it found might not belong to the program's loader.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod environment;
mod launcher;
#[cfg(shared_library)]
mod runtime;
mod system;

use alloc::vec::Vec;
use core::ffi::{CStr, c_char, c_int, c_uint};

use self::environment::Environment;

/// The keys of the auxiliary vector for the loader's address, and for the path that the program was started by.
const AT_BASE: usize = 7;
const AT_EXECFN: usize = 31;

/// Tells the loader to unload this library. It is reached only if the program could not be started again.
#[unsafe(no_mangle)]
pub extern "C" fn la_version(_version: c_uint) -> c_uint {
    0
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *const *const c_char, *const *const c_char) = start;

/// # Safety
///
/// The lists must be those that the kernel left on the stack, which is what glibc passes to an auditor's constructor.
unsafe extern "C" fn start(_count: c_int, arguments: *const *const c_char, variables: *const *const c_char) {
    // SAFETY: both lists end with a null pointer, and their strings last as long as the process.
    let (arguments, variables_found) = unsafe { (strings(arguments), strings(variables)) };
    let Some(mut environment) = Environment::without_bootstrap(&variables_found) else { return };
    // SAFETY: the auxiliary vector follows the null pointer that ends the environment.
    let (loader, path) = unsafe {
        let vector = variables.add(variables_found.len() + 1).cast();
        (auxiliary_value(vector, AT_BASE), auxiliary_value(vector, AT_EXECFN))
    };
    // Someone has run the loader as a command, and it has taken its own arguments out of the list.
    let (Some(_), Some(path)) = (loader, path) else { return };
    // SAFETY: the kernel gives the address of a string on the stack.
    let path = unsafe { CStr::from_ptr(path as *const c_char) };

    if let Some(answer) = launcher::ask(&environment) {
        environment.set_all(&answer);
    }
    let variables = environment.variables();
    if let Some(original) = original_arguments(path, &arguments) {
        system::execute(path, original, &variables);
    }
    // The path leads nowhere if the program was started from a file descriptor. This loses only the process's name.
    system::execute(c"/proc/self/exe", &arguments, &variables);
}

/// Returns the arguments without a script's interpreter, which the kernel has put in front and will put there again.
fn original_arguments<'a>(path: &CStr, arguments: &'a [&'a CStr]) -> Option<&'a [&'a CStr]> {
    if system::first_bytes(path)? == *b"\x7fELF" {
        return Some(arguments);
    }
    let script = arguments.iter().skip(1).position(|argument| *argument == path)?;
    arguments.get(script + 1..)
}

/// # Safety
///
/// `list` must be a list of strings that are never freed, ended by a null pointer.
unsafe fn strings(list: *const *const c_char) -> Vec<&'static CStr> {
    // SAFETY: nothing is read beyond the null pointer.
    let pointers = (0..).map(|index| unsafe { *list.add(index) }).take_while(|pointer| !pointer.is_null());
    // SAFETY: each pointer is to a string.
    pointers.map(|pointer| unsafe { CStr::from_ptr(pointer) }).collect()
}

/// Returns the key's value, unless it is absent or zero.
///
/// # Safety
///
/// `vector` must be a list of keys and values, ended by the key zero.
unsafe fn auxiliary_value(vector: *const [usize; 2], wanted: usize) -> Option<usize> {
    // SAFETY: nothing is read beyond the key zero.
    let mut entries = (0..).map(|index| unsafe { *vector.add(index) }).take_while(|[key, _]| *key != 0);
    let [_, value] = entries.find(|[key, _]| *key == wanted)?;
    (value != 0).then_some(value)
}
