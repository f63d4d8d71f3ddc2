//! Comes to each window's verdicts on one workload.
//!
//! A workload can have four episodes at once: contention, a shortage of memory, starved input and a cooling fault. For
//! contention, the strongest evidence that there is decides. A slowdown that experiments have blamed on neighbours is
//! *measured*. One that may be the workload's own doing is *suspected*. If the workload's progress says nothing, then
//! `by_launches` goes by what its shim reports, and failing that `exposure` goes by the device's counters alone.

mod by_launches;
mod confounder;
mod exposure;
mod remainder;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::LazyLock;

use gpuledger_model::finding::Kind;
use gpuledger_model::finding::contention::{Evidence, Resource};

use self::confounder::Confounder;
use self::exposure::Exposure;
use self::remainder::KnownHarm;
use super::episode::{Episode, EpisodeTracker, Verdict};
use super::level::{Estimate, Level};
use super::neighbours::{Event, Neighbour, nearest_of_other_tenants, owners, sole_tenant};
use super::pace::PaceMetric;
use super::resource::{self, Conditions, memory_capacity, starved_input, throttling};
use super::slowdown::SlowdownEstimator;
use super::window::{Counters, Resident};

/// A slowdown above this is harmful.
pub(super) const HARMFUL_SLOWDOWN: f64 = 1.2;
/// An episode starts when the slowdown is measured above this, and is surely harmful.
const START_SLOWDOWN: f64 = 1.25;
/// An episode goes on while the slowdown is above this.
const END_SLOWDOWN: f64 = 1.1;
/// From this slowdown on, an episode starts at once, unless the workload has only just resumed work.
const OBVIOUS_SLOWDOWN: f64 = 1.6;
/// A workload has only just resumed work for this many windows.
const RESUMING_WINDOWS: i64 = 3;
/// For how many windows each kind of verdict must hold to start an episode.
const SUSPECTED_WINDOWS: u32 = 3;
const PRESSURE_WINDOWS: u32 = 6;
const LAUNCH_WINDOWS: u32 = 2;
const MEMORY_WINDOWS: u32 = 2;
/// A finding gives the workload's pace over this many samples.
const REPORTED_SAMPLES: usize = 6;
/// A recovery is confirmed over this many samples.
const RECOVERY_SAMPLES: usize = 3;

/// One workload as a possible victim.
#[derive(Default)]
pub(super) struct Victim {
    /// This exists from the workload's first report on.
    estimator: Option<Box<SlowdownEstimator>>,
    exposure: Option<Box<Exposure>>,
    /// The end of the last window in which the workload's pace said nothing.
    unmeasured_until_ms: i64,
    /// The counters of the last few windows, the oldest first.
    past_counters: VecDeque<Counters>,
    pub contention: EpisodeTracker,
    /// Whether a slowdown of the workload has ever been measured.
    was_harmed: bool,
    known_harm: Option<Box<KnownHarm>>,
    memory: EpisodeTracker,
    starved_input: Confounder,
    cooling_fault: Confounder,
}

/// A workload and its neighbours in one window.
pub(super) struct Surroundings<'a> {
    pub during: &'a Range<i64>,
    pub resident: &'a Resident,
    /// Whether the workload is working, where anything shows that.
    pub working: Option<bool>,
    pub event: Option<Event>,
    /// The neighbours that may be working.
    pub active: &'a [Neighbour],
    /// The neighbour whose memory threatens the workload most, and by how many bytes that has grown.
    pub memory_threat: Option<(Neighbour, f64)>,
    /// Whether pressure on the slice is reported in this workload's name.
    pub reports_pressure: bool,
    /// The tenants that are capped on the device, and the slowdown that caps aim to stay within.
    pub capped_tenants: &'a [String],
    pub target_slowdown: f64,
}

impl Surroundings<'_> {
    fn window_ms(&self) -> i64 {
        self.during.end - self.during.start
    }

    /// Returns the resource that the counters `now` show to be loaded, among those that are shared with `near`.
    fn loaded_resource(&self, before: Option<&Counters>, now: &Counters, near: &[Neighbour]) -> Option<Resource> {
        let proximity = near.first()?.proximity;
        resource::loaded(Conditions { before, now, proximity, under_mps: self.resident.under_mps(), excess: None })
    }
}

impl Victim {
    /// Returns the workload's estimator, or an empty one if it has never reported.
    fn estimator(&self) -> &SlowdownEstimator {
        static EMPTY: LazyLock<SlowdownEstimator> = LazyLock::new(SlowdownEstimator::default);
        self.estimator.as_deref().unwrap_or(&EMPTY)
    }

    pub fn trackers(&mut self) -> [&mut EpisodeTracker; 4] {
        [&mut self.contention, &mut self.memory, &mut self.starved_input.tracker, &mut self.cooling_fault.tracker]
    }

    /// Returns the open episodes.
    pub fn episodes(&self) -> impl Iterator<Item = &Episode> {
        [&self.contention, &self.memory, &self.starved_input.tracker, &self.cooling_fault.tracker]
            .into_iter()
            .filter_map(|tracker| tracker.episode.as_deref())
    }

    /// Forgets how fast the workload ran when it was neither starved nor overheated, since a new process may differ.
    pub fn forget_confounder_baselines(&mut self) {
        self.starved_input.forget_baseline();
        self.cooling_fault.forget_baseline();
    }

    /// Takes in one window, and returns the episodes that have ended.
    pub fn observe(&mut self, mut around: Surroundings) -> impl Iterator<Item = Episode> + use<> {
        let resident = around.resident;
        self.update_exposure(&around);
        if around.event.as_ref().is_some_and(|event| event.victim_changed) {
            self.known_harm = None;
        }
        if resident.pace.is_some() {
            self.estimator.get_or_insert_default().observe(resident, around.event.take(), around.active);
        }

        let contention = self.observe_contention(&around);

        let memory_verdict = self.memory_verdict(&around);
        let memory = self.memory.observe(memory_verdict, MEMORY_WINDOWS, around.during);

        let starved_of = starved_input::detect(&resident.counters);
        let gpu_waits = starved_input::leaves_gpu_waiting(resident.activity);
        let starved = self.starved_input.observe(&around, Kind::StarvedInput, starved_of, gpu_waits);

        let overheats = throttling::is_cooling_fault(&resident.counters) && around.working != Some(false);
        let cooling =
            self.cooling_fault.observe(&around, Kind::CoolingFault, overheats.then_some(Resource::Thermal), true);

        [contention, memory, starved, cooling].into_iter().flatten()
    }

    /// Comes to the window's verdict on contention, and returns the episode that has ended, if one has.
    fn observe_contention(&mut self, around: &Surroundings) -> Option<Episode> {
        // No loss is measured of a workload that does no work, or whose pace is not known.
        let by_progress = if around.working != Some(false) && self.estimator().is_current(around.during) {
            let measured = self.remainder_verdict(around).or_else(|| self.measured_verdict(around));
            if let Some(verdict) = &measured {
                self.known_harm = Some(Box::new(KnownHarm { verdict: verdict.clone(), seen_ms: around.during.end }));
            }
            measured.or_else(|| self.uncertain_verdict(around))
        } else {
            self.unmeasured_until_ms = around.during.end;
            None
        };
        let verdict = match (by_progress, self.verdict_from_launches(around)) {
            // The workload's own reports say best how much it is slowed, but only holds can confirm the cause.
            (Some(reported), launched) if reported.evidence == Evidence::Measured => {
                let confirming = launched.filter(|launched| launched.blames_same_tenant(&reported));
                Some(Verdict {
                    evidence: confirming.map_or(reported.evidence, |launched| launched.evidence),
                    ..reported
                })
            }
            (reported, launched) => launched.or(reported).or_else(|| self.verdict_from_counters(around)),
        };

        let has_just_resumed = around.during.start - self.unmeasured_until_ms < RESUMING_WINDOWS * around.window_ms();
        let min_windows = match &verdict {
            Some(verdict) if verdict.evidence == Evidence::Pressure => PRESSURE_WINDOWS,
            // Launches are compared over several windows before they give any verdict.
            Some(verdict) if verdict.is_from_launches && verdict.evidence == Evidence::Confirmed => 1,
            Some(verdict) if verdict.is_from_launches => LAUNCH_WINDOWS,
            // An obvious slowdown has been measured over several windows already.
            Some(verdict) if verdict.slowdown >= Some(OBVIOUS_SLOWDOWN) && !has_just_resumed => 1,
            _ => SUSPECTED_WINDOWS,
        };
        self.confirm_if_recovered(around);
        let ended = self.contention.observe(verdict, min_windows, around.during);
        self.was_harmed |= self.contention.evidence() == Some(Evidence::Measured);
        ended
    }

    /// Returns a verdict if the slowdown that is blamed on neighbours is large enough for an episode.
    fn measured_verdict(&self, around: &Surroundings) -> Option<Verdict> {
        let resident = around.resident;
        let estimator = self.estimator();
        let largest = estimator.blame.largest()?;
        let metric = resident.pace.as_ref()?.metric;
        let excess = estimator.excess(resident);

        // A tail latency that is only a tenth longer on average is harmfully long in many windows.
        let harmful = if metric == PaceMetric::TailLatency { END_SLOWDOWN } else { HARMFUL_SLOWDOWN };
        let holds = match self.contention.evidence() {
            Some(Evidence::Measured) => excess.value > END_SLOWDOWN.ln(),
            _ => excess.value > START_SLOWDOWN.ln() && excess.lower_bound() > harmful.ln(),
        };
        if !holds {
            return None;
        }

        let now = estimator.recent_level(REPORTED_SAMPLES);
        let counters = now.map_or(resident.counters, |now| now.counters);
        Some(Verdict {
            aggressor: estimator.aggressor(around.active),
            suspects: estimator
                .blame
                .contributions
                .iter()
                .flat_map(|contribution| owners(&contribution.suspects))
                .collect(),
            slowdown: Some(excess.value.exp()),
            baseline_seconds: now.map(|now| (now.log_pace - excess.value).exp()),
            load: now.and_then(|now| now.load),
            onset_ms: Some(self.unmeasured_until_ms.max(estimator.onset_ms)),
            baseline: match estimator.target(resident) {
                Some(_) => "target",
                None if estimator.seen_alone => "alone",
                None => "shared",
            },
            before: Some(largest.before.counters),
            figures: measured_figures(metric, now.as_ref(), excess),
            ..Verdict::new(Kind::Contention, Evidence::Measured, largest.resource, counters)
        })
    }

    /// Marks the open episode as confirmed if the aggressor has stopped, and the workload has recovered.
    fn confirm_if_recovered(&mut self, around: &Surroundings) {
        let Some(estimator) = &self.estimator else { return };
        let Some(Episode { verdict, missed_windows: 1.., .. }) = self.contention.episode.as_deref_mut() else { return };
        let Verdict { aggressor: Some(aggressor), baseline_seconds: Some(baseline), slowdown: Some(slowdown), .. } =
            &*verdict
        else {
            return;
        };

        let has_stopped = !around.active.iter().any(|neighbour| neighbour.owner.workload.is_same(&aggressor.workload));
        // After a large slowdown, it is enough that two thirds of the excess have gone.
        let max_excess = END_SLOWDOWN.ln().max(slowdown.ln() / 3.0);
        let now = estimator.recent_level(RECOVERY_SAMPLES);
        if has_stopped && now.is_some_and(|now| now.log_pace - baseline.ln() < max_excess) {
            verdict.evidence = Evidence::Confirmed;
        }
    }

    /// Returns a verdict if the workload is slower on a loaded device, although that may be its own doing.
    fn uncertain_verdict(&self, around: &Surroundings) -> Option<Verdict> {
        let uncertain =
            self.estimator().uncertain.as_ref().filter(|uncertain| uncertain.excess > START_SLOWDOWN.ln())?;
        let near = nearest_of_other_tenants(around.active);
        let resource = around.loaded_resource(Some(&uncertain.before.counters), &around.resident.counters, &near)?;
        Some(Verdict {
            suspects: owners(if uncertain.suspects.is_empty() { &near } else { &uncertain.suspects }),
            baseline: "earlier",
            before: Some(uncertain.before.counters),
            ..Verdict::new(Kind::Contention, Evidence::Suspected, resource, around.resident.counters)
        })
    }

    /// Returns a verdict if a neighbour is filling the memory, or has done so and it is still short.
    fn memory_verdict(&self, around: &Surroundings) -> Option<Verdict> {
        let now = around.resident.counters;
        let Some((grower, grown_bytes)) = &around.memory_threat else {
            let episode = self.memory.episode.as_ref()?;
            return memory_capacity::is_tight(&now).then(|| Verdict { now, ..episode.verdict.clone() });
        };
        Some(Verdict {
            aggressor: sole_tenant(std::slice::from_ref(grower)).map(|neighbour| neighbour.owner.clone()),
            suspects: vec![grower.owner.clone()],
            figures: vec![("grown_bytes", *grown_bytes)],
            ..Verdict::new(Kind::Contention, Evidence::Suspected, Resource::MemoryCapacity, now)
        })
    }
}

/// Returns the figures that the finding of a measured slowdown has in its details.
fn measured_figures(metric: PaceMetric, now: Option<&Level>, excess: Estimate) -> Vec<(&'static str, f64)> {
    let (baseline_key, pace_key) = match metric {
        PaceMetric::TailLatency => ("baseline_latency_seconds", "latency_seconds"),
        PaceMetric::TimePerWork => ("baseline_seconds_per_unit", "seconds_per_unit"),
    };
    let mut figures = Vec::new();
    if let Some(now) = now {
        figures.push((baseline_key, (now.log_pace - excess.value).exp()));
        figures.push((pace_key, now.log_pace.exp()));
        if let Some(load) = now.load {
            figures.push(("requests_per_second", load));
        }
    }
    figures.push(("slowdown_at_least", (excess.value - 2.0 * excess.error).exp()));
    figures
}
