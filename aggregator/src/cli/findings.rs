//! `gpuledger findings` lists findings, and accepts one or withdraws its acceptance.

use std::time::SystemTime;

use anyhow::{anyhow, ensure};
use gpuledger_model::config::{Glob, Moment};
use gpuledger_model::finding::{Accepted, Finding, Kind, Severity};
use gpuledger_model::text::MAX_TEXT_BYTES;
use gpuledger_model::time::Timestamp;
use strum::VariantArray;

use super::{CommonArgs, ListFormat};
use crate::fleet::table;

/// The arguments of `gpuledger findings`.
#[derive(clap::Args)]
pub struct FindingsArgs {
    #[command(subcommand)]
    command: Option<Command>,
    /// Also list the findings that have ended since this date or time
    #[arg(long, value_name = "WHEN")]
    since: Option<Moment>,
    /// Also list all findings that have ended
    #[arg(long, conflicts_with = "since")]
    all: bool,
    /// List only findings of these kinds
    #[arg(long, value_delimiter = ',', value_parser = parse_kind)]
    kind: Vec<Kind>,
    /// List only findings that are at least this severe: low, medium, high or critical
    #[arg(long, value_parser = parse_severity)]
    severity: Option<Severity>,
    /// List only the findings of the tenants that match this pattern
    #[arg(long, value_name = "PATTERN")]
    tenant: Option<Glob>,
    /// List only the findings on the nodes that match this pattern
    #[arg(long, value_name = "PATTERN")]
    node: Option<Glob>,
    /// Leave out the findings that are accepted
    #[arg(long)]
    unaccepted: bool,
    /// Print the list in this format
    #[arg(long, value_enum, default_value_t)]
    format: ListFormat,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Accept an open finding, so that it pages nobody until a date
    Accept {
        /// Accept the finding with this id. The beginning of the id is enough
        id: String,
        /// Record this reason why the finding may stay open
        #[arg(long)]
        reason: String,
        /// Accept the finding until this date or time. A date means its midnight in the configured time zone
        #[arg(long, value_name = "WHEN")]
        until: Moment,
    },
    /// Withdraw an acceptance that `accept` made
    Unaccept {
        /// Withdraw the acceptance of the finding with this id
        id: String,
    },
}

fn parse_severity(text: &str) -> Result<Severity, &'static str> {
    text.parse().map_err(|_| "expected low, medium, high or critical")
}

fn parse_kind(text: &str) -> Result<Kind, String> {
    let names = || Kind::VARIANTS.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(", ");
    text.parse().map_err(|_| format!("expected one of {}", names()))
}

impl FindingsArgs {
    /// Returns whether the finding passes every filter.
    fn matches(&self, finding: &Finding) -> bool {
        (self.kind.is_empty() || self.kind.iter().any(|kind| kind.name() == finding.kind))
            && self.severity <= Some(finding.severity)
            && self.tenant.as_ref().is_none_or(|glob| finding.tenants.iter().any(|name| glob.matches(name)))
            && self.node.as_ref().is_none_or(|glob| finding.node.as_ref().is_some_and(|name| glob.matches(name)))
            && !(self.unaccepted && finding.accepted.is_some())
    }
}

pub fn run(common: &CommonArgs, args: &FindingsArgs) -> anyhow::Result<()> {
    let ledger = common.ledger_in_existing_folder(args.command.is_some())?;
    let instant = |moment: Moment| moment.in_zone(&ledger.config.config.timezone).map_err(|cause| anyhow!(cause));
    let findings = match &args.command {
        None => {
            let since = if args.all { Some(Timestamp(0)) } else { args.since.map(instant).transpose()? };
            ledger.findings(since)?.into_iter().filter(|finding| args.matches(finding)).collect()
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
