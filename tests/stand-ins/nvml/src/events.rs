//! Event sets, which report XIDs.

use std::ffi::{c_uint, c_ulonglong};
use std::sync::Arc;

use gpuledger_simulator::fleet::{Fault, Node};
use nvml_wrapper_sys::bindings::{nvmlDevice_t, nvmlEventData_t, nvmlEventTypeXidCriticalError, nvmlReturn_t};

use crate::call::{INVALID_ARGUMENT, NOT_SUPPORTED, Out, TIMEOUT, code, handle, node, now_ms, on_device, on_node};

const XID: c_ulonglong = nvmlEventTypeXidCriticalError as c_ulonglong;

/// For each registered device, its index and how many of its XIDs have been delivered or came before it was registered.
#[derive(Default)]
pub struct EventSet(Vec<(usize, usize)>);

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlEventSetCreate(set: Out<*mut EventSet>) -> nvmlReturn_t {
    on_node(|_| if set.is_null() { Err(INVALID_ARGUMENT) } else { set.put(Box::into_raw(Box::default())) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlEventSetFree(set: Option<Box<EventSet>>) -> nvmlReturn_t {
    code(set.map(drop).ok_or(INVALID_ARGUMENT))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceRegisterEvents(
    device: nvmlDevice_t,
    kinds: c_ulonglong,
    set: Option<&mut EventSet>,
) -> nvmlReturn_t {
    on_device(device, |call| {
        if call.slice.is_some() || kinds != XID {
            return Err(NOT_SUPPORTED);
        }
        let past = call.device.health.xids.iter().filter(|xid| xid.at_ms < call.now_ms).count();
        set.map(|set| set.0.push((call.index, past))).ok_or(INVALID_ARGUMENT)
    })
}

/// This call answers for a lost device too. It waits only in a scenario that has `events_hang`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlEventSetWait_v2(
    set: Option<&mut EventSet>,
    data: Out<nvmlEventData_t>,
    _timeout_ms: c_uint,
) -> nvmlReturn_t {
    let hangs = |node: Arc<Node>| {
        let mut devices = set.iter().flat_map(|set| &set.0).filter_map(|(index, _)| node.devices.get(*index));
        node.quirks.events_hang && devices.any(|device| device.has_fault(Fault::Hung, now_ms()))
    };
    while node().is_ok_and(hangs) {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    on_node(|node| {
        for (index, past) in &mut set.ok_or(INVALID_ARGUMENT)?.0 {
            let next = node.devices.get(*index).and_then(|device| device.health.xids.get(*past));
            if let Some(xid) = next.filter(|xid| xid.at_ms <= now_ms()) {
                *past += 1;
                return data.put(nvmlEventData_t {
                    device: handle(*index, None),
                    eventType: XID,
                    eventData: xid.code,
                    gpuInstanceId: xid.gpu_instance.unwrap_or(c_uint::MAX),
                    computeInstanceId: c_uint::MAX,
                });
            }
        }
        Err(TIMEOUT)
    })
}
