//! Follows a process to its workload, as far as /proc and the container engines' files show it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use gpuledger_model::usage::record::Owner;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};
use gpuledger_node::input::placement::{Placement, describe};
use gpuledger_node::input::reading::{Process, ProcessId};
use gpuledger_service::config::LiveConfig;

use super::proc::{self, Proc};
use super::{cgroup, container};

/// A process can change its user or cgroup, mostly soon after it starts. So each is looked up again
/// at doubling intervals, up to this one.
const LONGEST_RECHECK_MS: i64 = 30_000;
/// Asking for a name can cost a directory server's answer, and a running process's user is hardly ever renamed.
const NAME_LASTS_MS: i64 = 600_000;

struct Known {
    process: Process,
    first_seen_ms: i64,
    recheck_ms: i64,
    named_ms: i64,
    last_seen_ms: i64,
    gone: bool,
    /// From just before its start time was last read.
    stamp: Option<proc::Stamp>,
}

/// Remembers the processes of one device from one reading to the next.
pub struct Resolver {
    proc: Proc,
    config: Arc<LiveConfig>,
    known: HashMap<u32, Known>,
}

impl Resolver {
    pub fn new(proc_root: PathBuf, config: Arc<LiveConfig>) -> Self {
        Self { proc: Proc::new(proc_root), config, known: HashMap::new() }
    }

    /// The process with all that /proc says of it, and as yet nothing of what the driver says, and no tenant.
    pub fn identify(&mut self, pid: u32, now_ms: i64) -> Process {
        let stamp = self.proc.stamp(pid);
        let is_unchanged = |known: &&mut Known| stamp.is_some() && known.stamp == stamp && now_ms < known.recheck_ms;
        if let Some(known) = self.known.get_mut(&pid).filter(is_unchanged) {
            known.last_seen_ms = now_ms;
            return known.process.clone();
        }
        let stat = self.proc.stat(pid);
        if stat.is_err()
            && let Some(known) = self.known.get_mut(&pid)
        {
            known.last_seen_ms = now_ms;
            return known.process.clone();
        }
        let stat = stat.ok().flatten();
        let id = ProcessId { start_ticks: stat.as_ref().map(|stat| stat.start_ticks), pid };
        // A process that exits between the driver's list and this look keeps its owner for that reading.
        let known = self.known.remove(&pid).filter(|known| known.process.id == id || (stat.is_none() && !known.gone));
        let due = known.as_ref().is_none_or(|known| now_ms >= known.recheck_ms);
        let name_due = known.as_ref().is_none_or(|known| now_ms - known.named_ms >= NAME_LASTS_MS);
        let workload = known.as_ref().map(|known| &known.process.owner.workload);
        let fresh = stat.as_ref().filter(|_| due).and_then(|stat| self.look_up(id, stat, workload, name_due));

        let mut known = known.unwrap_or_else(|| {
            let owner = Arc::new(Owner::unknown());
            let process = Process::new(id, owner);
            Known {
                process,
                first_seen_ms: now_ms,
                recheck_ms: now_ms,
                named_ms: now_ms,
                last_seen_ms: now_ms,
                gone: false,
                stamp,
            }
        });
        if let Some(process) = fresh {
            known.process = process;
            known.named_ms = if name_due { now_ms } else { known.named_ms };
            known.recheck_ms = now_ms + (now_ms - known.first_seen_ms).min(LONGEST_RECHECK_MS);
        }
        (known.last_seen_ms, known.gone, known.stamp) = (now_ms, stat.is_none(), stamp);
        self.known.entry(pid).or_insert(known).process.clone()
    }

    /// The id of the process that this process or thread belongs to.
    pub fn thread_group(&self, id: u32) -> Option<u32> {
        self.proc.thread_group(id)
    }

    /// The processes that have begun to use CUDA and can reach `/dev/nvidiaMINOR`, if all of them can be found.
    pub fn cuda_processes(&self, minor: u32) -> Option<Vec<u32>> {
        self.proc.holders_of(&[format!("/dev/nvidia{minor}").into(), "/dev/nvidia-uvm".into()])
    }

    pub fn cgroup_file(&self, pid: u32) -> Option<String> {
        self.proc.cgroup(pid)
    }

    /// Forgets the processes that have not been asked about since then.
    pub fn forget_before(&mut self, uptime_ms: i64) {
        self.known.retain(|_, known| known.last_seen_ms >= uptime_ms);
    }

    fn look_up(&self, id: ProcessId, stat: &proc::Stat, known: Option<&Workload>, name_due: bool) -> Option<Process> {
        let cgroup_file = self.proc.cgroup(id.pid)?;
        let placement = cgroup::locate(&cgroup_file);
        let named_mps_server = self.proc.is_named(id.pid, stat, "nvidia-cuda-mps-server");
        let found =
            |workload| Process { named_mps_server, ..Process::new(id, Arc::new(Owner { workload, tenant: None })) };
        let uid = match placement {
            // Its user has no part in it, and asking for a name can take a directory's time.
            Placement::Pod { .. } => return Some(found(describe(&placement, 0, ""))),
            // Its processes may run under any of that user's subordinate ids.
            Placement::RootlessContainer { uid: Some(uid), .. } => uid,
            _ => self.proc.uid(id.pid)?,
        };
        let same_user = known.filter(|known| !name_due && known.get(Attribute::Uid) == Some(&uid.to_string()));
        // Without a login name the number serves, but a directory that is down must not rename a known user.
        let user = match same_user.and_then(|known| known.get(Attribute::User)) {
            Some(name) => name.to_owned(),
            None => match nix::unistd::User::from_uid(uid.into()) {
                Ok(Some(user)) => user.name,
                Err(_) if known.is_some() => return None,
                _ => uid.to_string(),
            },
        };
        let mut workload = cgroup::add_path(describe(&placement, uid, &user), &cgroup_file);
        if workload.kind == WorkloadKind::Container {
            // An engine removes its files before the last of a container's processes has left the GPU.
            let earlier = || known.filter(|known| known.is(&workload)).cloned();
            workload = container::describe(&workload, &self.config.get().config).or_else(earlier).unwrap_or(workload);
        }
        Some(found(workload))
    }
}
