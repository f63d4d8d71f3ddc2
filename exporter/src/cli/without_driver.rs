//! `gpuledger-exporter without-driver` runs a command while the exporter has released the driver.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::Context;

use crate::collect::nvml::sampling::DriverLocks;

const RELEASE_TIMEOUT: Duration = Duration::from_secs(30);

/// The arguments of `without-driver`.
#[derive(clap::Args)]
pub struct WithoutDriverArgs {
    /// Ask the exporter that uses this state folder to release the driver [default: /var/lib/gpuledger-exporter]
    #[arg(long, value_name = "DIR", env = "GPULEDGER_STATE_DIR")]
    state_dir: Option<PathBuf>,
    /// Run this command, with its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required = true)]
    command: Vec<OsString>,
}

/// Runs the command, and returns its exit status as a shell would report it.
pub fn run(args: WithoutDriverArgs) -> anyhow::Result<ExitCode> {
    let state_dir = args.state_dir.unwrap_or_else(super::used_state_folder);
    let (program, arguments) = args.command.split_first().context("no command is given")?;
    let _request = DriverLocks::new(&state_dir).request(RELEASE_TIMEOUT)?;
    let status =
        Command::new(program).args(arguments).status().with_context(|| format!("cannot run {}", program.display()))?;
    Ok(ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
}
