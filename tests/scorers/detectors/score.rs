//! Plays scripts, and adds up how each method of raising alarms did on them.

use std::collections::BTreeMap;
use std::ops::Range;

use gpuledger_model::finding::contention::Evidence;
use gpuledger_simulator::contention::reference::ReferenceData;
use gpuledger_simulator::contention::script::{Confounder, Mode, Script};
use gpuledger_simulator::contention::{Frame, Playback, WINDOW_SECONDS};

use super::truth::{MAX_GAP_WINDOWS, Score, Truth, runs};
use super::verdicts::{self, Verdict};

/// The threads share out this many scripts at a time.
const SCRIPTS_PER_BATCH: u64 = 120;

/// A way of raising alarms: the detectors, or one of two simple rules to compare them with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Method {
    WithProgress,
    WithoutProgress,
    ObviousRule,
    AlwaysAlarm,
}

/// A subset of the scripts or of their findings, which is a row of the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Row {
    Mode(Mode),
    AlwaysSharedServing,
    All,
    Training,
    ErraticTraining,
    Serving,
    /// Jobs that came to a GPU in use and declared no target. Their findings count towards `All`, and their episodes do not.
    Newcomers,
    /// The scripts with this many tenants.
    Tenants(usize),
    /// The false findings that were raised during a confounder.
    Confounder(Confounder),
}

/// The totals of a run.
#[derive(Default)]
pub struct Scores {
    pub rows: BTreeMap<(Row, Method), Score>,
    /// How often the detectors said `measured` although they had no progress reports.
    pub unfounded: u32,
}

/// Returns the verdicts of a simple rule, which raises an alarm in the frames that `is_alarming` picks.
fn rule_verdicts(frames: &[Frame], is_alarming: impl Fn(&Frame) -> bool) -> Vec<Option<Verdict>> {
    let mut verdicts = vec![None; frames.len()];
    for run in runs(frames.iter().map(is_alarming), MAX_GAP_WINDOWS) {
        let verdict = Verdict { evidence: Evidence::Pressure, start: run.start, aggressor: None, holds: true };
        verdicts[run].fill(Some(verdict));
    }
    verdicts
}

fn with_evidence(evidence: Evidence, verdicts: &[Option<Verdict>]) -> Vec<Option<Verdict>> {
    verdicts.iter().map(|verdict| verdict.filter(|verdict| verdict.evidence == evidence)).collect()
}

fn is_shared(frame: &Frame) -> bool {
    frame.iter().flatten().count() > 1
}

fn mean_busy(frame: &Frame) -> f64 {
    frame.iter().flatten().map(|tenant| tenant.gauges.busy).sum::<f64>() / frame.iter().flatten().count() as f64
}

/// Returns the rows that a script counts towards. The last one is the first job's kind of work.
fn rows_for(script: &Script) -> [Row; 4] {
    let sharing = if script.always_shared() { Row::AlwaysSharedServing } else { Row::Mode(script.mode) };
    let work = if script.jobs[0].service.is_some() {
        Row::Serving
    } else if script.jobs[0].erratic {
        Row::ErraticTraining
    } else {
        Row::Training
    };
    [Row::All, sharing, Row::Tenants(script.jobs.len()), work]
}

impl Scores {
    /// Plays scripts from `first_seed` on, until the GPUs have been shared for `days`.
    pub fn simulate(data: &ReferenceData, first_seed: u64, days: f64) -> Scores {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let mut total = Scores::default();
        let mut next_seed = first_seed;
        while total.get(Row::All, Method::WithProgress).shared_days < days {
            let score_share = |thread: usize| {
                let mut scores = Scores::default();
                for seed in (next_seed..next_seed + SCRIPTS_PER_BATCH).skip(thread).step_by(threads) {
                    scores.add_script(data, seed);
                }
                scores
            };
            std::thread::scope(|scope| {
                let workers: Vec<_> = (0..threads).map(|thread| scope.spawn(move || score_share(thread))).collect();
                for worker in workers {
                    total.merge(&worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
                }
            });
            next_seed += SCRIPTS_PER_BATCH;
        }
        total
    }

    pub fn get(&self, row: Row, method: Method) -> Score {
        self.rows.get(&(row, method)).cloned().unwrap_or_default()
    }

    fn merge(&mut self, other: &Scores) {
        for (key, score) in &other.rows {
            self.rows.entry(*key).or_default().add(score);
        }
        self.unfounded += other.unfounded;
    }

    fn add(&mut self, rows: &[Row], method: Method, score: &Score) {
        for &row in rows {
            self.rows.entry((row, method)).or_default().add(score);
        }
    }

    fn add_script(&mut self, data: &ReferenceData, seed: u64) {
        let script = Script::new(data, seed);
        let playback = Playback::new(&script);
        let latency_target = playback.latency_target;
        let frames: Vec<Frame> = playback.collect();

        let with_progress = verdicts::detect(&script, &frames, latency_target, true);
        let without_progress = verdicts::detect(&script, &frames, latency_target, false);
        let blind_verdicts = without_progress.iter().flatten().flatten();
        self.unfounded += blind_verdicts.filter(|verdict| verdict.evidence >= Evidence::Measured).count() as u32;

        let truth = Truth::new(&frames, 0);
        for (method, verdicts) in [
            (Method::WithProgress, with_evidence(Evidence::Measured, &with_progress[0])),
            (Method::WithoutProgress, with_evidence(Evidence::Suspected, &without_progress[0])),
            (Method::ObviousRule, rule_verdicts(&frames, |frame| is_shared(frame) && mean_busy(frame) > 0.9)),
            (Method::AlwaysAlarm, rule_verdicts(&frames, is_shared)),
        ] {
            self.add_first_job(&script, &frames, &truth, method, &verdicts);
        }

        let [sharing_rows @ .., _] = rows_for(&script);
        for tenant in (1..script.jobs.len()).filter(|&tenant| script.jobs[tenant].reports) {
            let verdicts = with_evidence(Evidence::Measured, &with_progress[tenant]);
            let (score, _) = Truth::new(&frames, tenant).score(&verdicts, false);
            self.add(&[Row::Newcomers], Method::WithProgress, &score);

            let Score { findings, false_findings, namings, right_namings, .. } = score;
            let findings_only = Score { findings, false_findings, namings, right_namings, ..Score::default() };
            self.add(&sharing_rows, Method::WithProgress, &findings_only);
        }
    }

    fn add_first_job(
        &mut self,
        script: &Script,
        frames: &[Frame],
        truth: &Truth,
        method: Method,
        verdicts: &[Option<Verdict>],
    ) {
        let windows = |during: Range<f64>| {
            (during.start / WINDOW_SECONDS) as usize..frames.len().min((during.end / WINDOW_SECONDS) as usize + 1)
        };
        let (mut score, false_windows) = truth.score(verdicts, method >= Method::ObviousRule);
        score.shared_days = frames.iter().filter(|frame| is_shared(frame)).count() as f64 * WINDOW_SECONDS / 86_400.0;
        for neighbour in &script.jobs[1..] {
            score.cases += 1;
            score.harmless_cases += u32::from(!truth.is_harmed(windows(neighbour.works_from..neighbour.present.end)));
        }
        self.add(&rows_for(script), method, &score);

        for disturbance in &script.disturbances {
            let Range { start, end } = disturbance.during;
            if windows(start..end).is_empty() {
                continue;
            }
            let with_aftermath = windows(start..end + MAX_GAP_WINDOWS as f64 * WINDOW_SECONDS);
            let false_findings = false_windows.iter().filter(|window| with_aftermath.contains(window)).count() as u32;
            let score = Score { cases: 1, false_findings, ..Score::default() };
            self.add(&[Row::Confounder(disturbance.kind)], method, &score);
        }
    }
}
