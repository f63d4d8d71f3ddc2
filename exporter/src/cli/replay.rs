//! `gpuledger-exporter replay`

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use gpuledger_model::config::Config;
use gpuledger_model::text::table::{self, SIMULATED};
use gpuledger_model::units::PART_MS_PER_GPU_SECOND;
use gpuledger_model::usage::record::{Measure, Record};
use gpuledger_node::input::time::Now;
use gpuledger_node::meter::Meter;
use gpuledger_service::config::{ConfigFile, Overrides};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, prometheus_text};
use prometheus_client::registry::Registry;
use serde::Serialize;

use crate::daemon::pipeline::Pipeline;
use crate::export::dcgm::Dcgm;
use crate::export::prometheus::Metrics;
use crate::formats::dcgm::flags::DcgmFlags;
use crate::formats::recording::Player;

#[derive(clap::Args)]
pub struct ReplayArgs {
    /// What `record` wrote
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// Another configuration than the recorded one
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    #[command(flatten)]
    dcgm: DcgmFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// All the time that was booked
    Table,
    /// The same, with the findings
    Json,
    /// What /metrics would have served at the end
    Metrics,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Key {
    gpu_uuid: String,
    state: &'static str,
    tenant: Option<String>,
    sharing: Option<&'static str>,
    profile: Option<Arc<str>>,
    basis: &'static str,
}

#[derive(Serialize)]
struct Line {
    #[serde(flatten)]
    key: Key,
    gpu_seconds: f64,
    active_gpu_seconds: Option<f64>,
    energy_joules: Option<f64>,
}

/// Held time, active time and energy.
#[derive(Default)]
struct Totals(BTreeMap<Key, [Option<u128>; 3]>);

impl Totals {
    fn add(&mut self, gpu_uuid: &str, record: &Record) {
        let key = Key {
            gpu_uuid: gpu_uuid.to_owned(),
            state: record.holder.state(),
            tenant: record.holder.owner().and_then(|owner| Some(owner.tenant.as_ref()?.name.clone())),
            sharing: record.holder.sharing().map(Into::into),
            profile: Some(record.slice.profile.clone()).filter(|profile| !profile.is_empty()),
            basis: record.held.basis.into(),
        };
        let amounts =
            [Some(record.held.amount), record.figures.amount(Measure::Active), record.figures.amount(Measure::Energy)];
        for (total, amount) in self.0.entry(key).or_default().iter_mut().zip(amounts) {
            *total = total.iter().copied().chain(amount.map(u128::from)).reduce(|a, b| a + b);
        }
    }

    fn lines(self) -> Vec<Line> {
        let seconds = |amount: u128| amount as f64 / PART_MS_PER_GPU_SECOND as f64;
        let line = |(key, [held, active, energy]): (Key, [Option<u128>; 3])| Line {
            key,
            gpu_seconds: seconds(held.unwrap_or(0)),
            active_gpu_seconds: active.map(seconds),
            energy_joules: energy.map(|mj| mj as f64 / 1e3),
        };
        self.0.into_iter().map(line).collect()
    }
}

/// The metrics at an uptime of the recording's.
#[derive(Debug)]
struct At(Arc<Metrics>, i64);

impl Collector for At {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.0.write(&mut encoder, self.1)
    }
}

pub fn run(args: ReplayArgs) -> anyhow::Result<()> {
    let (header, mut player) = Player::open(&args.file)?;
    let mut file = match &args.config {
        Some(path) => ConfigFile::load(Some(path))?,
        None => {
            let config = Config::parse(&header.config)
                .context("the recorded configuration is refused; name another with --config")?;
            ConfigFile { config, text: header.config }
        }
    };
    let dcgm = Dcgm::new(&args.dcgm, &header.node)?;
    args.dcgm.apply(&mut file.config);
    let (config, mut now_ms) = (file.config, header.uptime_ms);
    let meter = Meter::new(config.meter.clone(), None, Now { wall: header.wall_ms, uptime_ms: now_ms });
    let (mut pipeline, mut totals) = (Pipeline::detached(meter, &header.node, &config), Totals::default());
    let metrics = pipeline.metrics.clone();
    while let Some(input) = player.next_input()? {
        now_ms = now_ms.max(input.uptime_ms().unwrap_or(now_ms));
        if let Some(span) = pipeline.take(input, &config) {
            span.records.iter().for_each(|record| totals.add(span.device.uuid.as_str(), record));
        }
        pipeline.review_if_due(&config, now_ms);
    }

    let (lines, simulated) = (totals.lines(), pipeline.origin.simulated);
    let mut text = String::new();
    match args.format {
        Format::Table => text = format!("{}{}\n", if simulated { SIMULATED } else { "" }, table(lines)),
        Format::Json => {
            let (seconds, now) = ((now_ms - header.uptime_ms) as f64 / 1e3, pipeline.now(now_ms));
            let findings = pipeline.oversight.report(&config, Vec::new(), Vec::new(), now).findings;
            let all = serde_json::json!({"node": header.node, "simulated": simulated, "seconds": seconds, "usage": lines, "findings": findings});
            text = serde_json::to_string_pretty(&all)? + "\n";
        }
        Format::Metrics => {
            let mut registry = Registry::default();
            registry.register_collector(Box::new(At(metrics.clone(), now_ms)));
            prometheus_text::encode(&mut text, &registry)?;
            dcgm.iter().for_each(|dcgm| dcgm.write(&mut text, &metrics, now_ms));
        }
    }
    super::print(&text)
}

fn table(lines: Vec<Line>) -> String {
    let figure = |value: Option<f64>| value.map_or("-".to_owned(), |value| format!("{value:.3}"));
    let row = |Line { key, gpu_seconds, active_gpu_seconds, energy_joules }: Line| {
        let (holder, profile) =
            (key.tenant.unwrap_or_else(|| format!("({})", key.state)), key.profile.unwrap_or_default());
        let names = [&key.gpu_uuid, &*profile, &holder, key.sharing.unwrap_or_default(), key.basis]
            .map(gpuledger_model::text::printable);
        names.into_iter().chain([Some(gpu_seconds), active_gpu_seconds, energy_joules].map(figure)).collect()
    };
    let header = ["GPU", "Profile", "Tenant", "Sharing", "Basis", "GPU-seconds", "Active", "Joules"];
    table::layout(header.map(str::to_owned).into(), lines.into_iter().map(row).collect(), 5..8)
}
