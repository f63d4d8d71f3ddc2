//! `gpuledger-exporter run` is the launcher: it starts a command under its tenant's present limits, and with the CUDA
//! shim if it is asked to. If either cannot be had, the command starts without it.

use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::mpsc;
use std::time::Duration;

use gpuledger_model::text::printable;
use gpuledger_service::program::folders;
use gpuledger_service::threads;
use gpuledger_shim_pages::messages::{SOCKET, SOCKET_VARIABLE};

use crate::collect::shim::{LaunchOutcome, PROBLEM_VARIABLE};
use crate::enforce::launch::shim::{self, PATH_VARIABLE, ShimError};
use crate::enforce::launch::{self, LaunchRequest, LaunchResponse, MARK_VARIABLE};
use crate::enforce::{self, LAUNCH_SOCKET};

/// This is longer than the exporter waits for a scheduler to report a new pod or job.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);
/// Some versions of Slurm cut a longer line of a task prolog's output short.
const MAX_EXPORT_BYTES: usize = 4_000;

type Variables = Vec<(&'static str, OsString)>;

/// The arguments of `run`.
#[derive(clap::Args)]
pub struct RunArgs {
    /// Ask the exporter that uses this state folder. Only its `launch` folder needs to be mounted [default: /var/lib/gpuledger-exporter]
    #[arg(long, value_name = "DIR", env = "GPULEDGER_STATE_DIR")]
    state_dir: Option<PathBuf>,
    /// Also load the CUDA shim, which counts and paces the command's kernel launches
    #[arg(long)]
    shim: bool,
    /// Print the variables in the form that Slurm's TaskProlog needs, instead of starting a command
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

fn state_folders(args: &RunArgs) -> Vec<PathBuf> {
    args.state_dir.clone().map_or_else(|| folders::usual_folders("gpuledger-exporter"), |folder| vec![folder])
}

/// Returns the state folder that an exporter has used, if there is one.
fn used_state_folder(args: &RunArgs) -> Option<PathBuf> {
    // A folder that cannot be entered must not be mistaken for one that no exporter has used.
    state_folders(args).into_iter().find(|folder| folder.join(LAUNCH_SOCKET).try_exists().unwrap_or(true))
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

fn is_exportable(value: &OsStr) -> bool {
    value.to_str().is_some_and(|text| text.len() <= MAX_EXPORT_BYTES && !text.contains('\n'))
}

/// Returns the variables that load the shim.
fn load_shim(args: &RunArgs, library_path: &OsStr) -> Result<Variables, ShimError> {
    let command = args.command.first().map(OsString::as_os_str);
    let prepared = shim::prepare(command, library_path, &shim::usual_bases())?;
    // With no exporter yet, the shim waits for one in the first of the folders.
    let state_dir = used_state_folder(args).unwrap_or_else(|| state_folders(args).remove(0));
    // The command may change its working folder. Without one, no relative path has any meaning.
    let socket = std::path::absolute(&state_dir).unwrap_or(state_dir).join(SOCKET);

    let variables = vec![(PATH_VARIABLE, prepared.library_path), (SOCKET_VARIABLE, socket.into())];
    match variables.iter().find(|(_, value)| args.task_prolog && !is_exportable(value)) {
        Some((name, _)) => Err(ShimError::NotExportable(name)),
        None => Ok(variables),
    }
}

/// Returns the variables that load the shim, or else says why it is not loaded and returns those that mark that.
fn shim_variables(args: &RunArgs) -> (Variables, LaunchOutcome) {
    let library_path = std::env::var_os(PATH_VARIABLE).unwrap_or_default();
    let error = match load_shim(args, &library_path) {
        Ok(variables) => return (variables, LaunchOutcome::Loaded),
        Err(error) => error,
    };
    let _ =
        writeln!(io::stderr(), "gpuledger-exporter: starting without the shim, as {}", printable(&error.to_string()));

    let mut variables = vec![(PROBLEM_VARIABLE, <&str>::from(error.outcome()).into())];
    let cleaned = shim::without_earlier_launches(&library_path);
    if cleaned != library_path && (!args.task_prolog || is_exportable(&cleaned)) {
        variables.push((PATH_VARIABLE, cleaned));
    }
    (variables, error.outcome())
}

/// Asks the exporter for the command's limits, and returns the variables that set them.
fn limit_variables(args: &RunArgs, shim: Option<LaunchOutcome>) -> Vec<(&'static str, String)> {
    let Some(socket) = used_state_folder(args).map(|folder| folder.join(LAUNCH_SOCKET)) else { return Vec::new() };
    let socket_exists = socket.exists();
    let request = LaunchRequest { visible: visible_devices(), is_task_prolog: args.task_prolog, shim };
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
    let (variables, outcome) = args.shim.then(|| shim_variables(&args)).unzip();
    let mut variables = variables.unwrap_or_default();
    variables.extend(limit_variables(&args, outcome).into_iter().map(|(name, value)| (name, value.into())));

    let Some((program, arguments)) = args.command.split_first() else {
        // A prolog that fails would end the task, so a failed write is ignored.
        let exports: String =
            variables.iter().map(|(name, value)| format!("export {name}={}\n", value.display())).collect();
        let _ = super::print(&exports);
        return ExitCode::SUCCESS;
    };
    let cause = Command::new(program).args(arguments).envs(variables).exec();
    eprintln!("gpuledger-exporter: cannot run {}: {cause}", program.display());
    ExitCode::from(if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}
