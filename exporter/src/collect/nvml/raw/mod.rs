//! The NVML calls that nvml-wrapper does not wrap.

#![allow(unsafe_code)]

pub(super) mod events;
pub(super) mod health;
pub(super) mod lists;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::{
    NVML_CC_SYSTEM_DEVTOOLS_MODE_ON, NVML_CC_SYSTEM_FEATURE_ENABLED, NVML_GPU_FABRIC_STATE_COMPLETED,
    NVML_GPU_INSTANCE_PROFILE_1_SLICE, nvmlConfComputeSystemState_t, nvmlGpuFabricInfo_v2_t, nvmlGpuFabricInfoV_t,
    nvmlGpuInstanceProfileInfo_t,
};

/// The ids that locate a MIG handle on its device.
pub(super) struct InstanceIds {
    pub gpu_instance: u32,
    pub compute_instance: u32,
}

pub(super) fn instance_ids(handle: &Device) -> Result<InstanceIds, NvmlError> {
    let library = handle.nvml().lib();
    let gpu_instance_id = nvml_sym(library.nvmlDeviceGetGpuInstanceId.as_ref())?;
    let compute_instance_id = nvml_sym(library.nvmlDeviceGetComputeInstanceId.as_ref())?;
    let mut ids = InstanceIds { gpu_instance: 0, compute_instance: 0 };
    // SAFETY: the handle comes from this library, and each call writes one integer that we own.
    unsafe {
        nvml_try(gpu_instance_id(handle.handle(), &mut ids.gpu_instance))?;
        nvml_try(compute_instance_id(handle.handle(), &mut ids.compute_instance))?;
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

/// Returns the mode of confidential compute: `off`, `on` or `devtools`. nvml-wrapper's calls for it need a newer
/// driver than this call does.
pub(super) fn confidential_compute(device: &Device) -> Result<&'static str, NvmlError> {
    let get_state = nvml_sym(device.nvml().lib().nvmlSystemGetConfComputeState.as_ref())?;
    let mut state = nvmlConfComputeSystemState_t { environment: 0, ccFeature: 0, devToolsMode: 0 };
    // SAFETY: the call writes one struct that we own.
    nvml_try(unsafe { get_state(&mut state) })?;
    Ok(if state.ccFeature != NVML_CC_SYSTEM_FEATURE_ENABLED {
        "off"
    } else if state.devToolsMode == NVML_CC_SYSTEM_DEVTOOLS_MODE_ON {
        "devtools"
    } else {
        "on"
    })
}

/// Returns `CLUSTER.CLIQUE` for a GPU that has joined a fabric of several nodes. Within one node the cluster's id is
/// all zeros.
pub(super) fn fabric(device: &Device) -> Result<Option<String>, NvmlError> {
    let get_info = nvml_sym(device.nvml().lib().nvmlDeviceGetGpuFabricInfoV.as_ref())?;
    // SAFETY: the struct is all integers, so zero is valid. Version 2 is a prefix of it, so the call writes no more.
    let (code, info) = unsafe {
        let mut info: nvmlGpuFabricInfoV_t = std::mem::zeroed();
        info.version = size_of::<nvmlGpuFabricInfo_v2_t>() as u32 | 2 << 24;
        (get_info(device.handle(), &mut info), info)
    };
    nvml_try(code)?;
    let cluster = uuid::Uuid::from_bytes(info.clusterUuid);
    let joined = u32::from(info.state) == NVML_GPU_FABRIC_STATE_COMPLETED && nvml_try(info.status).is_ok();
    Ok((joined && !cluster.is_nil()).then(|| format!("{cluster}.{}", info.cliqueId)))
}
