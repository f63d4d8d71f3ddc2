//! `gpuledger credit`, `reassign`, `move-cost` and `amendments` enter, list and undo the changes that are made to a
//! bill by hand.

use gpuledger_billing::{CostMove, Credit, Reassignment};
use gpuledger_model::text::printable;
use gpuledger_model::text::table::layout;
use gpuledger_model::time::Month;

use super::{CommonArgs, ListFormat, parse_reason, print_line};
use crate::ledger::{Amendments, CreditCommand, MoveCostCommand, ReassignCommand, StoredAmendment};

/// The arguments of `gpuledger credit`.
#[derive(clap::Args)]
pub struct CreditArgs {
    /// Apply the credit to this month. If the month is closed, the credit appears in the month after the latest closed
    /// one
    #[arg(long, value_name = "YYYY-MM")]
    month: Month,
    /// Credit this tenant
    #[arg(long, value_name = "NAME")]
    tenant: String,
    /// Credit this amount, in that month's currency. A negative amount is a charge
    #[arg(long, value_name = "SUM", allow_negative_numbers = true)]
    amount: String,
    /// Tie the credit to the statement line with this id
    #[arg(long, value_name = "ID")]
    line: Option<String>,
    /// Show this reason on the tenant's statement
    #[arg(long, value_parser = parse_reason)]
    reason: String,
}

/// The arguments of `gpuledger reassign`.
#[derive(clap::Args)]
pub struct ReassignArgs {
    /// Reassign this workload. Give its name as `explain` shows it, or its id
    workload: String,
    /// Reassign the usage of this month. If the month is closed, the corrections appear in the month after the latest
    /// closed one
    #[arg(long, value_name = "YYYY-MM")]
    month: Month,
    /// Bill the workload to this tenant
    #[arg(long, value_name = "TENANT")]
    to: String,
    /// Choose the workload of this tenant, if several have one of that name. An empty value means no tenant
    #[arg(long, value_name = "TENANT")]
    from: Option<String>,
    /// Choose the workload in this cluster, if several have one of that name
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Show this reason with the corrections of both tenants
    #[arg(long, value_parser = parse_reason)]
    reason: String,
}

/// The arguments of `gpuledger move-cost`.
#[derive(clap::Args)]
pub struct MoveCostArgs {
    /// Move cost of this closed month. The corrections appear in the month after the latest closed one
    #[arg(long, value_name = "YYYY-MM")]
    month: Month,
    /// Move cost of this tenant, without that of its descendants
    #[arg(long, value_name = "NAME")]
    tenant: String,
    /// Take the cost from this cost centre, if the tenant's cost is on several. `none` means no cost centre
    #[arg(long, value_name = "CENTRE")]
    from: Option<String>,
    /// Put the cost on this cost centre
    #[arg(long, value_name = "CENTRE")]
    to: String,
    /// Move this amount, in that month's currency [default: all that the cost centre bears for the tenant and month]
    #[arg(long, value_name = "SUM", allow_negative_numbers = true)]
    amount: Option<String>,
    /// Show this reason on the tenant's statement
    #[arg(long, value_parser = parse_reason)]
    reason: String,
}

/// The arguments of `gpuledger amendments`.
#[derive(clap::Args)]
pub struct AmendmentsArgs {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print the list in this format
    #[arg(long, value_enum, default_value_t)]
    format: ListFormat,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Undo a credit, a reassignment or a move of cost, unless a closed month has billed it
    Undo {
        /// Undo the entry with this id, which `gpuledger amendments` lists
        id: String,
    },
}

fn describe_credit(Credit { tenant, amount, currency, .. }: &Credit) -> String {
    let verb = if amount.is_sign_negative() { "charges" } else { "credits" };
    printable(&format!("{verb} {tenant} {} {currency}", amount.abs()))
}

fn describe_reassignment(Reassignment { workload, from, to, .. }: &Reassignment) -> String {
    printable(&format!("moves {workload} from {} to {to}", from.as_deref().unwrap_or("nobody")))
}

fn describe_cost_move(CostMove { tenant, from, to, amount, currency, .. }: &CostMove) -> String {
    let [from, to] = [from, to].map(|cost_centre| cost_centre.as_deref().unwrap_or("no cost centre"));
    printable(&format!("moves {amount} {currency} of {tenant} from {from} to {to}"))
}

/// Prints what an amendment does, and where it appears.
fn print_stored<T>(stored: &StoredAmendment<T>, id: &str, description: &str, month: Month) -> anyhow::Result<()> {
    if let Some(warning) = &stored.warning {
        eprintln!("warning: {warning}");
    }
    let repeat = if stored.repeat { " The ledger had it already; for a second one, give another reason." } else { "" };
    print_line(&format!("{id} {description} for {month}, in the statement of {}.{repeat}", stored.shown_in))
}

pub fn credit(
    common: &CommonArgs,
    CreditArgs { month, tenant, amount, line, reason }: CreditArgs,
) -> anyhow::Result<()> {
    let stored = common.existing_ledger()?.credit(CreditCommand { month, tenant, line, amount, reason })?;
    print_stored(&stored, &stored.entry.id, &describe_credit(&stored.entry), month)
}

pub fn reassign(
    common: &CommonArgs,
    ReassignArgs { workload, month, to, from, cluster, reason }: ReassignArgs,
) -> anyhow::Result<()> {
    match common.existing_ledger()?.reassign(ReassignCommand { month, workload, cluster, from, to, reason })? {
        None => print_line("That tenant has the workload already."),
        Some(stored) => print_stored(&stored, &stored.entry.id, &describe_reassignment(&stored.entry), month),
    }
}

pub fn move_cost(
    common: &CommonArgs,
    MoveCostArgs { month, tenant, from, to, amount, reason }: MoveCostArgs,
) -> anyhow::Result<()> {
    let stored = common.existing_ledger()?.move_cost(MoveCostCommand { month, tenant, from, to, amount, reason })?;
    print_stored(&stored, &stored.entry.id, &describe_cost_move(&stored.entry), month)
}

pub fn list(common: &CommonArgs, args: &AmendmentsArgs) -> anyhow::Result<()> {
    if let Some(Command::Undo { id }) = &args.command {
        common.existing_ledger()?.withdraw_amendment(id)?;
        return print_line(&format!("{id} is undone."));
    }
    let amendments = common.ledger_to_read()?.amendments()?;
    args.format.print(&amendments, || table(&amendments))
}

fn table(Amendments { credits, reassignments, cost_moves }: &Amendments) -> String {
    let mut entries = Vec::new();
    for credit in credits {
        entries.push((
            credit.made,
            &credit.id,
            credit.month,
            credit.billed_in,
            describe_credit(credit),
            &credit.reason,
        ));
    }
    for reassignment in reassignments {
        entries.push((
            reassignment.made,
            &reassignment.id,
            reassignment.month,
            reassignment.billed_in,
            describe_reassignment(reassignment),
            &reassignment.reason,
        ));
    }
    for cost_move in cost_moves {
        let CostMove { made, id, month, billed_in, reason, .. } = cost_move;
        entries.push((*made, id, *month, *billed_in, describe_cost_move(cost_move), reason));
    }
    if entries.is_empty() {
        return "There are no credits, reassignments or moves of cost.\n".to_owned();
    }
    entries.sort();

    let rows = entries.into_iter().map(|(made, id, month, billed_in, description, reason)| {
        vec![
            id.clone(),
            made.floor(1_000).to_string(),
            month.into(),
            billed_in.map_or("-".to_owned(), String::from),
            description,
            printable(reason),
        ]
    });
    layout(["Id", "Made", "For", "Billed in", "What", "Reason"].map(str::to_owned).into(), rows.collect(), 0..0) + "\n"
}
