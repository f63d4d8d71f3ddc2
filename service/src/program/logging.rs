//! Sets up logging to standard error.

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use clap::builder::BoolishValueParser;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

/// The values of `--log-format`.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

// The logging flags of both programs. A doc comment here would become the help of the commands that have them.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Logging {
    /// Write the log as plain text or as one JSON object per line [default: text]
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        env = "GPULEDGER_LOG_FORMAT",
        ignore_case = true,
        display_order = 110
    )]
    pub log_format: Option<LogFormat>,
    /// Also log each reading and flush
    #[arg(
        long, global = true, env = "GPULEDGER_DEBUG", display_order = 111, value_name = "BOOL", hide_possible_values = true,
        num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new()
    )]
    pub debug: Option<bool>,
}

impl Logging {
    /// Starts logging at `level`, or not at all if that is `None`. Only gpuledger's messages and the OTLP exporter's
    /// warnings are logged, because the kube crate would log any object that it cannot read, including its tokens.
    pub fn start(self, level: Option<Level>) {
        let level = if self.debug == Some(true) { Some(Level::DEBUG) } else { level };
        let targets = Targets::new()
            .with_target("gpuledger", level)
            .with_target("opentelemetry-otlp", level.map(|_| Level::WARN));
        let log = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
        let log = if self.is_json() { log.json().flatten_event(true).boxed() } else { log.boxed() };
        tracing_subscriber::registry().with(log).with(targets).init();
    }

    /// Reports the error that ends the program, if there is one, and returns the exit code.
    pub fn exit_code(self, result: anyhow::Result<()>) -> ExitCode {
        match result {
            Ok(()) => return ExitCode::SUCCESS,
            // The reader has closed the pipe, as `| head` does, which needs no message.
            Err(error)
                if error.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe) => {}
            Err(error) if self.is_json() && tracing::enabled!(Level::ERROR) => tracing::error!("{error:#}"),
            Err(error) => eprintln!("error: {error:#}"),
        }
        ExitCode::FAILURE
    }

    fn is_json(self) -> bool {
        self.log_format == Some(LogFormat::Json)
    }
}
