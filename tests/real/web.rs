//! Chromium goes through the web page: empty, full of the demo, with 500 tenants, and by way of an OpenID provider.

use std::fs;
use std::process::Command;

use gpuledger_tests::{Daemon, eventually, live_demo, run};
use tempfile::TempDir;

use crate::gpuledger;

const SERVE: &str = "serve --listen 127.0.0.1:0";

fn browse(server: &Daemon, scenario: &str, tokens: &[String]) {
    browse_at(&server.url(), scenario, tokens);
}

fn browse_at(url: &str, scenario: &str, tokens: &[String]) {
    let mut python = Command::new("python3");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/real/browser.py")).args([scenario, url]);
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

#[test]
fn people_sign_in_through_a_real_openid_provider_on_another_site_and_see_their_own_teams() {
    assert!(std::env::var_os("GPULEDGER_OIDC_PROVIDER").is_some(), "see docs/development/testing.md");
    let terms =
        "rate = [{ per_gpu_hour = 2 }]\ntenant = [{ name = 'vision' }, { name = 'speech' }, { name = 'zebra' }]";
    let folder = folder_with(terms);
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    let jobs = "vision,2025-10-01,3h,1,H100\nspeech,2025-10-01,5h,1,H100\nzebra,2025-10-01,7h,1,H100";
    write("u.csv", &format!("tenant,start,duration,gpus,model\n{jobs}"));
    run(&mut gpuledger(&folder, "import u.csv")).succeeded();
    let token = run(&mut gpuledger(&folder, "token create --role tenant --tenant zebra")).succeeded();
    let server = Daemon::start(gpuledger(&folder, SERVE).env("SECRET", "a secret: 100% +/="));

    // To a browser, `localhost` and the provider's `127.0.0.1` are different sites.
    let public_url = server.url().replace("127.0.0.1", "localhost");
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    write("provider.crt", &certified.cert.pem());
    write("provider.key", &certified.signing_key.serialize_pem());
    let mut node = Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/real/openid_provider.mjs")).current_dir(folder.path());
    node.args([&format!("{public_url}/oidc-callback"), "provider.crt", "provider.key"]).env_remove("PORT");
    let provider = Daemon::start_announced(&mut node, "listening on https://");

    let untrusting = format!(
        "{terms}\n[oidc]\nissuer = 'https://{}'\nclient_id = 'gpuledger'\nclient_secret_env = 'SECRET'
        public_url = '{public_url}'\nscopes = ['email', 'groups']
        access = [{{ group = 'gpu-{{tenant}}' }}, {{ group = 'finance', role = 'viewer' }}]\n",
        provider.address
    );
    let reload = |config: &str, count: usize| {
        write("c.toml", config);
        server.send_sighup();
        eventually("the reload", || (server.log().matches("reloaded c.toml").count() == count).then_some(()));
    };
    reload(&untrusting, 1);
    assert_eq!(server.status("/oidc-login"), 502);
    assert!(server.log().contains("invalid peer certificate"));

    reload(&format!("{untrusting}ca_file = 'provider.crt'"), 2);
    browse_at(&public_url, "provider", &[token]);
    assert!(server.log().contains("team-lead@example.org (subject team-lead) signed in"));
}
