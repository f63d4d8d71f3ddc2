//! What `[oidc]` means for the real program: where it listens, what a reload does to sessions, and what it logs.

use std::fs::{self, File};
use std::process::Child;
use std::time::Instant;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::provider::ACCESS_TOKEN;
use super::*;
use crate::commands::TestFolder;

#[track_caller]
fn eventually<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(40));
    }
}

/// A `gpuledger serve` that has no token, and is killed when this is dropped.
struct Served {
    folder: TestFolder,
    child: Child,
}

impl Served {
    fn start(config: &str) -> Served {
        let spans = ["vision", "zebra"].map(|name| exclusive(&format!("H100#{name}"), name, "2025-10-05 10:00", 60));
        let folder = TestFolder::new(config, spans);
        let log = File::create(folder.path("log")).unwrap();
        let child = folder.command("serve --listen 127.0.0.1:0").env("SECRET", CLIENT_SECRET).stderr(log).spawn();
        Served { child: child.unwrap(), folder }
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path("log")).unwrap()
    }

    fn browser(&self) -> Browser {
        eventually("the server to listen", || {
            let log = self.log();
            let (address, _) = log.split_once("listening on http://")?.1.split_once('\n')?;
            Some(Browser::new(address))
        })
    }

    fn reload(&self, config: &str) {
        let reloads = || self.log().matches("reloaded c.toml").count();
        let before = reloads();
        self.folder.write("c.toml", config);
        kill(Pid::from_raw(self.child.id() as i32), Signal::SIGHUP).unwrap();
        eventually("the reload", || (reloads() > before).then_some(()));
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn tenants() -> String {
    [flat_rate("3"), tenant("vision", ""), tenant("zebra", "")].concat()
}

fn config(provider: &Provider, more: &str) -> String {
    tenants() + &oidc_table(&provider.issuer, &format!("client_secret_env = 'SECRET'\n{more}"))
}

#[test]
fn a_reload_takes_rights_from_those_who_are_signed_in_and_the_log_has_who_came_and_no_secret() {
    let provider = Provider::start();
    let served = Served::start(&config(&provider, ACCESS));
    let signed_in = |groups: &[&str]| {
        provider.behave(in_groups(groups));
        let mut browser = served.browser();
        browser.sign_in();
        browser
    };
    let mut browsers = [&["cv"][..], &["gpu-zebra"], &["Finance, Central", "gpu-vision"], &["staff"]].map(signed_in);
    let mut replaying = served.browser();
    let callback = replaying.visit_provider("oidc-login");
    assert_eq!([(); 2].map(|()| replaying.get(&callback).status), [403, 401]);

    let log = served.log();
    for line in [
        "lead@example.org (subject u-1) signed in from 127.0.0.1, with the groups [cv]",
        "refused the sign-in of lead@example.org (subject u-1) from 127.0.0.1: no [[oidc.access]] is for any of the groups [staff]",
        "a sign-in from 127.0.0.1 failed: the provider does not accept the code",
    ] {
        assert!(log.contains(line), "{line}: {log}");
    }
    let mut secrets = provider.state().issued.clone();
    secrets.extend(browsers.iter().flat_map(|browser| browser.cookies.values().cloned()));
    secrets.extend([CLIENT_SECRET, ACCESS_TOKEN].map(String::from));
    assert!(secrets.iter().all(|secret| !log.contains(secret)), "{log}");

    let mut visible = || browsers.each_mut().map(|browser| browser.visible_tenants().unwrap_or_default());
    assert_eq!(visible(), ["vision", "zebra", "vision zebra", ""]);
    let only_pattern = config(&provider, "access = [{ group = 'gpu-{tenant}' }]");
    served.reload(&only_pattern);
    assert_eq!(visible(), ["", "zebra", "vision", ""]);
    let without_zebra = only_pattern.replace(&tenant("zebra", ""), "");
    served.reload(&without_zebra);
    assert_eq!(visible(), ["", "", "vision", ""]);
    served.reload(&without_zebra.replace(CLIENT_ID, "other"));
    assert_eq!(visible(), [""; 4]);
}

#[test]
fn a_session_expires_also_when_a_reload_has_shortened_it() {
    let provider = Provider::start();
    provider.behave(in_groups(&["cv"]));
    let served = Served::start(&config(&provider, ACCESS));
    let mut earlier = served.browser();
    earlier.sign_in();
    assert_eq!(earlier.visible_tenants().unwrap(), "vision");

    served.reload(&config(&provider, &format!("session = '1s'\n{ACCESS}")));
    let mut later = served.browser();
    assert!(later.sign_in().headers["set-cookie"].to_str().unwrap().contains("Max-Age=1;"));
    eventually("the session to expire", || later.visible_tenants().is_none().then_some(()));
    earlier.get("tenants").assert_error(401, "Your session has expired");
}

#[test]
fn a_provider_closes_a_server_that_has_no_token_until_it_is_restarted() {
    let provider = Provider::start();
    let served = Served::start(&tenants());
    let mut owner = served.browser();
    let mut statuses = || ["", "metrics", "api/v1/control/pause", "health"].map(|path| owner.get(path).status);
    assert_eq!(statuses(), [200; 4]);

    served.reload(&config(&provider, ACCESS));
    assert_eq!(statuses(), [401, 401, 401, 200]);
    assert_eq!(served.log().matches("with [oidc], nodes and Prometheus need tokens").count(), 1);
    served.reload(&tenants());
    assert_eq!(statuses(), [401, 401, 401, 200]);
}

#[test]
fn a_provider_lets_a_server_that_has_no_token_listen_beyond_loopback() {
    // No machine has this address, which is reserved for documentation, so nothing ever listens on it.
    let serve = "serve --listen 192.0.2.1:9410";
    let folder = TestFolder::new(&tenants(), []);
    folder.assert_fails(serve, "is not a loopback address");
    folder.write("c.toml", &config(&Provider::start(), ACCESS));
    folder.assert_fails(serve, "cannot listen on 192.0.2.1:9410");
}
