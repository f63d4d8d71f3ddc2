//! Holds a verdict, which may come and go with each window, steady as an episode.

use std::sync::Arc;

use gpuledger_model::finding::Kind;
use gpuledger_model::finding::contention::{Evidence, Resource};
use gpuledger_model::usage::record::Owner;

use super::window::Counters;

/// An episode ends once it has not held for this many windows.
const WINDOWS_TO_CLEAR: u32 = 6;

/// What holds in one window.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub kind: Kind,
    pub evidence: Evidence,
    pub resource: Resource,
    pub aggressor: Option<Arc<Owner>>,
    /// The neighbours that it may be.
    pub suspects: Vec<Arc<Owner>>,
    pub slowdown: Option<f64>,
    /// Of a measured harm: what the workload's gauge would give without neighbours, at this many requests a second.
    pub usual_seconds: Option<f64>,
    pub load: Option<f64>,
    /// The uptime at which it began, if that was before this window.
    pub onset_ms: Option<i64>,
    /// Where its baseline comes from.
    pub baseline: &'static str,
    pub before: Option<Counters>,
    pub now: Counters,
    pub figures: Vec<(&'static str, f64)>,
}

impl Verdict {
    pub(super) fn new(kind: Kind, evidence: Evidence, resource: Resource, now: Counters) -> Verdict {
        let (aggressor, suspects, slowdown, usual_seconds, load, onset_ms, before, figures) = Default::default();
        Verdict {
            kind,
            evidence,
            resource,
            aggressor,
            suspects,
            slowdown,
            usual_seconds,
            load,
            onset_ms,
            baseline: "none",
            before,
            now,
            figures,
        }
    }

    fn blames_as(&self, other: &Verdict) -> bool {
        self.aggressor.as_ref().map(|own| &own.tenant) == other.aggressor.as_ref().map(|own| &own.tenant)
    }
}

#[derive(Clone, Debug)]
pub struct Episode {
    /// The latest that held.
    pub verdict: Verdict,
    /// Uptimes.
    pub start_ms: i64,
    pub held_ms: i64,
    pub peak_slowdown: Option<f64>,
    /// The part of its time that the workload has lost.
    slowed_ms: f64,
    pub lost_gpu_ms: f64,
    /// What has been lost and has yet to be weighed by the GPUs that were held.
    pub(super) unweighed_ms: f64,
    pub(super) missed: u32,
    /// The last verdict with each aggressor, or with none, and the time that was lost under those.
    shares: Vec<(Verdict, f64)>,
}

impl Episode {
    pub fn mean_slowdown(&self) -> Option<f64> {
        let whole_ms = (self.held_ms - self.start_ms) as f64;
        self.peak_slowdown.map(|_| whole_ms / (whole_ms - self.slowed_ms))
    }

    /// The slowdown that holds now.
    pub fn slowdown(&self) -> Option<f64> {
        self.verdict.slowdown.filter(|_| self.missed == 0)
    }
}

/// At most one episode at a time.
#[derive(Default)]
pub(super) struct Track {
    /// Boxed, like all that most workloads never have.
    pub episode: Option<Box<Episode>>,
    /// The evidence of the last windows' verdicts, and when and for how many it has held.
    waiting: Option<(Evidence, i64, u32)>,
    /// No time is lost twice.
    ended_ms: i64,
}

impl Track {
    pub fn evidence(&self) -> Option<Evidence> {
        self.episode.as_ref().map(|own| own.verdict.evidence.min(Evidence::Measured))
    }

    pub fn end(&mut self) -> Option<Episode> {
        let mut episode = *self.episode.take()?;
        self.ended_ms = episode.held_ms;
        // It goes down as the doing of whoever cost the most, who need not have been the last.
        let main = episode.shares.drain(..).max_by(|a, b| a.1.total_cmp(&b.1));
        episode.verdict =
            main.map(|own| own.0).filter(|own| !own.blames_as(&episode.verdict)).unwrap_or(episode.verdict);
        Some(episode)
    }

    /// A verdict becomes an episode once it has held for `wait` windows. Returns the episode that has ended.
    pub fn note(&mut self, verdict: Option<Verdict>, wait: u32, during: &std::ops::Range<i64>) -> Option<Episode> {
        let evidence = verdict.as_ref().map(|own| own.evidence.min(Evidence::Measured));
        let waited = self.waiting.take().filter(|own| Some(own.0) == evidence);
        self.waiting =
            evidence.map(|evidence| waited.map_or((evidence, during.start, 1), |own| (evidence, own.1, own.2 + 1)));
        let ripe = self.waiting.filter(|own| own.2 >= wait && Some(own.0) > self.evidence());
        // Stronger evidence is another claim, and so another episode, which its start tells apart.
        let mut ended = ripe.and_then(|_| self.end());
        if let Some((verdict, (_, since_ms, _))) = verdict.clone().zip(ripe) {
            let earliest_ms = ended.as_ref().map_or(self.ended_ms, |weaker| weaker.start_ms + 1);
            let start_ms = verdict.onset_ms.unwrap_or(since_ms).max(earliest_ms).min(during.start);
            let (peak_slowdown, slowed_ms, lost_gpu_ms, unweighed_ms, missed, shares) = Default::default();
            self.episode = Some(Box::new(Episode {
                verdict,
                start_ms,
                held_ms: start_ms,
                peak_slowdown,
                slowed_ms,
                lost_gpu_ms,
                unweighed_ms,
                missed,
                shares,
            }));
        }
        let holds = evidence == self.evidence();
        match (&mut self.episode, verdict.filter(|_| holds)) {
            (Some(episode), Some(mut verdict)) => {
                let from_ms = if episode.missed == 0 { episode.held_ms } else { during.start };
                let lost_ms =
                    verdict.slowdown.map_or(0.0, |slowdown| (during.end - from_ms) as f64 * (1.0 - 1.0 / slowdown));
                (episode.slowed_ms, episode.unweighed_ms) =
                    (episode.slowed_ms + lost_ms, episode.unweighed_ms + lost_ms);
                episode.peak_slowdown = episode.peak_slowdown.into_iter().chain(verdict.slowdown).reduce(f64::max);
                if verdict.blames_as(&episode.verdict) {
                    verdict.evidence = verdict.evidence.max(episode.verdict.evidence);
                }
                if lost_ms > 0.0 {
                    let earlier = episode.shares.extract_if(.., |own| own.0.blames_as(&verdict)).next();
                    episode.shares.push((verdict.clone(), lost_ms + earlier.map_or(0.0, |own| own.1)));
                }
                (episode.verdict, episode.held_ms, episode.missed) = (verdict, during.end, 0);
            }
            (Some(episode), None) => {
                episode.missed += 1;
                if episode.missed >= WINDOWS_TO_CLEAR {
                    ended = self.end();
                }
            }
            (None, _) => {}
        }
        ended
    }
}
