//! `gpuledger credit`, `reassign` and `amendments`

use gpuledger_billing::{Credit, Moved};
use gpuledger_model::text::printable;
use gpuledger_model::text::table::layout;
use gpuledger_model::time::Month;

use super::{Common, Listing, reason, say};
use crate::ledger::{Amendments, CreditOrder, Entered, ReassignOrder};

#[derive(clap::Args)]
pub struct CreditArgs {
    /// The month that it is for; if that is closed, the month after the latest closed one shows it
    #[arg(long, value_name = "YYYY-MM")]
    month: Month,
    #[arg(long, value_name = "NAME")]
    tenant: String,
    /// In that month's currency; a negative one is a charge
    #[arg(long, value_name = "SUM", allow_negative_numbers = true)]
    amount: String,
    /// The line that it is for
    #[arg(long, value_name = "ID")]
    line: Option<String>,
    /// The tenant's statement shows it
    #[arg(long, value_parser = reason)]
    reason: String,
}

#[derive(clap::Args)]
pub struct ReassignArgs {
    /// Its name as `explain` shows it, or its id
    workload: String,
    /// If that is closed, the month after the latest closed one shows the corrections
    #[arg(long, value_name = "YYYY-MM")]
    month: Month,
    #[arg(long, value_name = "TENANT")]
    to: String,
    /// Its present tenant, where several have a workload of this name; empty for nobody
    #[arg(long, value_name = "TENANT")]
    from: Option<String>,
    /// Its cluster, where several have a workload of this name
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Both tenants' corrections show it
    #[arg(long, value_parser = reason)]
    reason: String,
}

#[derive(clap::Args)]
pub struct AmendmentsArgs {
    #[command(subcommand)]
    command: Option<Command>,
    #[arg(long, value_enum, default_value_t)]
    format: Listing,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Take back a credit or a reassignment, unless a closed month has billed it
    Undo { id: String },
}

fn credited(Credit { tenant, amount, currency, .. }: &Credit) -> String {
    printable(&format!(
        "{} {tenant} {} {currency}",
        if amount.is_sign_negative() { "charges" } else { "credits" },
        amount.abs()
    ))
}

fn moved(Moved { workload, from, to, .. }: &Moved) -> String {
    printable(&format!("moves {workload} from {} to {to}", from.as_deref().unwrap_or("nobody")))
}

pub fn credit(common: &Common, CreditArgs { month, tenant, amount, line, reason }: CreditArgs) -> anyhow::Result<()> {
    let Entered { entry, shown_in, repeat, warning } =
        common.existing_ledger()?.credit(CreditOrder { month, tenant, line, amount, reason })?;
    warning.into_iter().for_each(|warning| eprintln!("warning: {warning}"));
    let repeat = if repeat { " The ledger had it already; for a second one, give another reason." } else { "" };
    say(&format!("{} {} for {month}, in the statement of {shown_in}.{repeat}", entry.id, credited(&entry)))
}

pub fn reassign(
    common: &Common,
    ReassignArgs { workload, month, to, from, cluster, reason }: ReassignArgs,
) -> anyhow::Result<()> {
    match common.existing_ledger()?.reassign(ReassignOrder { month, workload, cluster, from, to, reason })? {
        None => say("That tenant has the workload already."),
        Some(Entered { entry, shown_in, .. }) => {
            say(&format!("{} {} for {month}, in the statement of {shown_in}.", entry.id, moved(&entry)))
        }
    }
}

pub fn list(common: &Common, args: &AmendmentsArgs) -> anyhow::Result<()> {
    if let Some(Command::Undo { id }) = &args.command {
        common.existing_ledger()?.withdraw_amendment(id)?;
        return say(&format!("{id} is undone."));
    }
    let all = common.ledger_to_read()?.amendments()?;
    args.format.print(&all, || table(&all))
}

fn table(Amendments { credits, reassignments }: &Amendments) -> String {
    let credits = credits.iter().map(|own| (own.made, &own.id, own.month, own.billed_in, credited(own), &own.reason));
    let moves = reassignments.iter().map(|own| (own.made, &own.id, own.month, own.billed_in, moved(own), &own.reason));
    let mut all: Vec<_> = credits.chain(moves).collect();
    if all.is_empty() {
        return "There are no credits or reassignments.\n".to_owned();
    }
    all.sort();
    let rows = all.into_iter().map(|(made, id, month, billed_in, what, reason)| {
        vec![
            id.clone(),
            made.floor(1_000).to_string(),
            month.into(),
            billed_in.map_or("-".to_owned(), String::from),
            what,
            printable(reason),
        ]
    });
    layout(["Id", "Made", "For", "Billed in", "What", "Reason"].map(str::to_owned).into(), rows.collect(), 0..0) + "\n"
}
