//! No cap is tightened without a standing finding, and no restart budget keeps a limit in place.

use super::*;

/// This is over the target, but too little for a finding.
const SLIGHT: f64 = 1.18;

fn with_restart_budget(restarts: u32, harm: impl Fn(f64) -> f64 + 'static) -> World {
    let control = format!("largest_step = 50\nrestarts_per_aggressor = {restarts}");
    World::with_config(&control, "", "priority = 'best-effort'\nrestartable = true", harm)
}

#[test]
fn a_slowdown_that_a_step_leaves_is_not_acted_on_once_its_finding_has_ended() {
    let mut world = World::new(|percent| if percent > 50.0 { 2.0 } else { SLIGHT });
    assert_eq!(world.run(HOUR).actions(), ["tighten 50 helped"]);
    assert_eq!((world.budget(), world.restarts.len()), (50, 1));
}

#[test]
fn a_tightening_whose_finding_ends_before_its_restart_restarts_nothing_and_is_withdrawn() {
    let mut world = World::new(|_| 2.0);
    assert_eq!(world.run(7).budget(), 50);
    world.harm = Box::new(|_| SLIGHT);
    assert_eq!(world.run(6).actions(), ["tighten 50 withdrawn"]);
    assert!(world.restarts.is_empty() && !world.controller.has_caps());
}

#[test]
fn a_finding_about_another_victim_restarts_nothing() {
    let mut world = World::new(|_| 2.0);
    assert_eq!(world.run(7).budget(), 50);
    world.tweak = |slice| slice.slowdowns[0].victim = owner("a");
    assert!(world.run(HOUR).restarts.is_empty());
}

#[test]
fn a_cap_waits_for_a_tenant_that_is_down_between_two_starts() {
    let mut world = World::with_config("largest_step = 50", "", "priority = 'best-effort'", |_| 2.0);
    world.run(7).clients.clear();
    world.run(30).start_anew(1);
    assert_eq!(world.clients[0].percent(), 50.0);
}

#[test]
fn a_relaxed_cap_is_undone_only_for_a_finding_and_then_whatever_the_budget() {
    for (slowdown, last_action, percent) in [(SLIGHT, "relax 60 in_force", 60.0), (2.0, "undo 50 in_force", 50.0)] {
        let harm = move |percent| match percent {
            ..=50.0 => 1.0,
            ..=60.0 => slowdown,
            _ => 2.0,
        };
        let mut world = with_restart_budget(1, harm);
        assert_eq!(world.run(120).budget(), 60);
        world.start_anew(1);
        assert_eq!(world.run(30).actions().last().unwrap(), last_action);
        assert_eq!(world.clients[0].percent(), percent);
    }
}

#[test]
fn an_undo_restarts_at_once_although_the_budget_is_spent() {
    let mut world = with_restart_budget(1, |_| 2.0);
    assert_eq!(world.run(32).actions(), ["tighten 50 did_not_help", "undo 100 in_force"]);
    assert_eq!((world.clients[0].percent(), world.restarts.len()), (100.0, 2));
}

#[test]
fn a_release_restarts_at_once_although_the_budget_is_spent() {
    let mut world = with_restart_budget(1, |percent| if percent > 50.0 { 2.0 } else { 1.0 });
    world.run(9).has_victim = false;
    world.run(130);
    assert_eq!((world.clients[0].percent(), world.restarts.len()), (100.0, 2));
}

#[test]
fn a_cap_that_only_ever_reaches_new_clients_is_undone_less_and_less_often() {
    let mut world = with_restart_budget(0, |_| 2.0);
    for _ in 0..24 * HOUR {
        // Whenever there is a new cap, a second client starts under it.
        if world.run(1).open_step() == Some(Step::Tighten) && world.clients.len() == 1 {
            world.clients.push(client(world.now.0 as u32, 25.0));
        } else if !world.controller.has_caps() {
            world.clients.truncate(1);
        }
    }
    let gaps: Vec<i64> = world.restarts.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!((3..8).contains(&gaps.len()) && gaps.is_sorted() && gaps[0] < gaps[1], "{gaps:?}");
}
