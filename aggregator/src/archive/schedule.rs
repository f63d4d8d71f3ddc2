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

use super::{ArchiveError, Place, Shelf, Written, write};
use crate::ipc::{ScratchFolder, scratch};
use crate::ledger::Ledger;
use crate::metrics::{ARCHIVE_FAILURES, ARCHIVED};

/// After a failure, unless `archive.every` is shorter.
const RETRY: Duration = Duration::from_secs(300);
/// How often the configuration is looked at, since it may be reloaded.
const TICK: Duration = Duration::from_millis(500);

/// Stops when it is dropped. A snapshot in hand is given up, and the one before it stands.
pub struct Schedule {
    pub outcomes: Arc<Outcomes>,
    stop: watch::Sender<bool>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug)]
pub struct Outcomes {
    config: Arc<LiveConfig>,
    /// 0 until there is a snapshot.
    taken_ms: AtomicI64,
    failures: AtomicU64,
}

impl Schedule {
    pub fn start(store: Arc<Ledger>, data_dir: PathBuf, config: Arc<LiveConfig>) -> io::Result<Schedule> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcomes = Arc::new(Outcomes { config, taken_ms: 0.into(), failures: 0.into() });
        let ((stop, stopped), own) = (watch::channel(false), outcomes.clone());
        let thread = thread::Builder::new().name("archive".to_owned()).spawn(move || {
            runtime.block_on(async {
                let mut signal = stopped.clone();
                tokio::select! {
                    () = keep_archiving(&store, &data_dir, &own, &stopped) => {}
                    _ = signal.changed() => {}
                }
            });
            // A request to a server that hangs must not hold up the stop.
            runtime.shutdown_background();
        })?;
        Ok(Schedule { outcomes, stop, thread: Some(thread) })
    }
}

impl Drop for Schedule {
    fn drop(&mut self) {
        self.stop.send_replace(true);
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the thread that archives had failed");
        }
    }
}

async fn keep_archiving(store: &Ledger, data_dir: &Path, outcomes: &Outcomes, stopped: &watch::Receiver<bool>) {
    // When the last attempt ended, and the most that may pass until the next.
    let mut last: Option<(Instant, Duration)> = None;
    loop {
        let file = outcomes.config.get();
        let is_due = last.is_none_or(|(ended, most)| ended.elapsed() >= most.min(file.config.archive.every));
        if let Some(location) = file.config.archive.location.as_ref().filter(|_| is_due) {
            let most = match snapshot(store, data_dir, location, &file, &|| *stopped.borrow()).await {
                Ok(Written { manifest, new_files, not_pruned, .. }) => {
                    outcomes.taken_ms.store(manifest.taken_ms, Ordering::Relaxed);
                    tracing::info!("archived snapshot {} in {location}, with {new_files} new files", manifest.snapshot);
                    not_pruned.into_iter().for_each(|error| tracing::warn!("older snapshots stay for now: {error}"));
                    Duration::MAX
                }
                Err(_) if *stopped.borrow() => return,
                Err(error) => {
                    outcomes.failures.fetch_add(1, Ordering::Relaxed);
                    tracing::error!("the ledger was not archived in {location}: {error}");
                    RETRY
                }
            };
            last = Some((Instant::now(), most));
        }
        tokio::time::sleep(TICK).await;
    }
}

async fn snapshot(
    store: &Ledger,
    data_dir: &Path,
    location: &Location,
    file: &ConfigFile,
    is_stopped: &dyn Fn() -> bool,
) -> Result<Written, ArchiveError> {
    let config = &file.config;
    let shelf = Shelf { name: Shelf::name_in(config)?, place: Place::open(location, &config.archive, true)? };
    let export = |order| {
        let fill = |path: &Path| store.export(path, &order, config, SystemTime::now().into(), is_stopped);
        let (name, export) = scratch::write_folder(data_dir, fill)?;
        Ok((ScratchFolder::new(data_dir, &name), export))
    };
    write(&shelf, file, false, export).await
}

impl Collector for Outcomes {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let taken_ms = Some(self.taken_ms.load(Ordering::Relaxed)).filter(|&own| own > 0);
        ARCHIVED.encode(&mut encoder, taken_ms.map(|own| ([""; 0], own as f64 / 1e3)))?;
        let failures =
            self.config.get().config.archive.location.is_some().then(|| self.failures.load(Ordering::Relaxed));
        ARCHIVE_FAILURES.encode(&mut encoder, failures.map(|own| ([""; 0], own as f64)))
    }
}
