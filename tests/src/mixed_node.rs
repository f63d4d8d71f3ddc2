//! The main test's node, which has every sharing mode at once, on a driver with its quirks switched on.
//!
//! The load is steady and each device is of a different model. The simulator's truth for the time that each device was
//! metered is therefore exact, however much the machine's own load delays the sampler.

use std::time::Instant;

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, DriverQuirks, Job, MpsListing, Node, Role};
use gpuledger_simulator::truth::Truth;
use serde_json::Value;

use crate::{Identity, Rig, decimal_value, node_with};

/// A statement's hours have six decimal places, and a few such figures enter each comparison.
const TOLERANCE_SECONDS: f64 = 0.008;

/// Starts the node's processes, and returns its scenario.
pub fn build(rig: &mut Rig) -> Node {
    let client = |job| Job { role: Role::MpsClient, ..job };
    let on_slice = |slice, job| Job { slice, ..job };

    let mut exclusive = Device::new(Model::H100, 1);
    exclusive.jobs = vec![rig.job("vision", 15_690, 0.9)];

    let mut time_sliced = Device::new(Model::T4, 2);
    time_sliced.jobs =
        vec![rig.job("vision", 1_000, 0.4), rig.job("speech", 9_000, 0.1), rig.job(Rig::AWKWARD_TENANT, 500, 0.21)];
    // This job has the highest possible process id, which no process has here, so its owner cannot be found.
    time_sliced.jobs.push(Job { tenant: None, ..Job::new((1 << 22) - 1, "", 3_000, 0.0) });

    let mut mps = Device::new(Model::A40, 3);
    mps.jobs = vec![rig.mps_server(), client(rig.job("speech", 2_354, 0.6)), client(rig.job("search", 7_986, 0.2))];

    let layout = [(2, "1c.3g.71gb"), (2, "2c.3g.71gb"), (3, "2g.35gb"), (9, "1g.18gb"), (10, "1g.18gb")];
    let mut mig = Device::new(Model::H200, 4).with_mig(&layout);
    mig.jobs = vec![
        on_slice(0, rig.job("search", 4_000, 0.3)),
        on_slice(1, rig.job("vision", 13_526, 1.0)),
        on_slice(2, rig.mps_server()),
        on_slice(2, client(rig.job("speech", 6_000, 0.2))),
        on_slice(2, client(rig.job("search", 18_000, 0.5))),
        on_slice(3, rig.job("vision", 2_000, 0.4)),
        on_slice(3, rig.job("speech", 6_000, 0.4)),
    ];

    // This GPU has no GPM, a gap in its MIG indexes, and three slices of seven that no instance covers.
    let mut older_mig = Device::new(Model::A100, 5).with_mig(&[(1, "2g.20gb"), (2, "3g.40gb"), (3, "1g.10gb")]);
    older_mig.mig.as_mut().unwrap()[0] = None;
    older_mig.jobs = vec![on_slice(1, rig.job("search", 30_000, 0.7))];

    let mut node = node_with(vec![exclusive, time_sliced, mps, mig, older_mig]);
    node.quirks = DriverQuirks {
        mps_listing: MpsListing::Overlapping,
        garbage_samples: true,
        growing_lists: true,
        ..DriverQuirks::default()
    };
    node
}

/// Runs both programs over the node, and compares their statement with the simulator's truth.
pub fn meter_and_bill(identity: Identity) {
    let mut rig = Rig::new(identity, "1s");
    let node = build(&mut rig);
    rig.simulate(&node);
    let aggregator = rig.start_aggregator();
    let began = Instant::now();
    let exporter = rig.start_exporter("state", Some(&aggregator.url()));
    for device in &node.devices {
        exporter.wait_for_metric("gpuledger_tenant_held_gpu_seconds_total", &[("gpu_uuid", &device.uuid)], 2.0);
    }
    let scrape = exporter.scrape();
    let scraped_at = Instant::now();
    assert!(exporter.stop().contains("nothing waits in the spool"));
    let max_seconds = began.elapsed().as_secs_f64();

    let statement = rig.statement();
    assert_eq!(statement["simulated"], true);
    let mut lines = 0;
    for device in &node.devices {
        let seconds = |metric| scrape.sum(metric, &[("gpu_uuid", &device.uuid)]).unwrap_or(0.0);
        let counted =
            seconds("gpuledger_tenant_held_gpu_seconds_total") + seconds("gpuledger_unheld_gpu_seconds_total");
        assert!(counted <= (scraped_at - began).as_secs_f64());
        lines += check_device(device, &statement, counted - TOLERANCE_SECONDS..max_seconds);
    }
    let tenants = statement["tenants"].as_array().unwrap();
    assert_eq!(tenants.iter().map(|tenant| tenant["lines"].as_array().unwrap().len()).sum::<usize>(), lines);
    let cents = |value: &Value| (decimal_value(value) * 100.0).round() as i64;
    assert_eq!(tenants.iter().map(|tenant| cents(&tenant["cost"])).sum::<i64>(), cents(&statement["total"]));

    // MPS clients are in both of the driver's lists, and sibling compute instances report the same memory. Each must
    // count once.
    let mib = |metric, labels: &[_]| scrape.sum(metric, labels).map(|bytes| bytes / f64::from(1 << 20));
    let [mps, mig] = [2, 3].map(|index| ("gpu_uuid", node.devices[index].uuid.as_str()));
    assert_eq!(mib("gpuledger_tenant_memory_bytes", &[mps]), Some(2_354.0 + 7_986.0));
    assert_eq!(
        mib("gpuledger_device_memory_used_bytes", &[mig, ("gpu_instance", "2")]),
        Some(4_000.0 + 13_526.0 + 27.0)
    );
    let seconds = |what: &str| scrape.sum(&format!("gpuledger_tenant_{what}_gpu_seconds_total"), &[mig]).unwrap();
    for (counter, per_busy) in [("sm_active", 0.8), ("tensor_active", 0.4), ("dram_active", 0.25)] {
        assert!((seconds(counter) / seconds("active") - per_busy).abs() < 1e-4, "{counter}");
    }
}

/// Compares one device's figures in the statement with the truth, and returns how many lines the device should have.
fn check_device(device: &Device, statement: &Value, plausible_seconds: std::ops::Range<f64>) -> usize {
    let model = device.spec().name;
    let find = |list: &Value, key: &str, name: &str| {
        list.as_array().unwrap().iter().find(|row| row[key] == name).unwrap().clone()
    };
    let seconds = |hours: &Value| decimal_value(hours) * 3_600.0;
    let assert_close = |what: &str, found: f64, expected: f64| {
        assert!(
            (found - expected).abs() <= TOLERANCE_SECONDS,
            "{model} {what}: {found} against {expected}\n{statement:#}"
        );
    };

    let balance = find(&statement["fleet"]["models"], "model", model);
    let metered = seconds(&balance["capacity_gpu_hours"]);
    assert!(plausible_seconds.contains(&metered), "{model} was metered for {metered} s, outside {plausible_seconds:?}");
    let mut truth = Truth::default();
    truth.add(device, 0..(metered * 1e3).round() as i64);

    // A stall of the sampler turns what no tenant held into unobserved time, and changes no bill.
    let unobserved = seconds(&balance["unobserved_gpu_hours"]);
    let all_unheld: f64 = truth.unheld.values().sum();
    for state in ["unattributed", "idle", "stranded", "down"] {
        let expected = truth
            .unheld
            .get(state)
            .map_or(0.0, |state_seconds| state_seconds - unobserved * state_seconds / all_unheld.max(1e-9));
        assert_close(state, seconds(&balance[format!("{state}_gpu_hours")]), expected);
    }

    // The tolerance is wide because the energy counter is read a moment after the clock, at both ends.
    let board_joules = decimal_value(&balance["energy_kwh"]) * 3.6e6;
    assert!(
        (board_joules / truth.board_joules - 1.0).abs() < 0.1,
        "{model}: {board_joules} J against {}",
        truth.board_joules
    );

    for ((tenant, sharing, profile), usage) in &truth.lines {
        let lines = find(&statement["tenants"], "tenant", tenant)["lines"].clone();
        let is_same_line = |line: &&Value| {
            line["model"] == model && line["sharing"] == *sharing && line["profile"].as_str().unwrap_or("") == profile
        };
        let what = format!("{tenant} {sharing} {profile}");
        let line = lines
            .as_array()
            .unwrap()
            .iter()
            .find(is_same_line)
            .unwrap_or_else(|| panic!("no line for {what}\n{statement:#}"));
        assert_close(&what, seconds(&line["gpu_hours"]), usage.held_gpu_seconds);
        assert_close(&format!("{what} cost"), decimal_value(&line["cost"]) / 100.0, usage.held_gpu_seconds);
        // Kilowatt-hours have six decimal places too, which is 3.6 J.
        let joules = decimal_value(&line["energy_kwh"]) * 3.6e6;
        assert!((joules - board_joules * usage.joules / truth.board_joules).abs() < 4.0, "{what}: {joules} J");
        if device.mig.is_some() && !device.spec().has_gpm {
            assert!(line["active_gpu_hours"].is_null(), "{what}");
        } else {
            let known = 1.0 - seconds(&line["activity_unknown_gpu_hours"]) / usage.held_gpu_seconds;
            assert_close(
                &format!("{what} activity"),
                seconds(&line["active_gpu_hours"]),
                usage.active_gpu_seconds * known,
            );
        }
    }
    truth.lines.len()
}
