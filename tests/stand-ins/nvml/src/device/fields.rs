//! Field values: readings that are asked for by number, several in one call.

use std::ffi::c_int;

use gpuledger_simulator::fleet::Fault;
use gpuledger_simulator::fleet::health::{NVLINK_AT_FULL_LOAD, PCIE_AT_FULL_LOAD};
use nvml_wrapper_sys::bindings as sys;
use nvml_wrapper_sys::bindings::{field_id as id, nvmlDevice_t, nvmlFieldValue_t, nvmlReturn_t};

use crate::call::{Answer, Call, INVALID_ARGUMENT, NOT_SUPPORTED, code, on_board};
use crate::device::topology::{is_link_up, link_count};
use crate::tally;

fn value(call: &Call, field: u32, scope: u32) -> Answer<u64> {
    let device = call.device;
    let linked = device.links.is_some();
    let carried =
        |at_full_load: f64| device.integral(call.node.booted_ms..call.now_ms, |instant| instant.load()) * at_full_load;
    let over_links = |direction: usize| match scope {
        _ if device.mig.is_some() => 0,
        u32::MAX => (carried(NVLINK_AT_FULL_LOAD[direction]) / 1_024.0) as u64,
        _ => (carried(NVLINK_AT_FULL_LOAD[direction]) / 1_024.0 / f64::from(link_count(call))) as u64,
    };
    match field {
        id::NVML_FI_DEV_MEMORY_TEMP => Ok(call.instant().memory_celsius().unwrap_or(0).into()),
        id::NVML_FI_DEV_POWER_INSTANT if !device.spec().is_vgpu => Ok((call.instant().watts() * 1e3).round() as u64),
        id::NVML_FI_DEV_ECC_CURRENT => Ok(1),
        id::NVML_FI_DEV_RETIRED_SBE | id::NVML_FI_DEV_RETIRED_DBE | id::NVML_FI_DEV_RETIRED_PENDING
            if device.spec().profiles.is_empty() =>
        {
            Ok(0)
        }
        id::NVML_FI_DEV_PCIE_COUNT_TX_BYTES if !device.spec().profiles.is_empty() => {
            Ok(carried(PCIE_AT_FULL_LOAD[0]) as u64)
        }
        id::NVML_FI_DEV_PCIE_COUNT_RX_BYTES if !device.spec().profiles.is_empty() => {
            Ok(carried(PCIE_AT_FULL_LOAD[1]) as u64)
        }
        id::NVML_FI_DEV_NVLINK_LINK_COUNT => Ok(if linked { link_count(call).into() } else { 0 }),
        id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX if linked => Ok(over_links(0)),
        id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX if linked => Ok(over_links(1)),
        // Ampere has totals, and Hopper counts for each link.
        id::NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL if linked && !device.spec().has_gpm => {
            Ok(device.health.link_replays * u64::from(link_count(call)))
        }
        id::NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY if device.spec().has_gpm && is_link_up(call, scope).is_ok() => {
            Ok(device.health.link_replays)
        }
        _ => Err(NOT_SUPPORTED),
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetFieldValues(
    device: nvmlDevice_t,
    count: c_int,
    fields: *mut nvmlFieldValue_t,
) -> nvmlReturn_t {
    if fields.is_null() || count <= 0 {
        return INVALID_ARGUMENT;
    }
    // SAFETY: the caller's array has `count` entries.
    let fields = unsafe { std::slice::from_raw_parts_mut(fields, count as usize) };
    on_board(device, |call| {
        for field in fields {
            tally::note(format_args!("field {}", field.fieldId));
            let answer = value(call, field.fieldId, field.scopeId);
            let garbage = call.device.has_fault(Fault::Garbage, call.now_ms);
            field.valueType = sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
            field.value.ullVal = if garbage { 0x7fff_ffff_ffff_fff0 } else { answer.unwrap_or(0) };
            field.timestamp = call.now_ms * 1_000;
            field.nvmlReturn = code(answer.map(drop));
        }
        Ok(())
    })
}
