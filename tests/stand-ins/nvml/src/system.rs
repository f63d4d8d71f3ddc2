//! Calls that take no device.

use std::ffi::{c_char, c_uint};

use nvml_wrapper_sys::bindings::{nvmlDevice_t, nvmlReturn_t};

use crate::call::{Out, code, handle, on_device, on_node, open, shut_down};

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlInit_v2() -> nvmlReturn_t {
    code(open())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlInitWithFlags(_flags: c_uint) -> nvmlReturn_t {
    code(open())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlShutdown() -> nvmlReturn_t {
    code(shut_down())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlSystemGetDriverVersion(version: Out<c_char>, capacity: c_uint) -> nvmlReturn_t {
    on_node(|node| version.put_text(&node.driver_version, capacity))
}

/// The suffix is how the exporter knows to mark its figures.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlSystemGetNVMLVersion(version: Out<c_char>, capacity: c_uint) -> nvmlReturn_t {
    on_node(|node| version.put_text(&format!("13.{}+simulated", node.driver_version), capacity))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetCount_v2(count: Out<c_uint>) -> nvmlReturn_t {
    on_node(|node| count.put(node.devices.len() as c_uint))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: c_uint, device: Out<nvmlDevice_t>) -> nvmlReturn_t {
    on_device(handle(index as usize, None), |call| device.put(handle(call.index, None)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlSystemGetCudaDriverVersion_v2(version: Out<c_uint>) -> nvmlReturn_t {
    on_node(|_| version.put(13_010))
}
