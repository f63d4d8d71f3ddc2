//! What a device is doing at an instant, and the integrals of that over time.

use std::ops::Range;

use crate::fleet::{Device, Fault, Job, Role};

/// Each unit's activity as a share of busy time.
pub const SM_PER_BUSY: f64 = 0.8;
pub const TENSOR_PER_BUSY: f64 = 0.4;
pub const DRAM_PER_BUSY: f64 = 0.25;
pub const OCCUPANCY_PER_BUSY: f64 = 0.5;
/// FP64, FP32 and FP16.
pub const FP_PER_BUSY: [f64; 3] = [0.02, 0.3, 0.1];

/// What the driver keeps for itself in each GPU instance, for each compute slice.
const INSTANCE_OVERHEAD_MIB: u64 = 9;

/// A device at one instant.
pub struct DeviceInstant<'a> {
    pub device: &'a Device,
    pub lost: bool,
    at_ms: i64,
    running: Vec<&'a Job>,
}

impl Device {
    pub fn at(&self, at_ms: i64) -> DeviceInstant<'_> {
        let lost = self.has_fault(Fault::Lost, at_ms);
        let running = self.jobs.iter().filter(|job| !lost && job.during.contains(&at_ms)).collect();
        DeviceInstant { device: self, lost, at_ms, running }
    }

    /// Cuts `during` wherever something starts or ends, and returns each piece's state and its seconds.
    pub fn pieces(&self, during: Range<i64>) -> Vec<(DeviceInstant<'_>, f64)> {
        let periods = self.jobs.iter().map(|job| &job.during).chain(self.faults.iter().map(|(_, during)| during));
        let mut cuts = vec![during.start, during.end.max(during.start)];
        cuts.extend(periods.flat_map(|period| [period.start, period.end]).filter(|cut| during.contains(cut)));
        for pulse_ms in self.jobs.iter().filter_map(|job| job.pulse_ms) {
            let seconds_ms = (during.start - during.start % 1_000..during.end).step_by(1_000);
            cuts.extend(seconds_ms.flat_map(|start| [start, start + pulse_ms]).filter(|cut| during.contains(cut)));
        }
        cuts.sort_unstable();
        cuts.dedup();
        cuts.windows(2).map(|piece| (self.at(piece[0]), (piece[1] - piece[0]) as f64 / 1e3)).collect()
    }

    /// Sums `rate` × seconds over `during`.
    pub fn integral(&self, during: Range<i64>, rate: impl Fn(&DeviceInstant) -> f64) -> f64 {
        self.pieces(during).iter().map(|(instant, seconds)| rate(instant) * seconds).sum()
    }

    pub fn mean(&self, during: Range<i64>, rate: impl Fn(&DeviceInstant) -> f64) -> f64 {
        let seconds = (during.end - during.start) as f64 / 1e3;
        self.integral(during, rate) / seconds
    }
}

impl<'a> DeviceInstant<'a> {
    pub fn jobs(&self, slice: usize) -> impl Iterator<Item = &'a Job> {
        self.running.iter().copied().filter(move |job| job.slice == slice)
    }

    fn demand(&self, slice: usize) -> f64 {
        self.jobs(slice).fold(0.0, |sum, job| sum + job.demand_at(self.at_ms))
    }

    pub fn busy(&self, slice: usize) -> f64 {
        self.demand(slice).min(1.0)
    }

    /// Returns the busy fraction of the whole GPU instance that holds `slice`.
    pub fn instance_busy(&self, slice: usize) -> f64 {
        let device = self.device;
        let slices = |index| device.mig_slice(index).map_or(1.0, |slice| f64::from(slice.compute_slices));
        let busy: f64 = device.siblings(slice).into_iter().map(|index| slices(index) * self.busy(index)).sum();
        busy / device.profile(slice).map_or(1.0, |profile| f64::from(profile.compute_slices))
    }

    /// The share of its slice's time that a job gets. Demand beyond the slice slows all alike.
    pub fn activity(&self, job: &Job) -> f64 {
        job.demand_at(self.at_ms) / self.demand(job.slice).max(1.0)
    }

    /// What the driver's samples credit to a process: an MPS client's load lands on the server.
    pub fn sampled_activity(&self, job: &Job) -> f64 {
        let clients = self.jobs(job.slice).filter(|job| job.role == Role::MpsClient);
        match job.role {
            Role::Plain | Role::Graphics => self.activity(job),
            Role::MpsClient => 0.0,
            Role::MpsServer => clients.map(|client| self.activity(client)).sum(),
        }
    }

    /// Returns the memory in use in the whole GPU instance that holds `slice`, which is what every sibling reports.
    pub fn used_memory_mib(&self, slice: usize) -> u64 {
        let overhead = self.device.profile(slice).map_or(0, |profile| u64::from(profile.compute_slices));
        let jobs = self.device.siblings(slice).into_iter().flat_map(|index| self.jobs(index));
        let of_jobs: u64 = jobs.map(|job| job.memory_mib + job.managed_mib).sum();
        overhead * INSTANCE_OVERHEAD_MIB + self.device.page_cache_mib + of_jobs
    }

    /// The part of [`Self::used_memory_mib`] that is in some process's figure.
    pub fn listed_memory_mib(&self, slice: usize) -> u64 {
        self.device.siblings(slice).into_iter().flat_map(|index| self.jobs(index)).map(|job| job.memory_mib).sum()
    }

    /// Busy time over the whole device.
    pub fn load(&self) -> f64 {
        self.device.slices().into_iter().map(|slice| self.device.fraction(slice) * self.busy(slice)).sum()
    }

    pub fn watts(&self) -> f64 {
        let spec = self.device.spec();
        if self.lost { 0.0 } else { spec.idle_watts + (spec.peak_watts - spec.idle_watts) * self.load() }
    }
}
