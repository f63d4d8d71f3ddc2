//! Comes to each window's verdicts on one workload.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::LazyLock;

use gpuledger_model::finding::Kind;
use gpuledger_model::finding::contention::{Evidence, Resource};

use super::episode::{Episode, Track, Verdict};
use super::neighbours::{Event, Neighbour, nearest, sole};
use super::pace::Gauge;
use super::resource::{self, Case, memory_capacity, starved_input, throttling};
use super::slowdown::{SURE, Slowdown};
use super::window::{Counters, Resident};
use crate::statistics::median;

/// A slowdown is harm above this.
const HARM: f64 = 1.2;
/// It is claimed once it is measured at this much, and is surely harm.
const CLAIM: f64 = 1.25;
/// Below this, or after a rest, it must also last.
const PLAIN: f64 = 1.6;
/// An episode holds while it is above this.
const CLEAR: f64 = 1.1;
/// For how many windows a verdict must hold, if it has not been measured over several already.
const SUSPECTED_WAIT: u32 = 3;
const PRESSURE_WAIT: u32 = 6;
/// No progress at all for this many windows is more than a checkpoint.
const STALLED_WINDOWS: i64 = 12;

/// What a workload's surroundings were when a neighbour began to do more.
struct Exposure {
    at_ms: i64,
    before: Counters,
    activity: Option<f64>,
    rose: Vec<Neighbour>,
    /// The workload's progress can show what came of it.
    measurable: bool,
    /// The load that rose may be the workload's own.
    perhaps_own: bool,
}

/// Whatever else could slow it, with its last costs from when that was absent.
#[derive(Default)]
struct Ailment {
    track: Track,
    well: VecDeque<f64>,
    ill: VecDeque<f64>,
}

#[derive(Default)]
pub(super) struct Victim {
    /// From its first report on.
    slowdown: Option<Box<Slowdown>>,
    exposure: Option<Box<Exposure>>,
    /// The end of the last window in which its pace said nothing.
    unmeasured_ms: i64,
    /// Its counters in the last windows, the oldest first.
    past: VecDeque<Counters>,
    pub pace: Track,
    memory: Track,
    starved: Ailment,
    cooling: Ailment,
}

/// One window around the workload.
pub(super) struct Surroundings<'a> {
    pub during: &'a Range<i64>,
    pub resident: &'a Resident,
    pub working: Option<bool>,
    pub event: Option<Event>,
    /// Those that may be working.
    pub active: &'a [Neighbour],
    /// The neighbour whose memory threatens it most, with how much that has grown.
    pub grower: Option<(Neighbour, f64)>,
    /// Pressure on its slice is told of in its name, and no neighbour's stronger finding says it already.
    pub speaks_for_slice: bool,
}

fn owners(all: &[Neighbour]) -> Vec<std::sync::Arc<gpuledger_model::usage::record::Owner>> {
    all.iter().map(|own| own.owner.clone()).collect()
}

impl Ailment {
    fn note(
        &mut self,
        around: &Surroundings,
        kind: Kind,
        resource: Option<Resource>,
        borne_out: bool,
    ) -> Option<Episode> {
        let pace = around.resident.pace.as_ref();
        let cost = pace.filter(|pace| pace.demand).and_then(|pace| Some(pace.seconds.as_ref()?.0));
        let (costs, most) = if resource.is_some() { (&mut self.ill, 5) } else { (&mut self.well, 12) };
        costs.extend(cost);
        costs.drain(..costs.len().saturating_sub(most));
        if resource.is_none() {
            self.ill.clear();
        }
        let verdict = resource.and_then(|resource| {
            let level = |costs: &VecDeque<f64>, fewest| median(costs.iter().copied()).filter(|_| costs.len() >= fewest);
            let slowdown = level(&self.ill, 3).zip(level(&self.well, 5)).map(|(ill, well)| ill / well);
            let least = if self.track.evidence() == Some(Evidence::Measured) { CLEAR } else { CLAIM };
            let verdict = |evidence| Verdict::new(kind, evidence, resource, around.resident.counters);
            match slowdown {
                Some(slowdown) if slowdown > least => {
                    Some(Verdict { slowdown: Some(slowdown), baseline: "earlier", ..verdict(Evidence::Measured) })
                }
                // A fault of the cooling is worth knowing of before it does harm.
                Some(_) if kind != Kind::CoolingFault => None,
                _ => borne_out.then(|| verdict(Evidence::Suspected)),
            }
        });
        let wait = if verdict.as_ref().is_some_and(|own| own.slowdown.is_some()) { 2 } else { PRESSURE_WAIT };
        self.track.note(verdict, wait, around.during)
    }
}

impl Victim {
    fn slowdown(&self) -> &Slowdown {
        static UNKNOWN: LazyLock<Slowdown> = LazyLock::new(Slowdown::default);
        self.slowdown.as_deref().unwrap_or(&UNKNOWN)
    }

    pub fn tracks(&mut self) -> [&mut Track; 4] {
        [&mut self.pace, &mut self.memory, &mut self.starved.track, &mut self.cooling.track]
    }

    pub fn episodes(&self) -> impl Iterator<Item = &Episode> {
        [&self.pace, &self.memory, &self.starved.track, &self.cooling.track]
            .into_iter()
            .flat_map(|own| own.episode.as_deref())
    }

    /// For a new process.
    pub fn forget_health(&mut self) {
        (self.starved.well, self.cooling.well) = Default::default();
    }

    /// Returns the episodes that have ended.
    pub fn note(&mut self, mut around: Surroundings) -> impl Iterator<Item = Episode> + use<> {
        let (resident, now) = (around.resident, &around.resident.counters);
        self.follow_exposure(&around);
        if resident.pace.is_some() {
            self.slowdown.get_or_insert_default().note(resident, around.event.take(), around.active);
        }

        // One that does no work, or whose pace is not known, is not measured to lose any.
        let is_measured = around.working != Some(false) && self.slowdown().is_current(around.during);
        if !is_measured {
            self.unmeasured_ms = around.during.end;
        }
        let measured = is_measured.then(|| self.measured(resident, around.active).or_else(|| self.doubted(&around)));
        let verdict = measured.flatten().or_else(|| self.exposed(&around));
        let resumed = around.during.start - self.unmeasured_ms < 3 * (around.during.end - around.during.start);
        let wait = match verdict.as_ref().map(|own| own.evidence) {
            Some(Evidence::Pressure) => PRESSURE_WAIT,
            Some(Evidence::Suspected) => SUSPECTED_WAIT,
            _ if resumed || verdict.as_ref().and_then(|own| own.slowdown) < Some(PLAIN) => SUSPECTED_WAIT,
            _ => 1,
        };
        self.confirm(&around);
        let memory = self.short_of_memory(&around);
        let (starved, waiting) = (starved_input::detect(now), starved_input::leaves_gpu_waiting(resident.activity));
        let overheats =
            (throttling::is_cooling_fault(now) && around.working != Some(false)).then_some(Resource::Thermal);
        let ended = [
            self.pace.note(verdict, wait, around.during),
            self.memory.note(memory, 2, around.during),
            self.starved.note(&around, Kind::StarvedInput, starved, waiting),
            self.cooling.note(&around, Kind::CoolingFault, overheats, true),
        ];
        ended.into_iter().flatten()
    }

    fn follow_exposure(&mut self, around: &Surroundings) {
        if let Some(exposure) = &mut self.exposure {
            exposure.rose.retain(|own| around.active.iter().any(|it| it.id == own.id));
        }
        self.exposure.take_if(|own| own.rose.is_empty());
        let event = around.event.as_ref().filter(|event| !event.rose.is_empty());
        if let Some((event, &before)) = event.zip(self.past.front()) {
            let activity = before.time_share;
            let measurable = self.slowdown().has_baseline();
            let perhaps_own = event.by_counters && around.resident.pace.is_none() && activity.is_none();
            let first =
                Exposure { at_ms: event.during.start, before, activity, rose: Vec::new(), measurable, perhaps_own };
            // A neighbour that did no harm by itself is not suspected of a later one's.
            let earlier = self.exposure.take().filter(|own| {
                self.pace.evidence() >= Some(Evidence::Suspected)
                    || event.during.start - own.at_ms <= 3 * (event.during.end - event.during.start)
            });
            let exposure = self.exposure.insert(earlier.unwrap_or_else(|| first.into()));
            exposure.rose.retain(|own| event.rose.iter().all(|it| it.id != own.id));
            exposure.rose.extend(event.rose.iter().cloned());
        }
        self.past.drain(..self.past.len().saturating_sub(2));
        self.past.reserve_exact(1);
        self.past.push_back(around.resident.counters);
    }

    fn measured(&self, resident: &Resident, active: &[Neighbour]) -> Option<Verdict> {
        let Slowdown { blame, seen_alone, onset_ms, .. } = self.slowdown();
        let (largest, (excess, error)) = (blame.largest()?, self.slowdown().excess(resident));
        // A tail that is on average this much longer is over the line in many a window.
        let least = if resident.pace.as_ref()?.gauge == Gauge::TailLatency { CLEAR } else { HARM };
        let holds = match self.pace.evidence() {
            Some(Evidence::Measured) => excess > CLEAR.ln(),
            _ => excess > CLAIM.ln() && excess - SURE * error > least.ln(),
        };
        let now = self.slowdown().lately(6);
        let name = if resident.pace.as_ref()?.gauge == Gauge::TailLatency {
            ["baseline_latency_seconds", "latency_seconds"]
        } else {
            ["baseline_seconds_per_unit", "seconds_per_unit"]
        };
        let figures = now.iter().flat_map(|now| [(name[0], (now.cost - excess).exp()), (name[1], now.cost.exp())]);
        let load = now.and_then(|now| now.load).map(|load| ("requests_per_second", load));
        holds.then(|| Verdict {
            aggressor: self.slowdown().aggressor(active),
            suspects: blame.0.iter().flat_map(|part| owners(&part.suspects)).collect(),
            slowdown: Some(excess.exp()),
            usual_seconds: now.map(|now| (now.cost - excess).exp()),
            load: now.and_then(|now| now.load),
            onset_ms: Some(self.unmeasured_ms.max(*onset_ms)),
            baseline: match self.slowdown().target(resident) {
                Some(_) => "target",
                None if *seen_alone => "alone",
                None => "shared",
            },
            before: Some(largest.before.counters),
            figures: figures.chain(load).chain([("slowdown_at_least", (excess - 2.0 * error).exp())]).collect(),
            ..Verdict::new(
                Kind::Contention,
                Evidence::Measured,
                largest.resource,
                now.map_or(resident.counters, |now| now.counters),
            )
        })
    }

    /// It has recovered now that the aggressor has stopped.
    fn confirm(&mut self, around: &Surroundings) {
        let Some(measure) = &self.slowdown else { return };
        let Some(Episode { verdict, missed: 1.., .. }) = self.pace.episode.as_deref_mut() else { return };
        let (Some(aggressor), Some(baseline)) = (&verdict.aggressor, verdict.usual_seconds) else { return };
        let stopped = !around.active.iter().any(|own| own.owner.workload.is(&aggressor.workload));
        let well = |slowdown: f64| {
            measure.lately(3).is_some_and(|now| now.cost - baseline.ln() < CLEAR.ln().max(slowdown.ln() / 3.0))
        };
        if stopped && verdict.slowdown.is_some_and(well) {
            verdict.evidence = Evidence::Confirmed;
        }
    }

    fn loaded(&self, around: &Surroundings, before: Option<&Counters>, near: &[Neighbour]) -> Option<Resource> {
        resource::loaded(Case {
            before,
            now: &around.resident.counters,
            reach: near.first()?.reach,
            under_mps: around.resident.under_mps(),
            excess: None,
        })
    }

    /// It is slower on a loaded device, and that may be its own doing.
    fn doubted(&self, around: &Surroundings) -> Option<Verdict> {
        let doubt = self.slowdown().doubt.as_ref().filter(|doubt| doubt.excess > CLAIM.ln())?;
        let near = nearest(&Vec::from_iter(around.active.iter().filter(|own| !own.kin).cloned()));
        let resource = self.loaded(around, Some(&doubt.before.counters), &near)?;
        Some(Verdict {
            suspects: owners(if doubt.suspects.is_empty() { &near } else { &doubt.suspects }),
            baseline: "earlier",
            before: Some(doubt.before.counters),
            ..Verdict::new(Kind::Contention, Evidence::Suspected, resource, around.resident.counters)
        })
    }

    /// All that the device's counters can say, for a workload whose progress says nothing.
    fn exposed(&self, around: &Surroundings) -> Option<Verdict> {
        let (resident, window_ms) = (around.resident, around.during.end - around.during.start);
        let stalled = resident.pace.as_ref().is_some_and(|pace| pace.stalled_ms > STALLED_WINDOWS * window_ms);
        let seen_alone = self.slowdown().seen_alone && self.exposure.as_ref().is_none_or(|own| own.measurable);
        let vouched_for = seen_alone || self.slowdown().target(resident).is_some();
        if around.working == Some(false) && !stalled || (vouched_for && self.slowdown().has_baseline() && !stalled) {
            return None;
        }
        let verdict = |evidence, resource| Verdict::new(Kind::Contention, evidence, resource, resident.counters);
        let suspected = self.exposure.as_ref().filter(|own| stalled || !own.measurable).and_then(|exposure| {
            let Exposure { before, activity, at_ms, rose, perhaps_own, .. } = &**exposure;
            let near = nearest(rose);
            let resource = self.loaded(around, Some(before), &near)?;
            let squeezed = resident.activity.zip(*activity).map(|(now, then)| now * HARM < then);
            let was_loaded = resource::loaded(Case {
                before: None,
                now: before,
                reach: near[0].reach,
                under_mps: resident.under_mps(),
                excess: None,
            });
            let changed = match resource {
                Resource::GpuTime => squeezed.unwrap_or(was_loaded.is_none()),
                _ => was_loaded != Some(resource),
            };
            (changed || stalled).then(|| Verdict {
                aggressor: sole(near.iter()).filter(|_| !perhaps_own).map(|own| own.owner.clone()),
                suspects: owners(&near),
                onset_ms: Some(*at_ms),
                before: Some(*before),
                figures: [("time_share_before", *activity), ("time_share", resident.activity)]
                    .into_iter()
                    .filter_map(|(name, own)| Some((name, own?)))
                    .collect(),
                ..verdict(Evidence::Suspected, resource)
            })
        });
        suspected.or_else(|| {
            let near = nearest(&Vec::from_iter(
                around.active.iter().filter(|own| around.speaks_for_slice && !own.kin).cloned(),
            ));
            let resource = self.loaded(around, None, &near)?;
            Some(Verdict { suspects: owners(&near), ..verdict(Evidence::Pressure, resource) })
        })
    }

    fn short_of_memory(&self, around: &Surroundings) -> Option<Verdict> {
        let now = around.resident.counters;
        let Some((grower, grown_bytes)) = &around.grower else {
            let standing = self.memory.episode.as_ref().filter(|_| memory_capacity::is_tight(&now));
            return standing.map(|own| Verdict { now, ..own.verdict.clone() });
        };
        Some(Verdict {
            aggressor: sole([grower].into_iter()).map(|own| own.owner.clone()),
            suspects: vec![grower.owner.clone()],
            figures: vec![("grown_bytes", *grown_bytes)],
            ..Verdict::new(Kind::Contention, Evidence::Suspected, Resource::MemoryCapacity, now)
        })
    }
}
