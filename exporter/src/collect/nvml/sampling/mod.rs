//! The threads that read devices.
//!
//! A call into the driver can hang for ever, and a thread cannot be killed. Each device therefore has its own thread,
//! `gpu-N`, so that a hang stops only that device's readings. The `driver` thread supervises them and reopens the
//! driver when it has been reloaded. The `vfio` thread watches sysfs for GPUs that are passed through to VMs. All of
//! them wake on the same timer and send their results through one bounded channel to the [`Feed`].

mod release;
mod sampler;
mod session;
mod supervisor;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use gpuledger_node::Input;
use gpuledger_service::threads::{self, Signal};
use tokio::sync::Notify;

pub use self::release::DriverLocks;
use self::sampler::Sampler;
use self::session::SamplerPool;
use self::supervisor::DriverSupervisor;
use super::{Driver, WantedExtras};
use crate::collect::context::Context;
use crate::collect::dcgm_relay::{DcgmUrl, Relay};
use crate::collect::feed::{Event, Feed};
use crate::collect::schedulers::Schedulers;
use crate::collect::{host, vfio};

/// How long a stop waits for the last readings.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);
/// This is enough for the readings that queue while the disk is slow.
const MAX_QUEUED_EVENTS: usize = 1_024;

/// The driver to sample, with the settings that the samplers need.
pub struct Devices {
    /// Without a driver, only the GPUs that are bound to vfio are metered, until NVIDIA's driver takes one over.
    pub driver: Option<Driver>,
    /// The path from which the driver is reloaded.
    pub library: Option<PathBuf>,
    pub dcgm_url: Option<DcgmUrl>,
    pub extras: WantedExtras,
}

/// The handle of the running sampling threads.
pub struct Sampling {
    /// This is notified once no GPU has been reachable for `meter.exit_after`.
    pub unreachable: Arc<Notify>,
    stopping: Arc<Signal>,
    pool: Arc<SamplerPool>,
    events: SyncSender<Event>,
    other_threads: Vec<std::thread::JoinHandle<()>>,
}

impl Sampling {
    /// Starts the sampling threads and the schedulers' threads, and returns the feed that they fill.
    pub fn start(devices: Devices, context: &Context) -> io::Result<(Sampling, Feed)> {
        let Devices { driver, library, dcgm_url, extras } = devices;
        let (events, receiver) = mpsc::sync_channel(MAX_QUEUED_EVENTS);
        let feed = Feed::new(receiver, Schedulers::start(context)?, context.clone());
        let stopping = Arc::new(Signal::default());
        let pool = Arc::new(SamplerPool::default());
        let relay = dcgm_url.map(|url| Relay::start(url, context, stopping.clone())).transpose()?;
        let sampler = Sampler::new(context.clone(), events.clone(), relay, extras);
        if let Some(driver) = &driver {
            sampler.send(Input::Driver(driver.state()));
            if host::in_host_pid_namespace() == Some(false) {
                tracing::error!("{}", host::OUTSIDE_HOST_PID_NAMESPACE);
            }
        }

        let supervisor = DriverSupervisor::new(sampler.clone(), pool.clone(), library, driver);
        let unreachable = supervisor.unreachable.clone();
        let signal = stopping.clone();
        let mut other_threads = vec![threads::spawn("driver", move || supervisor.run(&signal))?];

        let addresses = vfio::gpu_addresses(&context.sys_root);
        if let bound @ 1.. = vfio::bound(&context.sys_root, &addresses).len() {
            tracing::info!("metering {bound} GPUs that are bound to vfio, by their claims alone");
        }
        if !addresses.is_empty() {
            let signal = stopping.clone();
            let pool = pool.clone();
            other_threads.push(threads::spawn("vfio", move || sampler.sample_passthrough(&addresses, &pool, &signal))?);
        }
        Ok((Sampling { unreachable, stopping, pool, events, other_threads }, feed))
    }

    /// Takes a last reading of each device, and then ends the feed.
    pub fn stop(self) {
        self.stopping.raise();
        self.pool.stop_all();
        threads::wait_until(STOP_TIMEOUT, || {
            self.pool.all_finished() && self.other_threads.iter().all(|thread| thread.is_finished())
        });
        // A feed that has been dropped has ended already.
        let _ = self.events.send(Event::Close);
    }
}
