//! The scorer's own rules, on scenarios whose answers can be worked out by hand.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuledger_simulator::kernels::scenario::Job;
use gpuledger_simulator::kernels::{Limit, LimitKind, Scenario, Sequence};

use crate::episode::episodes;
use crate::fixed_pace::FixedPaces;
use crate::judge::Judgement;
use crate::play::{Alarm, Run};
use crate::truth::Truth;

const WINDOWS: usize = 100;

/// From second 200 on, a neighbour slows the victim by `slowdown` and is slowed twofold. A third tenant is harmless.
fn scenario(slowdown: f64) -> Scenario {
    let sequence = Arc::new(Sequence::made_up(500, 0.25));
    let job = |tenant, start| Job::new(tenant, start..1_000.0, sequence.clone());
    let jobs = vec![job(0, 0.0), job(1, 200.0), job(2, 500.0)];
    let slowdowns = vec![vec![1.0, slowdown, 1.0], vec![2.0, 1.0, 1.0], vec![1.0; 3]];
    Scenario { seed: 0, seconds: 1_000.0, is_time_sliced: false, has_gpm: false, jobs, slowdowns }
}

fn free(scenario: &Scenario) -> Truth {
    Truth::under_limit(scenario, 0..WINDOWS, None)
}

/// Returns the truth of a run in which the neighbours have this share in some windows, and no limit in the others.
fn paced(scenario: &Scenario, share: f64, windows: std::ops::Range<usize>) -> Truth {
    let kind = LimitKind::DutyCycle;
    let limit = Limit {
        kind,
        share,
        period_seconds: 0.2,
        seed: 0,
        in_flight_seconds: 2e-3,
        victims: vec![],
        rest_seconds: 0.0,
    };
    let sources = [free(scenario), Truth::under_limit(scenario, 0..WINDOWS, Some(&limit))];
    let mut truth = Truth::default();
    for window in 0..WINDOWS {
        let source = &sources[usize::from(windows.contains(&window))];
        truth.push((0..scenario.jobs.len()).map(|job| source.tally(job, window).clone()).collect());
    }
    truth
}

fn alarm(at: f64, aggressor: usize) -> Alarm {
    Alarm {
        job: 0,
        stated_start: at - 30.0,
        measured_at: at,
        confirmed_at: Some(at),
        last_seen_at: at + 50.0,
        aggressors: BTreeMap::from([(aggressor, at)]),
        stated_slowdown: None,
    }
}

#[test]
fn an_episode_is_mended_only_by_a_recovery_that_is_enough_comes_early_and_lasts() {
    let scenario = scenario(1.5);
    let [episode] = &episodes(&scenario, &free(&scenario), 1.2, 60)[..] else { panic!("there is one episode") };
    assert_eq!((episode.cause, episode.onset, episode.first(), episode.last()), (1, Some(200.0), 20, 99));

    // The victim's speed is 1 - share / 3, so a share of 0.39 mends it.
    for (share, windows, expected) in
        [(0.35, 26..100, Some(26)), (0.45, 26..100, None), (0.35, 70..100, None), (0.35, 26..70, None)]
    {
        let mended = episode.mended_windows(&paced(&scenario, share, windows.clone())).map(|windows| windows[0]);
        assert_eq!(mended, expected, "{share} in {windows:?}");
    }
}

#[test]
fn the_best_fixed_pace_is_the_one_that_just_mends_and_the_floor_rules_some_out() {
    for (slowdown, best_share) in [(1.5, Some(3.0 * (1.0 - 1.0 / 1.15))), (4.0, None)] {
        let scenario = scenario(slowdown);
        let free = free(&scenario);
        let episode = episodes(&scenario, &free, 1.2, 60).remove(0);
        let fixed = FixedPaces::new(&scenario, &episode, 0.2);
        assert_eq!(fixed.lowest_slowdown() <= 1.15, best_share.is_some());

        // In its share of 800 s the neighbour runs at half speed, less 1% for the bound on its work in flight.
        let ratio =
            fixed.best_work(&episode.windows, &free).map(|work| work / (800.0 * best_share.unwrap_or(0.0) / 2.02));
        assert_eq!(ratio.map(|ratio| (0.99..1.01).contains(&ratio)), best_share.map(|_| true), "{ratio:?}");
    }
}

#[test]
fn a_finding_is_false_without_harm_or_with_the_wrong_aggressor() {
    // The columns are the slowdown, the finding, whether it is false, and how many episodes are found of how many.
    let cases = [
        (1.5, alarm(250.0, 1), 0.0, [1.0, 1.0]),
        (1.5, alarm(100.0, 1), 1.0, [0.0, 1.0]),
        (1.5, alarm(600.0, 2), 1.0, [0.0, 1.0]),
        (1.19, alarm(250.0, 1), 1.0, [0.0, 0.0]),
    ];
    for (slowdown, alarm, false_findings, found) in cases {
        let scenario = scenario(slowdown);
        let run = Run { truth: free(&scenario), alarms: vec![alarm.clone()], ..Run::default() };
        let [mut totals, later] = Judgement::new(&scenario, &run.truth, &run, None).totals;
        totals.add(&later);
        let detection = &totals.enforced;
        assert_eq!(
            [detection.false_findings.part, detection.false_confirmations.part],
            [false_findings; 2],
            "{alarm:?}"
        );
        assert_eq!([detection.found.part, detection.found.whole], found, "{alarm:?}");
        assert_eq!(totals.shared_seconds, 800.0);
    }
}

#[test]
fn a_pace_that_is_tighter_than_it_need_be_mends_and_costs_the_neighbour() {
    let scenario = scenario(1.5);
    let free = free(&scenario);
    let run = Run { truth: paced(&scenario, 0.25, 26..100), ..Run::default() };
    let mut judgement = Judgement::new(&scenario, &free, &run, None);
    judgement.add_pacing(&run.truth);
    let totals = &judgement.totals[1];
    assert_eq!((totals.mended_of_mendable.value(), &totals.seconds_to_mend[..]), (Some(1.0), &[60.0][..]));
    let share_of_best = totals.neighbours_work.value().unwrap();
    assert!((share_of_best - 0.25 / 0.391).abs() < 0.01, "{share_of_best}");
}
