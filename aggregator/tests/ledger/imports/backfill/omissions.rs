//! Usage that the samples show and cannot bill.

use super::prometheus::{Prometheus, series};
use super::{GPU, POD, hours, ten_hours};
use crate::commands::TestFolder;

const OTHER_GPU: &str = "gpu=0,UUID=GPU-0b,Hostname=oak2";
const BUSY: &str = "__name__=DCGM_FI_DEV_GPU_UTIL";

#[test]
fn usage_that_names_no_tenant_is_refused_until_it_is_left_out() {
    for (labels, cause, kind) in [
        ("namespace=kai-resource-reservation,pod=r", "2.000000 GPU-hours of KAI's or Run:ai's fractions", "fractions"),
        ("hpc_job=4711", "2.000000 GPU-hours of Slurm jobs", "slurm-jobs"),
        (BUSY, "2.000000 GPU-hours of work name no pod with its namespace, as on GPU-0b", "unowned"),
        ("pod=job-2", "2.000000 GPU-hours of work name no pod with its namespace", "unowned"),
    ] {
        let folder = TestFolder::new("", []);
        let prometheus = Prometheus::with([ten_hours(), series(&format!("{OTHER_GPU},{labels}"), 0..120)]);
        folder.assert_fails(&prometheus.backfill(""), cause);
        folder.assert_fails(&prometheus.backfill("--leave-out sparse"), &format!("add --leave-out {kind}"));
        assert_eq!(hours(&folder), "");
        folder.assert_prints(&prometheus.backfill(&format!("--leave-out {kind}")), &format!("Left out: {cause}"));
        assert_eq!(hours(&folder), "maple 10");
    }
}

#[test]
fn a_history_with_no_pod_at_all_is_refused() {
    TestFolder::new("", [])
        .assert_fails(&Prometheus::with([series(GPU, 0..600)]).backfill(""), "No series names a pod");
}

#[test]
fn idle_gpus_other_days_and_work_outside_a_pod_need_no_flag() {
    let folder = TestFolder::new("", []);
    let prometheus = Prometheus::with([
        ten_hours(),
        series(OTHER_GPU, 0..600),
        series(&format!("{OTHER_GPU},hpc_job=4711"), -60..0),
        series(&format!("{BUSY},gpu=1,UUID=GPU-0c,Hostname=oak1"), 0..60),
    ]);
    folder.assert_prints(&prometheus.backfill(""), "GPUs that no pod held were busy for 1.000000 GPU-hours");
    assert_eq!(hours(&folder), "maple 10");
}

#[test]
fn a_gpu_that_was_scraped_once_counts_for_the_others_interval() {
    let folder = TestFolder::new("", []);
    let lone = series(&format!("{OTHER_GPU},namespace=birch,pod=job-2"), 30..31);
    folder.run(&Prometheus::with([ten_hours(), lone]).backfill(""));
    assert_eq!(hours(&folder), "birch 0.016667, maple 10");
}

#[test]
fn scrapes_further_apart_than_the_longest_gap_are_refused_until_that_is_longer() {
    let slowed_down = [series(&format!("{GPU},{POD}"), 0..60), series(&format!("{GPU},{POD}"), 60..1_450).every(10)];
    for (history, expected) in [(vec![ten_hours().every(10)], "maple 10"), (slowed_down.into(), "maple 24")] {
        let folder = TestFolder::new("", []);
        let prometheus = Prometheus::with(history);
        folder.assert_fails(&prometheus.backfill(""), "and next after 10m.\n    Give a --longest-gap above");
        folder.run(&prometheus.backfill("--longest-gap 15m"));
        assert_eq!(hours(&folder), expected);
    }
}
