//! Logs, on standard error.

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use clap::builder::BoolishValueParser;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Logging {
    /// The form of the log [default: text]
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
    /// Only our own messages, and the OTLP exporter's warnings: the kube crate logs a whole object that it cannot
    /// read, tokens and all.
    pub fn start(self, level: Option<Level>) {
        let level = if self.debug == Some(true) { Some(Level::DEBUG) } else { level };
        let targets = Targets::new()
            .with_target("gpuledger", level)
            .with_target("opentelemetry-otlp", level.map(|_| Level::WARN));
        let log = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
        let log = if self.is_json() { log.json().flatten_event(true).boxed() } else { log.boxed() };
        tracing_subscriber::registry().with(log).with(targets).init();
    }

    /// Tells of the error that ends the program, if one does.
    pub fn exit_code(self, result: anyhow::Result<()>) -> ExitCode {
        match result {
            Ok(()) => return ExitCode::SUCCESS,
            // The reader has seen enough, as with `| head`.
            Err(error) if error.downcast_ref::<io::Error>().is_some_and(|own| own.kind() == ErrorKind::BrokenPipe) => {}
            Err(error) if self.is_json() && tracing::enabled!(Level::ERROR) => tracing::error!("{error:#}"),
            Err(error) => eprintln!("error: {error:#}"),
        }
        ExitCode::FAILURE
    }

    fn is_json(self) -> bool {
        self.log_format == Some(LogFormat::Json)
    }
}
