//! Asks glibc's loader what it would load, as `ldd` does.
//!
//! The loader maps the libraries in a short-lived child and lists them. No code of the command or of the driver runs.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use nix::unistd::{AccessFlags, access};

use super::PATH_VARIABLE;
use crate::system::child::{self, ChildError, Output};

/// Libraries may be on a slow network file system.
const TIMEOUT: Duration = Duration::from_secs(20);
const PRELOAD_VARIABLE: &str = "LD_PRELOAD";
/// The kernel reads only this much of a script's first line.
const MAX_FIRST_LINE_BYTES: u64 = 256;

/// The loader, and the program for which it is asked.
pub(super) struct Loader {
    path: PathBuf,
    program: PathBuf,
}

fn trace(command: &mut Command) -> Result<Output, ChildError> {
    child::output(command.env("LD_TRACE_LOADED_OBJECTS", "1").env_remove("LD_DEBUG"), "", TIMEOUT)
}

/// Returns the files in the loader's list, whose lines are `NAME => PATH (ADDRESS)` or `PATH (ADDRESS)`.
fn loaded_files(output: &Output) -> impl Iterator<Item = &Path> {
    output.stdout.lines().filter_map(|line| {
        let (library, _address) = line.strip_prefix('\t')?.rsplit_once(" (0x")?;
        Some(Path::new(library.split_once(" => ").map_or(library, |(_name, path)| path)))
    })
}

/// Finds a command as `execvp` does.
fn find_executable(command: &OsStr) -> Option<PathBuf> {
    if command.as_bytes().contains(&b'/') {
        return Some(command.into());
    }
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let mut candidates = std::env::split_paths(&folders).map(|folder| folder.join(command));
    candidates.find(|file| file.is_file() && access(file, AccessFlags::X_OK).is_ok())
}

/// Returns the program that runs a script, also where its first line has `env` find that.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(MAX_FIRST_LINE_BYTES).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let is_program = |word: &&[u8]| !word.ends_with(b"/env") && !word.starts_with(b"-") && !word.contains(&b'=');
    find_executable(OsStr::from_bytes(words.find(is_program)?))
}

impl Loader {
    /// A command that the loader does not load, such as a static one, is taken to search as this program does.
    pub fn new(command: Option<&OsStr>) -> Result<Loader, ChildError> {
        let this_program = std::env::current_exe()?;
        let output = trace(Command::new(&this_program).arg("--version"))?;
        let is_loader = |file: &&Path| file.file_name().is_some_and(|name| name.as_bytes().starts_with(b"ld-linux"));
        let path = loaded_files(&output).find(is_loader).ok_or_else(|| io::Error::other("it is not glibc's"))?;

        let executable = command.and_then(find_executable).filter(|file| file.is_file());
        // `$ORIGIN` is the folder of the file itself, and not that of a link to it.
        let program = executable.and_then(|file| fs::canonicalize(interpreter(&file).unwrap_or(file)).ok());
        let program = match program {
            Some(file)
                if child::output(Command::new(path).arg("--verify").arg(&file), "", TIMEOUT)?.status.success() =>
            {
                file
            }
            _ => this_program,
        };
        Ok(Loader { path: path.to_owned(), program })
    }

    /// Returns the library of this name that the program is linked with, or else the one that it would get by `dlopen`.
    pub fn find(&self, name: &str, library_path: &OsStr) -> Result<Option<PathBuf>, ChildError> {
        let preloaded = std::env::var_os(PRELOAD_VARIABLE).unwrap_or_default();
        // The loader searches for a preloaded name just as for one that the program opens.
        let with_name = OsString::from_iter([&preloaded, OsStr::new(":"), OsStr::new(name)]);
        for preload in [preloaded, with_name] {
            let mut command = Command::new(&self.path);
            command.arg(&self.program).env(PATH_VARIABLE, library_path).env(PRELOAD_VARIABLE, preload);
            if let Some(file) = loaded_files(&trace(&mut command)?).find(|file| file.ends_with(name)) {
                return Ok(Some(std::path::absolute(file)?));
            }
        }
        Ok(None)
    }

    /// Loads and binds a library with all that it depends on, and returns what the loader finds wrong, if anything.
    pub fn complaint(&self, library: &Path, library_path: &OsStr) -> Result<Option<String>, ChildError> {
        let mut command = Command::new(&self.path);
        command.arg(library).env(PATH_VARIABLE, library_path).env_remove(PRELOAD_VARIABLE);
        let output = trace(command.env("LD_BIND_NOW", "1").env("LD_WARN", "1"))?;
        if !output.status.success() {
            return Ok(Some(output.last_line()));
        }
        // A driver may leave symbols undefined that it never uses, and the shim may not.
        let of_library = format!("({})", library.display());
        let mut lines = output.stdout.lines().chain(output.stderr.lines());
        let complaint = lines.find(|line| line.contains(" not found") || line.ends_with(&of_library));
        Ok(complaint.map(|line| line.trim().replace('\t', " ")))
    }
}
