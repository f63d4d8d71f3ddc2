//! Tests bearer tokens, from the command that creates one to the node that presents it.

use std::fs;

use gpuledger_tests::{Daemon, decimal_value, eventually, get, run};

use crate::{HELD, busy_node};

const ATTEMPTS: &str = "gpuledger_push_attempts_total";

/// Requests `/metrics` with a bearer token, and returns the status and the body.
fn get_metrics(server: &Daemon, token: &str) -> (u16, String) {
    get(&format!("{}/metrics", server.url()), &[("authorization", &format!("Bearer {}", token.trim()))])
}

fn metrics_status(server: &Daemon, token: &str) -> u16 {
    let (status, _) = get_metrics(server, token);
    status
}

#[test]
fn a_node_keeps_its_usage_until_it_has_a_token_and_no_secret_is_logged_or_stored() {
    let (rig, _) = busy_node(1, "300ms");
    let aggregator = rig.start_aggregator();
    let create =
        |role: &str| run(&mut rig.gpuledger(&["token", "create", "--role", role, "--expires", "1d"])).succeeded();
    let node = create("node");
    let viewer = create("viewer");
    let file = rig.path("token");
    fs::write(&file, &viewer).unwrap();
    let exporter = Daemon::start(rig.exporter_command("state", Some(&aggregator.url())).arg("--token-file").arg(&file));
    eventually("the refusal", || exporter.log().contains("a token of the role node").then_some(()));
    let held = exporter.wait_for_metric(HELD, &[], 0.5).sum(HELD, &[]).unwrap();

    // The file has a byte order mark and CRLF, as an editor on Windows would save it.
    fs::write(&file, format!("\u{feff}{}\r\n", node.trim())).unwrap();
    exporter.wait_for_metric(ATTEMPTS, &[("outcome", "stored")], 0.0);

    let scrape = || metrics_status(&aggregator, &viewer);
    assert_eq!([aggregator.status("/health"), aggregator.status("/metrics"), scrape()], [200, 401, 200]);
    let listed = run(&mut rig.gpuledger(&["token", "list", "--format", "json"])).json();
    run(&mut rig.gpuledger(&["token", "revoke", listed[1]["id"].as_str().unwrap()])).succeeded();
    assert_eq!(scrape(), 401);
    let audit = run(&mut rig.gpuledger(&["audit"])).succeeded();
    assert!(audit.matches("create_token").count() == 2 && audit.contains("revoke_token"), "{audit}");

    let mut written = [exporter.stop(), aggregator.stop(), audit, listed.to_string()].concat();
    for file in fs::read_dir(rig.path("data")).unwrap() {
        written += &String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap_or_default());
    }
    assert!(!written.contains(node.trim()) && !written.contains(viewer.trim()));
    assert!(decimal_value(&rig.statement()["gpu_seconds"]) >= held);
}

#[test]
fn serve_local_goes_on_metering_once_there_is_a_token() {
    let (rig, _) = busy_node(1, "1h");
    run(&mut rig.gpuledger(&["token", "create", "--role", "admin"])).succeeded();
    let viewer = run(&mut rig.gpuledger(&["token", "create", "--role", "viewer"])).succeeded();
    let server =
        Daemon::start(rig.on_simulated_host(&mut rig.gpuledger(&["serve", "--local", "--listen", "127.0.0.1:0"])));
    let held = eventually("held time", || {
        let (_, metrics) = get_metrics(&server, &viewer);
        gpuledger_tests::Scrape(metrics).sum(HELD, &[]).filter(|&seconds| seconds > 0.5)
    });
    server.stop();
    assert!(decimal_value(&rig.statement()["gpu_seconds"]) >= held);
}

#[test]
fn a_secret_from_a_file_can_be_given_again_and_a_new_one_replaces_the_token_of_that_name() {
    let (rig, _) = busy_node(1, "1h");
    let adopt = |secret: &str| {
        fs::write(rig.path("secret"), secret).unwrap();
        run(rig
            .gpuledger(&["token", "create", "--role", "node", "--name", "fleet"])
            .arg("--from-file")
            .arg(rig.path("secret")))
    };
    adopt("short").failed_with(&["32 to 256"]);
    for letter in ["a", "a", "b"] {
        assert_eq!(adopt(&letter.repeat(32)).succeeded(), "");
    }
    adopt(&"a".repeat(32)).failed_with(&["revoked"]);
    let listed = run(&mut rig.gpuledger(&["token", "list", "--format", "json"])).json();
    let is_valid: Vec<bool> = listed.as_array().unwrap().iter().map(|token| token["revoked"].is_null()).collect();
    assert_eq!(is_valid, [false, true]);
}

#[test]
fn with_no_token_or_password_every_route_on_loopback_refuses_a_foreign_host() {
    let (rig, _) = busy_node(1, "1h");
    let aggregator = rig.start_aggregator();
    let exporter = rig.start_exporter("state", None);
    let status = |server: &Daemon, path: &str, host: &str| {
        let (status, _) = get(&(server.url() + path), &[("host", host)]);
        status
    };
    for (server, findings_path) in [(&aggregator, "/api/v1/findings"), (&exporter, "/findings")] {
        for path in ["/metrics", "/", findings_path] {
            let hosts = ["rebound.example:9410", "localhost.rebound.example", "localhost:9410", "[::1]"];
            assert_eq!(hosts.map(|host| status(server, path, host)), [403, 403, 200, 200], "{path}");
        }
        assert_eq!(["/health", "/else"].map(|path| status(server, path, "rebound.example")), [403; 2]);
    }

    let token = run(&mut rig.gpuledger(&["token", "create", "--role", "viewer"])).succeeded();
    let headers = [("host", "ledger.example"), ("authorization", &format!("Bearer {}", token.trim()))];
    let (token_status, _) = get(&(aggregator.url() + "/metrics"), &headers);
    assert_eq!(token_status, 200);
}

#[test]
fn creating_a_tenant_token_says_whose_figures_it_can_see() {
    let (rig, _) = busy_node(1, "1h");
    rig.replace_in_config("name = 'vision'", "name = 'vision'\nparent = 'research'");
    rig.replace_in_config("name = 'speech'", "name = 'speech'\nparent = 'vision'");
    let note = |tenant| run(&mut rig.gpuledger(&["token", "create", "--role", "tenant", "--tenant", tenant])).stderr;
    let of_parent = note("research");
    assert!(of_parent.contains("its descendants, which are now vision, speech\n") && !of_parent.contains("[[tenant]]"));
    assert!(note("vision").contains("its descendants, which are now speech\n"));
    assert!(note("search").contains("note: it sees what is billed to \"search\""));
    assert!(note("reserach").contains("no [[tenant]] or parent is named \"reserach\""));
}

#[test]
fn a_restore_does_not_revive_a_revoked_token() {
    let (rig, _) = busy_node(1, "1h");
    let create = |name| run(&mut rig.gpuledger(&["token", "create", "--role", "viewer", "--name", name])).succeeded();
    let secrets = ["leaked", "kept"].map(create);
    let statuses = || {
        let server = rig.start_aggregator();
        let statuses = secrets.each_ref().map(|secret| metrics_status(&server, secret));
        server.stop();
        statuses
    };
    let backup = rig.path("backup.duckdb");
    run(rig.gpuledger(&["backup"]).arg(&backup)).succeeded();
    let listed = run(&mut rig.gpuledger(&["token", "list", "--format", "json"])).json();
    run(&mut rig.gpuledger(&["token", "revoke", listed[0]["id"].as_str().unwrap()])).succeeded();

    fs::remove_file(rig.path("data/ledger.duckdb")).unwrap();
    let stderr = run(rig.gpuledger(&["restore"]).arg(&backup)).stderr;
    assert!(stderr.contains("(kept) is valid") && !stderr.contains("leaked"), "{stderr}");
    assert_eq!(statuses(), [401, 200]);

    // When the whole data folder is lost, no record remains of which tokens were revoked.
    fs::remove_dir_all(rig.path("data")).unwrap();
    run(rig.gpuledger(&["restore", "--revoke-tokens"]).arg(&backup)).succeeded();
    assert_eq!(statuses(), [401, 401]);
}
