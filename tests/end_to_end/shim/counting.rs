//! Tests that `gpuledger_tenant_kernel_launches_total` equals the number of launches that the driver accepted.

use super::*;

#[test]
fn launches_are_counted_exactly_for_each_tenant_and_gpu() {
    let mut node = ShimNode::new("dry-run");
    let exporter = node.start_exporter();
    let server = node.start("vision", &workload("server 50 4 1000"));
    let trainer = node.start("speech", &workload("trainer -g 2"));
    node.list(trainer, "speech", 1);
    exporter.wait_for_metric(ShimNode::LAUNCHES, &SPEECH, 100.0);

    let served = node.finish(server);
    let trained = node.finish(trainer);
    let [first, second] = [0, 1].map(|gpu| ("gpu_uuid", node.node.devices[gpu].uuid.as_str()));
    ShimNode::assert_counted(&exporter, &[("tenant", "vision"), first], served);
    ShimNode::assert_counted(&exporter, &[("tenant", "speech"), first], trained / 2);
    ShimNode::assert_counted(&exporter, &[("tenant", "speech"), second], trained / 2);
    ShimNode::assert_counted(&exporter, &[], served + trained);
}

#[test]
fn a_program_that_ends_before_nvml_lists_it_is_counted() {
    let mut node = ShimNode::new("dry-run");
    let exporter = node.start_exporter();
    for round in 1..=5 {
        // A shell reaps its child at once, so the exporter has no zombie to look at.
        let mut child = node.rig.spawn_staged(&node.through_shim(&workload("trainer -k 7 -u 1 -s 1")), "speech");
        assert!(child.wait().unwrap().success());
        ShimNode::assert_counted(&exporter, &SPEECH, 7 * round);
    }
    let pid = node.start_unlisted("vision", &workload("trainer -k 1 -u 1 -s 1"));
    assert_eq!(node.finish(pid), 1);
    ShimNode::assert_counted(&exporter, &[("tenant", "vision")], 1);
}

#[test]
fn the_launches_of_a_killed_program_are_counted() {
    let mut node = ShimNode::new("dry-run");
    let exporter = node.start_exporter();
    let pid = node.start("speech", &workload("trainer -k 5 -u 1000"));
    exporter.wait_for_metric(ShimNode::LAUNCHES, &SPEECH, 0.0);
    node.wait_for_launches(pid, 50);
    node.kill(pid);

    // The program may have died after the driver took its last launch, and before the shim could count it.
    let launches = node.truth().launches.len() as f64;
    let scrape = exporter.wait_for_metric(ShimNode::LAUNCHES, &SPEECH, launches - 2.0);
    assert!(scrape.sum(ShimNode::LAUNCHES, &SPEECH) <= Some(launches));
}

#[test]
fn a_driver_with_only_a_launch_and_the_two_calls_that_name_its_device_is_enough() {
    let shim_needs = ["cuLaunchKernel", "cuCtxGetDevice", "cuDeviceGetUuid"];
    let program_needs =
        ["cuInit", "cuDevicePrimaryCtxRetain", "cuCtxSetCurrent", "cuModuleLoadData", "cuModuleGetFunction"];
    let mut node = ShimNode::with_driver("enforce", |driver| {
        driver.keep_only(&[&shim_needs[..], &program_needs].concat());
    });
    let exporter = node.start_exporter();
    let pid = node.start("speech", &workload("trainer -k 1 -w sleep"));
    node.wait_for_share(pid, SPAN / 2, 0.6..FREE.end);
    cap(&node);
    node.wait_for_share(pid, SPAN, 0.2..CAPPED.end);
    let gpu = node.node.devices[0].uuid.clone();
    ShimNode::assert_counted(&exporter, &[("tenant", "speech"), ("gpu_uuid", &gpu)], node.finish(pid));
}

#[test]
fn a_driver_may_lack_any_call_that_only_the_shim_makes() {
    let lacks: [&[&str]; 5] = [
        &["cuStreamQuery", "cuStreamQuery_ptsz"],
        &["cuEventQuery"],
        &["cuEventElapsedTime", "cuEventElapsedTime_v2"],
        &["cuEventCreate", "cuStreamQuery", "cuFuncGetName", "cuDeviceGetUuid_v2"],
        &["cuThreadExchangeStreamCaptureMode", "cuStreamIsCapturing", "cuCtxGetCurrent", "cuStreamGetCtx"],
    ];
    side_by_side(lacks, |lacks| {
        let node = ShimNode::with_driver("enforce", |driver| {
            driver.lacks = lacks.iter().map(|&symbol| symbol.to_owned()).collect();
        });
        assert_paced_and_counted(node, &workload("trainer -k 4"), CAPPED);
    });
}

#[test]
fn a_new_exporter_takes_over_a_running_program_and_counts_no_launch_twice() {
    let mut node = ShimNode::new("enforce");
    let first_exporter = node.start_exporter();
    let pid = node.start("speech", &workload("trainer"));
    let scrape = first_exporter.wait_for_metric(ShimNode::LAUNCHES, &SPEECH, 100.0);
    drop(first_exporter);

    let exporter = node.start_exporter();
    exporter.wait_for_metric(ShimNode::LAUNCHES, &SPEECH, 0.0);
    cap(&node);
    node.wait_for_share(pid, SPAN, CAPPED);
    let counted = [scrape, exporter.scrape()].map(|scrape| scrape.sum(ShimNode::LAUNCHES, &SPEECH).unwrap());
    let launches = node.finish(pid) as f64;
    assert!(counted[0] + counted[1] <= launches, "{counted:?} of {launches}");
}
