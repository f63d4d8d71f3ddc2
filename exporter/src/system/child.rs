//! Runs another program with a timeout.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use gpuledger_model::text::printable;
use nix::sys::memfd::{MFdFlags, memfd_create};

const MAX_OUTPUT_BYTES: u64 = 1 << 20;
const MAX_QUOTED_CHARS: usize = 200;
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The wait after a kill is bounded, since a program that is stuck in the kernel survives even SIGKILL.
const KILL_TIMEOUT: Duration = Duration::from_millis(500);

/// Why a program gave no exit status.
#[derive(Debug, thiserror::Error)]
pub enum ChildError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("no answer in {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
}

/// How a program ended, and what it printed.
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl ChildError {
    pub fn is_not_installed(&self) -> bool {
        matches!(self, ChildError::Io(cause) if cause.kind() == io::ErrorKind::NotFound)
    }
}

impl Output {
    /// Returns the last line that the program printed, or else its exit status, for use in an error message.
    pub fn last_line(&self) -> String {
        match self.stdout.lines().chain(self.stderr.lines()).rfind(|line| !line.trim().is_empty()) {
            Some(line) => printable(&line.trim().chars().take(MAX_QUOTED_CHARS).collect::<String>()),
            None => self.status.to_string(),
        }
    }
}

fn wait(child: &mut Child, timeout: Duration) -> io::Result<Option<ExitStatus>> {
    let began = Instant::now();
    loop {
        let status = child.try_wait()?;
        if status.is_some() || began.elapsed() >= timeout {
            return Ok(status);
        }
        std::thread::sleep((began.elapsed() / 4).clamp(Duration::from_millis(1), MAX_POLL_INTERVAL));
    }
}

/// Runs the program with `input` on its standard input, and returns its exit status.
///
/// At the timeout only the program itself is killed, and it has a process group of its own. A process that it has
/// started may be an MPS client, which no signal must reach.
pub fn status(command: &mut Command, input: &str, timeout: Duration) -> Result<ExitStatus, ChildError> {
    let mut child = command.stdin(Stdio::piped()).process_group(0).spawn()?;
    // A line fits any pipe, and a program need not read it.
    if let Some(mut stdin) = child.stdin.take() {
        let _ = stdin.write_all(input.as_bytes());
    }
    if let Some(status) = wait(&mut child, timeout)? {
        return Ok(status);
    }
    child.kill().and_then(|()| wait(&mut child, KILL_TIMEOUT))?;
    Err(ChildError::TimedOut(timeout))
}

/// Runs the program like [`status`], and captures its output in files in memory. A pipe would stay open for as long as
/// any process that the program has started.
pub fn output(command: &mut Command, input: &str, timeout: Duration) -> Result<Output, ChildError> {
    let file = || memfd_create(c"output", MFdFlags::MFD_CLOEXEC).map(File::from).map_err(io::Error::from);
    let stdout = file()?;
    let stderr = file()?;
    let status = status(command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?), input, timeout)?;
    let text = |file: File| {
        let mut bytes = vec![0; file.metadata()?.len().min(MAX_OUTPUT_BYTES) as usize];
        file.read_exact_at(&mut bytes, 0).map(|()| String::from_utf8_lossy(&bytes).into_owned())
    };
    Ok(Output { status, stdout: text(stdout)?, stderr: text(stderr)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, timeout_ms: u64) -> Result<Output, ChildError> {
        output(Command::new("/bin/sh").args(["-c", script]), "asked\n", Duration::from_millis(timeout_ms))
    }

    #[test]
    fn output_is_captured_and_a_program_that_hangs_times_out() {
        let output = shell("read line; echo \"$line\"; echo why >&2; exit 3", 60_000).unwrap();
        assert_eq!((output.status.code(), &*output.stdout, &*output.last_line()), (Some(3), "asked\n", "why"));
        assert_eq!(shell("exec sleep 600", 30).err().unwrap().to_string(), "no answer in 30ms");
    }
}
