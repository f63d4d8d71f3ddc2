//! The files of /proc that say who a process is. A process may exit at any time, so each may be absent.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;

use gpuledger_node::input::reading::ProcessId;
use nix::errno::Errno;
use nix::fcntl::AtFlags;
use nix::sys::stat::fstatat;
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};

const LARGEST_ENVIRONMENT: u64 = 1 << 20;

/// A process's variables as it started. They can hold secrets, so none is kept or shown.
pub(crate) struct Environment(Vec<u8>);

impl Environment {
    pub fn get(&self, name: &str) -> Option<String> {
        let value =
            self.0.split(|&byte| byte == 0).find_map(|own| own.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        value.map(|own| String::from_utf8_lossy(own).into_owned())
    }
}

pub struct Proc {
    root: PathBuf,
    /// The root, if it is the kernel's own and not a copy.
    kernel: Option<File>,
}

pub(in crate::collect) struct Stat {
    pub start_ticks: u64,
    cpu_ticks: Option<u64>,
    is_zombie: bool,
    /// The first 15 bytes of the program's name.
    name: Vec<u8>,
}

/// The kernel makes a new inode for each process's files, and now and then for the same one's. So an equal stamp means
/// the same process, and costs less than reading its start time.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::collect) struct Stamp {
    inode: u64,
    made: (i64, i64),
}

impl Stat {
    /// A process chooses its name, with any spaces and brackets, so the fields begin at the last bracket.
    fn parse(bytes: &[u8]) -> Option<Stat> {
        let (open, close) =
            (bytes.iter().position(|&byte| byte == b'(')?, bytes.iter().rposition(|&byte| byte == b')')?);
        let mut fields = str::from_utf8(&bytes[close + 1..]).ok()?.split_ascii_whitespace();
        let is_zombie = fields.next() == Some("Z");
        let [user, system, start_ticks] = [10, 0, 6].map(|skipped| fields.nth(skipped)?.parse::<u64>().ok());
        let cpu_ticks = user.zip(system).map(|(user, system)| user.saturating_add(system));
        Some(Stat { start_ticks: start_ticks?, cpu_ticks, is_zombie, name: bytes.get(open + 1..close)?.to_vec() })
    }
}

impl Proc {
    pub fn new(root: PathBuf) -> Self {
        let kernel = File::open(&root)
            .ok()
            .filter(|own| fstatfs(own).is_ok_and(|own| own.filesystem_type() == PROC_SUPER_MAGIC));
        Self { root, kernel }
    }

    /// Changes at each boot.
    pub fn boot_id(&self) -> Option<String> {
        fs::read_to_string(self.root.join("sys/kernel/random/boot_id")).ok().map(|id| id.trim().to_owned())
    }

    pub(crate) fn path(&self, pid: u32, file: &str) -> PathBuf {
        self.root.join(format!("{pid}/{file}"))
    }

    /// `None` also for a file with a size, which is a copy and not the kernel's.
    pub(in crate::collect) fn stamp(&self, pid: u32) -> Option<Stamp> {
        // Each name in a path costs a look-up, and this runs for every process in every sample.
        let file = match &self.kernel {
            Some(root) => fstatat(root, pid.to_string().as_str(), AtFlags::empty()).ok()?,
            None => nix::sys::stat::stat(&self.path(pid, "stat")).ok().filter(|file| file.st_size == 0)?,
        };
        Some(Stamp { inode: file.st_ino, made: (file.st_ctime, file.st_ctime_nsec) })
    }

    /// `Ok(None)` means that the process is gone. Any other failure says nothing about it.
    pub(in crate::collect) fn stat(&self, pid: u32) -> io::Result<Option<Stat>> {
        // The kernel gives it whole, in one read.
        let mut bytes = [0; 1_024];
        match File::open(self.path(pid, "stat")).and_then(|mut file| file.read(&mut bytes)) {
            Err(error) if error.kind() == ErrorKind::NotFound || error.raw_os_error() == Some(Errno::ESRCH as i32) => {
                Ok(None)
            }
            length => Stat::parse(&bytes[..length?]).map(Some).ok_or(ErrorKind::InvalidData.into()),
        }
    }

    /// `None` once its id is another's.
    pub(crate) fn cpu_ticks(&self, process: ProcessId) -> Option<u64> {
        self.stat(process.pid).ok()?.filter(|stat| Some(stat.start_ticks) == process.start_ticks)?.cpu_ticks
    }

    /// The real user id, which a setuid program does not change.
    pub(crate) fn uid(&self, pid: u32) -> Option<u32> {
        self.status(pid, "Uid:")?.first().copied()
    }

    /// The process that a thread belongs to. /proc does not list a thread, but has its files all the same.
    pub(in crate::collect) fn thread_group(&self, id: u32) -> Option<u32> {
        self.status(id, "Tgid:")?.first().copied()
    }

    /// The processes that have all of `files` open. `None` if any process's files may not be looked at.
    pub(in crate::collect) fn holders_of(&self, files: &[PathBuf]) -> Option<Vec<u32>> {
        let entries = fs::read_dir(&self.root).ok()?.flatten();
        let mut holders = Vec::new();
        for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
            match self.open_files(pid) {
                Ok(open) if files.iter().all(|file| open.contains(file)) => holders.push(pid),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => return None,
                _ => {}
            }
        }
        Some(holders)
    }

    fn open_files(&self, pid: u32) -> io::Result<Vec<PathBuf>> {
        let targets = fs::read_dir(self.path(pid, "fd"))?.map(|descriptor| fs::read_link(descriptor?.path()));
        // A descriptor can be closed at any time.
        targets.filter(|target| !matches!(target, Err(error) if error.kind() == ErrorKind::NotFound)).collect()
    }

    fn status(&self, pid: u32, key: &str) -> Option<Vec<u32>> {
        let status = fs::read(self.path(pid, "status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().map(|own| own.parse().ok()).collect()
    }

    /// Its id in each PID namespace, from the host's to its own.
    pub(crate) fn nested_pids(&self, pid: u32) -> Vec<u32> {
        self.status(pid, "NSpid:").filter(|own| own.first() == Some(&pid)).unwrap_or_else(|| vec![pid])
    }

    pub(crate) fn process(&self, pid: u32) -> Option<ProcessId> {
        Some(ProcessId { start_ticks: Some(self.stat(pid).ok()??.start_ticks), pid })
    }

    pub(crate) fn pid_namespace(&self, pid: u32) -> Option<PathBuf> {
        fs::read_link(self.path(pid, "ns/pid")).ok()
    }

    /// A process that cannot be looked at counts as being there, like the next.
    pub(crate) fn exists(&self, pid: u32) -> bool {
        self.stat(pid).map_or(true, |stat| stat.is_some_and(|stat| !stat.is_zombie))
    }

    pub(crate) fn is_alive(&self, ProcessId { start_ticks, pid }: ProcessId) -> bool {
        let is_it = |stat: Stat| !stat.is_zombie && start_ticks.is_none_or(|own| own == stat.start_ticks);
        self.stat(pid).map_or(true, |stat| stat.is_some_and(is_it))
    }

    /// `None` where it cannot be read, or the process has written its title over it.
    pub(crate) fn environment(&self, pid: u32) -> Option<Environment> {
        let mut bytes = Vec::new();
        File::open(self.path(pid, "environ")).ok()?.take(LARGEST_ENVIRONMENT).read_to_end(&mut bytes).ok()?;
        bytes.contains(&b'=').then_some(Environment(bytes))
    }

    pub(crate) fn cgroup(&self, pid: u32) -> Option<String> {
        match fs::read(self.path(pid, "cgroup")) {
            Ok(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
            // A kernel without cgroups.
            Err(error) if error.kind() == ErrorKind::NotFound && self.path(pid, "stat").exists() => Some(String::new()),
            Err(_) => None,
        }
    }

    /// Whether the program, or the first word of its command line, is called `name`.
    pub(in crate::collect) fn is_named(&self, pid: u32, stat: &Stat, name: &str) -> bool {
        if stat.name == name.as_bytes()[..name.len().min(15)] {
            return true;
        }
        let mut command = Vec::new();
        let read = File::open(self.path(pid, "cmdline")).and_then(|file| file.take(4_096).read_to_end(&mut command));
        let program = command.split(|&byte| byte == 0).next().and_then(|path| path.rsplit(|&byte| byte == b'/').next());
        read.is_ok() && program == Some(name.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::{Proc, Stat};

    #[test]
    fn each_process_of_the_kernel_has_its_own_stamp_and_loses_it_when_it_ends() {
        let (proc, mut child) = (Proc::new("/proc".into()), Command::new("cat").stdin(Stdio::piped()).spawn().unwrap());
        let [own, childs] = [std::process::id(), child.id()].map(|pid| proc.stamp(pid).unwrap());
        child.wait().unwrap();
        assert!(proc.kernel.is_some() && own != childs && proc.stamp(child.id()).is_none());
    }

    #[test]
    fn a_name_cannot_pass_for_the_fields_after_it() {
        let fields = Vec::from_iter((4..=52).map(|number| number.to_string())).join(" ");
        let stat = Stat::parse(&[b"77 (a) S 1 (\xff\n) R ", fields.as_bytes()].concat()).unwrap();
        assert_eq!((stat.start_ticks, stat.cpu_ticks, &stat.name[..]), (22, Some(14 + 15), &b"a) S 1 (\xff\n"[..]));
        assert!(Stat::parse(b"77 (a) R 4 5").is_none() && Stat::parse(b") (").is_none());
    }
}
