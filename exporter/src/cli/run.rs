//! `gpuledger-exporter run`: starts a command under its tenant's present limits. Nothing keeps it from starting.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::mpsc;
use std::time::Duration;

use gpuledger_service::program::folders;
use gpuledger_service::threads;

use crate::enforce::launch::{self, Answer, MARK_VARIABLE, Question};
use crate::enforce::{self, LAUNCH_SOCKET};

/// Longer than the exporter waits to hear of a new pod or job.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct RunArgs {
    /// The exporter's state folder, or one in which its `launch` folder is mounted [default: /var/lib/gpuledger-exporter]
    #[arg(long, value_name = "DIR", env = "GPULEDGER_STATE_DIR")]
    state_dir: Option<PathBuf>,
    /// Instead: print the limits as Slurm's TaskProlog must
    #[arg(long, conflicts_with = "command")]
    task_prolog: bool,
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required_unless_present = "task_prolog")]
    command: Vec<OsString>,
}

fn ask(socket: &Path, question: &Question) -> io::Result<Answer> {
    let (mut stream, mut line) = (enforce::connect(socket)?, String::new());
    stream.write_all(format!("{}\n", serde_json::json!(question)).as_bytes())?;
    BufReader::new(stream).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

fn variables(args: &RunArgs) -> Vec<(&'static str, String)> {
    let variable = |name: &str| std::env::var(name).ok();
    let visible = ["CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"].into_iter().find_map(variable).unwrap_or_default();
    let visible = visible.split(',').map(str::trim).filter(|own| !own.is_empty()).map(str::to_owned).collect();
    let question = Question { visible, for_another: args.task_prolog };
    let folders = args.state_dir.clone().map_or_else(|| folders::usual_folders("gpuledger-exporter"), |own| vec![own]);
    // A folder that cannot be entered must not pass for one that no exporter has used.
    let Some(socket) = folders.iter().map(|own| own.join(LAUNCH_SOCKET)).find(|own| own.try_exists().unwrap_or(true))
    else {
        return Vec::new();
    };
    let (is_there, shown) = (socket.exists(), socket.display().to_string());
    // Even to connect can hang, where the exporter is stopped and its queue is full.
    let (said, heard) = mpsc::channel();
    let _ = threads::spawn("ask", move || _ = said.send(ask(&socket, &question)));
    let answer = heard.recv_timeout(PATIENCE).unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
    let answer = answer.unwrap_or_else(|cause| {
        let _ = writeln!(
            io::stderr(),
            "gpuledger-exporter: starting without limits, as no exporter answers at {shown}: {cause}"
        );
        Answer::default()
    });
    launch::variables(&answer, variable).into_iter().chain(is_there.then(|| (MARK_VARIABLE, "1".to_owned()))).collect()
}

/// It fails as a shell does: with 127 for a command that is not found, and 126 for one that cannot be run.
pub fn run(args: RunArgs) -> ExitCode {
    let variables = variables(&args);
    let Some((program, words)) = args.command.split_first() else {
        // A prolog that fails ends the task.
        let _ =
            super::print(&String::from_iter(variables.iter().map(|(name, value)| format!("export {name}={value}\n"))));
        return ExitCode::SUCCESS;
    };
    let cause = Command::new(program).args(words).envs(variables).exec();
    eprintln!("gpuledger-exporter: cannot run {}: {cause}", program.display());
    ExitCode::from(if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}
