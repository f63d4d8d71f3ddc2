//! Tests the booking of time across gaps, restarts and steps of the clock.

use gpuledger_model::time::DAY_MS;
use gpuledger_model::units::PART_MS_PER_GPU_SECOND;
use gpuledger_model::usage::record::Holder;

use super::*;
use crate::fixtures::*;
use crate::input::reading::{Layout, Process, ProcessId};

const NOON: Timestamp = Timestamp(1_793_534_400_000);

fn meter_at(boot: &str, wall: Timestamp, uptime_ms: i64) -> Meter {
    Meter::new(config::Meter::default(), Some(boot.to_owned()), Now { wall, uptime_ms })
}

fn running(processes: Vec<Process>) -> Layout {
    whole(Some(0.5), users(processes, vec![]))
}

fn alone() -> Layout {
    running(vec![process(1, "a", 1, Some(0.5))])
}

fn seconds(span: Option<Span>) -> Vec<String> {
    let show = |record: &Record| {
        let who = record.holder.owner().map_or(record.holder.state(), |owner| &owner.workload.id);
        format!("{who} {} {:?}", record.held.amount as f64 / PART_MS_PER_GPU_SECOND as f64, record.held.basis)
    };
    span.iter().flat_map(|span| &span.records).map(show).collect()
}

/// Shows the meter the wall clock, and returns whether its dates moved to it.
fn follow(meter: &mut Meter, wall: Timestamp, uptime_ms: i64) -> bool {
    let moved = meter.timeline().after_large_step(Now { wall, uptime_ms });
    if let Some(moved) = moved {
        meter.set_timeline(moved);
    }
    moved.is_some()
}

fn across(gap_ms: i64, before: Layout, after: Layout) -> Vec<String> {
    let mut meter = meter_at("boot", NOON, 0);
    assert_eq!(meter.observe(&reading(0, None, before)), None);
    seconds(meter.observe(&reading(gap_ms, None, after)))
}

/// A meter that was read at one second of uptime, saved as the spool saves it, and started again.
fn restarted(boot: &str, now: Now, spooled: &[Span]) -> Meter {
    let mut earlier = meter_at("boot", NOON, 0);
    earlier.observe(&reading(1_000, Some(0), alone()));
    let saved = serde_json::from_value(serde_json::json!(earlier.checkpoint())).unwrap();
    let mut meter = meter_at(boot, now.wall, now.uptime_ms);
    meter.resume(saved, spooled, now);
    meter
}

#[test]
fn a_workload_of_30_seconds_is_billed_30_seconds() {
    let mut meter = meter_at("boot", NOON, 0);
    let layout = |ms| if (10_400..40_400).contains(&ms) { alone() } else { running(vec![]) };
    let booked: Vec<String> = (0..60)
        .flat_map(|second| seconds(meter.observe(&reading(second * 1_000, None, layout(second * 1_000)))))
        .collect();
    assert_eq!(booked.iter().filter(|line| *line == "a 1 Measured").count(), 30);
    assert_eq!(booked.iter().filter(|line| *line == "idle 1 Measured").count(), 29);
}

#[test]
fn four_replicas_on_a_board_that_draws_70_watts_draw_70_watts_together() {
    let replicas = || whole(Some(0.0), users(vec![], ["a", "b", "c"].map(|name| claim(name, 0.25, 0.25)).into()));
    let mut meter = meter_at("boot", NOON, 0);
    meter.observe(&reading(0, Some(5_000), replicas()));
    let span = meter.observe(&reading(1_000, Some(75_000), replicas())).unwrap();
    let energies: Vec<_> = span.records.iter().map(|record| record.figures[Measure::Energy]).collect();
    assert_eq!(energies, [Some(Figure { amount: 17_500, basis: Basis::Estimated }); 4]);
    assert_eq!(span.records[3].holder, Holder::Idle);
}

#[test]
fn energy_is_unknown_across_a_reset_or_a_jump_and_estimated_from_power_without_a_counter() {
    let mut meter = meter_at("boot", NOON, 0);
    let mut energy = |second: i64, counter| {
        let mut reading = reading(second * 1_000, counter, alone());
        reading.board.as_mut().unwrap().power_mw = Some(250_000);
        meter.observe(&reading)?.records[0].figures[Measure::Energy].map(|figure| (figure.amount, figure.basis))
    };
    assert_eq!(energy(0, Some(900_000)), None);
    assert_eq!(energy(1, Some(1_000)), None);
    assert_eq!(energy(2, Some(301_000)), Some((300_000, Basis::Measured)));
    assert_eq!(energy(3, Some(1 << 50)), None);
    assert_eq!(energy(4, None), Some((250_000, Basis::Estimated)));
    assert_eq!(energy(5, Some((1 << 50) + 600_000)), Some((350_000, Basis::Estimated)));
    // Soon after a reset, a leap back from a false zero is small enough to pass for a second's energy.
    let after_reset = [9_000_000, 0, 0, 9_900_000, 10_200_000, 0, 6_000_000, 12_000_000];
    let booked: Vec<_> =
        (6..).zip(after_reset).map(|(second, mj)| energy(second, Some(mj)).map(|(amount, _)| amount)).collect();
    assert_eq!(booked, [None, None, Some(0), None, Some(300_000), None, Some(6_000_000), Some(6_000_000)]);
}

#[test]
fn a_gap_is_bridged_only_for_the_same_process_or_claim() {
    assert_eq!(across(3_000, running(vec![]), alone()), ["a 3 Measured"]);
    assert_eq!(across(60_000, alone(), alone()), ["a 60 Bridged"]);
    assert_eq!(across(60_000, running(vec![]), alone()), ["unobserved 60 Estimated"]);
    assert_eq!(across(60_000, alone(), running(vec![])), ["unobserved 60 Estimated"]);
    assert_eq!(across(60_000, running(vec![]), running(vec![])), ["unobserved 60 Estimated"]);

    let started_at =
        |start_ticks| running(vec![Process { id: ProcessId { start_ticks, pid: 1 }, ..process(1, "a", 1, None) }]);
    assert_eq!(across(60_000, alone(), started_at(Some(2))), ["unobserved 60 Estimated"]);
    assert_eq!(across(60_000, started_at(None), started_at(None)), ["unobserved 60 Estimated"]);

    let claimed = || whole(Some(0.0), users(vec![], vec![claim("a", 0.5, 0.0)]));
    assert_eq!(across(60_000, claimed(), claimed()), ["a 30 Bridged", "unobserved 30 Estimated"]);
}

#[test]
fn a_bridged_workload_is_billed_the_smaller_of_its_two_shares() {
    let pair = || running(vec![process(1, "a", 1, Some(0.1)), process(2, "b", 1, Some(0.3))]);
    assert_eq!(across(60_000, pair(), alone()), ["a 15 Bridged", "unobserved 45 Estimated"]);
    assert_eq!(across(60_000, alone(), pair()), ["a 15 Bridged", "unobserved 45 Estimated"]);
}

#[test]
fn a_lost_device_is_down_and_nothing_is_bridged_over_that() {
    let mut meter = meter_at("boot", NOON, 0);
    let lost = |uptime_ms| Reading { board: None, ..reading(uptime_ms, None, alone()) };
    meter.observe(&reading(0, None, alone()));
    assert_eq!(seconds(meter.observe(&lost(1_000))), ["down 1 Measured"]);
    assert_eq!(seconds(meter.observe(&lost(61_000))), ["down 60 Measured"]);
    assert_eq!(seconds(meter.observe(&reading(121_000, None, alone()))), ["unobserved 60 Estimated"]);
}

#[test]
fn a_restart_is_bridged_for_its_true_length_wherever_the_wall_clock_has_stepped() {
    for step_ms in [0, -3_600_000, 3_600_000] {
        let now = Now { wall: NOON + 2_000 + step_ms, uptime_ms: 2_000 };
        let span = restarted("boot", now, &[]).observe(&reading(2_000, Some(70_000), alone()));
        assert_eq!(
            span.as_ref().map(|span| (span.start, span.board_energy_mj)),
            Some((NOON + 1_000 + step_ms.max(0), Some(70_000)))
        );
        assert_eq!(seconds(span), ["a 1 Bridged"]);
    }
}

#[test]
fn a_reboot_is_never_bridged_and_never_goes_back_over_booked_time() {
    let mut meter = restarted("next boot", Now { wall: NOON + -60_000, uptime_ms: 5_000 }, &[]);
    assert_eq!(meter.observe(&reading(5_000, None, alone())), None);
    assert_eq!(meter.observe(&reading(6_000, None, alone())).unwrap().start, NOON + 1_000);
}

#[test]
fn a_batch_that_was_written_after_the_checkpoint_is_not_booked_again() {
    let mut earlier = meter_at("boot", NOON, 0);
    earlier.observe(&reading(1_000, None, alone()));
    let spooled = earlier.observe(&reading(3_000, None, alone())).unwrap();
    let mut meter = restarted("boot", Now { wall: NOON + 10_000, uptime_ms: 10_000 }, &[spooled]);
    let span = meter.observe(&reading(10_000, Some(9_000), alone())).unwrap();
    assert_eq!((span.start, span.board_energy_mj), (NOON + 3_000, None));
}

#[test]
fn a_step_of_the_wall_clock_neither_creates_nor_destroys_gpu_time() {
    for (step_ms, followed) in [(3_600_000, false), (-3_600_000, false), (30 * DAY_MS, true), (-30 * DAY_MS, true)] {
        let mut meter = meter_at("boot", NOON, 0);
        meter.observe(&reading(0, None, alone()));
        assert_eq!(follow(&mut meter, NOON + 1_000 + step_ms, 1_000), followed);
        let span = meter.observe(&reading(1_000, None, alone()));
        assert_eq!(span.as_ref().unwrap().start, NOON + if followed { step_ms } else { 0 });
        assert_eq!(seconds(span), ["a 1 Measured"]);
    }
}

#[test]
fn the_dates_go_back_only_to_where_nothing_is_booked() {
    let mut meter = meter_at("boot", NOON, 0);
    let week_ms = 7 * DAY_MS;
    assert!(!follow(&mut meter, NOON + week_ms + -2 * DAY_MS, week_ms));
    assert!(!follow(&mut meter, Timestamp(0), week_ms));
    // A clock that runs a month ahead for a minute, and is then set right.
    assert!(follow(&mut meter, NOON + week_ms + 30 * DAY_MS, week_ms));
    assert!(!follow(&mut meter, NOON + DAY_MS, week_ms + 60_000));
    assert!(follow(&mut meter, NOON + week_ms + 60_000, week_ms + 60_000));
}

#[test]
fn time_before_the_clock_is_set_is_booked_once_it_can_be_dated() {
    let mut meter = meter_at("boot", Timestamp(0), 0);
    assert!((0..10).all(|second| meter.observe(&reading(second * 1_000, None, alone())).is_none()));
    assert!(follow(&mut meter, NOON, 10_000));
    let span = meter.observe(&reading(10_000, None, alone()));
    assert_eq!(span.as_ref().map(|span| (span.end, span.check())), Some((NOON, Ok(()))));
    assert_eq!(seconds(span), ["a 10 Bridged"]);
}

#[test]
fn the_dates_come_back_from_a_wrong_clock_that_has_moved_on_meanwhile() {
    for moves_on_ms in [3_600_000, 30 * DAY_MS] {
        let mut meter = meter_at("boot", NOON, 0);
        assert!(follow(&mut meter, NOON + 800 * DAY_MS, 1_000));
        meter.set_timeline(
            meter.timeline().caught_up(Now { wall: NOON + 800 * DAY_MS + moves_on_ms, uptime_ms: 2_000 }),
        );
        assert!(!follow(&mut meter, NOON + -DAY_MS, 3_000));
        assert!(follow(&mut meter, NOON + 3_000, 3_000));
    }
}

#[test]
fn the_dates_come_back_once_to_a_clock_that_is_a_little_behind_where_they_left() {
    let mut meter = meter_at("boot", NOON, 0);
    assert!(follow(&mut meter, NOON + 800 * DAY_MS, 1_000));
    assert!(follow(&mut meter, NOON + -3_600_000, 2_000));
    assert!(!follow(&mut meter, NOON + -3_599_000, 3_000));
    assert!((NOON + 3_000..NOON + 3_600_000).contains(&meter.timeline().time(3_000)));
}

#[test]
fn the_dates_come_back_from_a_leap_that_only_a_batch_knows_of() {
    let mut earlier = meter_at("boot", NOON + 800 * DAY_MS, 0);
    earlier.observe(&reading(1_000, None, alone()));
    let spooled = earlier.observe(&reading(2_000, None, alone())).unwrap();
    let meter = restarted("boot", Now { wall: NOON + 10_000, uptime_ms: 10_000 }, &[spooled]);
    assert_eq!(meter.timeline().time(10_000), NOON + 10_000);
}

#[test]
fn a_batch_whose_dates_went_back_after_the_checkpoint_is_not_booked_again() {
    let mut earlier = meter_at("boot", NOON + -3 * DAY_MS, 0);
    earlier.observe(&reading(1_000, None, alone()));
    let spooled = earlier.observe(&reading(3_000, None, alone())).unwrap();
    let mut meter = restarted("boot", Now { wall: NOON + 10_000, uptime_ms: 10_000 }, &[spooled]);
    assert_eq!(meter.observe(&reading(10_000, None, alone())), None);
}
