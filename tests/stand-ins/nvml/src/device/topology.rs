//! Where a device sits, what it is linked to, and what it runs.

use std::ffi::{c_char, c_uint};

use gpuledger_simulator::fleet::{Fault, Links, pci_bus};
use nvml_wrapper_sys::bindings::{
    NVML_GPU_FABRIC_STATE_COMPLETED, NVML_GPU_FABRIC_STATE_NOT_SUPPORTED, nvmlConfComputeSystemState_t, nvmlDevice_t,
    nvmlGpuFabricInfo_v2_t, nvmlPciInfo_t, nvmlReturn_t,
};

use crate::call::{
    Answer, Call, GPU_IS_LOST, INVALID_ARGUMENT, NOT_SUPPORTED, Out, VERSION_MISMATCH, on_device, on_node,
};

pub fn link_count(call: &Call) -> c_uint {
    call.device.link_count.unwrap_or(18)
}

fn c_text<const N: usize>(text: &str) -> [c_char; N] {
    std::array::from_fn(|at| text.as_bytes().get(at).map_or(0, |&byte| byte as c_char))
}

fn pci_info(domain: u32, bus: u32) -> nvmlPciInfo_t {
    let busIdLegacy = c_text(&format!("{domain:04X}:{bus:02X}:00.0"));
    let busId = c_text(&format!("{domain:08X}:{bus:02X}:00.0"));
    nvmlPciInfo_t { busIdLegacy, domain, bus, device: 0, pciDeviceId: 0x2330_10de, pciSubSystemId: 0, busId }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetPciInfo_v3(device: nvmlDevice_t, info: Out<nvmlPciInfo_t>) -> nvmlReturn_t {
    on_device(device, |call| info.put(pci_info(0, pci_bus(call.index))))
}

/// Minor numbers need not follow the indexes, and here they run the other way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetMinorNumber(device: nvmlDevice_t, minor: Out<c_uint>) -> nvmlReturn_t {
    on_device(device, |call| minor.put((call.node.devices.len() - 1 - call.index) as c_uint))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetVbiosVersion(
    device: nvmlDevice_t,
    text: Out<c_char>,
    capacity: c_uint,
) -> nvmlReturn_t {
    on_device(device, |call| text.put_text(call.device.vbios_version.as_deref().unwrap_or("96.00.74.00.01"), capacity))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetGspFirmwareVersion(device: nvmlDevice_t, text: Out<c_char>) -> nvmlReturn_t {
    on_device(device, |call| text.put_text(&call.node.driver_version, 64))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetVirtualizationMode(device: nvmlDevice_t, mode: Out<c_uint>) -> nvmlReturn_t {
    const NONE: c_uint = 0;
    const VGPU: c_uint = 2;
    on_device(device, |call| mode.put(if call.device.spec().is_vgpu { VGPU } else { NONE }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlSystemGetConfComputeState(state: Out<nvmlConfComputeSystemState_t>) -> nvmlReturn_t {
    on_node(|node| {
        state.put(nvmlConfComputeSystemState_t { environment: 2, ccFeature: node.confidential.into(), devToolsMode: 0 })
    })
}

fn links<'a>(call: &Call<'a>, link: c_uint) -> Answer<&'a Links> {
    call.device
        .links
        .as_ref()
        .ok_or(NOT_SUPPORTED)
        .and_then(|links| (link < link_count(call)).then_some(links).ok_or(INVALID_ARGUMENT))
}

/// MIG switches the links off.
pub fn is_link_up(call: &Call, link: c_uint) -> Answer<bool> {
    if let Links::Bridge { peer } = *links(call, link)?
        && call.node.devices.get(peer).is_some_and(|device| device.has_fault(Fault::Lost, call.now_ms))
    {
        return Err(GPU_IS_LOST);
    }
    links(call, link).map(|_| call.device.mig.is_none() && !call.device.health.links_down.contains(&link))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetNvLinkState(
    device: nvmlDevice_t,
    link: c_uint,
    state: Out<c_uint>,
) -> nvmlReturn_t {
    on_device(device, |call| state.put(is_link_up(call, link)?.into()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetNvLinkRemotePciInfo_v2(
    device: nvmlDevice_t,
    link: c_uint,
    info: Out<nvmlPciInfo_t>,
) -> nvmlReturn_t {
    on_device(device, |call| match *links(call, link)? {
        Links::Bridge { peer } => info.put(pci_info(0, pci_bus(peer))),
        Links::Switch | Links::Fabric { .. } => info.put(pci_info(0xffff, 0xff)),
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetGpuFabricInfoV(
    device: nvmlDevice_t,
    info: Out<nvmlGpuFabricInfo_v2_t>,
) -> nvmlReturn_t {
    on_device(device, |call| {
        let version = size_of::<nvmlGpuFabricInfo_v2_t>() as c_uint | 2 << 24;
        if info.get()?.version != version {
            return Err(VERSION_MISMATCH);
        }
        let (state, cluster, cliqueId) = match call.device.links {
            Some(Links::Fabric { cluster, clique }) => (NVML_GPU_FABRIC_STATE_COMPLETED, cluster, clique),
            Some(Links::Switch) => (NVML_GPU_FABRIC_STATE_COMPLETED, 0, 0),
            _ => (NVML_GPU_FABRIC_STATE_NOT_SUPPORTED, 0, 0),
        };
        let clusterUuid = u128::from(cluster).to_be_bytes();
        info.put(nvmlGpuFabricInfo_v2_t {
            version,
            clusterUuid,
            status: 0,
            cliqueId,
            state: state as u8,
            healthMask: 0,
        })
    })
}
