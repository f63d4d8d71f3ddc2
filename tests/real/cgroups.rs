//! Identifies workloads from real cgroup files, which come from SPIRE's tests and from users' reports.

use std::fs;
use std::path::Path;

use gpuledger_tests::{program, run};

use crate::reference;

/// Returns the first eight characters of the pod's, container's and job's ids, with `-` for each that is absent.
fn identify(file: &Path) -> String {
    let identity = run(program("gpuledger-exporter").args(["identify", "--cgroup-file"]).arg(file)).json();
    let short = |key| identity[key].as_str().map_or("-".to_owned(), |id| id.chars().take(8).collect());
    ["pod_uid", "container_id", "slurm_job"].map(short).join(" ")
}

#[test]
fn every_file_resolves() {
    for (file, expected) in [
        ("cgroups_init_pid_in_pod", "d488cae9 34a2062f -"),
        ("cgroups_pid_in_crio_pod", "- 09bc3d7a -"),
        ("cgroups_pid_in_kind_pod", "a2830d0d 09bc3d7a -"),
        ("cgroups_pid_in_pod", "2c48913c 9bca8d63 -"),
        ("cgroups_pid_not_in_pod", "- - -"),
        ("systemd_cgroups_pid_in_pod", "2c48913c 9bca8d63 -"),
        ("systemd_crio_cgroups_pid_in_pod", "a2830d0d 09bc3d7a -"),
    ] {
        assert_eq!(identify(&reference(&format!("cgroup/{file}.txt"))), expected, "{file}");
    }
}

#[test]
fn every_line_resolves_and_the_look_alikes_to_no_job() {
    let table = fs::read_to_string(reference("cgroup/lines.tsv")).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let found = table.lines().skip(1).map(|row| {
        fs::write(&file, row.rsplit('\t').next().unwrap()).unwrap();
        identify(file.path())
    });
    let expected = "- 45490e76 -|- 6469646e -|- - 100|- - 1|- - 2|- - 3385|- - 42|- - s5K1KKYA|- - sEKNKTV3|- - -|- - -|\
        - 6469646e -|- 6469646e -|- 6469646e -|72f7f152 b2a10285 -|7fda01c4 e58a24d4 -|- - -|1e597579 a09bc17f -";
    assert_eq!(found.collect::<Vec<_>>(), expected.split('|').collect::<Vec<_>>());
}
