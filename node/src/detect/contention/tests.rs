use std::sync::Arc;

use gpuledger_model::finding::contention::{Evidence, Seat};
use gpuledger_model::tenant::{Tenant, TenantSource};
use gpuledger_model::usage::record::{Sharing, Slice};
use gpuledger_model::workload::WorkloadKind;

use super::pace::Gauge;
use super::*;

const GIB: f64 = (1_u64 << 30) as f64;
const NONE: [&str; 0] = [];

/// A device whose first workload, `victim`, takes a second for a step when it is alone.
struct Scene {
    detector: Detector,
    residents: Vec<Resident>,
    counters: Counters,
    /// What the victim reports, with 2% of noise.
    seconds: Option<f64>,
    /// It serves this many requests a second, and `seconds` is their tail latency.
    load: Option<f64>,
    /// Without `seconds`, it says that it is idle.
    rests: bool,
    windows: i64,
    ended: Vec<Episode>,
}

impl Scene {
    fn new(sharing: Sharing) -> Scene {
        let [busy, sm, dram, pcie, nvlink, power, clock_mhz] = [0.6, 0.4, 0.2, 0.1, 0.1, 0.6, 1_900.0].map(Some);
        let counters = Counters { busy, sm, dram, pcie, nvlink, power, clock_mhz, ..Counters::default() };
        let (detector, residents, ended) = Default::default();
        let mut scene =
            Scene { detector, residents, counters, seconds: Some(1.0), load: None, rests: false, windows: 0, ended };
        scene.seat("victim", sharing);
        scene
    }

    /// The victim has run alone for long enough to have a baseline.
    fn settled(sharing: Sharing) -> Scene {
        let mut scene = Scene::new(sharing);
        assert_eq!(scene.run(20), NONE);
        scene
    }

    fn seat(&mut self, name: &str, sharing: Sharing) {
        let tenant = Some(Tenant { name: name.split('#').next().unwrap().into(), source: TenantSource::User });
        let gpu_instance = (sharing == Sharing::Mig).then_some(self.residents.len() as u32);
        let slice = Slice { id: format!("{gpu_instance:?}").into(), ..Slice::whole() };
        self.residents.push(Resident {
            owner: Arc::new(Owner { workload: Workload::new(WorkloadKind::User, name), tenant }),
            seat: Seat { model: "H100".into(), slice, sharing },
            gpu_instance,
            process: ProcessId::UNSEEN,
            held: 0.5,
            memory_bytes: Some(10.0 * GIB),
            activity: (sharing != Sharing::Mps).then_some(0.6),
            cpu: None,
            counters: Counters::default(),
            pace: None,
            targets: Default::default(),
        });
    }

    /// A neighbour comes, the device fills, and the victim takes `seconds`.
    fn crowd(&mut self, name: &str, seconds: f64) {
        self.seat(name, self.residents[0].seat.sharing);
        (self.counters.busy, self.counters.sm) = (Some(1.0), Some(0.9));
        self.seconds = self.seconds.map(|_| seconds);
    }

    /// What stands of the victim afterwards, as "kind evidence resource aggressor slowdown".
    fn run(&mut self, windows: i64) -> Vec<String> {
        for window in self.windows..self.windows + windows {
            let during = window * 10_000..(window + 1) * 10_000;
            let noisy = self.seconds.map(|seconds| seconds * [1.0, 1.02, 0.98][window as usize % 3]);
            let resting = crate::detect::contention::pace::Pace { working: Some(false), ..Default::default() };
            self.residents[0].pace = noisy
                .map(|seconds| crate::detect::contention::pace::Pace {
                    gauge: if self.load.is_some() { Gauge::TailLatency } else { Gauge::TimePerWork },
                    seconds: Some((seconds, during.clone())),
                    load: self.load,
                    typical: None,
                    demand: true,
                    rate: self.load.unwrap_or(1.0 / seconds),
                    working: Some(true),
                    stalled_ms: 0,
                })
                .or(self.rests.then_some(resting));
            let residents =
                self.residents.iter().map(|own| Resident { counters: self.counters, ..own.clone() }).collect();
            self.ended.extend(self.detector.observe(Window { during, residents }).into_iter().map(|own| own.1));
            self.detector.weigh_losses(|resident| resident.held);
        }
        self.windows += windows;
        let own = self.detector.episodes().filter(|own| own.0.is(&self.residents[0]));
        own.map(|(_, Episode { verdict, .. })| {
            let Verdict { kind, evidence, resource, aggressor, slowdown, .. } = verdict;
            let aggressor = aggressor.as_ref().map_or("-", |own| &own.workload.id);
            let slowdown = slowdown.map_or("-".into(), |own| format!("{own:.1}"));
            format!("{} {evidence} {resource} {aggressor} {slowdown}", kind.name())
        })
        .collect()
    }

    #[track_caller]
    fn blames_nobody(&mut self, windows: i64) {
        for _ in 0..windows {
            let all = self.run(1);
            assert!(!all.iter().any(|own| own.starts_with("contention measured") || own.contains("hog")), "{all:?}");
        }
    }
}

#[test]
fn each_resource_is_named_within_a_minute() {
    type Change = fn(&mut Counters);
    let cases: [(Sharing, Change, &str); 8] = [
        (Sharing::Mps, |_| {}, "sm"),
        (Sharing::TimeSlice, |_| {}, "gpu_time"),
        (Sharing::Mps, |own| own.dram = Some(0.9), "memory_bandwidth"),
        (Sharing::Mps, |own| own.sm = Some(0.45), "unknown"),
        (Sharing::Mig, |own| own.pcie = Some(0.95), "pcie"),
        (Sharing::Mig, |own| own.nvlink = Some(0.95), "nvlink"),
        (
            Sharing::Mig,
            |own| (own.power_capped, own.power, own.clock_mhz) = (Some(1.0), Some(1.0), Some(1_250.0)),
            "power",
        ),
        (
            Sharing::Mig,
            |own| (own.overheated, own.power, own.clock_mhz) = (Some(1.0), Some(0.97), Some(1_250.0)),
            "thermal",
        ),
    ];
    for (sharing, change, resource) in cases {
        let mut scene = Scene::settled(sharing);
        scene.crowd("hog", 1.5);
        change(&mut scene.counters);
        assert_eq!(scene.run(6), [format!("contention measured {resource} hog 1.5")]);
    }
}

#[test]
fn an_episode_outlasts_a_lull_and_is_confirmed_when_the_aggressor_leaves() {
    let mut scene = Scene::settled(Sharing::Mps);
    scene.crowd("hog", 2.0);
    scene.run(15);
    scene.seconds = Some(1.0);
    scene.run(2);
    scene.seconds = Some(2.0);
    assert_eq!(scene.run(13), ["contention measured sm hog 2.0"]);
    scene.residents.pop();
    (scene.seconds, scene.counters) = (Some(1.0), Scene::new(Sharing::Mps).counters);
    assert_eq!(scene.run(5), ["contention confirmed sm hog 2.0"]);
    assert_eq!(scene.run(1), NONE);
    let [episode] = &scene.ended[..] else { panic!("{:?}", scene.ended) };
    assert_eq!((episode.verdict.evidence, episode.start_ms, episode.held_ms), (Evidence::Confirmed, 200_000, 500_000));
    // Half of its time, on half a GPU, for 300 s.
    assert!((episode.lost_gpu_ms / 75_000.0 - 1.0).abs() < 0.02, "{}", episode.lost_gpu_ms);
}

#[test]
fn of_several_neighbours_the_one_whose_move_did_the_harm_is_named_and_of_two_that_moved_together_neither() {
    let mut scene = Scene::settled(Sharing::Mps);
    scene.crowd("quiet", 1.0);
    assert_eq!(scene.run(25), NONE);
    scene.crowd("hog", 1.5);
    assert_eq!(scene.run(6), ["contention measured sm hog 1.5"]);

    let mut scene = Scene::settled(Sharing::Mps);
    ["a", "b"].into_iter().for_each(|name| scene.crowd(name, 1.5));
    assert_eq!(scene.run(6), ["contention measured sm - 1.5"]);
}

#[test]
fn a_neighbour_that_was_there_all_along_is_named_when_it_wakes() {
    for sharing in [Sharing::Mps, Sharing::TimeSlice] {
        let mut scene = Scene::new(sharing);
        scene.seat("hog", sharing);
        scene.residents[1].activity.iter_mut().for_each(|own| *own = 0.0);
        assert_eq!(scene.run(20), NONE);
        scene.residents[1].activity.iter_mut().for_each(|own| *own = 0.6);
        (scene.counters.busy, scene.counters.sm, scene.seconds) = (Some(1.0), Some(0.9), Some(1.5));
        let resource = if sharing == Sharing::Mps { "sm" } else { "gpu_time" };
        assert_eq!(scene.run(6), [format!("contention measured {resource} hog 1.5")]);
    }
}

#[test]
fn without_progress_it_claims_no_more_than_suspected() {
    let mut scene = Scene { seconds: None, ..Scene::new(Sharing::Mps) };
    scene.run(20);
    scene.crowd("hog", 2.0);
    assert_eq!(scene.run(30), ["contention suspected sm hog -"]);

    let mut scene = Scene { seconds: None, ..Scene::new(Sharing::Mps) };
    scene.crowd("hog", 2.0);
    assert_eq!(scene.run(30), ["contention pressure sm - -"]);
}

#[test]
fn a_servers_harm_is_its_tail_and_its_target_is_the_baseline_if_it_never_runs_alone() {
    for (target, expected) in [(0.5, vec!["contention measured sm hog 2.0"]), (1.0, vec![])] {
        let mut scene = Scene { load: Some(10.0), ..Scene::new(Sharing::Mps) };
        scene.residents[0].targets.latency_seconds = Some(target);
        scene.crowd("hog", 1.0);
        assert_eq!(scene.run(12), expected);
    }
    let mut scene = Scene::new(Sharing::TimeSlice);
    scene.residents[0].targets.work_per_second = Some(1.0);
    scene.crowd("hog", 1.5);
    assert_eq!(scene.run(12), ["contention measured gpu_time hog 1.5"]);
}

#[test]
fn what_a_workload_does_to_itself_is_blamed_on_nobody_even_as_a_neighbour_comes() {
    type Change = fn(&mut Scene);
    let changes: [Change; 5] = [
        |scene| scene.residents[0].memory_bytes = Some(20.0 * GIB),
        |scene| scene.residents[0].process.pid += 1,
        |scene| scene.counters.cpu_wait = Some(0.5),
        |scene| scene.counters.io_wait = Some(0.5),
        |scene| (scene.counters.overheated, scene.counters.clock_mhz) = (Some(1.0), Some(950.0)),
    ];
    for change in changes {
        let mut scene = Scene::settled(Sharing::Mps);
        scene.crowd("hog", 2.0);
        change(&mut scene);
        scene.blames_nobody(40);
    }
    let mut scene = Scene { load: Some(10.0), ..Scene::new(Sharing::Mps) };
    scene.run(20);
    scene.crowd("hog", 2.0);
    scene.load = Some(18.0);
    scene.blames_nobody(40);
}

#[test]
fn a_harmless_neighbour_ones_own_tenant_and_another_mig_instance_are_no_aggressors() {
    let mut scene = Scene::settled(Sharing::TimeSlice);
    scene.crowd("hog", 1.05);
    assert_eq!(scene.run(40), NONE);
    scene.seconds = Some(2.0);
    scene.blames_nobody(40);
    for (sharing, name) in [(Sharing::Mps, "victim#2"), (Sharing::Mig, "hog")] {
        let mut scene = Scene::settled(sharing);
        scene.crowd(name, 2.0);
        assert_eq!(scene.run(40), NONE);
    }
}

#[test]
fn a_starved_input_and_a_cooling_fault_are_findings_of_their_own() {
    let mut scene = Scene::settled(Sharing::Exclusive);
    (scene.counters.io_wait, scene.seconds) = (Some(0.5), Some(2.0));
    assert_eq!(scene.run(6), ["starved_input measured io - 2.0"]);

    let mut scene = Scene { seconds: None, ..Scene::new(Sharing::Exclusive) };
    scene.counters.overheated = Some(1.0);
    assert_eq!(scene.run(6), ["cooling_fault suspected thermal - -"]);
}

#[test]
fn a_neighbour_that_fills_the_memory_is_named_while_there_is_still_room() {
    let mut scene = Scene::new(Sharing::Mps);
    scene.seat("hog", Sharing::Mps);
    scene.counters.capacity_bytes = Some(80.0 * GIB);
    let warned_at = (10..70).find(|&gib| {
        (scene.residents[1].memory_bytes, scene.counters.free_bytes) =
            (Some(f64::from(gib) * GIB), Some(f64::from(70 - gib) * GIB));
        scene.run(1) == ["contention suspected memory_capacity hog -"]
    });
    // Under a fifth is free from 55 GiB on, and it takes two windows.
    assert_eq!(warned_at, Some(56));
}

#[test]
fn a_victim_that_rests_loses_nothing_meanwhile() {
    let mut scene = Scene::settled(Sharing::Mps);
    scene.crowd("hog", 2.0);
    scene.run(10);
    (scene.seconds, scene.rests) = (None, true);
    assert_eq!(scene.run(20), NONE);
    scene.seconds = Some(2.0);
    assert_eq!(scene.run(10), ["contention measured sm hog 2.0"]);
    let episodes = scene
        .ended
        .iter()
        .chain(scene.detector.episodes().filter(|own| own.0.is(&scene.residents[0])).map(|own| own.1));
    let measured = episodes.filter(|own| own.peak_slowdown.is_some()).map(|own| own.start_ms..own.held_ms);
    assert_eq!(Vec::from_iter(measured), [200_000..300_000, 500_000..600_000]);
}

#[test]
fn a_rise_that_may_be_the_workloads_own_names_nobody() {
    let mut scene = Scene { seconds: None, ..Scene::new(Sharing::Mps) };
    scene.seat("idle", Sharing::Mps);
    scene.run(20);
    (scene.counters.busy, scene.counters.sm) = (Some(1.0), Some(0.9));
    assert_eq!(scene.run(10), ["contention suspected sm - -"]);
}

#[test]
fn a_neighbour_that_comes_before_there_is_a_baseline_stays_suspected() {
    let mut scene = Scene::new(Sharing::Mps);
    scene.run(4);
    scene.crowd("hog", 2.0);
    assert_eq!(scene.run(40), ["contention suspected sm hog -"]);
}

#[test]
fn stronger_evidence_is_an_episode_with_a_start_of_its_own() {
    let mut track = episode::Track::default();
    let mut note = |evidence, window: i64| {
        let verdict = Verdict::new(
            Kind::Contention,
            evidence,
            gpuledger_model::finding::contention::Resource::Sm,
            Counters::default(),
        );
        track.note(Some(Verdict { onset_ms: Some(5), ..verdict }), 1, &(10 * window..10 * window + 10))
    };
    note(Evidence::Suspected, 1);
    assert_eq!((note(Evidence::Measured, 2).unwrap().start_ms, track.episode.unwrap().start_ms), (5, 6));
}
