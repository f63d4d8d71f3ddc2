//! Runs unmodified CUDA programs through the shim, on GPUs that both stand-in drivers show.
//!
//! `vision` is protected, and `speech` is best-effort.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::ops::Range;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use gpuledger_cuda_stand_in::{FOLDER_VARIABLE, Machine, Truth, now_ns};
use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Job, Node, Role};

use crate::{CommandOutput, Daemon, Identity, Rig, eventually, node_with, program, run, stand_in_cuda_library};

/// A node with two H100s, and the programs that run on it. They are killed when this is dropped.
pub struct ShimNode {
    pub rig: Rig,
    /// What NVML shows.
    pub node: Node,
    /// The exporter whose `run --shim` starts the programs.
    pub launcher: PathBuf,
    role: Role,
    programs: HashMap<u32, Child>,
}

impl ShimNode {
    pub const LAUNCHES: &str = "gpuledger_tenant_kernel_launches_total";

    /// Builds a node whose controller is in `mode`, and whose GPUs are time-sliced.
    pub fn new(mode: &str) -> ShimNode {
        ShimNode::with_driver(mode, |_| {})
    }

    /// Works like [`Self::new`], with a change to the CUDA driver.
    pub fn with_driver(mode: &str, change: impl FnOnce(&mut Machine)) -> ShimNode {
        let rig = Rig::new(Identity::Staged, "1s");
        rig.replace_in_config("name = 'vision'", "name = 'vision'\npriority = 'protected'");
        rig.replace_in_config("name = 'speech'", "name = 'speech'\npriority = 'best-effort'");
        rig.replace_in_config("series_expiry = '3s'\n", "");
        // On a busy machine the exporter's data can be late for so long that a cap would expire.
        rig.set_config("control", &format!("mode = '{mode}'\nlease = '1h'"));

        let node = node_with(vec![Device::new(Model::H100, 1), Device::new(Model::H100, 2)]);
        rig.simulate(&node);
        let mut machine = Machine::new(node.devices.iter().map(|device| device.uuid.clone()).collect());
        change(&mut machine);
        machine.install(&stand_in_cuda_library(), &rig.path("driver")).unwrap();

        let launcher = program("gpuledger-exporter").get_program().into();
        ShimNode { rig, node, launcher, role: Role::Plain, programs: HashMap::new() }
    }

    /// Makes NVML show an MPS server on the first GPU, and later programs as its clients.
    pub fn use_mps(&mut self) {
        self.node.devices[0].jobs.push(self.rig.mps_server());
        self.role = Role::MpsClient;
        self.rig.simulate(&self.node);
    }

    pub fn start_exporter(&self) -> Daemon {
        let exporter = self.rig.start_exporter("state", None);
        exporter.wait_for_metric("gpuledger_unheld_gpu_seconds_total", &[], 0.0);
        exporter
    }

    /// Builds the command that runs `workload` through `run --shim`. Its variables are set for the launcher.
    pub fn through_shim(&self, workload: &Command) -> Command {
        let mut command = Command::new(&self.launcher);
        command.args(["run", "--shim", "--state-dir"]).arg(self.rig.path("state")).arg("--");
        command.arg(workload.get_program()).args(workload.get_args());
        self.with_driver_variables(&mut command);
        command.envs(workload.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command
    }

    /// Makes a command find the stand-in CUDA driver, and keeps its temporary files in the rig's folder.
    pub fn with_driver_variables<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("LD_LIBRARY_PATH", self.rig.path("driver")).env(FOLDER_VARIABLE, self.rig.path("driver"));
        command.envs(["HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR"].map(|name| (name, self.rig.path(""))))
    }

    /// Starts a program of `tenant` through the shim, without showing it in NVML, and returns its process id.
    pub fn start_unlisted(&mut self, tenant: &str, workload: &Command) -> u32 {
        let child = self.rig.spawn_staged(&self.through_shim(workload), tenant);
        let pid = child.id();
        self.programs.insert(pid, child);
        pid
    }

    /// Starts a program of `tenant` on the first GPU through the shim, and returns its process id once it launches.
    pub fn start(&mut self, tenant: &str, workload: &Command) -> u32 {
        let pid = self.start_unlisted(tenant, workload);
        self.list(pid, tenant, 0);
        self.wait_for_launches(pid, 1);
        pid
    }

    /// Makes NVML show a process on a GPU.
    pub fn list(&mut self, pid: u32, tenant: &str, gpu: usize) {
        self.node.devices[gpu].jobs.push(Job { role: self.role, ..Job::new(pid, tenant, 8_000, 1.0) });
        self.rig.simulate(&self.node);
    }

    pub fn truth(&self) -> Truth {
        Truth::read(&self.rig.path("driver")).unwrap()
    }

    /// Waits until the driver has accepted `count` more launches of a program.
    #[track_caller]
    pub fn wait_for_launches(&mut self, pid: u32, count: usize) {
        let goal = self.truth().launches_of(pid).count() + count;
        eventually("launches", || {
            self.assert_running(pid);
            (self.truth().launches_of(pid).count() >= goal).then_some(())
        });
    }

    /// Waits for a span of `length` in which a program truly gets a share of a GPU that is in `range`, and returns it.
    #[track_caller]
    pub fn wait_for_share(&mut self, pid: u32, length: Duration, range: Range<f64>) -> Range<u64> {
        self.wait_for_span(pid, length, range, |truth, span_ns| truth.share(pid, span_ns))
    }

    /// Waits for a span of `length` in which a program's true slowdown is in `range`, and returns it.
    #[track_caller]
    pub fn wait_for_slowdown(&mut self, pid: u32, length: Duration, range: Range<f64>) -> Range<u64> {
        self.wait_for_span(pid, length, range, |truth, span_ns| truth.slowdown(pid, span_ns).unwrap_or(f64::NAN))
    }

    /// A busy machine can spoil some spans, so they are tried one after another.
    #[track_caller]
    fn wait_for_span(
        &mut self,
        pid: u32,
        length: Duration,
        range: Range<f64>,
        measure: impl Fn(&Truth, &Range<u64>) -> f64,
    ) -> Range<u64> {
        let mut figures = Vec::new();
        while length * (figures.len() as u32) < crate::TIMEOUT {
            let start_ns = now_ns();
            std::thread::sleep(length);
            let span_ns = start_ns..now_ns();
            self.assert_running(pid);
            let figure = measure(&self.truth(), &span_ns);
            if range.contains(&figure) {
                return span_ns;
            }
            figures.push(figure);
        }
        panic!("no span gave a figure in {range:?}: {figures:.2?}");
    }

    #[track_caller]
    fn assert_running(&mut self, pid: u32) {
        let child = self.programs.get_mut(&pid).unwrap();
        if let Some(status) = child.try_wait().unwrap() {
            let stderr = read_all(child.stderr.take());
            panic!("the program ended with {status}: {stderr} {:?}", self.truth().illegal_calls);
        }
    }

    /// Ends a program, asserts that all went well for it, and returns its output and what was written to its errors.
    #[track_caller]
    pub fn wait_for_exit(&mut self, pid: u32) -> (String, String) {
        let child = self.programs.get_mut(&pid).unwrap();
        drop(child.stdin.take());
        let status = eventually("the program to exit", || child.try_wait().unwrap());
        let stdout = read_all(child.stdout.take());
        let stderr = read_all(child.stderr.take());
        self.take(pid).wait().unwrap();
        assert_eq!(self.truth().illegal_calls, [""; 0], "{stderr}");
        assert!(status.success(), "the program ended with {status}: {stderr}");
        (stdout, stderr)
    }

    /// Ends a program, and returns the number of its launches. It asserts that nothing was printed into the program,
    /// and that the driver got each launch once and in its thread's order.
    #[track_caller]
    pub fn finish(&mut self, pid: u32) -> usize {
        let (stdout, stderr) = self.wait_for_exit(pid);
        assert_eq!(stderr, "");
        let truth = self.truth();
        let count = truth.launches_of(pid).count();
        assert_eq!(stdout, format!("{count}\n"));

        let mut next_serials = BTreeMap::new();
        for serial in truth.launches_of(pid).filter_map(|launch| launch.serial) {
            let thread = serial >> 24;
            let expected = next_serials.insert(thread, serial + 1).unwrap_or(thread << 24);
            assert_eq!(serial, expected, "a launch was lost, repeated or reordered");
        }
        count
    }

    /// Kills a program with SIGKILL.
    pub fn kill(&mut self, pid: u32) {
        let mut child = self.take(pid);
        child.kill().and_then(|()| child.wait()).unwrap();
    }

    fn take(&mut self, pid: u32) -> Child {
        for device in &mut self.node.devices {
            device.jobs.retain(|job| job.pid != pid);
        }
        self.rig.simulate(&self.node);
        self.programs.remove(&pid).unwrap()
    }

    /// Waits until the exporter has counted `count` launches with these labels, and asserts that it has counted no more.
    #[track_caller]
    pub fn assert_counted(exporter: &Daemon, labels: &[(&str, &str)], count: usize) {
        let scrape = exporter.wait_for_metric(ShimNode::LAUNCHES, labels, count as f64 - 1.0);
        assert_eq!(scrape.sum(ShimNode::LAUNCHES, labels), Some(count as f64));
    }

    /// Runs `gpuledger-exporter control` on this node.
    pub fn control(&self, line: &str) -> CommandOutput {
        let mut command = program("gpuledger-exporter");
        run(command.arg("control").args(line.split(' ')).arg("--state-dir").arg(self.rig.path("state")))
    }
}

fn read_all(pipe: Option<impl Read>) -> String {
    std::io::read_to_string(pipe.unwrap()).unwrap()
}

impl Drop for ShimNode {
    fn drop(&mut self) {
        for child in self.programs.values_mut() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
