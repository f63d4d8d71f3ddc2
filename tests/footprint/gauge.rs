//! Measures a running exporter from outside.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use gpuledger_tests::eventually;
use nix::unistd::Pid;

pub const WINDOW_S: u32 = 60;
const WARM_UP_S: u32 = 10;

/// Dropping one is `kill -9`.
pub struct Subject {
    pub name: &'static str,
    child: Child,
    port: u16,
}

pub struct Figures {
    pub cpu_s_a_minute: f64,
    pub resident_mib: f64,
    pub scrape_ms: f64,
    pub series: usize,
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

impl Subject {
    /// Returns once its answer has `sign`, which shows that it has read the GPUs and their processes.
    pub fn start(name: &'static str, command: &mut Command, port: u16, sign: &str) -> Subject {
        let subject =
            Subject { name, child: command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(), port };
        eventually(&format!("{name} to serve {sign}"), || subject.scrape().filter(|text| text.contains(sign)));
        subject
    }

    /// On a new connection, and without compression.
    pub fn scrape(&self) -> Option<String> {
        let (mut stream, mut answer) =
            (TcpStream::connect(("127.0.0.1", self.port)).ok()?, Vec::with_capacity(2 << 20));
        stream.write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n").ok()?;
        stream.read_to_end(&mut answer).ok()?;
        String::from_utf8(answer).ok()
    }

    /// Of all its threads, and of the children that it has waited for.
    fn cpu_seconds(&self) -> f64 {
        let own = nix::time::clock_getcpuclockid(Pid::from_raw(self.child.id() as i32)).unwrap().now().unwrap();
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
        let children =
            stat.rsplit(") ").next().unwrap().split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap());
        Duration::from(own).as_secs_f64() + children.sum::<f64>() / 100.0
    }

    /// Less the driver library's own pages. What it allocates stays in.
    pub fn resident_mib(&self) -> f64 {
        let (mut in_driver, mut kib) = (false, 0.0);
        for line in std::fs::read_to_string(format!("/proc/{}/smaps", self.child.id())).unwrap().lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["Rss:", size, _] if !in_driver => kib += size.parse::<f64>().unwrap(),
                [first, ..] if !first.ends_with(':') => in_driver = line.contains("nvml_stand_in"),
                _ => {}
            }
        }
        kib / 1_024.0
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Scrapes each once a second, in turn. They run side by side, so that all meet the same machine.
pub fn measure(subjects: &[Subject]) -> Vec<Figures> {
    let (began, turn) = (Instant::now(), Duration::from_secs(1) / subjects.len() as u32);
    let mut samples = vec![Vec::new(); subjects.len()];
    for second in 0..=WARM_UP_S + WINDOW_S {
        for (place, subject) in subjects.iter().enumerate() {
            std::thread::sleep(
                (began + Duration::from_secs(second.into()) + turn * place as u32)
                    .saturating_duration_since(Instant::now()),
            );
            let (cpu_s, asked) = (subject.cpu_seconds(), Instant::now());
            let text = subject.scrape().unwrap();
            let scrape_ms = asked.elapsed().as_secs_f64() * 1e3;
            let series = text.split_once("\r\n\r\n").unwrap().1.lines().filter(|line| !line.starts_with('#')).count();
            samples[place].extend((second >= WARM_UP_S).then(|| (cpu_s, scrape_ms, subject.resident_mib(), series)));
        }
    }
    let figures = |own: Vec<(f64, f64, f64, usize)>| Figures {
        cpu_s_a_minute: (own[own.len() - 1].0 - own[0].0) * 60.0 / f64::from(WINDOW_S),
        scrape_ms: median(own.iter().map(|sample| sample.1).collect()),
        resident_mib: own.iter().map(|sample| sample.2).fold(0.0, f64::max),
        series: own[own.len() - 1].3,
    };
    samples.into_iter().map(figures).collect()
}
