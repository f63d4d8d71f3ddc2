//! Lists, fetched in one call. nvml-wrapper asks for each list's size first, which doubles the dearest calls.

use std::ffi::c_uint;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::struct_wrappers::device::{ProcessInfo, ProcessUtilizationSample};
use nvml_wrapper_sys::bindings::{nvmlProcessInfo_t, nvmlProcessUtilizationSample_t, nvmlReturn_t};

/// More than the driver's ring of samples, and than most devices have processes.
const FIRST_ROOM: usize = 128;
const MOST_ROOM: usize = 1 << 16;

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
    let mut room = FIRST_ROOM;
    loop {
        let (mut entries, mut count) = (vec![blank; room], room as c_uint);
        match nvml_try(call(entries.as_mut_ptr(), &mut count)) {
            // The list can grow again before the next call.
            Err(NvmlError::InsufficientSize(_)) if room < MOST_ROOM => {
                room = (2 * room.max(count as usize)).min(MOST_ROOM);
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

pub(in crate::collect::nvml) fn samples(
    device: &Device,
    since_us: u64,
) -> Result<Vec<ProcessUtilizationSample>, NvmlError> {
    let list = nvml_sym(device.nvml().lib().nvmlDeviceGetProcessUtilization.as_ref())?;
    let blank = nvmlProcessUtilizationSample_t { pid: 0, timeStamp: 0, smUtil: 0, memUtil: 0, encUtil: 0, decUtil: 0 };
    // SAFETY: as above.
    fetch(blank, |entries, count| unsafe { list(device.handle(), entries, count, since_us) })
}
