//! What the controller does in particular cases.

use super::*;

const NONE: [&str; 0] = [];

/// Returns a slowdown that falls in a straight line, from 2× with no cap to `least` at the floor.
fn sloping(least: f64) -> impl Fn(f64) -> f64 {
    move |percent| least + (2.0 - least) * (percent - 20.0) / 80.0
}

#[test]
fn it_tightens_in_verified_steps_and_relaxes_only_as_clients_start_by_themselves() {
    let mut world = World::new(sloping(1.05));
    assert_eq!(world.run(6).budget(), 100);
    assert_eq!(world.run(1).budget(), 50);
    assert_eq!(world.run(100).actions(), ["tighten 50 helped", "tighten 20 mended"]);
    // The memory limit is 80 GiB, less the victim's 10 GiB and a tenth of that.
    assert_eq!(
        world.controller.desired_limits().next().map(|limits| (limits.share(0), limits.memory_mib)),
        Some((20, Some(69 * 1_024)))
    );
    assert_eq!(world.run(3 * HOUR).budget(), 30);
    assert_eq!(world.restarts.len(), 2);

    world.harm = Box::new(|_| 1.0);
    for _ in 0..10 {
        world.start_anew(1);
        world.run(HOUR);
    }
    let steps: Vec<_> = world.controller.ended.iter().map(|record| record.action.to_percent).collect();
    assert_eq!(steps, [30, 40, 50, 60, 70, 80, 90, 100]);
    assert!(world.restarts.len() == 2 && !world.controller.has_caps() && world.clients[0].percent() == 100.0);
}

#[test]
fn a_cap_that_does_not_help_is_undone_and_its_finding_advises_a_profile() {
    let mut world = World::new(|_| 2.0);
    assert_eq!(world.run(60).actions(), ["tighten 50 did_not_help", "undo 100 in_force"]);
    let advice = world.notes[0].advice.clone().unwrap();
    assert!(advice.contains("did not help") && advice.contains("Give user v a MIG instance of 3g.40gb"), "{advice}");
}

#[test]
fn a_cap_ends_as_moved_away_if_the_tenant_leaves_and_times_out_if_it_never_restarts() {
    for (leaves, outcome) in [(true, "tighten 50 moved_away"), (false, "tighten 50 lapsed")] {
        let mut world = World::with_config("largest_step = 50", "", "priority = 'best-effort'", sloping(1.0));
        world.run(7).clients.truncate(usize::from(!leaves));
        assert_eq!(world.run(89).actions(), NONE);
        assert_eq!(world.run(1).actions(), [outcome]);
        assert!(world.budget() == 100 && world.restarts.is_empty());
    }
}

#[test]
fn a_cap_is_lifted_once_its_victim_has_left() {
    let mut world = World::new(|percent| if percent > 50.0 { 2.0 } else { 1.0 });
    assert_eq!(world.run(40).actions(), ["tighten 50 mended"]);
    world.has_victim = false;
    assert_eq!(world.run(HOUR).actions().last().unwrap(), "release 100 in_force");
    assert_eq!(world.clients[0].percent(), 100.0);
}

#[test]
fn a_tenant_that_adds_clients_gains_nothing_by_it() {
    let mut world = World::new(|percent| if percent > 50.0 { 2.0 } else { 1.0 });
    world.run(40).start_anew(3);
    assert_eq!(world.clients.iter().map(Client::percent).collect::<Vec<_>>(), [50.0, 25.0, 16.0]);
    world.run(70);
    assert_eq!(world.clients.iter().map(Client::percent).collect::<Vec<_>>(), [16.0; 3]);
}

#[test]
fn a_slowdown_that_fails_a_check_sets_no_cap_and_its_note_says_why() {
    let cases: [(Tweak, &str); 7] = [
        (|slice| slice.slowdowns[0].before = Some(slice.slowdowns[0].now), "do not support"),
        (|slice| slice.slowdowns[0].now.sm = Some(0.45), "do not support"),
        (|slice| slice.members[1].is_inactive = true, "do not support"),
        (|slice| slice.slowdowns[0].resource = Resource::MemoryBandwidth, "no MPS limit divides"),
        (|slice| slice.slowdowns[0].aggressor = None, "no one tenant"),
        (|slice| slice.members[1].clients.clear(), "not MPS clients"),
        (|slice| slice.mps_fault = Some("a fault".into()), "a fault"),
    ];
    for (tweak, words) in cases {
        let mut world = World { tweak, ..World::new(sloping(1.0)) };
        assert!(!world.run(HOUR).controller.has_caps() && world.actions().is_empty(), "{words}");
        assert!(world.notes[0].text.contains(words), "{words}: {:?}", world.notes);
    }
}

#[test]
fn stale_data_moves_nothing_and_renews_nothing() {
    let mut world = World::new(sloping(1.0));
    for _ in 0..HOUR {
        world.window(4 * WINDOW_MS);
    }
    assert_eq!(world.budget(), 100);
    world.run(1);
    for _ in 0..30 {
        world.window(4 * WINDOW_MS);
    }
    assert!(world.budget() == 50 && world.restarts.is_empty());
    world.window(4 * WINDOW_MS);
    assert_eq!(world.actions(), ["tighten 50 expired", "release 100 expired"]);
}

#[test]
fn the_victims_budget_holds_beside_the_aggressors_and_outlasts_a_restart() {
    let mut world = World::with_config(
        "largest_step = 50\nrestarts_per_victim = 1",
        "",
        "priority = 'best-effort'\nrestartable = true",
        sloping(1.0),
    );
    world.run(30);
    let history = serde_json::from_value(serde_json::json!(world.controller.history)).unwrap();
    world.controller = Controller::new(history, 0);
    assert_eq!(world.run(60).budget(), 20);
    let remark = world.controller.summaries()[0].open.clone().unwrap().action.remark;
    assert_eq!((world.restarts.len(), remark.as_deref()), (1, Some("the victim's restart budget is spent")));
}

#[test]
fn a_client_with_a_fraction_of_a_percent_can_be_capped_and_loosened() {
    let mut world = World { clients: vec![client(1, 0.4)], ..World::new(|_| 1.0) };
    let key = CapKey { slice_id: world.run(1).input().slices[0].id.clone(), tenant: "a".into() };
    for percent in [30, 40] {
        let request = ManualCap { percent, memory_mib: None, lasts_ms: 60_000, restart: false, reason: "x".into() };
        world.controller.set_manual_cap(key.clone(), &request, world.now, &world.config).unwrap();
    }
    assert_eq!(world.run(2).actions(), ["manual 30 withdrawn", "manual 40 in_force"]);
}
