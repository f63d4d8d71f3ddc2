//! The control loop's settings, and where MPS is found.

use std::path::PathBuf;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::values::{duration, some_duration, whole};
use super::{Config, Detect};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ControlMode {
    Off,
    #[default]
    DryRun,
    Enforce,
}

/// Each wait is from 10 ms to a day, and [`Config::waits`] has the defaults.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Control {
    pub mode: ControlMode,
    /// The slowdown that a victim is to be brought within: 1.05 to 10.
    #[serde(deserialize_with = "target")]
    pub target_slowdown: f64,
    /// In percent of a slice's threads, like the next three.
    #[serde(deserialize_with = "whole::<1, 100, _>")]
    pub floor: u32,
    #[serde(deserialize_with = "whole::<5, 100, _>")]
    pub largest_step: u32,
    #[serde(deserialize_with = "whole::<5, 100, _>")]
    pub relax_step: u32,
    /// What caps leave to tenants of a higher priority.
    #[serde(deserialize_with = "whole::<0, 99, _>")]
    pub reserve: u32,
    /// Cap a newcomer beside a tenant of a higher priority before it has done any harm.
    pub admission: bool,
    /// In one `restart_period`, like the next.
    #[serde(deserialize_with = "whole::<0, 1_000, _>")]
    pub restarts_per_aggressor: u32,
    #[serde(deserialize_with = "whole::<0, 1_000, _>")]
    pub restarts_per_victim: u32,
    /// Restarts what is neither a pod nor a Slurm job.
    pub restart_hook: Option<PathBuf>,
    /// Says by its exit status whether that may be done now.
    pub restart_check: Option<PathBuf>,
    pub scontrol: PathBuf,
    #[serde(deserialize_with = "some_duration")]
    harm_for: Option<Duration>,
    #[serde(deserialize_with = "some_duration")]
    warm_up: Option<Duration>,
    #[serde(deserialize_with = "some_duration")]
    verify_for: Option<Duration>,
    #[serde(deserialize_with = "some_duration")]
    cool_down: Option<Duration>,
    #[serde(deserialize_with = "some_duration")]
    lapse_after: Option<Duration>,
    #[serde(deserialize_with = "some_duration")]
    relax_after: Option<Duration>,
    #[serde(deserialize_with = "some_duration")]
    lease: Option<Duration>,
    #[serde(deserialize_with = "some_duration")]
    restart_period: Option<Duration>,
}

fn target<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let ratio = Some(f64::deserialize(deserializer)?).filter(|ratio| (1.05..=10.0).contains(ratio));
    ratio.ok_or_else(|| D::Error::custom("a target_slowdown is a ratio from 1.05 to 10"))
}

impl Default for Control {
    fn default() -> Self {
        Self {
            mode: ControlMode::default(),
            target_slowdown: 1.15,
            floor: 20,
            largest_step: 70,
            relax_step: 10,
            reserve: 50,
            admission: false,
            restarts_per_aggressor: 2,
            restarts_per_victim: 4,
            restart_hook: None,
            restart_check: None,
            scontrol: "scontrol".into(),
            harm_for: None,
            warm_up: None,
            verify_for: None,
            cool_down: None,
            lapse_after: None,
            relax_after: None,
            lease: None,
            restart_period: None,
        }
    }
}

/// In milliseconds.
#[derive(Clone, Copy, Debug)]
pub struct Waits {
    pub harm_for: i64,
    pub warm_up: i64,
    pub verify_for: i64,
    pub cool_down: i64,
    pub lapse_after: i64,
    pub relax_after: i64,
    pub lease: i64,
    pub restart_period: i64,
    /// What is older than this says nothing of the present.
    pub stale_after: i64,
}

impl Config {
    pub fn waits(&self) -> Waits {
        let (Detect { window }, own) = (self.detect.clone(), &self.control);
        // A window ends only with a sample.
        let window = window.max(self.meter.interval);
        let wait = |set: Option<Duration>, windows: u32| set.unwrap_or(windows * window).as_millis() as i64;
        let stale_after = wait(None, 3).max(1_000);
        Waits {
            harm_for: wait(own.harm_for, 6),
            warm_up: wait(own.warm_up, 6),
            verify_for: wait(own.verify_for, 12),
            cool_down: wait(own.cool_down, 60),
            lapse_after: wait(own.lapse_after, 90),
            relax_after: wait(own.relax_after, 90),
            lease: wait(own.lease, 30).max(stale_after),
            restart_period: wait(own.restart_period, 360),
            stale_after,
        }
    }

    /// The least that the tenant is ever capped to.
    pub fn floor(&self, tenant: &str) -> u32 {
        self.tenants.consent(tenant).and_then(|own| own.floor).unwrap_or(self.control.floor)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mps {
    pub command: PathBuf,
    /// Beside those that are discovered.
    pub pipe_directories: Vec<PathBuf>,
    /// Where the usual places are looked for. Empty for nowhere.
    pub host_root: PathBuf,
    /// For one call: 10 ms to a minute.
    #[serde(deserialize_with = "duration::<10, 60_000, _>")]
    pub timeout: Duration,
    /// For a client to be terminated, and for each call that restarts its workload: 10 ms to 10 minutes.
    #[serde(deserialize_with = "duration::<10, 600_000, _>")]
    pub restart_timeout: Duration,
}

impl Default for Mps {
    fn default() -> Self {
        Self {
            command: "nvidia-cuda-mps-control".into(),
            pipe_directories: Vec::new(),
            host_root: "/".into(),
            timeout: Duration::from_secs(3),
            restart_timeout: Duration::from_secs(30),
        }
    }
}
