//! Tests claims that match no GPU, and work on a GPU other than the one that was claimed.

use gpuledger_simulator::fleet::Device;
use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_tests::{Identity, Rig, eventually, node_with, program, run, wait_for_shares};
use serde_json::{Value, json};

use super::cluster::Cluster;

/// Waits until the aggregator has exactly one finding of this kind, and returns it.
fn wait_for_finding(rig: &Rig, kind: &str) -> Value {
    eventually(kind, || {
        let findings = run(&mut rig.gpuledger(&["findings", "--format", "json", "--kind", kind])).json();
        (findings.as_array().unwrap().len() == 1).then(|| findings[0].clone())
    })
}

#[test]
fn an_unrecognised_device_id_is_not_billed_as_a_whole_gpu_and_raises_a_finding_until_its_pod_is_gone() {
    let mut cluster = Cluster::new();
    let mut devices = vec![Device::new(Model::T4, 1), Device::new(Model::T4, 2), Device::new(Model::T4, 3)];
    let uuids: Vec<String> = devices.iter().map(|device| device.uuid.clone()).collect();
    cluster.pod("whole", json!({"nvidia.com/gpu": "1"}));
    cluster.kubelet.admit("whole", "whole", &[&uuids[2]]);
    // The pod is being deleted, so it holds its share for as long as the kubelet lists it.
    cluster.pod("shared", json!({"aliyun.com/gpu-mem": "3"}))["metadata"]["deletionTimestamp"] =
        "2026-01-01T00:00:00Z".into();
    let ids: Vec<String> = (0..3).map(|number| format!("{}-_-{number}", uuids[1])).collect();
    cluster.kubelet.admit_with_resources("shared", "shared", &[("aliyun.com/gpu-mem", &ids)]);
    devices[0].jobs.push(cluster.process(0.2));
    let aggregator = cluster.rig.start_aggregator();
    let exporter = cluster.start(devices.clone(), Some(&aggregator.url()));

    wait_for_shares(&exporter, &uuids[0], &[("shared", 0.2), ("unobserved", 0.8)]);
    wait_for_shares(&exporter, &uuids[1], &[("unobserved", 1.0)]);
    wait_for_shares(&exporter, &uuids[2], &[("whole", 1.0)]);
    let finding = wait_for_finding(&cluster.rig, "unplaced_claim");
    assert_eq!([&finding["tenants"], &finding["workload"]], [&json!(["shared"]), &json!("pod shared/shared")]);
    assert!(finding["summary"].as_str().unwrap().contains(&format!("{} of aliyun.com/gpu-mem", ids[0])), "{finding}");
    // The shipped alert rule selects these labels.
    exporter.wait_for_metric("gpuledger_findings", &[("kind", "unplaced_claim"), ("accepted", "false")], 0.0);

    devices[0].jobs.clear();
    cluster.rig.simulate(&node_with(devices));
    cluster.kubelet.remove("shared");
    wait_for_shares(&exporter, &uuids[1], &[("idle", 1.0)]);
    eventually("the finding to end", || (aggregator.body("/api/v1/findings").trim() == "[]").then_some(()));
}

#[test]
fn a_slurm_job_on_a_gpu_other_than_its_claim_and_one_whose_gpu_is_not_there_each_raise_a_finding() {
    let mut rig = Rig::new(Identity::Staged, "300ms");
    let stray = rig.job_in_cgroup("/slurm/uid_1500/job_77/step_0", 500, 0.5);
    let devices = vec![Device::new(Model::T4, 1), Device { jobs: vec![stray], ..Device::new(Model::T4, 2) }];
    let [claimed, used] = [0, 1].map(|index| devices[index].uuid.clone());
    let absent = Device::new(Model::T4, 9).uuid;
    rig.simulate(&node_with(devices));
    for (job, account, gpu) in [("77", "cv", &claimed), ("78", "nlp", &absent)] {
        let mut prolog = program("gpuledger-exporter");
        prolog.args(["slurm-prolog", "--job-dir"]).arg(rig.path("jobs")).env_clear();
        prolog.envs([("SLURM_JOB_ID", job), ("SLURM_JOB_UID", "1500"), ("SLURM_JOB_ACCOUNT", account)]);
        run(prolog.env("SLURM_JOB_GPUS", gpu)).succeeded();
    }
    let aggregator = rig.start_aggregator();
    let _exporter = rig.start_exporter("state", Some(&aggregator.url()));

    let stray = wait_for_finding(&rig, "unclaimed_use");
    assert_eq!([&stray["gpu_uuid"], &stray["details"]["claimed"]], [&json!(used), &json!([claimed])]);
    let unplaced = wait_for_finding(&rig, "unplaced_claim");
    assert_eq!(
        [&unplaced["tenants"], &unplaced["details"]["claims"]],
        [&json!(["nlp"]), &json!([format!("all of {absent}")])]
    );
}
