//! A session, which is one opening of the driver, and the pool of threads that read through it.
//!
//! Each thread holds a reference to its session, so the driver is never shut down under a call in progress. A thread
//! that hangs keeps its old session alive, and the pool goes on counting it when a new session needs threads.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use gpuledger_node::input::reading::Reading;
use gpuledger_service::threads::{self, Signal, lock};

use super::sampler::Sampler;
use crate::collect::nvml::{DeviceReader, Driver, Identity};

/// A thread that is stuck in the driver cannot be ended. A second thread may try that device, but no third.
const MAX_THREADS_PER_DEVICE: usize = 2;

/// An open driver with the status of each device. The driver is shut down when the last thread drops its session.
pub(super) struct Session {
    pub driver: Driver,
    /// The lock that says that the driver is open. It is dropped after the driver.
    _in_use: Option<File>,
    /// Raising this tells the session's threads to take a last reading and end.
    pub closing: Arc<Signal>,
    devices: Mutex<Vec<DeviceStatus>>,
}

/// How a device's latest readings went. Its sampler writes this, and the supervisor reads it.
#[derive(Clone, Default)]
pub(super) struct DeviceStatus {
    pub identity: Option<Identity>,
    /// When the device last gave a complete reading.
    pub read_at_ms: Option<i64>,
    /// The last reading failed, or found the device lost.
    pub failing: bool,
    pub lost: bool,
    /// The driver said in the last reading that it must be reopened.
    pub stale: bool,
}

impl Session {
    /// A lost GPU does not return its UUID. If the number of devices is unchanged, each one therefore starts with the
    /// identity that its index had in the `earlier` session.
    pub fn new(driver: Driver, in_use: Option<File>, earlier: &[DeviceStatus]) -> Arc<Session> {
        let count = driver.device_count as usize;
        let identity = |index: usize| if earlier.len() == count { earlier[index].identity.clone() } else { None };
        let devices =
            (0..count).map(|index| DeviceStatus { identity: identity(index), ..DeviceStatus::default() }).collect();
        Arc::new(Session { driver, _in_use: in_use, closing: Arc::default(), devices: Mutex::new(devices) })
    }

    pub fn identity(&self, index: u32) -> Option<Identity> {
        lock(&self.devices)[index as usize].identity.clone()
    }

    pub fn update_status(&self, index: u32, reading: Option<&Reading>, reader: &DeviceReader) {
        let complete = reading.filter(|reading| reading.board.is_some());
        let status = &mut lock(&self.devices)[index as usize];
        status.failing = complete.is_none();
        status.lost = reader.is_lost();
        status.stale = reader.is_stale();
        if let Some(reading) = complete {
            status.identity = Some((reading.device.clone(), reading.facts.clone()));
            status.read_at_ms = Some(reading.uptime_ms);
        }
    }

    pub fn statuses(&self) -> Vec<DeviceStatus> {
        lock(&self.devices).clone()
    }
}

struct SamplerThread {
    thread: JoinHandle<()>,
    closing: Arc<Signal>,
}

/// The samplers' threads, of all sessions, by device index.
#[derive(Default)]
pub(super) struct SamplerPool {
    by_device: Mutex<BTreeMap<u32, Vec<SamplerThread>>>,
    new_gpu: AtomicBool,
}

impl SamplerPool {
    /// Starts a thread for each device that has none in this session, unless the device has too many stuck ones.
    pub fn spawn_missing(&self, session: &Arc<Session>, sampler: &Sampler) {
        let mut by_device = lock(&self.by_device);
        for index in 0..session.driver.device_count {
            let running = by_device.entry(index).or_default();
            running.retain(|sampler| !sampler.thread.is_finished());
            let has_thread = running.iter().any(|sampler| Arc::ptr_eq(&sampler.closing, &session.closing));
            if has_thread || running.len() >= MAX_THREADS_PER_DEVICE {
                continue;
            }
            let closing = session.closing.clone();
            let session = session.clone();
            let sampler = sampler.clone();
            match threads::spawn(&format!("gpu-{index}"), move || sampler.sample_gpu(&session, index)) {
                Ok(thread) => running.push(SamplerThread { thread, closing }),
                Err(error) => tracing::error!("GPU {index} is not metered: cannot start a thread: {error}"),
            }
        }
    }

    /// Tells each thread to take a last reading and end.
    pub fn stop_all(&self) {
        for sampler in lock(&self.by_device).values().flatten() {
            sampler.closing.raise();
        }
    }

    pub fn all_finished(&self) -> bool {
        lock(&self.by_device).values().flatten().all(|sampler| sampler.thread.is_finished())
    }

    /// Records that NVIDIA's driver has taken over a GPU, which NVML shows only once it is reopened.
    pub fn note_new_gpu(&self) {
        self.new_gpu.store(true, Ordering::Relaxed);
    }

    pub fn take_new_gpu(&self) -> bool {
        self.new_gpu.swap(false, Ordering::Relaxed)
    }
}
