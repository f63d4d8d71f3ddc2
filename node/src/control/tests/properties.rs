//! What holds whatever the settings are and whatever tenants do.

use gpuledger_model::finding::control::Stage;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const PRIORITIES: [&str; 3] = ["best-effort", "normal", "protected"];

/// The settings and the two tenants' entries.
#[derive(Clone, Debug)]
struct Setup {
    /// Indices into [`PRIORITIES`], the victim's first.
    priorities: [usize; 2],
    cappable: bool,
    restartable: bool,
    floor: u32,
    tenant_floor: Option<u32>,
    largest_step: u32,
    admission: bool,
}

/// A change in the world, which is followed by some windows in which nothing changes.
#[derive(Clone, Debug)]
enum Event {
    /// The slowdown with no cap, and the percentage below which there is none.
    Harm(f64, f64),
    /// This many clients of the aggressor start anew.
    Clients(usize),
    /// Whether the victim is on the slice.
    Victim(bool),
    /// The data is stale for this many windows.
    Stale(usize),
}

fn setup() -> impl Strategy<Value = Setup> {
    let priorities = prop_oneof![Just([2, 0]), [0..3_usize, 0..3_usize]];
    let all = (
        priorities,
        prop::bool::weighted(0.8),
        any::<bool>(),
        1..60_u32,
        prop::option::of(1..80_u32),
        5..=100_u32,
        any::<bool>(),
    );
    all.prop_map(|(priorities, cappable, restartable, floor, tenant_floor, largest_step, admission)| Setup {
        priorities,
        cappable,
        restartable: restartable && cappable,
        floor,
        tenant_floor,
        largest_step,
        admission,
    })
}

fn events() -> impl Strategy<Value = Vec<(Event, usize)>> {
    let event = prop_oneof![
        (1.0..6.0, -200.0..95.0).prop_map(|(worst, harmless)| Event::Harm(worst, harmless)),
        (0..4_usize).prop_map(Event::Clients),
        prop::bool::weighted(0.8).prop_map(Event::Victim),
        (1..40_usize).prop_map(Event::Stale),
    ];
    prop::collection::vec((event, 1..200_usize), 1..25)
}

fn harm(worst: f64, harmless: f64) -> impl Fn(f64) -> f64 {
    move |percent| 1.0 + (worst - 1.0) * ((percent - harmless) / (100.0 - harmless)).max(0.0)
}

impl Setup {
    fn world(&self) -> World {
        let Setup { priorities, cappable, restartable, floor, tenant_floor, largest_step, admission } = self;
        let [victim, aggressor] = priorities.map(|index| format!("priority = '{}'", PRIORITIES[index]));
        let cap_floor = tenant_floor.map(|percent| format!("cap_floor = {percent}")).unwrap_or_default();
        let aggressor = format!("{aggressor}\ncappable = {cappable}\nrestartable = {restartable}\n{cap_floor}");
        World::with_config(
            &format!("floor = {floor}\nlargest_step = {largest_step}\nadmission = {admission}"),
            &victim,
            &aggressor,
            harm(3.0, 10.0),
        )
    }

    fn may_act(&self) -> bool {
        self.cappable && self.priorities[1] < self.priorities[0]
    }
}

/// Plays the events. `check` sees the world after each window, with the cap as it was before that window.
fn play(world: &mut World, events: &[(Event, usize)], mut check: impl FnMut(&World, Option<CapSummary>)) {
    for (event, windows) in events {
        let mut stale = 0;
        match *event {
            Event::Harm(worst, harmless) => world.harm = Box::new(harm(worst, harmless)),
            Event::Clients(count) => {
                let key = CapKey { slice_id: world.input().slices[0].id.clone(), tenant: "a".into() };
                world.controller.admit(key, world.now, &world.config, world.dry_run);
                world.start_anew(count);
            }
            Event::Victim(is_there) => world.has_victim = is_there,
            Event::Stale(windows) => stale = windows,
        }
        for window in 0..*windows {
            let before = world.controller.summaries().pop();
            world.window(if window < stale { 100 * WINDOW_MS } else { 0 });
            check(world, before);
        }
    }
}

fn tightenings(world: &World) -> Vec<ActionRecord> {
    let open = world.controller.summaries().into_iter().filter_map(|summary| summary.open);
    let records = world.controller.ended.iter().cloned().chain(open);
    records.filter(|record| record.action.step == Step::Tighten).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_cap_is_below_the_floor_or_a_step_too_large_and_restarts_keep_to_their_budget(setup in setup(), events in events()) {
        let mut world = setup.world();
        let floor = setup.tenant_floor.unwrap_or(setup.floor);
        play(&mut world, &events, |world, _| assert!(world.budget() >= floor));
        for ActionRecord { action, .. } in tightenings(&world) {
            // Clients that exceed the cap which they have are brought back to it at once.
            let was_set = world.controller.ended.iter().any(|other| {
                other.action.to_percent == action.to_percent && other.action != action
            });
            prop_assert!(action.from_percent - action.to_percent <= setup.largest_step || was_set, "{action:?}");
        }
        for &at in &world.tightening_restarts {
            let in_the_hour_before = world.restarts.iter().filter(|&&earlier| (1..3_600_000).contains(&(at - earlier)));
            prop_assert!(in_the_hour_before.count() < 2);
        }
        // No budget holds the other restarts back, yet they do not loop.
        prop_assert!(world.restarts.windows(5).all(|times| times[4] - times[0] >= 3_600_000));
        prop_assert!(setup.restartable || world.restarts.is_empty());
    }

    #[test]
    fn only_a_tenant_that_opted_in_and_has_the_lower_priority_is_ever_capped(setup in setup(), events in events()) {
        let mut world = setup.world();
        world.run(8);
        prop_assert_eq!(world.controller.has_caps(), setup.may_act());
        play(&mut world, &events, |world, _| {
            assert!(world.controller.desired_limits().all(|limits| setup.may_act() && limits.key.tenant == "a"));
        });
    }

    #[test]
    fn a_cap_that_no_client_has_yet_is_never_followed_by_a_tighter_one(setup in setup(), events in events()) {
        play(&mut setup.world(), &events, |world, before| {
            if let Some(ActionRecord { action, .. }) = before.and_then(|summary| summary.open)
                && action.stage <= Stage::Pending
                && action.step == Step::Tighten
            {
                assert!(world.budget() >= action.to_percent);
            }
        });
        let mut world = Setup { restartable: false, admission: false, ..setup }.world();
        let first = world.run(8).budget();
        play(&mut world, &[(Event::Victim(true), 6 * HOUR)], |world, _| assert!(world.budget() >= first));
    }

    #[test]
    fn nothing_is_tightened_or_restarted_for_a_tightening_without_a_finding(setup in setup(), events in events()) {
        play(&mut Setup { admission: false, ..setup }.world(), &events, |world, before| {
            let has_tightened = world.budget() < before.map_or(UNCAPPED, |summary| summary.percent);
            let has_restarted = world.tightening_restarts.last() == Some(&world.now);
            assert!(world.harmed_since.is_some() || !(has_tightened || has_restarted));
        });
    }

    #[test]
    fn a_dry_run_offers_and_restarts_nothing(setup in setup(), events in events()) {
        let mut world = World { dry_run: true, ..setup.world() };
        prop_assert_eq!(tightenings(world.run(8)).len(), usize::from(setup.may_act()));
        play(&mut world, &events, |world, _| {
            assert!(world.controller.desired_limits().all(|limits| limits.dry_run) && world.restarts.is_empty());
        });
        prop_assert!(world.controller.ended.iter().all(|record| record.action.outcome == Some(Outcome::DryRun)));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    /// The tenant also restarts by itself, so that every relaxation reaches it.
    #[test]
    fn in_a_world_that_does_not_change_the_cap_settles(setup in setup(), worst in 1.3..6.0, harmless in -200.0..95.0, every in 30..HOUR) {
        let mut world = Setup { priorities: [2, 0], cappable: true, admission: false, ..setup }.world();
        let mut events = vec![(Event::Harm(worst, harmless), 1)];
        events.extend(vec![(Event::Clients(1), every); 48 * HOUR / every]);
        let second_day = world.now + 86_400_000;
        let mut loosened = false;
        // This counts how often, on the second day, the cap falls after it has risen.
        let mut turns = 0;
        play(&mut world, &events, |world, before| {
            let before = before.map_or(UNCAPPED, |summary| summary.percent);
            turns += u32::from(world.budget() < before && loosened && world.now > second_day);
            loosened = if world.budget() == before { loosened } else { world.budget() > before };
        });
        // Each failure doubles the wait before the next try, up to 10 hours and 40 minutes.
        prop_assert!(turns <= 3, "{turns} turns: {:?}", world.actions());
        prop_assert!(tightenings(&world).windows(2).all(|pair| pair[1].start - pair[0].start >= 600_000));
    }
}
