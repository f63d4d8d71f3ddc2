//! Fetches lists in one call each. nvml-wrapper asks for a list's size first, which doubles the slowest calls.

use std::ffi::c_uint;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::struct_wrappers::device::{ProcessInfo, ProcessUtilizationSample};
use nvml_wrapper_sys::bindings::{nvmlProcessInfo_t, nvmlProcessUtilizationSample_t, nvmlReturn_t};

/// This exceeds the driver's ring of samples, and the number of processes on most devices.
const INITIAL_CAPACITY: usize = 128;
const MAX_CAPACITY: usize = 1 << 16;

/// One of the driver's three process lists.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::collect::nvml) enum Listing {
    Compute,
    Mps,
    Graphics,
}

/// `call` is given an array and its length, which it replaces with the list's.
fn fetch<T: Copy, U: From<T>>(
    blank: T,
    call: impl Fn(*mut T, &mut c_uint) -> nvmlReturn_t,
) -> Result<Vec<U>, NvmlError> {
    let mut capacity = INITIAL_CAPACITY;
    loop {
        let mut entries = vec![blank; capacity];
        let mut count = capacity as c_uint;
        match nvml_try(call(entries.as_mut_ptr(), &mut count)) {
            // The list can grow again before the next call.
            Err(NvmlError::InsufficientSize(_)) if capacity < MAX_CAPACITY => {
                capacity = (2 * capacity.max(count as usize)).min(MAX_CAPACITY);
            }
            answer => return answer.map(|()| entries.into_iter().take(count as usize).map(U::from).collect()),
        }
    }
}

pub(in crate::collect::nvml) fn processes(device: &Device, listing: Listing) -> Result<Vec<ProcessInfo>, NvmlError> {
    let library = device.nvml().lib();
    let list = nvml_sym(match listing {
        Listing::Compute => library.nvmlDeviceGetComputeRunningProcesses_v3.as_ref(),
        Listing::Mps => library.nvmlDeviceGetMPSComputeRunningProcesses_v3.as_ref(),
        Listing::Graphics => library.nvmlDeviceGetGraphicsRunningProcesses_v3.as_ref(),
    })?;
    let blank = nvmlProcessInfo_t { pid: 0, usedGpuMemory: 0, gpuInstanceId: 0, computeInstanceId: 0 };
    // SAFETY: the handle comes from this library, and the array has `count` entries.
    fetch(blank, |entries, count| unsafe { list(device.handle(), count, entries) })
}

/// Fetches the per-process utilisation samples that are newer than `since_us`.
pub(in crate::collect::nvml) fn samples(
    device: &Device,
    since_us: u64,
) -> Result<Vec<ProcessUtilizationSample>, NvmlError> {
    let list = nvml_sym(device.nvml().lib().nvmlDeviceGetProcessUtilization.as_ref())?;
    let blank = nvmlProcessUtilizationSample_t { pid: 0, timeStamp: 0, smUtil: 0, memUtil: 0, encUtil: 0, decUtil: 0 };
    // SAFETY: as above.
    fetch(blank, |entries, count| unsafe { list(device.handle(), entries, count, since_us) })
}
