//! Turns verdicts, which may come and go with each window, into steady episodes with a start and an end.

use std::ops::Range;
use std::sync::Arc;

use gpuledger_model::finding::Kind;
use gpuledger_model::finding::contention::{Evidence, Resource};
use gpuledger_model::usage::record::Owner;

use super::window::Counters;

/// An episode ends once it has not held for this many windows.
const WINDOWS_TO_CLEAR: u32 = 6;

/// What the detectors conclude about one workload in one window.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub kind: Kind,
    pub evidence: Evidence,
    pub resource: Resource,
    pub aggressor: Option<Arc<Owner>>,
    /// The neighbours that may be the aggressor.
    pub suspects: Vec<Arc<Owner>>,
    pub slowdown: Option<f64>,
    /// For a measured slowdown, what the workload's pace would be without neighbours at the `load` below.
    pub baseline_seconds: Option<f64>,
    /// For a server, its requests a second.
    pub load: Option<f64>,
    /// The uptime at which the slowdown began, if that was before this window.
    pub onset_ms: Option<i64>,
    /// Where the baseline comes from, as the finding's details name it.
    pub baseline: &'static str,
    /// Whether the workload's kernel launches show the slowdown, rather than its progress reports.
    pub is_from_launches: bool,
    /// The counters at the baseline.
    pub before: Option<Counters>,
    pub now: Counters,
    /// Further entries for the finding's details.
    pub figures: Vec<(&'static str, f64)>,
}

impl Verdict {
    pub(super) fn new(kind: Kind, evidence: Evidence, resource: Resource, now: Counters) -> Verdict {
        Verdict {
            kind,
            evidence,
            resource,
            aggressor: None,
            suspects: Vec::new(),
            slowdown: None,
            baseline_seconds: None,
            load: None,
            onset_ms: None,
            baseline: "none",
            is_from_launches: false,
            before: None,
            now,
            figures: Vec::new(),
        }
    }

    /// Returns whether the two name the same tenant as the aggressor, or both name none.
    pub(super) fn blames_same_tenant(&self, other: &Verdict) -> bool {
        self.aggressor.as_ref().map(|owner| &owner.tenant) == other.aggressor.as_ref().map(|owner| &owner.tenant)
    }

    /// Returns the evidence that tells episodes apart. A confirmed slowdown is the same episode as the measured one.
    fn episode_evidence(&self) -> Evidence {
        self.evidence.min(Evidence::Measured)
    }
}

/// A stretch of time over which a verdict has held, with at most short breaks.
#[derive(Clone, Debug)]
pub struct Episode {
    /// The latest verdict that held.
    pub verdict: Verdict,
    /// The uptime at which the episode began.
    pub start_ms: i64,
    /// The uptime at the end of the last window in which it held.
    pub held_ms: i64,
    pub peak_slowdown: Option<f64>,
    /// How much of its time the workload has lost.
    lost_ms: f64,
    /// The lost time, multiplied by the GPUs that the workload held.
    pub lost_gpu_ms: f64,
    /// The lost time that has yet to be added to `lost_gpu_ms`.
    pub(super) unweighed_ms: f64,
    /// For how many windows in a row the verdict has not held.
    pub(super) missed_windows: u32,
    losses: Vec<AggressorLoss>,
}

/// The time that was lost under the verdicts that named one aggressor, or that named none.
#[derive(Clone, Debug)]
struct AggressorLoss {
    last_verdict: Verdict,
    lost_ms: f64,
}

impl Episode {
    fn new(verdict: Verdict, start_ms: i64) -> Episode {
        Episode {
            verdict,
            start_ms,
            held_ms: start_ms,
            peak_slowdown: None,
            lost_ms: 0.0,
            lost_gpu_ms: 0.0,
            unweighed_ms: 0.0,
            missed_windows: 0,
            losses: Vec::new(),
        }
    }

    /// Returns the slowdown over the whole episode, if any was measured.
    pub fn mean_slowdown(&self) -> Option<f64> {
        let duration_ms = (self.held_ms - self.start_ms) as f64;
        self.peak_slowdown.is_some().then(|| duration_ms / (duration_ms - self.lost_ms))
    }

    /// Returns the slowdown in the latest window, if the verdict held in it.
    pub fn slowdown(&self) -> Option<f64> {
        if self.missed_windows == 0 { self.verdict.slowdown } else { None }
    }

    /// Extends the episode by a window in which `verdict` held.
    fn extend(&mut self, mut verdict: Verdict, during: &Range<i64>) {
        let from_ms = if self.missed_windows == 0 { self.held_ms } else { during.start };
        let lost_ms = verdict.slowdown.map_or(0.0, |slowdown| (during.end - from_ms) as f64 * (1.0 - 1.0 / slowdown));
        self.lost_ms += lost_ms;
        self.unweighed_ms += lost_ms;
        if let Some(slowdown) = verdict.slowdown {
            self.peak_slowdown = Some(self.peak_slowdown.map_or(slowdown, |peak| peak.max(slowdown)));
        }

        // An aggressor that has been confirmed stays confirmed.
        if verdict.blames_same_tenant(&self.verdict) {
            verdict.evidence = verdict.evidence.max(self.verdict.evidence);
        }
        if lost_ms > 0.0 {
            let earlier = self.losses.extract_if(.., |loss| loss.last_verdict.blames_same_tenant(&verdict)).next();
            let lost_ms = lost_ms + earlier.map_or(0.0, |loss| loss.lost_ms);
            self.losses.push(AggressorLoss { last_verdict: verdict.clone(), lost_ms });
        }

        self.verdict = verdict;
        self.held_ms = during.end;
        self.missed_windows = 0;
    }
}

/// The latest run of windows whose verdicts all had the same evidence.
#[derive(Clone, Copy)]
struct Streak {
    evidence: Evidence,
    since_ms: i64,
    windows: u32,
}

/// Follows one kind of verdict on one workload, and has at most one episode at a time.
#[derive(Default)]
pub(super) struct EpisodeTracker {
    /// The open episode. It is boxed to save memory, since most workloads never have one.
    pub episode: Option<Box<Episode>>,
    streak: Option<Streak>,
    /// When the last episode ended. The next one begins no earlier, so that no time is lost twice.
    ended_ms: i64,
}

impl EpisodeTracker {
    /// Returns the evidence of the open episode, with `Confirmed` counting as `Measured`.
    pub fn evidence(&self) -> Option<Evidence> {
        self.episode.as_ref().map(|episode| episode.verdict.episode_evidence())
    }

    /// Ends the open episode. It names the aggressor that cost the victim most, which need not be the last one.
    pub fn end(&mut self) -> Option<Episode> {
        let mut episode = *self.episode.take()?;
        self.ended_ms = episode.held_ms;
        let largest = episode.losses.drain(..).max_by(|a, b| a.lost_ms.total_cmp(&b.lost_ms));
        if let Some(loss) = largest
            && !loss.last_verdict.blames_same_tenant(&episode.verdict)
        {
            episode.verdict = loss.last_verdict;
        }
        Some(episode)
    }

    /// Takes in one window's verdict, which begins an episode once it has held for `min_windows`. Returns the episode
    /// that has ended, if one has.
    pub fn observe(&mut self, verdict: Option<Verdict>, min_windows: u32, during: &Range<i64>) -> Option<Episode> {
        self.streak = verdict.as_ref().map(Verdict::episode_evidence).map(|evidence| match self.streak {
            Some(streak) if streak.evidence == evidence => Streak { windows: streak.windows + 1, ..streak },
            _ => Streak { evidence, since_ms: during.start, windows: 1 },
        });

        // Stronger evidence begins a new episode. It has the same id as the weaker one, so its start must differ.
        let mut ended = None;
        if let Some(verdict) = &verdict
            && let Some(streak) = self.streak
            && streak.windows >= min_windows
            && Some(streak.evidence) > self.evidence()
        {
            ended = self.end();
            let earliest_ms = ended.as_ref().map_or(self.ended_ms, |weaker| weaker.start_ms + 1);
            let start_ms = verdict.onset_ms.unwrap_or(streak.since_ms).max(earliest_ms).min(during.start);
            self.episode = Some(Box::new(Episode::new(verdict.clone(), start_ms)));
        }

        let Some(episode) = &mut self.episode else { return ended };
        match verdict {
            Some(verdict) if verdict.episode_evidence() == episode.verdict.episode_evidence() => {
                episode.extend(verdict, during);
            }
            _ => {
                episode.missed_windows += 1;
                if episode.missed_windows >= WINDOWS_TO_CLEAR {
                    ended = self.end();
                }
            }
        }
        ended
    }
}
