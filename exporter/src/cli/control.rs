//! `gpuledger-exporter control`

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use gpuledger_model::text::{printable, table};
use gpuledger_node::control::{ManualCap, Record};
use gpuledger_service::config::LiveConfig;

use super::ConfigArg;
use crate::collect::host::Roots;
use crate::enforce::orders::{self, Order};
use crate::enforce::{ClientStatus, Status};

const LONGEST: Duration = Duration::from_secs(30 * 86_400);
const LONGEST_REASON: usize = 200;

#[derive(clap::Args)]
pub struct ControlArgs {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// The exporter's state folder [default: /var/lib/gpuledger-exporter]
    #[arg(long, value_name = "DIR", env = "GPULEDGER_STATE_DIR", global = true)]
    state_dir: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the caps, the MPS daemons and their clients (the default)
    Status,
    /// Cap a tenant by hand, for a time
    Cap {
        #[command(flatten)]
        whose: Whose,
        /// Of the slice's threads, for all the tenant's clients together
        #[arg(value_parser = percent)]
        percent: u32,
        /// Likewise of its memory
        #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u64).range(1..1 << 32))]
        memory_mib: Option<u64>,
        /// How long it lasts, up to 30 days
        #[arg(long = "for", value_name = "TIME", default_value = "1h", value_parser = lifetime)]
        lasts: Duration,
        /// Restart its workloads, if it is restartable; otherwise the cap waits for their next start
        #[arg(long)]
        restart: bool,
        /// The tenant sees this on its statement
        #[arg(long, value_name = "TEXT", value_parser = reason)]
        reason: String,
    },
    /// Take a tenant's cap away
    Release(Whose),
    /// Take every cap away, put the daemons' settings back and switch control off; works without the exporter too
    Restore {
        /// Do not switch control off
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

#[derive(clap::Args)]
struct Whose {
    tenant: String,
    /// A GPU's UUID or its beginning, and /giN/ciN for one MIG instance [default: wherever the tenant is]
    #[arg(long, value_name = "UUID")]
    gpu: Option<String>,
}

fn percent(text: &str) -> Result<u32, &'static str> {
    text.trim_end_matches('%').parse().map_err(|_| "expected a whole percentage, such as 40")
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let time = gpuledger_model::time::parse_duration(text).ok().filter(|own| !own.is_zero() && *own <= LONGEST);
    time.ok_or("expected a time of up to 30 days, such as 90m or 2h")
}

fn reason(text: &str) -> Result<String, String> {
    match text.trim().chars().count() {
        1..=LONGEST_REASON => Ok(text.trim().to_owned()),
        _ => Err(format!("a reason has 1 to {LONGEST_REASON} characters")),
    }
}

pub fn run(args: ControlArgs) -> anyhow::Result<()> {
    let state_dir = args.state_dir.unwrap_or_else(super::used_state_folder);
    let (mut host, mut is_restore) =
        ((None, Roots { proc_root: "/proc".into(), sys_root: "/sys".into(), node: None }), false);
    let order = match args.command.unwrap_or(Command::Status) {
        Command::Status => Order::Status,
        Command::Cap { whose: Whose { tenant, gpu }, percent, memory_mib, lasts, restart, reason } => {
            let cap = ManualCap { percent, memory_mib, lasts_ms: lasts.as_millis() as i64, restart, reason };
            Order::Cap { tenant, slice: gpu, cap }
        }
        Command::Release(Whose { tenant, gpu }) => Order::Release { tenant, slice: gpu },
        Command::Restore { keep_on, config, roots } => {
            (host, is_restore) = ((config.config, roots), true);
            Order::Restore { keep_on }
        }
        Command::Resume => Order::Resume,
    };
    let context = || {
        // A price that can never apply must not keep caps from being taken back.
        let file = gpuledger_service::config::ConfigFile::load(host.0.as_deref()).map_err(|error| error.to_string())?;
        host.1.context(LiveConfig::fixed(file), None).map_err(|error| error.to_string())
    };
    let status = orders::give(&state_dir, order, context).map_err(|cause| anyhow!(printable(&cause)))?;
    super::print(&if args.json { serde_json::to_string_pretty(&status)? + "\n" } else { in_words(&status)? })?;
    let left = status.unrestored.len();
    anyhow::ensure!(
        !is_restore || left == 0,
        "{left} of the daemons' settings could not be put back; a running exporter keeps trying"
    );
    Ok(())
}

fn table<const N: usize>(
    text: &mut String,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> std::fmt::Result {
    let rows = Vec::from_iter(rows.map(|row| row.map(|cell| printable(&cell)).into()));
    if rows.is_empty() {
        Ok(())
    } else {
        writeln!(text, "\n{}", table::layout(header.map(str::to_owned).into(), rows, []))
    }
}

fn client_row(ClientStatus { pid, tenant, workload, spot, scope, limits, reachable }: &ClientStatus) -> [String; 9] {
    let or_unknown = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    [
        pid.to_string(),
        tenant.clone(),
        workload.clone(),
        spot.to_string(),
        or_unknown(
            scope
                .as_ref()
                .map(|own| own.namespace.iter().fold(own.server.clone(), |server, name| format!("{server}/{name}"))),
        ),
        or_unknown(limits.threads_percent.map(|own| format!("{own}%"))),
        or_unknown(limits.memory_mib.map(|own| format!("{own} MiB"))),
        or_unknown(limits.low_priority.map(|low| if low { "low" } else { "normal" }.to_owned())),
        if *reachable { "yes" } else { "no" }.to_owned(),
    ]
}

fn in_words(status: &Status) -> Result<String, std::fmt::Error> {
    let mut text = format!("Control: {}.\n", <&str>::from(status.state));
    let pause = status.pause.iter().map(|own| format!("the fleet is paused since {}: {}", own.since, own.reason));
    let unrestored = status.unrestored.iter().map(|own| format!("not yet restored: {own}"));
    for line in pause.chain(status.problems.iter().cloned()).chain(unrestored) {
        writeln!(text, "Note: {}.", printable(&line))?;
    }
    if status.caps.is_empty() {
        text.push_str("No tenant is capped. A client keeps the limits that it started under.\n");
    }
    let caps = status.caps.iter().map(|cap| {
        let action = cap.open.as_ref().map(|own| &own.action);
        let stage = action.map_or("settled".to_owned(), |own| format!("{} {}", own.step, own.stage));
        let way = action.and_then(|own| own.way).map(|own| own.to_string()).unwrap_or_default();
        let (percent, remark) =
            (format!("{}%", cap.percent), action.and_then(|own| own.remark.clone()).unwrap_or_default());
        [
            cap.key.tenant.clone(),
            cap.key.spot.to_string(),
            percent,
            if cap.dry_run { "dry run".into() } else { stage },
            way,
            remark,
        ]
    });
    table(&mut text, ["Capped", "Slice", "To", "State", "Way", "Note"], caps)?;
    let daemons = status.daemons.iter().map(|own| {
        let state = own.failure.clone().unwrap_or_else(|| "answers".to_owned());
        [own.pipe_directory.display().to_string(), own.protocol.clone().unwrap_or_default(), state]
    });
    table(&mut text, ["Daemon", "Protocol", "State"], daemons)?;
    let header = ["Client", "Tenant", "Workload", "Slice", "Server", "Threads", "Memory", "Priority", "Reachable"];
    table(&mut text, header, status.clients.iter().map(client_row))?;
    let recent = status.recent.iter().map(|Record { end, action, .. }| {
        let (end, change) = (end.map(|own| own.to_string()).unwrap_or_default(), action.change_in_words());
        [end, action.tenant.clone(), action.step.to_string(), change, action.state().to_owned(), action.reason.clone()]
    });
    table(&mut text, ["Ended", "Tenant", "Step", "Change", "Outcome", "Reason"], recent)?;
    Ok(text)
}
