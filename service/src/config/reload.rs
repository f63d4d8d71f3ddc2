//! The configuration in force, which SIGHUP replaces.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use gpuledger_model::config::Config;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use tokio::signal::unix::{SignalKind, signal};

use super::{ConfigFile, ConfigFileError, DEFAULT_CONFIG, Roster};
use crate::metrics::{Metric, Sink};
use crate::threads::lock;

/// The one metric that both programs serve.
pub const CONFIG_RELOAD: Metric = Metric {
    name: "gpuledger_config_last_reload_successful",
    labels: &[],
    help: "0 if the last attempt to reload the configuration failed, so that an older one is in force, \
           and otherwise 1. Both programs export this.",
};

/// Changes that the command line makes to every configuration that is loaded.
pub trait Overrides: fmt::Debug + Send + Sync {
    fn apply(&self, config: &mut Config);
}

/// The configuration in force. Readers take a snapshot of it, and a reload replaces it as a whole.
#[derive(Debug)]
pub struct LiveConfig {
    path: Option<PathBuf>,
    overrides: Option<Box<dyn Overrides>>,
    current: Mutex<Arc<ConfigFile>>,
    /// The roster of the configuration in force, with which a reload compares the new one.
    roster: Mutex<Option<Roster>>,
    refused: AtomicBool,
}

impl LiveConfig {
    /// Loads the configuration as [`ConfigFile::load_checked`] does.
    pub fn load(path: Option<&Path>) -> Result<Arc<LiveConfig>, ConfigFileError> {
        Self::load_with(path, None)
    }

    /// Like [`LiveConfig::load`], and applies `overrides` now and after each reload.
    pub fn load_with(
        path: Option<&Path>,
        overrides: Option<Box<dyn Overrides>>,
    ) -> Result<Arc<LiveConfig>, ConfigFileError> {
        let (mut file, roster) = ConfigFile::load_checked(path)?;
        if let Some(overrides) = &overrides {
            overrides.apply(&mut file.config);
        }
        Ok(Self::new(Some(path.unwrap_or(Path::new(DEFAULT_CONFIG)).to_owned()), overrides, file, roster))
    }

    /// Wraps a configuration that has no file to reload.
    pub fn fixed(file: ConfigFile) -> Arc<LiveConfig> {
        Self::new(None, None, file, None)
    }

    fn new(
        path: Option<PathBuf>,
        overrides: Option<Box<dyn Overrides>>,
        file: ConfigFile,
        roster: Option<Roster>,
    ) -> Arc<LiveConfig> {
        Arc::new(Self {
            path,
            overrides,
            current: Mutex::new(Arc::new(file)),
            roster: Mutex::new(roster),
            refused: AtomicBool::new(false),
        })
    }

    pub fn get(&self) -> Arc<ConfigFile> {
        lock(&self.current).clone()
    }

    /// Whether the last reload failed.
    pub fn was_refused(&self) -> bool {
        self.refused.load(Ordering::Relaxed)
    }

    /// Writes the [`CONFIG_RELOAD`] metric.
    pub fn write(&self, sink: &mut impl Sink) -> fmt::Result {
        CONFIG_RELOAD.encode_one(sink, f64::from(!self.was_refused()))
    }

    /// Reloads at each SIGHUP, for as long as the runtime that it is called in lasts.
    pub fn reload_on_sighup(self: &Arc<Self>) -> io::Result<()> {
        let mut hangups = signal(SignalKind::hangup())?;
        let config = self.clone();
        tokio::spawn(async move {
            while hangups.recv().await.is_some() {
                let config = config.clone();
                let _ = tokio::task::spawn_blocking(move || config.reload()).await;
            }
        });
        Ok(())
    }

    fn reload(&self) {
        // A SIGHUP may be meant for the counters file, on a node that has never had a configuration.
        let is_absent = |path: &Path| path == Path::new(DEFAULT_CONFIG) && !path.exists() && self.get().text.is_empty();
        let Some(path) = self.path.as_deref().filter(|path| !is_absent(path)) else {
            tracing::info!("there is no configuration file to reload");
            return;
        };
        let loaded =
            ConfigFile::load_checked(Some(path)).map_err(|error| error.to_string()).and_then(|(file, roster)| {
                // A truncated file is most likely still being written, and accepting it would empty every open month's
                // bill.
                if let Some(loss) = Config::truncation_between(&self.get().text, &file.text) {
                    return Err(format!("{} {loss}", path.display()));
                }
                if let (Some(after), Some(before)) = (&roster, &*lock(&self.roster))
                    && let Some(loss) = after.truncation_since(before)
                {
                    return Err(loss);
                }
                Ok((file, roster))
            });
        self.refused.store(loaded.is_err(), Ordering::Relaxed);
        match loaded {
            Ok((mut file, roster)) => {
                if let Some(overrides) = &self.overrides {
                    overrides.apply(&mut file.config);
                }
                *lock(&self.current) = Arc::new(file);
                *lock(&self.roster) = roster;
                tracing::info!("reloaded {}", path.display());
            }
            Err(cause) => {
                tracing::error!("keeping the configuration in force, because the new one is refused: {cause}")
            }
        }
    }
}

impl Collector for LiveConfig {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.write(&mut encoder)
    }
}
