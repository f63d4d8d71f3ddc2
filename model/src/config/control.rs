//! The control loop's settings, and where MPS is found.

use std::path::PathBuf;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::Config;
use crate::values::{duration, integer, optional_duration};

/// Whether the control loop is off, only reports what it would do, or applies its caps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ControlMode {
    Off,
    #[default]
    DryRun,
    Enforce,
}

/// The settings of the `[control]` table. Each wait is from 10 ms to a day, and [`Config::timings`] has the defaults.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Control {
    pub mode: ControlMode,
    /// The slowdown that the control loop tries to bring a victim back within: 1.05 to 10.
    #[serde(deserialize_with = "target_slowdown")]
    pub target_slowdown: f64,
    /// The lowest cap, in percent of a slice's threads.
    #[serde(deserialize_with = "integer::<1, 100, _>")]
    pub floor: u32,
    /// The most that one step tightens a cap by, in percent of a slice's threads.
    #[serde(deserialize_with = "integer::<5, 100, _>")]
    pub largest_step: u32,
    /// How much one step relaxes a cap by, in percent of a slice's threads.
    #[serde(deserialize_with = "integer::<5, 100, _>")]
    pub relax_step: u32,
    /// The percentage of a slice's threads that caps leave to tenants of a higher priority.
    #[serde(deserialize_with = "integer::<0, 99, _>")]
    pub reserve: u32,
    /// Whether a tenant that arrives beside one of a higher priority is capped before it has slowed anyone.
    pub admission: bool,
    /// Whether a tenant that may be capped is held for short spells through the shim, to measure its neighbours alone.
    pub probes: bool,
    /// Whether the shim also holds a process that uses several GPUs or NCCL.
    pub pace_multi_gpu: bool,
    /// The most restarts of one aggressor in one `restart_period`.
    #[serde(deserialize_with = "integer::<0, 1_000, _>")]
    pub restarts_per_aggressor: u32,
    /// The most restarts for the sake of one victim in one `restart_period`.
    #[serde(deserialize_with = "integer::<0, 1_000, _>")]
    pub restarts_per_victim: u32,
    /// A program that restarts a workload that is neither a pod nor a Slurm job.
    pub restart_hook: Option<PathBuf>,
    /// A program whose exit status says whether such a workload may be restarted now.
    pub restart_check: Option<PathBuf>,
    pub scontrol: PathBuf,
    #[serde(deserialize_with = "optional_duration")]
    harm_for: Option<Duration>,
    #[serde(deserialize_with = "optional_duration")]
    warm_up: Option<Duration>,
    #[serde(deserialize_with = "optional_duration")]
    verify_for: Option<Duration>,
    #[serde(deserialize_with = "optional_duration")]
    cool_down: Option<Duration>,
    #[serde(deserialize_with = "optional_duration")]
    lapse_after: Option<Duration>,
    #[serde(deserialize_with = "optional_duration")]
    relax_after: Option<Duration>,
    #[serde(deserialize_with = "optional_duration")]
    lease: Option<Duration>,
    #[serde(deserialize_with = "optional_duration")]
    restart_period: Option<Duration>,
}

fn target_slowdown<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let ratio = f64::deserialize(deserializer)?;
    if !(1.05..=10.0).contains(&ratio) {
        return Err(D::Error::custom("target_slowdown must be a ratio from 1.05 to 10"));
    }
    Ok(ratio)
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
            probes: true,
            pace_multi_gpu: false,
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

/// The control loop's waits in milliseconds, with the defaults filled in. All but the last are keys of `[control]`.
#[derive(Clone, Copy, Debug)]
pub struct ControlTimings {
    /// How long a slowdown must last before a cap is decided.
    pub harm_for_ms: i64,
    /// How long after a cap is applied the measurement of the victim begins.
    pub warm_up_ms: i64,
    /// How long a victim is measured under a new cap.
    pub verify_for_ms: i64,
    /// The least time between the starts of two changes on one GPU.
    pub cool_down_ms: i64,
    /// How long a cap may wait for a client to start under it.
    pub lapse_after_ms: i64,
    /// How long a victim must be within the target before a cap is relaxed.
    pub relax_after_ms: i64,
    /// How long a cap lasts unless it is renewed.
    pub lease_ms: i64,
    /// The period over which restarts are counted against their limits.
    pub restart_period_ms: i64,
    /// An observation that is older than this says nothing about the present.
    pub stale_after_ms: i64,
}

impl Config {
    /// Returns the control loop's waits. One that is not set is a multiple of the detection window.
    pub fn timings(&self) -> ControlTimings {
        let control = &self.control;
        // A window ends only with a sample.
        let window = self.detect.window.max(self.meter.interval);
        let wait_ms = |configured: Option<Duration>, default_windows: u32| {
            configured.unwrap_or(default_windows * window).as_millis() as i64
        };
        let stale_after_ms = wait_ms(None, 3).max(1_000);
        ControlTimings {
            harm_for_ms: wait_ms(control.harm_for, 6),
            warm_up_ms: wait_ms(control.warm_up, 6),
            verify_for_ms: wait_ms(control.verify_for, 12),
            cool_down_ms: wait_ms(control.cool_down, 60),
            lapse_after_ms: wait_ms(control.lapse_after, 90),
            relax_after_ms: wait_ms(control.relax_after, 90),
            lease_ms: wait_ms(control.lease, 30).max(stale_after_ms),
            restart_period_ms: wait_ms(control.restart_period, 360),
            stale_after_ms,
        }
    }

    /// Returns the mean time between the ticks of a shim. Short windows need finer ticks.
    pub fn shim_tick(&self) -> Duration {
        (self.detect.window / 100).clamp(Duration::from_millis(10), Duration::from_millis(20))
    }

    /// Returns the lowest cap that the tenant can be given, in percent of a slice's threads.
    pub fn cap_floor(&self, tenant: &str) -> u32 {
        self.tenants.consent(tenant).and_then(|consent| consent.floor).unwrap_or(self.control.floor)
    }
}

/// The settings of the `[mps]` table: how the exporter finds and calls NVIDIA's Multi-Process Service.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mps {
    pub command: PathBuf,
    /// Pipe directories to use in addition to those that are discovered.
    pub pipe_directories: Vec<PathBuf>,
    /// The root under which the usual pipe directories are looked for. An empty path turns that search off.
    pub host_root: PathBuf,
    /// The time limit of one call: 10 ms to a minute.
    #[serde(deserialize_with = "duration::<10, 60_000, _>")]
    pub timeout: Duration,
    /// The time limit for terminating a client, and for each call that restarts its workload: 10 ms to 10 minutes.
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
