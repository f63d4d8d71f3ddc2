//! Takes snapshots while `serve` runs, if the configuration names an archive.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, io};

use gpuledger_model::config::Location;
use gpuledger_service::config::{ConfigFile, LiveConfig};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use tokio::sync::watch;

use super::{ArchiveError, ArchivePrefix, Storage, WrittenSnapshot, write};
use crate::ipc::{ScratchFolder, scratch};
use crate::ledger::Ledger;
use crate::metrics::{ARCHIVE_FAILURES, ARCHIVED};

/// The wait after a failure, unless `archive.every` is shorter.
const RETRY_INTERVAL: Duration = Duration::from_secs(300);
/// The configuration is looked at this often, since it may be reloaded.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The thread that takes the snapshots. Dropping this stops it. A snapshot in progress is then abandoned, and the one
/// before it remains the last.
pub struct Schedule {
    pub metrics: Arc<ArchiveMetrics>,
    stop: watch::Sender<bool>,
    thread: Option<JoinHandle<()>>,
}

/// The results of the scheduled snapshots, for `/metrics`.
#[derive(Debug)]
pub struct ArchiveMetrics {
    config: Arc<LiveConfig>,
    /// The time of the last snapshot, which is 0 until there is one.
    taken_ms: AtomicI64,
    failures: AtomicU64,
}

impl Schedule {
    /// Starts the thread. It takes its first snapshot at once, and stays idle while no archive is configured.
    pub fn start(ledger: Arc<Ledger>, data_dir: PathBuf, config: Arc<LiveConfig>) -> io::Result<Schedule> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let metrics = Arc::new(ArchiveMetrics { config, taken_ms: 0.into(), failures: 0.into() });
        let (stop, stopped) = watch::channel(false);

        let thread_metrics = metrics.clone();
        let thread = thread::Builder::new().name("archive".to_owned()).spawn(move || {
            runtime.block_on(async {
                let mut stop_signal = stopped.clone();
                tokio::select! {
                    () = run(&ledger, &data_dir, &thread_metrics, &stopped) => {}
                    _ = stop_signal.changed() => {}
                }
            });
            // A name lookup or a file system that hangs must not hold up the stop.
            runtime.shutdown_background();
        })?;
        Ok(Schedule { metrics, stop, thread: Some(thread) })
    }
}

impl Drop for Schedule {
    fn drop(&mut self) {
        self.stop.send_replace(true);
        if let Some(thread) = self.thread.take()
            && thread.join().is_err()
        {
            tracing::error!("the thread that writes the archive had panicked");
        }
    }
}

/// The last attempt at a snapshot.
struct Attempt {
    ended: Instant,
    has_failed: bool,
}

impl Attempt {
    fn is_next_due(&self, every: Duration) -> bool {
        let wait = if self.has_failed { every.min(RETRY_INTERVAL) } else { every };
        self.ended.elapsed() >= wait
    }
}

async fn run(ledger: &Ledger, data_dir: &Path, metrics: &ArchiveMetrics, stopped: &watch::Receiver<bool>) {
    let mut last_attempt: Option<Attempt> = None;
    loop {
        let file = metrics.config.get();
        if let Some(location) = &file.config.archive.location
            && last_attempt.as_ref().is_none_or(|attempt| attempt.is_next_due(file.config.archive.every))
        {
            let result = take_snapshot(ledger, data_dir, location, &file, &|| *stopped.borrow()).await;
            match &result {
                Ok(WrittenSnapshot { manifest, new_files, prune_error, .. }) => {
                    metrics.taken_ms.store(manifest.taken_ms, Ordering::Relaxed);
                    tracing::info!("archived snapshot {} in {location}, with {new_files} new files", manifest.snapshot);
                    if let Some(error) = prune_error {
                        tracing::warn!("older snapshots stay for now: {error}");
                    }
                }
                Err(_) if *stopped.borrow() => return,
                Err(error) => {
                    metrics.failures.fetch_add(1, Ordering::Relaxed);
                    tracing::error!("the ledger was not archived in {location}: {error}");
                }
            }
            last_attempt = Some(Attempt { ended: Instant::now(), has_failed: result.is_err() });
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn take_snapshot(
    ledger: &Ledger,
    data_dir: &Path,
    location: &Location,
    file: &ConfigFile,
    is_stopped: &dyn Fn() -> bool,
) -> Result<WrittenSnapshot, ArchiveError> {
    let config = &file.config;
    let name = ArchivePrefix::configured_name(config)?;
    let prefix = ArchivePrefix { name, storage: Storage::open(location, &config.archive, true).await? };
    let export = |command| {
        let fill = |path: &Path| ledger.export(path, &command, config, SystemTime::now().into(), is_stopped);
        let (name, export) = scratch::write_folder(data_dir, fill)?;
        Ok((ScratchFolder::new(data_dir, &name), export))
    };
    write(&prefix, file, false, export).await
}

impl Collector for ArchiveMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        const NO_LABELS: [&str; 0] = [];

        let taken_ms = self.taken_ms.load(Ordering::Relaxed);
        ARCHIVED.encode(&mut encoder, (taken_ms > 0).then_some((NO_LABELS, taken_ms as f64 / 1e3)))?;

        let has_archive = self.config.get().config.archive.location.is_some();
        let failures = self.failures.load(Ordering::Relaxed);
        ARCHIVE_FAILURES.encode(&mut encoder, has_archive.then_some((NO_LABELS, failures as f64)))
    }
}
