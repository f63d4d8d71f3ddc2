//! Tests the stand-in driver and the workloads without the shim, since the other tests rely on what they notice.

use std::process::Stdio;

use gpuledger_cuda_stand_in::SLOWDOWN_VARIABLE;

use super::*;

#[test]
fn the_stand_in_fails_and_records_a_query_during_a_capture_and_a_stale_handle() {
    let node = ShimNode::new("off");
    run(node.with_driver_variables(&mut workload("captures illegal"))).succeeded();
    assert_eq!(
        node.truth().illegal_calls,
        [
            "cuStreamQuery_ptsz: CaptureUnsupported",
            "cuStreamEndCapture_ptsz: CaptureInvalidated",
            "cuStreamQuery_ptsz: InvalidHandle"
        ]
    );
}

#[test]
fn a_launch_returns_at_once_until_the_queue_is_full() {
    let node = ShimNode::new("off");
    let mut trainer = workload("trainer -k 2000 -u 600000000");
    let mut trainer = node.with_driver_variables(&mut trainer).stdin(Stdio::piped()).spawn().unwrap();
    eventually("a full queue", || (node.truth().launches.len() >= 1024).then_some(()));
    std::thread::sleep(Duration::from_millis(100));
    trainer.kill().and_then(|()| trainer.wait()).unwrap();
    assert_eq!(node.truth().launches.len(), 1024);
}

#[test]
fn a_process_is_slowed_but_not_blocked_by_the_work_of_one_that_was_killed() {
    let node = ShimNode::new("off");
    let mut killed = workload("trainer -k 1 -u 600000000");
    let mut killed = node.with_driver_variables(&mut killed).stdin(Stdio::piped()).spawn().unwrap();
    eventually("its kernel", || node.truth().launches.pop());
    killed.kill().and_then(|()| killed.wait()).unwrap();

    let mut survivor = workload("trainer -k 1 -u 10000 -s 1");
    run(node.with_driver_variables(&mut survivor)).succeeded();
    run(survivor.env(SLOWDOWN_VARIABLE, "3")).succeeded();
    let launches = node.truth().launches;
    let took_us = launches.iter().map(|launch| Some((launch.finished_ns? - launch.submitted_ns + 500) / 1_000));
    assert_eq!(took_us.collect::<Vec<_>>(), [None, Some(20_000), Some(30_000)]);
}
