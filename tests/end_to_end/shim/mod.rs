//! Tests the shim from outside: unmodified programs run through `gpuledger-exporter run --shim` on the stand-in CUDA
//! driver, beside the real exporter. Every share and count is compared with what that driver recorded.
//!
//! `vision` is the protected tenant, and `speech` is the tenant that may be paced.

mod bad_exporters;
mod caps;
mod counting;
mod from_harm_to_release;
mod hazards;
mod loading;
mod stand_in;

use std::ops::Range;
use std::process::Command;
use std::time::Duration;

use gpuledger_tests::{Daemon, ShimNode, eventually, run, workload};

/// A share is measured over this long, which is several periods of a duty cycle.
const SPAN: Duration = Duration::from_secs(1);
/// The share of a GPU that a busy program gets while nothing holds it back.
const FREE: Range<f64> = 0.85..1.1;
/// The share that it gets under a cap of 30%.
const CAPPED: Range<f64> = 0.24..0.35;
const PACED: &str = "gpuledger_tenant_reported_paced_seconds_total";
const SPEECH: [(&str, &str); 1] = [("tenant", "speech")];

/// Runs a test for each case at once, since they mostly sleep. A failure names its case.
fn side_by_side<T: Send + std::fmt::Debug>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            let thread = std::thread::Builder::new().name(format!("{case:?}"));
            thread.spawn_scoped(scope, || test(case)).unwrap();
        }
    });
}

/// Caps `speech` at 30%, as soon as the exporter knows of it.
#[track_caller]
fn cap(node: &ShimNode) {
    eventually("the cap to be accepted", || node.control("cap speech 30 --reason test").success.then_some(()));
}

/// Runs a program of `speech` first freely and then under a cap, where its share must be in `capped`. It must come to
/// no harm, and all of its launches must be counted.
#[track_caller]
fn assert_paced_and_counted(mut node: ShimNode, program: &Command, capped: Range<f64>) {
    let exporter = node.start_exporter();
    let pid = node.start("speech", program);
    node.wait_for_share(pid, SPAN / 2, 0.45..FREE.end);
    cap(&node);
    node.wait_for_share(pid, SPAN, capped);
    ShimNode::assert_counted(&exporter, &SPEECH, node.finish(pid));
}
