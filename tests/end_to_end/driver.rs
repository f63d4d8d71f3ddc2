//! Tests how the exporter handles a driver's changes and faults, through the real NVML code path.

use std::time::Instant;

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{ALWAYS, Device, Fault, Job, MpsListing, Role};
use gpuledger_tests::{Identity, Rig, decimal_value, eventually, node_with};

use crate::{HELD, UNHELD, busy_node};

#[test]
fn a_process_is_billed_while_it_runs_and_then_its_series_expire() {
    let (rig, mut node) = busy_node(1, "1s");
    let job = node.devices[0].jobs.remove(0);
    rig.simulate(&node);
    let aggregator = rig.start_aggregator();
    let exporter = rig.start_exporter("state", Some(&aggregator.url()));
    let launched = Instant::now();
    let idle = exporter.wait_for_metric(UNHELD, &[("state", "idle")], 0.5).sum(UNHELD, &[]).unwrap();

    node.devices[0].jobs.push(job);
    rig.simulate(&node);
    exporter.wait_for_metric(HELD, &[("tenant", "vision")], 1.0);
    node.devices[0].jobs.clear();
    rig.simulate(&node);
    let exited = eventually("its memory series to go", || {
        Some(exporter.scrape()).filter(|scrape| scrape.sum("gpuledger_tenant_memory_bytes", &[]).is_none())
    });
    let held = exited.sum(HELD, &[]).unwrap();
    assert!(held < launched.elapsed().as_secs_f64() - idle + 0.15);
    eventually("its counters to expire", || (!exporter.scrape().text().contains("vision")).then_some(()));

    exporter.stop();
    assert!((decimal_value(&rig.statement()["gpu_seconds"]) - held).abs() < 1e-6);
}

#[test]
fn mps_clients_are_found_in_either_list_or_both_and_unlisted_ones_are_unattributed() {
    for listing in [
        MpsListing::Disjoint,
        MpsListing::Overlapping,
        MpsListing::ComputeOnly,
        MpsListing::Refused,
        MpsListing::ServerOnly,
    ] {
        let mut rig = Rig::new(Identity::Staged, "1s");
        let clients = [("vision", 1_000), ("speech", 3_000)]
            .map(|(name, mib)| Job { role: Role::MpsClient, ..rig.job(name, mib, 0.4) });
        let mut node = node_with(vec![Device {
            jobs: [&clients[..], &[rig.mps_server()]].concat(),
            ..Device::new(Model::A40, 1)
        }]);
        node.quirks.mps_listing = listing;
        rig.simulate(&node);
        let exporter = rig.start_exporter("state", None);
        if listing == MpsListing::ServerOnly {
            assert_eq!(exporter.wait_for_metric(UNHELD, &[("state", "unattributed")], 0.3).sum(HELD, &[]), None);
        } else {
            let scrape = exporter.wait_for_metric(HELD, &[], 0.3);
            let share =
                scrape.sum(HELD, &[("tenant", "speech"), ("sharing", "mps")]).unwrap() / scrape.sum(HELD, &[]).unwrap();
            assert!((share - 0.75).abs() < 1e-6, "{listing:?}: {share}");
        }
    }
}

#[test]
fn a_gpu_that_hangs_or_is_lost_leaves_the_others_metered() {
    let (rig, mut node) = busy_node(4, "1s");
    node.devices[3].faults.push((Fault::Lost, ALWAYS));
    rig.simulate(&node);
    let uuids: Vec<String> = node.devices.iter().map(|device| device.uuid.clone()).collect();
    let [healthy, hung, lost, lost_from_the_start] = [0, 1, 2, 3].map(|index| ("gpu_uuid", uuids[index].as_str()));
    let exporter = rig.start_exporter("state", None);
    for gpu in [healthy, hung, lost] {
        exporter.wait_for_metric(HELD, &[gpu], 0.0);
    }

    node.devices[1].faults.push((Fault::Hung, ALWAYS));
    node.devices[2].faults.push((Fault::Lost, ALWAYS));
    rig.simulate(&node);
    let scrape = exporter.wait_for_metric("gpuledger_device_sample_age_seconds", &[hung], 2.5);
    assert!(
        scrape.sum(HELD, &[healthy]) > scrape.sum(HELD, &[hung])
            && scrape.sum(UNHELD, &[lost, ("state", "down")]) > Some(0.0)
    );
    assert_eq!(scrape.sum("gpuledger_tenant_memory_bytes", &[hung]), None);
    assert_eq!(exporter.status("/health"), 200);

    for device in &mut node.devices {
        device.faults.clear();
    }
    rig.simulate(&node);
    exporter.wait_for_metric(HELD, &[hung, ("basis", "bridged")], 2.5);
    exporter.wait_for_metric(HELD, &[lost_from_the_start], 0.0);

    for device in &mut node.devices {
        device.faults.push((Fault::Hung, ALWAYS));
    }
    rig.simulate(&node);
    eventually("/health to fail", || (exporter.status("/health") == 503).then_some(()));
    exporter.stop();
}

#[test]
fn impossible_values_are_dropped_and_counted_and_not_clamped() {
    let mut rig = Rig::new(Identity::Staged, "1s");
    let jobs = vec![rig.job("vision", 1_000, 0.5)];
    let faults = vec![(Fault::Garbage, ALWAYS)];
    rig.simulate(&node_with(vec![Device { jobs, faults, ..Device::new(Model::T4, 1) }]));
    let scrape = rig.start_exporter("state", None).wait_for_metric("gpuledger_tenant_energy_joules_total", &[], 20.0);
    for reading in ["utilization", "energy"] {
        assert!(
            scrape.sum("gpuledger_driver_faults_total", &[("reading", reading), ("kind", "implausible")]) > Some(0.0)
        );
    }

    // The exporter falls back on per-process samples and on the power reading, and each basis says so. The board draws
    // 40 W.
    let observed = scrape.sum(HELD, &[("basis", "measured")]).unwrap();
    let per_second = |metric, basis| scrape.sum(metric, &[("basis", basis)]).unwrap() / observed;
    assert!((per_second("gpuledger_tenant_active_gpu_seconds_total", "sampled") - 0.5).abs() < 1e-6);
    assert!((per_second("gpuledger_tenant_energy_joules_total", "estimated") - 40.0).abs() < 1e-6);
}

#[test]
fn a_new_mig_layout_is_picked_up_and_nothing_is_billed_twice() {
    let (rig, mut node) = busy_node(1, "1s");
    let aggregator = rig.start_aggregator();
    let exporter = rig.start_exporter("state", Some(&aggregator.url()));
    exporter.wait_for_metric(HELD, &[("sharing", "exclusive")], 0.2);
    for layout in [&[(1, "3g.40gb"), (2, "4g.40gb")][..], &[(1, "1g.20gb")]] {
        node.devices[0] = node.devices[0].clone().with_mig(layout);
        rig.simulate(&node);
        let (_, profile) = layout[0];
        exporter.wait_for_metric("gpuledger_tenant_active_gpu_seconds_total", &[("profile", profile)], 0.05);
    }
    exporter.stop();
    let statement = rig.statement();
    let profiles: Vec<_> =
        statement["tenants"][0]["lines"].as_array().unwrap().iter().map(|line| line["profile"].as_str()).collect();
    assert_eq!(profiles, [None, Some("1g.20gb"), Some("3g.40gb")]);
    assert!(decimal_value(&statement["fleet"]["stranded_gpu_hours"]) > 0.0);
}

#[test]
fn a_mig_slice_can_be_weighed_by_memory_without_privileges() {
    let (rig, mut node) = busy_node(1, "1s");
    node.devices[0] = node.devices[0].clone().with_mig(&[(1, "1g.20gb")]);
    node.quirks.unprivileged = true;
    rig.simulate(&node);
    rig.set_config("meter", "mig_weight = 'memory'");
    let scrape = rig.start_exporter("state", None).wait_for_metric(HELD, &[], 0.05);
    assert!((scrape.sum(UNHELD, &[]).unwrap() / scrape.sum(HELD, &[]).unwrap() - 3.0).abs() < 1e-6);
}

#[test]
fn the_process_lists_of_driver_535_54_are_refused() {
    let (rig, mut node) = busy_node(1, "1s");
    node.driver_version = "535.54.03".into();
    rig.simulate(&node);
    let exporter = rig.start_exporter("state", None);
    assert_eq!(exporter.wait_for_metric(UNHELD, &[("state", "unobserved")], 0.3).sum(HELD, &[]), None);
    assert!(exporter.stop().contains("driver 535.54.03 returns scrambled process lists"));
}

#[test]
fn usage_is_still_billed_when_the_driver_is_always_slow_and_the_slow_calls_are_counted() {
    let (rig, mut node) = busy_node(1, "1s");
    node.quirks.energy_delay_ms = 2_100;
    rig.simulate(&node);
    let scrape = rig.start_exporter("state", None).wait_for_metric(HELD, &[("basis", "bridged")], 2.0);
    assert!(scrape.sum("gpuledger_driver_faults_total", &[("kind", "slow")]) >= Some(2.0));
}

#[test]
fn a_large_process_named_like_the_mps_server_does_not_imply_mps_when_the_mps_list_is_refused() {
    let mut rig = Rig::new(Identity::Staged, "1s");
    let impostor = Job { role: Role::Plain, memory_mib: 300, ..rig.mps_server() };
    let mut node =
        node_with(vec![Device { jobs: vec![impostor, rig.job("vision", 1_000, 0.5)], ..Device::new(Model::A40, 1) }]);
    node.quirks.mps_listing = MpsListing::Refused;
    rig.simulate(&node);
    assert_eq!(
        rig.start_exporter("state", None).wait_for_metric(HELD, &[], 0.3).sum(HELD, &[("sharing", "mps")]),
        None
    );
}
