//! Carries out an operator's commands.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use gpuledger_model::config::Config;
use gpuledger_model::text::join_with_and;
use gpuledger_node::control::{CapKey, EffectiveMode, ManualCap, ShimClient, SliceId};
use gpuledger_service::threads::lock;

use super::EnforcementLoop;
use crate::enforce::Status;
use crate::enforce::commands::{Command, Reply};

const WRITE_TIMEOUT: Duration = Duration::from_secs(2);

/// Whether `--gpu` selects the slice. Without the flag, every slice is selected.
fn is_selected(slice: &SliceId, selector: Option<&str>) -> bool {
    let Some(selector) = selector else { return true };
    let (gpu, instance) = selector.split_once('/').unwrap_or((selector, ""));
    slice.gpu.as_str().starts_with(gpu) && (instance.is_empty() || *slice.slice == *instance)
}

impl EnforcementLoop {
    /// Carries out the command, and writes the reply to the operator's connection.
    pub(super) fn reply_to(&mut self, command: Command, mut stream: &UnixStream, config: &Config) {
        let reply = serde_json::json!(self.execute(command, config));
        // The command has taken effect even if nobody reads the reply.
        let _ = stream.set_nonblocking(false).and(stream.set_write_timeout(Some(WRITE_TIMEOUT)));
        let _ = stream.write_all(format!("{reply}\n").as_bytes());
    }

    /// Carries out a command while no exporter is running. Asking for the status changes nothing.
    pub fn execute_offline(mut self, command: Command) -> Reply {
        let file = self.context.config.get();
        if !matches!(command, Command::Status) {
            self.recover();
        }
        self.forget_ended_jobs();
        let mut status = self.execute(command, &file.config)?;
        status.problems.push("the exporter is not running, so the launcher gives no limits".to_owned());
        Ok(status)
    }

    fn execute(&mut self, command: Command, config: &Config) -> Reply {
        match command {
            Command::Status => return Ok(self.status(config)),
            Command::Cap { tenant, slice, cap } => self.cap(&tenant, slice.as_deref(), &cap, config)?,
            Command::Release { tenant, slice } => {
                let is_released = |key: &CapKey| key.tenant == tenant && is_selected(&key.slice_id, slice.as_deref());
                if self.controller.withdraw(is_released, "an operator released it", self.link.now()) == 0 {
                    return Err(format!("{tenant} has no cap there"));
                }
            }
            Command::Restore { keep_on } => {
                self.journal.entries.switched_off |= !keep_on;
                if !keep_on {
                    self.finish_restarts(config);
                }
                self.restore("an operator restored the node", config);
            }
            Command::Restart { tenant, slice } => {
                return self.restart_jobs(tenant.as_deref(), slice.as_deref(), config);
            }
            Command::Resume => {
                self.journal.set_aside()?;
                // An aggregator that is still paused says so again in its next receipt.
                self.journal.entries.switched_off = false;
                lock(&self.link.shared).pause = None;
            }
        }
        self.reconcile(config);
        self.check_journal()?;
        Ok(self.status(config))
    }

    fn restart_jobs(&mut self, tenant: Option<&str>, slice: Option<&str>, config: &Config) -> Reply {
        if !self.observed.has_clients_listed() {
            return Err("the exporter has not read the GPUs yet; try again after a window".to_owned());
        }
        let selects =
            |key: &CapKey| tenant.is_none_or(|tenant| key.tenant == tenant) && is_selected(&key.slice_id, slice);
        let restarts = self.free_jobs(selects, config);
        Ok(Status { restarts, ..self.status(config) })
    }

    fn cap(&mut self, tenant: &str, slice: Option<&str>, cap: &ManualCap, config: &Config) -> Result<(), String> {
        match self.mode(config) {
            EffectiveMode::Enforce => self.check_journal()?,
            EffectiveMode::Paused => {
                return Err("enforcement is paused on the fleet; see `gpuledger control`".to_owned());
            }
            EffectiveMode::SwitchedOff => {
                return Err("control is switched off here; `control resume` switches it on".to_owned());
            }
            EffectiveMode::DryRun | EffectiveMode::Off => {
                return Err("a cap needs control.mode = \"enforce\"".to_owned());
            }
        }

        // A configured tenant can be capped on a named slice before it has a client there.
        let can_cap_ahead = config.tenants.policy(tenant).is_some() && slice.is_some();
        let mut keys: BTreeSet<CapKey> = self
            .controller
            .mps_slices()
            .filter(|(candidate, tenants)| is_selected(candidate, slice) && (tenants.contains(tenant) || can_cap_ahead))
            .map(|(candidate, _)| CapKey { slice_id: candidate.clone(), tenant: tenant.to_owned() })
            .collect();
        let is_tenants = |client: &&ShimClient| {
            is_selected(&client.slice_id, slice)
                && client.owner.tenant.as_ref().is_some_and(|owner| owner.name == tenant)
        };
        let shim_clients = || self.controller.shim_clients().iter().filter(is_tenants);
        let paceable = shim_clients().filter(|client| client.is_paceable);
        keys.extend(paceable.map(|client| CapKey { slice_id: client.slice_id.clone(), tenant: tenant.to_owned() }));

        if keys.is_empty() && shim_clients().next().is_some() {
            return Err(format!(
                "{tenant} is only observed there, as its processes use several GPUs or NCCL, or its shim cannot hold \
                 them; `doctor` says which, and control.pace_multi_gpu = true paces the former too"
            ));
        }
        if keys.is_empty() {
            let slices =
                self.controller.mps_slices().map(|(slice, tenants)| format!("{slice} ({})", join_with_and(tenants)));
            let slices = join_with_and(slices);
            let slices = if slices.is_empty() { "no slice" } else { &slices };
            return Err(format!(
                "{tenant} has no MPS client there, and no process with the shim; there are MPS clients on {slices}"
            ));
        }
        for key in &keys {
            self.controller.check_manual_cap(key, cap, config)?;
        }
        for key in keys {
            self.controller.set_manual_cap(key, cap, self.link.now(), config)?;
        }
        Ok(())
    }
}
