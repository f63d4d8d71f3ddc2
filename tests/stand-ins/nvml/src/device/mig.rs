//! MIG mode, handles and attributes.

use std::ffi::c_uint;

use gpuledger_simulator::fleet::MigSlice;
use nvml_wrapper_sys::bindings::{
    NVML_GPU_INSTANCE_PROFILE_1_SLICE, nvmlDevice_t, nvmlDeviceAttributes_t, nvmlGpuInstanceProfileInfo_t, nvmlReturn_t,
};

use crate::call::{Answer, Call, INVALID_ARGUMENT, NOT_FOUND, NOT_SUPPORTED, Out, handle, on_device};

fn mig_slice<'a>(call: &Call<'a>) -> Answer<&'a MigSlice> {
    call.slice.and_then(|slice| call.device.mig_slice(slice)).ok_or(NOT_SUPPORTED)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetMigMode(
    device: nvmlDevice_t,
    current: Out<c_uint>,
    pending: Out<c_uint>,
) -> nvmlReturn_t {
    on_device(device, |call| {
        if call.slice.is_some() || call.device.spec().profiles.is_empty() {
            return Err(NOT_SUPPORTED);
        }
        let mode = call.device.mig.is_some().into();
        current.put(mode).and(pending.put(mode))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetMaxMigDeviceCount(device: nvmlDevice_t, count: Out<c_uint>) -> nvmlReturn_t {
    on_device(device, |call| {
        let own_only = call.device.spec().is_vgpu && call.node.quirks.vgpu_counts_own_instances;
        count.put(if own_only { call.device.slices().len() as c_uint } else { call.device.spec().compute_slices() })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetMigDeviceHandleByIndex(
    device: nvmlDevice_t,
    index: c_uint,
    mig: Out<nvmlDevice_t>,
) -> nvmlReturn_t {
    on_device(device, |call| {
        if call.slice.is_some() || index >= call.device.spec().compute_slices() {
            return Err(INVALID_ARGUMENT);
        }
        call.device.mig_slice(index as usize).ok_or(NOT_FOUND)?;
        if call.node.quirks.unprivileged && call.device.hidden_slices.contains(&(index as usize)) {
            return Err(NOT_FOUND);
        }
        mig.put(handle(call.index, Some(index as usize)))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetGpuInstanceId(device: nvmlDevice_t, id: Out<c_uint>) -> nvmlReturn_t {
    on_device(device, |call| id.put(mig_slice(call)?.gpu_instance))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetComputeInstanceId(device: nvmlDevice_t, id: Out<c_uint>) -> nvmlReturn_t {
    on_device(device, |call| id.put(mig_slice(call)?.compute_instance))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetAttributes_v2(
    device: nvmlDevice_t,
    attributes: Out<nvmlDeviceAttributes_t>,
) -> nvmlReturn_t {
    on_device(device, |call| {
        let slice = mig_slice(call)?;
        let spec = call.device.spec();
        let profile = spec.profile(&slice.profile);
        // A GPU instance has SMs to spare that none of its smaller compute instances gets.
        let fills = slice.compute_slices == profile.compute_slices;
        attributes.put(nvmlDeviceAttributes_t {
            multiprocessorCount: if fills {
                profile.sm_count
            } else {
                slice.compute_slices * spec.profiles[0].sm_count
            },
            sharedCopyEngineCount: profile.compute_slices,
            sharedDecoderCount: profile.compute_slices,
            sharedEncoderCount: 0,
            sharedJpegCount: profile.compute_slices,
            sharedOfaCount: 0,
            gpuInstanceSliceCount: profile.compute_slices,
            computeInstanceSliceCount: slice.compute_slices,
            memorySizeMB: profile.memory_mib,
        })
    })
}

/// Knows only the smallest profile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetGpuInstanceProfileInfo(
    device: nvmlDevice_t,
    profile: c_uint,
    info: Out<nvmlGpuInstanceProfileInfo_t>,
) -> nvmlReturn_t {
    on_device(device, |call| {
        if !call.is_mig_parent() || profile != NVML_GPU_INSTANCE_PROFILE_1_SLICE {
            return Err(NOT_SUPPORTED);
        }
        let spec = call.device.spec();
        let unchanged = info.get()?;
        info.put(nvmlGpuInstanceProfileInfo_t {
            sliceCount: 1,
            instanceCount: spec.compute_slices(),
            multiprocessorCount: spec.profiles[0].sm_count,
            memorySizeMB: spec.profiles[0].memory_mib,
            ..unchanged
        })
    })
}
