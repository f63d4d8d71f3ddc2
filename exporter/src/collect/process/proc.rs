//! Reads the files of /proc that say who a process is. A process may exit at any time, so each file may be absent.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;

use gpuledger_node::input::reading::ProcessId;
use nix::errno::Errno;
use nix::fcntl::AtFlags;
use nix::sys::stat::fstatat;
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};

const MAX_ENVIRONMENT_BYTES: u64 = 1 << 20;
/// The kernel keeps only this much of a program's name.
const MAX_NAME_BYTES: usize = 15;

/// The environment variables with which a process started. They can hold secrets, so none is kept or shown.
pub(crate) struct Environment(Vec<u8>);

impl Environment {
    pub fn get(&self, name: &str) -> Option<String> {
        let mut variables = self.0.split(|&byte| byte == 0);
        let value = variables.find_map(|variable| variable.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(String::from_utf8_lossy(value).into_owned())
    }
}

/// A reader of /proc, or of a copy of it.
pub struct Proc {
    root: PathBuf,
    /// The open root folder, if it is the kernel's /proc and not a copy.
    kernel_root: Option<File>,
}

/// The fields of `/proc/PID/stat` that the exporter uses.
pub(in crate::collect) struct Stat {
    /// When the process started, in clock ticks since boot.
    pub start_ticks: u64,
    cpu_ticks: Option<u64>,
    is_zombie: bool,
    /// The program's name, cut to [`MAX_NAME_BYTES`].
    name: Vec<u8>,
}

/// A cheap proof that a process id still belongs to the same process.
///
/// The kernel makes a new inode for each process's files, and now and then for those of the same process. So an equal
/// stamp means the same process, and costs less than reading its start time.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::collect) struct InodeStamp {
    inode: u64,
    ctime_seconds: i64,
    ctime_nanos: i64,
}

impl Stat {
    /// A process chooses its name, with any spaces and brackets, so the other fields begin after the last bracket.
    fn parse(bytes: &[u8]) -> Option<Stat> {
        let open = bytes.iter().position(|&byte| byte == b'(')?;
        let close = bytes.iter().rposition(|&byte| byte == b')')?;
        let name = bytes.get(open + 1..close)?.to_vec();

        // As proc(5) counts them, the state is field 3, the CPU times are 14 and 15, and the start time is 22.
        let mut fields = str::from_utf8(&bytes[close + 1..]).ok()?.split_ascii_whitespace();
        let is_zombie = fields.next() == Some("Z");
        let mut number_after = |skipped_fields| fields.nth(skipped_fields)?.parse::<u64>().ok();
        let user_ticks = number_after(10);
        let system_ticks = number_after(0);
        let start_ticks = number_after(6)?;

        let cpu_ticks = user_ticks.zip(system_ticks).map(|(user, system)| user.saturating_add(system));
        Some(Stat { start_ticks, cpu_ticks, is_zombie, name })
    }
}

impl Proc {
    pub fn new(root: PathBuf) -> Self {
        let is_procfs = |folder: &File| fstatfs(folder).is_ok_and(|mount| mount.filesystem_type() == PROC_SUPER_MAGIC);
        let kernel_root = File::open(&root).ok().filter(is_procfs);
        Self { root, kernel_root }
    }

    /// Returns the kernel's random id, which changes at each boot.
    pub fn boot_id(&self) -> Option<String> {
        fs::read_to_string(self.root.join("sys/kernel/random/boot_id")).ok().map(|id| id.trim().to_owned())
    }

    /// Returns the path of one of a process's files.
    pub(crate) fn path(&self, pid: u32, file: &str) -> PathBuf {
        self.root.join(format!("{pid}/{file}"))
    }

    /// Returns `None` if the process is gone. A copy of /proc has no stamps either, which shows in its files having a
    /// size.
    pub(in crate::collect) fn stamp(&self, pid: u32) -> Option<InodeStamp> {
        // Each name in a path costs a look-up, and this runs for every process in every sample.
        let file = match &self.kernel_root {
            Some(root) => fstatat(root, pid.to_string().as_str(), AtFlags::empty()).ok()?,
            None => nix::sys::stat::stat(&self.path(pid, "stat")).ok().filter(|file| file.st_size == 0)?,
        };
        Some(InodeStamp { inode: file.st_ino, ctime_seconds: file.st_ctime, ctime_nanos: file.st_ctime_nsec })
    }

    /// Reads `/proc/PID/stat`. `Ok(None)` means that the process is gone, and an error says nothing about that.
    pub(in crate::collect) fn stat(&self, pid: u32) -> io::Result<Option<Stat>> {
        // The kernel gives the whole file in one read.
        let mut bytes = [0; 1_024];
        match File::open(self.path(pid, "stat")).and_then(|mut file| file.read(&mut bytes)) {
            Err(error) if error.kind() == ErrorKind::NotFound || error.raw_os_error() == Some(Errno::ESRCH as i32) => {
                Ok(None)
            }
            length => Stat::parse(&bytes[..length?]).map(Some).ok_or(ErrorKind::InvalidData.into()),
        }
    }

    /// Returns the CPU time that the process has used, or `None` once its id belongs to another process.
    pub(crate) fn cpu_ticks(&self, process: ProcessId) -> Option<u64> {
        self.stat(process.pid).ok()?.filter(|stat| Some(stat.start_ticks) == process.start_ticks)?.cpu_ticks
    }

    /// Returns the real user id, which a setuid program does not change.
    pub(crate) fn uid(&self, pid: u32) -> Option<u32> {
        self.status_numbers(pid, "Uid:")?.first().copied()
    }

    /// Returns the process that a thread belongs to. /proc does not list a thread, but has its files all the same.
    pub(in crate::collect) fn thread_group(&self, id: u32) -> Option<u32> {
        self.status_numbers(id, "Tgid:")?.first().copied()
    }

    /// Returns the processes that have all of `files` open, or `None` if the exporter may not see some process's files.
    pub(in crate::collect) fn processes_with_open(&self, files: &[PathBuf]) -> Option<Vec<u32>> {
        let entries = fs::read_dir(&self.root).ok()?.filter_map(Result::ok);
        let mut pids = Vec::new();
        for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
            match self.open_files(pid) {
                Ok(open) if files.iter().all(|file| open.contains(file)) => pids.push(pid),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => return None,
                _ => {}
            }
        }
        Some(pids)
    }

    fn open_files(&self, pid: u32) -> io::Result<Vec<PathBuf>> {
        let targets = fs::read_dir(self.path(pid, "fd"))?.map(|descriptor| fs::read_link(descriptor?.path()));
        // A descriptor can be closed at any time.
        targets.filter(|target| !matches!(target, Err(error) if error.kind() == ErrorKind::NotFound)).collect()
    }

    /// Returns the numbers on the line of `/proc/PID/status` that begins with `key`.
    fn status_numbers(&self, pid: u32, key: &str) -> Option<Vec<u32>> {
        let status = fs::read(self.path(pid, "status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let numbers = status.lines().find_map(|line| line.strip_prefix(key))?;
        numbers.split_whitespace().map(|number| number.parse().ok()).collect()
    }

    /// Returns the process's id in each PID namespace, from the host's to the innermost.
    pub(crate) fn nested_pids(&self, pid: u32) -> Vec<u32> {
        self.status_numbers(pid, "NSpid:").filter(|pids| pids.first() == Some(&pid)).unwrap_or_else(|| vec![pid])
    }

    /// Returns the id and start time of the process that has this pid now.
    pub(crate) fn process(&self, pid: u32) -> Option<ProcessId> {
        Some(ProcessId { start_ticks: Some(self.stat(pid).ok()??.start_ticks), pid })
    }

    /// Returns a name of the process's PID namespace, which is equal for all processes in it.
    pub(crate) fn pid_namespace(&self, pid: u32) -> Option<PathBuf> {
        fs::read_link(self.path(pid, "ns/pid")).ok()
    }

    /// Whether any process that is not a zombie has this id. One whose files cannot be read is assumed to exist.
    pub(crate) fn exists(&self, pid: u32) -> bool {
        self.stat(pid).map_or(true, |stat| stat.is_some_and(|stat| !stat.is_zombie))
    }

    /// Whether this very process still runs. One whose files cannot be read is assumed to be alive.
    pub(crate) fn is_alive(&self, ProcessId { start_ticks, pid }: ProcessId) -> bool {
        let still_runs = |stat: Stat| !stat.is_zombie && start_ticks.is_none_or(|ticks| ticks == stat.start_ticks);
        self.stat(pid).map_or(true, |stat| stat.is_some_and(still_runs))
    }

    /// Returns `None` if the environment cannot be read, or if the process has written its title over it.
    pub(crate) fn environment(&self, pid: u32) -> Option<Environment> {
        let mut bytes = Vec::new();
        File::open(self.path(pid, "environ")).ok()?.take(MAX_ENVIRONMENT_BYTES).read_to_end(&mut bytes).ok()?;
        bytes.contains(&b'=').then_some(Environment(bytes))
    }

    /// Returns the text of `/proc/PID/cgroup`.
    pub(crate) fn cgroup(&self, pid: u32) -> Option<String> {
        match fs::read(self.path(pid, "cgroup")) {
            Ok(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
            // A kernel without cgroups has no such file.
            Err(error) if error.kind() == ErrorKind::NotFound && self.path(pid, "stat").exists() => Some(String::new()),
            Err(_) => None,
        }
    }

    /// Whether the program, or the first word of its command line, is called `name`.
    pub(in crate::collect) fn is_named(&self, pid: u32, stat: &Stat, name: &str) -> bool {
        if stat.name == name.as_bytes()[..name.len().min(MAX_NAME_BYTES)] {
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
        let proc = Proc::new("/proc".into());
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let parent_stamp = proc.stamp(std::process::id()).unwrap();
        let child_stamp = proc.stamp(child.id()).unwrap();
        child.wait().unwrap();
        assert!(proc.kernel_root.is_some());
        assert!(parent_stamp != child_stamp);
        assert!(proc.stamp(child.id()).is_none());
    }

    #[test]
    fn a_name_cannot_pass_for_the_fields_after_it() {
        let fields = (4..=52).map(|number| number.to_string()).collect::<Vec<_>>().join(" ");
        let stat = Stat::parse(&[b"77 (a) S 1 (\xff\n) R ", fields.as_bytes()].concat()).unwrap();
        assert_eq!((stat.start_ticks, stat.cpu_ticks, &stat.name[..]), (22, Some(14 + 15), &b"a) S 1 (\xff\n"[..]));
        assert!(Stat::parse(b"77 (a) R 4 5").is_none() && Stat::parse(b") (").is_none());
    }
}
