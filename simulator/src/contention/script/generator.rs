//! Draws a script from a seed. The order of the draws is part of what a seed means, so the published scores depend on it.

use std::ops::Range;

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::{Confounder, Disturbance, Mode, Pattern, ResourceUse, SCRIPT_SECONDS, Script, ScriptedJob, Service};
use crate::contention::reference::ReferenceData;

/// Draws jobs and scripts at random.
pub struct ScriptGenerator<'a> {
    pub random: ChaCha8Rng,
    pub data: &'a ReferenceData,
}

impl Disturbance {
    /// Marks a period for the scorer, and changes nothing about the first job.
    fn marker(kind: Confounder, during: Range<f64>) -> Disturbance {
        Disturbance { kind, during, factor: 1.0, gpu_use: 1.0, is_visible: false }
    }
}

impl ScriptedJob<'_> {
    fn run_throughout(&mut self, pattern: Pattern) {
        self.present = 0.0..SCRIPT_SECONDS;
        self.works_from = 0.0;
        self.preparation_seconds = 0.0;
        self.pattern = pattern;
    }
}

impl<'a> ScriptGenerator<'a> {
    pub fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    pub fn between(&mut self, range: Range<f64>) -> f64 {
        self.random.random_range(range)
    }

    /// Draws a training job that runs throughout.
    pub fn job(&mut self) -> ScriptedJob<'a> {
        let ReferenceData { time_slice, steady_runs, erratic_runs, .. } = self.data;
        let gavel_index = self.random.random_range(0..time_slice.len());
        let erratic = self.chance(0.1);
        let runs = if erratic { erratic_runs } else { steady_runs };
        // A job that takes much of the others' time is a busy one.
        let slowdowns_caused: Vec<f64> = time_slice.iter().filter_map(|victim| victim[gavel_index]).collect();
        let mean_slowdown = slowdowns_caused.iter().sum::<f64>() / slowdowns_caused.len().max(1) as f64;
        let transfers = if self.chance(0.3) { 0.5..1.0 } else { 0.01..0.1 };
        ScriptedJob {
            gavel_index,
            run: &runs[self.random.random_range(0..runs.len())],
            erratic,
            service: None,
            reports: true,
            present: 0.0..SCRIPT_SECONDS,
            works_from: 0.0,
            preparation_seconds: 0.0,
            duty: 1.0,
            pattern: Pattern::Steady,
            polls: self.chance(0.2),
            busy: (mean_slowdown - 1.0).clamp(0.3, 1.0),
            per_busy: ResourceUse {
                sm: self.between(0.35..0.9),
                dram: self.between(0.1..0.6),
                pcie: self.between(transfers),
                power: self.between(0.45..1.0),
            },
        }
    }

    fn neighbour(&mut self, works_from: Option<f64>) -> ScriptedJob<'a> {
        let preparation_seconds = self.between(0.0..90.0);
        let works_from = works_from.unwrap_or_else(|| self.between(400.0..5_400.0));
        // One in four has been there all along without working, as a notebook has.
        let arrives = if self.chance(0.25) { 0.0 } else { works_from - preparation_seconds };
        let pattern = match self.between(0.0..1.0) {
            ..0.6 => Pattern::Steady,
            ..0.85 => Pattern::Bursts(self.between(60.0..600.0), self.between(60.0..600.0)),
            _ => Pattern::Ramp(self.between(300.0..1_200.0)),
        };
        ScriptedJob {
            reports: self.chance(0.5),
            present: arrives..works_from + self.between(300.0..5_400.0),
            works_from,
            preparation_seconds: if arrives == 0.0 { 0.0 } else { preparation_seconds },
            duty: if self.chance(0.25) { 1.0 } else { 0.01 * 20_f64.powf(self.between(0.0..1.0)) },
            pattern,
            ..self.job()
        }
    }

    pub(super) fn script(&mut self, seed: u64) -> Script<'a> {
        let mode = [Mode::Mps, Mode::Mps, Mode::TimeSlice, Mode::TimeSlice, Mode::Mig][self.random.random_range(0..5)];
        let serves = self.chance(0.4);
        let always_shared = mode != Mode::Mig && self.chance(0.5);
        let same_traffic = serves && (always_shared || mode == Mode::Mig) && self.chance(0.4);

        let mut first = self.job();
        if serves {
            first.erratic = false;
            first.service = Some(Service {
                requests_per_second: self.between(3.0..15.0),
                utilisation: self.between(0.15..0.5),
                slack: always_shared.then(|| self.between(1.2..2.0)),
            });
        }
        let mut jobs = vec![first];
        for _ in 0..[1, 1, 2, 3][self.random.random_range(0..4)] {
            // One later neighbour in ten starts together with the first one.
            let works_from = if jobs.len() > 1 && self.chance(0.1) { Some(jobs[1].works_from) } else { None };
            jobs.push(self.neighbour(works_from));
        }

        let neighbour = &mut jobs[1];
        let mut disturbances = self.disturbances(serves, neighbour.works_from);
        if same_traffic {
            neighbour.duty = self.between(0.02..0.1);
            neighbour.run_throughout(Pattern::Follows);
            disturbances.push(Disturbance::marker(Confounder::SameTraffic, 0.0..SCRIPT_SECONDS));
        } else if serves && always_shared {
            neighbour.run_throughout(Pattern::Steady);
        } else if mode == Mode::Mps && self.chance(0.15) {
            neighbour.pattern = Pattern::Spins;
            let during = neighbour.works_from..neighbour.present.end;
            disturbances.push(Disturbance::marker(Confounder::HarmlessFullUse, during));
        }

        let pairs = self.pair_slowdowns(mode, &jobs);
        Script { mode, has_gpm: mode == Mode::Mig || self.chance(0.67), jobs, disturbances, pairs, seed }
    }

    fn pair_slowdowns(&self, mode: Mode, jobs: &[ScriptedJob]) -> Vec<Vec<f64>> {
        let table = if mode == Mode::TimeSlice { &self.data.time_slice } else { &self.data.mps };
        let row = |victim: &ScriptedJob| {
            let measured = &table[victim.gavel_index];
            // A pair that was not measured takes the victim's mean.
            let mean = measured.iter().flatten().sum::<f64>() / measured.iter().flatten().count().max(1) as f64;
            jobs.iter().map(|neighbour| measured[neighbour.gavel_index].unwrap_or(mean)).collect()
        };
        jobs.iter().map(row).collect()
    }

    fn disturbances(&mut self, serves: bool, neighbour_starts: f64) -> Vec<Disturbance> {
        use Confounder::*;
        let to_the_end = SCRIPT_SECONDS..SCRIPT_SECONDS + 1.0;
        let if_server = f64::from(serves);
        // Each row has a kind, its probability in a script, its seconds, its factor, and the probability that it is visible.
        let kinds = [
            (FallingDemand, 0.5 * if_server, 300.0..3_600.0, 0.2..0.6, 1.0),
            (OwnBurst, 0.6 * if_server, 60.0..600.0, 1.3..2.0, 1.0),
            (PhaseChange, 0.25, 600.0..SCRIPT_SECONDS, 0.7..if serves { 1.5 } else { 2.0 }, 0.5),
            (OwnCap, 0.1, to_the_end, 1.2..1.7, 1.0),
            (CpuStarvation, 0.15, 120.0..600.0, 1.3..2.5, 1.0),
            (CoolingFault, 0.05, 300.0..1_200.0, 1.15..1.6, 1.0),
        ];
        let mut disturbances = Vec::new();
        for (kind, probability, seconds, factors, visibility) in kinds {
            if !self.chance(probability) {
                continue;
            }
            // A neighbour takes CPU as well as GPU.
            let start = if kind == CpuStarvation && self.chance(0.5) {
                neighbour_starts
            } else {
                self.between(200.0..SCRIPT_SECONDS)
            };
            disturbances.push(Disturbance {
                kind,
                during: start..start + self.between(seconds),
                factor: self.between(factors),
                gpu_use: if kind == PhaseChange { self.between(0.7..1.4) } else { 1.0 },
                is_visible: self.chance(visibility),
            });
        }

        let interval = self.between(600.0..1_800.0);
        let seconds = self.between(10.0..60.0);
        let is_visible = self.chance(0.5);
        if !serves {
            for start in (1..).map(|count| f64::from(count) * interval).take_while(|&start| start < SCRIPT_SECONDS) {
                let during = start..start + seconds;
                disturbances.push(Disturbance {
                    kind: Checkpoint,
                    during,
                    factor: f64::INFINITY,
                    gpu_use: 1.0,
                    is_visible,
                });
            }
        }
        disturbances
    }
}
