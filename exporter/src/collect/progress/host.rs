//! What the kernel says of a workload's CPU and I/O, which shows whether it is working and whether it is starved.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Component, Path, PathBuf};

use gpuledger_node::input::host::HostUse;
use gpuledger_node::input::reading::ProcessId;

use crate::collect::context::Context;
use crate::collect::process::Proc;

/// Linux's unit for a process's CPU time, on every architecture that has an NVIDIA driver.
const TICKS_A_SECOND: f64 = 100.0;

pub struct Host {
    proc: Proc,
    cgroups: PathBuf,
}

/// The number after `key`, which is the first on its line or joined to it by `=`.
fn figure(file: PathBuf, key: &str) -> Option<f64> {
    let text = fs::read_to_string(file).ok()?;
    let mut words = text.split(|c: char| c.is_ascii_whitespace() || c == '=').skip_while(|word| *word != key);
    words.nth(1)?.parse::<u64>().ok().map(|number| number as f64)
}

impl Host {
    pub fn new(context: &Context) -> Host {
        Host { proc: Proc::new(context.proc_root.clone()), cgroups: context.sys_root.join("fs/cgroup") }
    }

    pub fn read(&self, process: ProcessId, read_at_ms: i64) -> HostUse {
        let Some(ticks) = self.proc.cpu_ticks(process) else { return HostUse::default() };
        let mut all = HostUse { read_at_ms, cpu: Some(ticks as f64 / TICKS_A_SECOND), ..HostUse::default() };
        for line in self.proc.cgroup(process.pid).unwrap_or_default().lines() {
            let mut fields = line.splitn(3, ':').skip(1);
            let Some((controllers, path)) = fields.next().zip(fields.next()) else { continue };
            // The root's pressure is the whole machine's, and `..` leads out of the exporter's cgroup namespace.
            let path = Path::new(path.trim_start_matches('/'));
            if path.as_os_str().is_empty() || !path.components().all(|own| matches!(own, Component::Normal(_))) {
                continue;
            }
            if controllers.is_empty() {
                let waited = |file| Some(figure(self.cgroups.join(path).join(file), "total")? / 1e6);
                (all.cpu_wait, all.io_wait) = (waited("cpu.pressure").or(all.cpu_wait), waited("io.pressure"));
                let throttled = || Some(figure(self.cgroups.join(path).join("cpu.stat"), "throttled_usec")? / 1e6);
                all.cpu_wait = all.cpu_wait.or_else(throttled);
            } else if controllers.split(',').any(|own| own == "cpu") {
                let file = self.cgroups.join(controllers).join(path).join("cpu.stat");
                all.cpu_wait = all.cpu_wait.or_else(|| Some(figure(file, "throttled_time")? / 1e9));
            } else {
                continue;
            }
            all.cgroup = all.cgroup.or(Some(BuildHasherDefault::<DefaultHasher>::default().hash_one(path)));
        }
        all
    }
}
