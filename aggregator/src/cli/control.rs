//! `gpuledger control` lists the fleet's throttling actions, and pauses or resumes enforcement on every node.

use std::time::{Duration, SystemTime};

use gpuledger_billing::{JobLimit, Throttle};
use gpuledger_model::finding::Finding;
use gpuledger_model::finding::control::Pause;
use gpuledger_model::text::table::{SIMULATED_NOTICE, layout};
use gpuledger_model::text::{join_with_and, printable};
use gpuledger_model::time::Timestamp;

use super::{CommonArgs, ListFormat, parse_reason, print_line};
use crate::ledger::FleetControl;

/// The arguments of `gpuledger control`.
#[derive(clap::Args)]
pub struct ControlArgs {
    #[command(subcommand)]
    command: Option<Command>,
    /// List the actions that ended within this time, as well as those that are under way
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = gpuledger_model::time::parse_duration)]
    last: Duration,
    /// Print the list in this format
    #[arg(long, value_enum, default_value_t)]
    format: ListFormat,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make every node remove its caps and paces now, and carry on as a dry run
    Pause {
        /// Show this reason in `gpuledger control` and on the nodes
        #[arg(long, value_parser = parse_reason, default_value = "no reason was given")]
        reason: String,
        /// Also restart the running jobs that keep an MPS limit, where their tenants allow restarts
        #[arg(long)]
        restart: bool,
    },
    /// End the pause, so that each node follows its control.mode again
    Resume,
}

fn actions_table(actions: &[Finding]) -> String {
    let row = |finding: &Finding| {
        let action = finding.action.as_ref().filter(|action| action.job.is_none())?;
        let [began, location, change, restarts, state, reason] = Throttle::new(finding, action).table_cells();
        let (change, state) =
            if action.dry_run { (action.describe_change(), "dry run".to_owned()) } else { (change, state) };
        let way = action.mechanism.map(|mechanism| mechanism.to_string()).unwrap_or_default();
        let tenant = action.tenant.clone();
        let victim = action.victim.clone().unwrap_or_default();
        Some(
            [began, location, tenant, victim, change, way, restarts, state, reason].map(|cell| printable(&cell)).into(),
        )
    };
    let rows: Vec<_> = actions.iter().filter_map(row).collect();
    if rows.is_empty() {
        return "No cap has changed in that time.".to_owned();
    }
    let header = ["Began", "Where", "Tenant", "For", "Cap", "Way", "Restarts", "Outcome", "Reason"].map(str::to_owned);
    layout(header.into(), rows, 6..7)
}

/// Lists the running jobs that have an MPS limit and, during a pause, says how to free them.
fn limited_jobs(FleetControl { pause, actions, .. }: &FleetControl) -> String {
    let mut rows = Vec::new();
    let mut has_restartable = false;
    for finding in actions.iter().filter(|finding| finding.end.is_none()) {
        let Some(action) = &finding.action else { continue };
        let Some(job) = &action.job else { continue };
        has_restartable |= job.restartable;
        let [workload, location, limit, since, _] = JobLimit::new(finding, action).table_cells();
        let restartable = if job.restartable { "yes" } else { "no" }.to_owned();
        let note = action.remark.clone().unwrap_or_default();
        let row = [action.tenant.clone(), workload, location, limit, since, restartable, note];
        rows.push(row.map(|cell| printable(&cell)).into());
    }
    if rows.is_empty() {
        return "No node reports a running job that has an MPS limit from gpuledger.".to_owned();
    }

    let header = ["Tenant", "Job", "Where", "Limit of each client", "Since", "Restartable", "Note"].map(str::to_owned);
    let table = layout(header.into(), rows, []);
    let offer = match pause {
        None => String::new(),
        Some(_) if !has_restartable => "\n\nNone of their tenants allows restarts, so ask the jobs' owners.".to_owned(),
        Some(Pause { restart_ordered: None, .. }) => {
            "\n\nTo restart those that are restartable, run `gpuledger control pause --restart`.".to_owned()
        }
        Some(Pause { restart_ordered: Some(ordered), .. }) => format!(
            "\n\nThe nodes were told at {} to restart those that are restartable. `gpuledger control` shows which are \
             left and why, and `gpuledger control pause --restart` tries again.",
            ordered.floor(1_000)
        ),
    };
    format!("These running jobs still have an MPS limit, which only their end or a restart removes:\n\n{table}{offer}")
}

fn describe(fleet: &FleetControl) -> String {
    let FleetControl { pause, nodes, actions } = fleet;
    let mut text = String::from(if actions.iter().any(|finding| finding.simulated) { SIMULATED_NOTICE } else { "" });
    text += &match pause {
        Some(pause) => {
            format!("Enforcement is paused since {}: {}\n", pause.since.floor(1_000), printable(&pause.reason))
        }
        None => "Enforcement is not paused.\n".to_owned(),
    };
    for (state, names) in nodes {
        text += &(printable(&format!("{state}: {}", join_with_and(names))) + "\n");
    }
    format!("{text}\n{}\n\n{}\n", actions_table(actions), limited_jobs(fleet))
}

fn pause(common: &CommonArgs, reason: String, restart: bool) -> anyhow::Result<()> {
    let ledger = common.existing_ledger()?;
    print_line(if ledger.set_pause(Some(reason))? {
        "Paused. A node that limits anything learns of it within two seconds while `gpuledger serve` runs, and frees \
         its paced jobs at once. `gpuledger control` shows which nodes have obeyed."
    } else {
        "Enforcement was paused already."
    })?;
    if restart {
        ledger.order_restarts()?;
    }
    print_line(&limited_jobs(&ledger.control(SystemTime::now().into())?))
}

pub fn run(common: &CommonArgs, args: ControlArgs) -> anyhow::Result<()> {
    match args.command {
        Some(Command::Pause { reason, restart }) => pause(common, reason, restart),
        Some(Command::Resume) => print_line(if common.existing_ledger()?.set_pause(None)? {
            "Resumed. Each node follows its control.mode again from its next delivery."
        } else {
            "Enforcement was not paused."
        }),
        None => {
            let since = SystemTime::now().checked_sub(args.last).map_or(Timestamp(0), Timestamp::from);
            let fleet = common.ledger_to_read()?.control(since)?;
            args.format.print(&fleet, || describe(&fleet))
        }
    }
}
