//! `gpuledger-exporter run` is the launcher: it starts a command under its tenant's present limits. If it cannot learn
//! them, the command starts without limits.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::mpsc;
use std::time::Duration;

use gpuledger_service::program::folders;
use gpuledger_service::threads;

use crate::enforce::launch::{self, LaunchRequest, LaunchResponse, MARK_VARIABLE};
use crate::enforce::{self, LAUNCH_SOCKET};

/// This is longer than the exporter waits for a scheduler to report a new pod or job.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

/// The arguments of `run`.
#[derive(clap::Args)]
pub struct RunArgs {
    /// Ask the exporter that uses this state folder. Only its `launch` folder needs to be mounted [default: /var/lib/gpuledger-exporter]
    #[arg(long, value_name = "DIR", env = "GPULEDGER_STATE_DIR")]
    state_dir: Option<PathBuf>,
    /// Print the limits in the form that Slurm's TaskProlog needs, instead of starting a command
    #[arg(long, conflicts_with = "command")]
    task_prolog: bool,
    /// Start this command, with its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required_unless_present = "task_prolog")]
    command: Vec<OsString>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn visible_devices() -> Vec<String> {
    let list = variable("CUDA_VISIBLE_DEVICES").or_else(|| variable("NVIDIA_VISIBLE_DEVICES")).unwrap_or_default();
    list.split(',').map(str::trim).filter(|device| !device.is_empty()).map(str::to_owned).collect()
}

fn find_socket(state_dir: Option<&Path>) -> Option<PathBuf> {
    let folders = match state_dir {
        Some(folder) => vec![folder.to_owned()],
        None => folders::usual_folders("gpuledger-exporter"),
    };
    // A folder that cannot be entered must not be mistaken for one that no exporter has used.
    folders.iter().map(|folder| folder.join(LAUNCH_SOCKET)).find(|socket| socket.try_exists().unwrap_or(true))
}

fn ask(socket: &Path, request: &LaunchRequest) -> io::Result<LaunchResponse> {
    let mut stream = enforce::connect(socket)?;
    stream.write_all(format!("{}\n", serde_json::json!(request)).as_bytes())?;
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// Asks on another thread, since even connecting can hang if the exporter is stopped and its queue is full.
fn ask_with_timeout(socket: PathBuf, request: LaunchRequest) -> io::Result<LaunchResponse> {
    let (sender, receiver) = mpsc::channel();
    let _ = threads::spawn("ask", move || _ = sender.send(ask(&socket, &request)));
    receiver.recv_timeout(RESPONSE_TIMEOUT).unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

/// Returns the environment variables to set for the command.
fn variables(args: &RunArgs) -> Vec<(&'static str, String)> {
    let Some(socket) = find_socket(args.state_dir.as_deref()) else { return Vec::new() };
    let socket_exists = socket.exists();
    let request = LaunchRequest { visible: visible_devices(), is_task_prolog: args.task_prolog };
    let response = ask_with_timeout(socket.clone(), request).unwrap_or_else(|cause| {
        let socket = socket.display();
        let _ = writeln!(
            io::stderr(),
            "gpuledger-exporter: starting without limits, as no exporter answers at {socket}: {cause}"
        );
        LaunchResponse::default()
    });

    let mut variables = launch::variables(&response, variable);
    if socket_exists {
        variables.push((MARK_VARIABLE, "1".to_owned()));
    }
    variables
}

/// Replaces this process with the command. It fails as a shell does: with 127 if the command is not found, and with 126
/// if it cannot be run.
pub fn run(args: RunArgs) -> ExitCode {
    let variables = variables(&args);
    let Some((program, arguments)) = args.command.split_first() else {
        // A prolog that fails would end the task, so a failed write is ignored.
        let exports: String = variables.iter().map(|(name, value)| format!("export {name}={value}\n")).collect();
        let _ = super::print(&exports);
        return ExitCode::SUCCESS;
    };
    let cause = Command::new(program).args(arguments).envs(variables).exec();
    eprintln!("gpuledger-exporter: cannot run {}: {cause}", program.display());
    ExitCode::from(if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}
