//! Searches the simulator for the fixed pace that mends an episode and leaves the neighbour the most.

use gpuledger_simulator::kernels::{Limit, LimitKind, Scenario};

use crate::episode::Episode;
use crate::truth::Truth;
use crate::{MENDED_SLOWDOWN, TAIL_TARGET, VICTIM};

/// The search plays this many shares between the floor and no limit, and then interpolates.
const SEARCH_STEPS: usize = 3;

fn limit(kind: LimitKind, share: f64) -> Limit {
    let (period_seconds, in_flight_seconds) = if kind == LimitKind::Gate { (1.0, 0.5e-3) } else { (0.2, 2e-3) };
    Limit { kind, share, period_seconds, seed: 1, in_flight_seconds, victims: vec![VICTIM], rest_seconds: 1.0 }
}

fn play(scenario: &Scenario, windows: &[usize], kind: LimitKind, share: f64) -> Truth {
    Truth::under_limit(scenario, windows[0]..windows[windows.len() - 1] + 1, Some(&limit(kind, share)))
}

/// What one share comes to.
#[derive(Clone, Copy)]
struct Trial {
    share: f64,
    /// The victim's harm, as a multiple of what is allowed.
    excess: f64,
    neighbours_work: f64,
}

/// One episode with every neighbour held to the floor: by a duty cycle, and beside a server also by a gate.
pub struct FixedPaces<'a> {
    scenario: &'a Scenario,
    episode: &'a Episode,
    floor: f64,
    at_floor: Vec<(LimitKind, Truth)>,
}

impl<'a> FixedPaces<'a> {
    pub fn new(scenario: &'a Scenario, episode: &'a Episode, floor: f64) -> Self {
        let gate = scenario.jobs[VICTIM].is_server().then_some(LimitKind::Gate);
        let kinds = gate.into_iter().chain([LimitKind::DutyCycle]);
        let at_floor = kinds.map(|kind| (kind, play(scenario, &episode.windows, kind, floor))).collect();
        FixedPaces { scenario, episode, floor, at_floor }
    }

    pub fn lowest_slowdown(&self) -> f64 {
        self.at_floor.iter().map(|(_, truth)| truth.slowdown(&self.episode.windows)).fold(f64::INFINITY, f64::min)
    }

    pub fn lowest_tail_ratio(&self, windows: &[usize]) -> Option<f64> {
        self.at_floor.iter().filter_map(|(_, truth)| truth.tail_ratio(windows)).reduce(f64::min)
    }

    /// Returns the most work that a fixed pace which mends these windows leaves to the episode's cause, if one does.
    /// For a server the pace must also meet the tail's target, where any can.
    pub fn best_work(&self, windows: &[usize], free: &Truth) -> Option<f64> {
        let best = |minds_tail: bool| {
            let searches =
                self.at_floor.iter().map(|(kind, truth)| self.search(windows, *kind, [truth, free], minds_tail));
            searches.flatten().reduce(f64::max)
        };
        self.scenario.jobs[VICTIM].is_server().then(|| best(true)).flatten().or_else(|| best(false))
    }

    fn search(
        &self,
        windows: &[usize],
        kind: LimitKind,
        [at_floor, free]: [&Truth; 2],
        minds_tail: bool,
    ) -> Option<f64> {
        let trial = |share: f64, truth: &Truth| {
            let tail_ratio = minds_tail.then(|| truth.tail_ratio(windows)).flatten().unwrap_or(1.0);
            let excess = (truth.slowdown(windows) - 1.0) / (MENDED_SLOWDOWN - 1.0);
            let excess = excess.max((tail_ratio - 1.0) / (TAIL_TARGET - 1.0));
            Trial { share, excess, neighbours_work: truth.work(self.episode.cause, windows) }
        };
        let mut mends = Some(trial(self.floor, at_floor)).filter(|trial| trial.excess <= 1.0)?;
        let mut fails = trial(1.0, free);
        if fails.excess <= 1.0 {
            return Some(fails.neighbours_work);
        }

        let crossing = |mends: Trial, fails: Trial| (1.0 - mends.excess) / (fails.excess - mends.excess);
        for _ in 0..SEARCH_STEPS {
            let share = mends.share + crossing(mends, fails).clamp(0.2, 0.8) * (fails.share - mends.share);
            let next = trial(share, &play(self.scenario, windows, kind, share));
            *(if next.excess <= 1.0 { &mut mends } else { &mut fails }) = next;
        }
        Some(mends.neighbours_work + crossing(mends, fails) * (fails.neighbours_work - mends.neighbours_work))
    }
}
