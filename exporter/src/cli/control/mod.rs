//! `gpuledger-exporter control` shows the node's caps, and lets an operator set and remove them.

mod render;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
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
    /// Show the caps, the MPS daemons and their clients (the default)
    Status,
    /// Cap a tenant by hand, for a limited time
    Cap {
        #[command(flatten)]
        selection: Selection,
        /// Limit all the tenant's clients together to this percentage of the slice's threads
        #[arg(value_parser = parse_percent)]
        percent: u32,
        /// Limit its GPU memory to this many MiB, for all its clients together
        #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u64).range(1..1 << 32))]
        memory_mib: Option<u64>,
        /// Remove the cap after this time, which is at most 30 days
        #[arg(long = "for", value_name = "TIME", default_value = "1h", value_parser = parse_duration)]
        duration: Duration,
        /// Restart the tenant's workloads, if it is restartable. Otherwise the cap applies from their next start
        #[arg(long)]
        restart: bool,
        /// Say why the tenant is capped. The tenant sees this text on its statement
        #[arg(long, value_name = "TEXT", value_parser = parse_reason)]
        reason: String,
    },
    /// Remove a tenant's cap
    Release(Selection),
    /// Remove every cap, restore the daemons' settings and switch control off. This also works while no exporter runs
    Restore {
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
    let state_dir = args.state_dir.unwrap_or_else(super::used_state_folder);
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
        ControlCommand::Release(Selection { tenant, gpu }) => Command::Release { tenant, slice: gpu },
        ControlCommand::Restore { keep_on, config, roots } => {
            config_path = config.config;
            host_roots = roots;
            Command::Restore { keep_on }
        }
        ControlCommand::Resume => Command::Resume,
    };
    let is_restore = matches!(command, Command::Restore { .. });

    let offline_context = || {
        // The file is not checked as strictly as at a start: a price that can never apply must not keep caps in place.
        let file = ConfigFile::load(config_path.as_deref()).map_err(|error| error.to_string())?;
        host_roots.context(LiveConfig::fixed(file), None).map_err(|error| error.to_string())
    };
    let status = commands::execute(&state_dir, command, offline_context).map_err(|cause| anyhow!(printable(&cause)))?;
    let text = if args.json { serde_json::to_string_pretty(&status)? + "\n" } else { render::status(&status)? };
    super::print(&text)?;

    let unrestored = status.unrestored.len();
    anyhow::ensure!(
        !is_restore || unrestored == 0,
        "{unrestored} of the daemons' settings could not be put back; a running exporter keeps trying"
    );
    Ok(())
}
