//! Works out the state of a script's GPU and tenants at one instant: who is slowed by how much, and what the
//! device's counters show.

use super::script::{Confounder, Mode, Pattern, Script, ScriptedJob};

pub const MAX_TENANTS: usize = 4;
const FULL_CLOCK_MHZ: f64 = 1_980.0;
const IDLE_POWER: f64 = 0.15;

/// One figure for each tenant of a script.
type PerTenant = [f64; MAX_TENANTS];

/// What the driver and the kernel would show of one tenant and of its device.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gauges {
    /// The busy fraction of the tenant's MIG instance, or else of the device. `sm` and `dram` have the same scope.
    pub busy: f64,
    pub sm: f64,
    pub dram: f64,
    /// PCIe traffic, as a fraction of what the link can carry.
    pub pcie: f64,
    /// Power, as a fraction of the board's limit.
    pub power: f64,
    pub clock_mhz: f64,
    pub power_capped: f64,
    pub overheated: f64,
    pub time_share: f64,
    pub cores: f64,
    pub cpu_wait: f64,
}

impl Gauges {
    /// Returns every field. The device's five sampled ratios come first, and then the tenant's three.
    pub(super) fn fields_mut(&mut self) -> [&mut f64; 11] {
        let Gauges { busy, sm, dram, pcie, power, clock_mhz, power_capped, overheated, time_share, cores, cpu_wait } =
            self;
        [busy, sm, dram, pcie, power, time_share, cores, cpu_wait, clock_mhz, power_capped, overheated]
    }
}

/// One tenant at one instant.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TenantState {
    /// The fraction of the time in which the tenant has work.
    pub duty: f64,
    /// The slowdown that no neighbour causes, such as that of a phase change.
    pub self_slowdown: f64,
    /// The slowdown that its neighbours cause.
    pub slowdown: f64,
    /// What `slowdown` would fall by without each tenant.
    pub causes: PerTenant,
    /// Its rate of requests, relative to the usual one.
    pub load: f64,
    pub gauges: Gauges,
}

/// The combined effect of the disturbances that are in force. Each field is a factor, and 1 means no effect.
struct Effects {
    self_slowdown: f64,
    load: f64,
    gpu_use: f64,
    cpu_starvation: f64,
    overheating: f64,
}

impl ScriptedJob<'_> {
    fn duty_at(&self, at: f64, load: f64) -> f64 {
        let since = at - self.works_from;
        match self.pattern {
            _ if since < 0.0 || !self.present.contains(&at) => 0.0,
            Pattern::Bursts(on, off) if since % (on + off) >= on => 0.0,
            Pattern::Ramp(seconds) => self.duty * (since / seconds).min(1.0),
            Pattern::Follows => self.duty * load,
            _ => self.duty,
        }
    }
}

impl Script<'_> {
    pub(super) fn at(&self, at: f64) -> [TenantState; MAX_TENANTS] {
        let effects = self.effects_at(at);
        let mut states = [TenantState::default(); MAX_TENANTS];
        let mut busy = [0.0; MAX_TENANTS];
        let mut work = [0.0; MAX_TENANTS];

        for (index, job) in self.jobs.iter().enumerate() {
            let duty = job.duty_at(at, effects.load);
            let spins = matches!(job.pattern, Pattern::Spins) && duty > 0.0;
            let running = match &job.service {
                Some(service) => (service.utilisation * effects.load * effects.self_slowdown).min(1.0),
                None => duty,
            };
            work[index] = if spins {
                0.0
            } else if index == 0 {
                running * effects.gpu_use / effects.cpu_starvation
            } else {
                running
            };
            busy[index] = if spins { 1.0 } else { (job.busy * work[index]).min(1.0) };

            let is_preparing = (job.works_from - job.preparation_seconds..job.works_from).contains(&at);
            let state = &mut states[index];
            state.duty = duty;
            state.gauges.cores = if job.polls || is_preparing || spins { 1.0 } else { 0.01 + work[index] };
            // Overheating slows every tenant. The other disturbances happen to the first one alone.
            if index == 0 {
                state.self_slowdown = effects.self_slowdown * effects.cpu_starvation * effects.overheating;
                state.load = effects.load;
                state.gauges.cpu_wait = 1.0 - 1.0 / effects.cpu_starvation;
            } else {
                state.self_slowdown = effects.overheating;
                state.load = 1.0;
            }
        }

        for (index, state) in states.iter_mut().enumerate().take(self.jobs.len()) {
            state.slowdown = self.slowdown(index, &work);
            if state.slowdown > 1.0 {
                for other in (0..self.jobs.len()).filter(|&other| other != index) {
                    let mut without = work;
                    without[other] = 0.0;
                    state.causes[other] = state.slowdown - self.slowdown(index, &without);
                }
            }
            self.fill_device_gauges(&mut state.gauges, index, &work, &busy, effects.overheating);
        }
        states
    }

    fn effects_at(&self, at: f64) -> Effects {
        let mut effects =
            Effects { self_slowdown: 1.0, load: 1.0, gpu_use: 1.0, cpu_starvation: 1.0, overheating: 1.0 };
        for disturbance in self.disturbances.iter().filter(|disturbance| disturbance.during.contains(&at)) {
            let factor = disturbance.factor;
            match disturbance.kind {
                Confounder::FallingDemand | Confounder::OwnBurst => effects.load *= factor,
                Confounder::PhaseChange | Confounder::OwnCap => {
                    effects.self_slowdown *= factor;
                    effects.gpu_use *= disturbance.gpu_use;
                }
                Confounder::Checkpoint => {
                    effects.self_slowdown = factor;
                    effects.gpu_use = 0.0;
                }
                Confounder::CpuStarvation => effects.cpu_starvation = factor,
                Confounder::CoolingFault => effects.overheating = factor,
                Confounder::HarmlessFullUse | Confounder::SameTraffic => {}
            }
        }
        effects
    }

    /// Sets what the driver would show around the tenant `index`, which depends on how the GPU is shared.
    fn fill_device_gauges(
        &self,
        gauges: &mut Gauges,
        index: usize,
        work: &PerTenant,
        busy: &PerTenant,
        overheating: f64,
    ) {
        let count = self.jobs.len();
        let all_busy: f64 = busy.iter().sum();
        // Under MPS kernels overlap, and they are taken to do so independently.
        let overlapped = |fraction: &dyn Fn(usize) -> f64| {
            1.0 - (0..count).map(|tenant| 1.0 - fraction(tenant).min(1.0)).product::<f64>()
        };
        let activity = |per_busy: fn(&ScriptedJob) -> f64| {
            let of_tenant = |tenant: usize| self.jobs[tenant].busy * work[tenant] * per_busy(&self.jobs[tenant]);
            match self.mode {
                Mode::Mig => of_tenant(index),
                Mode::Mps => overlapped(&of_tenant),
                Mode::TimeSlice => (0..count).map(of_tenant).sum::<f64>() / all_busy.max(1.0),
            }
        };
        gauges.sm = activity(|job| job.per_busy.sm);
        gauges.dram = activity(|job| job.per_busy.dram);
        (gauges.busy, gauges.time_share) = match self.mode {
            Mode::Mig => (busy[index], busy[index]),
            Mode::Mps => (overlapped(&|tenant| busy[tenant]), 0.0),
            Mode::TimeSlice => (all_busy.min(1.0), busy[index] / all_busy.max(1.0)),
        };

        let pcie = self.pcie_demand(work);
        gauges.pcie = if self.mode == Mode::Mig { pcie.min(1.0) } else { (0.3 * pcie).min(1.0) };

        let power = self.power_demand(work);
        let is_overheated = overheating > 1.0;
        gauges.power = power.min(1.0) / overheating.max(if is_overheated { 1.2 } else { 1.0 });
        gauges.clock_mhz = FULL_CLOCK_MHZ / power.max(1.0) / overheating;
        gauges.power_capped = f64::from(power > 1.0);
        gauges.overheated = f64::from(is_overheated);
    }

    /// Returns the PCIe traffic that the tenants ask for, as a fraction of what the link can carry.
    fn pcie_demand(&self, work: &[f64]) -> f64 {
        self.jobs.iter().zip(work).map(|(job, work)| work * job.per_busy.pcie).sum()
    }

    /// Returns what the board would draw at its full clock, as a fraction of its limit.
    fn power_demand(&self, work: &[f64]) -> f64 {
        let of_jobs: f64 = self.jobs.iter().zip(work).map(|(job, work)| work * job.per_busy.power).sum();
        let wanted = IDLE_POWER + 0.75 * of_jobs;
        // Gavel's slowdowns already include whatever throttling there was, so only MIG may exceed the limit.
        if self.mode == Mode::Mig { wanted } else { wanted.min(0.98) }
    }

    fn slowdown(&self, index: usize, work: &PerTenant) -> f64 {
        if self.mode != Mode::Mig {
            let others = (0..self.jobs.len()).filter(|&other| other != index);
            return 1.0 + others.map(|other| work[other].min(1.0) * (self.pairs[index][other] - 1.0)).sum::<f64>();
        }
        // Nobody has published MIG's interference, so this is a model: the clock falls as the power exceeds its
        // limit, and transfers stretch as the link is asked for more than it carries.
        let stretch = |work: &[f64]| {
            let link_overload = (self.pcie_demand(work) - 1.0).max(0.0);
            self.power_demand(work).max(1.0) * (1.0 + self.jobs[index].per_busy.pcie * link_overload)
        };
        let alone: PerTenant = std::array::from_fn(|other| if other == index { work[other] } else { 0.0 });
        stretch(work) / stretch(&alone)
    }
}
