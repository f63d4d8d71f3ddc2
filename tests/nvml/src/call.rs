//! What every call does: find the scenario and the handle, act out faults, and write results.

use std::ffi::{c_char, c_uint};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use gpuledger_simulator::fleet::{Device, Fault, Node};
use nvml_wrapper_sys::bindings::{self as sys, nvmlDevice_t, nvmlReturn_t};

pub const UNINITIALIZED: nvmlReturn_t = sys::nvmlReturn_enum_NVML_ERROR_UNINITIALIZED;
pub const INVALID_ARGUMENT: nvmlReturn_t = sys::nvmlReturn_enum_NVML_ERROR_INVALID_ARGUMENT;
pub const NOT_SUPPORTED: nvmlReturn_t = sys::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED;
pub const NO_PERMISSION: nvmlReturn_t = sys::nvmlReturn_enum_NVML_ERROR_NO_PERMISSION;
pub const NOT_FOUND: nvmlReturn_t = sys::nvmlReturn_enum_NVML_ERROR_NOT_FOUND;
pub const INSUFFICIENT_SIZE: nvmlReturn_t = sys::nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE;
pub const DRIVER_NOT_LOADED: nvmlReturn_t = sys::nvmlReturn_enum_NVML_ERROR_DRIVER_NOT_LOADED;
pub const GPU_IS_LOST: nvmlReturn_t = sys::nvmlReturn_enum_NVML_ERROR_GPU_IS_LOST;
pub const VERSION_MISMATCH: nvmlReturn_t = sys::nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH;

pub type Answer<T = ()> = Result<T, nvmlReturn_t>;

/// The scenario, with the inode and modification time of its file.
type Loaded = ((u64, i64, i64), Arc<Node>);
static SCENARIO: Mutex<Option<Loaded>> = Mutex::new(None);

pub fn node() -> Option<Arc<Node>> {
    let path = std::env::var_os(crate::SCENARIO_VARIABLE)?;
    let metadata = std::fs::metadata(&path).ok()?;
    let stamp = (metadata.ino(), metadata.mtime(), metadata.mtime_nsec());
    let mut loaded = SCENARIO.lock().ok()?;
    if loaded.as_ref().is_none_or(|(known, _)| *known != stamp) {
        *loaded = Some((stamp, Arc::new(serde_json::from_slice(&std::fs::read(path).ok()?).ok()?)));
    }
    loaded.as_ref().map(|(_, node)| node.clone())
}

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

/// A handle is no address: it holds a device's index, and a MIG index or none.
pub fn handle(device: usize, slice: Option<usize>) -> nvmlDevice_t {
    std::ptr::without_provenance_mut((device + 1) << 16 | slice.map_or(0, |slice| slice + 1))
}

/// A call on a device or MIG handle.
pub struct Call<'a> {
    pub node: &'a Node,
    pub index: usize,
    pub device: &'a Device,
    /// The MIG index, on a MIG handle.
    pub slice: Option<usize>,
    pub now_ms: i64,
}

impl Call<'_> {
    pub fn is_mig_parent(&self) -> bool {
        self.device.mig.is_some() && self.slice.is_none()
    }

    /// The slices that this handle shows, if it is allowed to.
    pub fn visible_slices(&self) -> Answer<Vec<usize>> {
        if self.is_mig_parent() && self.node.habits.unprivileged {
            return Err(NO_PERMISSION);
        }
        Ok(self.slice.map_or_else(|| self.device.slices(), |slice| vec![slice]))
    }
}

pub fn code(answer: Answer) -> nvmlReturn_t {
    answer.err().unwrap_or(sys::nvmlReturn_enum_NVML_SUCCESS)
}

pub fn on_node(body: impl FnOnce(&Node) -> Answer) -> nvmlReturn_t {
    code(node().ok_or(UNINITIALIZED).and_then(|node| body(&node)))
}

pub fn on_device(handle: nvmlDevice_t, body: impl FnOnce(&Call) -> Answer) -> nvmlReturn_t {
    let (index, slice) = ((handle.addr() >> 16).wrapping_sub(1), (handle.addr() & 0xffff).checked_sub(1));
    while node().is_some_and(|node| node.devices.get(index).is_some_and(|own| own.has_fault(Fault::Hung, now_ms()))) {
        std::thread::sleep(Duration::from_millis(10));
    }
    on_node(|node| {
        let (device, now_ms) = (node.devices.get(index).ok_or(INVALID_ARGUMENT)?, now_ms());
        if device.has_fault(Fault::Lost, now_ms) {
            return Err(GPU_IS_LOST);
        }
        // A handle dies with its instance.
        if slice.is_some_and(|slice| device.mig_slice(slice).is_none()) {
            return Err(INVALID_ARGUMENT);
        }
        body(&Call { node, index, device, slice, now_ms })
    })
}

/// Where a call writes one result. It has the layout of the C pointer.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn get(&self) -> Answer<T> {
        // SAFETY: only a C caller makes an `Out`, and it passes null or an initialised `T`.
        unsafe { self.0.as_ref() }.copied().ok_or(INVALID_ARGUMENT)
    }

    pub fn put(&self, value: T) -> Answer {
        self.put_all(&[value], 1)
    }

    /// Fills an array that the caller says has `room` entries.
    pub fn put_all(&self, values: &[T], room: c_uint) -> Answer {
        if values.len() > room as usize {
            return Err(INSUFFICIENT_SIZE);
        }
        if self.is_null() {
            return Err(INVALID_ARGUMENT);
        }
        // SAFETY: the caller's array has `room` entries, and is none of ours.
        unsafe { self.0.copy_from_nonoverlapping(values.as_ptr(), values.len()) };
        Ok(())
    }
}

impl Out<c_char> {
    pub fn put_text(&self, text: &str, room: c_uint) -> Answer {
        self.put_all(&text.bytes().chain([0]).map(|byte| byte as c_char).collect::<Vec<_>>(), room)
    }
}
