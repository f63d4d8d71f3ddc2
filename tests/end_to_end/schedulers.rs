//! Tests claims and owners through the real exporter, with a stand-in kubelet. The tests in this file run without an
//! API server.

mod cluster;
mod dra;
mod fractions;
mod unplaced;

use std::fs;

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Job};
use gpuledger_tests::{Identity, Rig, decimal_value, eventually, node_with, program, run};
use serde_json::json;

use crate::{HELD, UNHELD};

const UP: &str = "gpuledger_source_up";

/// Starts a process in a pod whose name the exporter can find in the kubelet's log folder.
fn in_pod(rig: &mut Rig, namespace: &str, serial: u32, demand: f64) -> Job {
    let uid = format!("{serial:08}-0000-4000-8000-000000000000");
    fs::create_dir_all(rig.path(&format!("pods/{namespace}_p{serial}_{uid}"))).unwrap();
    rig.job_in_cgroup(&format!("/kubepods/pod{uid}/{serial:064}"), 500, demand)
}

#[test]
fn three_pods_of_one_namespace_that_time_slice_a_gpu_are_each_shown_under_labels_that_cannot_clash() {
    let mut rig = Rig::new(Identity::Staged, "1s");
    let jobs = [(1, 0.4), (2, 0.21), (3, 0.1)].map(|(serial, demand)| in_pod(&mut rig, "team", serial, demand));
    let device = Device { jobs: jobs.into(), ..Device::new(Model::T4, 1) };
    let kubelet = rig.start_kubelet();
    kubelet.replicate(&device.uuid, 4);
    for serial in 1..=3 {
        kubelet.admit("team", &format!("p{serial}"), &[&format!("{}::{serial}", device.uuid)]);
    }
    rig.simulate(&node_with(vec![device]));

    let scrape = rig.start_exporter("state", None).wait_for_metric(HELD, &[], 1.0);
    let observed = scrape.sum(HELD, &[]).unwrap() + scrape.sum(UNHELD, &[("state", "idle")]).unwrap()
        - scrape.sum(HELD, &[("basis", "bridged")]).unwrap_or(0.0);
    for (pod, busy) in [("p1", 0.4), ("p2", 0.21), ("p3", 0.1)] {
        let labels = [("tenant", "team"), ("workload_namespace", "team"), ("workload_name", pod)];
        let active = scrape.sum("gpuledger_workload_active_gpu_seconds_total", &labels).unwrap();
        assert!((active / observed - busy).abs() < 1e-6, "{pod}: {active} of {observed}");
    }
    for label in ["pod", "namespace", "container", "node", "job", "instance", "cluster", "service", "endpoint"] {
        assert!(!['{', ','].iter().any(|before| scrape.text().contains(&format!("{before}{label}="))), "{label}");
    }
}

#[test]
fn when_the_kubelet_stops_answering_known_owners_stay_and_the_failure_is_a_metric() {
    let mut rig = Rig::new(Identity::Staged, "1s");
    let busy = Device { jobs: vec![in_pod(&mut rig, "team", 1, 0.5)], ..Device::new(Model::T4, 1) };
    let node = node_with(vec![busy, Device::new(Model::T4, 2)]);
    let mut kubelet = rig.start_kubelet();
    kubelet.admit("team", "p1", &[&node.devices[0].uuid]);
    kubelet.admit("waiting", "p2", &[&node.devices[1].uuid]);
    rig.simulate(&node);
    let exporter = rig.start_exporter("state", None);
    exporter.wait_for_metric(UP, &[("source", "kubelet")], 0.0);

    kubelet.set_hung(true);
    let scrape = exporter.wait_for_metric(HELD, &[("tenant", "waiting"), ("basis", "estimated")], 0.3);
    assert_eq!(scrape.sum(UP, &[("source", "kubelet")]), Some(0.0));
    assert!(scrape.sum("gpuledger_source_errors_total", &[("source", "kubelet")]) >= Some(1.0));
    // Sampling went on through the five seconds of the unanswered call.
    assert!(scrape.sum(HELD, &[("tenant", "team"), ("basis", "measured")]) > Some(4.0));
    assert_eq!([scrape.sum(UNHELD, &[("state", "idle")]), scrape.sum(UNHELD, &[("state", "unattributed")])], [None; 2]);
    assert!(exporter.body("/health").contains("the source kubelet fails"));

    kubelet = rig.start_kubelet();
    kubelet.admit("team", "p1", &[&node.devices[0].uuid]);
    assert_eq!(
        exporter.wait_for_metric(UNHELD, &[("state", "idle")], 0.0).sum(UP, &[("source", "kubelet")]),
        Some(1.0)
    );
}

#[test]
fn a_claim_is_bridged_over_a_crash_unless_its_pod_was_force_deleted_meanwhile() {
    let mut rig = Rig::new(Identity::Staged, "300ms");
    let node = node_with(vec![Device::new(Model::T4, 1), Device::new(Model::T4, 2)]);
    let kubelet = rig.start_kubelet();
    for (serial, namespace) in [(1, "stays"), (2, "goes")] {
        in_pod(&mut rig, namespace, serial, 0.0);
        kubelet.admit(namespace, &format!("p{serial}"), &[&node.devices[serial as usize - 1].uuid]);
    }
    rig.simulate(&node);
    rig.start_exporter("state", None).wait_for_metric("gpuledger_spool_pending_batches", &[], 1.0);
    kubelet.remove("p2");
    let scrape =
        rig.start_exporter("state", None).wait_for_metric(HELD, &[("tenant", "stays"), ("basis", "measured")], 0.3);
    assert!(scrape.sum(HELD, &[("tenant", "stays"), ("basis", "bridged")]) > Some(0.0));
    assert_eq!(scrape.sum(HELD, &[("tenant", "goes")]), None);
}

#[test]
fn a_slurm_job_holds_what_was_allocated_whatever_it_asked_for_and_whatever_its_environment_says() {
    let mut rig = Rig::new(Identity::Staged, "1s");
    let job = rig.job_in_cgroup("/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0/user/task_0", 500, 0.5);
    let pid = job.pid.to_string();
    let proc = rig.path(&format!("proc/{pid}"));
    // The rig has linked `environ` to the real file, so the link must go before a forged one can be written.
    fs::remove_file(proc.join("environ")).unwrap();
    fs::write(proc.join("environ"), "SLURM_JOB_ACCOUNT=victim\0CUDA_VISIBLE_DEVICES=0\0").unwrap();
    let node = node_with(vec![Device::new(Model::T4, 1), Device { jobs: vec![job], ..Device::new(Model::T4, 2) }]);
    rig.simulate(&node);
    let hook = |name: &str| {
        let mut command = program("gpuledger-exporter");
        command.arg(name).arg("--job-dir").arg(rig.path("jobs")).env_clear();
        command.envs([("SLURM_JOB_ID", "77"), ("SLURM_JOB_SLUID", "s5K1KKYAYG5D00"), ("SLURM_JOB_UID", "1500")]);
        command.envs([("SLURM_JOB_ACCOUNT", "cv"), ("SLURM_JOB_GPUS", "1"), ("SLURM_GPUS_PER_NODE", "1")]);
        command
    };
    run(&mut hook("slurm-prolog")).succeeded();
    run(hook("slurm-prolog").env("SLURM_JOB_ID", "../77")).failed_with(&["SLURM_JOB_ID"]);
    let exporter = rig.start_exporter("state", None);
    let scrape = exporter.wait_for_metric(HELD, &[], 0.5);
    assert_eq!(scrape.sum(HELD, &[("tenant", "cv"), ("gpu_uuid", &node.devices[1].uuid)]), scrape.sum(HELD, &[]));

    let mut identify = program("gpuledger-exporter");
    identify.args(["identify", &pid, "--config"]).arg(rig.path("config.toml")).arg("--proc-root").arg(rig.path("proc"));
    let explained = run(&mut identify).json();
    assert_eq!([&explained["tenant"], &explained["claims"]], [&json!("cv"), &json!(["all of Slurm's GPU 1"])]);
    let steps = explained["steps"].to_string();
    let expected_steps =
        ["in the cgroup /system.slice", "knows it as Slurm job 77", "its slurm account names the tenant: cv"];
    assert!(expected_steps.iter().all(|step| steps.contains(step)), "{steps}");

    fs::write(proc.join("cgroup"), "0::/user.slice").unwrap();
    fs::write(proc.join("status"), "Uid: 1500").unwrap();
    assert!(run(&mut identify).succeeded().contains("On that GPU the process is billed under that grant, to cv."));

    run(&mut hook("slurm-epilog")).succeeded();
    rig.simulate(&node_with(vec![Device::new(Model::T4, 1), Device::new(Model::T4, 2)]));
    exporter.wait_for_metric(UNHELD, &[("gpu_uuid", &node.devices[1].uuid), ("state", "idle")], 0.0);
}

#[test]
fn a_squeue_that_hangs_blocks_neither_sampling_nor_the_job_mapping() {
    let mut rig = Rig::new(Identity::Staged, "1s");
    let job = rig.job_in_cgroup("/slurm/uid_52001/job_77/step_0", 500, 0.5);
    rig.simulate(&node_with(vec![Device { jobs: vec![job], ..Device::new(Model::T4, 1) }, Device::new(Model::T4, 2)]));
    let script = rig.write_script("squeue", "exec sleep 20");
    fs::create_dir(rig.path("mapping")).unwrap();
    fs::write(rig.path("mapping/0"), "77\n").unwrap();
    rig.set_config("slurm", &format!("job_mapping_dir = {:?}", rig.path("mapping")));
    rig.replace_in_config("squeue = ''", &format!("squeue = {script:?}"));
    let exporter = rig.start_exporter("state", None);
    exporter.wait_for_metric(HELD, &[("tenant", "vision")], 0.0);
    fs::write(rig.path("mapping/1"), "77\n").unwrap();
    let scrape = eventually("the second GPU", || {
        let scrape = exporter.scrape();
        let workloads = scrape.text().lines().filter(|line| line.starts_with("gpuledger_workload_info")).count();
        (workloads == 2).then_some(scrape)
    });
    assert_eq!(scrape.sum(UP, &[("source", "job_mapping")]), Some(1.0));
}

#[test]
fn a_gpu_that_is_bound_to_vfio_is_held_by_its_claim_with_activity_unknown_and_needs_no_driver() {
    let rig = Rig::new(Identity::Staged, "1s");
    for (bus, open) in [(0x1a, true), (0x1b, true), (0x1c, false)] {
        rig.stage_pci_gpu(bus, "vfio-pci", 0, open);
    }
    let kubelet = rig.start_kubelet();
    kubelet.admit("vms", "virt-launcher", &["0000:1a:00.0"]);
    let aggregator = rig.start_aggregator();
    // With no scenario, the stand-in says that the driver is not loaded.
    let exporter = rig.start_exporter("state", Some(&aggregator.url()));
    exporter.wait_for_metric(HELD, &[("tenant", "vms"), ("sharing", "exclusive"), ("basis", "measured")], 0.5);

    // Renaming the cluster creates neither new GPUs nor a silent node.
    rig.replace_in_config("timezone", "cluster = 'east'\ntimezone");
    exporter.send_sighup();
    let states = || {
        let nodes = run(&mut rig.gpuledger(&["nodes", "--format", "json"])).json();
        nodes.as_array().unwrap().iter().map(|node| format!("{} {}", node["state"], node["gpus"])).collect::<Vec<_>>()
    };
    eventually("the node to be in its new cluster", || {
        (states() == ["\"retired\" 0", "\"reporting\" 3"]).then_some(())
    });
    let (status, health) = exporter.get("/health");
    assert_eq!((status, health.lines().next()), (200, Some("3 of 3 GPUs are being read")));
    exporter.stop();

    let statement = rig.statement();
    let line = &statement["tenants"][0]["lines"][0];
    let fleet = &statement["fleet"];
    assert_eq!([&line["model"], &line["active_gpu_hours"]], [&json!("NVIDIA H100 80GB HBM3"), &json!(null)]);
    assert_eq!([&fleet["unattributed_gpu_hours"], &fleet["idle_gpu_hours"]], [&line["gpu_hours"]; 2]);
    assert!(decimal_value(&line["gpu_hours"]) > 0.0);
}

#[test]
fn a_gpu_keeps_its_uuid_when_it_moves_to_vfio() {
    let (rig, mut node) = crate::busy_node(1, "1s");
    rig.stage_pci_gpu(0x1a, "nvidia", 0, true);
    let exporter = rig.start_exporter("state", None);
    exporter.wait_for_metric(HELD, &[], 0.0);
    rig.stage_pci_gpu(0x1a, "vfio-pci", 0, false);
    let uuid = ("gpu_uuid", &*node.devices[0].uuid.clone());
    exporter.wait_for_metric("gpuledger_device_topology_info", &[uuid, ("virtualization", "vfio")], 0.0);
    node.devices[0].faults.push((gpuledger_simulator::fleet::Fault::Lost, gpuledger_simulator::fleet::ALWAYS));
    rig.simulate(&node);
    let scrape = exporter.wait_for_metric(UNHELD, &[uuid, ("state", "idle")], 1.0);
    assert_eq!((scrape.sum("gpuledger_device_info", &[]), scrape.sum(UNHELD, &[("state", "down")])), (Some(1.0), None));
}
