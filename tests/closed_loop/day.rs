//! Runs one day through the production detectors and controller, with the default settings.

use gpuledger_model::config::Config;
use gpuledger_model::finding::control::{Step, Way};
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use gpuledger_node::control::{Client, Controller, Restarted, Scene};
use gpuledger_node::detect::contention::Detector;
use gpuledger_simulator::contention::duel::{DAY_SECONDS, Duel};
use gpuledger_simulator::contention::script::Mode;

use super::sight::Sight;

pub const TARGET: f64 = 1.15;
/// The victim counts as mended once it has been within the target for this many contended windows on end.
const HOLDS_FOR: u32 = 90;
const CONFIG: &str = "[control]\nmode = 'enforce'\n[[tenant]]\nname = '0'\npriority = 'protected'\n\
                      [[tenant]]\nname = '1'\npriority = 'best-effort'\nrestartable = true\n";

/// What came of one of the neighbour's stays.
#[derive(Clone, Debug, Default)]
pub struct Course {
    /// The steps that had been taken when the victim was mended, and the second at which it was.
    pub mended: Option<(u32, f64)>,
    pub steps: u32,
    pub restarts: u32,
    /// The controller was told of a harm.
    pub was_measured: bool,
    well_for: u32,
}

pub fn config() -> Config {
    Config::parse(CONFIG).expect("the configuration is valid")
}

/// With caps that never change.
pub fn fixed(mut duel: Duel, caps: [f64; 2]) -> [f64; 2] {
    while duel.at < DAY_SECONDS {
        duel.advance(caps);
    }
    duel.work
}

/// One course for each stay.
pub fn controlled(duel: &mut Duel) -> Vec<Course> {
    let (config, gpu, mut sight) = (config(), GpuUuid::new("GPU-0"), Sight::new(Mode::Mps, duel.has_gpm, 2));
    let (mut detector, mut controller, mut courses) =
        (Detector::default(), Controller::default(), vec![Course::default(); duel.stays.len()]);
    let mut counted = None;
    for window in 0.. {
        if duel.at >= DAY_SECONDS {
            break;
        }
        let offered = controller.wanted().next().map_or(100, |own| own.share(0));
        let round = duel.advance([100.0, offered.into()]);
        detector.observe(sight.window(window, &round.seen, true));
        let now = Timestamp((duel.at * 1e3) as i64);
        let mut scene = Scene { at: now, ..Scene::default() };
        scene.add(&gpu, &detector, Timestamp, |resident| {
            let percent = if resident.tenant() == Some("1") { round.percent } else { 100.0 };
            vec![Client { process: resident.process, threads_percent: Some(percent), reachable: true }]
        });
        let decision = controller.step(Some(scene), now, &config, false);
        Vec::from_iter(controller.wanted()).iter().for_each(|own| controller.placed(&own.key, Way::Launcher, None));
        controller.ended.clear();

        let course = &mut courses[duel.stays.iter().rposition(|own| own.during.start <= duel.at).unwrap_or(0)];
        for restart in &decision.restarts {
            duel.restart();
            controller.restarted(restart, Restarted { workloads: 1, ..Restarted::default() }, now);
            course.restarts += 1;
        }
        let open =
            controller.outlines().into_iter().find_map(|own| own.open).filter(|own| own.action.step == Step::Tighten);
        if let Some(start) = open.map(|own| own.start).filter(|&start| counted != Some(start)) {
            (course.steps, counted) = (course.steps + 1, Some(start));
        }
        course.was_measured |= !decision.notes.is_empty();
        if let (Some(_), Some(victim)) = (round.contended, &round.seen[0]) {
            course.well_for = if victim.slowdown <= TARGET { course.well_for + 1 } else { 0 };
            if course.well_for == HOLDS_FOR && course.mended.is_none() {
                course.mended = Some((
                    course.steps,
                    duel.at - f64::from(HOLDS_FOR) * gpuledger_simulator::contention::WINDOW_SECONDS,
                ));
            }
        }
    }
    courses
}
