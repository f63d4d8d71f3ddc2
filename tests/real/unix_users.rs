//! Checks who may use the aggregator on a shared machine before it has a token, with real Unix users.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use gpuledger_model::wire::delivery::CONTENT_TYPE;
use gpuledger_tests::{Daemon, Identity, Rig, batches, list_tree, program, run};

const ROOT: u32 = 0;
const OWNER: u32 = 52_101;
const OTHER: u32 = 52_102;
/// The kernel also shows this uid for a user that a namespace does not map.
const NOBODY: u32 = 65_534;
const STATEMENT: &str = "/api/v1/statements/2025-03";

fn wrapped(wrapper: &str, command: &Command) -> Command {
    let mut words = wrapper.split(' ');
    let mut wrapped = Command::new(words.next().unwrap());
    wrapped.args(words).arg(command.get_program()).args(command.get_args());
    wrapped
}

/// Wraps a command to run as `uid`. It keeps the right to read any file, since the build may be in root's home.
fn as_user(uid: u32, command: &Command) -> Command {
    let capability = "--inh-caps=+dac_read_search --ambient-caps=+dac_read_search";
    wrapped(&format!("setpriv --reuid={uid} --regid={uid} --clear-groups {capability}"), command)
}

fn make_folder(rig: &Rig, name: &str, uid: u32) {
    fs::create_dir(rig.path(name)).unwrap();
    chown(rig.path(name), Some(uid), Some(uid)).unwrap();
}

fn serve_as(uid: u32, listen: &str) -> (Rig, Daemon) {
    let rig = Rig::new(Identity::Real, "1h");
    make_folder(&rig, "data", uid);
    let server = Daemon::start(&mut as_user(uid, &rig.gpuledger(&["serve", "--listen", listen])));
    (rig, server)
}

fn curl(uid: u32, server: &Daemon, path: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args(["--disable", "--silent", "--show-error", "--noproxy", "*", "--write-out", "%{http_code}"]);
    curl.arg(server.url() + path).uid(uid).gid(uid).current_dir("/");
    curl
}

/// Runs curl and returns the status and the body.
fn answer(curl: &mut Command) -> (u16, String) {
    let mut body = run(curl).succeeded();
    let status = body.split_off(body.len() - 3);
    (status.parse().unwrap(), body)
}

fn status(uid: u32, server: &Daemon, path: &str) -> u16 {
    answer(&mut curl(uid, server, path)).0
}

fn deliver(uid: u32, rig: &Rig, server: &Daemon, tenant: &str) -> u16 {
    let parcel =
        batches::named_batch(tenant.len() as u8, 1, batches::batch_body(&[batches::minute_span(tenant, tenant, 0)]));
    fs::write(rig.path("batch"), &parcel.body).unwrap();
    let mut curl = curl(uid, server, &parcel.path_and_query());
    curl.args(["--header", &format!("content-type: {CONTENT_TYPE}"), "--data-binary", "@-"]);
    answer(curl.stdin(File::open(rig.path("batch")).unwrap())).0
}

#[test]
fn until_there_is_a_token_only_the_servers_user_and_root_read_and_deliver() {
    for (owner, listen) in [(OWNER, "127.0.0.1:0"), (NOBODY, "[::1]:0"), (ROOT, "127.0.0.2:0")] {
        let (rig, server) = serve_as(owner, listen);
        assert_eq!([deliver(OTHER, &rig, &server, "forged"), deliver(owner, &rig, &server, "maple")], [403, 200]);
        for path in [STATEMENT, "/", "/metrics", "/api/v1/usage", "/allocation?window=1d", "/api/v1/audit"] {
            assert_eq!([owner, ROOT].map(|uid| status(uid, &server, path)), [200, 200], "{path}");
            let (status, refusal) = answer(&mut curl(OTHER, &server, path));
            assert!(status == 403 && refusal.contains("gpuledger token create"), "{path}: {status} {refusal}");
        }
        assert_eq!(status(OTHER, &server, "/health"), 200);
        let (_, statement) = answer(&mut curl(owner, &server, STATEMENT));
        assert!(statement.contains("maple") && !statement.contains("forged"), "{statement}");

        // What the refusal says to do lets the other user in.
        let token = run(&mut as_user(owner, &rig.gpuledger(&["token", "create", "--role", "viewer"]))).succeeded();
        assert_eq!(answer(curl(OTHER, &server, "/metrics").args(["--oauth2-bearer", token.trim()])).0, 200);
    }
}

#[test]
fn in_a_user_namespace_a_user_that_it_does_not_map_is_refused() {
    // With no map, the server and every client show as the same uid.
    for (wrapper, for_root) in [("unshare --user --map-root-user", 200), ("unshare --user", 403)] {
        let rig = Rig::new(Identity::Real, "1h");
        let server = Daemon::start(&mut wrapped(wrapper, &rig.gpuledger(&["serve", "--listen", "127.0.0.1:0"])));
        assert_eq!([ROOT, OTHER, NOBODY].map(|uid| status(uid, &server, STATEMENT)), [for_root, 403, 403]);
    }
}

#[test]
fn the_command_socket_refuses_another_user_whatever_its_mode() {
    let (rig, server) = serve_as(OWNER, "127.0.0.1:0");
    fs::set_permissions(rig.path("data/gpuledger.sock"), Permissions::from_mode(0o666)).unwrap();
    let create = rig.gpuledger(&["token", "create", "--role", "admin"]);
    run(&mut as_user(OTHER, &create)).failed_with(&["gpuledger serve"]);
    assert!(server.log().contains("refused a command from another Unix user"));
    assert_eq!(run(&mut rig.gpuledger(&["token", "list", "--format", "json"])).json(), serde_json::json!([]));
}

#[test]
fn any_user_reads_the_demo_and_none_but_its_owner_delivers_to_it() {
    let rig = Rig::new(Identity::Real, "1h");
    let demo = Daemon::start(program("gpuledger").args("demo --serve --month 2025-02 --listen 127.0.0.1:0".split(' ')));
    assert_eq!([status(OTHER, &demo, "/metrics"), deliver(OTHER, &rig, &demo, "forged")], [200, 403]);
    demo.stop();
}

#[test]
fn what_root_writes_for_the_service_stays_the_services() {
    let (rig, server) = serve_as(OWNER, "127.0.0.1:0");
    assert_eq!(deliver(OWNER, &rig, &server, "maple"), 200);
    server.stop();
    make_folder(&rig, "archive", OWNER);
    run(&mut rig.gpuledger(&["token", "create", "--role", "admin"])).succeeded();
    let tokens = run(&mut rig.gpuledger(&["token", "list", "--format", "json"])).json();
    run(&mut rig.gpuledger(&["token", "revoke", tokens[0]["id"].as_str().unwrap()])).succeeded();
    run(rig.gpuledger(&["archive", "write"]).arg(rig.path("archive"))).succeeded();
    let written = [list_tree(&rig.path("data")), list_tree(&rig.path("archive"))].concat();
    assert!(written.contains(&rig.path("data/revoked-tokens")) && written.len() > 10);
    for path in written {
        let metadata = path.metadata().unwrap();
        assert_eq!((metadata.uid(), metadata.mode() & 0o077), (OWNER, 0), "{}", path.display());
    }
}

/// Kubernetes sets up a volume with `fsGroup` in this way.
#[test]
fn a_folder_that_the_service_reaches_through_its_group_stays_open_to_it() {
    let rig = Rig::new(Identity::Real, "1h");
    make_folder(&rig, "data", ROOT);
    chown(rig.path("data"), None, Some(OWNER)).unwrap();
    fs::set_permissions(rig.path("data"), Permissions::from_mode(0o2770)).unwrap();
    let create = || rig.gpuledger(&["token", "create", "--role", "viewer"]);
    for mut command in [as_user(OWNER, &create()), create(), as_user(OWNER, &create())] {
        let outcome = run(&mut command);
        assert!(outcome.success && !outcome.stderr.contains("other users"), "{outcome:?}");
    }
    let modes = ["data", "data/ledger.duckdb"].map(|name| rig.path(name).metadata().unwrap().mode() & 0o7777);
    assert_eq!(modes, [0o2770, 0o600]);
}
