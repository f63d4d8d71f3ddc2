//! Restarts a workload that has no scheduler, by running the operator's own programs.

use std::path::Path;
use std::process::Command;

use gpuledger_model::config::Config;
use gpuledger_model::workload::Workload;
use gpuledger_node::control::CapKey;
use gpuledger_node::input::reading::ProcessId;
use serde::{Deserialize, Serialize};

use crate::system::child;

/// The environment variables that tell a program what to restart. A tenant's text is never put on a command line.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hook(Vec<(String, String)>);

fn program(config: &Config) -> Result<&Path, String> {
    let program = config.control.restart_hook.as_deref().ok_or("no control.restart_hook is set")?;
    let usable = nix::unistd::access(program, nix::unistd::AccessFlags::X_OK);
    usable.map(|()| program).map_err(|cause| format!("{}: {}", program.display(), cause.desc()))
}

impl Hook {
    /// Checks that `control.restart_hook` can be run, and asks `control.restart_check` if there is one.
    pub fn prepare(workload: &Workload, key: &CapKey, clients: &[ProcessId], config: &Config) -> Result<Hook, String> {
        program(config)?;
        let pids: Vec<String> = clients.iter().map(|client| client.pid.to_string()).collect();
        let variables = [
            ("TENANT", key.tenant.clone()),
            ("GPU_UUID", key.slice_id.gpu.to_string()),
            ("WORKLOAD_KIND", <&str>::from(workload.kind).to_owned()),
            ("WORKLOAD_ID", workload.id.clone()),
            ("WORKLOAD_NAME", workload.name().to_owned()),
            ("PIDS", pids.join(" ")),
        ];
        let hook = Hook(variables.map(|(name, value)| (format!("GPULEDGER_{name}"), value)).into());

        let Some(check) = &config.control.restart_check else { return Ok(hook) };
        match child::output(&mut hook.command(check), "", config.mps.restart_timeout) {
            Ok(output) if output.status.success() => Ok(hook),
            Ok(output) => Err(format!("{} refuses: {}", check.display(), output.last_line())),
            Err(cause) => Err(format!("{}: {cause}", check.display())),
        }
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        let Hook(variables) = self;
        command.envs(variables.iter().map(|(name, value)| (name, value)));
        command
    }

    /// Runs the hook. The workload that it starts inherits its output, so that goes to the exporter's log and is not
    /// captured.
    pub fn carry_out(&self, config: &Config) -> Result<(), String> {
        let program = program(config)?;
        match child::status(self.command(program).stdout(std::io::stderr()), "", config.mps.restart_timeout) {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(format!("{} failed ({status})", program.display())),
            Err(cause) => Err(format!("{}: {cause}", program.display())),
        }
    }
}
