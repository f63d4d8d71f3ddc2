//! Tests the parsing of daemons' replies, and the search for daemons and their clients.

use std::fs;
use std::os::unix::fs::symlink;

use gpuledger_model::config::Mps;

use super::v3::Table;
use super::*;
use crate::collect::process::Proc;

#[test]
fn values_are_compared_by_what_they_mean() {
    let memory = LimitKind::Memory(String::new());
    for (kind, wanted, found, agrees) in [
        (&memory, "8192M", "8G", true),
        (&memory, "8192M", "8192 MiB", true),
        (&memory, "8192M", "7G", false),
        (&memory, "2047M", "1G", true),
        (&memory, "1023M", "1G", false),
        (&LimitKind::Threads, "33.37", "33.4", true),
        (&LimitKind::Threads, "25", "25.4", false),
        (&memory, "8192M", "unlimited", false),
        (&memory, "0M", "", true),
        (&LimitKind::Threads, "25", "25.0", true),
        (&LimitKind::Threads, "25", "100.00", false),
        (&LimitKind::Threads, "25", "Server not found", false),
        (&LimitKind::Priority, "1", "below-normal", true),
    ] {
        assert_eq!(kind.agrees(wanted, found), agrees, "{wanted} {found}");
    }
    let memory_limit = |list: &str| {
        Limits::from_environment("GPU-aaaa-1", |name| (name == MEMORY_VARIABLE).then(|| list.into())).memory_mib
    };
    assert_eq!(
        ["0=2G", "GPU-bbbb=1G,GPU-aaaa=512MB", "0=1G,1=2G", "lots"].map(memory_limit),
        [Some(2_048), Some(512), None, None]
    );
}

#[test]
fn a_v3_list_is_read_by_its_header_or_else_as_the_manual_has_it() {
    let pid = |text| {
        let table = Table::parse(text, &["name", "uid", "pid"])?;
        Some(table.rows.iter().filter_map(|row| table.cell(row, &["pid"]).map(str::to_owned)).collect::<Vec<_>>())
    };
    assert_eq!(pid("training,1000,48201,Ready,/run/nvidia-mps/training,GPU-abcd-1234,-").unwrap(), ["48201"]);
    assert_eq!(pid("Status, PID, Name\r\nReady, 7, a\r\n").unwrap(), ["7"]);
    assert_eq!([pid(""), pid("No servers found"), pid("Unknown command")], [Some(Vec::new()), Some(Vec::new()), None]);
}

#[test]
fn daemons_are_found_in_every_usual_place_once_and_a_clients_own_is_not_trusted() {
    let root = tempfile::tempdir().unwrap();
    let host = root.path().join("a [host]");
    let usual = [
        "var/lib/kubelet/plugins/gpu.nvidia.com/mps/uid-1a2b3/pipe",
        "tmp/nvidia-mps",
        "run/nvidia-mps",
        "run/nvidia/mps/gpu/pipe",
        "run/nvidia/mps/nvidia.com/gpu.shared/pipe",
        "tmp/MIG-1",
    ];
    for folder in usual.iter().chain(&["srv/mps", "home/mps", "home/mps/default/own"]) {
        fs::create_dir_all(host.join(folder)).and_then(|()| fs::write(host.join(folder).join("control"), "")).unwrap();
    }
    fs::create_dir(host.join("tmp/MIG-gone")).unwrap();
    for (pid, pipe) in [(1, "/srv/mps"), (2, "/home/mps/default/own"), (3, "/tmp/MIG-1"), (4, "/../a [host]/srv/mps")] {
        let folder = root.path().join(pid.to_string());
        fs::create_dir(&folder).and_then(|()| symlink(&host, folder.join("root"))).unwrap();
        fs::write(folder.join("environ"), format!("A=b\0{PIPE_VARIABLE}={pipe}\0")).unwrap();
    }
    let settings = Mps { host_root: host.clone(), pipe_directories: vec!["/no/such/folder".into()], ..Mps::default() };
    let found = find::pipes(&settings, &Proc::new(root.path().into()), &[1], &[2, 3, 4]);
    let mut expected = vec![PathBuf::from("/no/such/folder")];
    expected.extend(usual.map(|folder| host.join(folder)));
    expected.extend(["1/root/srv/mps", "2/root/home/mps"].map(|folder| root.path().join(folder)));
    assert_eq!(found.iter().map(|pipe| pipe.path.clone()).collect::<Vec<_>>(), expected);
    let special: Vec<_> = found.iter().filter(|pipe| pipe.serves_claim || !pipe.is_trusted()).collect();
    assert_eq!(special, [&found[1], &found[8]]);
}

#[test]
fn two_containers_with_the_same_numbers_are_told_apart() {
    let root = tempfile::tempdir().unwrap();
    for (pid, inner, container) in [(100, 7, "a"), (101, 8, "a"), (200, 7, "b"), (201, 8, "b")] {
        let folder = root.path().join(pid.to_string());
        let pipe = root.path().join(container).join("tmp/nvidia-mps");
        fs::create_dir_all(folder.join("ns")).unwrap();
        fs::create_dir_all(&pipe).unwrap();
        fs::write(pipe.join("control"), "").unwrap();
        fs::write(folder.join("status"), format!("NSpid:\t{pid}\t{inner}\n")).unwrap();
        symlink(root.path().join(container), folder.join("root")).unwrap();
        symlink(container, folder.join("ns/pid")).unwrap();
    }
    let proc = Proc::new(root.path().into());
    let settings = Mps { host_root: root.path().into(), ..Mps::default() };
    let client = |pipe, pid| {
        pids::locate_server(&proc, pipe, Some(7), &[100, 200])?.find_client(&proc, pid, [8, 101, 201].into_iter())
    };
    let [first, second] = &find::pipes(&settings, &proc, &[100, 200], &[])[..] else { panic!("there are two daemons") };
    assert_eq!([client(first, 8), client(second, 8), client(first, 0)], [Some(101), Some(201), None]);
}

#[test]
fn a_fuzzed_value_allows_nothing_beyond_the_range_of_its_limit() {
    let samples = ["25.0", "100%", "8192M", "8 GiB", "unlimited", "below-normal"];
    gpuledger_simulator::fuzz::fuzz(&samples, 10_000, |bytes| {
        let text = String::from_utf8_lossy(bytes);
        let mut is_valid = false;
        for (kind, max) in
            [(LimitKind::Threads, 100.0), (LimitKind::Memory(String::new()), f64::INFINITY), (LimitKind::Priority, 1.0)]
        {
            if let Some(allowance) = kind.allowance(&text) {
                assert!((0.0..=max).contains(&allowance) && kind.agrees(&text, &text), "{kind}");
                is_valid = true;
            }
        }
        is_valid
    });
}

#[test]
fn a_fuzzed_list_gives_only_names_that_are_safe_in_a_command() {
    let root = tempfile::tempdir().unwrap();
    // The tool is `sh`, whose script is a v3 command's first word, in a folder that is too long to be named.
    let pipe = root.path().join("p".repeat(100));
    fs::create_dir(&pipe).unwrap();
    for noun in ["server", "client"] {
        fs::write(pipe.join(noun), format!("cat {noun}.reply")).unwrap();
    }
    let daemon = Daemon::new(&pipe, &Mps { command: "/bin/sh".into(), ..Mps::default() });
    let samples = [
        "Name,UID,PID,Status\ntraining,1000,48201,Ready\n~PID,Server,MAWS-NS\n48300,training,default\n48301,training/slow,7\n",
        "default,0,7,Faulted\n~8,default,GPU-1,capped\n",
    ];
    gpuledger_simulator::fuzz::fuzz(&samples, 150, |bytes| {
        for (noun, reply) in ["server", "client"].iter().zip(bytes.splitn(2, |&byte| byte == b'~')) {
            fs::write(pipe.join(format!("{noun}.reply")), reply).unwrap();
        }
        let Ok((_, Listing { servers, clients })) = daemon.list(Some(Protocol::V3)) else { return false };
        let scopes = clients.iter().flat_map(|(scope, _)| [&scope.server].into_iter().chain(&scope.namespace));
        for name in servers.iter().map(|server| &server.name).chain(scopes) {
            assert!(
                !name.starts_with('-')
                    && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter))
            );
        }
        !clients.is_empty()
    });
}

#[test]
fn a_fuzzed_v2_reply_is_a_list_of_numbers_or_a_refusal() {
    gpuledger_simulator::fuzz::fuzz(&["48201\n48305\n", "7"], 10_000, |bytes| {
        let text = String::from_utf8_lossy(bytes);
        v2::pids(&text).inspect(|pids| assert_eq!(pids.len(), text.split_whitespace().count())).is_some()
    });
}
