//! Chromium goes through the web page: empty, full of the demo, and with 500 tenants.

use std::fs;
use std::process::Command;

use gpuledger_tests::{Daemon, live_demo, run};
use tempfile::TempDir;

use crate::gpuledger;

const SERVE: &str = "serve --listen 127.0.0.1:0";

fn browse(server: &Daemon, scenario: &str, tokens: &[String]) {
    let mut python = Command::new("python3");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/real/browser.py")).args([scenario, &server.url()]);
    run(python.env("TOKENS", tokens.concat())).succeeded();
}

fn folder_with(config: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("c.toml"), config).unwrap();
    folder
}

#[test]
fn every_view_of_an_empty_ledger_says_so() {
    browse(&Daemon::start(&mut gpuledger(&folder_with(""), SERVE)), "empty", &[]);
}

#[test]
fn the_demo_fills_every_view() {
    let folder = TempDir::new().unwrap();
    let server = live_demo(folder.path());
    browse(&server, "demo", &[]);
    server.stop();
}

#[test]
fn five_hundred_tenants_are_paged_searched_and_kept_apart_and_names_stay_text() {
    let folder = folder_with("[[rate]]\nmodel = 'H100'\nper_gpu_hour = 2000");
    let mut rows: Vec<String> = (1..=497)
        .map(|number| format!("team-{number:03},2025-10-{:02},{number}m,8,H100,job-{number}", number % 28 + 1))
        .collect();
    let odd = ["</h1><img src=x>&amp; #?/%", &"Überlang".repeat(20)]
        .map(|name| format!("{name},2025-10-01,30h,8,H100,{name}"));
    rows.extend(odd.into_iter().chain(["unpriced,2025-10-01,1h,1,T4,x".into()]));
    fs::write(folder.path().join("u.csv"), format!("tenant,start,duration,gpus,model,workload\n{}", rows.join("\n")))
        .unwrap();
    run(&mut gpuledger(&folder, "import u.csv")).succeeded();
    let token = |grant: &str| run(&mut gpuledger(&folder, &format!("token create --role {grant}"))).succeeded();
    let tokens = ["viewer", "tenant --tenant team-060"].map(token);
    browse(&Daemon::start(&mut gpuledger(&folder, SERVE)), "crowd", &tokens);
}
