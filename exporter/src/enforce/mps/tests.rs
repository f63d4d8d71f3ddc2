use std::fs;
use std::os::unix::fs::symlink;

use gpuledger_model::config::Mps;

use super::v3::Table;
use super::*;
use crate::collect::process::Proc;

#[test]
fn values_are_compared_by_what_they_mean() {
    let memory = Knob::Memory(String::new());
    for (knob, wanted, found, agrees) in [
        (&memory, "8192M", "8G", true),
        (&memory, "8192M", "8192 MiB", true),
        (&memory, "8192M", "7G", false),
        (&memory, "2047M", "1G", true),
        (&memory, "1023M", "1G", false),
        (&Knob::Threads, "33.37", "33.4", true),
        (&Knob::Threads, "25", "25.4", false),
        (&memory, "8192M", "unlimited", false),
        (&memory, "0M", "", true),
        (&Knob::Threads, "25", "25.0", true),
        (&Knob::Threads, "25", "100.00", false),
        (&Knob::Threads, "25", "Server not found", false),
        (&Knob::Priority, "1", "below-normal", true),
    ] {
        assert_eq!(knob.agrees(wanted, found), agrees, "{wanted} {found}");
    }
    let of = |list: &str| {
        Limits::of_environment("GPU-aaaa-1", |name| (name == MEMORY_VARIABLE).then(|| list.into())).memory_mib
    };
    assert_eq!(
        ["0=2G", "GPU-bbbb=1G,GPU-aaaa=512MB", "0=1G,1=2G", "lots"].map(of),
        [Some(2_048), Some(512), None, None]
    );
}

#[test]
fn a_v3_list_is_read_by_its_header_or_else_as_the_manual_has_it() {
    let pid = |text| {
        let table = Table::parse(text, &["name", "uid", "pid"])?;
        Some(Vec::from_iter(table.rows.iter().filter_map(|row| table.cell(row, &["pid"]).map(str::to_owned))))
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
    for place in usual.iter().chain(&["srv/mps", "home/mps", "home/mps/default/own"]) {
        fs::create_dir_all(host.join(place)).and_then(|()| fs::write(host.join(place).join("control"), "")).unwrap();
    }
    fs::create_dir(host.join("tmp/MIG-gone")).unwrap();
    for (pid, pipe) in [(1, "/srv/mps"), (2, "/home/mps/default/own"), (3, "/tmp/MIG-1"), (4, "/../a [host]/srv/mps")] {
        let folder = root.path().join(pid.to_string());
        fs::create_dir(&folder).and_then(|()| symlink(&host, folder.join("root"))).unwrap();
        fs::write(folder.join("environ"), format!("A=b\0{PIPE_VARIABLE}={pipe}\0")).unwrap();
    }
    let settings = Mps { host_root: host.clone(), pipe_directories: vec!["/no/such/folder".into()], ..Mps::default() };
    let found = find::pipes(&settings, &Proc::new(root.path().into()), &[1], &[2, 3, 4]);
    let expected = ["/no/such/folder".into()].into_iter().chain(usual.map(|own| host.join(own)));
    let expected = expected.chain(["1/root/srv/mps", "2/root/home/mps"].map(|own| root.path().join(own)));
    assert_eq!(Vec::from_iter(found.iter().map(|own| own.path.clone())), Vec::from_iter(expected));
    assert_eq!(Vec::from_iter(found.iter().filter(|own| own.of_claim || !own.is_trusted())), [&found[1], &found[8]]);
}

#[test]
fn two_containers_with_the_same_numbers_are_told_apart() {
    let root = tempfile::tempdir().unwrap();
    for (pid, inner, container) in [(100, 7, "a"), (101, 8, "a"), (200, 7, "b"), (201, 8, "b")] {
        let (folder, pipe) = (root.path().join(pid.to_string()), root.path().join(container).join("tmp/nvidia-mps"));
        [&folder.join("ns"), &pipe].iter().for_each(|own| fs::create_dir_all(own).unwrap());
        fs::write(pipe.join("control"), "")
            .and(fs::write(folder.join("status"), format!("NSpid:\t{pid}\t{inner}\n")))
            .unwrap();
        symlink(root.path().join(container), folder.join("root"))
            .and(symlink(container, folder.join("ns/pid")))
            .unwrap();
    }
    let (proc, settings) = (Proc::new(root.path().into()), Mps { host_root: root.path().into(), ..Mps::default() });
    let client =
        |pipe, pid| pids::place(&proc, pipe, Some(7), &[100, 200])?.client(&proc, pid, [8, 101, 201].into_iter());
    let [a, b] = &find::pipes(&settings, &proc, &[100, 200], &[])[..] else { panic!("there are two daemons") };
    assert_eq!([client(a, 8), client(b, 8), client(a, 0)], [Some(101), Some(201), None]);
}

#[test]
fn a_fuzzed_value_allows_nothing_beyond_its_knobs_range() {
    gpuledger_simulator::fuzz::fuzz(
        &["25.0", "100%", "8192M", "8 GiB", "unlimited", "below-normal"],
        10_000,
        |bytes| {
            let text = String::from_utf8_lossy(bytes);
            let knobs = [(Knob::Threads, 100.0), (Knob::Memory(String::new()), f64::INFINITY), (Knob::Priority, 1.0)];
            let allowed = knobs.iter().filter_map(|(knob, most)| Some((knob, most, knob.allowance(&text)?)));
            allowed
                .inspect(|&(knob, &most, own)| {
                    assert!((0.0..=most).contains(&own) && knob.agrees(&text, &text), "{knob}")
                })
                .count()
                > 0
        },
    );
}

#[test]
fn a_fuzzed_list_gives_only_names_that_are_safe_in_a_command() {
    let root = tempfile::tempdir().unwrap();
    // The tool is `sh`, whose script is a v3 command's first word, in a folder that is too long to be named.
    let pipe = root.path().join("p".repeat(100));
    fs::create_dir(&pipe).unwrap();
    ["server", "client"].iter().for_each(|noun| fs::write(pipe.join(noun), format!("cat {noun}.reply")).unwrap());
    let daemon = Daemon::at(&pipe, &Mps { command: "/bin/sh".into(), ..Mps::default() });
    let samples = [
        "Name,UID,PID,Status\ntraining,1000,48201,Ready\n~PID,Server,MAWS-NS\n48300,training,default\n48301,training/slow,7\n",
        "default,0,7,Faulted\n~8,default,GPU-1,capped\n",
    ];
    gpuledger_simulator::fuzz::fuzz(&samples, 150, |bytes| {
        for (noun, reply) in ["server", "client"].iter().zip(bytes.splitn(2, |&own| own == b'~')) {
            fs::write(pipe.join(format!("{noun}.reply")), reply).unwrap();
        }
        let Ok((_, Listing { servers, clients })) = daemon.list(Some(Protocol::V3)) else { return false };
        let scopes = clients.iter().flat_map(|(scope, _)| [&scope.server].into_iter().chain(&scope.namespace));
        for name in servers.iter().map(|own| &own.name).chain(scopes) {
            assert!(
                !name.starts_with('-') && name.chars().all(|own| own.is_ascii_alphanumeric() || "_-".contains(own))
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
