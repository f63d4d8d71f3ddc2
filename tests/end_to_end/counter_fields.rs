//! Tests the fields of a counters file that are in none of dcgm-exporter's default lists.

use std::fs;

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Links};
use gpuledger_tests::{Daemon, Identity, Rig, node_with};

const COUNTERS: &str = "\
DCGM_FI_DEV_FB_USED, gauge, a
DCGM_FI_DEV_FB_USED_PERCENT, gauge, b
DCGM_FI_DEV_COUNT, gauge, c
DCGM_FI_DEV_POWER_USAGE_INSTANT, gauge, d
DCGM_FI_DEV_MINOR_NUMBER, label, e
DCGM_FI_CUDA_DRIVER_VERSION, label, f
";

/// Builds a node with two H100s: one at half load with 36 NVLinks, and one idle.
fn rig_with_two_gpus() -> Rig {
    let mut rig = Rig::new(Identity::Staged, "1s");
    let jobs = vec![rig.job("vision", 20_270, 0.5)];
    let mut busy = Device { jobs, links: Some(Links::Switch), link_count: Some(36), ..Device::new(Model::H100, 0) };
    busy.health.link_replays = 3;
    busy.health.decoder_percent = 40;
    busy.health.clock_events = 0x400;
    rig.simulate(&node_with(vec![busy, Device::new(Model::H100, 1)]));
    rig
}

#[test]
fn any_field_that_nvml_provides_is_served_even_if_it_is_added_to_the_file_later() {
    let rig = rig_with_two_gpus();
    let file = rig.path("counters.csv");
    fs::write(&file, COUNTERS).unwrap();
    let exporter = Daemon::start(rig.exporter_command("state", None).arg("-f").arg(&file));
    let first_gpu = [("gpu", "0"), ("DCGM_FI_DEV_MINOR_NUMBER", "1"), ("DCGM_FI_CUDA_DRIVER_VERSION", "13010")];
    let scrape = exporter.wait_for_metric("DCGM_FI_DEV_COUNT", &first_gpu, 0.0);
    // The board has 81,559 MiB, of which the driver keeps 479, and draws from 69 to 630 W.
    for (field, value) in
        [("FB_USED", 20_270.0), ("FB_USED_PERCENT", 0.25), ("COUNT", 2.0), ("POWER_USAGE_INSTANT", 349.5)]
    {
        assert_eq!(scrape.sum(&format!("DCGM_FI_DEV_{field}"), &first_gpu), Some(value), "{field}");
    }

    let added = [
        ("DEV_BAR1_USED", 2.0),
        ("DEV_GPU_TEMP_LIMIT", 37.0),
        ("DEV_BOARD_POWER_LIMIT_DEFAULT_WATTS", 630.0),
        ("DEV_PCIE_MAX_LINK_WIDTH", 16.0),
        ("DEV_PERSISTENCE_MODE", 1.0),
        ("DEV_ECC_CURRENT", 1.0),
        ("DEV_NVLINK_REPLAY_ERROR_COUNT_L17", 3.0),
        ("PROF_NVDEC0_ACTIVE", 0.4),
    ];
    let fields = added.iter().map(|(field, _)| *field).chain(["DEV_NVLINK_BANDWIDTH_L0", "DEV_C2C_LINK_COUNT"]);
    let counters: String = fields.map(|field| format!("DCGM_FI_{field}, gauge, x\n")).collect();
    fs::write(&file, counters).unwrap();
    let scrape = exporter.wait_for_metric("DCGM_FI_PROF_NVDEC0_ACTIVE", &[("gpu", "0")], 0.0);
    for (field, value) in added {
        assert_eq!(scrape.sum(&format!("DCGM_FI_{field}"), &[("gpu", "0")]), Some(value), "{field}");
    }
    // One link carries a 36th of 45 GB a second. The tolerance is wide because the counter is read a moment after the
    // clock, at both ends of the interval.
    let per_link = scrape.sum("DCGM_FI_DEV_NVLINK_BANDWIDTH_L0", &[]).unwrap();
    assert!((per_link / 1_250.0 - 1.0).abs() < 0.25, "{per_link}");
    // These boards have no chip-to-chip link, so the count is absent rather than zero.
    assert_eq!(scrape.sum("DCGM_FI_DEV_C2C_LINK_COUNT", &[]), None);
    assert!(!exporter.stop().contains("left out"));
}

#[test]
fn the_built_in_list_has_nvlink_bandwidth_as_a_gauge_and_newer_links_and_clock_events_are_read() {
    let rig = rig_with_two_gpus();
    let exporter = Daemon::start(rig.exporter_command("state", None).arg("--dcgm"));
    let scrape = exporter.wait_for_metric("DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL", &[], 0.0);
    assert!(scrape.text().contains("# TYPE DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL gauge\n"));
    assert_eq!(scrape.sum("gpuledger_device_nvlink_up", &[]), Some(36.0));
    assert_eq!(scrape.sum("gpuledger_device_clock_event_active", &[("reason", "reliability")]), Some(1.0));
}
