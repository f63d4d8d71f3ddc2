//! The NVML calls that nvml-wrapper does not wrap.

#![allow(unsafe_code)]

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::{NVML_GPU_INSTANCE_PROFILE_1_SLICE, nvmlGpuInstanceProfileInfo_t};

/// The GPU instance's and the compute instance's id of a MIG handle.
pub(super) fn instance_ids(handle: &Device) -> Result<(u32, u32), NvmlError> {
    let library = handle.nvml().lib();
    let gpu_instance_id = nvml_sym(library.nvmlDeviceGetGpuInstanceId.as_ref())?;
    let compute_instance_id = nvml_sym(library.nvmlDeviceGetComputeInstanceId.as_ref())?;
    let mut ids = (0, 0);
    // SAFETY: the handle comes from this library, and each call writes one integer that we own.
    unsafe {
        nvml_try(gpu_instance_id(handle.handle(), &mut ids.0))?;
        nvml_try(compute_instance_id(handle.handle(), &mut ids.1))?;
    }
    Ok(ids)
}

/// The MiB of the smallest MIG profile, which has one memory slice.
pub(super) fn memory_slice_mib(device: &Device) -> Result<u64, NvmlError> {
    let profile_info = nvml_sym(device.nvml().lib().nvmlDeviceGetGpuInstanceProfileInfo.as_ref())?;
    // SAFETY: the struct is all integers, so zero is valid, and the call writes no more than it.
    unsafe {
        let mut info: nvmlGpuInstanceProfileInfo_t = std::mem::zeroed();
        nvml_try(profile_info(device.handle(), NVML_GPU_INSTANCE_PROFILE_1_SLICE, &mut info))?;
        Ok(info.memorySizeMB)
    }
}
