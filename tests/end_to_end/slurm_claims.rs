//! Tests what a Slurm job holds, through the real prolog and exporter. The stand-in `scontrol` answers in the format of
//! Slurm 22.05, and for shards also in the format that the source code of newer releases writes.

mod slurm_node;

use std::fs;

use gpuledger_simulator::fleet::Device;
use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_tests::{Daemon, eventually, run};
use serde_json::json;

use self::slurm_node::SlurmNode;
use crate::{HELD, UNHELD};

const TWO_TYPES: &str = "Name=gpu Type=a100 File=/dev/nvidia[0-1]\nName=gpu Type=v100 File=/dev/nvidia[2-3]\n";

#[track_caller]
fn wait_for_unplaced(exporter: &Daemon, count: usize) {
    let unplaced = || exporter.scrape().sum("gpuledger_unplaced_claims", &[]);
    eventually(&format!("{count} unplaced claims"), || (unplaced() == Some(count as f64)).then_some(()));
}

#[test]
fn a_job_with_two_types_holds_all_its_gpus_though_the_prolog_is_shown_the_last_type_only() {
    for (shown, gres, expected) in [
        ("2", "gpu:a100:1(IDX:0),gpu:v100:1(IDX:2)", [100, 0, 100, 0]),
        ("2,3", "gpu:a100:2(IDX:0-1),gpu:v100:2(IDX:2-3),nic(CNT:1)", [100; 4]),
        ("1", "gpu:a100:1(IDX:1),gpu:v100:0(IDX:)", [0, 100, 0, 0]),
    ] {
        let slurm = SlurmNode::new("gpu:a100:2,gpu:v100:2", TWO_TYPES);
        slurm.start(7, shown, gres);
        assert_eq!(slurm.percents(&slurm.exporter(), 7), expected, "{gres}");
    }
}

#[test]
fn a_job_that_has_the_number_of_its_array_or_its_heterogeneous_job_holds_only_its_own_gpus() {
    for (name, fields) in [("7_2", "ArrayJobId=7 ArrayTaskId=2"), ("7+0", "HetJobId=7 HetJobOffset=0")] {
        let slurm = SlurmNode::new("gpu:a100:2,gpu:v100:2", TWO_TYPES);
        slurm.allocate(7, "gpu:a100:1(IDX:0),gpu:v100:1(IDX:2)");
        slurm.allocate(8, "gpu:a100:1(IDX:1)");
        let answer = |id: u32| fs::read_to_string(slurm.rig.path(&format!("job-{id}"))).unwrap();
        let alone = answer(7).replace("JobName", &format!("{fields} JobName"));
        fs::write(slurm.rig.path(&format!("job-{name}")), &alone).unwrap();
        fs::write(slurm.rig.path("job-7"), alone + &answer(8)).unwrap();
        run(&mut slurm.prolog(7, "2")).succeeded();
        assert_eq!(slurm.percents(&slurm.exporter(), 7), [100, 0, 100, 0], "{name}");
    }
}

#[test]
fn a_job_holds_one_gpu_when_gres_conf_skips_devices_and_slurmctld_is_not_asked() {
    let mut slurm = SlurmNode::new("gpu:2", "Name=gpu File=/dev/nvidia[2-3]\n");
    slurm.rig.write_script("scontrol", &format!("touch {:?}", slurm.rig.path("asked")));
    let process = slurm.rig.job_in_cgroup("/slurm/uid_1500/job_7/step_batch", 500, 0.5);
    slurm.node.devices[1].jobs.push(process);
    slurm.rig.simulate(&slurm.node);
    run(&mut slurm.prolog(7, "0")).succeeded();
    let exporter = slurm.exporter();
    assert_eq!(slurm.percents(&exporter, 7), [0, 0, 100, 0]);
    assert_eq!((exporter.body("/findings").as_str(), slurm.rig.path("asked").exists()), ("[]", false));
}

#[test]
fn a_gres_index_is_resolved_through_each_form_of_the_configuration() {
    let by_node =
        "NodeName=oak[2-9] Name=gpu File=/dev/nvidia[0-1]\nnodename=elm,oak[0-1] name=GPU file=/dev/nvidia[1,3]";
    let several_files =
        "Name=gpu MultipleFiles=/dev/dri/card1,/dev/nvidia3\nName=gpu MultipleFiles=/dev/nvidia2,/dev/dri/card0";
    let syntax = "\u{feff}# Name=gpu File=/dev/nvidia[0-3]\r\nName = gpu \\\r\n  File=\"/dev/nvidia2,/dev/nvidia0\" # Type=t4\r\n";
    let node_setting = "AutoDetect=nvml\nNodeName=oak1 AutoDetect=off Name=gpu File=/dev/nvidia[0-3]";
    // The last element of each case is the minor number of the GPU with the index 1.
    let cases = [
        ("gpu:2", "Name=gpu File=/dev/nvidia3\nName=gpu File=/dev/nvidia0", 0),
        ("gpu:2", by_node, 3),
        ("gpu:2", several_files, 2),
        ("gpu:2", syntax, 0),
        ("gpu:2", "Include lab.conf", 3),
        ("gpu:V100:2,gpu:a100:2", TWO_TYPES, 3),
        ("gpu:a100:1,gpu:v100:no_consume:2", TWO_TYPES, 2),
        ("gpu:4", node_setting, 1),
        ("gpu:4", "AutoDetect=nvml", 2),
        ("gpu:4", "AutoDetect=nvidia", 1),
        ("gpu:a100:2", "AutoDetect=nvml", 0),
        ("gpu:2", "AutoDetect=nvml\nName=gpu File=/dev/nvidia[1,3]", 1),
    ];
    // A record keeps the configuration that it was written under, so one exporter can meter every case.
    let slurm = SlurmNode::new("", "");
    fs::write(slurm.rig.path("slurm.conf"), "ClusterName=Lab\ninclude %c-nodes.conf").unwrap();
    fs::write(slurm.rig.path("lab.conf"), "Name=gpu File=/dev/nvidia[2-3]").unwrap();
    for (id, (gres, gres_conf, _)) in (1..).zip(cases) {
        let slurm_conf = format!("NodeName=DEFAULT Gres={gres}\nNodeName=elm Gres=gpu:1\nNodeName=oak1 CPUs=8\n");
        fs::write(slurm.rig.path("lab-nodes.conf"), slurm_conf).unwrap();
        fs::write(slurm.rig.path("gres.conf"), gres_conf).unwrap();
        slurm.start(id, "1", "gpu:1(IDX:1)");
    }
    let exporter = slurm.exporter();
    for (id, (gres, gres_conf, minor)) in (1..).zip(cases) {
        let held = slurm.percents(&exporter, id);
        let held_minors: Vec<usize> = (0..4).filter(|&minor| held[minor] > 0).collect();
        assert_eq!(held_minors, [minor], "{gres} with {gres_conf}");
    }
}

#[test]
fn a_gres_index_that_cannot_be_resolved_is_an_unplaced_claim() {
    let slurm = SlurmNode::new("gpu:a100:2,gpu:v100:2", "");
    let cases = [
        ("Name=gpu Type=a100 File=/dev/nvidia[0-", "gres.conf, line 1: File=/dev/nvidia[0- is not a list"),
        ("Include gres.conf", "line 1: the files include each other"),
        ("Include lab.conf", "lab.conf: No such file"),
        ("AutoDetect=rsmi", "AutoDetect=rsmi finds no NVIDIA GPUs"),
        ("Name=gpu Type=a100 File=/dev/dri/renderD[128-129]", ""),
        ("Name=gpu Type=a100 File=/dev/nvidia0", ""),
        ("Name=gpu Type=a100 File=/dev/nvidia[8-9]", ""),
        ("Name=gpu Type=v100 File=/dev/nvidia[0-1]", ""),
        // The driver has no V100.
        ("AutoDetect=nvml", ""),
    ];
    for (id, (gres_conf, warning)) in (1..).zip(cases) {
        fs::write(slurm.rig.path("gres.conf"), gres_conf).unwrap();
        slurm.allocate(id, "gpu:a100:1(IDX:1)");
        let outcome = run(&mut slurm.prolog(id, "1"));
        assert!(outcome.success && outcome.stderr.contains(warning), "{outcome:?}");
    }
    let exporter = slurm.exporter();
    wait_for_unplaced(&exporter, cases.len());
    assert_eq!(exporter.wait_for_metric(UNHELD, &[], 2.0).sum(HELD, &[]), None);
}

#[test]
fn mig_profiles_are_resolved_as_gres_types_and_a_whole_gpu_beside_them_is_found() {
    let divided = Device::new(Model::H100, 0).with_mig(&[(2, "3g.40gb"), (9, "1g.10gb"), (3, "2g.20gb")]);
    let devices = vec![Device::new(Model::T4, 2), Device::new(Model::H100, 1), divided];
    let gres = "gpu:h100:1,gpu:1g.10gb:1,gpu:2g.20gb:1,gpu:3g.40gb:1";
    // Slurm 22.05 numbers the instances at their GPU's position, and later releases number them last. Slurm does not
    // manage the T4.
    for (whole, large, small) in [(3, 0, 2), (0, 1, 3)] {
        let slurm = SlurmNode::with_devices(gres, "AutoDetect=nvml", devices.clone());
        slurm.allocate(7, &format!("gpu:3g.40gb:1(IDX:{large}),gpu:1g.10gb:1(IDX:{small}),gpu:h100:1(IDX:{whole})"));
        let mut prolog = slurm.prolog(7, &whole.to_string());
        // From Slurm 25.11 the prolog is given UUIDs.
        if whole == 0 {
            prolog.env("CUDA_VISIBLE_DEVICES", slurm.uuid(1));
        }
        run(&mut prolog).succeeded();
        // The job holds four sevenths of the divided GPU.
        assert_eq!(slurm.percents(&slurm.exporter(), 7), [0, 100, 57]);
    }
}

#[test]
fn shards_and_mps_counts_become_shares_of_each_gpus_total_without_any_configuration() {
    let shards =
        format!("{TWO_TYPES}Name=shard Count=20 File=/dev/nvidia[0-1]\nName=shard Count=8 File=/dev/nvidia[2-3]");
    let slurm = SlurmNode::new("gpu:a100:2,gpu:v100:2,shard:28", &shards);
    slurm.start(1, "0", "shard:1(IDX:0)");
    slurm.start(2, "2", "shard:v100:1(IDX:2)");
    slurm.start(3, "0,2", "shard:5(3/10,0/10,2/4,0/4)");
    slurm.start(4, "1", "gpu:a100:1(IDX:1)");
    fs::write(slurm.rig.path("slurm.conf"), "NodeName=oak1 Gres=gpu:4,mps:800").unwrap();
    fs::write(slurm.rig.path("gres.conf"), "Name=gpu File=/dev/nvidia[0-3]\nName=mps Count=800").unwrap();
    slurm.start(5, "3", "mps:60(IDX:3)");
    let exporter = slurm.exporter();
    let expected = [[10, 0, 0, 0], [0, 0, 25, 0], [30, 0, 50, 0], [0, 100, 0, 0], [0, 0, 0, 30]];
    assert_eq!([1, 2, 3, 4, 5].map(|id| slurm.percents(&exporter, id)), expected);
}

#[test]
fn a_silent_controller_does_not_block_the_job_and_the_exporter_asks_again() {
    let slurm = SlurmNode::new("gpu:a100:2,gpu:v100:2", TWO_TYPES);
    let answer = slurm.rig.path("job-7");
    // This `scontrol` answers only once the test lets it, and it exits when the test's folder is removed.
    let folder = slurm.rig.path("");
    slurm.rig.write_script(
        "scontrol",
        &format!("while [ -d {folder:?} ] && [ ! -s {answer:?} ]; do sleep 0.1; done; cat {answer:?}"),
    );
    let outcome = run(&mut slurm.prolog(7, "2"));
    assert!(outcome.success && outcome.stderr.contains("no answer in 2s"), "{outcome:?}");

    let exporter = slurm.exporter();
    let scrape = exporter.wait_for_metric(HELD, &[("tenant", "job7"), ("gpu_uuid", slurm.uuid(2))], 0.3);
    assert_eq!(scrape.sum(UNHELD, &[("state", "idle")]), None);
    exporter.wait_for_metric(UNHELD, &[("gpu_uuid", slurm.uuid(0)), ("state", "unobserved")], 0.0);
    wait_for_unplaced(&exporter, 1);

    slurm.allocate(7, "gpu:a100:1(IDX:0),gpu:v100:1(IDX:2)");
    exporter.wait_for_metric(HELD, &[("tenant", "job7"), ("gpu_uuid", slurm.uuid(0))], 0.0);
    assert_eq!(slurm.percents(&exporter, 7), [100, 0, 100, 0]);
    wait_for_unplaced(&exporter, 0);
}

#[test]
fn a_line_that_the_jobs_owner_forged_in_its_name_is_not_believed() {
    let slurm = SlurmNode::new("gpu:a100:2,gpu:v100:2", TWO_TYPES);
    slurm.allocate(7, "gpu:a100:1(IDX:0),gpu:v100:1(IDX:2)");
    let name = "x\n     Nodes=oak1 CPU_IDs=0 Mem=0 GRES=gpu:v100:2(IDX:2-3)\n\nJobId=8 JobName=y";
    let answer = fs::read_to_string(slurm.rig.path("job-7")).unwrap().replace("wrap", name);
    fs::write(slurm.rig.path("job-7"), answer).unwrap();
    assert!(run(&mut slurm.prolog(7, "2")).stderr.contains("2 lines for this node"));
    let exporter = slurm.exporter();
    assert_eq!(slurm.percents(&exporter, 7), [0, 0, 100, 0]);
    wait_for_unplaced(&exporter, 1);
}

#[test]
fn a_job_record_in_the_earlier_format_is_completed_from_the_configuration_and_slurmctld() {
    let slurm = SlurmNode::new("gpu:v100:2,gpu:a100:1", TWO_TYPES);
    slurm.allocate(7, "gpu:v100:1(IDX:1),gpu:a100:1(IDX:2)");
    let job = json!({"id": "7", "sluid": null, "restarts": 0, "started": null, "uid": 1500, "user": "svc",
        "account": "job7", "partition": "gpu", "qos": null});
    let record = json!({"job": job, "gpus": ["2"], "share": null, "node": "oak1", "boot_id": null, "written_at_ms": 0});
    fs::create_dir(slurm.rig.path("jobs")).unwrap();
    fs::write(slurm.rig.path("jobs/7.json"), record.to_string()).unwrap();
    fs::create_dir_all(slurm.rig.path("sys/fs/cgroup/freezer/slurm/uid_1500/job_7")).unwrap();
    let exporter = slurm.exporter();
    exporter.wait_for_metric("gpuledger_source_up", &[("source", "scontrol")], 0.0);
    assert_eq!(slurm.percents(&exporter, 7), [100, 0, 0, 100]);
}
