//! Tests XIDs, the error events that the driver reports for a GPU.

use chrono::Utc;
use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::health::Xid;
use gpuledger_simulator::fleet::{ALWAYS, Device, Fault, Job};
use gpuledger_tests::{Daemon, Identity, Rig, Scrape, eventually, node_with};

use crate::telemetry::{ACTIVE, ACTIVITY};
use crate::{HELD, busy_node};

const XIDS: &str = "gpuledger_device_xid_errors_total";
const TENANT_XIDS: &str = "gpuledger_tenant_xid_errors_total";

/// Builds an XID that happens at this moment.
pub fn xid(code: u64, gpu_instance: Option<u32>) -> Xid {
    Xid { at_ms: Utc::now().timestamp_millis(), code, gpu_instance }
}

#[test]
fn repeated_and_different_xids_are_counted_by_code_and_by_the_tenants_that_they_hit() {
    let mut rig = Rig::new(Identity::Staged, "1s");
    rig.replace_in_config("series_expiry = '3s'", "series_expiry = '1h'");
    let shared = Device {
        jobs: vec![rig.job("vision", 1_000, 0.2), rig.job("speech", 1_000, 0.2)],
        ..Device::new(Model::T4, 0)
    };
    let jobs = vec![rig.job("vision", 1_000, 0.2), Job { slice: 1, ..rig.job("search", 1_000, 0.2) }];
    let mut node = node_with(vec![
        shared,
        Device { jobs, ..Device::new(Model::H100, 1).with_mig(&[(1, "3g.40gb"), (2, "4g.40gb")]) },
    ]);
    rig.simulate(&node);
    let exporter = rig.start_exporter("state", None);
    for tenant in ["speech", "search"] {
        exporter.wait_for_metric(HELD, &[("tenant", tenant)], 0.0);
    }

    node.devices[0].health.xids = vec![xid(31, None), xid(31, None), xid(43, None)];
    // XID 94 ends the process that it hits.
    node.devices[1].health.xids.push(xid(94, Some(2)));
    node.devices[1].jobs.pop();
    rig.simulate(&node);
    let scrape = exporter.wait_for_metric(XIDS, &[], 3.0);
    assert_eq!(["31", "43", "94"].map(|code| scrape.sum(XIDS, &[("xid", code)])), [Some(2.0), Some(1.0), Some(1.0)]);
    let hit = |scrape: &Scrape, code| {
        ["vision", "speech", "search"].map(|name| scrape.sum(TENANT_XIDS, &[("tenant", name), ("xid", code)]))
    };
    assert_eq!([hit(&scrape, "31"), hit(&scrape, "94")], [[Some(2.0), Some(2.0), None], [None, None, Some(1.0)]]);
    let seen_at = scrape.sum("gpuledger_device_last_xid_timestamp_seconds", &[("xid", "43")]).unwrap();
    assert!(
        (node.devices[0].health.xids[2].at_ms / 1_000 - 1..=Utc::now().timestamp() + 1).contains(&(seen_at as i64))
    );

    // A GPU that falls off the bus still reports its XID, and a tenant that left long before is not counted as hit.
    exporter.wait_for_metric(HELD, &[("tenant", "speech")], scrape.sum(HELD, &[("tenant", "speech")]).unwrap() + 0.5);
    node.devices[1].faults.push((Fault::Lost, ALWAYS));
    node.devices[1].health.xids.push(xid(79, None));
    rig.simulate(&node);
    assert_eq!(hit(&exporter.wait_for_metric(XIDS, &[("xid", "79")], 0.0), "79"), [Some(1.0), None, None]);
    assert!(exporter.stop().contains("XID 79: GPU has fallen off the bus"));
}

#[test]
fn activity_that_reads_zero_on_a_busy_gpu_after_xid_31_is_unknown() {
    let (mut rig, mut node) = busy_node(1, "1s");
    node.devices.push(Device {
        jobs: vec![rig.job("speech", 1_000, 0.5)],
        ..Device::new(Model::H100, 1).with_mig(&[(1, "3g.40gb")])
    });
    rig.simulate(&node);
    let exporter = Daemon::start(rig.exporter_command("state", None).arg("--dcgm"));
    for tenant in ["vision", "speech"] {
        exporter.wait_for_metric(ACTIVE, &[("tenant", tenant)], 0.0);
    }

    for device in &mut node.devices {
        device.health.xids.push(xid(31, None));
        device.faults.push((Fault::StuckAtZero, ALWAYS));
    }
    rig.simulate(&node);
    let shown = [ACTIVITY, "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE"];
    let unknown = |scrape: &Scrape| shown.iter().all(|metric| scrape.sum(metric, &[]).is_none());
    let before = eventually("the activity to be unknown", || Some(exporter.scrape()).filter(unknown));
    let after = exporter.wait_for_metric(HELD, &[], before.sum(HELD, &[]).unwrap() + 1.0);
    assert!(unknown(&after) && after.sum(ACTIVE, &[]) == before.sum(ACTIVE, &[]));

    for device in &mut node.devices {
        device.faults.clear();
    }
    rig.simulate(&node);
    exporter.wait_for_metric(ACTIVITY, &[("unit", "graphics")], 0.9);
}
