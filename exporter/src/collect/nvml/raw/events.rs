//! Receives XID events. nvml-wrapper drops their instance ids, and panics if the library cannot free an event set.

use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::{nvmlEventData_t, nvmlEventSet_t, nvmlEventTypeXidCriticalError};

const NO_INSTANCE: u32 = u32::MAX;
const XID: u64 = nvmlEventTypeXidCriticalError as u64;

/// An NVML event set. It belongs to the [`Nvml`] that made it, and must be freed before that is shut down.
pub(in crate::collect::nvml) struct EventSet(nvmlEventSet_t);

// SAFETY: the pointer is only a name that NVML gave, and NVML is thread-safe.
unsafe impl Send for EventSet {}
// SAFETY: as above.
unsafe impl Sync for EventSet {}

/// One XID error, as the driver reports it.
pub(in crate::collect::nvml) struct XidEvent {
    /// The device's [`handle_id`].
    pub device: usize,
    pub code: u64,
    pub gpu_instance: Option<u32>,
    pub compute_instance: Option<u32>,
}

/// Returns a number that identifies a device's handle, so that an event can be matched to its device.
pub(in crate::collect::nvml) fn handle_id(device: &Device) -> usize {
    // SAFETY: the handle is only compared.
    unsafe { device.handle() }.addr()
}

impl EventSet {
    pub fn for_xids(device: &Device) -> Result<EventSet, NvmlError> {
        let library = device.nvml().lib();
        let create = nvml_sym(library.nvmlEventSetCreate.as_ref())?;
        let register = nvml_sym(library.nvmlDeviceRegisterEvents.as_ref())?;
        nvml_sym(library.nvmlEventSetWait_v2.as_ref())?;
        let mut set = EventSet(std::ptr::null_mut());
        // SAFETY: the call writes one pointer that we own.
        nvml_try(unsafe { create(&mut set.0) })?;
        // SAFETY: the handle and the set come from this library.
        match nvml_try(unsafe { register(device.handle(), XID, set.0) }) {
            Ok(()) => Ok(set),
            Err(error) => {
                set.free(device.nvml());
                Err(error)
            }
        }
    }

    /// Returns the next XID without waiting. An event of another kind gives `None` too.
    pub fn next(&self, nvml: &Nvml) -> Result<Option<XidEvent>, NvmlError> {
        let wait = nvml_sym(nvml.lib().nvmlEventSetWait_v2.as_ref())?;
        let device = std::ptr::null_mut();
        let mut data = nvmlEventData_t {
            device,
            eventType: 0,
            eventData: 0,
            gpuInstanceId: NO_INSTANCE,
            computeInstanceId: NO_INSTANCE,
        };
        // SAFETY: the set has not been freed, and the call writes one struct that we own.
        match nvml_try(unsafe { wait(self.0, &mut data, 0) }) {
            Err(NvmlError::Timeout) => return Ok(None),
            answer => answer?,
        }
        let instance = |id| (id != NO_INSTANCE).then_some(id);
        let gpu_instance = instance(data.gpuInstanceId);
        let compute_instance = instance(data.computeInstanceId);
        let event = XidEvent { device: data.device.addr(), code: data.eventData, gpu_instance, compute_instance };
        Ok((data.eventType == XID).then_some(event))
    }

    pub fn free(self, nvml: &Nvml) {
        if let Ok(free) = &nvml.lib().nvmlEventSetFree {
            // SAFETY: the set comes from this library, and is not used again.
            unsafe { free(self.0) };
        }
    }
}
