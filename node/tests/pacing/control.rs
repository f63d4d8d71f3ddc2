//! What the controller does with a slowdown whose aggressor has the shim.

use gpuledger_model::ids::GpuUuid;
use gpuledger_node::bench::START;
use gpuledger_node::control::{CapKey, ManualCap, PaceKind, SliceId};

use crate::job::{Arrivals, Job};
use crate::world::{ENFORCE, World};

/// A toy trainer's throughput alone.
const ALONE: f64 = 130.0 / 138.0;

fn paced_world() -> World {
    let mut world = World::crowded(ENFORCE, Job::trainer("victim"));
    world.run(80);
    assert!(world.percent("noisy") < 50, "{:?}", world.actions);
    world
}

#[test]
fn the_lightest_pace_that_mends_the_victim_is_found_with_or_without_history() {
    for seconds_alone in [0, 60] {
        let mut world = World::new(ENFORCE, vec![Job::trainer("victim")]);
        world.run(seconds_alone);
        world.jobs.push(Job::trainer("noisy"));
        world.run(100);
        assert!(ALONE / world.run(30)[0].throughput < 1.17, "{:?}", world.actions);

        world.run(200);
        let slowdown = ALONE / world.run(200)[0].throughput;
        assert!((1.125..1.15).contains(&slowdown), "{slowdown}: {:?}", world.actions);
        assert_eq!(world.verdict(), "none");
        assert!(world.actions.len() <= 4 && world.actions.last().unwrap().ends_with("mended"), "{:?}", world.actions);
    }
}

#[test]
fn the_neighbour_has_all_the_time_while_the_victim_rests_and_is_released_when_it_leaves() {
    let mut world = paced_world();
    world.jobs[0].arrivals = Arrivals::Never;
    world.run(1);
    assert_eq!(world.run(60)[1].held, 0.0);

    world.jobs[0].arrivals = Arrivals::AfterGap(8);
    assert!(world.run(5)[1].held > 0.5);

    world.jobs.remove(0);
    world.run(20);
    assert_eq!(world.actions.last().unwrap(), "release 100 moved_away");
    assert_eq!(world.controller.pace_orders(), []);
}

#[test]
fn a_neighbour_that_has_become_harmless_is_released() {
    let mut world = paced_world();
    world.jobs[1].is_harmful = false;
    world.run(150);
    assert_eq!(world.percent("noisy"), 100, "{:?}", world.actions);
}

#[test]
fn a_neighbour_that_has_become_worse_is_tightened_down_to_its_floor_and_no_further() {
    let mut world = paced_world();
    world.run(200);
    world.jobs[0].slowed_by = 8.0;
    world.run(200);
    assert_eq!(world.percent("noisy"), 20, "{:?}", world.actions);
    assert!((world.run(60)[1].held - 0.8).abs() < 0.02);
    assert!(world.finding().unwrap().details["control"].as_str().unwrap().contains("at its floor"));
}

#[test]
fn a_victim_that_only_pretends_to_be_slowed_does_not_keep_its_neighbour_paced() {
    let mut world = World::crowded(&format!("{ENFORCE}\nprobes = false"), Job::trainer("victim"));
    world.jobs[1].is_harmful = false;
    world.jobs[0].kernel_length = 1.6;
    world.run(300);
    assert!(world.actions[0].starts_with("tighten"), "{:?}", world.actions);
    assert_eq!((world.percent("noisy"), world.verdict().as_str()), (100, "none"), "{:?}", world.actions);
}

#[test]
fn a_server_gets_a_gate_and_its_neighbour_the_time_between_requests() {
    for settings in ["", "latency_target = '50ms'"] {
        let mut world = World::with_victim_settings(ENFORCE, settings, vec![Job::server("victim")]);
        world.run(60);
        world.jobs.push(Job::trainer("noisy"));
        world.run(160);
        let outcomes = world.run(60);
        assert!((outcomes[1].held - outcomes[0].throughput).abs() < 0.03, "{outcomes:?}");
        assert_eq!(world.actions, ["tighten 20 mended"]);
        assert_eq!(world.verdict(), "none");
    }
}

#[test]
fn a_neighbour_of_the_same_priority_is_named_but_not_paced() {
    let mut world = World::new(ENFORCE, vec![Job::trainer("other"), Job::trainer("noisy")]);
    assert!(world.run(200).iter().all(|outcome| outcome.held < 0.02));
    assert_eq!(world.actions, [""; 0]);
}

#[test]
fn no_order_is_given_on_stale_data_or_after_a_withdrawal() {
    let mut world = paced_world();
    let now = START + world.now_ms;
    world.controller.step(None, now + 15_000, &world.config, false);
    assert_eq!(world.controller.pace_orders().len(), 1);
    world.controller.step(None, now + 45_000, &world.config, false);
    assert_eq!(world.controller.pace_orders(), []);

    let mut world = paced_world();
    assert_eq!(world.controller.withdraw_enforced("it was paused", now), 1);
    assert_eq!(world.controller.pace_orders(), []);
}

#[test]
fn an_operators_cap_applies_before_the_first_window_and_to_a_later_process_until_it_expires() {
    let mut world = World::new(ENFORCE, vec![Job::trainer("stranger")]);
    world.run(2);
    let key = CapKey { slice_id: SliceId { gpu: GpuUuid::new("GPU-1"), slice: "".into() }, tenant: "stranger".into() };
    let cap = ManualCap { percent: 30, memory_mib: None, lasts_ms: 60_000, restart: false, reason: "a test".into() };
    world.controller.set_manual_cap(key, &cap, START + world.now_ms, &world.config).unwrap();
    assert!((world.run(10)[0].throughput - 0.3).abs() < 0.02);
    assert_eq!(world.controller.desired_limits().count(), 0);

    world.jobs[0] = Job::trainer("stranger");
    world.jobs[0].pid += 1;
    world.run(1);
    assert!((world.run(10)[0].throughput - 0.3).abs() < 0.02);

    world.run(50);
    assert_eq!(world.actions, ["manual 30 in_force", "release 100 expired"]);
}

#[test]
fn a_tenant_that_has_become_harmless_is_released_although_another_now_slows_the_victim() {
    let mut world = World::crowded(&format!("{ENFORCE}\nlapse_after = '2m'"), Job::trainer("victim"));
    world.run(100);
    assert!(world.percent("noisy") < 50);
    world.jobs[1].is_harmful = false;
    world.jobs.push(Job::trainer("stranger"));
    world.run(240);
    assert_eq!(world.percent("noisy"), 100, "{:?}", world.actions);
}

#[test]
fn with_short_windows_each_step_waits_for_a_new_measurement() {
    let settings = format!("[meter]\ninterval = '100ms'\n[detect]\nwindow = '200ms'\n{ENFORCE}");
    let mut victim = Job::trainer("victim");
    victim.burst_ms = 20.0;
    victim.arrivals = Arrivals::AfterGap(0);
    let mut world = World::new(&settings, vec![victim]);
    world.run(8);
    world.jobs.push(Job::trainer("noisy"));
    world.run(60);
    // A third of the time leaves this victim at the target.
    assert!((25..45).contains(&world.percent("noisy")), "{:?}", world.actions);
}

#[test]
fn a_trainer_that_starts_in_the_middle_of_a_window_is_not_taken_for_a_server() {
    let mut victim = Job::trainer("victim");
    victim.arrivals = Arrivals::Never;
    victim.waits = false;
    let mut world = World::new(ENFORCE, vec![victim]);
    world.run(14);
    world.jobs[0].arrivals = Arrivals::AfterGap(8);
    world.jobs[0].waits = true;
    world.run(60);
    world.jobs[0].waits = false;
    world.jobs.push(Job::trainer("noisy"));
    world.run(100);
    assert!((21..50).contains(&world.percent("noisy")), "{:?}", world.actions);
}

#[test]
fn a_server_with_few_requests_in_a_window_gets_a_gate_too() {
    let mut world = World::new(&format!("[detect]\nwindow = '1s'\n{ENFORCE}"), vec![Job::server("victim")]);
    world.run(7);
    world.jobs.push(Job::trainer("noisy"));
    world.run(40);
    assert_eq!(world.jobs[1].order.as_ref().unwrap().limit.as_ref().unwrap().kind, PaceKind::Gate);
}
