//! Replaces dcgm-exporter: its flags, its counters file, and its `DCGM_*` series with their labels.

mod counters;
mod holders;
mod labels;
mod series;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpuledger_service::threads::lock;
use tokio::signal::unix::{SignalKind, signal};

use self::counters::Counters;
use super::prometheus::Metrics;
use crate::collect::nvml::WantedExtras;
use crate::formats::dcgm::flags::{DcgmFlags, Release};
use crate::system::health::Health;

const SOURCE: &str = "counters_file";
const RELOAD_INTERVAL: Duration = Duration::from_secs(2);
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Why a counters file cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("the counters file {}: {cause}", path.display())]
pub struct CountersError {
    path: PathBuf,
    cause: String,
}

/// Writes the `DCGM_*` series that a counters file asks for.
pub struct Dcgm {
    flags: DcgmFlags,
    hostname: String,
    /// The counters in force, after the bytes that they were read from.
    counters: Mutex<(Vec<u8>, Arc<Counters>)>,
    /// What the samplers must read only for these series.
    pub extras: WantedExtras,
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let file = File::open(path).map_err(|error| error.to_string())?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err("it is over 1 MiB".to_owned());
    }
    Ok(bytes)
}

fn parse(path: &Path, bytes: &[u8]) -> Result<Arc<Counters>, String> {
    let counters = Counters::parse(bytes)?;
    for warning in &counters.warnings {
        tracing::warn!("{}: {warning}", path.display());
    }
    Ok(Arc::new(counters))
}

impl Dcgm {
    /// Returns `None` unless a counters file or `--dcgm` asks for the series.
    pub fn new(flags: &DcgmFlags, hostname: &str) -> Result<Option<Arc<Dcgm>>, CountersError> {
        let (path, bytes) = match flags.counters() {
            Ok(path) => (path, read(path)),
            Err(Some(Release::Old)) => (Path::new("of 4.8"), Ok(include_bytes!("default-4.8.csv").to_vec())),
            Err(Some(Release::New)) => (Path::new("of 4.9"), Ok(include_bytes!("default-4.9.csv").to_vec())),
            Err(None | Some(Release::Off)) => return Ok(None),
        };
        let loaded = bytes.and_then(|bytes| parse(path, &bytes).map(|counters| (bytes, counters)));
        let (bytes, counters) = loaded.map_err(|cause| CountersError { path: path.into(), cause })?;
        let extras = WantedExtras::default();
        extras.set(counters.extras());
        let counters = Mutex::new((bytes, counters));
        Ok(Some(Arc::new(Dcgm { flags: flags.clone(), hostname: hostname.to_owned(), counters, extras })))
    }

    /// Reads the counters file again whenever it changes, for as long as the caller's runtime lasts. While the file
    /// is bad, the last good one stays in force.
    pub fn follow_file(self: &Arc<Self>, health: Arc<Health>) -> std::io::Result<()> {
        let Ok(path) = self.flags.counters().map(Path::to_owned) else { return Ok(()) };
        let mut hangups = signal(SignalKind::hangup())?;
        let dcgm = self.clone();
        tokio::spawn(async move {
            loop {
                let _ = tokio::time::timeout(RELOAD_INTERVAL, hangups.recv()).await;
                let dcgm = dcgm.clone();
                let path = path.clone();
                let reload = move || dcgm.reload(&path).map_err(|cause| CountersError { path, cause });
                match tokio::task::spawn_blocking(reload).await {
                    Ok(Err(error)) => health.failed(SOURCE, &format!("{error}; the last good one stays in force")),
                    _ => health.answered(SOURCE),
                }
            }
        });
        Ok(())
    }

    fn reload(&self, path: &Path) -> Result<(), String> {
        let bytes = read(path)?;
        let is_unchanged = matches!(&*lock(&self.counters), (loaded, _) if *loaded == bytes);
        if !is_unchanged {
            let counters = parse(path, &bytes)?;
            self.extras.set(counters.extras());
            *lock(&self.counters) = (bytes, counters);
            tracing::info!("reloaded {}", path.display());
        }
        Ok(())
    }

    /// Appends the series, in Prometheus's text format.
    pub fn write(&self, text: &mut String, metrics: &Metrics, now_ms: i64) {
        let counters = {
            let (_, counters) = &*lock(&self.counters);
            counters.clone()
        };
        let file = metrics.config.get();
        let scrape = series::Scrape {
            flags: &self.flags,
            hostname: &self.hostname,
            counters: &counters,
            names_jobs: file.config.slurm.job_mapping_dir.is_some(),
            now_ms,
        };
        metrics.with_devices(now_ms, |devices| scrape.write(text, devices));
    }
}
