//! A device's identity and its board-wide readings.

mod fields;
mod gpm;
mod mig;
mod processes;
mod sensors;
mod topology;

use std::ffi::{c_char, c_uint, c_ulonglong};

use gpuledger_simulator::fleet::Fault;
use gpuledger_simulator::fleet::catalogue::MemoryKind;
use gpuledger_simulator::fleet::physics::DRAM_PER_BUSY;
use nvml_wrapper_sys::bindings::{nvmlDevice_t, nvmlMemory_t, nvmlMemory_v2_t, nvmlReturn_t, nvmlUtilization_t};

use crate::call::{Answer, Call, NOT_SUPPORTED, Out, VERSION_MISMATCH, on_device};

pub const MIB: u64 = 1 << 20;
/// The energy counter moves in steps of this many milliseconds.
const ENERGY_STEP_MS: i64 = 10;
/// Utilisation covers only the last sixth of a second.
const UTILIZATION_WINDOW_MS: i64 = 167;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetName(device: nvmlDevice_t, name: Out<c_char>, capacity: c_uint) -> nvmlReturn_t {
    on_device(device, |call| match call.slice.and_then(|slice| call.device.slice_name(slice)) {
        Some(profile) => name.put_text(&format!("{} MIG {profile}", call.device.spec().name), capacity),
        None => name.put_text(call.device.spec().name, capacity),
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetUUID(device: nvmlDevice_t, uuid: Out<c_char>, capacity: c_uint) -> nvmlReturn_t {
    on_device(device, |call| match call.slice {
        Some(slice) => uuid.put_text(&format!("MIG-{:08x}-5111-4000-8000-{slice:012x}", call.index), capacity),
        None => uuid.put_text(&call.device.uuid, capacity),
    })
}

fn memory(call: &Call) -> Answer<nvmlMemory_v2_t> {
    let device = call.device;
    let instant = call.instant();
    if device.spec().memory_kind == MemoryKind::Unified {
        return Err(NOT_SUPPORTED);
    }
    let first_siblings = call.visible_slices()?.into_iter().filter(|&slice| device.siblings(slice)[0] == slice);
    let (total, reserved, used) = match call.slice {
        Some(slice) => (device.memory_mib(slice), 0, instant.used_memory_mib(slice)),
        None => {
            let used = first_siblings.map(|slice| instant.used_memory_mib(slice)).sum();
            (device.spec().memory_mib, device.spec().reserved_mib, used)
        }
    };
    let free = total.saturating_sub(reserved + used);
    let version = size_of::<nvmlMemory_v2_t>() as c_uint | 2 << 24;
    Ok(nvmlMemory_v2_t { version, total: total * MIB, reserved: reserved * MIB, free: free * MIB, used: used * MIB })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetMemoryInfo_v2(device: nvmlDevice_t, info: Out<nvmlMemory_v2_t>) -> nvmlReturn_t {
    on_device(device, |call| {
        let memory = memory(call)?;
        if info.get()?.version == memory.version { info.put(memory) } else { Err(VERSION_MISMATCH) }
    })
}

/// The first version counts reserved memory as used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetMemoryInfo(device: nvmlDevice_t, info: Out<nvmlMemory_t>) -> nvmlReturn_t {
    on_device(device, |call| {
        let nvmlMemory_v2_t { total, reserved, free, used, .. } = memory(call)?;
        info.put(nvmlMemory_t { total, free, used: used + reserved })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetUtilizationRates(
    device: nvmlDevice_t,
    rates: Out<nvmlUtilization_t>,
) -> nvmlReturn_t {
    on_device(device, |call| {
        let busy = call.device.mean(call.now_ms - UTILIZATION_WINDOW_MS..call.now_ms, |instant| instant.busy(0));
        let percent = |share: f64| (100.0 * share * call.shown(busy)).round() as c_uint;
        match call.device.mig {
            Some(_) => Err(NOT_SUPPORTED),
            None if call.device.has_fault(Fault::Garbage, call.now_ms) => {
                rates.put(nvmlUtilization_t { gpu: 808_334_905, memory: c_uint::MAX })
            }
            None => rates.put(nvmlUtilization_t { gpu: percent(1.0), memory: percent(DRAM_PER_BUSY) }),
        }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetPowerUsage(device: nvmlDevice_t, milliwatts: Out<c_uint>) -> nvmlReturn_t {
    on_device(device, |call| match call.slice {
        Some(_) => Err(NOT_SUPPORTED),
        None if call.device.spec().is_vgpu => Err(NOT_SUPPORTED),
        None => milliwatts.put((call.device.at(call.now_ms).watts() * 1e3).round() as c_uint),
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetTotalEnergyConsumption(
    device: nvmlDevice_t,
    millijoules: Out<c_ulonglong>,
) -> nvmlReturn_t {
    on_device(device, |call| match call.slice {
        Some(_) => Err(NOT_SUPPORTED),
        None if call.device.spec().is_vgpu => Err(NOT_SUPPORTED),
        None if call.device.has_fault(Fault::Garbage, call.now_ms) => millijoules.put(0x7fff_ffff_ffff_fff0),
        None => {
            std::thread::sleep(std::time::Duration::from_millis(call.node.quirks.energy_delay_ms));
            let since_boot = call.node.booted_ms..call.now_ms - call.now_ms % ENERGY_STEP_MS;
            millijoules.put((call.device.integral(since_boot, |instant| instant.watts()) * 1e3).round() as u64)
        }
    })
}

/// Only a GPU that is itself a NUMA node answers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetNumaNodeId(device: nvmlDevice_t, node: Out<c_uint>) -> nvmlReturn_t {
    on_device(device, |call| match call.device.spec().memory_kind {
        MemoryKind::NumaNode => node.put(1 + call.index as c_uint),
        MemoryKind::Dedicated | MemoryKind::Unified => Err(NOT_SUPPORTED),
    })
}
