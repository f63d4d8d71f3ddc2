//! `gpuledger alerts` lists the outbox of alerts, or sends a test alert.

use anyhow::ensure;
use gpuledger_model::text::printable;
use gpuledger_model::text::table::layout;
use gpuledger_service::config::ConfigFile;

use super::{CommonArgs, ListFormat, print_line};
use crate::alert;
use crate::store::OutboxEntry;

/// The arguments of `gpuledger alerts`.
#[derive(clap::Args)]
pub struct AlertsArgs {
    #[command(subcommand)]
    command: Option<Command>,
    /// List this many of the newest messages
    #[arg(long, value_name = "N", default_value_t = 50)]
    last: u32,
    /// Print the list in this format
    #[arg(long, value_enum, default_value_t)]
    format: ListFormat,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Send a test alert from this process, ignoring the routes, and fail if any receiver does not accept it
    Test {
        /// Send it only to the receivers with these names [default: all]
        receivers: Vec<String>,
    },
}

fn table(messages: &[OutboxEntry]) -> String {
    if messages.is_empty() {
        return "The outbox is empty.\n".to_owned();
    }
    let row = |OutboxEntry { receiver, created, state, attempts, failure, finding }: &OutboxEntry| {
        let status = if finding.end.is_some() { "resolved" } else { "firing" };
        let created = created.floor(1_000).to_string();
        let attempts = attempts.to_string();
        let failure = failure.as_deref().unwrap_or_default();
        [&created, receiver, &finding.kind, &finding.id, status, state, &attempts, failure].map(printable).into()
    };
    let header = ["Queued", "Receiver", "Kind", "Finding", "Event", "State", "Attempts", "Last failure"];
    layout(header.map(str::to_owned).into(), messages.iter().map(row).collect(), 6..7) + "\n"
}

/// Sends a test alert to the named receivers at the same time, or to all of them if `names` is empty.
fn send_test_alerts(common: &CommonArgs, names: &[String]) -> anyhow::Result<()> {
    let ConfigFile { config, .. } = match common.named_config()? {
        Some(file) => file,
        None if common.data_dir().exists() => common.ledger_to_read()?.config.clone(),
        None => ConfigFile::load(None)?,
    };
    let known: Vec<&str> = config.receivers.iter().map(|receiver| receiver.name.as_str()).collect();
    ensure!(!known.is_empty(), "the configuration has no [[receiver]]; name the file with --config");
    for name in names {
        ensure!(
            known.contains(&name.as_str()),
            "there is no receiver {name:?}; the receivers are {}",
            printable(&known.join(", "))
        );
    }

    let wanted = config.receivers.iter().filter(|receiver| names.is_empty() || names.contains(&receiver.name));
    let mut failures = 0;
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            wanted.map(|receiver| (receiver, scope.spawn(|| alert::send_test(receiver, &config)))).collect();
        for (receiver, thread) in threads {
            let outcome = match thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                Ok(()) => "delivered".to_owned(),
                Err(cause) => {
                    failures += 1;
                    format!("FAILED: {cause}")
                }
            };
            print_line(&printable(&format!("{} ({}): {outcome}", receiver.name, receiver.protocol)))?;
        }
        anyhow::Ok(())
    })?;
    ensure!(failures == 0, "{failures} of the receivers did not take the test alert");
    Ok(())
}

pub fn run(common: &CommonArgs, args: &AlertsArgs) -> anyhow::Result<()> {
    if let Some(Command::Test { receivers }) = &args.command {
        return send_test_alerts(common, receivers);
    }
    let messages = common.ledger_to_read()?.alerts(args.last as usize)?;
    args.format.print(&messages, || table(&messages))
}
