//! What the detector finds in particular cases.

use super::*;

#[test]
fn each_resource_is_named_within_a_minute() {
    type Change = fn(&mut Counters);
    let cases: [(Sharing, Change, &str); 8] = [
        (Sharing::Mps, |_| {}, "sm"),
        (Sharing::TimeSlice, |_| {}, "gpu_time"),
        (Sharing::Mps, |counters| counters.dram = Some(0.9), "memory_bandwidth"),
        (Sharing::Mps, |counters| counters.sm = Some(0.45), "unknown"),
        (Sharing::Mig, |counters| counters.pcie = Some(0.95), "pcie"),
        (Sharing::Mig, |counters| counters.nvlink = Some(0.95), "nvlink"),
        (
            Sharing::Mig,
            |counters| {
                counters.power_capped = Some(1.0);
                counters.power = Some(1.0);
                counters.clock_mhz = Some(1_250.0);
            },
            "power",
        ),
        (
            Sharing::Mig,
            |counters| {
                counters.overheated = Some(1.0);
                counters.power = Some(0.97);
                counters.clock_mhz = Some(1_250.0);
            },
            "thermal",
        ),
    ];
    for (sharing, change, resource) in cases {
        let mut device = TestDevice::settled(sharing);
        device.crowd("hog", 1.5);
        change(&mut device.counters);
        assert_eq!(device.run(6), [format!("contention measured {resource} hog 1.5")]);
    }
}

#[test]
fn an_episode_outlasts_a_lull_and_is_confirmed_when_the_aggressor_leaves() {
    let mut device = TestDevice::settled(Sharing::Mps);
    device.crowd("hog", 2.0);
    device.run(15);
    device.seconds = Some(1.0);
    device.run(2);
    device.seconds = Some(2.0);
    assert_eq!(device.run(13), ["contention measured sm hog 2.0"]);
    device.residents.pop();
    device.seconds = Some(1.0);
    device.counters = TestDevice::new(Sharing::Mps).counters;
    assert_eq!(device.run(5), ["contention confirmed sm hog 2.0"]);
    assert_eq!(device.run(1), NONE);
    let [episode] = &device.ended[..] else { panic!("{:?}", device.ended) };
    assert_eq!((episode.verdict.evidence, episode.start_ms, episode.held_ms), (Evidence::Confirmed, 200_000, 500_000));
    // The victim lost half of its time, on half a GPU, for 300 s.
    assert!((episode.lost_gpu_ms / 75_000.0 - 1.0).abs() < 0.02, "{}", episode.lost_gpu_ms);
}

#[test]
fn the_neighbour_whose_change_caused_the_slowdown_is_named_but_neither_of_two_that_changed_together() {
    let mut device = TestDevice::settled(Sharing::Mps);
    device.crowd("quiet", 1.0);
    assert_eq!(device.run(25), NONE);
    device.crowd("hog", 1.5);
    assert_eq!(device.run(6), ["contention measured sm hog 1.5"]);

    let mut device = TestDevice::settled(Sharing::Mps);
    device.crowd("a", 1.5);
    device.crowd("b", 1.5);
    assert_eq!(device.run(6), ["contention measured sm - 1.5"]);
}

#[test]
fn a_neighbour_that_was_there_all_along_is_named_when_it_wakes() {
    for sharing in [Sharing::Mps, Sharing::TimeSlice] {
        let mut device = TestDevice::new(sharing);
        device.add_workload("hog", sharing);
        // Under MPS, no workload has a share of the time.
        let activity = |share| (sharing != Sharing::Mps).then_some(share);
        device.residents[1].activity = activity(0.0);
        assert_eq!(device.run(20), NONE);
        device.residents[1].activity = activity(0.6);
        device.fill();
        device.seconds = Some(1.5);
        let resource = if sharing == Sharing::Mps { "sm" } else { "gpu_time" };
        assert_eq!(device.run(6), [format!("contention measured {resource} hog 1.5")]);
    }
}

#[test]
fn without_progress_it_claims_no_more_than_suspected() {
    let mut device = TestDevice { seconds: None, ..TestDevice::new(Sharing::Mps) };
    device.run(20);
    device.crowd("hog", 2.0);
    assert_eq!(device.run(30), ["contention suspected sm hog -"]);

    let mut device = TestDevice { seconds: None, ..TestDevice::new(Sharing::Mps) };
    device.crowd("hog", 2.0);
    assert_eq!(device.run(30), ["contention pressure sm - -"]);
}

#[test]
fn a_servers_pace_is_its_tail_and_its_target_is_the_baseline_if_it_never_runs_alone() {
    for (target, expected) in [(0.5, vec!["contention measured sm hog 2.0"]), (1.0, vec![])] {
        let mut device = TestDevice { load: Some(10.0), ..TestDevice::new(Sharing::Mps) };
        device.residents[0].targets.latency_seconds = Some(target);
        device.crowd("hog", 1.0);
        assert_eq!(device.run(12), expected);
    }
    let mut device = TestDevice::new(Sharing::TimeSlice);
    device.residents[0].targets.work_per_second = Some(1.0);
    device.crowd("hog", 1.5);
    assert_eq!(device.run(12), ["contention measured gpu_time hog 1.5"]);
}

#[test]
fn what_a_workload_does_to_itself_is_blamed_on_nobody_even_as_a_neighbour_comes() {
    type Change = fn(&mut TestDevice);
    let changes: [Change; 5] = [
        |device| device.residents[0].memory_bytes = Some(20.0 * GIB),
        |device| device.residents[0].process.pid += 1,
        |device| device.counters.cpu_wait = Some(0.5),
        |device| device.counters.io_wait = Some(0.5),
        |device| {
            device.counters.overheated = Some(1.0);
            device.counters.clock_mhz = Some(950.0);
        },
    ];
    for change in changes {
        let mut device = TestDevice::settled(Sharing::Mps);
        device.crowd("hog", 2.0);
        change(&mut device);
        device.blames_nobody(40);
    }
    let mut device = TestDevice { load: Some(10.0), ..TestDevice::new(Sharing::Mps) };
    device.run(20);
    device.crowd("hog", 2.0);
    device.load = Some(18.0);
    device.blames_nobody(40);
}

#[test]
fn a_harmless_neighbour_ones_own_tenant_and_another_mig_instance_are_no_aggressors() {
    let mut device = TestDevice::settled(Sharing::TimeSlice);
    device.crowd("hog", 1.05);
    assert_eq!(device.run(40), NONE);
    device.seconds = Some(2.0);
    device.blames_nobody(40);
    for (sharing, name) in [(Sharing::Mps, "victim#2"), (Sharing::Mig, "hog")] {
        let mut device = TestDevice::settled(sharing);
        device.crowd(name, 2.0);
        assert_eq!(device.run(40), NONE);
    }
}

#[test]
fn a_starved_input_and_a_cooling_fault_are_findings_of_their_own() {
    let mut device = TestDevice::settled(Sharing::Exclusive);
    device.counters.io_wait = Some(0.5);
    device.seconds = Some(2.0);
    assert_eq!(device.run(6), ["starved_input measured io - 2.0"]);

    let mut device = TestDevice { seconds: None, ..TestDevice::new(Sharing::Exclusive) };
    device.counters.overheated = Some(1.0);
    assert_eq!(device.run(6), ["cooling_fault suspected thermal - -"]);
}

#[test]
fn a_neighbour_that_fills_the_memory_is_named_while_there_is_still_room() {
    let mut device = TestDevice::new(Sharing::Mps);
    device.add_workload("hog", Sharing::Mps);
    device.counters.capacity_bytes = Some(80.0 * GIB);
    let warned_at = (10..70).find(|&gib| {
        device.residents[1].memory_bytes = Some(f64::from(gib) * GIB);
        device.counters.free_bytes = Some(f64::from(70 - gib) * GIB);
        device.run(1) == ["contention suspected memory_capacity hog -"]
    });
    // Less than a fifth is free from 55 GiB on, and the warning needs two windows.
    assert_eq!(warned_at, Some(56));
}

#[test]
fn a_victim_that_rests_loses_nothing_meanwhile() {
    let mut device = TestDevice::settled(Sharing::Mps);
    device.crowd("hog", 2.0);
    device.run(10);
    device.seconds = None;
    device.rests = true;
    assert_eq!(device.run(20), NONE);
    device.seconds = Some(2.0);
    assert_eq!(device.run(10), ["contention measured sm hog 2.0"]);
    let episodes = device.ended.iter().chain(device.victim_episodes());
    let measured = episodes.filter(|episode| episode.peak_slowdown.is_some());
    let uptimes: Vec<_> = measured.map(|episode| episode.start_ms..episode.held_ms).collect();
    assert_eq!(uptimes, [200_000..300_000, 500_000..600_000]);
}

#[test]
fn a_rise_that_may_be_the_workloads_own_names_nobody() {
    let mut device = TestDevice { seconds: None, ..TestDevice::new(Sharing::Mps) };
    device.add_workload("idle", Sharing::Mps);
    device.run(20);
    device.fill();
    assert_eq!(device.run(10), ["contention suspected sm - -"]);
}

#[test]
fn a_neighbour_that_comes_before_there_is_a_baseline_stays_suspected() {
    let mut device = TestDevice::new(Sharing::Mps);
    device.run(4);
    device.crowd("hog", 2.0);
    assert_eq!(device.run(40), ["contention suspected sm hog -"]);
}

#[test]
fn stronger_evidence_is_an_episode_with_a_start_of_its_own() {
    let mut tracker = episode::EpisodeTracker::default();
    let mut observe = |evidence, window: i64| {
        let verdict = Verdict::new(Kind::Contention, evidence, Resource::Sm, Counters::default());
        tracker.observe(Some(Verdict { onset_ms: Some(5), ..verdict }), 1, &(10 * window..10 * window + 10))
    };
    observe(Evidence::Suspected, 1);
    assert_eq!((observe(Evidence::Measured, 2).unwrap().start_ms, tracker.episode.unwrap().start_ms), (5, 6));
}
