//! `gpuledger-exporter record`

use std::path::PathBuf;

use gpuledger_node::Input;

use super::live::{Live, LiveArgs};
use crate::formats::recording::{Header, Recorder};
use crate::system::clock;

#[derive(clap::Args)]
pub struct RecordArgs {
    /// A new file, which is compressed if its name ends in .gz
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// For how long, unless Ctrl-C ends it sooner
    #[arg(long, value_name = "TIME", default_value = "60s")]
    duration: humantime::Duration,
    #[command(flatten)]
    live: LiveArgs,
}

pub fn run(args: RecordArgs) -> anyhow::Result<()> {
    let context = args.live.context(None)?;
    let header = Header::new(context.node.clone(), context.config.get().text.clone());
    let mut live = Live::start(&args.live, context)?;
    let (mut recorder, mut readings) = (Recorder::create(&args.file, &header)?, 0);
    tracing::info!("recording to {} for {}", args.file.display(), args.duration);
    let mut write = |input: Input| {
        readings += u64::from(matches!(input, Input::Reading(_)));
        Ok(recorder.write(&input)?)
    };
    let end_ms = clock::uptime_ms().saturating_add(args.duration.as_millis().try_into().unwrap_or(i64::MAX));
    while clock::uptime_ms() < end_ms && live.follow(end_ms.min(clock::uptime_ms() + 1_000), &mut write)? {
        write(Input::Tick(clock::uptime_ms()))?;
    }
    live.finish(&mut write)?;
    recorder.finish()?;
    tracing::info!("saved {readings} readings; the file has the configuration, and names users, workloads and GPUs");
    Ok(())
}
