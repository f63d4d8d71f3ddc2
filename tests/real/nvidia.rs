//! Runs NVIDIA's own MPS control tool and NVML library, of driver 535, on a machine with no GPU.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use gpuledger_mps_stand_in::{Daemon as StandIn, Driver};
use gpuledger_nvml_stand_in::{SCENARIO_VARIABLE, TALLY_VARIABLE};
use gpuledger_simulator::fleet::Device;
use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_tests::{
    CommandOutput, Identity, Rig, eventually, mixed_node, node_with, program, run, stand_in_library,
};
use serde_json::{Value, json};

const TOOL: &str = "nvidia-cuda-mps-control";
const UUID: &str = "GPU-29ffee3e-bee4-e341-917a-fe7e43e977af";

/// The commands that need no server. `UUID` is replaced by a GPU's UUID.
const WITH_NO_SERVER: &str = "\
    get_server_list
    ps
    get_default_active_thread_percentage
    set_default_active_thread_percentage 25
    set_default_active_thread_percentage 250
    set_default_active_thread_percentage 0
    set_default_active_thread_percentage lots
    set_default_active_thread_percentage
    set_default_active_thread_percentage 0.5
    set_default_active_thread_percentage 33.37
    get_default_active_thread_percentage
    get_default_device_pinned_mem_limit 0
    set_default_device_pinned_mem_limit 0 1023M
    get_default_device_pinned_mem_limit 0
    set_default_device_pinned_mem_limit 0 1024M
    get_default_device_pinned_mem_limit 0
    set_default_device_pinned_mem_limit 0 1500M
    get_default_device_pinned_mem_limit 0
    set_default_device_pinned_mem_limit 0 2047M
    get_default_device_pinned_mem_limit 0
    set_default_device_pinned_mem_limit 1 8G
    get_default_device_pinned_mem_limit 1
    get_default_device_pinned_mem_limit UUID
    set_default_device_pinned_mem_limit UUID 4G
    get_default_device_pinned_mem_limit UUID
    get_default_device_pinned_mem_limit 0
    get_default_device_pinned_mem_limit 1
    set_default_device_pinned_mem_limit 1 0M
    get_default_device_pinned_mem_limit 1
    get_default_client_priority
    set_default_client_priority 1
    set_default_client_priority 7
    get_default_client_priority
    get_client_list
    no_such_command a b";

/// The commands that name a server. `PID` is replaced by its process id.
const ABOUT_A_SERVER: &str = "\
    get_server_status PID
    get_client_list PID
    get_active_thread_percentage PID
    set_active_thread_percentage PID 25
    get_device_pinned_mem_limit PID 0
    get_device_pinned_mem_limit PID UUID
    set_device_pinned_mem_limit PID UUID 512M
    terminate_client PID 5
    ps";

/// Finds a file of Debian's packages `nvidia-cuda-mps` and `libnvidia-ml1`, by a glob that the shell expands.
fn unpacked(pattern: &str) -> PathBuf {
    let root = std::env::var_os("GPULEDGER_NVIDIA").expect("set GPULEDGER_NVIDIA; see docs/development/testing.md");
    let found = run(Command::new("sh").args(["-c", &format!("realpath -e {pattern}")]).current_dir(root));
    found.succeeded().trim().into()
}

fn real_library() -> PathBuf {
    unpacked("usr/lib/*/nvidia/current/libnvidia-ml.so.1")
}

#[derive(Debug, PartialEq)]
struct Reply {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

/// A control tool, with pipe and log folders of its own. Dropping it stops its daemon.
struct Tool {
    program: PathBuf,
    rig: Rig,
}

impl Tool {
    fn new(program: PathBuf) -> Tool {
        let rig = Rig::new(Identity::Staged, "1s");
        for folder in ["pipe", "log", "bin"] {
            fs::create_dir(rig.path(folder)).unwrap();
        }
        // With no GPU a real server exits at once. This one is initializing for as long as its file is there.
        rig.write_script("bin/nvidia-cuda-mps-server", r#"while [ -e "$0" ]; do sleep 0.1; done"#);
        Tool { program, rig }
    }

    fn real() -> Tool {
        Tool::new(unpacked(&format!("usr/bin/{TOOL}")))
    }

    /// The output goes to files, since a daemon would keep a pipe open.
    fn call(&self, arguments: &[&str], input: &str) -> Reply {
        let [stdin, stdout, stderr] = ["stdin", "stdout", "stderr"].map(|name| self.rig.path(name));
        fs::write(&stdin, input).unwrap();
        let status = Command::new("timeout")
            .arg("30")
            .arg(&self.program)
            .args(arguments)
            .env("CUDA_MPS_PIPE_DIRECTORY", self.rig.path("pipe"))
            .env("CUDA_MPS_LOG_DIRECTORY", self.rig.path("log"))
            .env("PATH", format!("{}:/usr/bin:/bin", self.rig.path("bin").display()))
            .stdin(File::open(&stdin).unwrap())
            .stdout(File::create(&stdout).unwrap())
            .stderr(File::create(&stderr).unwrap())
            .status()
            .unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|path| fs::read_to_string(path).unwrap());
        Reply { status: status.code(), stdout, stderr }
    }

    fn ask(&self, line: &str) -> Reply {
        self.call(&[], &format!("{line}\n"))
    }

    /// Starts a server and returns its process id.
    fn start_server(&self) -> String {
        self.ask(&format!("start_server -uid {}", nix::unistd::geteuid()));
        let listed = || self.ask("get_server_list").stdout.trim().parse::<u32>().ok();
        eventually("the server to be listed", listed).to_string()
    }

    /// Sends every command and returns the replies, each with a description. `start` starts the daemon.
    fn transcript(&self, start: impl FnOnce() -> Reply) -> Vec<(String, Reply)> {
        let mut replies = vec![("with no daemon".to_owned(), self.ask("get_server_list"))];
        replies.push(("-d".to_owned(), start()));
        replies.push(("a second -d".to_owned(), self.call(&["-d"], "")));
        replies.push(("v3's words".to_owned(), self.call(&["server", "list", "--format=csv"], "")));
        let mut send = |lines: &str, state: &str, pid: &str| {
            for line in lines.lines().map(str::trim) {
                let mut reply = self.ask(&line.replace("UUID", UUID).replace("PID", pid));
                reply.stdout = reply.stdout.replace(&format!("Server {pid} "), "Server PID ");
                replies.push((format!("{line}, {state}"), reply));
            }
        };
        send(WITH_NO_SERVER, "with no server", "99");
        send(ABOUT_A_SERVER, "of an unknown server", "99");
        send(ABOUT_A_SERVER, "of a server that is initializing", &self.start_server());
        replies
    }
}

impl Drop for Tool {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.rig.path("bin/nvidia-cuda-mps-server"));
        self.ask("quit -t 5");
    }
}

#[test]
fn the_real_mps_tool_and_the_stand_in_answer_the_same_commands_alike() {
    let real = Tool::real();
    let expected = real.transcript(|| real.call(&["-d"], ""));
    let stand_in = Tool::new(program(TOOL).get_program().into());
    let found = stand_in.transcript(|| {
        let reply = stand_in.call(&["-d"], "");
        StandIn(stand_in.rig.path("pipe")).with(|state| state.driver = Driver::R535);
        reply
    });
    let (_, start_reply) = &expected[1];
    assert_eq!(start_reply.status, Some(0), "the real daemon has not started");
    let differences: Vec<_> = expected.iter().zip(&found).filter(|(real, stand_in)| real != stand_in).collect();
    assert!(differences.is_empty(), "each pair has the real reply first: {differences:#?}");
}

#[test]
fn the_exporter_reads_a_real_daemon_and_takes_its_silent_server_for_unknown() {
    let tool = Tool::real();
    let rig = &tool.rig;
    rig.replace_in_config(&format!("{:?}", program(TOOL).get_program()), &format!("{:?}", tool.program));
    rig.set_config("mps", &format!("pipe_directories = [{:?}]\ntimeout = '30s'", rig.path("pipe")));
    rig.simulate(&node_with(vec![Device::new(Model::H100, 1)]));
    let daemon_as_seen = || {
        let _exporter = rig.start_exporter("state", None);
        let mut status = program("gpuledger-exporter");
        status.args(["control", "--json", "--state-dir"]).arg(rig.path("state"));
        let daemon = eventually("the survey", || run(&mut status).json()["daemons"].get(0).cloned());
        json!([daemon["protocol"], daemon["failure"]])
    };
    assert_eq!(daemon_as_seen(), json!([null, "no MPS control daemon is there"]));
    tool.call(&["-d"], "");
    assert_eq!(daemon_as_seen(), json!(["v2", null]));
    let unknown = format!("MPS server {} is not ready, so its clients are unknown", tool.start_server());
    assert_eq!(daemon_as_seen(), json!(["v2", unknown]));
    assert!(!fs::read_to_string(rig.path("log/control.log")).unwrap().contains("Cmd:set_"));
}

#[test]
fn with_the_real_library_and_no_gpu_the_exporter_and_the_doctor_name_the_cause() {
    let rig = Rig::new(Identity::Staged, "1s");
    rig.simulate(&node_with(vec![Device::new(Model::H100, 1)]));
    let start = |words: &[&str]| -> CommandOutput {
        let mut command = program("gpuledger-exporter");
        command.args(words).arg("--config").arg(rig.path("config.toml")).arg("--state-dir").arg(rig.path("state"));
        // The library is found as on a node. The exporter must not fall back to the simulated node that is named.
        command.env("LD_LIBRARY_PATH", real_library().parent().unwrap()).env(SCENARIO_VARIABLE, rig.path("node.json"));
        run(command.arg("--sys-root").arg(rig.path("sys")))
    };
    let cause = "libnvidia-ml.so.1 did not start (NVIDIA driver is not loaded)";
    start(&["--address", "127.0.0.1:0"]).failed_with(&["no NVIDIA driver to meter", cause, "gpuledger demo"]);

    let doctor = start(&["doctor", "--json"]);
    let report: Value = serde_json::from_str(&doctor.stdout).unwrap();
    let first = &report["sections"][0]["checks"][0];
    assert!(!doctor.success && report["simulated"] == false, "{doctor:#?}");
    assert!(first["verdict"] == "fail" && first["detail"].as_str().unwrap().contains(cause), "{report}");
}

fn exported_functions(library: &Path) -> BTreeSet<String> {
    let symbols = run(Command::new("nm").args(["--dynamic", "--defined-only"]).arg(library)).succeeded();
    symbols.split_whitespace().filter(|word| word.starts_with("nvml")).map(str::to_owned).collect()
}

/// The stand-in has each call that the exporter makes. So a copy of it from which the real library's gaps are hidden
/// shows whether the exporter does without them.
#[test]
fn the_exporter_does_without_each_call_of_the_stand_in_that_the_real_library_lacks() {
    let real = exported_functions(&real_library());
    let lacking: Vec<_> =
        exported_functions(&stand_in_library()).into_iter().filter(|name| !real.contains(name)).collect();
    // NVIDIA's own client names each call of a newer driver, so a name that it lacks too is misspelt.
    let client = run(Command::new("python3").args(["-c", "import pynvml; print(open(pynvml.__file__).read())"]));
    let client = client.succeeded();
    for name in &lacking {
        assert!(client.contains(&format!("_nvmlGetFunctionPointer(\"{name}\")")), "no driver has {name}");
    }

    let mut rig = Rig::new(Identity::Staged, "1s");
    let node = mixed_node::build(&mut rig);
    rig.simulate(&node);
    let mut image = fs::read(stand_in_library()).unwrap();
    for name in &lacking {
        let symbol = format!("{name}\0");
        let start = image.windows(symbol.len()).position(|bytes| bytes == symbol.as_bytes()).unwrap();
        image[start] = b'_';
    }
    fs::write(rig.path("older.so"), image).unwrap();
    assert!(exported_functions(&rig.path("older.so")).is_subset(&real));

    let examine = |library: PathBuf, tally: &str| {
        let mut doctor = program("gpuledger-exporter");
        doctor.args(["doctor", "--json", "--config"]).arg(rig.path("config.toml")).arg("--nvml-library").arg(library);
        for (flag, name) in [("--state-dir", "state"), ("--proc-root", "proc"), ("--sys-root", "sys")] {
            doctor.arg(flag).arg(rig.path(name));
        }
        doctor.env(SCENARIO_VARIABLE, rig.path("node.json")).env(TALLY_VARIABLE, rig.path(tally));
        let report: Value = serde_json::from_str(&run(&mut doctor).stdout).unwrap();
        let sections = report["sections"].as_array().unwrap();
        let checks = sections.iter().flat_map(|section| section["checks"].as_array().unwrap());
        // Whether a reading is slow depends on the machine's load.
        let checks = checks.filter(|check| check["what"] != "speed");
        let verdicts: Vec<_> = checks.map(|check| format!("{} {}", check["what"], check["verdict"])).collect();
        let calls = fs::read_to_string(rig.path(tally)).unwrap();
        (verdicts, lacking.iter().filter(|name| calls.lines().any(|call| call == *name)).count())
    };
    let (with_all, _) = examine(stand_in_library(), "all-calls");
    assert!(with_all.iter().any(|verdict| verdict == r#""processes" "ok""#), "{with_all:?}");
    assert_eq!(examine(rig.path("older.so"), "older-calls"), (with_all, 0));
}
