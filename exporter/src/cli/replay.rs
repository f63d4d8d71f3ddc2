//! `gpuledger-exporter replay` steps a node with the inputs of a recording, and prints what came of them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use gpuledger_model::config::Config;
use gpuledger_model::text::printable;
use gpuledger_model::text::table::{self, SIMULATED_NOTICE};
use gpuledger_model::units::PART_MS_PER_GPU_SECOND;
use gpuledger_model::usage::record::{Measure, Record};
use gpuledger_model::usage::span::Span;
use gpuledger_node::Input;
use gpuledger_node::input::time::Now;
use gpuledger_node::step::Flushing;
use gpuledger_node::step::Setup;
use gpuledger_service::config::{ConfigFile, Overrides};
use serde::Serialize;

use crate::daemon::{MetricsPrinter, Runner};
use crate::formats::dcgm::flags::DcgmFlags;
use crate::formats::recording::{Header, Player};

/// The arguments of `replay`.
#[derive(clap::Args)]
pub struct ReplayArgs {
    /// Replay this file, which `record` wrote
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// Use this configuration instead of the recorded one
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Choose what is printed
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    #[command(flatten)]
    dcgm: DcgmFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A table of all the time that was booked
    Table,
    /// The booked time and the findings, as JSON
    Json,
    /// What /metrics would have served at the end
    Metrics,
}

/// What the booked time is grouped by.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Group {
    gpu_uuid: String,
    state: &'static str,
    tenant: Option<String>,
    sharing: Option<&'static str>,
    profile: Option<Arc<str>>,
    basis: &'static str,
}

/// One group's sums, in the records' own units. A figure that no record had is `None`.
#[derive(Default)]
struct Sums {
    held: u128,
    active: Option<u128>,
    energy_mj: Option<u128>,
}

/// One line of the output.
#[derive(Serialize)]
struct Line {
    #[serde(flatten)]
    group: Group,
    gpu_seconds: f64,
    active_gpu_seconds: Option<f64>,
    energy_joules: Option<f64>,
}

/// All the time that the replay has booked.
#[derive(Default)]
struct Usage(BTreeMap<Group, Sums>);

impl Usage {
    fn add(&mut self, span: &Span) {
        for record in &span.records {
            let sums = self.0.entry(group(span, record)).or_default();
            sums.held += u128::from(record.held.amount);
            if let Some(active) = record.figures.amount(Measure::Active) {
                *sums.active.get_or_insert(0) += u128::from(active);
            }
            if let Some(energy_mj) = record.figures.amount(Measure::Energy) {
                *sums.energy_mj.get_or_insert(0) += u128::from(energy_mj);
            }
        }
    }

    fn into_lines(self) -> Vec<Line> {
        let gpu_seconds = |amount: u128| amount as f64 / PART_MS_PER_GPU_SECOND as f64;
        let line = |(group, sums): (Group, Sums)| Line {
            group,
            gpu_seconds: gpu_seconds(sums.held),
            active_gpu_seconds: sums.active.map(gpu_seconds),
            energy_joules: sums.energy_mj.map(|energy_mj| energy_mj as f64 / 1e3),
        };
        self.0.into_iter().map(line).collect()
    }
}

fn group(span: &Span, record: &Record) -> Group {
    let tenant = record.holder.owner().and_then(|owner| owner.tenant.as_ref());
    let profile = &record.slice.profile;
    Group {
        gpu_uuid: span.device.uuid.as_str().to_owned(),
        state: record.holder.state(),
        tenant: tenant.map(|tenant| tenant.name.clone()),
        sharing: record.holder.sharing().map(Into::into),
        profile: (!profile.is_empty()).then(|| profile.clone()),
        basis: record.held.basis.into(),
    }
}

pub fn run(args: ReplayArgs) -> anyhow::Result<()> {
    let (header, mut player) = Player::open(&args.file)?;
    let mut config = load_config(args.config.as_deref(), &header)?;
    let printer = MetricsPrinter::new(&args.dcgm, &header.node)?;
    args.dcgm.apply(&mut config);

    let started = Now { wall: header.wall_ms, uptime_ms: header.uptime_ms };
    let setup = Setup {
        has_host_figures: header.has_every_tick,
        flushing: Flushing::Never,
        ..Setup::new(&header.node, config, started)
    };
    let mut runner = Runner::for_recording(setup);
    let mut usage = Usage::default();
    let mut now_ms = started.uptime_ms;
    while let Some(input) = player.next_input()? {
        now_ms = now_ms.max(input.uptime_ms().unwrap_or(now_ms));
        if header.has_every_tick {
            runner.step_and_inspect(input, |span| usage.add(span));
        } else {
            // Such a recording's ticks only mark the time, so the node is given one after every input.
            if !matches!(input, Input::Tick(_)) {
                runner.step_and_inspect(input, |span| usage.add(span));
            }
            runner.step(Input::Tick(now_ms));
        }
    }

    let is_simulated = runner.node().origin().simulated;
    let text = match args.format {
        Format::Table => format!("{}{}\n", if is_simulated { SIMULATED_NOTICE } else { "" }, table(usage.into_lines())),
        Format::Json => {
            let replayed = serde_json::json!({
                "node": header.node,
                "simulated": is_simulated,
                "seconds": (now_ms - started.uptime_ms) as f64 / 1e3,
                "usage": usage.into_lines(),
                "findings": runner.node().findings(now_ms),
            });
            serde_json::to_string_pretty(&replayed)? + "\n"
        }
        Format::Metrics => printer.print(&runner, now_ms)?,
    };
    super::print(&text)
}

fn load_config(path: Option<&Path>, header: &Header) -> anyhow::Result<Config> {
    if path.is_some() {
        return Ok(ConfigFile::load(path)?.config);
    }
    Config::parse(&header.config).context("the recorded configuration is refused; name another with --config")
}

fn table(lines: Vec<Line>) -> String {
    let header = ["GPU", "Profile", "Tenant", "Sharing", "Basis", "GPU-seconds", "Active", "Joules"];
    table::layout(header.map(str::to_owned).into(), lines.into_iter().map(row).collect(), 5..8)
}

fn row(line: Line) -> Vec<String> {
    let Line { group, gpu_seconds, active_gpu_seconds, energy_joules } = line;
    let holder = group.tenant.unwrap_or_else(|| format!("({})", group.state));
    let figure = |value: Option<f64>| value.map_or("-".to_owned(), |value| format!("{value:.3}"));
    vec![
        printable(&group.gpu_uuid),
        printable(&group.profile.unwrap_or_default()),
        printable(&holder),
        group.sharing.unwrap_or_default().to_owned(),
        group.basis.to_owned(),
        figure(Some(gpu_seconds)),
        figure(active_gpu_seconds),
        figure(energy_joules),
    ]
}
