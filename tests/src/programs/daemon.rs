//! Runs a server under test, and makes HTTP requests to it.

use std::process::{Child, Command};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use crate::{Scrape, TIMEOUT, eventually, poll_until};

/// A running server. It listens on a loopback port that it chose itself, and is killed when this is dropped.
pub struct Daemon {
    child: Child,
    log: NamedTempFile,
    /// The address has the form `127.0.0.1:PORT`.
    pub address: String,
}

impl Daemon {
    /// Starts the server, and waits until its log says where it listens.
    pub fn start(command: &mut Command) -> Daemon {
        Daemon::start_announced(command, "listening on http://")
    }

    /// Starts a server whose log gives its address right after `announcement`.
    pub fn start_announced(command: &mut Command, announcement: &str) -> Daemon {
        Daemon::start_within(TIMEOUT, command, announcement)
    }

    pub(crate) fn start_within(timeout: Duration, command: &mut Command, announcement: &str) -> Daemon {
        let log = NamedTempFile::new().unwrap();
        command.stdout(std::process::Stdio::null()).stderr(log.reopen().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let mut daemon = Daemon { child, log, address: String::new() };
        daemon.address = poll_until(timeout, "the server to listen", || {
            assert!(daemon.child.try_wait().unwrap().is_none(), "the server has exited");
            let log = daemon.log();
            let (_, rest) = log.split_once(announcement)?;
            let (address, _) = rest.split_once(['\n', '"'])?;
            Some(address.to_owned())
        });
        daemon
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Returns what the server has written to standard error so far.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    /// Requests `path`, and returns the status and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        get(&format!("{}{path}", self.url()), &[])
    }

    /// Requests `path`, and returns only the status.
    pub fn status(&self, path: &str) -> u16 {
        let (status, _) = self.get(path);
        status
    }

    /// Requests `path`, and returns only the body.
    pub fn body(&self, path: &str) -> String {
        let (_, body) = self.get(path);
        body
    }

    /// Requests `/metrics`.
    pub fn scrape(&self) -> Scrape {
        Scrape(self.body("/metrics"))
    }

    /// Returns the first scrape in which the series that match `labels` add up to more than `threshold`.
    #[track_caller]
    pub fn wait_for_metric(&self, metric: &str, labels: &[(&str, &str)], threshold: f64) -> Scrape {
        let what = format!("{metric} {labels:?} to pass {threshold}");
        eventually(&what, || Some(self.scrape()).filter(|scrape| scrape.sum(metric, labels) > Some(threshold)))
    }

    /// Returns the names of the server's threads.
    pub fn thread_names(&self) -> Vec<String> {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap().flatten();
        tasks
            .flat_map(|task| std::fs::read_to_string(task.path().join("comm")))
            .map(|name| name.trim().to_owned())
            .collect()
    }

    /// Returns the paths of the files that the server has open.
    pub fn open_files(&self) -> Vec<std::path::PathBuf> {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap().flatten();
        descriptors.flat_map(|descriptor| std::fs::read_link(descriptor.path())).collect()
    }

    /// Waits for the server to exit by itself, and returns its exit code and its log.
    #[track_caller]
    pub fn wait_for_exit(mut self) -> (Option<i32>, String) {
        let status = eventually("the server to exit", || self.child.try_wait().unwrap());
        (status.code(), self.log())
    }

    /// Limits the server's heap to its present size plus `bytes`. An allocation beyond that fails and ends the server.
    pub fn limit_heap_growth(&self, bytes: u64) {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let (_, rest) = status.split_once("VmData:").unwrap();
        let kib: u64 = rest.split_whitespace().next().unwrap().parse().unwrap();
        let arguments = [format!("--pid={}", self.child.id()), format!("--data={}", (kib << 10) + bytes)];
        crate::run(Command::new("prlimit").args(arguments)).succeeded();
    }

    pub fn send_signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    /// Sends SIGHUP, which makes the server reload its configuration.
    pub fn send_sighup(&self) {
        self.send_signal(Signal::SIGHUP);
    }

    /// Sends SIGTERM, asserts that the server exits cleanly, and returns its log.
    #[track_caller]
    pub fn stop(mut self) -> String {
        self.send_signal(Signal::SIGTERM);
        assert!(eventually("the server to exit", || self.child.try_wait().unwrap()).success());
        self.log()
    }
}

/// Dropping a server kills it with SIGKILL, which the tests use to simulate a crash.
impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!("--- the log of {} ---\n{}", self.address, self.log());
        }
    }
}

fn agent() -> ureq::Agent {
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    config.timeout_global(Some(Duration::from_secs(60))).build().into()
}

fn status_and_body(mut response: ureq::http::Response<ureq::Body>) -> (u16, String) {
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}

/// Makes a GET request, and returns the status and the body.
pub fn get(url: &str, headers: &[(&str, &str)]) -> (u16, String) {
    let mut request = agent().get(url);
    for &(name, value) in headers {
        request = request.header(name, value);
    }
    status_and_body(request.call().unwrap())
}

/// Makes a POST request, and returns the status and the body.
pub fn post(url: &str, content_type: &str, body: &[u8]) -> (u16, String) {
    status_and_body(agent().post(url).content_type(content_type).send(body).unwrap())
}

/// Works like [`post`], but returns `None` if the connection fails.
pub(crate) fn try_post(url: &str, content_type: &str, body: &[u8]) -> Option<(u16, String)> {
    let mut response = agent().post(url).content_type(content_type).send(body).ok()?;
    Some((response.status().as_u16(), response.body_mut().read_to_string().ok()?))
}
