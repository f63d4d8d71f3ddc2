//! Makes a small mixed fleet from a seed.

use std::ops::Range;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::fleet::catalogue::Model;
use crate::fleet::{Device, Fault, Job, Node, Role};

/// Everything starts and ends on a multiple of this, so that a sampler at this pace misses nothing.
pub const STEP_MS: i64 = 15 * 60 * 1_000;
const HOUR_MS: i64 = 4 * STEP_MS;

pub const TENANTS: [&str; 5] = ["language", "vision", "speech", "search", "notebooks"];

struct Generator {
    random: ChaCha8Rng,
    during: Range<i64>,
    serial: u32,
    devices: u32,
}

/// Three nodes with ten GPUs between them, in every sharing mode. One GPU falls off the bus for some
/// hours, another hangs, one job crowds an MPS client, and one has an owner that cannot be found.
pub fn mixed_fleet(seed: u64, during: Range<i64>) -> Vec<Node> {
    let [language, vision, speech, search, notebooks] = TENANTS;
    let mut generator =
        Generator { random: ChaCha8Rng::seed_from_u64(seed), during: during.clone(), serial: 0, devices: 0 };

    let mut training: Vec<Device> = (0..4).map(|_| generator.device(Model::H100)).collect();
    for device in &mut training {
        generator.add_job_sequence(device, 0, &[language, language, vision], Role::Plain, 1);
    }
    training[3].faults.push((Fault::Lost, generator.random_period(6)));

    let mut h200 =
        generator.device(Model::H200).with_mig(&[(2, "3g.71gb"), (3, "2g.35gb"), (9, "1g.18gb"), (10, "1g.18gb")]);
    generator.add_mps_jobs(&mut h200, 0, &[language, search]);
    generator.add_job_sequence(&mut h200, 1, &[speech], Role::Plain, 1);
    generator.add_job_sequence(&mut h200, 2, &[search], Role::Plain, 1);
    generator.add_job_sequence(&mut h200, 3, &[notebooks], Role::Plain, 1);
    let mut a100 = generator.device(Model::A100).with_mig(&[(1, "3g.40gb"), (2, "3g.40gb")]);
    generator.add_job_sequence(&mut a100, 0, &[vision], Role::Plain, 1);
    generator.add_job_sequence(&mut a100, 1, &[speech], Role::Plain, 1);
    let mut serving = vec![h200, a100];
    for tenants in [[speech, search], [vision, search]] {
        let mut device = generator.device(Model::A40);
        generator.add_mps_jobs(&mut device, 0, &tenants);
        serving.push(device);
    }
    serving[2].faults.push((Fault::Hung, generator.random_period(9)));

    let mut shared = vec![generator.device(Model::T4), generator.device(Model::T4)];
    for device in &mut shared {
        for tenant in [notebooks, notebooks, speech] {
            generator.add_job_sequence(device, 0, &[tenant], Role::Plain, 3);
        }
    }
    let ownerless =
        Job { tenant: None, during: generator.random_period(12), ..Job::new(generator.next_serial(), "", 2_000, 0.5) };
    shared[0].jobs.push(ownerless);

    generator.add_noisy_neighbour(&mut serving[3], vision, language);

    let nodes = [("train-1", training), ("serve-1", serving), ("shared-1", shared)];
    nodes.into_iter().map(|(name, devices)| Node::new(name, during.start, devices)).collect()
}

impl Generator {
    fn next_serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    /// A device's UUID does not depend on the seed or the month.
    fn device(&mut self, model: Model) -> Device {
        self.devices += 1;
        Device::new(model, self.devices)
    }

    fn random_duration_ms(&mut self, max_hours: i64) -> i64 {
        self.random.random_range(1..=max_hours * HOUR_MS / STEP_MS) * STEP_MS
    }

    fn random_period(&mut self, hours: i64) -> Range<i64> {
        let start = self.during.start
            + self.random_duration_ms(((self.during.end - self.during.start) / HOUR_MS - hours).max(1));
        start..start + hours * HOUR_MS
    }

    fn add_mps_jobs(&mut self, device: &mut Device, slice: usize, tenants: &[&str]) {
        device.jobs.push(Job { slice, ..Job::mps_server(self.next_serial()) });
        for tenant in tenants {
            self.add_job_sequence(device, slice, &[tenant], Role::MpsClient, tenants.len() as u32);
        }
    }

    /// Adds a job that could keep the GPU busy by itself, for up to three hours of the victim's longest job.
    fn add_noisy_neighbour(&mut self, device: &mut Device, victim: &str, aggressor: &str) {
        let steps = |job: &Job| (job.during.end.min(self.during.end) - job.during.start) / STEP_MS;
        let victims_jobs = device.jobs.iter_mut().filter(|job| job.tenant.as_deref() == Some(victim));
        let Some(longest) = victims_jobs.max_by_key(|job| steps(job)) else { return };
        let third_ms = steps(longest) / 3 * STEP_MS;
        let start = longest.during.start + third_ms;
        longest.demand = 0.5;
        let during = start..start + third_ms.min(3 * HOUR_MS);
        let pid = longest.pid;

        // No other job may run near that time, so that the cause is clear.
        let apart = |job: &Job| job.during.end <= start - 2 * HOUR_MS || during.end + 2 * HOUR_MS <= job.during.start;
        device.jobs.retain(|job| job.pid == pid || job.role == Role::MpsServer || apart(job));
        let job = Job::new(self.next_serial(), aggressor, 4_000, 1.0);
        device.jobs.push(Job { role: Role::MpsClient, during, ..job });
    }

    /// Adds one job after another, with pauses. Each is sized so that `sharers` such sequences fit on the slice.
    fn add_job_sequence(&mut self, device: &mut Device, slice: usize, tenants: &[&str], role: Role, sharers: u32) {
        let mut start = self.during.start;
        while start < self.during.end {
            let end = start + self.random_duration_ms(48);
            let tenant = tenants[self.random.random_range(0..tenants.len())];
            let memory_mib = device.memory_mib(slice) * self.random.random_range(20..80) / 100 / u64::from(sharers);
            let demand = f64::from(self.random.random_range(15..=100) / sharers) / 100.0;
            let job = Job::new(self.next_serial(), tenant, memory_mib, demand);
            device.jobs.push(Job { role, slice, during: start..end, ..job });
            start = end + self.random_duration_ms(12);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_gives_one_fleet_and_another_seed_another() {
        let fleet = |seed| format!("{:?}", mixed_fleet(seed, 0..720 * HOUR_MS));
        assert_eq!(fleet(1), fleet(1));
        assert_ne!(fleet(1), fleet(2));
    }
}
