//! Reads a workload's CPU and I/O figures from the kernel. They show whether it is working and whether it is starved.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Component, Path, PathBuf};

use gpuledger_node::input::host::HostUse;
use gpuledger_node::input::reading::ProcessId;

use crate::collect::context::Context;
use crate::collect::process::Proc;

/// Linux's unit for a process's CPU time, on every architecture that has an NVIDIA driver.
const TICKS_PER_SECOND: f64 = 100.0;

/// Reads those figures from /proc and from the cgroup tree, of version 1 or 2.
pub struct HostUseReader {
    proc: Proc,
    cgroups: PathBuf,
}

/// Returns the number that follows the word `key` in a file, after white space or `=`.
fn read_number(file: PathBuf, key: &str) -> Option<f64> {
    let text = fs::read_to_string(file).ok()?;
    let mut words = text.split(|c: char| c.is_ascii_whitespace() || c == '=').skip_while(|word| *word != key);
    words.nth(1)?.parse::<u64>().ok().map(|number| number as f64)
}

impl HostUseReader {
    pub fn new(context: &Context) -> HostUseReader {
        HostUseReader { proc: Proc::new(context.proc_root.clone()), cgroups: context.sys_root.join("fs/cgroup") }
    }

    /// Returns the cumulative figures of a process and its cgroup. All are unknown once the process has gone.
    pub fn read(&self, process: ProcessId, read_at_ms: i64) -> HostUse {
        let Some(ticks) = self.proc.cpu_ticks(process) else { return HostUse::default() };
        let mut usage = HostUse { read_at_ms, cpu: Some(ticks as f64 / TICKS_PER_SECOND), ..HostUse::default() };
        for line in self.proc.cgroup(process.pid).unwrap_or_default().lines() {
            let mut fields = line.splitn(3, ':').skip(1);
            let Some((controllers, path)) = fields.next().zip(fields.next()) else { continue };
            // The root's pressure is the whole machine's, and `..` leads out of the exporter's cgroup namespace.
            let path = Path::new(path.trim_start_matches('/'));
            if path.as_os_str().is_empty() || !path.components().all(|part| matches!(part, Component::Normal(_))) {
                continue;
            }
            if controllers.is_empty() {
                let waited = |file| Some(read_number(self.cgroups.join(path).join(file), "total")? / 1e6);
                usage.cpu_wait = waited("cpu.pressure").or(usage.cpu_wait);
                usage.io_wait = waited("io.pressure");
                let throttled = || Some(read_number(self.cgroups.join(path).join("cpu.stat"), "throttled_usec")? / 1e6);
                usage.cpu_wait = usage.cpu_wait.or_else(throttled);
            } else if controllers.split(',').any(|controller| controller == "cpu") {
                let file = self.cgroups.join(controllers).join(path).join("cpu.stat");
                usage.cpu_wait = usage.cpu_wait.or_else(|| Some(read_number(file, "throttled_time")? / 1e9));
            } else {
                continue;
            }
            usage.cgroup = usage.cgroup.or(Some(BuildHasherDefault::<DefaultHasher>::default().hash_one(path)));
        }
        usage
    }
}
