//! `gpuledger-exporter record` saves a node's inputs to a file.
//!
//! It steps a node of its own with them, because only a node knows which workloads to scrape and when to read whose
//! host figures. Every input of that node is written, ticks included, so `replay` takes the same steps.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context as _;
use gpuledger_node::Input;

use super::live::{Live, LiveArgs};
use crate::collect::context::Context;
use crate::collect::shim::{self, Clients};
use crate::daemon::{ProgressSources, Runner, launch_reports};
use crate::formats::recording::{Header, Recorder, RecordingError};
use crate::system::clock;

/// A tick is written at least this often, so that a recording shows the time in which nothing came.
const TICK_INTERVAL_MS: i64 = 1_000;

/// The arguments of `record`.
#[derive(clap::Args)]
pub struct RecordArgs {
    /// Write the recording to this new file, which is compressed if its name ends in .gz
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// Record for this long, unless Ctrl-C ends it sooner
    #[arg(long, value_name = "TIME", default_value = "60s")]
    duration: humantime::Duration,
    /// Also record the CUDA shims that were started with this state folder. No exporter may be using it
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    live: LiveArgs,
}

/// A recording that is being made.
struct Session {
    recorder: Recorder,
    runner: Runner,
    progress: ProgressSources,
    shims: Arc<Clients>,
    readings: u64,
    /// Nothing is written after the first failure.
    written: Result<(), RecordingError>,
}

impl Session {
    /// Records these inputs, and then the tick that follows them with whatever that brings on.
    fn record(&mut self, inputs: Vec<Input>) {
        let mut step = |runner: &mut Runner, input: Input| {
            if self.written.is_ok() {
                self.written = self.recorder.write(&input);
            }
            self.readings += u64::from(matches!(input, Input::Reading(_)));
            runner.step(input)
        };
        for input in inputs {
            step(&mut self.runner, input);
        }
        let now_ms = clock::uptime_ms();
        for report in launch_reports(&self.shims, self.runner.node(), now_ms) {
            step(&mut self.runner, report);
        }
        self.progress.tick(now_ms, |input| step(&mut self.runner, input));
    }
}

/// Serves the shims' socket in the place of an exporter. They are given no orders.
fn listen_for_shims(context: &Context, state_dir: &Path) -> anyhow::Result<()> {
    let folder = state_dir.display();
    anyhow::ensure!(!shim::is_served(state_dir), "the shims' socket in {folder} is in use; stop its exporter first");
    shim::listen(context, state_dir).with_context(|| format!("cannot serve the shims' socket in {folder}"))
}

pub fn run(args: RecordArgs) -> anyhow::Result<()> {
    let context = args.live.context(None)?;
    if let Some(state_dir) = &args.state_dir {
        listen_for_shims(&context, state_dir)?;
    }
    let file = context.config.get();
    let started = clock::now();
    let header = Header::new(context.node.clone(), file.text.clone(), started);
    let mut live = Live::start(&args.live, context)?;
    let mut session = Session {
        recorder: Recorder::create(&args.file, &header)?,
        runner: live.runner(started, true),
        progress: ProgressSources::new(&live.context),
        shims: live.context.shim.clone(),
        readings: 0,
        written: Ok(()),
    };

    let socket = &file.config.progress.socket;
    if !session.progress.listen_if_free(&live.context)? && !socket.as_os_str().is_empty() {
        tracing::warn!(
            "the progress socket {} is in use or cannot be created, so the reports that workloads send to it are not \
             recorded; to record them, stop the exporter and run this as its user",
            socket.display()
        );
    }

    tracing::info!("recording to {} for {}", args.file.display(), args.duration);
    let end_ms = clock::uptime_ms().saturating_add(args.duration.as_millis().try_into().unwrap_or(i64::MAX));
    while session.written.is_ok() && clock::uptime_ms() < end_ms {
        let until_ms = end_ms.min(clock::uptime_ms() + TICK_INTERVAL_MS);
        if !live.follow(until_ms, |inputs| session.record(inputs)) {
            break;
        }
        session.record(Vec::new());
    }
    live.finish(|inputs| session.record(inputs))?;

    let Session { recorder, readings, written, .. } = session;
    written?;
    recorder.finish()?;
    tracing::info!("saved {readings} readings; the file has the configuration, and names users, workloads and GPUs");
    Ok(())
}
