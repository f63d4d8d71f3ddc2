//! Compiles the C programs in `tests/workloads`, which use CUDA and know nothing of gpuledger.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use crate::run;

/// Builds the command that compiles one file of `tests/workloads`, so that a test can add flags to it.
pub fn c_compiler(name: &str, output: &Path) -> Command {
    let mut compiler = Command::new("cc");
    compiler.arg(format!("{}/workloads/{name}.c", env!("CARGO_MANIFEST_DIR")));
    compiler.args(["-Wall", "-Werror", "-Wno-unused-function", "-pthread", "-ldl", "-lm", "-o"]).arg(output);
    compiler
}

/// Builds a command from a line such as `trainer -k 5`. Each program is compiled once for all the tests of a suite.
pub fn workload(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(compile(words.next().unwrap()));
    command.args(words);
    command
}

fn compile(name: &str) -> PathBuf {
    static COMPILED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    let path = std::env::current_exe().unwrap().with_file_name(format!("workload-{name}"));
    let mut compiled = COMPILED.lock().unwrap();
    if compiled.insert(path.clone()) {
        // Another suite may be running the program at this moment.
        let unfinished = path.with_extension(std::process::id().to_string());
        run(&mut c_compiler(name, &unfinished)).succeeded();
        std::fs::rename(unfinished, &path).unwrap();
    }
    path
}
