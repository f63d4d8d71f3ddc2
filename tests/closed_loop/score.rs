//! Sums days up against the simulator's truth, and against the targets.

use std::fmt::Write;

use gpuledger_node::statistics::median;
use gpuledger_simulator::contention::duel::{DAY_SECONDS, Duel};
use gpuledger_simulator::contention::measured::Measured;

use super::day::{self, TARGET};

/// A slowdown above this is an episode, as for the detectors.
const HARM: f64 = 1.2;
const MOST_STEPS: u32 = 3;
const POLICIES: [&str; 3] = ["The control loop", "No control", "A fixed 50/50 split"];

#[derive(Default)]
pub struct Scores {
    days: u32,
    contended_seconds: f64,
    episodes: u32,
    pub mendable: u32,
    /// Of those, the ones in which the detectors measured no harm, of a steady and of an erratic victim.
    unmeasured: [u32; 2],
    /// By the steps that it took.
    mended: [u32; MOST_STEPS as usize + 1],
    minutes_to_mend: Vec<f64>,
    restarts: u32,
    harmless: u32,
    harmless_capped: u32,
    /// By policy and tenant, in seconds of running alone.
    work: [[f64; 2]; 3],
    /// On which the victim did better than under each of the other two.
    better_days: [u32; 2],
}

impl Scores {
    /// Of the days in which the neighbour is there for at least half the time.
    pub fn over(measured: &Measured, first_seed: u64, days: u32) -> Scores {
        let contended = |duel: &Duel| duel.stays.iter().map(|own| own.during.end - own.during.start).sum::<f64>();
        let (mut scores, floor) = (Scores { days, ..Scores::default() }, f64::from(day::config().control.floor));
        let seeds = (first_seed..).filter(|&seed| contended(&Duel::new(measured, seed)) >= DAY_SECONDS / 2.0);
        for seed in seeds.take(days as usize) {
            let mut duel = Duel::new(measured, seed);
            scores.contended_seconds += contended(&duel);
            for (course, stay) in day::controlled(&mut duel).into_iter().zip(&duel.stays) {
                scores.restarts += course.restarts;
                if stay.pair.uncapped[0] <= TARGET {
                    scores.harmless += 1;
                    scores.harmless_capped += u32::from(course.steps > 0);
                }
                scores.episodes += u32::from(stay.pair.uncapped[0] > HARM);
                if stay.pair.uncapped[0] <= HARM || stay.pair.slowdowns([100.0, floor])[0] > TARGET {
                    continue;
                }
                scores.mendable += 1;
                match course.mended {
                    Some((steps @ ..=MOST_STEPS, at)) => {
                        scores.mended[steps as usize] += 1;
                        scores.minutes_to_mend.push((at - stay.during.start) / 60.0);
                    }
                    _ => scores.unmeasured[usize::from(duel.is_erratic)] += u32::from(!course.was_measured),
                }
            }
            let others = [[100.0; 2], [50.0; 2]].map(|caps| day::fixed(Duel::new(measured, seed), caps));
            scores
                .better_days
                .iter_mut()
                .zip(others)
                .for_each(|(days, other)| *days += u32::from(duel.work[0] > other[0]));
            let all = scores.work.iter_mut().flatten().zip([duel.work, others[0], others[1]].into_iter().flatten());
            all.for_each(|(sum, own)| *sum += own);
        }
        scores
    }

    fn measured(&self) -> u32 {
        self.mendable - self.unmeasured.iter().sum::<u32>()
    }

    /// Of the mendable episodes, and of those of them that the detectors measured.
    pub fn mended_shares(&self) -> [f64; 2] {
        [self.mendable, self.measured()].map(|whole| f64::from(self.mended.iter().sum::<u32>()) / f64::from(whole))
    }

    pub fn victim_does_best(&self) -> bool {
        self.work[0][0] > self.work[1][0].max(self.work[2][0])
    }

    pub fn markdown(&self) -> String {
        let of = |part: u32, whole: u32| format!("{part} ({:.1}%)", 100.0 * f64::from(part) / f64::from(whole));
        let (seconds, mendable) = (f64::from(self.days) * DAY_SECONDS, self.mendable);
        let contended = 100.0 * self.contended_seconds / seconds;
        let mut text =
            format!("{} simulated days, with the neighbour there for {contended:.0}% of the time.\n\n", self.days);
        let (mended, minutes) =
            (self.mended.iter().sum(), median(self.minutes_to_mend.iter().copied()).unwrap_or(f64::NAN));
        let rows = [
            ("Episodes", self.episodes.to_string()),
            ("No allowed cap could mend", of(self.episodes - mendable, self.episodes)),
            ("Some allowed cap could mend", of(mendable, self.episodes)),
            ("Of those, mended within three steps (the target is 90%)", of(mended, mendable)),
            ("Of those, mended by the first step", of(self.mended[0] + self.mended[1], mendable)),
            ("Of those, never measured, with a steady victim", of(self.unmeasured[0], mendable)),
            ("Of those, never measured, with an erratic victim", of(self.unmeasured[1], mendable)),
            ("Of those that were measured, mended within three steps", of(mended, self.measured())),
            ("Median minutes from the neighbour's start to being mended", format!("{minutes:.0}")),
            ("Harmless stays that were capped", format!("{} of {}", self.harmless_capped, self.harmless)),
            ("Restarts a day", format!("{:.1}", f64::from(self.restarts) / f64::from(self.days))),
        ];
        text += "| | |\n|---|---:|\n";
        rows.iter().for_each(|(name, value)| _ = writeln!(text, "| {name} | {value} |"));
        text += "\n| Throughput, of running alone | Victim | Neighbour | Days on which the loop served the victim better |\n|---|---:|---:|---:|\n";
        for (index, (name, [victim, neighbour])) in POLICIES.iter().zip(self.work).enumerate() {
            let days = index.checked_sub(1).map(|other| of(self.better_days[other], self.days)).unwrap_or_default();
            let _ = writeln!(
                text,
                "| {name} | {:.3} | {:.3} | {days} |",
                victim / seconds,
                neighbour / self.contended_seconds
            );
        }
        text
    }
}
