//! One opening of the driver, and the threads that read through it.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use gpuledger_node::input::reading::Reading;
use gpuledger_service::threads::{self, Signal, lock};

use super::sampler::Sampler;
use crate::collect::nvml::{DeviceReader, Driver, Identity};

/// A thread that is stuck in the driver cannot be ended. One more may try that device, and no third.
const MOST_THREADS_A_DEVICE: usize = 2;

/// The driver is shut down when the last thread has let go of this.
pub(super) struct Session {
    pub driver: Driver,
    /// The lock that says that the driver is open. It is dropped after the driver.
    _in_use: Option<File>,
    pub closing: Arc<Signal>,
    devices: Mutex<Vec<Status>>,
}

#[derive(Clone, Default)]
pub(super) struct Status {
    pub identity: Option<Identity>,
    /// When it last gave a whole reading.
    pub read_at_ms: Option<i64>,
    /// Its last reading failed, or found it lost.
    pub failing: bool,
    pub lost: bool,
    pub stale: bool,
}

impl Session {
    /// A lost GPU does not say who it is, so it is taken for the one that had its index, if the number is the same.
    pub fn new(driver: Driver, in_use: Option<File>, earlier: &[Status]) -> Arc<Session> {
        let count = driver.device_count as usize;
        let identity = |index: usize| earlier.get(index).filter(|_| earlier.len() == count)?.identity.clone();
        let devices = (0..count).map(|index| Status { identity: identity(index), ..Status::default() }).collect();
        Arc::new(Session { driver, _in_use: in_use, closing: Arc::default(), devices: Mutex::new(devices) })
    }

    pub fn identity(&self, index: u32) -> Option<Identity> {
        lock(&self.devices)[index as usize].identity.clone()
    }

    pub fn note(&self, index: u32, reading: Option<&Reading>, reader: &DeviceReader) {
        let (status, whole) = (&mut lock(&self.devices)[index as usize], reading.filter(|own| own.board.is_some()));
        status.failing = whole.is_none();
        status.lost = reader.is_lost();
        status.stale = reader.is_stale();
        if let Some(reading) = whole {
            status.identity = Some((reading.device.clone(), reading.facts.clone()));
            status.read_at_ms = Some(reading.uptime_ms);
        }
    }

    pub fn statuses(&self) -> Vec<Status> {
        lock(&self.devices).clone()
    }
}

struct Member {
    thread: JoinHandle<()>,
    closing: Arc<Signal>,
}

/// The samplers' threads, of all sessions, by device index.
#[derive(Default)]
pub(super) struct Crew {
    members: Mutex<BTreeMap<u32, Vec<Member>>>,
    new_gpu: AtomicBool,
}

impl Crew {
    /// Gives a thread to each device that has none in this session, as far as the bound allows.
    pub fn staff(&self, session: &Arc<Session>, sampler: &Sampler) {
        let mut members = lock(&self.members);
        for index in 0..session.driver.device_count {
            let own = members.entry(index).or_default();
            own.retain(|member| !member.thread.is_finished());
            if own.len() >= MOST_THREADS_A_DEVICE || own.iter().any(|own| Arc::ptr_eq(&own.closing, &session.closing)) {
                continue;
            }
            let (closing, session, sampler) = (session.closing.clone(), session.clone(), sampler.clone());
            match threads::spawn(&format!("gpu-{index}"), move || sampler.sample_gpu(&session, index)) {
                Ok(thread) => own.push(Member { thread, closing }),
                Err(error) => tracing::error!("GPU {index} is not metered: cannot start a thread: {error}"),
            }
        }
    }

    /// Has each thread take a last reading and end.
    pub fn dismiss(&self) {
        lock(&self.members).values().flatten().for_each(|member| member.closing.raise());
    }

    pub fn has_left(&self) -> bool {
        lock(&self.members).values().flatten().all(|member| member.thread.is_finished())
    }

    /// NVML shows a GPU that its driver has taken over only once it is opened again.
    pub fn note_new_gpu(&self) {
        self.new_gpu.store(true, Ordering::Relaxed);
    }

    pub fn take_new_gpu(&self) -> bool {
        self.new_gpu.swap(false, Ordering::Relaxed)
    }
}
