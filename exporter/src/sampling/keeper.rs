//! The thread that keeps the driver open: it opens it again when it has been reloaded, and never calls on a device.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use super::sampler::Sampler;
use super::session::{Crew, Session, Status};
use crate::gpu::Driver;
use crate::pipeline::{DriverState, Input};
use crate::signal::{self, Signal};
use crate::{clock, meter};

const LONGEST_PAUSE_MS: i64 = 30_000;
/// NVML starts afresh only once every user in the process has shut it down.
const LAST_CALLS: Duration = Duration::from_secs(1);

pub(super) struct Keeper {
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
        let (state, session) = driver.map(|own| (DriverState::of(&own), Session::new(own, &[]))).unzip();
        session.iter().for_each(|session| crew.staff(session, &sampler));
        Self {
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
        while !stopping.wait(self.sampler.until_next_beat()) {
            let now_ms = clock::uptime_ms();
            if let Some(session) = &self.session {
                self.statuses = session.statuses();
                if self.statuses.iter().any(|own| own.read_at_ms > Some(self.opened_ms + LONGEST_PAUSE_MS)) {
                    self.pause_ms = 0;
                }
            }
            if listener.as_ref().is_none_or(JoinHandle::is_finished) {
                listener = self.listen_to_hung_devices(now_ms);
            }
            if now_ms - self.opened_ms >= self.pause_ms && self.must_open(now_ms) {
                self.open_again();
            }
            self.session.iter().for_each(|session| self.crew.staff(session, &self.sampler));
        }
        self.crew.dismiss();
    }

    fn is_unread(&self, status: &Status, now_ms: i64) -> bool {
        now_ms - status.read_at_ms.unwrap_or(self.opened_ms)
            > meter::gap_ms(&self.sampler.context.config.get().config.meter)
    }

    /// A thread that is stuck cannot fetch the XID that says why. One other may try, and may get stuck in turn.
    fn listen_to_hung_devices(&self, now_ms: i64) -> Option<JoinHandle<()>> {
        let hung = (0..).zip(&self.statuses).filter(|(_, own)| !own.failing && self.is_unread(own, now_ms));
        let hung: Vec<u32> = hung.map(|(index, _)| index).collect();
        let (session, sampler) = (self.session.clone().filter(|_| !hung.is_empty())?, self.sampler.clone());
        signal::spawn("xids", move || hung.into_iter().for_each(|index| sampler.send_xids(&session, index))).ok()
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

    fn open_again(&mut self) {
        if let Some(session) = self.session.take() {
            self.crew.dismiss();
            signal::wait_until(LAST_CALLS, || Arc::strong_count(&session) == 1);
        }
        let interval_ms = self.sampler.context.config.get().config.meter.interval.as_millis() as i64;
        self.pause_ms = (2 * self.pause_ms).max(interval_ms).min(LONGEST_PAUSE_MS);
        let (opened, earlier) = (Driver::load(self.library.as_deref()), self.state.take().unwrap_or_default());
        self.opened_ms = clock::uptime_ms();
        let state = match opened.map_err(|error| error.cause) {
            Ok(driver) if driver.simulated == earlier.simulated || earlier.device_count == 0 => {
                describe(&driver);
                let state = DriverState { reopenings: earlier.reopenings + 1, ..DriverState::of(&driver) };
                self.session = Some(Session::new(driver, &self.statuses));
                state
            }
            refused => {
                let cause = refused.err().unwrap_or_else(|| "one of the two libraries is a stand-in".to_owned());
                if earlier.failure.as_ref() != Some(&cause) {
                    tracing::error!("cannot open the driver: {cause}; trying again at least every 30 s");
                }
                DriverState { failure: Some(cause), ..earlier }
            }
        };
        self.sampler.send(Input::Driver(self.state.insert(state).clone()));
    }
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
