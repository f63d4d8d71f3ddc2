//! Duty cycles on a driver without queries, with several threads on one stream.

use super::*;

#[derive(Clone, Copy, Debug)]
struct Case {
    threads: usize,
    /// The lengths of each thread's kernels, over and over. All are in one bucket.
    lengths_us: &'static [u64],
    /// A launch blocks until no more than this many kernels are left. With 0, it blocks on its own.
    depth: usize,
    launches_per_wait: usize,
}

#[derive(Clone, Copy)]
enum Step {
    Decide { was_held: bool },
    Launch { ticket: Ticket },
    Wait { began_ns: u64, version: u64 },
}

/// Makes the calls that the hooks make, and returns the share that a cap of 30% leaves from 10 s to 50 s.
fn share(case: Case) -> f64 {
    let mut program = Program { work: Work::new(false), ..Program::with_duty_cycle(0.3) };
    let Program { work, kernels, order, .. } = &mut program;
    let request =
        Request { id: stream(1), bucket: 0, order: order.as_ref(), victims_busy_until_ns: None, can_ask: false };
    let mut threads = vec![(START_NS, Step::Decide { was_held: false }, 0); case.threads];
    let span_ns = START_NS + 10 * SECOND..START_NS + 50 * SECOND;

    while let Some((due_ns, step, launches)) =
        threads.iter_mut().filter(|thread| thread.0 < span_ns.end).min_by_key(|thread| thread.0)
    {
        let now_ns = *due_ns;
        let free_ns = kernels.last().map_or(0, |kernel| kernel.end).max(now_ns);
        (*due_ns, *step) = match *step {
            Step::Decide { was_held } => {
                if was_held {
                    work.finish_overdue(now_ns);
                }
                if let Verdict::Hold(sleep_ns) = work.decide(&request, now_ns) {
                    (now_ns + sleep_ns + TIMER_SLACK_NS, Step::Decide { was_held: true })
                } else {
                    kernels.push(free_ns..free_ns + case.lengths_us[*launches % case.lengths_us.len()] * MICROSECOND);
                    *launches += 1;
                    let room_ns = kernels.iter().nth_back(case.depth).map_or(0, |kernel| kernel.end);
                    (room_ns.max(now_ns + LAUNCH_NS), Step::Launch { ticket: work.begin_launch(stream(1), 0, now_ns) })
                }
            }
            Step::Launch { ticket } => {
                let is_alone = work.end_launch(ticket, true, now_ns);
                work.charge_launch(0, ticket.began_ns..now_ns);
                if is_alone && now_ns > ticket.began_ns + 20 * MICROSECOND {
                    work.finish(ticket.slot, work.version, End::Exact, now_ns);
                }
                if *launches % case.launches_per_wait == 0 {
                    work.waiters += 1;
                    (free_ns, Step::Wait { began_ns: now_ns, version: work.version })
                } else {
                    (now_ns, Step::Decide { was_held: false })
                }
            }
            Step::Wait { began_ns, version } => {
                work.charge_wait(work.outstanding, began_ns..now_ns, now_ns > began_ns);
                work.finish(0, version, if now_ns > began_ns { End::Exact } else { End::Unseen }, now_ns);
                work.waiters -= 1;
                (now_ns, Step::Decide { was_held: false })
            }
        };
    }
    program.share(span_ns)
}

fn assert_capped(threads: &[usize], lengths_us: &[&'static [u64]], depth: usize, launches_per_wait: usize) {
    for &threads in threads {
        for &lengths_us in lengths_us {
            let case = Case { threads, lengths_us, depth, launches_per_wait };
            let share = share(case);
            assert!((share - 0.3).abs() < 0.03, "{case:?} got {share:.3}");
        }
    }
}

#[test]
fn threads_whose_launches_block_get_their_share() {
    assert_capped(&[1, 2, 8], &[&[1_000], &[10_000], &[50_000]], 0, usize::MAX);
}

#[test]
fn short_kernels_do_not_pay_for_long_ones_where_launches_block() {
    assert_capped(&[1], &[&[50_000, 5, 5, 5, 5, 5], &[2_000, 2_000, 5, 5, 5, 5, 5, 5]], 0, usize::MAX);
}

#[test]
fn a_launch_that_is_interrupted_does_not_void_a_price() {
    let mut work = Work::new(false);
    let order = Program::with_duty_cycle(0.3).order.unwrap();
    work.account.set_limit(order.limit, START_NS);
    for call_us in [0..5_000, 5_000..10_000, 10_000..15_000] {
        work.charge_launch(0, START_NS + call_us.start * MICROSECOND..START_NS + call_us.end * MICROSECOND);
    }
    work.prices.note_hold();
    let later_ns = START_NS + SECOND;
    work.charge_launch(0, later_ns - 3 * MILLISECOND..later_ns);
    work.charge_launch(0, later_ns..later_ns);
    assert_eq!(work.account.prepaid_until_ns, later_ns + 5 * MILLISECOND);
}

#[test]
fn threads_that_queue_and_wait_get_their_share() {
    for launches_per_wait in [1, 10] {
        assert_capped(&[1, 3, 8], &[&[200], &[2_000], &[10_000]], usize::MAX, launches_per_wait);
    }
}

#[test]
fn a_program_that_fills_a_bounded_queue_gets_its_share() {
    for depth in [2, 64] {
        for launches_per_wait in [200, usize::MAX] {
            assert_capped(&[1, 3], &[&[200], &[1_000], &[50_000]], depth, launches_per_wait);
        }
    }
    assert_capped(&[1], &[&[1_000]], QUEUE_DEPTH, usize::MAX);
}
