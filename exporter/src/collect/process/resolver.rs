//! Follows a process to its workload, as far as /proc and the container engines' files show it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use gpuledger_model::usage::record::Owner;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};
use gpuledger_node::input::placement::{Placement, describe};
use gpuledger_node::input::reading::{Process, ProcessId};
use gpuledger_service::config::LiveConfig;

use super::proc::{InodeStamp, Proc, Stat};
use super::{cgroup, container};

/// A process can change its user or cgroup, mostly soon after it starts. So each process is looked up again at doubling
/// intervals, up to this one.
const MAX_RECHECK_INTERVAL_MS: i64 = 30_000;
/// Looking up a user's name can mean waiting for a directory server, and a running process's user is hardly ever
/// renamed.
const USER_NAME_INTERVAL_MS: i64 = 600_000;

/// A process that the resolver has been asked about. All times are uptimes.
struct CachedProcess {
    process: Process,
    first_seen_ms: i64,
    recheck_at_ms: i64,
    user_name_read_at_ms: i64,
    last_seen_ms: i64,
    /// /proc did not show the process at the last call.
    gone: bool,
    /// This was taken just before the process's start time was last read.
    stamp: Option<InodeStamp>,
}

impl CachedProcess {
    /// Starts with no owner, and with a look-up due.
    fn new(id: ProcessId, now_ms: i64) -> Self {
        Self {
            process: Process::new(id, Arc::new(Owner::unknown())),
            first_seen_ms: now_ms,
            recheck_at_ms: now_ms,
            user_name_read_at_ms: now_ms,
            last_seen_ms: now_ms,
            gone: false,
            stamp: None,
        }
    }
}

/// Finds the workloads of one device's processes, and remembers them from one reading to the next.
pub struct Resolver {
    proc: Proc,
    config: Arc<LiveConfig>,
    cache: HashMap<u32, CachedProcess>,
}

impl Resolver {
    pub fn new(proc_root: PathBuf, config: Arc<LiveConfig>) -> Self {
        Self { proc: Proc::new(proc_root), config, cache: HashMap::new() }
    }

    /// Returns the process with all that /proc says of it. The driver's figures and the tenant are added later.
    pub fn identify(&mut self, pid: u32, now_ms: i64) -> Process {
        let stamp = self.proc.stamp(pid);
        if let Some(cached) = self.cache.get_mut(&pid)
            && stamp.is_some()
            && cached.stamp == stamp
            && now_ms < cached.recheck_at_ms
        {
            cached.last_seen_ms = now_ms;
            return cached.process.clone();
        }

        // An error does not mean that the process is gone, so it keeps its owner.
        let stat = self.proc.stat(pid);
        if stat.is_err()
            && let Some(cached) = self.cache.get_mut(&pid)
        {
            cached.last_seen_ms = now_ms;
            return cached.process.clone();
        }

        let mut cached = self.refresh(pid, stat.ok().flatten().as_ref(), now_ms);
        cached.stamp = stamp;
        self.cache.entry(pid).or_insert(cached).process.clone()
    }

    /// Takes a process out of the cache and brings it up to date. `stat` is `None` if /proc does not show the process.
    fn refresh(&mut self, pid: u32, stat: Option<&Stat>, now_ms: i64) -> CachedProcess {
        let id = ProcessId { start_ticks: stat.map(|stat| stat.start_ticks), pid };
        // A process that exits between the driver's list and this call keeps its owner for that one reading.
        let earlier =
            self.cache.remove(&pid).filter(|cached| cached.process.id == id || (stat.is_none() && !cached.gone));
        let is_new = earlier.is_none();
        let mut cached = earlier.unwrap_or_else(|| CachedProcess::new(id, now_ms));

        let is_user_name_due = is_new || now_ms - cached.user_name_read_at_ms >= USER_NAME_INTERVAL_MS;
        let earlier_workload = if is_new { None } else { Some(&cached.process.owner.workload) };
        if let Some(stat) = stat
            && now_ms >= cached.recheck_at_ms
            && let Some(process) = self.look_up(id, stat, earlier_workload, is_user_name_due)
        {
            cached.process = process;
            cached.recheck_at_ms = now_ms + (now_ms - cached.first_seen_ms).min(MAX_RECHECK_INTERVAL_MS);
            if is_user_name_due {
                cached.user_name_read_at_ms = now_ms;
            }
        }
        cached.last_seen_ms = now_ms;
        cached.gone = stat.is_none();
        cached
    }

    /// Returns the id of the process that this process or thread belongs to.
    pub fn thread_group(&self, id: u32) -> Option<u32> {
        self.proc.thread_group(id)
    }

    /// Returns the processes that have begun to use CUDA and can reach `/dev/nvidiaMINOR`, if all of them can be found.
    pub fn cuda_processes(&self, minor: u32) -> Option<Vec<u32>> {
        self.proc.processes_with_open(&[format!("/dev/nvidia{minor}").into(), "/dev/nvidia-uvm".into()])
    }

    /// Returns the text of `/proc/PID/cgroup`.
    pub fn cgroup_file(&self, pid: u32) -> Option<String> {
        self.proc.cgroup(pid)
    }

    /// Forgets the processes that have not been asked about since `uptime_ms`.
    pub fn forget_before(&mut self, uptime_ms: i64) {
        self.cache.retain(|_, cached| cached.last_seen_ms >= uptime_ms);
    }

    /// Reads the process's workload afresh. Returns `None` if that fails, and the `earlier` workload then stays.
    fn look_up(
        &self,
        id: ProcessId,
        stat: &Stat,
        earlier: Option<&Workload>,
        is_user_name_due: bool,
    ) -> Option<Process> {
        let cgroup_file = self.proc.cgroup(id.pid)?;
        let placement = cgroup::locate(&cgroup_file);
        let named_mps_server = self.proc.is_named(id.pid, stat, "nvidia-cuda-mps-server");
        let process_of =
            |workload| Process { named_mps_server, ..Process::new(id, Arc::new(Owner { workload, tenant: None })) };

        let uid = match placement {
            // A pod's user does not decide its workload, and looking up a name can mean waiting for a directory server.
            Placement::Pod { .. } => return Some(process_of(describe(&placement, 0, ""))),
            // A rootless container's processes may run under any of its user's subordinate ids.
            Placement::RootlessContainer { uid: Some(uid), .. } => uid,
            _ => self.proc.uid(id.pid)?,
        };
        let user = user_name(uid, earlier, is_user_name_due)?;

        let mut workload = cgroup::add_path(describe(&placement, uid, &user), &cgroup_file);
        if workload.kind == WorkloadKind::Container {
            // An engine removes its files before the last of a container's processes has left the GPU.
            let remembered = || earlier.filter(|earlier| earlier.is_same(&workload)).cloned();
            workload =
                container::describe(&workload, &self.config.get().config).or_else(remembered).unwrap_or(workload);
        }
        Some(process_of(workload))
    }
}

/// Returns the user's login name, or else the number. Returns `None` if the directory is down and the process has an
/// `earlier` workload, since an outage must not rename a known user.
fn user_name(uid: u32, earlier: Option<&Workload>, is_due: bool) -> Option<String> {
    if !is_due
        && let Some(earlier) = earlier
        && earlier.get(Attribute::Uid) == Some(&uid.to_string())
        && let Some(name) = earlier.get(Attribute::User)
    {
        return Some(name.to_owned());
    }
    match nix::unistd::User::from_uid(uid.into()) {
        Ok(Some(user)) => Some(user.name),
        Err(_) if earlier.is_some() => None,
        _ => Some(uid.to_string()),
    }
}
