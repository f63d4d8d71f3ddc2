//! The files of /proc that say who a process is. A process may exit at any time, so each may be absent.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;

use nix::errno::Errno;
use procfs_core::FromRead;

pub struct Proc {
    root: PathBuf,
}

pub(super) struct Stat {
    pub start_ticks: u64,
    /// The first 15 bytes of the program's name.
    name: String,
}

impl Proc {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    /// Changes at each boot.
    pub fn boot_id(&self) -> Option<String> {
        fs::read_to_string(self.root.join("sys/kernel/random/boot_id")).ok().map(|id| id.trim().to_owned())
    }

    fn path(&self, pid: u32, file: &str) -> PathBuf {
        self.root.join(format!("{pid}/{file}"))
    }

    /// `Ok(None)` means that the process is gone. Any other failure says nothing about it.
    pub(super) fn stat(&self, pid: u32) -> io::Result<Option<Stat>> {
        let bytes = match fs::read(self.path(pid, "stat")) {
            Err(error) if error.kind() == ErrorKind::NotFound || error.raw_os_error() == Some(Errno::ESRCH as i32) => {
                return Ok(None);
            }
            bytes => bytes?,
        };
        let stat = procfs_core::process::Stat::from_read(&bytes[..]).map_err(|_| ErrorKind::InvalidData)?;
        Ok(Some(Stat { start_ticks: stat.starttime, name: stat.comm }))
    }

    /// The real user id, which a setuid program does not change.
    pub(super) fn uid(&self, pid: u32) -> Option<u32> {
        let status = fs::read(self.path(pid, "status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| line.strip_prefix("Uid:"))?.split_whitespace().next()?.parse().ok()
    }

    pub(super) fn cgroup(&self, pid: u32) -> Option<String> {
        match fs::read(self.path(pid, "cgroup")) {
            Ok(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
            // A kernel without cgroups.
            Err(error) if error.kind() == ErrorKind::NotFound && self.path(pid, "stat").exists() => Some(String::new()),
            Err(_) => None,
        }
    }

    /// Whether the program, or the first word of its command line, is called `name`.
    pub(super) fn is_named(&self, pid: u32, stat: &Stat, name: &str) -> bool {
        if stat.name.as_bytes() == &name.as_bytes()[..name.len().min(15)] {
            return true;
        }
        let mut command = Vec::new();
        let read = File::open(self.path(pid, "cmdline")).and_then(|file| file.take(4_096).read_to_end(&mut command));
        let program = command.split(|&byte| byte == 0).next().and_then(|path| path.rsplit(|&byte| byte == b'/').next());
        read.is_ok() && program == Some(name.as_bytes())
    }
}
