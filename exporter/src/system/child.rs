//! Runs another program, within a time limit.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use gpuledger_model::text::printable;
use nix::sys::memfd::{MFdFlags, memfd_create};

const MOST_BYTES: u64 = 1 << 20;
const LONGEST_NAP: Duration = Duration::from_millis(20);
/// A program that is stuck in the kernel outlasts even SIGKILL.
const TIME_TO_DIE: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum ChildError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("no answer in {}", humantime::format_duration(*.0))]
    Silent(Duration),
}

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
    /// The last thing that it said, or else how it ended.
    pub fn last_words(&self) -> String {
        let last = self.stdout.lines().chain(self.stderr.lines()).rfind(|line| !line.trim().is_empty());
        last.map_or_else(
            || self.status.to_string(),
            |line| printable(&String::from_iter(line.trim().chars().take(200))),
        )
    }
}

fn wait(child: &mut Child, limit: Duration) -> io::Result<Option<ExitStatus>> {
    let began = Instant::now();
    loop {
        let status = child.try_wait()?;
        if status.is_some() || began.elapsed() >= limit {
            return Ok(status);
        }
        std::thread::sleep((began.elapsed() / 4).clamp(Duration::from_millis(1), LONGEST_NAP));
    }
}

/// Only the program itself is killed at the limit, and it has a process group of its own: what it has started may
/// be an MPS client, which no signal must reach.
pub fn status(command: &mut Command, input: &str, limit: Duration) -> Result<ExitStatus, ChildError> {
    let mut child = command.stdin(Stdio::piped()).process_group(0).spawn()?;
    // A line fits any pipe, and a program need not read it.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
    if let Some(status) = wait(&mut child, limit)? {
        return Ok(status);
    }
    child.kill().and_then(|()| wait(&mut child, TIME_TO_DIE))?;
    Err(ChildError::Silent(limit))
}

/// What it writes goes to files in memory. A pipe would stay open for as long as any process that it has started.
pub fn output(command: &mut Command, input: &str, limit: Duration) -> Result<Output, ChildError> {
    let file = || memfd_create(c"output", MFdFlags::MFD_CLOEXEC).map(File::from).map_err(io::Error::from);
    let (stdout, stderr) = (file()?, file()?);
    let status = status(command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?), input, limit)?;
    let text = |file: File| {
        let mut bytes = vec![0; file.metadata()?.len().min(MOST_BYTES) as usize];
        file.read_exact_at(&mut bytes, 0).map(|()| String::from_utf8_lossy(&bytes).into_owned())
    };
    Ok(Output { status, stdout: text(stdout)?, stderr: text(stderr)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, limit_ms: u64) -> Result<Output, ChildError> {
        output(Command::new("/bin/sh").args(["-c", script]), "asked\n", Duration::from_millis(limit_ms))
    }

    #[test]
    fn a_program_is_heard_out_and_one_that_hangs_is_given_up() {
        let said = shell("read line; echo \"$line\"; echo why >&2; exit 3", 60_000).unwrap();
        assert_eq!((said.status.code(), &*said.stdout, &*said.last_words()), (Some(3), "asked\n", "why"));
        assert_eq!(shell("exec sleep 600", 30).err().unwrap().to_string(), "no answer in 30ms");
    }
}
