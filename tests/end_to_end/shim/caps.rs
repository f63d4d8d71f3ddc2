//! Tests `control cap` on running programs, and each thing that ends or prevents a hold.

use nix::sys::signal::Signal;

use super::*;

fn start_capped(node: &mut ShimNode) -> (Daemon, u32) {
    let exporter = node.start_exporter();
    let pid = node.start("speech", &workload("trainer"));
    cap(node);
    node.wait_for_share(pid, SPAN, CAPPED);
    (exporter, pid)
}

#[test]
fn a_cap_gives_a_running_program_its_share_until_it_is_released_or_restored() {
    side_by_side(["release speech", "restore"], |command| {
        let mut node = ShimNode::new("enforce");
        let (exporter, pid) = start_capped(&mut node);
        exporter.wait_for_metric(PACED, &SPEECH, 0.5);
        node.control("cap speech 60 --reason test").succeeded();
        node.wait_for_share(pid, SPAN, 0.52..0.65);
        node.control(command).succeeded();
        node.wait_for_share(pid, SPAN, FREE);
        ShimNode::assert_counted(&exporter, &SPEECH, node.finish(pid));
    });
}

#[test]
fn graphs_and_every_kind_of_launch_are_paced() {
    let options = ["-l graph -k 5", "-l ex", "-l cooperative", "-p", "-p -l ex", "-p -l graph -k 5"];
    side_by_side(options, |options| {
        assert_paced_and_counted(ShimNode::new("enforce"), &workload(&format!("trainer {options}")), CAPPED);
    });
}

#[test]
fn a_cap_holds_whatever_the_size_of_the_kernels_and_however_the_program_waits() {
    let options = ["-b 1", "-b 1000000 -w context", "-k 1", "-k 1 -w event", "-k 5 -w copy", "-k 200"];
    side_by_side(options, |options| {
        assert_paced_and_counted(ShimNode::new("enforce"), &workload(&format!("trainer {options}")), CAPPED);
    });
}

#[test]
fn a_kernel_that_is_longer_than_its_turn_gets_no_more_than_its_share() {
    let mut node = ShimNode::new("enforce");
    let _exporter = node.start_exporter();
    let pid = node.start("speech", &workload("trainer -k 1 -u 150000"));
    cap(&node);
    node.wait_for_share(pid, 3 * SPAN, 0.19..0.36);
    node.finish(pid);
}

#[test]
fn the_programs_of_a_tenant_share_its_cap_and_a_neighbour_is_not_held() {
    let mut node = ShimNode::new("enforce");
    let (_exporter, first) = start_capped(&mut node);
    let second = node.start("speech", &workload("trainer"));
    eventually("both to fit in the cap", || {
        let span_ns = node.wait_for_share(second, SPAN, 0.1..0.2);
        let truth = node.truth();
        CAPPED.contains(&(truth.share(first, &span_ns) + truth.share(second, &span_ns))).then_some(())
    });
    let neighbour = node.start("search", &workload("trainer"));
    node.wait_for_share(neighbour, SPAN, 0.65..FREE.end);
    for pid in [first, second, neighbour] {
        node.finish(pid);
    }
}

#[test]
fn the_limits_of_a_stopped_exporter_lapse_and_come_back_with_it() {
    let mut node = ShimNode::new("enforce");
    let (exporter, pid) = start_capped(&mut node);
    exporter.send_signal(Signal::SIGSTOP);
    node.wait_for_share(pid, SPAN, FREE);
    exporter.send_signal(Signal::SIGCONT);
    node.wait_for_share(pid, SPAN, CAPPED);
    ShimNode::assert_counted(&exporter, &SPEECH, node.finish(pid));
}

#[test]
fn a_program_on_several_gpus_or_with_nccl_is_only_observed_unless_the_operator_says_otherwise() {
    let programs = ["trainer -g 2", "trainer -n ncclDevKernel_AllReduce_Sum_f32_RING_LL"];
    side_by_side(programs, |program| {
        let mut node = ShimNode::new("enforce");
        let exporter = node.start_exporter();
        let pid = node.start("speech", &workload(program));
        exporter.wait_for_metric(ShimNode::LAUNCHES, &SPEECH, 100.0);
        let gpus = if program.contains("-g 2") { 2.0 } else { 1.0 };

        // Whether the exporter takes the order or refuses it, the program must not be held.
        node.control("cap speech 30 --reason test");
        std::thread::sleep(SPAN);
        node.wait_for_share(pid, SPAN, gpus * FREE.start..gpus * FREE.end);
        assert_eq!(exporter.scrape().sum(PACED, &SPEECH), Some(0.0));

        node.rig.set_config("control", "pace_multi_gpu = true");
        exporter.send_sighup();
        eventually("the reload", || exporter.log().contains("reloaded").then_some(()));
        cap(&node);
        node.wait_for_share(pid, SPAN, 0.1..gpus * 0.4);
        ShimNode::assert_counted(&exporter, &SPEECH, node.finish(pid));
    });
}
