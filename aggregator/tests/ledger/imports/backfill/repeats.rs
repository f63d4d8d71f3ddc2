//! A backfill of a period that was backfilled before.

use super::prometheus::{Prometheus, series};
use super::{GPU, POD, hours, rows, ten_hours};
use crate::commands::TestFolder;
use crate::imports;

#[test]
fn a_second_backfill_adds_only_the_uncovered_time_and_the_next_month_needs_no_flag() {
    // The pod runs from the 10th of October until ten hours into November.
    let prometheus = Prometheus::with([series(&format!("{GPU},{POD}"), 0..(22 * 24 + 10) * 60).every(5)]);
    let backfill = |period: &str| format!("backfill {} {period}", prometheus.url);
    let folder = TestFolder::new("", []);
    folder.assert_prints(&backfill("--from 2025-10-10T04:00:00 --until 2025-10-10T06:00:00"), "gained 2.000000");
    folder.assert_prints(&backfill("--month 2025-10 --dry-run"), "would gain 526.000000");
    assert_eq!(hours(&folder), "maple 2");
    folder.assert_prints(&backfill("--month 2025-10"), "gained 526.000000");
    folder.assert_prints(&backfill("--month 2025-10"), "0 added, 0 replaced, 1 already known");
    folder.assert_prints(&backfill("--month 2025-11"), "gained 10.000000");
    assert_eq!([hours(&folder), imports::hours(&folder, "2025-11")], ["maple 528", "maple 10"]);
    folder.assert_prints("imports undo 2", "lost 526.000000");
    folder.run("verify");
}

#[test]
fn a_backfill_that_has_seen_less_takes_nothing_away() {
    let birch = series(&format!("{GPU},UUID=GPU-0b,namespace=birch,pod=job-2"), 0..120);
    let prometheus = Prometheus::with([ten_hours(), birch]);
    let folder = TestFolder::new("", []);
    folder.run(&prometheus.backfill(""));
    // First one GPU's series are gone, and then the oldest hours of the other's.
    for left in [ten_hours(), series(&format!("{GPU},{POD}"), 360..600)] {
        prometheus.set_history([left]);
        folder.assert_prints(&prometheus.backfill(""), "gained 0.000000");
        assert_eq!(hours(&folder), "birch 2, maple 10");
    }
    prometheus.set_history([series(&format!("{GPU},{POD}"), 360..660)]);
    folder.assert_prints(&prometheus.backfill(""), "gained 1.000000");
    prometheus.set_history([]);
    folder.assert_fails(&prometheus.backfill(""), "no sample");
    assert_eq!(hours(&folder), "birch 2, maple 11");
    folder.run("verify");
}

#[test]
fn the_same_samples_with_other_options_replace_the_earlier_reading() {
    let prometheus = Prometheus::with([0..60, 80..120].map(|minutes| series(&format!("{GPU},{POD}"), minutes)));
    let folder = TestFolder::new("", []);
    folder.assert_prints(&prometheus.backfill(""), "gained 1.666667");
    folder.assert_prints(&prometheus.backfill("--longest-gap 30m --cluster east"), "replaces that of import 1");
    assert_eq!(hours(&folder), "maple 2");
    assert_eq!(rows(folder), ["GPU-0a |oak1|Tesla T4|east"]);
}

#[test]
fn backfills_that_disagree_about_a_gpu_are_ambiguous() {
    for (labels, replaced) in [
        ("namespace=birch", "birch 10"),
        ("cluster=east", "maple 10"),
        ("modelName=NVIDIA H100,GPU_I_ID=1,GPU_I_PROFILE=3g.40gb", "maple 4.285714"),
    ] {
        let folder = TestFolder::new("", []);
        folder.run(&Prometheus::with([ten_hours()]).backfill(""));
        let second = Prometheus::with([series(&format!("{GPU},{POD},{labels}"), 0..600)]);
        folder.assert_fails(&second.backfill(""), "a backfill and another import both have");
        folder.assert_prints(&second.backfill("--replace"), "1 replaced");
        assert_eq!(hours(&folder), replaced);
    }
}
