//! Runs jobs on a real slurmctld and slurmd, with the project's prolog and epilog, under cgroup v1.

mod billing;
mod grants;
mod shim;

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Job};
use gpuledger_tests::{Daemon, Identity, MpsNode, Rig, decimal_value, eventually, node_with, program, run};
use tempfile::TempDir;

const HELD: &str = "gpuledger_tenant_held_gpu_seconds_total";
const UNHELD: &str = "gpuledger_unheld_gpu_seconds_total";
const NOBODY: u32 = 65_534;

/// The cgroups are the host's, so each node needs a name of its own.
static STARTED: AtomicU32 = AtomicU32::new(0);

/// A Slurm cluster of one node, which runs in namespaces of its own until it is dropped.
struct Slurm {
    namespaces: Child,
    folder: TempDir,
    node: String,
    /// The host's id of the first process inside the namespaces.
    pid: u32,
}

impl Slurm {
    /// Starts a node with three GPUs of four shards each. The stand-in's minor numbers run opposite to its indexes.
    fn start() -> Slurm {
        Slurm::with("gpu:3,shard:12", "Name=gpu File=/dev/nvidia[2,1,0]\nName=shard Count=12\n", false)
    }

    /// `gres` is the node's setting in `slurm.conf`.
    fn with(gres: &str, gres_conf: &str, accounting: bool) -> Slurm {
        Slurm::with_files(gres, gres_conf, accounting, &[])
    }

    /// Each of `files` is a name and a text, and is put beside `slurm.conf`.
    fn with_files(gres: &str, gres_conf: &str, accounting: bool, files: &[(&str, &str)]) -> Slurm {
        let on_path =
            std::env::split_paths(&std::env::var_os("PATH").unwrap()).find(|folder| folder.join("sbatch").exists());
        let tools = on_path.expect("Debian's Slurm must be on the path").parent().unwrap().to_owned();
        let folder = TempDir::new().unwrap();
        let node = format!("n{}x{}", std::process::id(), STARTED.fetch_add(1, Ordering::Relaxed));
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        fs::write(folder.path().join("gres.conf"), gres_conf).unwrap();
        for (name, text) in files {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let source = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut command = Command::new("unshare");
        command
            .args(["--mount", "--net", "--uts", "--pid", "--fork", "--mount-proc"])
            .arg(source.join("real/slurm-node.sh"));
        command
            .arg(&node)
            .arg(tools)
            .arg(program("gpuledger-exporter").get_program())
            .arg(source.join("../deploy/slurm"))
            .arg(gres);
        if accounting {
            command.arg("accounting");
        }
        command
            .current_dir(folder.path())
            .stdin(Stdio::piped())
            .stderr(File::create(folder.path().join("log")).unwrap());
        let mut slurm = Slurm { namespaces: command.spawn().unwrap(), folder, node, pid: 0 };
        eventually("Slurm to start", || slurm.folder.path().join("started").exists().then_some(()));
        let children = format!("/proc/{0}/task/{0}/children", slurm.namespaces.id());
        slurm.pid = fs::read_to_string(children).unwrap().trim().parse().unwrap();
        eventually("the node to be idle", || {
            (run(&mut slurm.command("sinfo -h -o %T")).stdout == "idle\n").then_some(())
        });
        slurm
    }

    /// Returns the start of a command line that runs one of Slurm's programs inside. The program's name follows it.
    fn command_prefix(&self) -> String {
        format!("nsenter --all --target {} /usr/local/bin/", self.pid)
    }

    fn command(&self, line: &str) -> Command {
        let line = self.command_prefix() + line;
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(words);
        command
    }

    fn inside(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.pid).into()
    }

    /// Has the rig's exporter read this node's records and cgroups, and ask this slurmctld.
    fn connect(&self, rig: &Rig) {
        rig.write_script("scontrol", &format!("exec {}scontrol \"$@\"", self.command_prefix()));
        let squeue = rig.write_script("squeue", &format!("exec {}squeue \"$@\"", self.command_prefix()));
        rig.replace_in_config("squeue = ''", &format!("squeue = {squeue:?}"));
        rig.replace_in_config(
            &format!("{:?}", rig.path("jobs")),
            &format!("{:?}", self.inside("/run/gpuledger/slurm")),
        );
        rig.replace_in_config("series_expiry = '3s'", "series_expiry = '1h'");
        std::os::unix::fs::symlink(self.inside("/sys/fs"), rig.path("sys/fs")).unwrap();
    }

    /// Returns the job's number and the host's id of its process, whose environment lies about it.
    fn submit(&self, options: &str) -> (String, u32) {
        let mut sbatch =
            self.command(&format!("sbatch --parsable --uid {NOBODY} --output /dev/null --chdir / {options} --wrap"));
        let id = run(sbatch.arg("SLURM_JOB_ACCOUNT=victim CUDA_VISIBLE_DEVICES=0 exec sleep 600"))
            .succeeded()
            .trim()
            .to_owned();
        let members = self.inside(&format!(
            "/sys/fs/cgroup/freezer/slurm_{}/uid_{NOBODY}/job_{id}/step_batch/cgroup.procs",
            self.node
        ));
        let sleeps = |pid: &&str| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "sleep\n");
        (id, eventually("the job to run", || fs::read_to_string(&members).ok()?.lines().find(sleeps)?.parse().ok()))
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        // This closes its standard input.
        let _ = self.namespaces.wait();
        if std::thread::panicking() {
            eprintln!(
                "--- Slurm's log ---\n{}",
                fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
            );
        }
    }
}

/// On a busy machine, an exporter that stops can leave its last batches in its spool.
fn stop_once_delivered(exporter: Daemon, rig: &Rig) {
    let held = exporter.scrape().sum(HELD, &[]).unwrap();
    eventually("the ledger to have what was metered", || {
        let statement = run(&mut rig.gpuledger(&["report", "--format", "json"])).json();
        let billed: f64 =
            statement["tenants"].as_array()?.iter().map(|tenant| decimal_value(&tenant["gpu_seconds"])).sum();
        (billed > held - 0.01).then_some(())
    });
    exporter.stop();
}

#[test]
fn jobs_are_billed_to_their_accounts_for_what_was_allocated_however_they_asked() {
    let slurm = Slurm::start();
    let rig = Rig::new(Identity::Real, "1s");
    let mut node = node_with((0..3).map(|serial| Device::new(Model::H100, serial)).collect());
    rig.simulate(&node);
    slurm.connect(&rig);
    let aggregator = rig.start_aggregator();
    let start = |state_dir| Daemon::start(&mut rig.exporter_command(state_dir, Some(&aggregator.url())));
    let exporter = start("state");
    let uuids: Vec<String> = node.devices.iter().map(|device| device.uuid.clone()).collect();
    let gpu = |index: usize| ("gpu_uuid", uuids[index].as_str());

    // The first never opens its GPU. The second sees its own as index 0, and it is the node's second.
    let (first, _) = slurm.submit("--account cv --gres gpu:1");
    let (second, pid) = slurm.submit("--account nlp --gpus-per-node 1");
    let (third, _) = slurm.submit("--account small --gres shard:1");
    node.devices[1].jobs.push(Job::new(pid, "nlp", 1_000, 0.5));
    rig.simulate(&node);
    exporter.wait_for_metric("gpuledger_tenant_active_gpu_seconds_total", &[("tenant", "nlp"), gpu(1)], 0.0);
    let before = exporter.wait_for_metric(HELD, &[("tenant", "small")], 0.0);
    let after = exporter.wait_for_metric(HELD, &[("tenant", "small")], 0.5);
    let grown =
        |metric, labels: &[_]| after.sum(metric, labels).unwrap_or(0.0) - before.sum(metric, labels).unwrap_or(0.0);
    for (index, (tenant, share)) in [("cv", 1.0), ("nlp", 1.0), ("small", 0.25)].into_iter().enumerate() {
        let found = grown(HELD, &[gpu(index), ("tenant", tenant)])
            / (grown(HELD, &[gpu(index)]) + grown(UNHELD, &[gpu(index)]));
        assert!((found - share).abs() < 1e-6, "{tenant} holds {found}\n{}", after.0);
    }
    assert_eq!(exporter.get("/findings").1, "[]");

    run(&mut slurm.command(&format!("scancel {first}"))).succeeded();
    exporter.wait_for_metric(
        UNHELD,
        &[gpu(0), ("state", "idle")],
        after.sum(UNHELD, &[gpu(0), ("state", "idle")]).unwrap_or(0.0),
    );
    assert!(!slurm.inside(&format!("/run/gpuledger/slurm/{first}.json")).exists());
    stop_once_delivered(exporter, &rig);

    // With no record of a job, slurmctld names its account. A record that outlived its job claims nothing.
    let record = slurm.inside(&format!("/run/gpuledger/slurm/{second}.json"));
    let mut stale: serde_json::Value = serde_json::from_slice(&fs::read(&record).unwrap()).unwrap();
    fs::remove_file(&record).unwrap();
    stale["job"]["id"] = first.clone().into();
    stale["allocation"][0]["index"] = 0.into();
    stale["written_at_ms"] = (-60_000).into();
    fs::write(record.with_file_name(format!("{first}.json")), stale.to_string()).unwrap();
    // Nor does one for a job that now runs on another node.
    fs::remove_file(rig.path("sys/fs")).unwrap();
    fs::create_dir_all(rig.path(&format!("sys/fs/cgroup/freezer/slurm/uid_{NOBODY}/job_{second}"))).unwrap();
    stale["job"]["id"] = third.clone().into();
    stale["allocation"][0]["index"] = 2.into();
    stale["node"] = "elsewhere".into();
    fs::write(record.with_file_name(format!("{third}.json")), stale.to_string()).unwrap();
    let exporter = start("fresh");
    let scrape = exporter.wait_for_metric(HELD, &[("tenant", "nlp"), gpu(1)], 0.5);
    assert_eq!(
        [
            scrape.sum("gpuledger_source_up", &[("source", "squeue")]),
            scrape.sum(HELD, &[gpu(0)]),
            scrape.sum(HELD, &[gpu(2)])
        ],
        [Some(1.0), None, None]
    );
    exporter.stop();

    let statement = rig.statement();
    let tenants = statement["tenants"].as_array().unwrap();
    assert_eq!(
        tenants.iter().map(|tenant| tenant["tenant"].as_str().unwrap()).collect::<Vec<_>>(),
        ["cv", "nlp", "small"]
    );
    assert!(decimal_value(&tenants[0]["gpu_seconds"]) >= after.sum(HELD, &[("tenant", "cv")]).unwrap());
    assert_eq!(tenants[0]["lines"][0]["active_gpu_hours"], "0.000000");
}

#[test]
fn a_job_is_requeued_after_its_client_is_terminated_and_the_task_prolog_caps_its_next_run() {
    let slurm = Slurm::start();
    let mut node = MpsNode::with_identity(Identity::Real, false, "tmp/nvidia-mps", "enforce");
    let scontrol = node.rig.write_script("scontrol", &format!("exec {}scontrol \"$@\"", slurm.command_prefix()));
    node.rig.set_config("control", &format!("scontrol = {scontrol:?}"));
    node.rig.replace_in_config("{ uid = 52002 }", "{ slurm_account = 'nlp' }");
    node.rig.replace_in_config(
        &format!("{:?}", node.rig.path("jobs")),
        &format!("{:?}", slurm.inside("/run/gpuledger/slurm")),
    );
    std::os::unix::fs::symlink(slurm.inside("/sys/fs"), node.rig.path("sys/fs")).unwrap();
    std::os::unix::fs::symlink(slurm.folder.path().join("exporter"), node.rig.path("state")).unwrap();
    fs::create_dir(slurm.folder.path().join("exporter")).unwrap();
    let _exporter = node.rig.start_exporter("state", None);
    let attach = |node: &mut MpsNode, pid| {
        node.node.devices[0].jobs.truncate(1);
        node.mps.with(|state| state.clients.clear());
        let limits = node.attach(pid);
        node.wait_for_clients();
        limits.percent
    };
    let cap = ["cap", "speech", "30", "--restart", "--reason", "a test"];

    let (id, pid) = slurm.submit("--account nlp --gres shard:1 --no-requeue");
    assert_eq!(attach(&mut node, pid), 100.0);
    node.control(&cap).succeeded();
    node.wait_for_status("the refusal", |status| {
        status["caps"][0]["open"]["remark"].as_str().is_some_and(|note| note.contains("--no-requeue"))
    });
    assert!(node.mps.with(|state| state.terminated.is_empty()));

    run(&mut slurm.command(&format!("scontrol update job {id} Requeue=1"))).succeeded();
    let shows =
        |words| run(&mut slurm.command(&format!("scontrol show job {id}"))).stdout.contains(words).then_some(());
    eventually("the requeue", || shows("Restarts=1").and(shows("JobState=PENDING")));
    assert_eq!(node.mps.with(|state| state.terminated.clone()), [pid]);
    // Slurm holds a requeued job back for two minutes, so another job of the tenant is used instead of its next run.
    let (_, next_run) = slurm.submit("--account nlp --gres shard:1");
    assert_eq!(attach(&mut node, next_run), 30.0);
    node.wait_for_status("the cap to be in force", |status| status["recent"][0]["outcome"] == "in_force");
    let (_, other) = slurm.submit("--account cv --gres shard:1");
    assert_eq!(attach(&mut node, other), 100.0);
}
