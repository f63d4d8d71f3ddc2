//! The demo's fleet: the mixed fleet, plus a node with noisy neighbours. It runs at its own pace or sped up.

use std::ops::Range;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::mixed::{STEP_MS, mixed_fleet};
use super::unmodified;
use crate::fleet::catalogue::Model;
use crate::fleet::health::Xid;
use crate::fleet::{ALWAYS, Device, Job, Node, Role};

const HOUR_MS: i64 = 4 * STEP_MS;
/// What [`STEP_MS`] becomes in a sped-up fleet.
pub const FAST_STEP_MS: i64 = 10_000;
const SPEED_UP: i64 = STEP_MS / FAST_STEP_MS;
/// How long a sped-up fleet takes for thirty days' jobs.
pub const ROUND_MS: i64 = 720 * HOUR_MS / SPEED_UP;
/// By this time a sped-up fleet has had an XID. Both its noisy neighbours have been at work for a while, and go on.
pub const UNDER_WAY_MS: i64 = 45 * HOUR_MS / SPEED_UP;
const FIRST_NEIGHBOUR_JOB_HOURS: Range<i64> = 18..90;
/// No neighbour runs in this many last hours, so that no finding or cap is left open.
const CALM_HOURS: i64 = 6;
const XID_HOUR: i64 = 30;
const MEMORY_PAGE_FAULT: u64 = 31;
/// Each round has this many process ids, which is more than a month has jobs.
pub(super) const PIDS_PER_ROUND: u32 = 10_000;

/// A round is one playing of the month. Each has the same devices, other jobs, and process ids of its own.
pub fn contested_fleet(seed: u64, round: u32, during: Range<i64>) -> Vec<Node> {
    let seed = seed.wrapping_add(round.into());
    let mut fleet = mixed_fleet(seed, during.clone());
    let mut random = ChaCha8Rng::seed_from_u64(!seed);
    let last_ms = during.end - CALM_HOURS * HOUR_MS;
    let mut contested = |model, serial: u32, [victim, aggressor]: [&str; 2], role| {
        let first_pid = serial * 100;
        let at = |hours: i64| during.start + hours * HOUR_MS;
        let mut jobs = vec![Job { role, during: during.clone(), ..Job::new(first_pid, victim, 30_000, 0.5) }];
        if role == Role::MpsClient {
            jobs.push(Job::mps_server(first_pid + 1));
        }
        let mut stay = FIRST_NEIGHBOUR_JOB_HOURS;
        while at(stay.start) < last_ms {
            let job = Job::new(first_pid + jobs.len() as u32, aggressor, 20_000, 1.0);
            jobs.push(Job { role, during: at(stay.start)..at(stay.end).min(last_ms), ..job });
            let start = stay.end + random.random_range(30..72);
            stay = start..start + random.random_range(8..36);
        }
        Device { jobs, ..Device::new(model, serial) }
    };
    // A cap can end the slowdown on the first device, which has MPS, but not on the second.
    let devices = vec![
        contested(Model::H200, 80, ["vision", "sweeps"], Role::MpsClient),
        contested(Model::A100, 90, ["speech", "notebooks"], Role::Plain),
    ];
    fleet.push(Node::new("lab-1", during.start, devices));
    for job in fleet.iter_mut().flat_map(|node| &mut node.devices).flat_map(|device| &mut device.jobs) {
        job.pid += round % PIDS_PER_ROUND * PIDS_PER_ROUND;
    }
    fleet
}

/// A fleet to watch live. It lasts [`ROUND_MS`] from `start_ms`, and its jobs last minutes instead of days.
/// One GPU is left free for the [`unmodified`] jobs.
pub fn sped_up_fleet(seed: u64, round: u32, start_ms: i64) -> Vec<Node> {
    let mut fleet = contested_fleet(seed, round, 0..ROUND_MS * SPEED_UP);
    unmodified::clear_gpu(&mut fleet, ALWAYS);
    let speed_up = |at_ms: i64| start_ms + at_ms / SPEED_UP;
    for node in &mut fleet {
        node.booted_ms = start_ms;
        for Device { jobs, faults, .. } in &mut node.devices {
            let job_periods = jobs.iter_mut().map(|job| &mut job.during);
            let fault_periods = faults.iter_mut().map(|(_, during)| during);
            for period in job_periods.chain(fault_periods).filter(|period| **period != ALWAYS) {
                *period = speed_up(period.start)..speed_up(period.end);
            }
        }
    }
    if let Some(device) = fleet.last_mut().and_then(|node| node.devices.last_mut()) {
        let xid = Xid { at_ms: speed_up(XID_HOUR * HOUR_MS), code: MEMORY_PAGE_FAULT, gpu_instance: None };
        device.health.xids.push(xid);
    }
    fleet
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_process_id_comes_twice_in_any_round() {
        let rounds = (0..3).flat_map(|round| contested_fleet(7, round, 0..31 * 24 * HOUR_MS));
        let jobs = rounds.flat_map(|node| node.devices).flat_map(|device| device.jobs);
        let pids: Vec<u32> = jobs.map(|job| job.pid).collect();
        assert_eq!(BTreeSet::from_iter(&pids).len(), pids.len());
    }

    #[test]
    fn every_round_has_the_same_devices() {
        let uuids = |fleet: Vec<Node>| -> Vec<String> {
            fleet.into_iter().flat_map(|node| node.devices).map(|device| device.uuid).collect()
        };
        let live = uuids(sped_up_fleet(7, 2, 0));
        assert_eq!(live, uuids(contested_fleet(7, 1, 0..50 * HOUR_MS)));
        assert!(live.starts_with(&uuids(mixed_fleet(7, 0..720 * HOUR_MS))));
    }

    #[test]
    fn whatever_the_seed_both_contested_gpus_are_overfull_once_under_way() {
        for seed in [0, 1, u64::MAX] {
            let start_ms = 1_800_000_000_000;
            for device in sped_up_fleet(seed, 2, start_ms).pop().unwrap().devices {
                let demand = |at_ms| device.at(at_ms).jobs(0).map(|job| job.demand).sum::<f64>();
                assert_eq!([demand(start_ms), demand(start_ms + UNDER_WAY_MS)], [0.5, 1.5]);
            }
        }
    }
}
