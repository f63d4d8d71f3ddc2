//! Watches each device for XIDs. Each has an event set of its own, so that one's refusal costs no other its errors.

use std::sync::{Mutex, OnceLock};

use gpuledger_model::ids::GpuUuid;
use gpuledger_node::input::telemetry::Xid;
use nvml_wrapper::Device;

use super::Driver;
use super::calls::{Abort, Calls};
use super::raw::events::{self, EventSet};
use crate::system::clock;

/// A storm of errors must not hold up the device's reading for long. The rest wait for the next look.
const MOST_AT_ONCE: usize = 1_024;

pub(super) struct Watch {
    pub set: EventSet,
    handle: usize,
    gpu: GpuUuid,
    /// The uptime of the last look, which is locked during one.
    looked_ms: Mutex<i64>,
}

pub(super) type Watches = Vec<OnceLock<Watch>>;

impl Driver {
    /// Returns whether the device at `index` is watched now.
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
                looked_ms: clock::uptime_ms().into(),
            })
        {
            spare.set.free(&self.nvml);
        }
        Ok(slot.get().is_some_and(|watch| watch.gpu == *gpu))
    }

    /// Those of the device at `index` since the last look. A hung device can hang this call too.
    pub fn take_xids(&self, index: u32) -> Vec<Xid> {
        let watch = self.watches[index as usize].get();
        let Some((watch, mut looked_ms)) = watch.and_then(|own| Some((own, own.looked_ms.try_lock().ok()?))) else {
            return Vec::new();
        };
        let (uptime_ms, watches) = (clock::uptime_ms(), || self.watches.iter().filter_map(OnceLock::get));
        let since_ms = std::mem::replace(&mut *looked_ms, uptime_ms);
        // A set fails with its device, whose own readings say so.
        let events = std::iter::from_fn(|| watch.set.next(&self.nvml).ok().flatten()).take(MOST_AT_ONCE);
        let xid = |event: events::XidEvent| Xid {
            gpu: watches().find(|own| own.handle == event.device).unwrap_or(watch).gpu.clone(),
            code: event.code.min(Xid::UNKNOWN.into()) as u32,
            gpu_instance: event.gpu_instance,
            compute_instance: event.compute_instance,
            since_ms,
            uptime_ms,
        };
        events.map(xid).collect()
    }
}
