//! Holds what was claimed against what was true.

use std::collections::BTreeMap;
use std::ops::Range;

use gpuledger_model::finding::contention::Evidence;
use gpuledger_simulator::contention::measured::Measured;
use gpuledger_simulator::contention::script::{Innocent, Mode, Script};
use gpuledger_simulator::contention::{Frame, Play, WINDOW_SECONDS};

use super::watch::{self, Claim};

/// A claim is true above the first slowdown. One above the second for this many windows must be found.
const TRUE: f64 = 1.2;
const GRAVE: (f64, usize) = (1.3, 12);
/// Harm, and a simple rule's alarms, are one episode across a break of up to this many windows.
const BREAK: usize = 6;
/// A cause is single if it brings this much of the harm.
const SINGLE: f64 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Method {
    WithProgress,
    WithoutProgress,
    ObviousRule,
    AlwaysAlarm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Row {
    Mode(Mode),
    AlwaysSharedServing,
    All,
    /// Parts of all.
    Training,
    ErraticTraining,
    Serving,
    /// Those that came to a GPU in use and declared no target. Only their false findings count towards all.
    Newcomers,
    Tenants(usize),
    /// The false findings that were raised during it.
    Innocent(Innocent),
}

#[derive(Clone, Debug, Default)]
pub struct Score {
    pub shared_days: f64,
    pub findings: u32,
    pub false_findings: u32,
    pub episodes: u32,
    /// In seconds, of those that were found.
    pub delays: Vec<f64>,
    pub namings: u32,
    pub right_namings: u32,
    pub single_causes: u32,
    pub single_causes_named: u32,
    /// Co-locations or, for an innocent case, its occurrences.
    pub cases: u32,
    pub harmless_cases: u32,
}

#[derive(Default)]
pub struct Scores {
    pub rows: BTreeMap<(Row, Method), Score>,
    /// `measured` findings that were made without progress.
    pub unfounded: u32,
}

impl Score {
    fn add(&mut self, other: &Score) {
        self.shared_days += other.shared_days;
        self.delays.extend(&other.delays);
        let counts = |own: &Score| {
            [
                own.findings,
                own.false_findings,
                own.episodes,
                own.namings,
                own.right_namings,
                own.single_causes,
                own.single_causes_named,
                own.cases,
                own.harmless_cases,
            ]
        };
        let (own, other) = (counts(self), counts(other));
        [
            self.findings,
            self.false_findings,
            self.episodes,
            self.namings,
            self.right_namings,
            self.single_causes,
            self.single_causes_named,
            self.cases,
            self.harmless_cases,
        ] = std::array::from_fn(|at| own[at] + other[at]);
    }
}

/// The stretches in which `holds` does, joined across breaks of up to `most_break`.
fn runs(holds: impl Iterator<Item = bool>, most_break: usize) -> Vec<Range<usize>> {
    let mut all: Vec<Range<usize>> = Vec::new();
    for (window, _) in holds.enumerate().filter(|own| own.1) {
        match all.last_mut().filter(|last| window - last.end <= most_break) {
            Some(last) => last.end = window + 1,
            None => all.push(window..window + 1),
        }
    }
    all
}

/// One tenant's slowdowns, each the median of five windows, since one window's tail latency is noisy.
struct Truth<'a> {
    slowdowns: Vec<f64>,
    frames: &'a [Frame],
    tenant: usize,
}

impl<'a> Truth<'a> {
    fn new(frames: &'a [Frame], tenant: usize) -> Self {
        let raw =
            |window: usize| frames.get(window).and_then(|frame| frame[tenant].as_ref()).map_or(1.0, |own| own.slowdown);
        let smooth = |window: usize| {
            let mut near: [f64; 5] =
                std::array::from_fn(|at| raw((window + at).saturating_sub(2).min(frames.len() - 1)));
            *near.select_nth_unstable_by(2, f64::total_cmp).1
        };
        Truth { slowdowns: (0..frames.len()).map(smooth).collect(), frames, tenant }
    }

    fn is_harmed(&self, during: Range<usize>) -> bool {
        self.slowdowns[during].iter().any(|&own| own > TRUE)
    }

    /// The tenants that brought the most harm then, which is one unless they tie, and that part of all.
    fn main_cause(&self, during: Range<usize>) -> (Vec<usize>, f64) {
        let brought = |cause: usize| {
            self.frames[during.clone()].iter().flat_map(|frame| &frame[self.tenant]).map(|own| own.causes[cause]).sum()
        };
        let all: Vec<f64> = (0..self.frames[0].len()).map(brought).collect();
        let most = all.iter().copied().fold(0.0, f64::max);
        ((0..all.len()).filter(|&at| most > 0.0 && all[at] == most).collect(), most / all.iter().sum::<f64>())
    }

    /// With the windows in which its false findings were raised. A detector's claim is judged by what was true when
    /// it was made. A simple rule's is let off if any harm comes while it stands.
    fn score(&self, claims: &[Option<Claim>], lenient: bool) -> (Score, Vec<usize>) {
        let (mut score, mut false_at) = (Score::default(), Vec::new());
        for (window, claim) in claims.iter().enumerate().filter_map(|(window, own)| Some((window, (*own)?))) {
            let earlier = window.checked_sub(1).and_then(|last| claims[last]).filter(|own| own.start == claim.start);
            let end = window
                + if lenient {
                    claims[window..].iter().take_while(|own| earlier.is_none() && own.is_some()).count()
                } else {
                    1
                };
            let so_far = claim.start.max(window.saturating_sub(GRAVE.1))..end;
            if earlier.is_none() {
                score.findings += 1;
                false_at.extend((!self.is_harmed(so_far.clone())).then_some(window));
            }
            if claim.aggressor.is_some() && earlier.is_none_or(|own| own.aggressor != claim.aggressor) {
                let main = self.main_cause(window.saturating_sub(2)..window + 1).0;
                score.namings += 1;
                score.right_namings +=
                    u32::from(self.is_harmed(so_far) && claim.aggressor.is_some_and(|own| main.contains(&own)));
            }
        }
        score.false_findings = false_at.len() as u32;
        for harm in runs(self.slowdowns.iter().map(|&own| own > TRUE), BREAK) {
            let grave = runs(self.slowdowns[harm.clone()].iter().map(|&own| own > GRAVE.0), 0);
            let Some(lasting) = grave.iter().find(|own| own.len() >= GRAVE.1) else { continue };
            let standing = || harm.clone().filter_map(|window| Some((window, claims[window].filter(|own| own.holds)?)));
            score.episodes += 1;
            score.delays.extend(
                standing()
                    .next()
                    .map(|own| (own.0 + 1).saturating_sub(harm.start + lasting.start) as f64 * WINDOW_SECONDS),
            );
            if self.main_cause(harm.clone()).1 >= SINGLE {
                score.single_causes += 1;
                score.single_causes_named += u32::from(standing().any(|own| own.1.aggressor.is_some()));
            }
        }
        (score, false_at)
    }
}

fn alarms(holds: impl Iterator<Item = bool>, windows: usize) -> Vec<Option<Claim>> {
    let mut claims = vec![None; windows];
    for run in runs(holds, BREAK) {
        claims[run.clone()].fill(Some(Claim {
            evidence: Evidence::Pressure,
            start: run.start,
            aggressor: None,
            holds: true,
        }));
    }
    claims
}

impl Scores {
    pub fn get(&self, row: Row, method: Method) -> Score {
        self.rows.get(&(row, method)).cloned().unwrap_or_default()
    }

    pub fn merge(&mut self, other: &Scores) {
        other.rows.iter().for_each(|(key, score)| self.rows.entry(*key).or_default().add(score));
        self.unfounded += other.unfounded;
    }

    fn add(&mut self, rows: &[Row], method: Method, score: &Score) {
        rows.iter().for_each(|&row| self.rows.entry((row, method)).or_default().add(score));
    }

    pub fn add_script(&mut self, measured: &Measured, seed: u64) {
        let script = Script::new(measured, seed);
        let play = Play::new(&script);
        let (target, frames): (_, Vec<Frame>) = (play.latency_target, play.collect());
        let only = |evidence, claims: &[Option<Claim>]| {
            Vec::from_iter(claims.iter().map(|own| own.filter(|own| own.evidence == evidence)))
        };
        let [with, without] = [true, false].map(|progress| watch::claims(&script, &frames, target, progress));
        self.unfounded +=
            without.iter().flatten().flatten().filter(|own| own.evidence >= Evidence::Measured).count() as u32;

        let shared = |frame: &Frame| frame.iter().flatten().count() > 1;
        let busy = |frame: &Frame| {
            frame.iter().flatten().map(|own| own.gauges.busy).sum::<f64>() / frame.iter().flatten().count() as f64
        };
        let (first, truth) = (&script.actors[0], Truth::new(&frames, 0));
        let place = if script.always_shared() { Row::AlwaysSharedServing } else { Row::Mode(script.mode) };
        let work = if first.service.is_some() {
            Row::Serving
        } else if first.erratic {
            Row::ErraticTraining
        } else {
            Row::Training
        };
        let rows = [Row::All, place, Row::Tenants(script.actors.len()), work];
        let windows = |during: &Range<f64>| {
            (during.start / WINDOW_SECONDS) as usize..frames.len().min((during.end / WINDOW_SECONDS) as usize + 1)
        };
        for (method, claims) in [
            (Method::WithProgress, only(Evidence::Measured, &with[0])),
            (Method::WithoutProgress, only(Evidence::Suspected, &without[0])),
            (Method::ObviousRule, alarms(frames.iter().map(|own| shared(own) && busy(own) > 0.9), frames.len())),
            (Method::AlwaysAlarm, alarms(frames.iter().map(shared), frames.len())),
        ] {
            let (mut score, false_at) = truth.score(&claims, method >= Method::ObviousRule);
            score.shared_days = frames.iter().filter(|own| shared(own)).count() as f64 * WINDOW_SECONDS / 86_400.0;
            score.cases = script.actors.len() as u32 - 1;
            score.harmless_cases = script.actors[1..]
                .iter()
                .filter(|own| !truth.is_harmed(windows(&(own.works_from..own.stay.end))))
                .count() as u32;
            self.add(&rows, method, &score);
            for twist in script.twists.iter().filter(|own| !windows(&own.during).is_empty()) {
                let during = windows(&(twist.during.start..twist.during.end + BREAK as f64 * WINDOW_SECONDS));
                let false_findings = false_at.iter().filter(|window| during.contains(window)).count() as u32;
                self.add(&[Row::Innocent(twist.what)], method, &Score { cases: 1, false_findings, ..Score::default() });
            }
        }
        for tenant in (1..script.actors.len()).filter(|&tenant| script.actors[tenant].reports) {
            let (score, _) = Truth::new(&frames, tenant).score(&only(Evidence::Measured, &with[tenant]), false);
            self.add(&[Row::Newcomers], Method::WithProgress, &score);
            let Score { findings, false_findings, namings, right_namings, .. } = score;
            self.add(
                &rows[..3],
                Method::WithProgress,
                &Score { findings, false_findings, namings, right_namings, ..Score::default() },
            );
        }
    }

    /// Plays scripts from `first_seed` on until the GPUs have been shared for `days`.
    pub fn over(measured: &Measured, first_seed: u64, days: f64) -> Scores {
        const LOT: u64 = 120;
        let (mut all, mut next, threads) =
            (Scores::default(), first_seed, std::thread::available_parallelism().map_or(1, usize::from));
        while all.get(Row::All, Method::WithProgress).shared_days < days {
            let part = |thread: usize| {
                let mut scores = Scores::default();
                (next..next + LOT).skip(thread).step_by(threads).for_each(|seed| scores.add_script(measured, seed));
                scores
            };
            std::thread::scope(|scope| {
                let parts: Vec<_> = (0..threads).map(|thread| scope.spawn(move || part(thread))).collect();
                parts
                    .into_iter()
                    .for_each(|part| all.merge(&part.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))));
            });
            next += LOT;
        }
        all
    }
}
