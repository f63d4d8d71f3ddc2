//! `gpuledger alerts`

use anyhow::ensure;
use gpuledger_model::text::printable;
use gpuledger_model::text::table::layout;
use gpuledger_service::config::ConfigFile;

use super::{Common, Listing, say};
use crate::alert;
use crate::store::Sent;

#[derive(clap::Args)]
pub struct AlertsArgs {
    #[command(subcommand)]
    command: Option<Command>,
    /// How many of the newest messages to list
    #[arg(long, value_name = "N", default_value_t = 50)]
    last: u32,
    #[arg(long, value_enum, default_value_t)]
    format: Listing,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Send a test alert now, from this process and whatever the routes; fails if any receiver does not take it
    Test {
        /// The receivers' names [default: all]
        receivers: Vec<String>,
    },
}

fn table(all: &[Sent]) -> String {
    if all.is_empty() {
        return "The outbox is empty.\n".to_owned();
    }
    let row = |Sent { receiver, created, state, attempts, failure, finding }: &Sent| {
        let says = if finding.end.is_some() { "resolved" } else { "firing" };
        let (created, attempts) = (created.floor(1_000).to_string(), attempts.to_string());
        [&created, receiver, &finding.kind, &finding.id, says, state, &attempts, failure.as_deref().unwrap_or_default()]
            .map(printable)
            .into()
    };
    let header = ["Queued", "Receiver", "Kind", "Finding", "Says", "State", "Attempts", "Last failure"];
    layout(header.map(str::to_owned).into(), all.iter().map(row).collect(), 6..7) + "\n"
}

fn test(common: &Common, names: &[String]) -> anyhow::Result<()> {
    let ConfigFile { config, .. } = match common.named_config()? {
        Some(file) => file,
        None if common.data_dir().exists() => common.ledger_to_read()?.config.clone(),
        None => ConfigFile::load(None)?,
    };
    let known = Vec::from_iter(config.receivers.iter().map(|own| own.name.as_str()));
    ensure!(!known.is_empty(), "the configuration has no [[receiver]]; name the file with --config");
    for name in names {
        ensure!(
            known.contains(&name.as_str()),
            "there is no receiver {name:?}; the receivers are {}",
            printable(&known.join(", "))
        );
    }
    let wanted = config.receivers.iter().filter(|own| names.is_empty() || names.contains(&own.name));
    let mut failures = 0;
    std::thread::scope(|scope| {
        let sending = Vec::from_iter(wanted.map(|own| (own, scope.spawn(|| alert::send_test(own, &config)))));
        sending.into_iter().try_for_each(|(receiver, thread)| {
            let outcome = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            failures += usize::from(outcome.is_err());
            let outcome = outcome.map_or_else(|cause| format!("FAILED: {cause}"), |()| "delivered".to_owned());
            say(&printable(&format!("{} ({}): {outcome}", receiver.name, receiver.protocol)))
        })
    })?;
    ensure!(failures == 0, "{failures} of the receivers did not take the test alert");
    Ok(())
}

pub fn run(common: &Common, args: &AlertsArgs) -> anyhow::Result<()> {
    if let Some(Command::Test { receivers }) = &args.command {
        return test(common, receivers);
    }
    let all = common.ledger_to_read()?.alerts(args.last as usize)?;
    args.format.print(&all, || table(&all))
}
