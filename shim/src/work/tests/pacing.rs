//! Duty cycles, gates and probes.

use super::*;

#[track_caller]
fn assert_near(share: f64, expected: f64, case: impl std::fmt::Debug) {
    assert!((share - expected).abs() < 0.02, "{case:?} got {share:.3} and not {expected}");
}

fn launch_tiny(program: &mut Program) {
    program.launch(1, 0, 50 * MICROSECOND);
}

#[test]
fn a_duty_cycle_gives_its_share_whatever_the_kernels_the_streams_and_the_waits() {
    for share in [0.1, 0.3, 0.8] {
        for length_ns in [50 * MICROSECOND, 3 * MILLISECOND, 30 * MILLISECOND, 200 * MILLISECOND] {
            for (streams, waits) in [(1, false), (1, true), (3, false), (3, true)] {
                let mut program = Program::with_duty_cycle(share);
                let span_ns = program.repeat(SECOND + 300 * length_ns, |program| {
                    (0..streams).for_each(|handle| program.launch(handle, 0, length_ns));
                    (0..streams).filter(|_| waits).for_each(|handle| program.wait(handle));
                });
                // A program that waits leaves the device idle during a launch, with the shim or without.
                let alone =
                    if waits { 1.0 / (1.0 + LAUNCH_NS as f64 / (streams as u64 * length_ns) as f64) } else { 1.0 };
                assert_near(program.share(span_ns), share * alone, (share, length_ns, streams, waits));
            }
        }
    }
}

#[test]
fn a_duty_cycle_holds_for_a_mix_of_kernels_in_spans_that_move() {
    let mut program = Program::new(order(Some(Limit { seed: 7, ..limit(LimitKind::DutyCycle, 0.4) }), 0..0));
    let span_ns = program.repeat(10 * SECOND, |program| {
        for bucket in 0..200 {
            program.launch(
                1,
                bucket,
                if bucket % 50 == 0 { 20 * MILLISECOND } else { u64::from(bucket) * MICROSECOND },
            );
        }
    });
    assert_near(program.share(span_ns), 0.4, "the mix");
}

#[test]
fn the_device_is_free_soon_after_an_open_span_ends() {
    let mut program = Program::with_duty_cycle(0.3);
    program.repeat(SECOND, launch_tiny);
    for period_ns in (START_NS..START_NS + SECOND).step_by(100 * MILLISECOND as usize) {
        assert_eq!(program.share(period_ns + 35 * MILLISECOND..period_ns + 100 * MILLISECOND), 0.0);
    }
}

#[test]
fn without_queries_the_time_in_waits_is_charged() {
    let mut program = Program { lacks_queries: true, ..Program::with_duty_cycle(0.3) };
    let span_ns = program.repeat(20 * SECOND, |program| {
        (0..20).for_each(|_| program.launch(1, 0, 7 * MILLISECOND));
        program.wait(1);
    });
    assert_near(program.share(span_ns), 0.3, "waits");
}

#[test]
fn a_full_queue_from_before_the_limit_is_drained_and_not_charged() {
    for length_ns in [MILLISECOND, 5 * MILLISECOND, 50 * MILLISECOND] {
        let backlog_ns = QUEUE_DEPTH as u64 * length_ns;
        let mut program = Program::new(None);
        program.repeat(SECOND, |program| program.launch(1, 0, length_ns));
        program.order = Program::with_duty_cycle(0.3).order;
        program.repeat(if backlog_ns < 6 * SECOND { 2 * backlog_ns } else { 3 * backlog_ns }, |program| {
            program.launch(1, 0, length_ns);
        });
        let span_ns = program.repeat(10 * SECOND, |program| program.launch(1, 0, length_ns));
        assert_near(program.share(span_ns), 0.3, length_ns);
    }
}

#[test]
fn a_debt_outlasts_a_change_of_share_but_not_the_limit() {
    for (next, expected_ms) in [(Some(limit(LimitKind::DutyCycle, 0.5)), 300..400), (None, 0..1)] {
        let mut program = Program::with_duty_cycle(0.1);
        program.launch(1, 0, 200 * MILLISECOND);
        program.wait(1);
        program.order = order(next, 0..0);
        program.launch(1, 0, 200 * MILLISECOND);
        assert!(expected_ms.contains(&(program.delays_ns[1] / MILLISECOND)), "{:?}", program.delays_ns);
    }
}

#[test]
fn time_that_a_program_leaves_unused_is_not_saved_up() {
    let mut program = Program::with_duty_cycle(0.3);
    program.launch(1, 0, MILLISECOND);
    program.wait(1);
    program.now_ns += 60 * SECOND;
    let span_ns = program.repeat(20 * SECOND, |program| program.launch(1, 0, 200 * MILLISECOND));
    assert_near(program.share(span_ns), 0.3, "after a rest");
}

#[test]
fn a_kernel_that_never_ends_delays_one_launch_on_its_stream_and_none_on_another() {
    for (handle, long_delays) in [(1, 1), (2, 0)] {
        let mut program = Program::with_duty_cycle(0.3);
        program.launch_spinner(1);
        (0..500).for_each(|_| program.launch(handle, 0, MILLISECOND));
        let long: Vec<_> = program.delays_ns.iter().filter(|delay_ns| **delay_ns > 100 * MILLISECOND).collect();
        assert_eq!(long.len(), long_delays);
        assert!(long.iter().all(|delay_ns| **delay_ns < 1_200 * MILLISECOND), "{long:?}");
    }
}

#[test]
fn two_kernels_that_wait_for_each_other_get_their_share() {
    let mut program = Program::with_duty_cycle(0.3);
    let span_ns = program.repeat(30 * SECOND, |program| {
        program.launch_spinner(1);
        program.launch(2, 0, 10 * MILLISECOND);
        program.stream_ends_ns.insert(1, program.stream_ends_ns[&2]);
        program.wait(1);
        program.wait(2);
    });
    assert_near(program.share(span_ns), 0.3, "the pair");
    assert!(program.delays_ns.iter().all(|delay_ns| *delay_ns < 400 * MILLISECOND), "{:?}", program.delays_ns);
}

#[test]
fn a_kernel_that_waits_for_the_host_to_get_past_the_next_launch_stalls_only_once_and_is_still_paced() {
    let mut program = Program::with_duty_cycle(0.3);
    let span_ns = program.repeat(20 * SECOND, |program| {
        program.launch_spinner(1);
        program.launch(1, 0, 10 * MILLISECOND);
        program.stream_ends_ns.insert(1, program.kernels.last().unwrap().end);
        program.wait(1);
    });
    assert_eq!(program.delays_ns.iter().filter(|delay_ns| **delay_ns > 100 * MILLISECOND).count(), 1);
    assert_near(program.share(span_ns.start + 2 * SECOND..span_ns.end), 0.3, "after the stall");
}

#[test]
fn a_duty_cycle_is_waived_while_the_victim_rests() {
    let limit = Limit { victims: 1, rest_ns: 200 * MILLISECOND, ..limit(LimitKind::DutyCycle, 0.3) };
    let mut program = Program::new(order(Some(limit), 0..0));
    program.victim = vec![START_NS..START_NS + SECOND, START_NS + 3 * SECOND..START_NS + 5 * SECOND];
    program.repeat(5 * SECOND, launch_tiny);
    assert_near(program.share(START_NS..START_NS + 1_200 * MILLISECOND), 0.3, "at first");
    assert_near(program.share(START_NS + 1_210 * MILLISECOND..START_NS + 3 * SECOND), 1.0, "at rest");
    assert_near(program.share(START_NS + 3_100 * MILLISECOND..START_NS + 5 * SECOND), 0.3, "again");
}

#[test]
fn a_gate_clears_the_device_for_each_request_and_costs_little_between_them() {
    let mut program = Program::new(order(Some(Limit { victims: 1, ..limit(LimitKind::Gate, 0.2) }), 0..0));
    let starts_ns = (1..20).map(|request| START_NS + request * 73 * MILLISECOND);
    program.victim = starts_ns.map(|start_ns| start_ns..start_ns + 20 * MILLISECOND).collect();
    program.repeat(2 * SECOND, launch_tiny);
    for request in &program.victim {
        assert_eq!(program.share(request.start + 5 * MILLISECOND..request.end), 0.0);
        assert!(program.share(request.end..request.end + 200 * MICROSECOND) > 0.5);
        assert!(program.share(request.end..request.end + 50 * MILLISECOND) > 0.97);
    }
}

#[test]
fn a_gate_leaves_its_share_beside_a_victim_that_never_rests() {
    let mut program = Program::new(order(Some(Limit { victims: 1, ..limit(LimitKind::Gate, 0.2) }), 0..0));
    program.victim.push(0..u64::MAX);
    let span_ns = program.repeat(3 * SECOND, launch_tiny);
    assert!((0.2..0.25).contains(&program.share(span_ns.clone())), "{}", program.share(span_ns));
}

#[test]
fn a_probe_finds_the_device_free_and_costs_little_more_than_its_length() {
    for length_ns in [50 * MICROSECOND, 2 * MILLISECOND, 30 * MILLISECOND] {
        for launches_per_wait in [1, 100 * MILLISECOND / length_ns] {
            let probe_ns = START_NS + SECOND..START_NS + 1_100 * MILLISECOND;
            let run = |order| {
                let mut program = Program::new(order);
                let span_ns = program.repeat(2 * SECOND, |program| {
                    (0..launches_per_wait).for_each(|_| program.launch(1, 0, length_ns));
                    program.wait(1);
                });
                (program.share(span_ns), program)
            };
            let (free_share, _) = run(None);
            let (share, program) = run(order(None, probe_ns.clone()));

            let case = (length_ns, launches_per_wait);
            assert!(program.share(probe_ns.clone()) < 0.001, "{case:?}");
            assert!(program.share(probe_ns.end..probe_ns.end + MILLISECOND) > 0.8, "{case:?}");
            let lost_ns = ((free_share - share) * 2e9) as u64;
            assert!(lost_ns < 105 * MILLISECOND + length_ns, "{case:?} lost {lost_ns}");
        }
    }
}
