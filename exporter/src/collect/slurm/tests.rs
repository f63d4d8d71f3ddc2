//! Tests that feed in records, mappings, cgroups and the answers of `squeue`, and check the GPU time that the node
//! books.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use gpuledger_model::workload::Attribute;
use gpuledger_node::bench::*;
use gpuledger_node::input::placement::{Placement, describe};
use gpuledger_node::input::reading::{Layout, Process};
use gpuledger_node::input::slurm::{AutoDetect, ConfiguredGpu};
use gpuledger_node::input::view::{DeviceName, Target};

use super::gres::{GresConf, NodeGres};
use super::job::Job;
use super::mapping::Mapping;
use super::record::Record;
use super::squeue::Answer;
use super::*;

/// A Slurm node whose files the test provides.
struct Node {
    bench: Bench,
    state: State,
    evidence: Evidence,
    /// The jobs that `squeue` was to be asked about in the last run.
    asked: Vec<String>,
}

fn job(id: &str, account: &str) -> Job {
    Job { id: id.into(), uid: Some(1_500), user: Some("svc".into()), account: Some(account.into()), ..Job::default() }
}

fn in_job(pid: u32, name: &str, activity: f64) -> Process {
    running(pid, describe(&Placement::SlurmJob(name.into()), 1_500, "svc"), 500, activity)
}

fn mapped(target: Target, ids: &[&str]) -> Mapping {
    Mapping { target, job_ids: ids.iter().map(|&id| id.into()).collect() }
}

impl Node {
    fn new(config: &str, layouts: Vec<Layout>) -> Node {
        Node {
            bench: Bench::new(config, layouts),
            state: State::default(),
            evidence: Evidence::default(),
            asked: vec![],
        }
    }

    /// Gives a job its record and its cgroup.
    fn start(&mut self, job: Job, gpus: &[&str], share: Option<f64>) {
        self.evidence.cgroups.extend(job.names().last().cloned());
        let gpus = gpus.iter().map(|&gpu| gpu.to_owned()).collect();
        self.evidence.records.push(Record {
            job,
            gpus,
            share,
            written_at_ms: self.bench.uptime_ms,
            ..Record::default()
        });
    }

    /// Adds a file to the job mapping.
    fn map(&mut self, index: u32, ids: &[&str]) {
        self.evidence.mappings.push(mapped(Target::Device(DeviceName::Index(index)), ids));
    }

    /// Changes what the driver shows on a GPU.
    fn set_layout(&mut self, index: usize, layout: Layout) {
        let (_, current) = &mut self.bench.gpus[index];
        *current = layout;
    }

    /// Builds a view from the evidence, lets the time pass, and returns what was booked.
    fn run(&mut self, seconds: i64) -> Vec<String> {
        let queries = self.state.update(&self.evidence, self.bench.uptime_ms);
        self.asked = queries.into_iter().map(|query| query.name).collect();
        self.bench.view = SchedulerView { active: true, ..self.state.view(&self.evidence, self.bench.uptime_ms) };
        self.bench.run(seconds)
    }

    fn holders(&self) -> Vec<&str> {
        self.bench.spans.iter().take(self.bench.gpus.len()).map(|span| span.records[0].holder.state()).collect()
    }
}

#[test]
fn a_job_is_billed_to_its_account_on_the_gpu_that_was_allocated_by_index_or_by_uuid() {
    for (config, gpu, holders) in [
        ("", "2".to_owned(), ["idle", "idle", "held"]),
        ("[slurm]\ngpu_numbering = 'minor'", "2".to_owned(), ["held", "idle", "idle"]),
        ("", gpu(1), ["idle", "held", "idle"]),
    ] {
        let mut node = Node::new(config, vec![with(vec![]); 3]);
        node.start(job("77", "cv"), &[&gpu], None);
        assert_eq!(node.run(10), ["cv 10 measured", "idle 20"]);
        assert_eq!(node.holders(), holders);
        assert_eq!(node.asked.len(), 0);
    }
}

#[test]
fn an_opaque_id_and_the_users_own_login_are_the_jobs_and_another_user_is_not() {
    let login = running(2, describe(&Placement::Host, 1_500, "svc"), 500, 0.1);
    let mut node = Node::new("", vec![with(vec![in_job(1, "s5K1KKYAYG5D00", 0.5), login])]);
    node.start(Job { sluid: Some("s5K1KKYAYG5D00".into()), ..job("77", "cv") }, &["0"], None);
    assert_eq!(node.run(20), ["cv 20 measured"]);
    assert_eq!(node.bench.kinds(), [""; 0]);
    assert_eq!(node.bench.workloads()[0].get(Attribute::SlurmJob), Some("77"));

    node.set_layout(0, with(vec![of_user(3, "guest", 500, 0.25)]));
    assert_eq!(node.run(20), ["cv 16 estimated", "guest 4 estimated"]);
    assert_eq!(node.bench.kinds(), ["unclaimed_use"]);
}

#[test]
fn shards_and_mig_instances_are_shares_and_an_index_beside_mig_is_not_guessed() {
    let mut node = Node::new("", vec![with(vec![]), sliced(vec![(1, vec![])]), with(vec![in_job(1, "79", 0.5)])]);
    node.start(job("77", "a"), &[&gpu(0)], Some(0.25));
    node.start(job("78", "b"), &["MIG-0"], None);
    node.start(job("79", "c"), &["0"], None);
    assert_eq!(node.run(28), ["a 7 measured", "b 4 measured", "c 28 measured", "idle 21", "stranded 24"]);
    assert_eq!(node.bench.unplaced(), 1);
    assert_eq!(node.bench.kinds(), ["unplaced_claim"]);
}

#[test]
fn a_detected_gpu_is_bridged_over_a_restart_though_the_others_have_not_been_read_yet() {
    let mut node = Node::new("", vec![with(vec![]); 3]);
    node.start(job("77", "cv"), &["0"], None);
    let gpus = vec![ConfiguredGpu { gres_type: None, device: None }; 3];
    let autodetect = Some(AutoDetect::Nvml);
    let gres = NodeGres { gpus, autodetect, one_type: true, shared: None, shared_counts: Vec::new() };
    node.evidence.records[0].gres = Some(GresConf::Read(gres));
    node.run(1);
    node.bench.restart(100);
    assert_eq!(node.run(1)[..2], ["cv 100 bridged", "cv 1 measured"]);
}

#[test]
fn the_files_of_a_mig_instance_are_followed_through_the_drivers_table() {
    let table = || "config 1\ngpu1/gi2/access 156\ngpu1/gi2/ci0/access 157\ngpu1/gi2/ci1/access 158\n".to_owned();
    let device = |files: &str| gres::device(&conf::expand(files).unwrap(), table);
    let instance =
        |compute_instance| Target::Instance { device: DeviceName::Minor(1), gpu_instance: 2, compute_instance };
    assert_eq!(device("/dev/nvidia1,/dev/nvidia-caps/nvidia-cap[156,158]"), instance(Some(1)));
    assert_eq!(device("/dev/nvidia-caps/nvidia-cap156"), instance(None));
    for files in ["/dev/nvidia1,/dev/nvidia-caps/nvidia-cap[56,57]", "/dev/nvidia[0-1]", "/dev/dri/renderD128"] {
        assert!(matches!(device(files), Target::Unknown(_)), "{files}");
    }
}

#[test]
fn a_record_whose_epilog_never_ran_ends_when_squeue_says_so_or_its_gpu_is_given_again_or_it_expires() {
    let abandoned = || {
        let mut node = Node::new("", vec![with(vec![])]);
        node.start(job("77", "cv"), &["0"], None);
        node.run(1);
        node.evidence.cgroups.clear();
        node.run(40);
        assert_eq!(node.run(1), ["cv 1 measured"]);
        assert_eq!(node.asked, ["77"]);
        node
    };
    let mut node = abandoned();
    node.state.answered("77", Answer::Over, node.bench.uptime_ms);
    assert_eq!(node.run(10), ["idle 10"]);

    let mut node = abandoned();
    node.start(job("78", "nlp"), &["0"], None);
    assert_eq!(node.run(10), ["nlp 10 measured"]);
    node.evidence.records.pop();
    assert_eq!(node.run(10), ["idle 10"]);

    let mut node = abandoned();
    node.run(58);
    assert_eq!(node.run(900), ["cv 500 estimated", "unobserved 400"]);
    // The job turns out to be an allocation with no step on this node.
    node.state.answered("77", Answer::Holding(job("77", "cv")), node.bench.uptime_ms);
    assert_eq!(node.run(10), ["cv 10 measured"]);
}

#[test]
fn a_requeued_job_is_not_bridged_from_its_earlier_run() {
    let mut node = Node::new("", vec![with(vec![])]);
    node.start(job("77", "cv"), &["0"], None);
    node.run(1);
    node.bench.restart(100);
    node.evidence.records[0].job.restarts = 1;
    assert_eq!(node.run(1), ["cv 1 measured", "unobserved 100"]);
}

#[test]
fn a_mapped_job_has_the_user_of_its_processes_until_squeue_gives_its_account() {
    let mut node = Node::new("", vec![with(vec![in_job(1, "77", 0.1)]), with(vec![of_user(2, "guest", 500, 0.5)])]);
    node.map(0, &["77", "78"]);
    node.map(1, &["9.pbs-server"]);
    assert_eq!(node.run(20), ["guest 20 measured", "svc 10 measured", "unattributed 10"]);
    assert_eq!(node.bench.kinds(), [""; 0]);
    assert_eq!(node.asked, ["77", "78"]);

    node.state.answered("77", Answer::Holding(job("77", "cv")), node.bench.uptime_ms);
    node.state.answered("78", Answer::Over, node.bench.uptime_ms);
    node.set_layout(1, with(vec![]));
    assert_eq!(node.run(20), ["cv 20 measured", "guest 20 measured"]);
}

#[test]
fn a_mapping_file_reads_the_same_however_it_was_saved_and_a_bad_one_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let files: [(&str, &[u8]); 5] = [
        ("0", b"\xef\xbb\xbf77\r\n\r\n 78 \r\n77\r\n"),
        ("2.10", b"79"),
        ("GPU-1", b"80"),
        ("3.swp", b"81"),
        ("4", b"8\x072"),
    ];
    for (name, content) in files {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let listing = mapping::read(folder.path()).unwrap();
    let instance = Target::Instance { device: DeviceName::Index(2), gpu_instance: 10, compute_instance: None };
    let whole = Target::Device(DeviceName::Index(0));
    assert_eq!(listing.keys().collect::<Vec<_>>(), ["0", "2.10", "4"]);
    assert_eq!(listing["0"], Ok(mapped(whole, &["77", "78"])));
    assert_eq!(listing["2.10"], Ok(mapped(instance, &["79"])));
    assert!(listing["4"].as_ref().unwrap_err().ends_with("/4: line 1 is not a job id"));
}

#[test]
fn what_a_jobs_owner_could_have_written_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("77.json");
    let world_writable = fs::Permissions::from_mode(0o777);
    fs::write(&path, serde_json::json!(Record { job: job("77", "cv"), ..Record::default() }).to_string()).unwrap();
    let read = || record::read(folder.path()).map(Option::unwrap);
    let mut entries = BTreeMap::new();
    assert!(folder::refresh(&mut entries, read().unwrap()));
    fs::set_permissions(&path, world_writable.clone()).unwrap();
    assert!(read().unwrap()["77.json"].is_err());
    // What was known of the file stays. Without that, the listing is incomplete.
    assert!(folder::refresh(&mut entries, read().unwrap()));
    assert_eq!(entries.len(), 1);
    assert!(!folder::refresh(&mut BTreeMap::new(), read().unwrap()));
    fs::set_permissions(folder.path(), world_writable).unwrap();
    assert!(read().unwrap_err().contains("anyone can write"));
}

#[test]
fn jobs_are_found_among_the_cgroups_of_either_version() {
    let mount = tempfile::tempdir().unwrap();
    for path in [
        "freezer/slurm/uid_1500/job_1/step_0",
        "system.slice/n1_slurmstepd.scope/job_2",
        "system.slice/slurmstepd.scope/s5K1KKYAYG5D00",
        "system.slice/slurmstepd.scope/system",
        "user.slice/slurmstepd.scope/job_3",
        "slurm.slice/slurm-gpu.slice/slurmstepd.scope/job_4",
        "system.slice/slurmstepd.scope/job_5",
        "freezer/slurm/uid_1500/job_6/step_0",
    ] {
        fs::create_dir_all(mount.path().join(path)).unwrap();
    }
    for (path, text) in [
        ("freezer/slurm/uid_1500/job_1/cgroup.procs", ""),
        ("freezer/slurm/uid_1500/job_1/step_0/cgroup.procs", "7\n"),
        ("freezer/slurm/uid_1500/job_6/cgroup.procs", ""),
        ("freezer/slurm/uid_1500/job_6/step_0/cgroup.procs", ""),
        ("system.slice/n1_slurmstepd.scope/job_2/cgroup.events", "populated 1\n"),
        ("system.slice/slurmstepd.scope/job_5/cgroup.events", "populated 0\n"),
    ] {
        fs::write(mount.path().join(path), text).unwrap();
    }
    assert_eq!(cgroup::jobs(mount.path()).into_iter().collect::<Vec<_>>(), ["1", "2", "4", "s5K1KKYAYG5D00"]);
}

#[test]
fn a_job_from_before_the_prolog_raises_no_finding_and_keeps_its_account_over_a_restart_without_slurmctld() {
    let mut node = Node::new("", vec![with(vec![in_job(1, "77", 0.5)])]);
    node.evidence.cgroups.insert("77".into());
    node.run(1);
    node.state.answered("77", Answer::Holding(job("77", "cv")), node.bench.uptime_ms);
    node.run(1);
    node.bench.restart(10);
    node.state = State::new(node.state.described());
    assert_eq!(node.run(20), ["cv 10 bridged", "cv 20 measured"]);
    assert_eq!(node.bench.kinds(), [""; 0]);
    assert_eq!(node.asked.len(), 0);
}

#[test]
fn a_mapped_job_that_has_been_started_again_elsewhere_holds_nothing_here() {
    let mut node = Node::new("", vec![with(vec![])]);
    node.map(0, &["77"]);
    for (started, held) in [("09:00", "cv 40 measured"), ("09:00", "cv 40 measured"), ("11:00", "idle 40")] {
        node.run(0);
        node.state.answered(
            "77",
            Answer::Holding(Job { started: Some(started.into()), ..job("77", "cv") }),
            node.bench.uptime_ms,
        );
        assert_eq!(node.run(40), [held]);
    }
}

#[test]
fn squeue_is_not_asked_again_about_a_job_that_it_does_not_know() {
    let mut node = Node::new("", vec![with(vec![])]);
    node.evidence.cgroups.insert("77".into());
    node.run(100);
    assert!(node.state.awaits_answer());
    node.state.answered("77", Answer::Over, node.bench.uptime_ms);
    node.run(100);
    assert_eq!(node.asked.len(), 0);
    assert!(!node.state.awaits_answer());
}
