//! Runs one day through the production detectors and controller, with the default settings.

use gpuledger_model::config::Config;
use gpuledger_model::finding::control::{CapMechanism, Step};
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use gpuledger_node::control::{Client, ControlInput, Controller, RestartResult};
use gpuledger_node::detect::contention::DeviceDetector;
use gpuledger_simulator::contention::WINDOW_SECONDS;
use gpuledger_simulator::contention::mps_day::{DAY_SECONDS, MpsDay};
use gpuledger_simulator::contention::script::Mode;

use super::observer::Observer;

/// The slowdown that the control loop aims for.
pub const TARGET_SLOWDOWN: f64 = 1.15;
/// The victim has recovered once it has been within the target for this many contended windows in a row.
const RECOVERY_WINDOWS: u32 = 90;
const CONFIG: &str = "[control]\nmode = 'enforce'\n[[tenant]]\nname = '0'\npriority = 'protected'\n\
                      [[tenant]]\nname = '1'\npriority = 'best-effort'\nrestartable = true\n";

/// When the victim recovered, and after how many steps of the controller.
#[derive(Clone, Copy, Debug)]
pub struct Recovery {
    pub steps: u32,
    pub at_seconds: f64,
}

/// What happened during one of the neighbour's jobs.
#[derive(Clone, Debug, Default)]
pub struct JobOutcome {
    pub recovery: Option<Recovery>,
    pub steps: u32,
    pub restarts: u32,
    /// Whether the detectors told the controller of any harm.
    pub was_measured: bool,
    windows_within_target: u32,
}

impl JobOutcome {
    fn add_contended_window(&mut self, victim_slowdown: f64, end_seconds: f64) {
        self.windows_within_target =
            if victim_slowdown <= TARGET_SLOWDOWN { self.windows_within_target + 1 } else { 0 };
        if self.windows_within_target == RECOVERY_WINDOWS && self.recovery.is_none() {
            let at_seconds = end_seconds - f64::from(RECOVERY_WINDOWS) * WINDOW_SECONDS;
            self.recovery = Some(Recovery { steps: self.steps, at_seconds });
        }
    }
}

pub fn config() -> Config {
    Config::parse(CONFIG).expect("the configuration is valid")
}

/// Runs the day with caps that never change, and returns the work that each tenant did.
pub fn run_with_fixed_caps(mut day: MpsDay, caps: [f64; 2]) -> [f64; 2] {
    while day.at < DAY_SECONDS {
        day.advance(caps);
    }
    day.work
}

/// Runs the day under the control loop, and returns an outcome for each of the neighbour's jobs.
pub fn run_with_controller(day: &mut MpsDay) -> Vec<JobOutcome> {
    let config = config();
    let gpu = GpuUuid::new("GPU-0");
    let mut observer = Observer::new(Mode::Mps, day.has_gpm, 2);
    let mut detector = DeviceDetector::default();
    let mut controller = Controller::default();
    let mut outcomes = vec![JobOutcome::default(); day.neighbour_jobs.len()];
    let mut last_step_start = None;

    for number in 0.. {
        if day.at >= DAY_SECONDS {
            break;
        }
        let offered = controller.desired_limits().next().map_or(100, |cap| cap.share(0));
        let window = day.advance([100.0, offered.into()]);
        detector.observe(observer.window(number, &window.observations, true));

        let now = Timestamp((day.at * 1e3) as i64);
        let mut input = ControlInput { at: now, ..ControlInput::default() };
        input.add_device(&gpu, &detector, Timestamp, |resident| {
            let percent = if resident.tenant() == Some("1") { window.percent } else { 100.0 };
            vec![Client { process: resident.process, threads_percent: Some(percent), reachable: true }]
        });
        let decision = controller.step(Some(input), now, &config, false);
        let caps: Vec<_> = controller.desired_limits().collect();
        for cap in caps {
            controller.note_placed(&cap.key, CapMechanism::Launcher, None);
        }
        controller.ended.clear();
        let capped = controller.capped().into_iter().map(|key| key.tenant).collect();
        detector.note_caps(capped, config.control.target_slowdown);

        let outcome = &mut outcomes[day.neighbour_jobs.iter().rposition(|job| job.during.start <= day.at).unwrap_or(0)];
        for restart in &decision.restarts {
            day.restart();
            controller.note_restart(restart, RestartResult { workloads: 1, ..RestartResult::default() }, now);
            outcome.restarts += 1;
        }
        if let Some(record) = controller.summaries().into_iter().find_map(|summary| summary.open)
            && record.action.step == Step::Tighten
            && last_step_start != Some(record.start)
        {
            outcome.steps += 1;
            last_step_start = Some(record.start);
        }
        outcome.was_measured |= !decision.notes.is_empty();
        if window.is_contended
            && let Some(victim) = &window.observations[0]
        {
            outcome.add_contended_window(victim.slowdown, day.at);
        }
    }
    outcomes
}
