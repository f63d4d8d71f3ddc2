//! Runs `nvidia-cuda-mps-control` once for each command, and classifies what comes of it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use gpuledger_model::config::Mps;
use gpuledger_model::text::printable;

use super::{MpsError, PIPE_VARIABLE};
use crate::system::child::{self, ChildError};

/// GKE and the GPU Operator install the tool in these folders, which are not on the `PATH`.
const FALLBACK_FOLDERS: [&str; 2] = ["usr/local/nvidia/bin", "run/nvidia/driver/usr/bin"];
/// A socket's path has at most 107 bytes, and the tool appends a name to the pipe directory.
const MAX_PIPE_PATH_BYTES: usize = 96;
/// The tool prints this if there is no daemon. Some versions still exit with status 0.
const NO_DAEMON: &str = "Cannot find MPS control daemon";
/// An error quotes this much of a reply.
const MAX_QUOTED_CHARS: usize = 200;

/// NVIDIA's tool, pointed at one daemon.
#[derive(Clone, Debug)]
pub(super) struct Tool {
    pub settings: Mps,
    pub pipe: PathBuf,
}

/// What the tool printed for a command that it did not report as failed.
pub(super) struct Reply {
    command: String,
    pub text: String,
}

impl Reply {
    /// Parses the reply. Anything that `parse` does not accept is a refusal, whatever the exit status was.
    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, MpsError> {
        let text = self.text.trim();
        parse(text).ok_or_else(|| {
            let quoted = printable(&text.chars().take(MAX_QUOTED_CHARS).collect::<String>());
            let reply = if quoted.is_empty() { "nothing".into() } else { quoted };
            MpsError::Refused { command: self.command.clone(), reply }
        })
    }
}

impl Tool {
    /// Runs a v2 command, which goes to standard input.
    pub fn run_v2(&self, line: &str, timeout: Duration) -> Result<Reply, MpsError> {
        self.call(line.to_owned(), &[], &format!("{line}\n"), timeout)
    }

    /// Runs a v3 command, which is given as arguments.
    pub fn run_v3(&self, words: &[&str], timeout: Duration) -> Result<Reply, MpsError> {
        self.call(words.join(" "), words, "", timeout)
    }

    /// Returns the paths at which to try the tool, in order.
    fn programs(&self) -> Vec<PathBuf> {
        let Mps { command: program, host_root, .. } = &self.settings;
        let mut programs = vec![program.clone()];
        if !host_root.as_os_str().is_empty() && program.components().count() == 1 {
            programs.extend(FALLBACK_FOLDERS.map(|folder| host_root.join(folder).join(program)));
        }
        programs
    }

    fn command(&self, program: &Path) -> Command {
        // A relative path would break if the working directory is changed below.
        let mut command = match std::path::absolute(program) {
            Ok(absolute) if program.components().count() > 1 => Command::new(absolute),
            _ => Command::new(program),
        };
        if self.pipe.as_os_str().len() > MAX_PIPE_PATH_BYTES && self.pipe.is_dir() {
            command.current_dir(&self.pipe).env(PIPE_VARIABLE, "/proc/self/cwd");
        } else {
            command.env(PIPE_VARIABLE, &self.pipe);
        }
        command
    }

    /// `command` is the text by which errors name the call.
    fn call(&self, command: String, words: &[&str], input: &str, timeout: Duration) -> Result<Reply, MpsError> {
        let name = self.settings.command.display();
        for program in self.programs() {
            return match child::output(self.command(&program).args(words), input, timeout) {
                Err(error) if error.is_not_installed() => continue,
                Err(ChildError::Io(cause)) => Err(MpsError::Tool(format!("{name}: {cause}"))),
                Err(ChildError::TimedOut(timeout)) => {
                    Err(MpsError::TimedOut { command, timeout: humantime::format_duration(timeout).to_string() })
                }
                Ok(output) if output.stdout.starts_with(NO_DAEMON) || output.stderr.contains(NO_DAEMON) => {
                    Err(MpsError::NoDaemon)
                }
                Ok(output) if !output.status.success() => Err(MpsError::Refused { command, reply: output.last_line() }),
                Ok(output) => Ok(Reply { command, text: output.stdout }),
            };
        }
        Err(MpsError::Tool(format!("{name} is not installed; set mps.command")))
    }
}
