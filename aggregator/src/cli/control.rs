//! `gpuledger control` lists the fleet's throttling actions, and pauses or resumes enforcement on every node.

use std::time::{Duration, SystemTime};

use gpuledger_billing::Throttle;
use gpuledger_model::finding::Finding;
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
    /// Make every node remove its caps at its next delivery, and carry on as a dry run
    Pause {
        /// Show this reason in `gpuledger control` and on the nodes
        #[arg(long, value_parser = parse_reason, default_value = "no reason was given")]
        reason: String,
    },
    /// End the pause, so that each node follows its control.mode again
    Resume,
}

fn table(FleetControl { pause, nodes, actions }: &FleetControl) -> String {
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
    let row = |finding: &Finding| {
        let action = finding.action.as_ref()?;
        let [began, location, change, restarts, state, reason] = Throttle::new(finding, action).table_cells();
        let state = if action.dry_run { "dry run".to_owned() } else { state };
        let tenant = action.tenant.clone();
        let victim = action.victim.clone().unwrap_or_default();
        Some([began, location, tenant, victim, change, restarts, state, reason].map(|cell| printable(&cell)).into())
    };
    if actions.is_empty() {
        return text + "\nNo cap has changed in that time.\n";
    }
    let header = ["Began", "Where", "Tenant", "For", "Cap", "Restarts", "Outcome", "Reason"].map(str::to_owned);
    format!("{text}\n{}\n", layout(header.into(), actions.iter().filter_map(row).collect(), 5..6))
}

pub fn run(common: &CommonArgs, args: ControlArgs) -> anyhow::Result<()> {
    let reason = match args.command {
        Some(Command::Pause { reason }) => Some(reason),
        Some(Command::Resume) => None,
        None => {
            let since = SystemTime::now().checked_sub(args.last).map_or(Timestamp(0), Timestamp::from);
            let fleet = common.ledger_to_read()?.control(since)?;
            return args.format.print(&fleet, || table(&fleet));
        }
    };
    let is_pause = reason.is_some();
    let has_changed = common.existing_ledger()?.set_pause(reason)?;
    print_line(match (is_pause, has_changed) {
        (true, true) => "Paused. Each node obeys at its next delivery, and `gpuledger control` shows which have.",
        (true, false) => "Enforcement was paused already.",
        (false, true) => "Resumed. Each node follows its control.mode again from its next delivery.",
        (false, false) => "Enforcement was not paused.",
    })
}
