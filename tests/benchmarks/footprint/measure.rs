//! Measures a running exporter from outside.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use gpuledger_tests::eventually;
use nix::unistd::Pid;

pub const WINDOW_S: u32 = 60;
const WARM_UP_S: u32 = 10;

/// A running exporter, ours or another project's. Dropping it kills the process.
pub struct Exporter {
    pub name: &'static str,
    child: Child,
    port: u16,
}

/// What an exporter cost during the measured window.
pub struct Figures {
    pub cpu_s_per_minute: f64,
    pub resident_mib: f64,
    pub scrape_ms: f64,
    pub series: usize,
}

/// The measurements that are taken with one scrape.
#[derive(Clone)]
struct Sample {
    cpu_s: f64,
    scrape_ms: f64,
    resident_mib: f64,
    series: usize,
}

impl Figures {
    fn from_samples(samples: &[Sample]) -> Figures {
        let last = samples.last().unwrap();
        Figures {
            cpu_s_per_minute: (last.cpu_s - samples[0].cpu_s) * 60.0 / f64::from(WINDOW_S),
            scrape_ms: median(samples.iter().map(|sample| sample.scrape_ms).collect()),
            resident_mib: samples.iter().map(|sample| sample.resident_mib).fold(0.0, f64::max),
            series: last.series,
        }
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

impl Exporter {
    /// Starts the exporter and waits until a scrape contains `marker`, which shows that it has read the GPUs and their
    /// processes.
    pub fn start(name: &'static str, command: &mut Command, port: u16, marker: &str) -> Exporter {
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let exporter = Exporter { name, child, port };
        eventually(&format!("{name} to serve {marker}"), || exporter.scrape().filter(|text| text.contains(marker)));
        exporter
    }

    /// Scrapes on a new connection, without compression. The answer includes its headers.
    pub fn scrape(&self) -> Option<String> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).ok()?;
        let mut answer = Vec::with_capacity(2 << 20);
        stream.write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n").ok()?;
        stream.read_to_end(&mut answer).ok()?;
        String::from_utf8(answer).ok()
    }

    /// Returns the CPU time of all its threads, and of the children that it has waited for.
    fn cpu_seconds(&self) -> f64 {
        let process_time =
            nix::time::clock_getcpuclockid(Pid::from_raw(self.child.id() as i32)).unwrap().now().unwrap();
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
        let children =
            stat.rsplit(") ").next().unwrap().split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap());
        Duration::from(process_time).as_secs_f64() + children.sum::<f64>() / 100.0
    }

    /// Returns its resident memory without the driver library's pages. Memory that the library allocates is counted.
    pub fn resident_mib(&self) -> f64 {
        let mut in_driver = false;
        let mut kib = 0.0;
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

impl Drop for Exporter {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Scrapes each exporter once a second, in turn. They run side by side, so that the machine's load affects all alike.
pub fn measure(exporters: &[Exporter]) -> Vec<Figures> {
    let began = Instant::now();
    let turn = Duration::from_secs(1) / exporters.len() as u32;
    let mut samples = vec![Vec::new(); exporters.len()];
    for second in 0..=WARM_UP_S + WINDOW_S {
        for (index, exporter) in exporters.iter().enumerate() {
            let due = began + Duration::from_secs(second.into()) + turn * index as u32;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));

            let cpu_s = exporter.cpu_seconds();
            let asked = Instant::now();
            let text = exporter.scrape().unwrap();
            let scrape_ms = asked.elapsed().as_secs_f64() * 1e3;
            let (_headers, body) = text.split_once("\r\n\r\n").unwrap();
            let series = body.lines().filter(|line| !line.starts_with('#')).count();
            if second >= WARM_UP_S {
                samples[index].push(Sample { cpu_s, scrape_ms, resident_mib: exporter.resident_mib(), series });
            }
        }
    }
    samples.iter().map(|samples| Figures::from_samples(samples)).collect()
}
