//! One call of `nvidia-cuda-mps-control`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use gpuledger_model::config::Mps;
use gpuledger_model::text::printable;

use super::{Fault, PIPE_VARIABLE};
use crate::system::child::{self, ChildError};

/// Where GKE and the GPU Operator have the tool, off the path.
const OTHER_PLACES: [&str; 2] = ["usr/local/nvidia/bin", "run/nvidia/driver/usr/bin"];
/// A socket's path has at most 107 bytes, and the tool adds to this.
const LONGEST_PIPE: usize = 96;
/// Its exit status then is 0 in some versions.
const NO_DAEMON: &str = "Cannot find MPS control daemon";

#[derive(Clone, Debug)]
pub(super) struct Tool {
    pub settings: Mps,
    pub pipe: PathBuf,
}

pub(super) struct Reply {
    command: String,
    pub text: String,
}

impl Reply {
    /// Anything that `parse` does not take is a refusal, whatever the exit status was.
    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, Fault> {
        parse(self.text.trim()).ok_or_else(|| {
            let reply = printable(&String::from_iter(self.text.trim().chars().take(200)));
            Fault::Refused {
                command: self.command.clone(),
                reply: if reply.is_empty() { "nothing".into() } else { reply },
            }
        })
    }
}

impl Tool {
    /// v2 takes its command on standard input.
    pub fn tell(&self, line: &str, limit: Duration) -> Result<Reply, Fault> {
        self.call(line.to_owned(), &[], &format!("{line}\n"), limit)
    }

    /// v3 takes it as arguments.
    pub fn run(&self, words: &[&str], limit: Duration) -> Result<Reply, Fault> {
        self.call(words.join(" "), words, "", limit)
    }

    fn command(&self, program: &Path) -> Command {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let mut command =
            Command::new(if program.components().count() > 1 { absolute(program) } else { program.into() });
        match self.pipe.as_os_str().len() > LONGEST_PIPE && self.pipe.is_dir() {
            true => command.current_dir(&self.pipe).env(PIPE_VARIABLE, "/proc/self/cwd"),
            false => command.env(PIPE_VARIABLE, &self.pipe),
        };
        command
    }

    fn call(&self, command: String, words: &[&str], input: &str, limit: Duration) -> Result<Reply, Fault> {
        let Mps { command: program, host_root, .. } = &self.settings;
        let others =
            OTHER_PLACES.iter().filter(|_| !host_root.as_os_str().is_empty() && program.components().count() == 1);
        let programs = std::iter::once(program.clone()).chain(others.map(|place| host_root.join(place).join(program)));
        let mut results = programs.map(|program| child::output(self.command(&program).args(words), input, limit));
        match results.find(|result| !result.as_ref().is_err_and(ChildError::is_not_installed)) {
            None => Err(Fault::Tool(format!("{} is not installed; set mps.command", program.display()))),
            Some(Err(ChildError::Io(cause))) => Err(Fault::Tool(format!("{}: {cause}", program.display()))),
            Some(Err(ChildError::Silent(limit))) => {
                Err(Fault::Silent { command, limit: humantime::format_duration(limit).to_string() })
            }
            Some(Ok(said)) if said.stdout.starts_with(NO_DAEMON) || said.stderr.contains(NO_DAEMON) => {
                Err(Fault::Absent)
            }
            Some(Ok(said)) if !said.status.success() => Err(Fault::Refused { command, reply: said.last_words() }),
            Some(Ok(said)) => Ok(Reply { command, text: said.stdout }),
        }
    }
}
