//! `gpuledger-exporter doctor` samples the node for a moment, and says what can be measured and what is missing.

mod device;
mod node;
mod shim;

use std::collections::{BTreeMap, HashSet};
use std::fmt::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use gpuledger_model::config::Config;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::text::printable;
use gpuledger_model::text::table::SIMULATED_NOTICE;
use gpuledger_node::Input;
use gpuledger_node::input::fault::Fault;
use gpuledger_node::input::reading::{ProcessId, Reading};
use gpuledger_service::config::Overrides;
use gpuledger_service::program::folders;
use serde::Serialize;

use super::live::{Live, LiveArgs};
use crate::collect::process::Proc;
use crate::collect::shim::coverage;
use crate::daemon::Runner;
use crate::system::clock;

/// Three readings give every rate.
const READINGS: usize = 3;
const SAMPLING_INTERVAL: Duration = Duration::from_millis(300);
/// A device that has not given its readings by then is reported as it is.
const SAMPLING_TIMEOUT_MS: i64 = 8_000;

/// The arguments of `doctor`.
#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,
    /// Check that the exporter could keep its state in this folder, and ask the one that does about the shim. Nothing is written to it
    #[arg(long, value_name = "DIR", env = "GPULEDGER_STATE_DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    live: LiveArgs,
}

/// How one check came out.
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

/// One line of the output.
#[derive(Serialize)]
struct Check {
    verdict: Verdict,
    what: &'static str,
    detail: String,
}

fn check(verdict: Verdict, what: &'static str, detail: impl Into<String>) -> Check {
    Check { verdict, what, detail: printable(&detail.into().replace('\n', " ")) }
}

/// The checks of the node, or of one device.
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

/// Makes the samplers read everything at a short interval, whatever the configuration says.
#[derive(Debug)]
struct FastSampling;

impl Overrides for FastSampling {
    fn apply(&self, config: &mut Config) {
        config.meter.interval = SAMPLING_INTERVAL;
        config.meter.health_interval = Some(SAMPLING_INTERVAL);
    }
}

/// What came of sampling the node.
#[derive(Default)]
struct Examination {
    is_simulated: bool,
    node_checks: Vec<Check>,
    device_sections: Vec<Section>,
}

/// What the collectors have said of each device.
#[derive(Default)]
struct Samples {
    by_index: BTreeMap<u32, Seen>,
    /// The models of the GPUs that are bound to vfio, which have no index.
    passed_through: BTreeMap<GpuUuid, Arc<str>>,
}

impl Samples {
    fn note(&mut self, input: &Input) {
        match input {
            Input::Faults { index, faults } => {
                self.by_index.entry(*index).or_default().faults.extend(faults.iter().cloned());
            }
            Input::Reading(reading) => {
                let Some(index) = reading.facts.index else {
                    self.passed_through.insert(reading.device.uuid.clone(), reading.device.model.clone());
                    return;
                };
                let seen = self.by_index.entry(index).or_default();
                seen.readings += 1;
                seen.last = Some(Reading::clone(reading));
            }
            _ => {}
        }
    }

    fn has_enough_of(&self, index: u32) -> bool {
        self.by_index.get(&index).is_some_and(|seen| seen.readings >= READINGS)
    }
}

pub fn run(args: DoctorArgs) -> anyhow::Result<()> {
    let state_dir = args.state_dir.unwrap_or_else(|| folders::default_folder("gpuledger-exporter"));
    let Examination { is_simulated, mut node_checks, device_sections } = match start(&args.live) {
        Ok(live) => examine(live, &state_dir),
        Err(failed) => Examination { node_checks: vec![failed], ..Examination::default() },
    };
    node_checks.extend([node::clock(), node::state_folder(&state_dir), shim::loads()]);
    let mut sections = vec![Section { subject: "This node".to_owned(), checks: node_checks }];
    sections.extend(device_sections);

    let text = if args.json {
        serde_json::to_string_pretty(&serde_json::json!({"simulated": is_simulated, "sections": sections}))? + "\n"
    } else {
        as_text(&sections, is_simulated)?
    };
    super::print(&text)?;

    let checks = sections.iter().flat_map(|section| &section.checks);
    let failed = checks.filter(|check| check.verdict == Verdict::Fail).count();
    anyhow::ensure!(failed == 0, "this node cannot be metered in full: {failed} of the checks failed");
    Ok(())
}

/// Starts sampling, or returns the failed check that says why it cannot.
fn start(args: &LiveArgs) -> Result<Live, Check> {
    let failed = |what, error: anyhow::Error| check(Verdict::Fail, what, format!("{error:#}"));
    let context = args.context(Some(Box::new(FastSampling))).map_err(|error| failed("set-up", error))?;
    Live::start(args, context).map_err(|error| failed("driver", error))
}

fn as_text(sections: &[Section], is_simulated: bool) -> Result<String, fmt::Error> {
    let mut text = String::from(if is_simulated { SIMULATED_NOTICE } else { "" });
    for Section { subject, checks } in sections {
        writeln!(text, "{}", printable(subject))?;
        for Check { verdict, what, detail } in checks {
            writeln!(text, "  {:<4}  {what:<18}  {detail}", <&str>::from(verdict))?;
        }
    }
    Ok(text)
}

/// Steps the node until every device has given enough readings, or the time is up.
fn sample(live: &mut Live, runner: &mut Runner) -> Samples {
    let mut samples = Samples::default();
    let deadline_ms = clock::uptime_ms() + SAMPLING_TIMEOUT_MS;
    loop {
        let is_running = live.follow(clock::uptime_ms() + SAMPLING_INTERVAL.as_millis() as i64, |inputs| {
            for input in inputs {
                samples.note(&input);
                runner.step(input);
            }
        });
        let has_enough = (0..runner.driver().device_count).all(|index| samples.has_enough_of(index));
        if !is_running || has_enough || clock::uptime_ms() > deadline_ms {
            return samples;
        }
    }
}

fn examine(mut live: Live, state_dir: &Path) -> Examination {
    let mut runner = live.runner(clock::now(), false);
    let Samples { mut by_index, passed_through } = sample(&mut live, &mut runner);
    for device in runner.node().inventory().devices.values() {
        if let Some(index) = device.facts.index {
            by_index.entry(index).or_default().has_unlisted_work =
                device.holders().any(|(share, owner)| owner.tenant.is_none() && share.processes == [ProcessId::UNSEEN]);
        }
    }

    let driver = runner.driver();
    let mut node_checks = node::checks(&live.context, &driver, runner.node());
    let proc = Proc::new(live.context.proc_root.clone());
    node_checks.extend(shim::coverage(&proc, &coverage::listed_processes(runner.node()), state_dir));
    let mut device_sections = Vec::new();
    for index in 0..driver.device_count {
        device_sections.push(device::section(index, &by_index.remove(&index).unwrap_or_default()));
    }
    for (uuid, model) in passed_through {
        let activity = check(Verdict::No, "activity", "it is bound to vfio for a VM, so only claims on it are metered");
        device_sections.push(Section { subject: format!("{model}, {uuid}"), checks: vec![activity] });
    }
    Examination { is_simulated: driver.simulated, node_checks, device_sections }
}
