//! The GPU and its tenants at one instant.

use super::script::{Actor, Innocent, Mode, Pattern, Script};

pub const MOST_TENANTS: usize = 4;
const FULL_CLOCK_MHZ: f64 = 1_980.0;
const IDLE_POWER: f64 = 0.15;

/// What the driver and the kernel would show of one tenant, and around it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gauges {
    /// Of its MIG instance, or else of the device.
    pub busy: f64,
    pub sm: f64,
    pub dram: f64,
    /// Of what the link carries, and of the limit.
    pub pcie: f64,
    pub power: f64,
    pub clock_mhz: f64,
    pub power_capped: f64,
    pub overheated: f64,
    pub time_share: f64,
    pub cores: f64,
    pub cpu_wait: f64,
}

impl Gauges {
    pub(super) fn each(&mut self) -> [&mut f64; 11] {
        let Gauges { busy, sm, dram, pcie, power, clock_mhz, power_capped, overheated, time_share, cores, cpu_wait } =
            self;
        [busy, sm, dram, pcie, power, time_share, cores, cpu_wait, clock_mhz, power_capped, overheated]
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct State {
    /// The share of the time in which it has work.
    pub duty: f64,
    /// Its time for a unit of work over the usual, by its own doing and by its neighbours'.
    pub own: f64,
    pub slowdown: f64,
    /// What `slowdown` would fall by without each tenant.
    pub causes: [f64; MOST_TENANTS],
    /// Its requests over the usual.
    pub load: f64,
    pub gauges: Gauges,
}

impl Actor<'_> {
    fn duty_at(&self, at: f64, load: f64) -> f64 {
        let since = at - self.works_from;
        match self.pattern {
            _ if since < 0.0 || !self.stay.contains(&at) => 0.0,
            Pattern::Bursts(on, off) if since % (on + off) >= on => 0.0,
            Pattern::Ramp(seconds) => self.duty * (since / seconds).min(1.0),
            Pattern::Follows => self.duty * load,
            _ => self.duty,
        }
    }
}

impl Script<'_> {
    pub(super) fn at(&self, at: f64) -> [State; MOST_TENANTS] {
        let (mut own, mut load, mut weight, mut starved, mut cooling) = (1.0, 1.0, 1.0, 1.0, 1.0);
        for twist in self.twists.iter().filter(|twist| twist.during.contains(&at)) {
            match twist.what {
                Innocent::FallingDemand | Innocent::OwnBurst => load *= twist.factor,
                Innocent::PhaseChange | Innocent::OwnCap => (own, weight) = (own * twist.factor, weight * twist.weight),
                Innocent::Checkpoint => (own, weight) = (twist.factor, 0.0),
                Innocent::CpuStarvation => starved = twist.factor,
                Innocent::CoolingFault => cooling = twist.factor,
                Innocent::HarmlessFullUse | Innocent::SameTraffic => {}
            }
        }
        let (mut states, mut busy, mut work) =
            ([State::default(); MOST_TENANTS], [0.0; MOST_TENANTS], [0.0; MOST_TENANTS]);
        for (index, actor) in self.actors.iter().enumerate() {
            let duty = actor.duty_at(at, load);
            let spins = matches!(actor.pattern, Pattern::Spins) && duty > 0.0;
            let running = actor.service.as_ref().map_or(duty, |service| (service.utilisation * load * own).min(1.0));
            work[index] = if spins {
                0.0
            } else if index == 0 {
                running * weight / starved
            } else {
                running
            };
            busy[index] = if spins { 1.0 } else { (actor.busy * work[index]).min(1.0) };
            let preparing = (actor.works_from - actor.prepares..actor.works_from).contains(&at);
            let cores = if actor.polls || preparing || spins { 1.0 } else { 0.01 + work[index] };
            let (own, load, cpu_wait) =
                if index == 0 { (own * starved, load, 1.0 - 1.0 / starved) } else { (1.0, 1.0, 0.0) };
            states[index] = State {
                duty,
                own: own * cooling,
                load,
                gauges: Gauges { cores, cpu_wait, ..Gauges::default() },
                ..State::default()
            };
        }
        let count = self.actors.len();
        for (index, state) in states.iter_mut().enumerate().take(count) {
            let slowdown = self.slowdown(index, &work);
            state.slowdown = slowdown;
            for other in (0..count).filter(|&other| other != index && slowdown > 1.0) {
                let mut without = work;
                without[other] = 0.0;
                state.causes[other] = slowdown - self.slowdown(index, &without);
            }
        }
        let (pcie, power) = (self.total(2, &work), self.power(&work));
        let union = |of: &dyn Fn(usize) -> f64| 1.0 - (0..count).map(|index| 1.0 - of(index).min(1.0)).product::<f64>();
        let all_busy: f64 = busy.iter().sum();
        for (index, state) in states.iter_mut().enumerate().take(count) {
            let unit = |unit: usize, of: usize| self.actors[of].busy * work[of] * self.actors[of].per_busy[unit];
            let [sm, dram] = [0, 1].map(|which| match self.mode {
                Mode::Mig => unit(which, index),
                Mode::Mps => union(&|of| unit(which, of)),
                Mode::TimeSlice => (0..count).map(|of| unit(which, of)).sum::<f64>() / all_busy.max(1.0),
            });
            let (busy, time_share) = match self.mode {
                Mode::Mig => (busy[index], busy[index]),
                Mode::Mps => (union(&|of| busy[of]), 0.0),
                Mode::TimeSlice => (all_busy.min(1.0), busy[index] / all_busy.max(1.0)),
            };
            state.gauges = Gauges {
                busy,
                sm,
                dram,
                time_share,
                pcie: if self.mode == Mode::Mig { pcie.min(1.0) } else { (0.3 * pcie).min(1.0) },
                power: power.min(1.0) / cooling.max(if cooling > 1.0 { 1.2 } else { 1.0 }),
                clock_mhz: FULL_CLOCK_MHZ / power.max(1.0) / cooling,
                power_capped: f64::from(power > 1.0),
                overheated: f64::from(cooling > 1.0),
                ..state.gauges
            };
        }
        states
    }

    fn total(&self, unit: usize, work: &[f64]) -> f64 {
        self.actors.iter().zip(work).map(|(actor, work)| work * actor.per_busy[unit]).sum()
    }

    /// What the board would draw at its full clock. Gavel's pairs have whatever throttling there was in them already.
    fn power(&self, work: &[f64]) -> f64 {
        let wanted = IDLE_POWER + 0.75 * self.total(3, work);
        if self.mode == Mode::Mig { wanted } else { wanted.min(0.98) }
    }

    fn slowdown(&self, index: usize, work: &[f64; MOST_TENANTS]) -> f64 {
        if self.mode != Mode::Mig {
            let others = (0..self.actors.len()).filter(|&other| other != index);
            return 1.0 + others.map(|other| work[other].min(1.0) * (self.pairs[index][other] - 1.0)).sum::<f64>();
        }
        // Nobody has published MIG's interference, so this is a model: the clock falls as the power exceeds its
        // limit, and transfers stretch as the link is asked for more than it carries.
        let stretch = |work: &[f64]| {
            self.power(work).max(1.0) * (1.0 + self.actors[index].per_busy[2] * (self.total(2, work) - 1.0).max(0.0))
        };
        let alone: [f64; MOST_TENANTS] = std::array::from_fn(|other| if other == index { work[other] } else { 0.0 });
        stretch(work) / stretch(&alone)
    }
}
