//! Bursts, holds, and what counts as outstanding.

use super::*;

fn sums(work: &Work) -> (u64, u64) {
    (work.bursts.total_ns, work.bursts.launches)
}

#[test]
fn a_burst_lasts_from_its_first_launch_until_all_streams_have_been_waited_for() {
    let mut program = Program::new(None);
    for _ in 0..3 {
        program.launch(1, 0, MILLISECOND);
        program.launch(2, 0, 2 * MILLISECOND);
        program.wait(1);
        program.wait(2);
        program.now_ns += SECOND;
    }
    assert_eq!(sums(&program.work), (3 * (LAUNCH_NS + 3 * MILLISECOND), 6));
}

#[test]
fn a_burst_that_ends_in_no_wait_is_left_out() {
    let mut program = Program::new(None);
    program.launch(1, 0, 5 * MILLISECOND);
    program.now_ns += SECOND;
    program.poll();
    program.launch(1, 0, MILLISECOND);
    program.wait(1);
    assert_eq!(sums(&program.work), (LAUNCH_NS + MILLISECOND, 1));
}

#[test]
fn a_hold_does_not_lengthen_a_burst_with_queries_or_without() {
    for lacks_queries in [false, true] {
        let mut program = Program { lacks_queries, ..Program::with_duty_cycle(0.3) };
        program.repeat(SECOND, |program| {
            program.launch(1, 0, MILLISECOND);
            program.now_ns += 500 * MICROSECOND;
            program.launch(1, 0, MILLISECOND);
            program.wait(1);
        });
        let (total_ns, launches) = sums(&program.work);
        assert!(
            launches > 200 && (total_ns / launches).abs_diff(MILLISECOND) < 10 * MICROSECOND,
            "{total_ns} {launches}"
        );
    }
}

#[test]
fn an_answer_does_not_end_work_that_was_launched_after_the_question() {
    let mut work = Work::default();
    let first = work.begin_launch(stream(1), 0, 10);
    work.finish(first.slot, work.version, End::Unseen, 11);
    assert!(work.outstanding.contains(first.slot), "the launch is still in the driver");

    work.end_launch(first, true, 12);
    let asked = work.version;
    let second = work.begin_launch(stream(1), 0, 13);
    work.end_launch(second, true, 14);
    work.finish(first.slot, asked, End::Unseen, 15);
    assert!(work.outstanding.contains(first.slot));

    work.finish(first.slot, work.version, End::Unseen, 16);
    assert!(work.outstanding.is_empty());
}

#[test]
fn a_refused_launch_leaves_nothing_outstanding() {
    let mut work = Work::default();
    let ticket = work.begin_launch(stream(1), 0, 10);
    work.end_launch(ticket, false, 20);
    work.end_burst(20, 30);
    assert!(work.outstanding.is_empty());
    assert_eq!(sums(&work), (0, 0));
}

#[test]
fn a_launch_may_outlast_its_streams_slot() {
    let mut work = Work::default();
    let tickets: Vec<Ticket> = (0..3 * SLOTS).map(|handle| work.begin_launch(stream(handle), 0, 10)).collect();
    work.forget(0, 20);
    let followed = tickets.into_iter().filter(|ticket| work.end_launch(*ticket, true, 30)).count();
    assert_eq!(followed, SLOTS - 1);

    for slot in 0..SLOTS {
        work.finish(slot, work.version, End::Exact, 40);
    }
    assert!(work.outstanding.is_empty());
}

#[test]
fn time_in_which_several_threads_are_held_counts_once() {
    let mut holds = Holds::default();
    holds.change(false, true, 100);
    holds.change(false, true, 150);
    holds.change(true, false, 200);
    assert_eq!(holds.settle(260), 160);
    // This thread read the clock before the tick did.
    holds.change(true, false, 250);
    assert_eq!(holds.settle(900), 160);
}
