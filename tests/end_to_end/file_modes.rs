//! Tests that only their owner can read the files that hold tenants' figures, under the usual umask of 022.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use gpuledger_tests::{Daemon, Rig, batches, eventually, list_tree, program, run};

use crate::busy_node;

fn with_usual_umask(command: &Command) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#"umask 022 && exec "$@""#, "sh"]).arg(command.get_program()).args(command.get_args());
    shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell
}

/// Runs `gpuledger` in `folder` under the usual umask, and returns its output.
fn gpuledger(folder: &Path, arguments: &str) -> String {
    run(with_usual_umask(program("gpuledger").args(arguments.split(' '))).current_dir(folder)).succeeded()
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

/// Returns the paths at or below `path` to which the group or other users have any access.
fn exposed(path: &Path) -> Vec<PathBuf> {
    list_tree(path).into_iter().filter(|path| mode(path) & 0o077 != 0).collect()
}

/// Gives a tree the modes that the usual umask leads to.
fn expose(path: &Path) {
    for path in list_tree(path) {
        fs::set_permissions(&path, Permissions::from_mode(if path.is_dir() { 0o755 } else { 0o644 })).unwrap();
    }
}

fn make_folder(path: &Path) {
    fs::create_dir(path).unwrap();
    expose(path);
}

/// Books a minute, and checks the data folder while the server has it open.
fn fill_ledger(rig: &Rig) {
    let server = Daemon::start(&mut with_usual_umask(&rig.gpuledger(&["serve", "--listen", "127.0.0.1:0"])));
    let batch = batches::batch_body(&[batches::minute_span("GPU-1", "maple", 0)]);
    let (status, _) = batches::deliver(&server.url(), 1, 1, batch).unwrap();
    assert_eq!(status, 200);
    assert!(rig.path("data/ledger.duckdb.wal").exists());
    assert_eq!(exposed(&rig.path("data")), [""; 0].map(PathBuf::from));
    server.stop();
}

/// Each folder is paired with a command that writes to it.
const WRITERS: [(&str, &str); 3] = [
    ("data", "verify --data data"),
    ("archive", "archive write archive --data data"),
    ("split", "report --month 2025-03 --split split --data data"),
];

#[test]
fn folders_are_private_whether_they_are_new_made_beforehand_or_left_by_an_earlier_version() {
    for is_made_beforehand in [false, true] {
        let (rig, _) = busy_node(1, "1h");
        if is_made_beforehand {
            for name in ["data", "archive", "split", "restored"] {
                make_folder(&rig.path(name));
            }
        }
        fill_ledger(&rig);
        for (folder, command) in WRITERS {
            gpuledger(&rig.path(""), command);
            assert!(list_tree(&rig.path(folder)).len() > 1 && exposed(&rig.path(folder)).is_empty(), "{command}");
            expose(&rig.path(folder));
            gpuledger(&rig.path(""), command);
            assert!(exposed(&rig.path(folder)).is_empty(), "{command}, again");
        }
        gpuledger(&rig.path(""), "backup backup.duckdb --data data");
        gpuledger(&rig.path(""), "restore archive --data restored");
        assert!(exposed(&rig.path("backup.duckdb")).is_empty() && exposed(&rig.path("restored")).is_empty());
    }
}

#[test]
fn a_folder_that_the_user_owns_keeps_its_mode_and_only_gpuledgers_files_in_it_are_private() {
    let (rig, _) = busy_node(1, "1h");
    fill_ledger(&rig);
    let working = rig.path("working");
    let shared = rig.path("shared");
    make_folder(&working);
    make_folder(&shared);
    fs::write(shared.join("notes.txt"), "").unwrap();
    expose(&shared);
    for folder in [".", "../shared"] {
        gpuledger(&working, &format!("report --month 2025-03 --split {folder} --data ../data"));
        gpuledger(&working, &format!("archive write {folder} --data ../data"));
        gpuledger(&working, &format!("token create --role admin --data {folder}"));
    }
    assert_eq!(exposed(&working), [working.as_path()]);
    assert_eq!(exposed(&shared), [shared.clone(), shared.join("notes.txt")]);

    symlink(shared.join("notes.txt"), rig.path("data/scratch-link")).unwrap();
    gpuledger(&working, "verify --data ../data");
    assert_eq!([mode(&working), mode(&shared), mode(&shared.join("notes.txt"))], [0o755, 0o755, 0o644]);
}

#[test]
fn an_archive_that_was_shared_with_a_group_stays_shared() {
    let (rig, _) = busy_node(1, "1h");
    fill_ledger(&rig);
    gpuledger(&rig.path(""), "archive write archive --data data");
    run(Command::new("chmod").args(["-R", "g+rX"]).arg(rig.path("archive"))).succeeded();
    let shared = exposed(&rig.path("archive"));
    gpuledger(&rig.path(""), "archive write archive --data data");
    assert_eq!(exposed(&rig.path("archive")), shared);
}

#[test]
fn an_exporters_state_is_private_except_for_the_path_to_its_launch_sockets() {
    let (rig, _) = busy_node(1, "300ms");
    make_folder(&rig.path("state"));
    make_folder(&rig.path("state/spool"));
    let exporter = Daemon::start(&mut with_usual_umask(&rig.exporter_command("state", None)));
    exporter.wait_for_metric(crate::HELD, &[], 0.5);
    exporter.stop();
    assert!(list_tree(&rig.path("state/spool")).len() > 3);
    assert_eq!(
        exposed(&rig.path("state")),
        ["state", "state/launch", "state/launch/launch.sock", "state/launch/shim.sock"].map(|name| rig.path(name))
    );
}

#[test]
fn every_user_can_reach_the_progress_socket_of_serve_local() {
    let (rig, _) = busy_node(1, "1h");
    rig.replace_in_config("progress.sock", "run/gpuledger/progress.sock");
    let _server =
        Daemon::start(rig.on_simulated_host(&mut rig.gpuledger(&["serve", "--local", "--listen", "127.0.0.1:0"])));
    let socket = rig.path("run/gpuledger/progress.sock");
    eventually("the socket", || (socket.exists() && mode(&socket) == 0o666).then_some(()));
    assert_eq!(["run", "run/gpuledger"].map(|name| mode(&rig.path(name))), [0o755; 2]);
}
