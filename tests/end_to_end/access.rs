//! Tokens, from the command that makes them to the node that shows one.

use std::fs;

use gpuledger_tests::{Daemon, eventually, get, number, run};

use crate::{HELD, busy_node};

const ATTEMPTS: &str = "gpuledger_push_attempts_total";

#[test]
fn a_node_keeps_its_usage_until_it_has_a_token_and_no_secret_is_logged_or_stored() {
    let (rig, _) = busy_node(1, "300ms");
    let aggregator = rig.serve();
    let create =
        |role: &str| run(&mut rig.gpuledger(&["token", "create", "--role", role, "--expires", "1d"])).succeeded();
    let [node, viewer] = ["node", "viewer"].map(create);
    let file = rig.path("token");
    fs::write(&file, &viewer).unwrap();
    let exporter = Daemon::start(rig.exporter_command("state", Some(&aggregator.url())).arg("--token-file").arg(&file));
    eventually("the refusal", || exporter.log().contains("a token of the role node").then_some(()));
    let held = exporter.wait_for(HELD, &[], 0.5).sum(HELD, &[]).unwrap();
    // As an editor on Windows saves it.
    fs::write(&file, format!("\u{feff}{}\r\n", node.trim())).unwrap();
    exporter.wait_for(ATTEMPTS, &[("outcome", "stored")], 0.0);

    let scrape =
        || get(&format!("{}/metrics", aggregator.url()), &[("authorization", &format!("Bearer {}", viewer.trim()))]).0;
    assert_eq!([aggregator.get("/health").0, aggregator.get("/metrics").0, scrape()], [200, 401, 200]);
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
    assert!(number(&rig.statement()["gpu_seconds"]) >= held);
}

#[test]
fn serve_local_goes_on_metering_once_there_is_a_token() {
    let (rig, _) = busy_node(1, "1h");
    run(&mut rig.gpuledger(&["token", "create", "--role", "admin"])).succeeded();
    let viewer = run(&mut rig.gpuledger(&["token", "create", "--role", "viewer"])).succeeded();
    let server = Daemon::start(rig.on_host(&mut rig.gpuledger(&["serve", "--local", "--listen", "127.0.0.1:0"])));
    let scrape =
        || get(&format!("{}/metrics", server.url()), &[("authorization", &format!("Bearer {}", viewer.trim()))]).1;
    let held = eventually("held time", || gpuledger_tests::Scrape(scrape()).sum(HELD, &[]).filter(|&own| own > 0.5));
    server.stop();
    assert!(number(&rig.statement()["gpu_seconds"]) >= held);
}

#[test]
fn a_secret_from_a_file_can_be_given_again_and_a_new_one_takes_its_names_place() {
    let (rig, _) = busy_node(1, "1h");
    let adopt = |secret: &str| {
        fs::write(rig.path("secret"), secret).unwrap();
        run(rig
            .gpuledger(&["token", "create", "--role", "node", "--name", "fleet"])
            .arg("--from-file")
            .arg(rig.path("secret")))
    };
    adopt("short").failed_with(&["32 to 256"]);
    ["a", "a", "b"].iter().for_each(|own| assert_eq!(adopt(&own.repeat(32)).succeeded(), ""));
    adopt(&"a".repeat(32)).failed_with(&["revoked"]);
    let listed = run(&mut rig.gpuledger(&["token", "list", "--format", "json"])).json();
    assert_eq!(Vec::from_iter(listed.as_array().unwrap().iter().map(|own| own["revoked"].is_null())), [false, true]);
}
