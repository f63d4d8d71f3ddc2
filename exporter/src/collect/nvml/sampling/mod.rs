//! The threads that read devices, and the feed in which all that they and the schedulers say arrives in order.

mod keeper;
mod release;
mod sampler;
mod session;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use gpuledger_node::Input;
use gpuledger_service::threads::{self, Signal};
use tokio::sync::Notify;

use self::keeper::Keeper;
pub use self::release::DriverLocks;
use self::sampler::Sampler;
use self::session::Crew;
use super::{Driver, WantedExtras};
use crate::collect::context::Context;
use crate::collect::dcgm_relay::{DcgmUrl, Relay};
use crate::collect::feed::{Event, Feed};
use crate::collect::schedulers::Sources;
use crate::collect::{host, vfio};

/// How long a stop waits for the last readings.
const LAST_READING: Duration = Duration::from_secs(1);
/// Enough for the readings that queue while the disk is slow.
const QUEUED_EVENTS: usize = 1_024;

/// What is sampled.
pub struct Devices {
    /// Without one, only the GPUs that are bound to vfio are metered, until NVIDIA's driver takes one.
    pub driver: Option<Driver>,
    /// Where the driver is loaded from again.
    pub library: Option<PathBuf>,
    pub dcgm_url: Option<DcgmUrl>,
    pub extras: WantedExtras,
}

pub struct Sampling {
    /// Notified once no GPU has been within reach for `meter.exit_after`.
    pub unreachable: Arc<Notify>,
    stopping: Arc<Signal>,
    crew: Arc<Crew>,
    events: SyncSender<Event>,
    others: Vec<std::thread::JoinHandle<()>>,
}

impl Sampling {
    pub fn start(devices: Devices, context: &Context) -> io::Result<(Sampling, Feed)> {
        let Devices { driver, library, dcgm_url, extras } = devices;
        let (events, inbox) = mpsc::sync_channel(QUEUED_EVENTS);
        let feed = Feed::new(inbox, Sources::start(context)?, context.clone());
        let (stopping, crew) = (Arc::new(Signal::default()), Arc::new(Crew::default()));
        let relay = dcgm_url.map(|url| Relay::start(url, context, stopping.clone())).transpose()?;
        let sampler = Sampler::new(context.clone(), events.clone(), relay, extras);
        if let Some(driver) = &driver {
            sampler.send(Input::Driver(driver.state()));
            if host::in_host_pid_namespace() == Some(false) {
                tracing::error!("{}", host::OUTSIDE_HOST_PID_NAMESPACE);
            }
        }

        let keeper = Keeper::new(sampler.clone(), crew.clone(), library, driver);
        let unreachable = keeper.unreachable.clone();
        let signal = stopping.clone();
        let mut others = vec![threads::spawn("driver", move || keeper.run(&signal))?];
        let addresses = vfio::gpu_addresses(&context.sys_root);
        if let bound @ 1.. = vfio::bound(&context.sys_root, &addresses).len() {
            tracing::info!("metering {bound} GPUs that are bound to vfio, by their claims alone");
        }
        if !addresses.is_empty() {
            let (signal, crew) = (stopping.clone(), crew.clone());
            others.push(threads::spawn("vfio", move || sampler.sample_passthrough(&addresses, &crew, &signal))?);
        }
        Ok((Sampling { unreachable, stopping, crew, events, others }, feed))
    }

    /// Takes a last reading of each device, and then ends the feed.
    pub fn stop(self) {
        self.stopping.raise();
        self.crew.dismiss();
        threads::wait_until(LAST_READING, || self.crew.has_left() && self.others.iter().all(|own| own.is_finished()));
        // A feed that has been dropped has ended already.
        let _ = self.events.send(Event::Close);
    }
}
