//! Tests of cgroup paths, and of the resolver on a copy of /proc.

use std::fs;
use std::path::Path;

use gpuledger_model::config::Config;
use gpuledger_model::workload::{Attribute, Workload};
use gpuledger_node::bench::START;
use gpuledger_node::input::placement::{Placement, describe};
use gpuledger_node::input::reading::Process;
use gpuledger_service::config::{ConfigFile, LiveConfig};

use super::*;

const POD: &str = "0f3c9a52-7b1e-4d08-9c66-51aa20e4b7d3";

fn container(digit: &str) -> String {
    digit.repeat(64)
}

#[test]
fn a_pod_is_found_under_every_cgroup_driver() {
    let id = container("a");
    let outer = container("b");
    let escaped = POD.replace('-', "_");
    for file in [
        format!("4:memory:/kubepods/burstable/pod{POD}/{id}\n0::/system.slice/containerd.service\n"),
        format!("0::/kubepods.slice/kubepods-pod{escaped}.slice/cri-containerd-{id}.scope"),
        format!("0::/kubepods.slice/kubepods-pod{escaped}.slice/crio-{id}.scope/container\r\n"),
        format!(
            "3:cpu,cpuacct:/system.slice/containerd.service/kubepods-burstable-pod{escaped}.slice:cri-containerd:{id}"
        ),
        format!("0::/docker/{outer}/kubepods/pod{POD}/{id}"),
        format!("0::/../../pod{POD}/{id}"),
        format!("0::/kubepods/pod{POD}/{id}/kubepods/pod{}/{outer}", "1".repeat(32)),
    ] {
        assert_eq!(cgroup::locate(&file), Placement::Pod { uid: POD.into(), container_id: Some(id.clone()) }, "{file}");
    }
}

#[test]
fn jobs_containers_and_services_are_found_and_look_alikes_are_not() {
    let id = container("c");
    let user_service = "/user.slice/user-1500.slice/user@1500.service";
    let job = |id: &str| Placement::SlurmJob(id.into());
    for (path, expected) in [
        ("/slurm/uid_1500/job_77/step_0".to_owned(), job("77")),
        ("/system.slice/gpu07_slurmstepd.scope/job_78/step_batch/user/task_0".to_owned(), job("78")),
        ("/system.slice/slurmstepd.scope/s0123456789ABC/step_0".to_owned(), job("s0123456789ABC")),
        (format!("/system.slice/slurmstepd.scope/job_79/step_0/user/kubepods/pod{POD}/{id}"), job("79")),
        ("/slurm.slice/slurmstepd.scope/job_80/step_0".to_owned(), job("80")),
        ("/system.slice/a.service/b.slice/slurmstepd.scope/job_80".to_owned(), Placement::Unit("a.service".into())),
        ("/system.slice/slurmstepd.scope/system".to_owned(), Placement::Host),
        (format!("/system.slice/docker-{id}.scope"), Placement::Container(id.clone())),
        ("/system.slice/system-train.slice/train@1.service/sub".to_owned(), Placement::Unit("train@1.service".into())),
        (format!("{user_service}/slurm/uid_1500/job_77"), Placement::Host),
        (format!("{user_service}/system.slice/slurmstepd.scope/job_77"), Placement::Host),
        (format!("{user_service}/kubepods/pod{POD}"), Placement::Host),
        (format!("{user_service}/app.slice/train.service"), Placement::Host),
        (format!("/system.slice/notebook.service/kubepods/pod{POD}"), Placement::Unit("notebook.service".into())),
        ("/".to_owned(), Placement::Host),
    ] {
        assert_eq!(cgroup::locate(&format!("0::{path}")), expected, "{path}");
    }
}

#[test]
fn other_schedulers_are_found_at_the_root_only_and_hide_what_is_nested_in_them() {
    let id = container("c");
    let lxc = |name: &str| Placement::Lxc(name.into());
    let pbs = |job: &str| Placement::PbsJob(job.into());
    let task = |name: &str| Placement::NomadTask { allocation: POD.into(), task: name.into() };
    for (path, expected) in [
        ("/lxc.payload.maple".to_owned(), lxc("maple")),
        ("/lxc.payload.lab_maple/.lxc".to_owned(), lxc("lab_maple")),
        ("/lxc.payload/maple/init.scope".to_owned(), lxc("maple")),
        ("/lxc/101/ns/user.slice".to_owned(), lxc("101")),
        (format!("/lxc.payload.maple/system.slice/docker-{id}.scope"), lxc("maple")),
        (format!("/lxc.payload.maple/kubepods/pod{POD}/{id}"), lxc("maple")),
        ("/lxc.payload.maple/lxc.payload.birch".to_owned(), lxc("maple")),
        (format!("/nomad.slice/reserve.slice/{POD}.train.v2.scope"), task("train.v2")),
        (format!("/nomad.slice/{POD}.train.scope"), task("train")),
        (format!("/nomad/{POD}.train"), task("train")),
        (format!("/nomad/reserve/{POD}.train"), task("train")),
        (format!("/nomad/reserved/{POD}-train"), task("train")),
        (format!("/nomad.slice/share.slice/{POD}.docker-{id}.scope"), task(&format!("docker-{id}"))),
        ("/pbs_jobs.service/jobid/4711[3].oak.example.org".to_owned(), pbs("4711[3]")),
        ("/pbs_jobs.service/jobs/4711.1/3".to_owned(), pbs("4711")),
        ("/pbspro.service/jobid/4711.oak.orphan".to_owned(), pbs("4711")),
        (r"/pbspro.slice/pbspro-4711\x5b3\x5d.oak\x2d1.slice".to_owned(), pbs("4711[3]")),
        ("/pbspro/4711.oak".to_owned(), pbs("4711")),
        (format!("/torque/4711.oak/docker-{id}.scope"), pbs("4711")),
    ] {
        assert_eq!(cgroup::locate(&format!("0::{path}")), expected, "{path}");
        let version_1 = format!("4:freezer:{path}\n3:pids:/\n1:name=systemd:/system.slice/daemon.service\n");
        assert_eq!(cgroup::locate(&version_1), expected, "{path}");
        for delegated in ["/user.slice/user-7.slice/user@7.service", "/system.slice/notebook.service"] {
            assert_ne!(cgroup::locate(&format!("0::{delegated}{path}")), expected, "{path}");
        }
    }
    for (path, expected) in [
        (format!("/nomad.slice/docker-{id}.scope"), Placement::Container(id.clone())),
        (format!("/nomad/{POD}"), Placement::Host),
        ("/nomad.slice/share.slice".to_owned(), Placement::Host),
        ("/lxc.monitor.maple".to_owned(), Placement::Host),
        ("/pbs_jobs.service/jobid/system".to_owned(), Placement::Unit("pbs_jobs.service".into())),
    ] {
        assert_eq!(cgroup::locate(&format!("0::{path}")), expected, "{path}");
    }
}

#[test]
fn a_workload_has_its_cgroups_path_and_is_split_only_where_that_differs() {
    let (root, mut resolver) = resolver();
    let docker = format!("/system.slice/docker-{}.scope", container("a"));
    let deep = format!("/lxc.payload.maple/{}", "\u{1}\\".repeat(2_000));
    let cut = format!("/lxc.payload.maple/{}?", "?\\".repeat(115));
    let cases: [(&str, &str, Option<&str>); 9] = [
        ("/", "7", Some("/")),
        ("/user.slice/user-7.slice/session-3.scope", "7", Some("/user.slice/user-7.slice")),
        ("/lsf/lab/job.9", "7/lsf/lab/job.9", Some("/lsf/lab/job.9")),
        ("/system.slice/a.service", "a.service/7", Some("/system.slice/a.service")),
        ("/system.slice/a.service/team", "a.service/7/team", Some("/system.slice/a.service/team")),
        ("/../../lxc.payload.maple/init.scope", "lxc/maple/7/init.scope", Some("/lxc.payload.maple/init.scope")),
        ("/pbs_jobs.service/jobs/4711.1/3", "4711/7", Some("/pbs_jobs.service/jobs/4711.1")),
        (&format!("{docker}/inner"), &format!("{}/7", container("a")), Some(&docker)),
        ("/slurm/uid_7/job_77/step_0", "77", None),
    ];
    for (pid, (cgroup, id, path)) in (10..).zip(cases) {
        start(root.path(), pid, "python", 5, 7, cgroup);
        let process = resolver.identify(pid, 0);
        assert_eq!((&*process.owner.workload.id, process.owner.workload.get(Attribute::Cgroup)), (id, path));
    }
    start(root.path(), 9, "python", 5, 7, &deep);
    assert_eq!(resolver.identify(9, 0).owner.workload.get(Attribute::Cgroup), Some(&*cut));
}

/// Writes the files of a process into a copy of /proc.
fn start(root: &Path, pid: u32, name: &str, start_ticks: u64, uid: u32, cgroup: &str) {
    let folder = root.join(pid.to_string());
    fs::create_dir_all(&folder).unwrap();
    let zeros = |count| "0 ".repeat(count);
    fs::write(folder.join("stat"), format!("{pid} ({name}) S {}{start_ticks} {}0\n", zeros(18), zeros(29))).unwrap();
    fs::write(folder.join("status"), format!("Name:\t{name}\nUid:\t{uid}\t0\t0\t0\n")).unwrap();
    fs::write(folder.join("cgroup"), format!("0::{cgroup}\n")).unwrap();
}

/// Returns a resolver, and the folder in which it looks for /proc and for the container engines' files.
fn resolver() -> (tempfile::TempDir, Resolver) {
    let root = tempfile::tempdir().unwrap();
    let text =
        format!("[metadata]\nlabels = ['team']\n[containers]\ndocker_dir = {0:?}\npodman_dir = {0:?}", root.path());
    let config = LiveConfig::fixed(ConfigFile { config: Config::parse(&text).unwrap(), text });
    let resolver = Resolver::new(root.path().into(), config);
    (root, resolver)
}

fn tenant(process: &Process) -> Option<String> {
    let config = Config::parse("[[tenant]]\nname = 'vision'\nmatch = [{ uid = 3000001 }]").unwrap();
    config.tenants.name_on_node("c", &process.owner.workload, START).map(|tenant| tenant.name)
}

#[test]
fn two_users_in_one_cgroup_are_two_workloads_outside_a_scheduler() {
    let (root, mut resolver) = resolver();
    start(root.path(), 10, "a) S (b", 5, 3_000_001, "/system.slice/jupyter.service");
    start(root.path(), 11, "python", 5, 3_000_002, "/system.slice/jupyter.service");
    let first = resolver.identify(10, 0);
    let second = resolver.identify(11, 0);
    assert_ne!(first.owner.workload.id, second.owner.workload.id);
    assert_eq!(tenant(&first).as_deref(), Some("vision"));
    assert_eq!(tenant(&second).as_deref(), Some("3000002"));
    assert_eq!(first.id.start_ticks, Some(5));
}

#[test]
fn a_pod_cannot_bill_another_tenant_by_choosing_its_uid() {
    let (root, mut resolver) = resolver();
    start(root.path(), 10, "python", 5, 3_000_001, &format!("/kubepods/pod{POD}/{}", container("a")));
    let process = resolver.identify(10, 0);
    assert_eq!(tenant(&process), None);
    assert_eq!(process.owner.workload.get(Attribute::PodUid), Some(POD));
}

#[test]
fn a_reused_process_id_does_not_inherit_the_owner() {
    let (root, mut resolver) = resolver();
    start(root.path(), 10, "python", 5, 3_000_001, "/");
    for now_ms in [0, 60_000] {
        assert_eq!(tenant(&resolver.identify(10, now_ms)).as_deref(), Some("vision"));
    }
    start(root.path(), 10, "python", 6, 3_000_002, "/");
    assert_eq!(tenant(&resolver.identify(10, 61_000)).as_deref(), Some("3000002"));
}

#[test]
fn a_process_that_drops_its_privileges_follows_its_new_user() {
    let (root, mut resolver) = resolver();
    start(root.path(), 10, "python", 5, 0, "/");
    assert_eq!(tenant(&resolver.identify(10, 0)).as_deref(), Some("root"));
    start(root.path(), 10, "python", 5, 3_000_001, "/");
    assert_eq!(tenant(&resolver.identify(10, 1_000)).as_deref(), Some("vision"));
}

#[test]
fn a_process_that_has_gone_keeps_its_owner_for_one_reading_only() {
    let (root, mut resolver) = resolver();
    start(root.path(), 10, "python", 5, 3_000_001, "/");
    resolver.identify(10, 0);
    fs::remove_dir_all(root.path().join("10")).unwrap();
    assert_eq!(tenant(&resolver.identify(10, 1_000)).as_deref(), Some("vision"));
    assert_eq!(resolver.identify(10, 2_000).owner.workload, Workload::unknown());
}

#[test]
fn the_mps_server_is_known_by_its_short_name_or_its_command() {
    let (root, mut resolver) = resolver();
    for (pid, name) in [(10, "nvidia-cuda-mps"), (11, "sleep"), (12, "python")] {
        start(root.path(), pid, name, 5, 0, "/");
    }
    fs::write(root.path().join("11/cmdline"), "/usr/bin/nvidia-cuda-mps-server\0-x\0").unwrap();
    fs::write(root.path().join("12/cmdline"), "python\0nvidia-cuda-mps-server\0").unwrap();
    assert_eq!([10, 11, 12].map(|pid| resolver.identify(pid, 0).named_mps_server), [true, true, false]);
}

#[test]
fn a_user_cannot_take_another_containers_id() {
    let placement = cgroup::locate(&format!("0::/user.slice/user-7.slice/docker-{}.scope", container("a")));
    assert_eq!(placement, Placement::RootlessContainer { id: container("a"), uid: Some(7) });
    assert_eq!(describe(&placement, 7, "u").get(Attribute::ContainerId), None);
}

#[test]
fn a_process_whose_files_cannot_be_read_for_a_while_keeps_its_owner() {
    let (root, mut resolver) = resolver();
    start(root.path(), 10, "python", 5, 3_000_001, "/");
    resolver.identify(10, 0);
    fs::remove_file(root.path().join("10/stat")).unwrap();
    fs::create_dir(root.path().join("10/stat")).unwrap();
    for now_ms in [1_000, 2_000, 3_000] {
        assert_eq!(tenant(&resolver.identify(10, now_ms)).as_deref(), Some("vision"));
        resolver.forget_before(now_ms);
    }
}

#[test]
fn docker_and_podman_containers_have_their_names_images_and_allowed_labels() {
    let (root, mut resolver) = resolver();
    let docker = container("a");
    let podman = container("b");
    let config = serde_json::json!({"Name": "/triton", "Config": {"Image": "server:2", "Env": ["KEY=x"], "Labels": {"team": "v", "other": "x"}}});
    let list = serde_json::json!([{"id": container("c")}, {"id": podman, "names": ["train"], "metadata": r#"{"image-name":"torch:3"}"#}]);
    for (path, json) in
        [(format!("containers/{docker}/config.v2.json"), config), ("overlay-containers/containers.json".into(), list)]
    {
        fs::create_dir_all(root.path().join(&path).parent().unwrap()).unwrap();
        fs::write(root.path().join(path), json.to_string()).unwrap();
    }
    start(root.path(), 10, "python", 5, 0, &format!("/system.slice/docker-{docker}.scope"));
    start(root.path(), 11, "python", 5, 0, &format!("/machine.slice/libpod-{podman}.scope/container"));
    let mut facts = |pid| {
        let attributes = resolver.identify(pid, 0).owner.workload.attributes.clone();
        attributes
            .iter()
            .filter(|(key, _)| !["container_id", "cgroup"].contains(key))
            .map(|(key, value)| format!("{key}={value}"))
            .collect::<Vec<_>>()
    };
    assert_eq!(facts(10), ["container=triton", "image=server:2", "label:team=v", "uid=0", "user=root"]);
    assert_eq!(facts(11), ["container=train", "image=torch:3", "uid=0", "user=root"]);
    fs::remove_dir_all(root.path().join("containers")).unwrap();
    assert_eq!(facts(10)[0], "container=triton");
}

#[test]
fn a_rootless_container_is_its_users_whichever_subordinate_id_it_runs_as() {
    let (root, mut resolver) = resolver();
    let slice = "/user.slice/user-3000001.slice/user@3000001.service/user.slice";
    start(root.path(), 10, "python", 5, 100_999, &format!("{slice}/libpod-{}.scope", container("a")));
    assert_eq!(tenant(&resolver.identify(10, 0)).as_deref(), Some("vision"));
}

#[test]
fn a_reused_id_is_noticed_in_the_kernels_own_files_between_two_look_ups() {
    let (root, mut resolver) = resolver();
    let mut uid_with = |stat: String, uid, now_ms| {
        let link = root.path().join("7/stat");
        let _ = fs::remove_file(&link);
        start(root.path(), 7, "python", 0, uid, "/");
        fs::remove_file(&link).and_then(|()| std::os::unix::fs::symlink(stat, &link)).unwrap();
        resolver.identify(7, now_ms).owner.workload.id.clone()
    };
    let this_process = || format!("/proc/{}/stat", std::process::id());
    assert_eq!([0, 20_000].map(|now_ms| uid_with(this_process(), 52_001, now_ms)), ["52001"; 2]);
    // No look-up is due, so a change of user alone is not yet seen.
    assert_eq!(uid_with(this_process(), 52_002, 21_000), "52001");
    // Start times are counted in hundredths of a second.
    std::thread::sleep(std::time::Duration::from_millis(20));
    let mut later = std::process::Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
    assert_eq!(uid_with(format!("/proc/{}/stat", later.id()), 52_002, 22_000), "52002");
    later.wait().unwrap();
}
