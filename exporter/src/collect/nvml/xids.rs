//! Watches each device for XIDs, the driver's numbered error reports.
//!
//! Each device has its own event set, so a device that refuses to be watched does not hide the errors of the others.

use std::sync::{Mutex, OnceLock};

use gpuledger_model::ids::GpuUuid;
use gpuledger_node::input::telemetry::Xid;
use nvml_wrapper::Device;

use super::Driver;
use super::calls::{Abort, Calls};
use super::raw::events::{self, EventSet};
use crate::system::clock;

/// A storm of errors must not delay the device's reading for long. The rest wait for the next poll.
const MAX_XIDS_PER_POLL: usize = 1_024;

/// One device's subscription to XID events.
pub(super) struct Watch {
    pub set: EventSet,
    handle: usize,
    gpu: GpuUuid,
    /// The uptime of the last poll. It is locked during a poll, so only one thread polls at a time.
    polled_ms: Mutex<i64>,
}

/// The subscriptions of all devices, by index.
pub(super) type Watches = Vec<OnceLock<Watch>>;

impl Driver {
    /// Subscribes to the XIDs of the device at `index` if need be, and returns whether it is watched.
    pub(super) fn watch_xids(
        &self,
        calls: &mut Calls,
        index: u32,
        handle: &Device,
        gpu: &GpuUuid,
    ) -> Result<bool, Abort> {
        let slot = &self.watches[index as usize];
        if slot.get().is_none()
            && let Some(set) = calls.optional("xid_events", EventSet::for_xids(handle))?
            && let Err(spare) = slot.set(Watch {
                set,
                handle: events::handle_id(handle),
                gpu: gpu.clone(),
                polled_ms: clock::uptime_ms().into(),
            })
        {
            spare.set.free(&self.nvml);
        }
        Ok(slot.get().is_some_and(|watch| watch.gpu == *gpu))
    }

    /// Returns the XIDs of the device at `index` since the last poll. A hung device can hang this call too.
    pub fn take_xids(&self, index: u32) -> Vec<Xid> {
        let Some(watch) = self.watches[index as usize].get() else { return Vec::new() };
        let Ok(mut polled_ms) = watch.polled_ms.try_lock() else { return Vec::new() };
        let uptime_ms = clock::uptime_ms();
        let since_ms = std::mem::replace(&mut *polled_ms, uptime_ms);

        let watches = || self.watches.iter().filter_map(OnceLock::get);
        // Errors are ignored here, because a set fails only with its device, whose readings report that.
        let events = std::iter::from_fn(|| watch.set.next(&self.nvml).ok().flatten()).take(MAX_XIDS_PER_POLL);
        let xid = |event: events::XidEvent| Xid {
            gpu: watches().find(|other| other.handle == event.device).unwrap_or(watch).gpu.clone(),
            code: event.code.min(Xid::UNKNOWN.into()) as u32,
            gpu_instance: event.gpu_instance,
            compute_instance: event.compute_instance,
            since_ms,
            uptime_ms,
        };
        events.map(xid).collect()
    }
}
