//! The operator's own programs, for a workload that no scheduler restarts.

use std::path::Path;
use std::process::Command;

use gpuledger_model::config::Config;
use gpuledger_model::workload::Workload;
use gpuledger_node::control::Key;
use gpuledger_node::input::reading::ProcessId;
use serde::{Deserialize, Serialize};

use crate::system::child;

/// The variables that tell a program what to restart. A tenant's text is never part of a command line.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hook(Vec<(String, String)>);

fn program(config: &Config) -> Result<&Path, String> {
    let program = config.control.restart_hook.as_deref().ok_or("no control.restart_hook is set")?;
    let usable = nix::unistd::access(program, nix::unistd::AccessFlags::X_OK);
    usable.map(|()| program).map_err(|cause| format!("{}: {}", program.display(), cause.desc()))
}

impl Hook {
    pub fn check(workload: &Workload, key: &Key, clients: &[ProcessId], config: &Config) -> Result<Hook, String> {
        program(config)?;
        let variables = [
            ("TENANT", key.tenant.clone()),
            ("GPU_UUID", key.spot.gpu.to_string()),
            ("WORKLOAD_KIND", <&str>::from(workload.kind).to_owned()),
            ("WORKLOAD_ID", workload.id.clone()),
            ("WORKLOAD_NAME", workload.name().to_owned()),
            ("PIDS", Vec::from_iter(clients.iter().map(|own| own.pid.to_string())).join(" ")),
        ];
        let hook = Hook(variables.map(|(name, value)| (format!("GPULEDGER_{name}"), value)).into());
        let Some(check) = &config.control.restart_check else { return Ok(hook) };
        match child::output(&mut hook.command(check), "", config.mps.restart_timeout) {
            Ok(said) if said.status.success() => Ok(hook),
            Ok(said) => Err(format!("{} refuses: {}", check.display(), said.last_words())),
            Err(cause) => Err(format!("{}: {cause}", check.display())),
        }
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.envs(self.0.iter().map(|(name, value)| (name, value)));
        command
    }

    /// What it starts inherits its output, so that goes to the exporter's log and is not held.
    pub fn carry_out(&self, config: &Config) -> Result<(), String> {
        let program = program(config)?;
        match child::status(self.command(program).stdout(std::io::stderr()), "", config.mps.restart_timeout) {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(format!("{} failed ({status})", program.display())),
            Err(cause) => Err(format!("{}: {cause}", program.display())),
        }
    }
}
