//! Follows jobs from `sbatch` to the statement, on a node with two types of GPU and a `gres.conf` that skips devices.
//!
//! The truth comes from Slurm alone. A job reports the device files that its cgroup lets it open, and the site's hooks
//! note when it got them and when it gave them back.

use std::collections::BTreeMap;
use std::fs;
use std::ops::RangeInclusive;
use std::os::unix::fs::PermissionsExt;

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Job};
use gpuledger_tests::{Daemon, Identity, Rig, decimal_value, eventually, node_with, run};
use serde_json::Value;

use super::{HELD, NOBODY, Slurm, UNHELD, stop_once_delivered};

const SAMPLE_SECONDS: f64 = 1.0;
/// `sacct` has whole seconds, and its job starts and ends at slurmctld, a little before the node hears of it.
const SACCT_SLACK_SECONDS: f64 = 2.0;
const SACCT: &str = "sacct --allusers --duplicates --parsable2 --starttime now-1hour --endtime now \
    --format JobID,JobIDRaw,Cluster,Account,User,UID,Partition,QOS,Start,End,Elapsed,NodeList,AllocTRES";

/// The types are in another order than in `slurm.conf`, and the first two devices are not Slurm's.
const GRES_CONF: &str = "NodeName=elsewhere Name=gpu Type=a100 File=/dev/nvidia[0-1]
Name=gpu Type=t4 File=/dev/nvidia[4-5]
Name=gpu Type=a100 File=/dev/nvidia[2-3]
Name=shard Count=16
";
const JOB: &str =
    "for minor in 2 3 4 5; do (: </dev/nvidia$minor) 2>&1 | grep -q permitted || echo $minor; done; sleep 6";

/// An account, how it asks, how many GPUs its jobs have together, and its share of each.
const JOBS: [(&str, &str, usize, f64); 5] = [
    ("both", "--gres gpu:a100:1,gpu:t4:1", 2, 1.0),
    ("shard", "--gres shard:1", 1, 0.25),
    ("array", "--gres gpu:1 --array 1-2", 2, 1.0),
    ("one", "--gres gpu:t4:1", 1, 1.0),
    ("exclusive", "--exclusive", 4, 1.0),
];

/// One job's hold on one GPU.
struct Hold {
    minor: usize,
    /// The shortest time is from the prolog's end to the epilog's start. The longest is from the prolog's start to the
    /// epilog's end.
    seconds: RangeInclusive<f64>,
}

fn holds(slurm: &Slurm, account: &str) -> Vec<Hold> {
    let mut holds = Vec::new();
    for output in fs::read_dir(slurm.folder.path().join(account)).unwrap().map(Result::unwrap) {
        let times = |hook: &str| -> Vec<f64> {
            let path = slurm.folder.path().join(format!("{hook}-{}", output.file_name().display()));
            fs::read_to_string(path).unwrap().lines().map(|line| line.parse().unwrap()).collect()
        };
        let prolog = times("prolog");
        let epilog = times("epilog");
        let seconds = epilog[0] - prolog[1]..=epilog[1] - prolog[0];
        let minors = fs::read_to_string(output.path()).unwrap();
        holds.extend(minors.lines().map(|minor| Hold { minor: minor.parse().unwrap(), seconds: seconds.clone() }));
    }
    holds
}

fn gpu_seconds(statement: &Value) -> BTreeMap<&str, f64> {
    let tenants = statement["tenants"].as_array().unwrap();
    tenants.iter().map(|tenant| (tenant["tenant"].as_str().unwrap(), decimal_value(&tenant["gpu_seconds"]))).collect()
}

fn run_jobs(slurm: &Slurm) {
    for (account, options, ..) in JOBS {
        let outputs = slurm.folder.path().join(account);
        fs::create_dir(&outputs).unwrap();
        fs::set_permissions(&outputs, fs::Permissions::from_mode(0o777)).unwrap();
        run(&mut slurm.command(&format!("sacctmgr -i add account {account}"))).succeeded();
        run(&mut slurm.command(&format!("sacctmgr -i add user nobody account={account}"))).succeeded();
        let mut sbatch = slurm.command(&format!("sbatch --uid {NOBODY} --chdir / --account {account} {options}"));
        sbatch.arg("--output").arg(outputs.join("%j")).args(["--wrap", JOB]).env("LC_ALL", "C");
        eventually("slurmctld to know the account", || run(&mut sbatch).success.then_some(()));
    }
    // Each account has a timeout of its own.
    for (account, ..) in JOBS {
        let mut squeue = slurm.command(&format!("squeue --noheader --account {account}"));
        eventually("the account's jobs to end", || run(&mut squeue).succeeded().is_empty().then_some(()));
    }
}

#[test]
fn jobs_on_two_types_are_billed_to_within_a_sample_and_sacct_agrees_and_is_not_counted_again() {
    let slurm = Slurm::with("gpu:a100:2,gpu:t4:2,shard:16", GRES_CONF, true);
    let rig = Rig::new(Identity::Real, "1s");
    // The stand-in's minor numbers run the other way from its indexes.
    let models = [Model::T4, Model::T4, Model::A100, Model::A100, Model::A100, Model::A100];
    let node = node_with((0..).zip(models).map(|(serial, model)| Device::new(model, serial)).collect());
    rig.simulate(&node);
    slurm.connect(&rig);
    rig.replace_in_config("interval = '150ms'\n", "");
    let aggregator = rig.start_aggregator();
    let exporter = Daemon::start(rig.exporter_command("state", Some(&aggregator.url())).args(["--node", &slurm.node]));
    let unused = [("gpu_uuid", node.devices[5].uuid.as_str()), ("state", "idle")];
    exporter.wait_for_metric(UNHELD, &unused, SAMPLE_SECONDS);

    run_jobs(&slurm);
    let watched = exporter.scrape().sum(UNHELD, &unused).unwrap();
    let scrape = exporter.wait_for_metric(UNHELD, &unused, watched + 2.0 * SAMPLE_SECONDS);
    assert_eq!(scrape.sum("gpuledger_unplaced_claims", &[]), Some(0.0));
    stop_once_delivered(exporter, &rig);
    let statement = rig.statement();
    let metered = gpu_seconds(&statement);
    assert_eq!(metered.len(), JOBS.len(), "{metered:?}");

    let export = eventually("slurmdbd to have each job's end", || {
        let text = run(slurm.command(SACCT).env("SLURM_TIME_FORMAT", "%s")).succeeded();
        let has_ended = |row: &&str| row.contains("|nobody|") && !row.contains("Unknown");
        // The array has two jobs.
        (text.lines().filter(has_ended).count() == JOBS.len() + 1).then_some(text)
    });
    fs::write(rig.path("jobs.txt"), export).unwrap();
    let import = |rig_with_ledger: &Rig| {
        run(rig_with_ledger.gpuledger(&["import", "--shards-per-gpu", "4"]).arg(rig.path("jobs.txt"))).succeeded();
        rig_with_ledger.statement()
    };
    let import_alone = import(&Rig::new(Identity::Real, "1s"));
    let imported = gpu_seconds(&import_alone);

    for (account, _, gpu_count, share) in JOBS {
        let holds = holds(&slurm, account);
        assert_eq!(holds.len(), gpu_count, "{account}");
        let mut on_gpus = 0.0;
        for (minor, device) in node.devices.iter().rev().enumerate() {
            let billed = scrape.sum(HELD, &[("tenant", account), ("gpu_uuid", &device.uuid)]).unwrap_or(0.0);
            let here = || holds.iter().filter(|hold| hold.minor == minor);
            let least: f64 = here().map(|hold| (hold.seconds.start() - SAMPLE_SECONDS) * share).sum();
            let most: f64 = here().map(|hold| (hold.seconds.end() + SAMPLE_SECONDS) * share).sum();
            assert!((least..=most).contains(&billed), "{account} on nvidia{minor}: {billed} s, not {least} to {most}");
            on_gpus += billed;
        }
        let truth: f64 = holds.iter().map(|hold| (hold.seconds.start() + hold.seconds.end()) / 2.0 * share).sum();
        let metered = metered[account];
        let imported = imported[account];
        println!("{account}: {truth:.2} GPU-seconds were held, {metered:.2} metered and {imported:.2} imported");
        assert!((metered - on_gpus).abs() < 0.01, "{account}: {on_gpus} s in the metrics");
        let slack = gpu_count as f64 * share * (SAMPLE_SECONDS + SACCT_SLACK_SECONDS);
        assert!((metered - imported).abs() <= slack, "{account}");
    }

    let import_beside = import(&rig);
    assert_eq!((gpu_seconds(&import_beside), &import_beside["total"]), (metered, &statement["total"]));
}

#[test]
fn a_job_that_is_confined_to_one_gpu_of_a_list_that_skips_devices_holds_that_one_alone() {
    let slurm = Slurm::with("gpu:2", "Name=gpu File=/dev/nvidia[2-3]\n", false);
    let rig = Rig::new(Identity::Real, "1s");
    slurm.connect(&rig);
    let (_, pid) = slurm.submit("--account cv --gres gpu:1");
    let mut node = node_with((0..4).map(|serial| Device::new(Model::H100, serial)).collect());
    // This one is /dev/nvidia2.
    node.devices[1].jobs.push(Job::new(pid, "cv", 1_000, 0.5));
    rig.simulate(&node);
    let exporter = rig.start_exporter("state", None);
    let scrape = exporter.wait_for_metric(HELD, &[("tenant", "cv")], 1.0);
    assert_eq!(scrape.sum(HELD, &[]), scrape.sum(HELD, &[("tenant", "cv"), ("gpu_uuid", &node.devices[1].uuid)]));
    assert_eq!(exporter.get("/findings").1, "[]");
}
