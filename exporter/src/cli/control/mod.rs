//! `gpuledger-exporter control` shows the node's caps and paces, and lets an operator set and remove them.

mod render;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use gpuledger_model::text::printable;
use gpuledger_node::control::ManualCap;
use gpuledger_service::config::{ConfigFile, LiveConfig};

use super::ConfigArg;
use crate::collect::host::Roots;
use crate::enforce::commands::{self, Command};

const MAX_CAP_DURATION: Duration = Duration::from_secs(30 * 86_400);
const MAX_REASON_CHARS: usize = 200;

/// The arguments of `control`.
#[derive(clap::Args)]
pub struct ControlArgs {
    #[command(subcommand)]
    command: Option<ControlCommand>,
    /// Print the status as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Control the exporter that uses this state folder [default: /var/lib/gpuledger-exporter]
    #[arg(long, value_name = "DIR", env = "GPULEDGER_STATE_DIR", global = true)]
    state_dir: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum ControlCommand {
    /// Show the caps, the jobs that have an MPS limit, and the MPS daemons and their clients (the default)
    Status,
    /// Cap a tenant by hand, for a limited time
    Cap {
        #[command(flatten)]
        selection: Selection,
        /// Processes that have the shim get this percentage of the device's time, from now. Other MPS clients together
        /// get this percentage of the slice's threads, from their next start
        #[arg(value_parser = parse_percent)]
        percent: u32,
        /// Limit its GPU memory to this many MiB, for all its MPS clients together. Only an MPS limit can do this
        #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u64).range(1..1 << 32))]
        memory_mib: Option<u64>,
        /// Remove the cap after this time, which is at most 30 days
        #[arg(long = "for", value_name = "TIME", default_value = "1h", value_parser = parse_duration)]
        duration: Duration,
        /// Restart the tenant's workloads so that an MPS limit applies now, if it is restartable. A pace needs no restart
        #[arg(long)]
        restart: bool,
        /// Say why the tenant is capped. The tenant sees this text on its statement
        #[arg(long, value_name = "TEXT", value_parser = parse_reason)]
        reason: String,
    },
    /// Remove a tenant's cap. A paced job is free at once, and a running MPS client keeps its limit
    Release {
        #[command(flatten)]
        selection: Selection,
        /// Also restart the tenant's jobs that keep an MPS limit, if it is restartable
        #[arg(long)]
        restart: bool,
    },
    /// Restart the jobs that keep an MPS limit whose cap is gone, where their tenants are restartable
    Restart {
        /// Restart only the jobs of the tenant with this name
        tenant: Option<String>,
        /// Restart only the jobs on the GPU whose UUID begins with this. Add /giN/ciN for one MIG instance
        #[arg(long, value_name = "UUID")]
        gpu: Option<String>,
    },
    /// Remove every cap and pace, restore the daemons' settings and switch control off. This also works while no exporter runs
    Restore {
        /// Also restart the jobs that keep an MPS limit, where their tenants are restartable. This needs a running exporter
        #[arg(long)]
        restart: bool,
        /// Leave control switched on
        #[arg(long)]
        keep_on: bool,
        #[command(flatten)]
        config: ConfigArg,
        #[command(flatten)]
        roots: Roots,
    },
    /// Switch control on again
    Resume,
}

/// The tenant and the slices that a command is about.
#[derive(clap::Args)]
struct Selection {
    /// Act on the tenant with this name
    tenant: String,
    /// Act only on the GPU whose UUID begins with this. Add /giN/ciN for one MIG instance [default: wherever the tenant is]
    #[arg(long, value_name = "UUID")]
    gpu: Option<String>,
}

fn parse_percent(text: &str) -> Result<u32, &'static str> {
    text.trim_end_matches('%').parse().map_err(|_| "expected a whole percentage, such as 40")
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    match gpuledger_model::time::parse_duration(text) {
        Ok(duration) if !duration.is_zero() && duration <= MAX_CAP_DURATION => Ok(duration),
        _ => Err("expected a time of up to 30 days, such as 90m or 2h"),
    }
}

fn parse_reason(text: &str) -> Result<String, String> {
    match text.trim().chars().count() {
        1..=MAX_REASON_CHARS => Ok(text.trim().to_owned()),
        _ => Err(format!("a reason has 1 to {MAX_REASON_CHARS} characters")),
    }
}

pub fn run(args: ControlArgs) -> anyhow::Result<()> {
    let restart_command = match &args.state_dir {
        Some(folder) => format!("gpuledger-exporter control restart --state-dir {}", folder.display()),
        None => "gpuledger-exporter control restart".to_owned(),
    };
    let state_dir = args.state_dir.unwrap_or_else(super::used_state_folder);
    // With `--restart`, this follows the command.
    let mut then_restart = None;
    // These two are used only if no exporter is running.
    let mut config_path = None;
    let mut host_roots = Roots { proc_root: "/proc".into(), sys_root: "/sys".into(), node: None };
    let command = match args.command.unwrap_or(ControlCommand::Status) {
        ControlCommand::Status => Command::Status,
        ControlCommand::Cap {
            selection: Selection { tenant, gpu },
            percent,
            memory_mib,
            duration,
            restart,
            reason,
        } => {
            let cap = ManualCap { percent, memory_mib, lasts_ms: duration.as_millis() as i64, restart, reason };
            Command::Cap { tenant, slice: gpu, cap }
        }
        ControlCommand::Release { selection: Selection { tenant, gpu }, restart } => {
            then_restart = restart.then(|| Command::Restart { tenant: Some(tenant.clone()), slice: gpu.clone() });
            Command::Release { tenant, slice: gpu }
        }
        ControlCommand::Restart { tenant, gpu } => Command::Restart { tenant, slice: gpu },
        ControlCommand::Restore { restart, keep_on, config, roots } => {
            then_restart = restart.then_some(Command::Restart { tenant: None, slice: None });
            config_path = config.config;
            host_roots = roots;
            Command::Restore { keep_on }
        }
        ControlCommand::Resume => Command::Resume,
    };
    let is_restore = matches!(command, Command::Restore { .. });
    let is_restart = then_restart.is_some() || matches!(command, Command::Restart { .. });

    let offline_context = || {
        // The file is not checked as strictly as at a start: a price that can never apply, or a roster that cannot
        // be read, must not keep caps in place.
        let file = match ConfigFile::load(config_path.as_deref()) {
            Err(_) if is_restore => ConfigFile::load_without_terms(config_path.as_deref()),
            loaded => loaded,
        };
        let file = file.map_err(|error| error.to_string())?;
        host_roots.context(LiveConfig::fixed(file), None).map_err(|error| error.to_string())
    };
    let execute =
        |command| commands::execute(&state_dir, command, offline_context).map_err(|cause| anyhow!(printable(&cause)));
    let mut status = execute(command)?;
    if let Some(restart) = then_restart {
        status = execute(restart).context("the caps are removed, but no job was restarted")?;
    }
    let text = if args.json {
        serde_json::to_string_pretty(&status)? + "\n"
    } else {
        render::status(&status, is_restart, &restart_command)?
    };
    super::print(&text)?;

    let has_failed = status.restarts.iter().any(|restart| restart.failure.is_some());
    anyhow::ensure!(!has_failed, "not every job could be restarted");
    let unrestored = status.unrestored.len();
    anyhow::ensure!(
        !is_restore || unrestored == 0,
        "{unrestored} of the daemons' settings could not be put back; a running exporter keeps trying"
    );
    Ok(())
}
