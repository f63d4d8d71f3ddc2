//! `gpuledger-exporter doctor`: samples for a moment, and says what came of it.

mod device;
mod node;

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::path::PathBuf;

use gpuledger_model::text::printable;
use gpuledger_model::text::table::SIMULATED;
use gpuledger_node::Input;
use gpuledger_node::input::fault::Fault;
use gpuledger_node::input::reading::{ProcessId, Reading};
use gpuledger_service::program::folders;
use serde::Serialize;

use super::live::{Live, LiveArgs};
use crate::system::clock;

/// Three readings give every rate.
const READINGS: usize = 3;
const INTERVAL: std::time::Duration = std::time::Duration::from_millis(300);
const PATIENCE_MS: i64 = 8_000;

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The exporter's folder for the spool, which is only looked at
    #[arg(long, value_name = "DIR", env = "GPULEDGER_STATE_DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    live: LiveArgs,
}

#[derive(Clone, Copy, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum Verdict {
    Ok,
    /// This hardware or set-up cannot give it, and nothing is wrong.
    No,
    /// Something is missing, and the bill is still right.
    Warn,
    /// Usage would be lost, or billed to nobody.
    Fail,
}

#[derive(Serialize)]
struct Check {
    verdict: Verdict,
    what: &'static str,
    detail: String,
}

fn check(verdict: Verdict, what: &'static str, detail: impl Into<String>) -> Check {
    Check { verdict, what, detail: printable(&detail.into().replace('\n', " ")) }
}

#[derive(Serialize)]
struct Section {
    subject: String,
    checks: Vec<Check>,
}

/// What was seen of the device with one index.
#[derive(Default)]
struct Seen {
    readings: usize,
    last: Option<Reading>,
    faults: HashSet<Fault>,
    /// Some of the device goes to work that the driver does not list.
    has_unlisted_work: bool,
}

#[derive(Debug)]
struct Hurry;

impl gpuledger_service::config::Overrides for Hurry {
    fn apply(&self, config: &mut gpuledger_model::config::Config) {
        (config.meter.interval, config.meter.health_interval) = (INTERVAL, Some(INTERVAL));
    }
}

pub fn run(args: DoctorArgs) -> anyhow::Result<()> {
    let state_dir = args.state_dir.clone().unwrap_or_else(|| folders::default_folder("gpuledger-exporter"));
    let (mut checks, mut sections, mut simulated) = (Vec::new(), Vec::new(), false);
    let started = args.live.context(Some(Box::new(Hurry))).map_err(|error| ("set-up", error));
    match started.and_then(|context| Live::start(&args.live, context).map_err(|error| ("driver", error))) {
        Ok(live) => simulated = examine(live, &mut checks, &mut sections)?,
        Err((what, error)) => checks.push(check(Verdict::Fail, what, format!("{error:#}"))),
    }
    checks.extend([node::clock(), node::state_folder(&state_dir)]);
    sections.insert(0, Section { subject: "This node".to_owned(), checks });

    let mut text = String::from(if simulated { SIMULATED } else { "" });
    for Section { subject, checks } in &sections {
        writeln!(text, "{}", printable(subject))?;
        checks.iter().try_for_each(|own| {
            writeln!(text, "  {:<4}  {:<18}  {}", <&str>::from(own.verdict), own.what, own.detail)
        })?;
    }
    if args.json {
        text = serde_json::to_string_pretty(&serde_json::json!({"simulated": simulated, "sections": sections}))? + "\n";
    }
    super::print(&text)?;
    let failed = sections.iter().flat_map(|own| &own.checks).filter(|own| own.verdict == Verdict::Fail).count();
    anyhow::ensure!(failed == 0, "this node cannot be metered in full: {failed} of the checks failed");
    Ok(())
}

/// Returns whether the driver is a stand-in.
fn examine(mut live: Live, checks: &mut Vec<Check>, sections: &mut Vec<Section>) -> anyhow::Result<bool> {
    let (mut pipeline, file, mut seen) = (live.pipeline(), live.context.config.get(), BTreeMap::<u32, Seen>::new());
    let (mut passed_through, until_ms) = (BTreeMap::new(), clock::uptime_ms() + PATIENCE_MS);
    loop {
        let goes_on = live.follow(clock::uptime_ms() + INTERVAL.as_millis() as i64, |input| {
            match &input {
                Input::Faults { index, faults } => {
                    seen.entry(*index).or_default().faults.extend(faults.iter().cloned())
                }
                Input::Reading(reading) => match reading.facts.index {
                    Some(index) => {
                        let own = seen.entry(index).or_default();
                        (own.readings, own.last) = (own.readings + 1, Some(Reading::clone(reading)));
                    }
                    None => _ = passed_through.insert(reading.device.uuid.clone(), reading.device.model.clone()),
                },
                _ => {}
            }
            Ok(_ = pipeline.take(input, &file.config))
        })?;
        let is_done = |index| seen.get(&index).is_some_and(|own| own.readings >= READINGS);
        if !goes_on || (0..pipeline.metrics.driver().device_count).all(is_done) || clock::uptime_ms() > until_ms {
            break;
        }
    }
    for state in pipeline.oversight.inventory.devices.values() {
        let unlisted =
            state.holders().any(|(share, owner)| owner.tenant.is_none() && share.processes == [ProcessId::UNSEEN]);
        state.facts.index.into_iter().for_each(|index| seen.entry(index).or_default().has_unlisted_work = unlisted);
    }
    let driver = pipeline.metrics.driver();
    checks.extend(node::checks(&live.context, &pipeline, &file.config));
    sections
        .extend((0..driver.device_count).map(|index| device::section(index, &seen.remove(&index).unwrap_or_default())));
    sections.extend(passed_through.into_iter().map(|(uuid, model)| Section {
        subject: format!("{model}, {uuid}"),
        checks: vec![check(Verdict::No, "activity", "it is bound to vfio for a VM, so only claims on it are metered")],
    }));
    Ok(driver.simulated)
}
