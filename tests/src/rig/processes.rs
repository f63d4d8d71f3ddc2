//! Starts real processes for a rig, and shows them in its staged /proc.
//!
//! The staged /proc is a folder that the exporter is given in place of the real one. Each process has links there to
//! its real `stat`, `cmdline` and `environ`, and a made-up `status` and `cgroup`. A test can so give a process any user
//! and any cgroup without being root.

use std::ffi::OsStr;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use gpuledger_simulator::fleet::Job;

use super::{FIRST_UID, Identity, Rig, TENANTS};

fn tenant_uid(tenant: &str) -> u32 {
    FIRST_UID + TENANTS.iter().position(|name| *name == tenant).unwrap() as u32
}

impl Rig {
    /// Starts a process as the user of `vision`, which the staged /proc shows in `cgroup`.
    pub fn job_in_cgroup(&mut self, cgroup: &str, memory_mib: u64, demand: f64) -> Job {
        let job = self.job("vision", memory_mib, demand);
        fs::write(self.path(&format!("proc/{}/cgroup", job.pid)), format!("0::{cgroup}\n")).unwrap();
        job
    }

    /// Starts a process as the user of `tenant`, and returns it as a job to put on a simulated device.
    pub fn job(&mut self, tenant: &str, memory_mib: u64, demand: f64) -> Job {
        Job::new(self.spawn(Command::new("/bin/sh"), tenant_uid(tenant)), tenant, memory_mib, demand)
    }

    /// Shows a thread in the staged /proc, through a link to the kernel's own files. Those vanish when the thread ends.
    pub fn stage_thread(&self, thread: u32) {
        symlink(format!("/proc/{thread}"), self.path(&format!("proc/{thread}"))).unwrap();
    }

    /// Makes the staged /proc show that the process has this file open.
    pub fn stage_open_file(&self, pid: u32, descriptor: u32, file: &str) {
        let folder = self.path(&format!("proc/{pid}/fd"));
        fs::create_dir_all(&folder).unwrap();
        symlink(file, folder.join(descriptor.to_string())).unwrap();
    }

    /// Makes the staged /proc show the test's own process as running under the user of `tenant`.
    pub fn stage_test_process(&self, tenant: &str) {
        self.stage(std::process::id(), tenant_uid(tenant));
    }

    /// Starts a process that has the MPS server's name and belongs to root.
    pub fn mps_server(&mut self) -> Job {
        let path = self.path("nvidia-cuda-mps-server");
        if !path.exists() {
            symlink("/bin/sh", &path).unwrap();
        }
        Job::mps_server(self.spawn(Command::new(path), 0))
    }

    /// Starts a shell that waits on a pipe, so that it ends with the test however the test ends.
    fn spawn(&mut self, mut shell: Command, uid: u32) -> u32 {
        shell.arg0("sh").args(["-c", "read line"]).current_dir("/").stdin(Stdio::piped());
        if self.identity == Identity::Real {
            shell.uid(uid);
        }
        let child = shell.spawn().unwrap();
        let pid = child.id();
        self.processes.push(child);
        self.stage(pid, uid);
        pid
    }

    /// Starts a process of `tenant` through the command `wrapper`, and returns its id once the wrapper has run it.
    pub fn spawn_through(&mut self, wrapper: &[&OsStr], tenant: &str, variables: &[(&str, &str)]) -> u32 {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#"read staged; exec "$@" /bin/sh -c 'echo; read line'"#, "sh"]).args(wrapper);
        let mut child =
            shell.envs(variables.iter().copied()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let pid = child.id();
        self.stage(pid, tenant_uid(tenant));

        // The first line lets the wrapper run, now that it is staged. The inner shell answers once it has started.
        child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        self.processes.push(child);
        pid
    }

    /// Starts a command as a process of `tenant`, with pipes for all three streams. It is staged before it runs.
    pub fn spawn_staged(&self, command: &Command, tenant: &str) -> Child {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#"read staged; exec "$@""#, "sh"]).arg(command.get_program()).args(command.get_args());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
        let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        self.stage(child.id(), tenant_uid(tenant));
        child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        child
    }

    fn stage(&self, pid: u32, uid: u32) {
        let folder = self.path(&format!("proc/{pid}"));
        fs::create_dir(&folder).unwrap();
        for file in ["stat", "cmdline", "environ"] {
            symlink(format!("/proc/{pid}/{file}"), folder.join(file)).unwrap();
        }
        fs::write(folder.join("status"), format!("Uid:\t{uid}\t{uid}\t{uid}\t{uid}\n")).unwrap();
        fs::write(folder.join("cgroup"), "0::/user.slice\n").unwrap();
    }

    /// Kills a process that the rig started, and removes it from the staged /proc.
    pub fn end_process(&mut self, pid: u32) {
        let index = self.processes.iter().position(|process| process.id() == pid).unwrap();
        let mut process = self.processes.swap_remove(index);
        process.kill().and_then(|()| process.wait()).unwrap();
        fs::remove_dir_all(self.path(&format!("proc/{pid}"))).unwrap();
    }
}
