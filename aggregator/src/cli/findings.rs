//! `gpuledger findings`

use std::time::SystemTime;

use anyhow::{anyhow, ensure};
use gpuledger_model::config::{Glob, Moment};
use gpuledger_model::finding::{Accepted, Finding, Kind, Severity};
use gpuledger_model::text::MAX_TEXT_BYTES;
use gpuledger_model::time::Timestamp;
use strum::VariantArray;

use super::{Common, Listing};
use crate::fleet::table;

#[derive(clap::Args)]
pub struct FindingsArgs {
    #[command(subcommand)]
    command: Option<Command>,
    /// Also those that have ended since this date or time
    #[arg(long, value_name = "WHEN")]
    since: Option<Moment>,
    /// Also all that have ended
    #[arg(long, conflicts_with = "since")]
    all: bool,
    /// Only these kinds
    #[arg(long, value_delimiter = ',', value_parser = kind)]
    kind: Vec<Kind>,
    /// Only this grave or graver: low, medium, high or critical
    #[arg(long, value_parser = |text: &str| text.parse::<Severity>().map_err(|_| "expected low, medium, high or critical"))]
    severity: Option<Severity>,
    /// Only those of the tenants that match
    #[arg(long, value_name = "PATTERN")]
    tenant: Option<Glob>,
    /// Only those on the nodes that match
    #[arg(long, value_name = "PATTERN")]
    node: Option<Glob>,
    /// Leave out those that are accepted
    #[arg(long)]
    unaccepted: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Listing,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Accept a standing finding, so that it pages nobody until a date
    Accept {
        /// Its id, or the start of that
        id: String,
        /// Why it may stand
        #[arg(long)]
        reason: String,
        /// A date, meaning its midnight in the configured zone, or a time
        #[arg(long, value_name = "WHEN")]
        until: Moment,
    },
    /// Withdraw an acceptance that `accept` made
    Unaccept { id: String },
}

fn kind(text: &str) -> Result<Kind, String> {
    let names = || Kind::VARIANTS.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(", ");
    text.parse().map_err(|_| format!("expected one of {}", names()))
}

impl FindingsArgs {
    fn wants(&self, finding: &Finding) -> bool {
        (self.kind.is_empty() || self.kind.iter().any(|kind| kind.name() == finding.kind))
            && self.severity <= Some(finding.severity)
            && self.tenant.as_ref().is_none_or(|glob| finding.tenants.iter().any(|name| glob.matches(name)))
            && self.node.as_ref().is_none_or(|glob| finding.node.as_ref().is_some_and(|name| glob.matches(name)))
            && !(self.unaccepted && finding.accepted.is_some())
    }
}

pub fn run(common: &Common, args: &FindingsArgs) -> anyhow::Result<()> {
    let ledger = common.ledger_in_existing_folder(args.command.is_some())?;
    let instant = |moment: Moment| moment.in_zone(&ledger.config.config.timezone).map_err(|cause| anyhow!(cause));
    let findings = match &args.command {
        None => {
            let since = if args.all { Some(Timestamp(0)) } else { args.since.map(instant).transpose()? };
            ledger.findings(since)?.into_iter().filter(|finding| args.wants(finding)).collect()
        }
        Some(Command::Accept { id, reason, until }) => {
            let until = instant(*until)?;
            ensure!(until > SystemTime::now().into(), "--until is {until}, which has passed");
            ensure!(
                !reason.trim().is_empty() && reason.len() <= MAX_TEXT_BYTES,
                "give a --reason, of up to {MAX_TEXT_BYTES} bytes"
            );
            vec![ledger.accept(id, Some(Accepted { reason: reason.clone(), until }))?]
        }
        Some(Command::Unaccept { id }) => {
            let finding = ledger.accept(id, None)?;
            if finding.accepted.is_some() {
                eprintln!("note: an [[accept]] entry in a configuration still covers it");
            }
            vec![finding]
        }
    };
    drop(ledger);
    args.format.print(&findings, || table::findings(&findings))
}
