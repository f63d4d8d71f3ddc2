//! `gpuledger nodes` lists the nodes with their coverage, or retires one.

use std::time::SystemTime;

use anyhow::anyhow;
use gpuledger_model::config::Moment;
use gpuledger_model::text::printable;
use gpuledger_model::time::Month;

use super::{CommonArgs, ListFormat, print_line};
use crate::fleet::table;
use crate::ledger::RetireCommand;

/// The arguments of `gpuledger nodes`.
#[derive(clap::Args)]
pub struct NodesArgs {
    #[command(subcommand)]
    command: Option<Command>,
    /// Show the coverage of this month [default: this month]
    #[arg(long, value_name = "YYYY-MM")]
    month: Option<Month>,
    /// Print the list in this format
    #[arg(long, value_enum, default_value_t)]
    format: ListFormat,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Take a stopped node out of service, so that its silence does not count as unobserved time
    Retire {
        /// Retire this node, given as NODE or CLUSTER/NODE
        node: String,
        /// Choose the node in this cluster, if several have one of that name
        #[arg(long, value_name = "NAME")]
        cluster: Option<String>,
        /// Retire only this GPU of the node, such as one that was replaced
        #[arg(long, value_name = "UUID")]
        gpu: Option<String>,
        /// Count it as out of service from this date or time [default: the time of its last record]
        #[arg(long, value_name = "WHEN")]
        from: Option<Moment>,
        /// Record this reason, and show it in the list of nodes
        #[arg(long)]
        reason: Option<String>,
        /// Put the node or the GPU back in service instead
        #[arg(long, conflicts_with_all = ["from", "reason"])]
        undo: bool,
    },
}

pub fn run(common: &CommonArgs, args: NodesArgs) -> anyhow::Result<()> {
    let ledger = common.ledger_to_read()?;
    let zone = &ledger.config.config.timezone;
    let Some(Command::Retire { node, cluster, gpu, from, reason, undo }) = args.command else {
        let month = args.month.unwrap_or(Month::containing(SystemTime::now().into(), zone));
        let nodes = ledger.nodes(month)?;
        drop(ledger);
        return args.format.print(&nodes, || table::nodes(&nodes, month));
    };
    let from = from.map(|from| from.in_zone(zone)).transpose().map_err(|cause| anyhow!(cause))?;
    let subject = printable(&gpu.as_ref().map_or(node.clone(), |gpu| format!("{gpu} of {node}")));
    let (cluster, node) = match node.rsplit_once('/') {
        Some((prefix, name)) if cluster.is_none() => (Some(prefix.to_owned()), name.to_owned()),
        _ => (cluster, node),
    };
    let count = ledger.retire(RetireCommand { node, cluster, gpu_uuid: gpu, from, reason, undo })?.len();
    if undo {
        return print_line(&format!("{subject} is back in service, and its silence is unobserved time again."));
    }
    let since =
        from.map_or("the last record".to_owned(), |from| format!("{from}, or the last record if that is later"));
    print_line(&format!("Retired {subject}: {count} GPUs are out of service from {since}. New usage puts them back."))
}
