//! The thread that supervises the driver: it reopens it, releases it on request, and decides when to give up.
//!
//! A driver can be unloaded, upgraded or given another GPU while the exporter runs, and NVML shows none of that until
//! it is shut down and opened again. Once per interval, the supervisor looks at the status that each sampler left. If
//! the driver is stale or no GPU answers, it closes the session and opens a new one, with a growing back-off. One
//! failed GPU is not a reason to reopen, because a driver that still serves the others may refuse to open again.
//!
//! A call on a hung device never returns, so the supervisor makes no such call itself. If no GPU has answered for
//! `meter.exit_after` and nothing on the host explains it, the supervisor asks the process to exit, since a container
//! that has lost its devices gets them back only by a restart.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use gpuledger_node::Input;
use gpuledger_node::input::driver::DriverState;
use gpuledger_node::input::time::gap_ms;
use gpuledger_service::threads::{self, Signal};
use tokio::sync::Notify;

use super::release::DriverLocks;
use super::sampler::Sampler;
use super::session::{DeviceStatus, SamplerPool, Session};
use crate::collect::nvml::Driver;
use crate::collect::vfio;
use crate::system::clock;

const MAX_BACKOFF_MS: i64 = 30_000;
/// How long closing waits for the samplers' last calls. NVML starts afresh only once every user in the process has
/// shut it down.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// A request to release the driver is noticed within this time, however long the sampling interval is.
const MAX_SLEEP: Duration = Duration::from_secs(1);

/// Owns the open driver and keeps a sampler thread running for each of its devices.
pub(super) struct DriverSupervisor {
    /// This is notified when the process should exit because no GPU can be reached.
    pub unreachable: Arc<Notify>,
    /// This is `None` without a state folder.
    locks: Option<DriverLocks>,
    /// The last uptime at which a GPU answered, or there was a reason why none could.
    reachable_ms: i64,
    /// The last attempt to open the driver found it missing.
    is_driver_absent: bool,
    /// Sysfs showed the kernel module at the start, so it can show that the module has gone.
    saw_module: bool,
    sampler: Sampler,
    pool: Arc<SamplerPool>,
    library: Option<PathBuf>,
    session: Option<Arc<Session>>,
    /// The state of the last driver that was open. If there has been none, the supervisor waits for a new GPU.
    state: Option<DriverState>,
    statuses: Vec<DeviceStatus>,
    opened_ms: i64,
    /// The minimum time between two attempts to open the driver. It doubles while the attempts do not help.
    backoff_ms: i64,
}

impl DriverSupervisor {
    pub fn new(sampler: Sampler, pool: Arc<SamplerPool>, library: Option<PathBuf>, driver: Option<Driver>) -> Self {
        if let Some(driver) = &driver {
            log_opened(driver);
        }
        let locks = sampler.context.state_dir.as_deref().map(DriverLocks::new);
        let state = driver.as_ref().map(Driver::state);
        let session = driver.map(|driver| Session::new(driver, locks.as_ref().and_then(DriverLocks::mark_in_use), &[]));
        if let Some(session) = &session {
            pool.spawn_missing(session, &sampler);
        }
        Self {
            unreachable: Arc::default(),
            locks,
            reachable_ms: clock::uptime_ms(),
            is_driver_absent: false,
            saw_module: is_module_loaded(&sampler.context.sys_root),
            sampler,
            pool,
            library,
            session,
            state,
            statuses: Vec::new(),
            opened_ms: clock::uptime_ms(),
            backoff_ms: 0,
        }
    }

    /// Supervises the driver until `stopping` is raised.
    pub fn run(mut self, stopping: &Signal) {
        let mut xid_thread = None;
        loop {
            let until_tick = self.sampler.until_next_tick();
            if stopping.wait(until_tick.min(MAX_SLEEP)) {
                break;
            }
            let now_ms = clock::uptime_ms();
            if self.is_release_requested() {
                self.release(now_ms);
                continue;
            }
            if until_tick > MAX_SLEEP && self.session.is_some() {
                continue;
            }

            if let Some(session) = &self.session {
                self.statuses = session.statuses();
                if self.statuses.iter().any(|status| status.read_at_ms > Some(self.opened_ms + MAX_BACKOFF_MS)) {
                    self.backoff_ms = 0;
                }
            }
            if xid_thread.as_ref().is_none_or(JoinHandle::is_finished) {
                xid_thread = self.fetch_xids_of_hung_devices(now_ms);
            }
            if self.should_give_up(now_ms) {
                self.unreachable.notify_one();
            }
            if now_ms - self.opened_ms >= self.backoff_ms && self.should_reopen(now_ms) {
                self.reopen();
            }
            if let Some(session) = &self.session {
                self.pool.spawn_missing(session, &self.sampler);
            }
        }
        self.pool.stop_all();
    }

    fn is_release_requested(&self) -> bool {
        self.locks.as_ref().is_some_and(DriverLocks::is_requested)
    }

    /// Closes the driver for `without-driver`, and repeats the last layouts so that claims are still metered.
    fn release(&mut self, now_ms: i64) {
        self.close();
        self.reachable_ms = now_ms;
        self.backoff_ms = 0;
        if let Some(state) = self.state.as_mut().filter(|state| !state.released) {
            tracing::warn!("the driver is released for `without-driver`; until that ends, only claims are metered");
            state.released = true;
            self.sampler.send(Input::Driver(state.clone()));
        }
        self.sampler.repeat_layouts();
    }

    /// Returns whether the process should exit. A container can lose its devices, and only a new one has them again.
    /// But a restart would not fix a lost or hung GPU, a driver that the host has unloaded, or GPUs bound to vfio.
    fn should_give_up(&mut self, now_ms: i64) -> bool {
        let last_read_ms = self.statuses.iter().filter_map(|status| status.read_at_ms).max();
        self.reachable_ms = self.reachable_ms.max(last_read_ms.unwrap_or(0));
        let is_failing = match &self.session {
            Some(_) => {
                self.statuses.iter().any(|status| status.failing)
                    && self.statuses.iter().all(|status| self.is_overdue(status, now_ms))
            }
            None => self.state.is_some(),
        };
        if is_failing && self.is_failure_explained() {
            self.reachable_ms = now_ms;
        }
        let limit_ms = self.sampler.context.config.get().config.meter.exit_after.as_millis() as i64;
        is_failing && limit_ms > 0 && now_ms - self.reachable_ms > limit_ms
    }

    fn is_failure_explained(&self) -> bool {
        let sys_root = &self.sampler.context.sys_root;
        let addresses = vfio::gpu_addresses(sys_root);
        let vfio_has_all = !addresses.is_empty() && vfio::bound(sys_root, &addresses).len() == addresses.len();
        let is_unloaded = self.is_driver_absent && self.saw_module && !is_module_loaded(sys_root);
        vfio_has_all || is_unloaded || self.statuses.iter().any(|status| status.lost)
    }

    /// Returns whether a device has gone without a reading for longer than the gap limit.
    fn is_overdue(&self, status: &DeviceStatus, now_ms: i64) -> bool {
        now_ms - status.read_at_ms.unwrap_or(self.opened_ms) > gap_ms(&self.sampler.context.config.get().config.meter)
    }

    /// A stuck sampler cannot fetch the XID that says why it is stuck. One extra thread may try, and may get stuck too.
    fn fetch_xids_of_hung_devices(&self, now_ms: i64) -> Option<JoinHandle<()>> {
        let hung: Vec<u32> = (0..)
            .zip(&self.statuses)
            .filter(|(_, status)| !status.failing && self.is_overdue(status, now_ms))
            .map(|(index, _)| index)
            .collect();
        if hung.is_empty() {
            return None;
        }
        let session = self.session.clone()?;
        let sampler = self.sampler.clone();
        let fetch_xids = move || {
            for index in hung {
                sampler.send_xids(&session, index);
            }
        };
        threads::spawn("xids", fetch_xids).ok()
    }

    /// Returns whether to reopen the driver, and logs why. One failing GPU among working ones is never the reason.
    fn should_reopen(&mut self, now_ms: i64) -> bool {
        let new_gpu = self.pool.take_new_gpu();
        let Some(session) = &self.session else { return new_gpu || self.state.is_some() };
        let is_overdue = |status: &DeviceStatus| self.is_overdue(status, now_ms);
        let reason = if new_gpu {
            Some("it has taken over a GPU".to_owned())
        } else if self.statuses.iter().any(|status| status.stale) {
            Some("it was unloaded".to_owned())
        } else if self.statuses.iter().all(is_overdue) && self.statuses.iter().any(|status| status.failing) {
            Some("no GPU answers".to_owned())
        } else {
            session.driver.has_changed()
        };
        if let Some(reason) = &reason {
            tracing::warn!("opening the driver again, because {reason}");
        }
        reason.is_some()
    }

    fn close(&mut self) {
        if let Some(session) = self.session.take() {
            self.pool.stop_all();
            threads::wait_until(CLOSE_TIMEOUT, || Arc::strong_count(&session) == 1);
        }
    }

    fn reopen(&mut self) {
        self.close();
        // The mark comes before the check, so a request that arrives just now is either seen here or has to wait.
        let in_use = self.locks.as_ref().and_then(DriverLocks::mark_in_use);
        if self.is_release_requested() {
            return;
        }
        self.sampler.forget_layouts();
        let interval_ms = self.sampler.context.config.get().config.meter.interval.as_millis() as i64;
        self.backoff_ms = (2 * self.backoff_ms).max(interval_ms).min(MAX_BACKOFF_MS);

        let opened = Driver::load(self.library.as_deref());
        let earlier = self.state.take().unwrap_or_default();
        self.opened_ms = clock::uptime_ms();
        self.is_driver_absent = opened.as_ref().is_err_and(|error| error.is_absent);
        let state = match opened.map_err(|error| error.cause) {
            // Real and simulated usage must never be mixed in one run.
            Ok(driver) if driver.simulated == earlier.simulated || earlier.device_count == 0 => {
                log_opened(&driver);
                let state = DriverState { reopenings: earlier.reopenings + 1, ..driver.state() };
                self.session = Some(Session::new(driver, in_use, &self.statuses));
                state
            }
            refused => {
                let cause = refused.err().unwrap_or_else(|| "one of the two libraries is a stand-in".to_owned());
                if earlier.failure.as_ref() != Some(&cause) {
                    tracing::error!("cannot open the driver: {cause}; trying again at least every 30 s");
                }
                DriverState { failure: Some(cause), released: false, ..earlier }
            }
        };
        self.sampler.send(Input::Driver(self.state.insert(state).clone()));
    }
}

fn is_module_loaded(sys_root: &Path) -> bool {
    sys_root.join("module/nvidia").exists()
}

fn log_opened(driver: &Driver) {
    let version = driver.version.as_deref().unwrap_or("unknown");
    tracing::info!("metering {} GPUs with driver {version}", driver.device_count);
    if driver.simulated {
        tracing::warn!("the driver is a stand-in: all usage is simulated, and is marked so");
    }
    if driver.garbles_processes() {
        tracing::error!(
            "driver {version} returns scrambled process lists, so they are refused and all time is unobserved; \
             upgrade to a driver after 535.86"
        );
    }
}
