//! Tests drivers that list the id of the thread which first used CUDA, in place of its process's id.

use std::sync::mpsc;

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Job};
use gpuledger_tests::{Daemon, Identity, Rig, node_with};

use crate::{HELD, shares};

const VISION: &[(&str, &str)] = &[("tenant", "vision")];
const SPEECH: &[(&str, &str)] = &[("tenant", "speech")];
const UNATTRIBUTED: &[(&str, &str)] = &[("state", "unattributed")];

/// A real thread of the test's own process.
struct Thread {
    id: u32,
    stop: mpsc::Sender<()>,
    handle: std::thread::JoinHandle<()>,
}

impl Thread {
    fn start() -> Thread {
        let (stop, stopped) = mpsc::channel();
        let (send_id, id) = mpsc::channel();
        let handle = std::thread::spawn(move || {
            send_id.send(nix::unistd::gettid().as_raw() as u32).unwrap();
            let _ = stopped.recv();
        });
        Thread { id: id.recv().unwrap(), stop, handle }
    }

    fn end(self) {
        drop(self.stop);
        self.handle.join().unwrap();
    }
}

/// Builds a node on which the test's own process belongs to `vision`, and is listed by the id of a thread. It is busy
/// for 80% of the time, beside a process of `speech`.
fn node_with_thread(driver_version: &str) -> (Rig, Thread) {
    let mut rig = Rig::new(Identity::Staged, "1s");
    let thread = Thread::start();
    rig.stage_test_process("vision");
    rig.stage_thread(thread.id);
    let threaded = Job { thread: Some(thread.id), ..Job::new(std::process::id(), "vision", 4_000, 0.8) };
    let jobs = vec![threaded, rig.job("speech", 2_000, 0.2)];
    let mut node = node_with(vec![Device { jobs, ..Device::new(Model::A100, 1) }]);
    node.driver_version = driver_version.into();
    rig.simulate(&node);
    (rig, thread)
}

/// Starts an exporter, and waits until it bills `vision`.
fn start_billing_vision(rig: &Rig) -> Daemon {
    let exporter = rig.start_exporter("state", None);
    exporter.wait_for_metric(HELD, VISION, 0.3);
    exporter
}

#[test]
fn a_thread_id_is_billed_to_its_process_even_after_the_thread_has_ended() {
    for (version, memory_mib) in [("550.163.01", None), ("565.77", Some(4_000.0)), ("570.133.20", Some(4_000.0))] {
        let (rig, thread) = node_with_thread(version);
        let exporter = start_billing_vision(&rig);
        assert_eq!(shares(&exporter, 0.5, [VISION, SPEECH]), [0.8, 0.2], "{version}");
        let id = thread.id;
        thread.end();
        assert_eq!(shares(&exporter, 0.5, [VISION, SPEECH]), [0.8, 0.2], "{version}, ended");

        // The kernel gives the id to another user's process, and the driver still lists it.
        let mut rig = rig;
        let bystander = rig.job("search", 0, 0.0).pid;
        std::fs::remove_file(rig.path(&format!("proc/{id}"))).unwrap();
        std::os::unix::fs::symlink(bystander.to_string(), rig.path(&format!("proc/{id}"))).unwrap();
        assert_eq!(shares(&exporter, 0.5, [VISION, SPEECH]), [0.8, 0.2], "{version}, reused");

        let memory = exporter.scrape().sum("gpuledger_tenant_memory_bytes", VISION);
        assert_eq!(memory.map(|bytes| bytes / f64::from(1 << 20)), memory_mib, "{version}");
    }
}

#[test]
fn a_thread_that_ended_before_the_start_is_traced_by_the_samples_of_its_process() {
    for version in ["550.163.01", "565.77"] {
        let (rig, thread) = node_with_thread(version);
        thread.end();
        assert_eq!(shares(&start_billing_vision(&rig), 0.5, [VISION, SPEECH]), [0.8, 0.2], "{version}");
    }
}

#[test]
fn if_samples_also_name_the_ended_thread_it_goes_to_the_only_other_process_that_has_the_gpu_open() {
    for has_rival in [false, true] {
        let (mut rig, thread) = node_with_thread("570.133.20");
        thread.end();
        let monitor = rig.job("search", 0, 0.0).pid;
        let rival = rig.job("search", 0, 0.0).pid;
        rig.stage_open_file(monitor, 3, "/dev/nvidia0");
        let mut cuda_users = vec![std::process::id()];
        if has_rival {
            cuda_users.push(rival);
        }
        for pid in cuda_users {
            rig.stage_open_file(pid, 3, "/dev/nvidia0");
            rig.stage_open_file(pid, 4, "/dev/nvidia-uvm");
        }
        let exporter = rig.start_exporter("state", None);
        exporter.wait_for_metric(HELD, SPEECH, 0.2);
        let expected = if has_rival { [0.0, 0.2, 0.8] } else { [0.8, 0.2, 0.0] };
        assert_eq!(shares(&exporter, 0.5, [VISION, SPEECH, UNATTRIBUTED]), expected);
    }
}

#[test]
fn a_thread_id_that_a_bystander_reused_before_the_start_goes_to_the_process_that_the_samples_name() {
    let mut rig = Rig::new(Identity::Staged, "1s");
    let bystander = rig.job("search", 0, 0.0).pid;
    let threaded = Job { thread: Some(bystander), ..rig.job("vision", 4_000, 0.8) };
    let jobs = vec![threaded, rig.job("speech", 2_000, 0.2)];
    let mut node = node_with(vec![Device { jobs, ..Device::new(Model::A100, 1) }]);
    node.driver_version = "550.163.01".into();
    rig.simulate(&node);
    assert_eq!(shares(&start_billing_vision(&rig), 0.5, [VISION, SPEECH]), [0.8, 0.2]);
}

#[test]
fn two_ended_threads_that_cannot_be_told_apart_are_not_billed_by_a_guess() {
    let mut rig = Rig::new(Identity::Staged, "1s");
    let mut threaded = |tenant, thread, demand| {
        let job = Job { thread: Some(thread), ..rig.job(tenant, 2_000, demand) };
        rig.stage_open_file(job.pid, 3, "/dev/nvidia0");
        rig.stage_open_file(job.pid, 4, "/dev/nvidia-uvm");
        job
    };
    let jobs = vec![threaded("vision", 4_194_302, 0.8), threaded("speech", 4_194_301, 0.2)];
    let mut node = node_with(vec![Device { jobs, ..Device::new(Model::A100, 1) }]);
    node.driver_version = "570.133.20".into();
    rig.simulate(&node);
    assert_eq!(shares(&rig.start_exporter("state", None), 0.5, [UNATTRIBUTED]), [1.0]);
}
