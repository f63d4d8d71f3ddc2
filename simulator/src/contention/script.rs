//! Writes, from a seed, who does what on one GPU for two hours. Times are seconds from its start.

use std::ops::Range;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::measured::{Measured, Run};

pub const SECONDS: f64 = 7_200.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Mps,
    TimeSlice,
    Mig,
}

/// What happens to the first tenant through no neighbour's use of the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Innocent {
    FallingDemand,
    OwnBurst,
    PhaseChange,
    Checkpoint,
    OwnCap,
    CpuStarvation,
    HarmlessFullUse,
    CoolingFault,
    SameTraffic,
}

#[derive(Clone, Debug)]
pub struct Twist {
    pub what: Innocent,
    pub during: Range<f64>,
    /// Of its time for a unit of work, or of its load.
    pub factor: f64,
    /// Of how heavily it uses the GPU.
    pub weight: f64,
    /// It says so, or its memory or its cgroup shows it.
    pub shows: bool,
}

#[derive(Clone, Debug)]
pub enum Pattern {
    Steady,
    /// Seconds on, and off.
    Bursts(f64, f64),
    /// It takes this long to reach its load.
    Ramp(f64),
    /// It follows the first tenant's load.
    Follows,
    /// One tiny kernel, which keeps the GPU "busy" and harms nobody.
    Spins,
}

#[derive(Clone, Debug)]
pub struct Service {
    pub requests_a_second: f64,
    /// How busy it is alone at that load.
    pub utilisation: f64,
    /// Its declared tail latency over that which it has alone.
    pub slack: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct Actor<'a> {
    /// Its place in Gavel's tables.
    pub job: usize,
    pub run: &'a Run,
    pub erratic: bool,
    pub service: Option<Service>,
    pub reports: bool,
    pub stay: Range<f64>,
    /// When it begins to use the GPU, and for how long it prepares before that.
    pub works_from: f64,
    pub prepares: f64,
    /// The share of the time in which it runs its job.
    pub duty: f64,
    pub pattern: Pattern,
    /// Its CPU is busy whatever its GPU does.
    pub polls: bool,
    /// Alone: its busy time; and for each unit of that its SM and memory activity, its PCIe traffic and its power.
    pub busy: f64,
    pub per_busy: [f64; 4],
}

#[derive(Clone, Debug)]
pub struct Script<'a> {
    pub mode: Mode,
    pub has_gpm: bool,
    pub actors: Vec<Actor<'a>>,
    pub twists: Vec<Twist>,
    /// By how much the first is slowed by the second at full duty.
    pub pairs: Vec<Vec<f64>>,
    pub seed: u64,
}

pub(super) struct Writer<'a> {
    pub random: ChaCha8Rng,
    pub measured: &'a Measured,
}

impl Script<'_> {
    pub fn new(measured: &Measured, seed: u64) -> Script<'_> {
        Writer { random: ChaCha8Rng::seed_from_u64(seed), measured }.script(seed)
    }

    /// The first tenant serves under a declared target, and never has the GPU to itself.
    pub fn always_shared(&self) -> bool {
        self.actors[0].service.as_ref().is_some_and(|own| own.slack.is_some())
    }
}

impl<'a> Writer<'a> {
    pub fn chance(&mut self, chance: f64) -> bool {
        self.random.random_bool(chance)
    }

    pub fn between(&mut self, range: Range<f64>) -> f64 {
        self.random.random_range(range)
    }

    pub fn actor(&mut self) -> Actor<'a> {
        let Measured { time_slice, steady_runs, erratic_runs, .. } = self.measured;
        let (job, erratic) = (self.random.random_range(0..time_slice.len()), self.chance(0.1));
        let runs = if erratic { erratic_runs } else { steady_runs };
        // A job that takes much of the others' time is a busy one.
        let harms: Vec<f64> = time_slice.iter().filter_map(|victim| victim[job]).collect();
        let transfers = if self.chance(0.3) { 0.5..1.0 } else { 0.01..0.1 };
        Actor {
            job,
            run: &runs[self.random.random_range(0..runs.len())],
            erratic,
            service: None,
            reports: true,
            stay: 0.0..SECONDS,
            works_from: 0.0,
            prepares: 0.0,
            duty: 1.0,
            pattern: Pattern::Steady,
            polls: self.chance(0.2),
            busy: (harms.iter().sum::<f64>() / harms.len().max(1) as f64 - 1.0).clamp(0.3, 1.0),
            per_busy: [
                self.between(0.35..0.9),
                self.between(0.1..0.6),
                self.between(transfers),
                self.between(0.45..1.0),
            ],
        }
    }

    fn neighbour(&mut self, together_with: Option<f64>) -> Actor<'a> {
        let prepares = self.between(0.0..90.0);
        let works_from = together_with.unwrap_or_else(|| self.between(400.0..5_400.0));
        // One in four has been there all along, idle, as a notebook is.
        let comes = if self.chance(0.25) { 0.0 } else { works_from - prepares };
        let pattern = match self.between(0.0..1.0) {
            ..0.6 => Pattern::Steady,
            ..0.85 => Pattern::Bursts(self.between(60.0..600.0), self.between(60.0..600.0)),
            _ => Pattern::Ramp(self.between(300.0..1_200.0)),
        };
        Actor {
            reports: self.chance(0.5),
            stay: comes..works_from + self.between(300.0..5_400.0),
            works_from,
            prepares: if comes == 0.0 { 0.0 } else { prepares },
            duty: if self.chance(0.25) { 1.0 } else { 0.01 * 20_f64.powf(self.between(0.0..1.0)) },
            pattern,
            ..self.actor()
        }
    }

    fn script(&mut self, seed: u64) -> Script<'a> {
        let mode = [Mode::Mps, Mode::Mps, Mode::TimeSlice, Mode::TimeSlice, Mode::Mig][self.random.random_range(0..5)];
        let (serves, always_shared) = (self.chance(0.4), mode != Mode::Mig && self.chance(0.5));
        let same_traffic = serves && (always_shared || mode == Mode::Mig) && self.chance(0.4);
        let mut actors = vec![self.actor()];
        actors[0].service = serves.then(|| Service {
            requests_a_second: self.between(3.0..15.0),
            utilisation: self.between(0.15..0.5),
            slack: always_shared.then(|| self.between(1.2..2.0)),
        });
        actors[0].erratic &= !serves;
        for _ in 0..[1, 1, 2, 3][self.random.random_range(0..4)] {
            let together = actors.get(1).map(|own| own.works_from).filter(|_| self.chance(0.1));
            actors.push(self.neighbour(together));
        }
        let mut twists = self.twists(serves, actors[1].works_from);
        let mut all_along = |what, actor: &mut Actor, pattern| {
            (actor.stay, actor.works_from, actor.prepares, actor.pattern) = (0.0..SECONDS, 0.0, 0.0, pattern);
            twists.extend(Option::map(what, |what| Twist {
                what,
                during: 0.0..SECONDS,
                factor: 1.0,
                weight: 1.0,
                shows: false,
            }));
        };
        if same_traffic {
            actors[1].duty = self.between(0.02..0.1);
            all_along(Some(Innocent::SameTraffic), &mut actors[1], Pattern::Follows);
        } else if serves && always_shared {
            all_along(None, &mut actors[1], Pattern::Steady);
        } else if mode == Mode::Mps && self.chance(0.15) {
            actors[1].pattern = Pattern::Spins;
            let during = actors[1].works_from..actors[1].stay.end;
            twists.push(Twist { what: Innocent::HarmlessFullUse, during, factor: 1.0, weight: 1.0, shows: false });
        }
        let table = if mode == Mode::TimeSlice { &self.measured.time_slice } else { &self.measured.mps };
        // A pair that was not measured takes the victim's mean.
        let pair = |own: &Actor, other: &Actor| {
            let known = || table[own.job].iter().flatten();
            table[own.job][other.job].unwrap_or_else(|| known().sum::<f64>() / known().count().max(1) as f64)
        };
        let pairs = actors.iter().map(|own| actors.iter().map(|other| pair(own, other)).collect()).collect();
        Script { mode, has_gpm: mode == Mode::Mig || self.chance(0.67), actors, twists, pairs, seed }
    }

    fn twists(&mut self, serves: bool, neighbour_starts: f64) -> Vec<Twist> {
        use Innocent::*;
        let (lasting, for_server) = (SECONDS..SECONDS + 1.0, f64::from(serves));
        // How likely it is in a script, for how long, by what factor, and how likely it is to show.
        let kinds = [
            (FallingDemand, 0.5 * for_server, 300.0..3_600.0, 0.2..0.6, 1.0),
            (OwnBurst, 0.6 * for_server, 60.0..600.0, 1.3..2.0, 1.0),
            (PhaseChange, 0.25, 600.0..SECONDS, 0.7..if serves { 1.5 } else { 2.0 }, 0.5),
            (OwnCap, 0.1, lasting, 1.2..1.7, 1.0),
            (CpuStarvation, 0.15, 120.0..600.0, 1.3..2.5, 1.0),
            (CoolingFault, 0.05, 300.0..1_200.0, 1.15..1.6, 1.0),
        ];
        let mut twists = Vec::new();
        for (what, chance, seconds, factor, shows) in kinds {
            if self.chance(chance) {
                // A neighbour takes CPU as well as GPU.
                let start = if what == CpuStarvation && self.chance(0.5) {
                    neighbour_starts
                } else {
                    self.between(200.0..SECONDS)
                };
                let (during, factor) = (start..start + self.between(seconds), self.between(factor));
                let weight = if what == PhaseChange { self.between(0.7..1.4) } else { 1.0 };
                twists.push(Twist { what, during, factor, weight, shows: self.chance(shows) });
            }
        }
        let (every, lasts, shows) = (self.between(600.0..1_800.0), self.between(10.0..60.0), self.chance(0.5));
        let starts = (1..).map(|count| f64::from(count) * every).take_while(|&start| !serves && start < SECONDS);
        twists.extend(starts.map(|start| Twist {
            what: Checkpoint,
            during: start..start + lasts,
            factor: f64::INFINITY,
            weight: 1.0,
            shows,
        }));
        twists
    }
}
