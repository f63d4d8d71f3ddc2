//! The true usage: the accounting rules applied in continuous time to what really ran.
//!
//! It takes each job for a workload of its own, with no claim, and weighs MIG slices by compute.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::fleet::physics::DeviceInstant;
use crate::fleet::{Device, Job, Role};

/// A tenant's name, a sharing mode, and a MIG profile or nothing.
pub type Line = (String, &'static str, String);

/// The true figures of one statement line.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub held_gpu_seconds: f64,
    /// Under MPS this follows the held shares, as the accounting rules say.
    pub active_gpu_seconds: f64,
    pub joules: f64,
}

/// The true usage of all the devices and periods that have been added.
#[derive(Clone, Debug, Default)]
pub struct Truth {
    pub lines: BTreeMap<Line, Usage>,
    /// GPU-seconds that are unattributed, idle, stranded or down.
    pub unheld: BTreeMap<&'static str, f64>,
    pub board_joules: f64,
}

impl Truth {
    pub fn add(&mut self, device: &Device, during: Range<i64>) {
        for (instant, seconds) in device.pieces(during) {
            self.board_joules += instant.watts() * seconds;
            if instant.lost {
                self.add_unheld("down", seconds);
                continue;
            }
            let covered: f64 = device.slices().into_iter().map(|slice| device.fraction(slice)).sum();
            self.add_unheld("stranded", (1.0 - covered) * seconds);
            for slice in device.slices() {
                self.add_slice(&instant, slice, seconds);
            }
        }
    }

    fn add_unheld(&mut self, state: &'static str, gpu_seconds: f64) {
        *self.unheld.entry(state).or_default() += gpu_seconds;
    }

    fn add_slice(&mut self, instant: &DeviceInstant, slice: usize, seconds: f64) {
        let device = instant.device;
        let gpu_seconds = device.fraction(slice) * seconds;
        let jobs: Vec<&Job> = instant.jobs(slice).filter(|job| job.role != Role::MpsServer).collect();
        if jobs.is_empty() {
            self.add_unheld("idle", gpu_seconds);
            return;
        }
        // Per-process activity exists only outside both MIG and MPS.
        let visible = |job: &Job| device.mig.is_none() && job.role != Role::MpsClient;
        // Memory does not count as a weight where over a quarter of what is in use belongs to no process.
        let memory_counts = 4 * instant.listed_memory_mib(slice) >= 3 * instant.used_memory_mib(slice);
        let weight = |job: &Job| {
            let memory = job.memory_mib as f64 / device.memory_mib(slice) as f64;
            match (visible(job), memory_counts) {
                (true, true) => memory.max(instant.activity(job)),
                (true, false) => instant.activity(job).max(f64::MIN_POSITIVE),
                (false, true) => memory,
                (false, false) => 1.0,
            }
        };
        let all_weight: f64 = jobs.iter().map(|job| weight(job)).sum();
        let hidden = || jobs.iter().filter(|job| !visible(job));
        let hidden_weight: f64 = hidden().map(|job| weight(job)).sum();
        let hidden_activity: f64 = hidden().map(|job| instant.activity(job)).sum();

        for job in &jobs {
            let held = gpu_seconds * weight(job) / all_weight;
            let Some(tenant) = &job.tenant else {
                self.add_unheld("unattributed", held);
                continue;
            };
            let sharing = match job.role {
                Role::MpsClient => "mps",
                _ if jobs.len() > 1 => "time_slice",
                _ if device.mig.is_some() => "mig",
                _ => "exclusive",
            };
            let activity =
                if visible(job) { instant.activity(job) } else { hidden_activity * weight(job) / hidden_weight };
            let usage =
                self.lines.entry((tenant.clone(), sharing, device.slice_name(slice).unwrap_or_default())).or_default();
            usage.held_gpu_seconds += held;
            usage.active_gpu_seconds += gpu_seconds * activity;
            usage.joules += instant.watts() * held;
        }
    }

    pub fn held_gpu_seconds(&self, tenant: &str) -> f64 {
        let tenants_lines = self.lines.iter().filter(|((name, _, _), _)| name == tenant);
        tenants_lines.map(|(_, usage)| usage.held_gpu_seconds).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::Fault;
    use crate::fleet::catalogue::Model;

    #[test]
    fn an_hour_worked_out_by_hand() {
        const MINUTE: i64 = 60_000;
        let mut device = Device::new(Model::A30, 1).with_mig(&[(1, "2g.12gb"), (5, "1g.6gb")]);
        let client =
            |tenant, memory_mib, during| Job { role: Role::MpsClient, during, ..Job::new(1, tenant, memory_mib, 0.5) };
        device.jobs = vec![Job::mps_server(9), client("a", 3_000, 0..40 * MINUTE), client("b", 1_000, 0..20 * MINUTE)];
        device.faults = vec![(Fault::Lost, 50 * MINUTE..60 * MINUTE)];
        let mut truth = Truth::default();
        truth.add(&device, 0..60 * MINUTE);

        // Half a device: three quarters of it for 20 minutes, then all of it for 20.
        assert_eq!([truth.held_gpu_seconds("a"), truth.held_gpu_seconds("b")], [450.0 + 600.0, 150.0]);
        assert_eq!(truth.unheld, BTreeMap::from([("down", 600.0), ("idle", 300.0 + 750.0), ("stranded", 750.0)]));
        // 30 W at rest, and 135 W more at full load.
        assert_eq!(truth.board_joules, 30.0 * 3_000.0 + 135.0 * (0.5 + 0.25) * 1_200.0);
    }
}
