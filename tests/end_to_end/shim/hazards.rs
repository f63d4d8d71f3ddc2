//! Runs programs that do what has broken other libraries of the shim's kind, both freely and under a cap.

use super::*;

fn assert_survives(hazard: &str, capped: Range<f64>) {
    assert_paced_and_counted(ShimNode::new("enforce"), &workload(&format!("hazards {hazard}")), capped);
}

#[test]
fn a_capture_is_not_spoiled_while_its_own_thread_and_others_launch_and_query() {
    let mut node = ShimNode::new("enforce");
    let exporter = node.start_exporter();
    let pid = node.start("speech", &workload("captures"));
    // The program tries nine kinds of capture in turn, and launches one graph after each.
    let wait_for_all_kinds = |node: &mut ShimNode| {
        let graphs = |node: &ShimNode| node.truth().launches.iter().filter(|launch| launch.serial.is_none()).count();
        let goal = graphs(node) + 18;
        eventually("two captures of each kind", || {
            node.wait_for_launches(pid, 1);
            (graphs(node) >= goal).then_some(())
        });
    };
    wait_for_all_kinds(&mut node);
    cap(&node);
    wait_for_all_kinds(&mut node);
    ShimNode::assert_counted(&exporter, &SPEECH, node.finish(pid));
}

#[test]
fn calls_before_the_start_or_without_a_context_get_the_drivers_own_errors() {
    assert_survives("calls_without_context", CAPPED);
}

#[test]
fn many_threads_may_make_their_first_launch_at_once() {
    assert_survives("many_threads", CAPPED);
}

#[test]
fn the_export_table_may_be_asked_for_before_anything_else() {
    assert_survives("export_table_first", CAPPED);
}

#[test]
fn forked_children_fail_and_exit_as_usual_and_their_parent_stays_paced() {
    assert_survives("forks", 0.15..CAPPED.end);
}

#[test]
fn no_handle_is_used_after_its_stream_or_context_is_destroyed_or_reset() {
    side_by_side([false, true], |reuses_handles| {
        let node = ShimNode::with_driver("enforce", |driver| driver.reuses_handles = reuses_handles);
        assert_paced_and_counted(node, &workload("hazards resets"), 0.1..CAPPED.end);
    });
}

#[test]
fn threads_may_come_and_go_with_default_streams_of_their_own_in_two_contexts() {
    assert_survives("two_contexts", 0.2..0.38);
}

#[test]
fn signals_neither_end_a_hold_nor_reach_the_shims_thread() {
    assert_survives("signals", CAPPED);
}

#[test]
fn a_kernel_that_never_ends_or_that_waits_for_the_next_one_hangs_nothing() {
    side_by_side(["endless_kernel", "waiting_kernels"], |hazard| {
        let mut node = ShimNode::new("enforce");
        let exporter = node.start_exporter();
        let pid = node.start("speech", &workload(&format!("hazards {hazard}")));
        cap(&node);
        // The program is held, and yet it gets on.
        node.wait_for_share(pid, 2 * SPAN, 0.05..0.4);
        ShimNode::assert_counted(&exporter, &SPEECH, node.finish(pid));
    });
}

#[test]
fn a_program_may_exit_while_a_thread_is_held_and_call_the_driver_after_its_shutdown() {
    let mut node = ShimNode::new("enforce");
    let _exporter = node.start_exporter();
    let pid = node.start("speech", &workload("hazards untidy_exit"));
    node.wait_for_share(pid, SPAN / 2, 0.45..FREE.end);
    cap(&node);
    node.wait_for_share(pid, SPAN, 0.1..CAPPED.end);
    let (_, stderr) = node.wait_for_exit(pid);
    assert_eq!(stderr, "");
}
