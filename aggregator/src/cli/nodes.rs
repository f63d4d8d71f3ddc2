//! `gpuledger nodes`

use std::io::Write;
use std::time::SystemTime;

use anyhow::anyhow;
use gpuledger_model::config::Moment;
use gpuledger_model::text::printable;
use gpuledger_model::time::Month;

use super::{Common, Listing};
use crate::fleet::table;
use crate::ledger::Retirement;

#[derive(clap::Args)]
pub struct NodesArgs {
    #[command(subcommand)]
    command: Option<Command>,
    /// The month to give the coverage of [default: this month]
    #[arg(long, value_name = "YYYY-MM")]
    month: Option<Month>,
    #[arg(long, value_enum, default_value_t)]
    format: Listing,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Take a node that has stopped out of service, so that its silence is no longer unobserved time
    Retire {
        /// NODE or CLUSTER/NODE
        node: String,
        /// Its cluster, where several have a node of this name
        #[arg(long, value_name = "NAME")]
        cluster: Option<String>,
        /// Only this GPU of it, such as one that was replaced
        #[arg(long, value_name = "UUID")]
        gpu: Option<String>,
        /// The date or time at which it left service [default: that of its last record]
        #[arg(long, value_name = "WHEN")]
        from: Option<Moment>,
        /// Kept with it, and shown in the list
        #[arg(long)]
        reason: Option<String>,
        /// Put it back in service instead
        #[arg(long, conflicts_with_all = ["from", "reason"])]
        undo: bool,
    },
}

pub fn run(common: &Common, args: NodesArgs) -> anyhow::Result<()> {
    let ledger = common.ledger_to_read()?;
    let zone = &ledger.config.config.timezone;
    let Some(Command::Retire { node, cluster, gpu, from, reason, undo }) = args.command else {
        let month = args.month.unwrap_or(Month::of(SystemTime::now().into(), zone));
        let nodes = ledger.nodes(month)?;
        drop(ledger);
        return args.format.print(&nodes, || table::nodes(&nodes, month));
    };
    let from = from.map(|from| from.in_zone(zone)).transpose().map_err(|cause| anyhow!(cause))?;
    let what = printable(&gpu.as_ref().map_or(node.clone(), |gpu| format!("{gpu} of {node}")));
    let (cluster, node) = match node.rsplit_once('/').filter(|_| cluster.is_none()) {
        Some((cluster, node)) => (Some(cluster.to_owned()), node.to_owned()),
        None => (cluster, node),
    };
    let count = ledger.retire(Retirement { node, cluster, gpu_uuid: gpu, from, reason, undo })?.len();
    let since =
        from.map_or("the last record".to_owned(), |from| format!("{from}, or the last record if that is later"));
    let said = match undo {
        true => format!("{what} is back in service, and its silence is unobserved time again."),
        false => format!("Retired {what}: {count} GPUs are out of service from {since}. New usage puts them back."),
    };
    Ok(writeln!(std::io::stdout(), "{said}")?)
}
