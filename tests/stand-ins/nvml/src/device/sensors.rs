//! Clocks, temperatures and error counters. A MIG handle has none of them.

use std::ffi::{c_char, c_uint, c_ulonglong};

use gpuledger_simulator::fleet::Fault;
use gpuledger_simulator::fleet::health::PCIE_AT_FULL_LOAD;
use nvml_wrapper_sys::bindings as sys;
use nvml_wrapper_sys::bindings::{nvmlDevice_t, nvmlReturn_t, nvmlViolationTime_t};

use crate::call::{Answer, Call, INVALID_ARGUMENT, NOT_SUPPORTED, Out, VERSION_MISMATCH, on_board};

/// Defines calls that write one number, which reads as a blank while the device gives garbage.
macro_rules! readings {
    ($($name:ident($($argument:ident),*) -> $kind:ty = |$call:pat_param| $value:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(device: nvmlDevice_t, $($argument: c_uint,)* out: Out<$kind>) -> nvmlReturn_t {
            on_board(device, |call| {
                let $call = call;
                let value: Answer<$kind> = $value;
                out.put(if call.device.has_fault(Fault::Garbage, call.now_ms) { value.map(|_| <$kind>::MAX)? } else { value? })
            })
        }
    )*};
}

fn select<T: Copy>(pair: [T; 2], which: c_uint) -> Answer<T> {
    pair.get(which as usize).copied().ok_or(INVALID_ARGUMENT)
}

fn limit_mw(call: &Call) -> Answer<c_uint> {
    Ok((call.device.spec().peak_watts * 1e3) as c_uint)
}

readings! {
    nvmlDeviceGetClockInfo(clock) -> c_uint = |call| Ok(match clock {
        sys::nvmlClockType_enum_NVML_CLOCK_MEM => call.instant().memory_mhz(),
        sys::nvmlClockType_enum_NVML_CLOCK_VIDEO => 1_545,
        _ => call.instant().sm_mhz(),
    });
    nvmlDeviceGetMaxClockInfo(clock) -> c_uint = |_| Ok(if clock == sys::nvmlClockType_enum_NVML_CLOCK_MEM { 2_619 } else { 1_980 });
    nvmlDeviceGetTemperature(_sensor) -> c_uint = |call| Ok(call.instant().celsius());
    nvmlDeviceGetTemperatureThreshold(which) -> c_uint = |_| select([92, 89], which).or(Err(NOT_SUPPORTED));
    nvmlDeviceGetFanSpeed() -> c_uint = |_| Err(NOT_SUPPORTED);
    nvmlDeviceGetFanSpeed_v2(_fan) -> c_uint = |_| Err(NOT_SUPPORTED);
    nvmlDeviceGetEnforcedPowerLimit() -> c_uint = |call| limit_mw(call);
    nvmlDeviceGetPowerManagementLimit() -> c_uint = |call| limit_mw(call);
    nvmlDeviceGetPerformanceState() -> c_uint = |_| Ok(0);
    nvmlDeviceGetCurrPcieLinkGeneration() -> c_uint = |_| Ok(5);
    nvmlDeviceGetCurrPcieLinkWidth() -> c_uint = |_| Ok(16);
    nvmlDeviceGetPcieReplayCounter() -> c_uint = |call| Ok(call.device.health.pcie_replays);
    nvmlDeviceGetPcieThroughput(direction) -> c_uint = |call| {
        select(PCIE_AT_FULL_LOAD, direction).map(|bytes| (bytes * call.instant().load() / 1_024.0) as c_uint)
    };
    nvmlDeviceGetCurrentClocksEventReasons() -> c_ulonglong = |call| Ok(call.device.health.clock_events);
    nvmlDeviceGetCurrentClocksThrottleReasons() -> c_ulonglong = |call| Ok(call.device.health.clock_events);
    nvmlDeviceGetTotalEccErrors(kind, since) -> c_ulonglong = |call| {
        let health = &call.device.health;
        let volatile = select(health.ecc_errors, kind);
        let earlier = select(health.earlier_ecc_errors, kind);
        volatile.and_then(|volatile| select([volatile, volatile + earlier?], since))
    };
    nvmlDeviceGetPowerManagementDefaultLimit() -> c_uint = |call| limit_mw(call);
    nvmlDeviceGetMaxPcieLinkGeneration() -> c_uint = |_| Ok(5);
    nvmlDeviceGetMaxPcieLinkWidth() -> c_uint = |_| Ok(16);
    nvmlDeviceGetComputeMode() -> c_uint = |_| Ok(sys::nvmlComputeMode_enum_NVML_COMPUTEMODE_DEFAULT);
    nvmlDeviceGetPersistenceMode() -> c_uint = |_| Ok(1);
    nvmlDeviceGetBrand() -> c_uint = |_| Ok(sys::nvmlBrandType_enum_NVML_BRAND_NVIDIA);
}

fn media(call: &Call, percent: c_uint, utilization: &Out<c_uint>, period_us: &Out<c_uint>) -> Answer {
    if call.device.mig.is_some() { Err(NOT_SUPPORTED) } else { utilization.put(percent).and(period_us.put(200_000)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetEncoderUtilization(
    device: nvmlDevice_t,
    out: Out<c_uint>,
    period: Out<c_uint>,
) -> nvmlReturn_t {
    on_board(device, |call| media(call, call.device.health.encoder_percent, &out, &period))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetDecoderUtilization(
    device: nvmlDevice_t,
    out: Out<c_uint>,
    period: Out<c_uint>,
) -> nvmlReturn_t {
    on_board(device, |call| media(call, call.device.health.decoder_percent, &out, &period))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetViolationStatus(
    device: nvmlDevice_t,
    policy: c_uint,
    out: Out<nvmlViolationTime_t>,
) -> nvmlReturn_t {
    on_board(device, |call| {
        let violationTime =
            select([call.device.health.power_capped_ms * 1_000_000, 0], policy).or(Err(NOT_SUPPORTED))?;
        out.put(nvmlViolationTime_t { referenceTime: call.now_ms as u64 * 1_000, violationTime })
    })
}

/// Boards without MIG retire pages instead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetRemappedRows(
    device: nvmlDevice_t,
    corrected: Out<c_uint>,
    uncorrected: Out<c_uint>,
    pending: Out<c_uint>,
    failed: Out<c_uint>,
) -> nvmlReturn_t {
    on_board(device, |call| {
        let health = &call.device.health;
        if call.device.spec().profiles.is_empty() {
            return Err(NOT_SUPPORTED);
        }
        corrected.put(health.remapped_rows[0]).and(uncorrected.put(health.remapped_rows[1]))?;
        pending.put(0).and(failed.put(health.remap_failed.into()))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetSerial(
    device: nvmlDevice_t,
    text: Out<c_char>,
    capacity: c_uint,
) -> nvmlReturn_t {
    on_board(device, |call| text.put_text(&format!("165492{:07}", call.index), capacity))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetBAR1MemoryInfo(
    device: nvmlDevice_t,
    out: Out<sys::nvmlBAR1Memory_t>,
) -> nvmlReturn_t {
    const TOTAL_BYTES: u64 = 128 << 30;
    const USED_BYTES: u64 = 2 << 20;
    on_board(device, |_| {
        out.put(sys::nvmlBAR1Memory_t {
            bar1Total: TOTAL_BYTES,
            bar1Free: TOTAL_BYTES - USED_BYTES,
            bar1Used: USED_BYTES,
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetMarginTemperature(
    device: nvmlDevice_t,
    out: Out<sys::nvmlMarginTemperature_v1_t>,
) -> nvmlReturn_t {
    on_board(device, |call| {
        let version = size_of::<sys::nvmlMarginTemperature_v1_t>() as c_uint | 1 << 24;
        if out.get()?.version != version {
            return Err(VERSION_MISMATCH);
        }
        out.put(sys::nvmlMarginTemperature_v1_t { version, marginTemperature: 87 - call.instant().celsius() as i32 })
    })
}
