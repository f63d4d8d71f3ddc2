//! Tests the workloads of LXC, Nomad and PBS, and tenant rules that match on a cgroup's path.

use std::fs;
use std::path::{Path, PathBuf};

use gpuledger_simulator::fleet::Device;
use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_tests::{Identity, Rig, node_with, program, run};
use serde_json::json;

use crate::HELD;

fn cgroup_file(scheduler: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("end_to_end/cgroups/cgroup-{scheduler}.txt"))
}

/// Reads the cgroup's path from a scheduler's sample file.
fn cgroup_path(scheduler: &str) -> String {
    fs::read_to_string(cgroup_file(scheduler)).unwrap().trim().strip_prefix("0::").unwrap().to_owned()
}

#[test]
fn identify_names_the_container_task_or_job_and_still_prints_the_keys_that_are_always_there() {
    for (scheduler, key, name) in
        [("lxc", "container", "maple"), ("nomad", "nomad_task", "train"), ("pbs", "pbs_job", "4711")]
    {
        let ids =
            run(program("gpuledger-exporter").args(["identify", "--cgroup-file"]).arg(cgroup_file(scheduler))).json();
        assert_eq!(ids[key], name);
        for fixed in ["pod_uid", "container_id", "slurm_job", "unit"] {
            assert_eq!(ids.get(fixed), Some(&json!(null)), "{ids}");
        }
    }
}

#[test]
fn rules_match_a_container_a_task_a_job_and_a_path_on_the_node_and_in_the_aggregator() {
    let mut rig = Rig::new(Identity::Staged, "300ms");
    let look_alike = format!("/user.slice/user-52001.slice/user@52001.service{}", cgroup_path("lxc"));
    // All of these processes belong to one user. The last two share a GPU.
    let cgroups = [
        cgroup_path("lxc"),
        cgroup_path("nomad"),
        cgroup_path("pbs"),
        look_alike,
        "/lsf/a/7".into(),
        "/lsf/b/8".into(),
    ];
    let mut devices: Vec<Device> = (0..5).map(|serial| Device::new(Model::T4, serial)).collect();
    for (position, cgroup) in cgroups.iter().enumerate() {
        devices[position.min(4)].jobs.push(rig.job_in_cgroup(cgroup, 500, 0.3));
    }
    let node = node_with(devices);
    rig.simulate(&node);

    let with_rules = |rules: &[(&str, &str)]| -> String {
        rules.iter().map(|(name, rule)| format!("[[tenant]]\nname = '{name}'\nmatch = [{{ {rule} }}]\n")).collect()
    };
    let on_node = with_rules(&[
        ("lxc", "container = 'maple'"),
        ("nomad", "nomad_task = 'train'"),
        ("pbs", "pbs_job = 4711, unit = 'pbs_jobs.service'"),
        ("lsf", "cgroup = '/lsf/a/*'"),
    ]);
    rig.replace_in_config("[[tenant]]", &format!("{on_node}[[tenant]]"));

    let aggregator = rig.start_aggregator();
    let exporter = rig.start_exporter("state", Some(&aggregator.url()));
    for (tenant, gpu, name) in [("lxc", 0, "maple"), ("nomad", 1, "train"), ("pbs", 2, "4711")] {
        exporter.wait_for_metric(HELD, &[("tenant", tenant), ("gpu_uuid", &node.devices[gpu].uuid)], 0.0);
        exporter.wait_for_metric("gpuledger_workload_info", &[("tenant", tenant), ("workload_name", name)], 0.0);
    }
    for (tenant, gpu) in [("vision", 3), ("lsf", 4), ("vision", 4)] {
        exporter.wait_for_metric(HELD, &[("tenant", tenant), ("gpu_uuid", &node.devices[gpu].uuid)], 0.0);
    }
    exporter.stop();
    aggregator.stop();

    let tenants = || {
        let statement = rig.statement();
        let tenants = statement["tenants"].as_array().unwrap().iter();
        let mut names: Vec<String> = tenants.map(|tenant| tenant["tenant"].as_str().unwrap().to_owned()).collect();
        names.sort();
        names
    };
    assert_eq!(tenants(), ["lsf", "lxc", "nomad", "pbs", "vision"]);
    let later = with_rules(&[
        ("a", "cgroup = '/lxc.payload.maple/*'"),
        ("b", "cgroup = '/nomad.slice/*.train.scope'"),
        ("c", "cgroup = '/pbs_jobs.service/jobid/4711.oak'"),
        ("d", "cgroup = '/lsf/b/*'"),
    ]);
    rig.replace_in_config("[[tenant]]", &format!("{later}[[tenant]]"));
    assert_eq!(tenants(), ["a", "b", "c", "d", "lsf", "vision"]);
}
