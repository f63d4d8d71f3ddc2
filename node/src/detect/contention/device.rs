//! Follows the workloads on one device from window to window, each as a possible victim and as a neighbour.

use std::ops::Range;

use gpuledger_model::finding::contention::Evidence;

use super::episode::Episode;
use super::neighbours::{Event, Id, Neighbour};
use super::resource::memory_capacity::Growth;
use super::resource::throttling;
use super::signs::{LEAST_CORES, Move, NEW, Signs, Steps};
use super::victim::{Surroundings, Victim};
use super::window::{Reach, Resident, Window};

/// How many windows a board takes to heat up.
const HEATING: u64 = 60;

struct Watch {
    id: Id,
    resident: Resident,
    /// The numbers of windows.
    arrived: u64,
    rose: Option<u64>,
    signs: Signs,
    growth: Growth,
    /// Of the counters around it.
    steps: [Steps; 6],
    victim: Victim,
}

#[derive(Default)]
pub struct Detector {
    watches: Vec<Watch>,
    windows: u64,
    last_window: Range<i64>,
    arrivals: Id,
}

impl Watch {
    fn as_neighbour_of(&self, other: &Resident, window: u64) -> Neighbour {
        let new = self.arrived > 1 && window - self.arrived < NEW;
        Neighbour {
            id: self.id,
            owner: self.resident.owner.clone(),
            reach: self.resident.reach(other),
            activity: self.resident.activity,
            hidden: self.signs.working.is_none()
                || (new && self.resident.activity.is_none() && self.resident.pace.is_none()),
            at_work: self.signs.working.unwrap_or(self.resident.cpu > Some(LEAST_CORES)),
            new,
            rose_lately: self.rose.is_some_and(|rose| window - rose < HEATING),
            kin: self.resident.tenant().is_some() && self.resident.tenant() == other.tenant(),
        }
    }

    /// A rise of the load around it, and a fall of the clock that load has brought.
    fn counter_steps(&mut self, window: u64) -> [Option<Move>; 2] {
        let now = &self.resident.counters;
        let [loads @ .., clock] = &mut self.steps;
        let values = [now.busy, now.sm, now.dram, now.pcie, now.nvlink];
        let moves = loads.iter_mut().zip(values).map(|(steps, value)| steps.next(value, 1.0, 0.2, window));
        let rise = moves.flatten().filter(|own| own.up).last();
        let fall =
            clock.next(now.clock_mhz, 1.05, 0.0, window).filter(|own| !own.up && throttling::limit(now).is_some());
        [rise, fall]
    }
}

impl Detector {
    pub fn episodes(&self) -> impl Iterator<Item = (&Resident, &Episode)> {
        self.watches.iter().flat_map(|watch| watch.victim.episodes().map(|episode| (&watch.resident, episode)))
    }

    /// Each with whether it works, where anything shows that.
    pub fn residents(&self) -> impl Iterator<Item = (&Resident, Option<bool>)> {
        self.watches.iter().map(|watch| (&watch.resident, watch.signs.working))
    }

    /// Adds what has been lost since the last call. `stake` gives the GPUs that a workload's slowdown wastes.
    pub fn weigh_losses(&mut self, stake: impl Fn(&Resident) -> f64) {
        for watch in &mut self.watches {
            for episode in watch.victim.tracks().into_iter().filter_map(|track| track.episode.as_mut()) {
                episode.lost_gpu_ms += std::mem::take(&mut episode.unweighed_ms) * stake(&watch.resident);
            }
        }
    }

    /// Returns the episodes that have ended.
    pub fn observe(&mut self, Window { during, residents }: Window) -> Vec<(Resident, Episode)> {
        self.windows += 1;
        let (window, mut gone, mut ended) = (self.windows, std::mem::take(&mut self.watches), Vec::new());
        self.watches.reserve_exact(residents.len());
        for mut resident in residents {
            resident.counters.time_share = resident.activity;
            let known = gone.iter().position(|own| own.resident.is(&resident)).map(|at| gone.remove(at));
            let restarted = known.as_ref().is_some_and(|own| own.resident.process != resident.process);
            let mut watch = known.unwrap_or_else(|| {
                self.arrivals += 1;
                let (rose, signs, growth, steps, victim) = Default::default();
                Watch {
                    id: self.arrivals,
                    resident: resident.clone(),
                    arrived: window,
                    rose,
                    signs,
                    growth,
                    steps,
                    victim,
                }
            });
            if restarted {
                watch.arrived = window;
                watch.victim.forget_health();
            }
            watch.signs.note(&resident, window, (watch.arrived > 1).then(|| window - watch.arrived));
            if restarted {
                // A new process may have another cap, or another batch size.
                watch.signs.changed = Some(Move { up: true, window, gradual: false });
            }
            watch.rose = watch.signs.moved.filter(|own| own.up).map(|own| own.window).or(watch.rose);
            watch.growth.note(resident.memory_bytes);
            watch.resident = resident;
            self.watches.push(watch);
        }
        let left: Vec<Id> = gone.iter().map(|own| own.id).collect();
        for mut watch in gone {
            let episodes = watch.victim.tracks().map(|track| track.end());
            ended.extend(episodes.into_iter().flatten().map(|episode| (watch.resident.clone(), episode)));
        }
        for at in 0..self.watches.len() {
            let steps = self.watches[at].counter_steps(window);
            if self.watches[at].resident.tenant().is_none() {
                continue;
            }
            let active = self.neighbours(at).filter(|own| own.0.signs.is_active()).map(|own| own.1).collect::<Vec<_>>();
            let (event, grower) = (self.event(at, &active, steps, &left, &during), self.grower(at));
            let speaks_for_slice = self.speaks_for_slice(at);
            let Watch { resident, signs, victim, .. } = &mut self.watches[at];
            let around = Surroundings {
                during: &during,
                resident,
                working: signs.working,
                event,
                active: &active,
                grower,
                speaks_for_slice,
            };
            ended.extend(victim.note(around).map(|episode| (resident.clone(), episode)));
        }
        self.last_window = during;
        ended
    }

    fn neighbours(&self, at: usize) -> impl Iterator<Item = (&Watch, Neighbour)> {
        let own = &self.watches[at].resident;
        let others = self.watches.iter().filter(move |other| !other.resident.owner.workload.is(&own.owner.workload));
        others.map(move |other| (other, other.as_neighbour_of(own, self.windows)))
    }

    fn event(
        &self,
        at: usize,
        active: &[Neighbour],
        [load, clock]: [Option<Move>; 2],
        left: &[Id],
        during: &Range<i64>,
    ) -> Option<Event> {
        let watch = &self.watches[at];
        let mut event =
            Event { fell: left.to_vec(), own: watch.signs.changed.is_some_and(|own| own.up), ..Event::default() };
        let mut moves = Vec::from_iter(watch.signs.changed);
        for other in self.watches.iter().filter(|other| other.signs.moved.is_some() && other.id != watch.id) {
            let neighbour = other.as_neighbour_of(&watch.resident, self.windows);
            moves.extend(other.signs.moved);
            match other.signs.moved.is_some_and(|own| own.up) {
                true if neighbour.kin => event.own |= neighbour.reach != Reach::Board,
                true => {
                    event.reported |= other.signs.began_by_report;
                    event.rose.push(neighbour);
                }
                false => event.fell.push(other.id),
            }
        }
        // The counters move a window after a neighbour that shows it, and that one's move explains them.
        let explained =
            self.watches.iter().any(|own| own.id != watch.id && own.rose.is_some_and(|rose| rose + 2 >= self.windows));
        for (step, picks) in [(load, (|own| own.hidden) as fn(&Neighbour) -> bool), (clock, |own| own.rose_lately)] {
            if !explained && step.is_some() && event.rose.is_empty() {
                event.rose.extend(active.iter().filter(|own| !own.kin && picks(own)).cloned());
                event.by_counters = !event.rose.is_empty();
                moves.extend(step.filter(|_| event.by_counters));
            }
        }
        let began = moves.iter().map(|own| own.window).min().or((!left.is_empty()).then_some(self.windows))?;
        event.gradual = !moves.is_empty() && moves.iter().all(|own| own.gradual);
        event.during = if began < self.windows { self.last_window.clone() } else { during.clone() };
        Some(event)
    }

    fn grower(&self, at: usize) -> Option<(Neighbour, f64)> {
        let Watch { resident, growth, .. } = &self.watches[at];
        let near = self.watches.iter().filter(|other| other.resident.reach(resident) != Reach::Board);
        let threats = near.filter_map(|other| Some((other, other.growth.threat(&resident.counters)?)));
        let (grower, bytes) = threats.max_by(|a, b| a.1.total_cmp(&b.1))?;
        let neighbour = grower.as_neighbour_of(resident, self.windows);
        // A workload that grows as much is no victim.
        (!neighbour.kin && growth.threat(&resident.counters) < Some(bytes / 2.0)).then_some((neighbour, bytes))
    }

    /// One finding of pressure is enough for a device's GPU instance. It is that of whoever has been there longest.
    fn speaks_for_slice(&self, at: usize) -> bool {
        let own = &self.watches[at];
        !self.watches.iter().any(|other| {
            let evidence = other.victim.pace.evidence();
            let comes_first = other.id < own.id && other.signs.is_active() && other.resident.tenant().is_some();
            other.id != own.id
                && (evidence > Some(Evidence::Pressure)
                    || comes_first && other.resident.reach(&own.resident) != Reach::Board)
        })
    }
}
