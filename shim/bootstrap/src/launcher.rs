//! Asks the launcher for the variables that load the shim. It runs as a child, so the program survives its failure.

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::ffi::CStr;

use crate::environment::Environment;
use crate::system::{self, Forked, Timeout};

/// The launcher's path under this library's folder.
const LAUNCHER: &[u8] = b"/bin/gpuledger-exporter";
const TIMEOUT_S: i64 = 5;

/// Returns what the launcher has printed, unless it cannot be started or takes too long.
pub fn ask(environment: &Environment) -> Option<Vec<u8>> {
    let launcher = CString::new([environment.folder, LAUNCHER].concat()).ok()?;
    let folder = CString::new(environment.folder).ok()?;
    let arguments = [&launcher, c"shim-bootstrap", c"variables", c"--state-dir", &folder];
    let mut variables = environment.variables();
    variables.retain(|variable| !loads_libraries(variable));

    let (reader, writer) = system::pipe()?;
    let Forked::Parent(child) = system::fork()? else {
        writer.become_only_output();
        system::execute(&launcher, &arguments, &variables);
        system::exit(127);
    };
    drop(writer);
    let answer = reader.read_to_end(Timeout::from_seconds(TIMEOUT_S));
    child.end();
    answer
}

/// The image's libraries are built for the image's C library, and the launcher has its own.
fn loads_libraries(variable: &CStr) -> bool {
    variable.to_bytes().starts_with(b"LD_PRELOAD=") || variable.to_bytes().starts_with(b"LD_AUDIT=")
}
