//! The thread that keeps the driver open. It opens it again when it has been reloaded, lets go of it on request, and
//! says when to give up. It never calls on a device.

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
use super::session::{Crew, Session, Status};
use crate::collect::nvml::Driver;
use crate::collect::vfio;
use crate::system::clock;

const LONGEST_PAUSE_MS: i64 = 30_000;
/// NVML starts afresh only once every user in the process has shut it down.
const LAST_CALLS: Duration = Duration::from_secs(1);
/// A request to release the driver is noticed within this time, however long the sampling interval is.
const MAX_SLEEP: Duration = Duration::from_secs(1);

pub(super) struct Keeper {
    pub unreachable: Arc<Notify>,
    /// `None` without a state folder.
    locks: Option<DriverLocks>,
    /// The last uptime at which a GPU answered, or there was a reason why none could.
    reachable_ms: i64,
    /// The last attempt to open the driver found it missing.
    is_driver_absent: bool,
    /// Sysfs showed the kernel module at the start, so it can show that the module has gone.
    saw_module: bool,
    sampler: Sampler,
    crew: Arc<Crew>,
    library: Option<PathBuf>,
    session: Option<Arc<Session>>,
    /// Of the last driver that was open. With none, none is looked for.
    state: Option<DriverState>,
    statuses: Vec<Status>,
    opened_ms: i64,
    /// The least time from one attempt to the next, which doubles while they do not help.
    pause_ms: i64,
}

impl Keeper {
    pub fn new(sampler: Sampler, crew: Arc<Crew>, library: Option<PathBuf>, driver: Option<Driver>) -> Self {
        driver.iter().for_each(describe);
        let locks = sampler.context.state_dir.as_deref().map(DriverLocks::new);
        let state = driver.as_ref().map(Driver::state);
        let session = driver.map(|driver| Session::new(driver, locks.as_ref().and_then(DriverLocks::mark_in_use), &[]));
        session.iter().for_each(|session| crew.staff(session, &sampler));
        Self {
            unreachable: Arc::default(),
            locks,
            reachable_ms: clock::uptime_ms(),
            is_driver_absent: false,
            saw_module: is_module_loaded(&sampler.context.sys_root),
            sampler,
            crew,
            library,
            session,
            state,
            statuses: Vec::new(),
            opened_ms: clock::uptime_ms(),
            pause_ms: 0,
        }
    }

    pub fn run(mut self, stopping: &Signal) {
        let mut listener = None;
        loop {
            let until_beat = self.sampler.until_next_beat();
            if stopping.wait(until_beat.min(MAX_SLEEP)) {
                break;
            }
            let now_ms = clock::uptime_ms();
            if self.is_release_requested() {
                self.release(now_ms);
                continue;
            }
            if until_beat > MAX_SLEEP && self.session.is_some() {
                continue;
            }
            if let Some(session) = &self.session {
                self.statuses = session.statuses();
                if self.statuses.iter().any(|own| own.read_at_ms > Some(self.opened_ms + LONGEST_PAUSE_MS)) {
                    self.pause_ms = 0;
                }
            }
            if listener.as_ref().is_none_or(JoinHandle::is_finished) {
                listener = self.listen_to_hung_devices(now_ms);
            }
            if self.should_give_up(now_ms) {
                self.unreachable.notify_one();
            }
            if now_ms - self.opened_ms >= self.pause_ms && self.must_open(now_ms) {
                self.open_again();
            }
            self.session.iter().for_each(|session| self.crew.staff(session, &self.sampler));
        }
        self.crew.dismiss();
    }

    fn is_release_requested(&self) -> bool {
        self.locks.as_ref().is_some_and(DriverLocks::is_requested)
    }

    fn release(&mut self, now_ms: i64) {
        self.close();
        self.reachable_ms = now_ms;
        self.pause_ms = 0;
        if let Some(state) = self.state.as_mut().filter(|state| !state.released) {
            tracing::warn!("the driver is released for `without-driver`; until that ends, only claims are metered");
            state.released = true;
            self.sampler.send(Input::Driver(state.clone()));
        }
        self.sampler.repeat_layouts();
    }

    /// A container can lose its devices, and only a new one has them again. No new process would mend a GPU that is
    /// lost or hung, or bring back a driver that the host has unloaded or GPUs that vfio has taken.
    fn should_give_up(&mut self, now_ms: i64) -> bool {
        let last_read_ms = self.statuses.iter().filter_map(|status| status.read_at_ms).max();
        self.reachable_ms = self.reachable_ms.max(last_read_ms.unwrap_or(0));
        let is_failing = match &self.session {
            Some(_) => {
                self.statuses.iter().any(|status| status.failing)
                    && self.statuses.iter().all(|status| self.is_unread(status, now_ms))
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

    fn is_unread(&self, status: &Status, now_ms: i64) -> bool {
        now_ms - status.read_at_ms.unwrap_or(self.opened_ms) > gap_ms(&self.sampler.context.config.get().config.meter)
    }

    /// A thread that is stuck cannot fetch the XID that says why. One other may try, and may get stuck in turn.
    fn listen_to_hung_devices(&self, now_ms: i64) -> Option<JoinHandle<()>> {
        let hung = (0..).zip(&self.statuses).filter(|(_, own)| !own.failing && self.is_unread(own, now_ms));
        let hung: Vec<u32> = hung.map(|(index, _)| index).collect();
        let (session, sampler) = (self.session.clone().filter(|_| !hung.is_empty())?, self.sampler.clone());
        threads::spawn("xids", move || hung.into_iter().for_each(|index| sampler.send_xids(&session, index))).ok()
    }

    /// Not for one GPU's sake: a driver that still serves the others may refuse to be opened again.
    fn must_open(&mut self, now_ms: i64) -> bool {
        let new_gpu = self.crew.take_new_gpu();
        let Some(session) = &self.session else { return new_gpu || self.state.is_some() };
        let unread = |own: &Status| self.is_unread(own, now_ms);
        let reason = if new_gpu {
            Some("it has taken over a GPU".to_owned())
        } else if self.statuses.iter().any(|own| own.stale) {
            Some("it was unloaded".to_owned())
        } else if self.statuses.iter().all(unread) && self.statuses.iter().any(|own| own.failing) {
            Some("no GPU answers".to_owned())
        } else {
            session.driver.has_changed()
        };
        reason.inspect(|reason| tracing::warn!("opening the driver again, because {reason}")).is_some()
    }

    fn close(&mut self) {
        if let Some(session) = self.session.take() {
            self.crew.dismiss();
            threads::wait_until(LAST_CALLS, || Arc::strong_count(&session) == 1);
        }
    }

    fn open_again(&mut self) {
        self.close();
        // In this order, a request that comes just now either is seen here or finds the driver in use.
        let in_use = self.locks.as_ref().and_then(DriverLocks::mark_in_use);
        if self.is_release_requested() {
            return;
        }
        self.sampler.forget_layouts();
        let interval_ms = self.sampler.context.config.get().config.meter.interval.as_millis() as i64;
        self.pause_ms = (2 * self.pause_ms).max(interval_ms).min(LONGEST_PAUSE_MS);
        let (opened, earlier) = (Driver::load(self.library.as_deref()), self.state.take().unwrap_or_default());
        self.opened_ms = clock::uptime_ms();
        self.is_driver_absent = opened.as_ref().is_err_and(|error| error.is_absent);
        let state = match opened.map_err(|error| error.cause) {
            Ok(driver) if driver.simulated == earlier.simulated || earlier.device_count == 0 => {
                describe(&driver);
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

fn describe(driver: &Driver) {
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
