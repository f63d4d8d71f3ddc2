//! Makes a small mixed fleet from a seed.

use std::ops::Range;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::catalogue::Model;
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
    let mut make = Generator { random: ChaCha8Rng::seed_from_u64(seed), during: during.clone(), serial: 0, devices: 0 };

    let mut training: Vec<Device> = (0..4).map(|_| make.device(Model::H100)).collect();
    for device in &mut training {
        make.lane(device, 0, &[language, language, vision], Role::Plain, 1);
    }
    training[3].faults.push((Fault::Lost, make.incident(6)));

    let mut h200 =
        make.device(Model::H200).with_mig(&[(2, "3g.71gb"), (3, "2g.35gb"), (9, "1g.18gb"), (10, "1g.18gb")]);
    make.mps(&mut h200, 0, &[language, search]);
    make.lane(&mut h200, 1, &[speech], Role::Plain, 1);
    make.lane(&mut h200, 2, &[search], Role::Plain, 1);
    make.lane(&mut h200, 3, &[notebooks], Role::Plain, 1);
    let mut a100 = make.device(Model::A100).with_mig(&[(1, "3g.40gb"), (2, "3g.40gb")]);
    make.lane(&mut a100, 0, &[vision], Role::Plain, 1);
    make.lane(&mut a100, 1, &[speech], Role::Plain, 1);
    let mut serving = vec![h200, a100];
    for tenants in [[speech, search], [vision, search]] {
        let mut device = make.device(Model::A40);
        make.mps(&mut device, 0, &tenants);
        serving.push(device);
    }
    serving[2].faults.push((Fault::Hung, make.incident(9)));

    let mut shared = vec![make.device(Model::T4), make.device(Model::T4)];
    for device in &mut shared {
        for tenant in [notebooks, notebooks, speech] {
            make.lane(device, 0, &[tenant], Role::Plain, 3);
        }
    }
    let ownerless = Job { tenant: None, during: make.incident(12), ..Job::new(make.next_serial(), "", 2_000, 0.5) };
    shared[0].jobs.push(ownerless);

    make.crowd(&mut serving[3], vision, language);

    let nodes = [("train-1", training), ("serve-1", serving), ("shared-1", shared)];
    nodes.into_iter().map(|(name, devices)| Node::new(name, during.start, devices)).collect()
}

impl Generator {
    fn next_serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    /// Its UUID depends on no seed or month.
    fn device(&mut self, model: Model) -> Device {
        self.devices += 1;
        Device::new(model, self.devices)
    }

    fn length(&mut self, most_hours: i64) -> i64 {
        self.random.random_range(1..=most_hours * HOUR_MS / STEP_MS) * STEP_MS
    }

    fn incident(&mut self, hours: i64) -> Range<i64> {
        let start = self.during.start + self.length(((self.during.end - self.during.start) / HOUR_MS - hours).max(1));
        start..start + hours * HOUR_MS
    }

    fn mps(&mut self, device: &mut Device, slice: usize, tenants: &[&str]) {
        device.jobs.push(Job { slice, ..Job::mps_server(self.next_serial()) });
        for tenant in tenants {
            self.lane(device, slice, &[tenant], Role::MpsClient, tenants.len() as u32);
        }
    }

    /// For up to three hours of the victim's longest job, a job that could keep the GPU busy by itself joins it.
    fn crowd(&mut self, device: &mut Device, victim: &str, aggressor: &str) {
        let steps = |job: &Job| (job.during.end.min(self.during.end) - job.during.start) / STEP_MS;
        let own = device.jobs.iter_mut().filter(|job| job.tenant.as_deref() == Some(victim));
        let Some(longest) = own.max_by_key(|job| steps(job)) else { return };
        let third_ms = steps(longest) / 3 * STEP_MS;
        let start = longest.during.start + third_ms;
        longest.demand = 0.5;
        let (during, pid) = (start..start + third_ms.min(3 * HOUR_MS), longest.pid);
        let apart = |job: &Job| job.during.end <= start - 2 * HOUR_MS || during.end + 2 * HOUR_MS <= job.during.start;
        device.jobs.retain(|job| job.pid == pid || job.role == Role::MpsServer || apart(job));
        let job = Job::new(self.next_serial(), aggressor, 4_000, 1.0);
        device.jobs.push(Job { role: Role::MpsClient, during, ..job });
    }

    /// One job after another, with pauses, each sized for one of `lanes` on its slice.
    fn lane(&mut self, device: &mut Device, slice: usize, tenants: &[&str], role: Role, lanes: u32) {
        let mut start = self.during.start;
        while start < self.during.end {
            let end = start + self.length(48);
            let tenant = tenants[self.random.random_range(0..tenants.len())];
            let memory_mib = device.memory_mib(slice) * self.random.random_range(20..80) / 100 / u64::from(lanes);
            let demand = f64::from(self.random.random_range(15..=100) / lanes) / 100.0;
            let job = Job::new(self.next_serial(), tenant, memory_mib, demand);
            device.jobs.push(Job { role, slice, during: start..end, ..job });
            start = end + self.length(12);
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
