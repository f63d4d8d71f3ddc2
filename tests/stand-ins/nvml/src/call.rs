//! What every call does: find the scenario and the handle, act out faults, and write results.

use std::ffi::{c_char, c_uint};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use gpuledger_simulator::fleet::physics::DeviceInstant;
use gpuledger_simulator::fleet::{Device, Fault, Node};
use nvml_wrapper_sys::bindings as sys;
use nvml_wrapper_sys::bindings::{nvmlDevice_t, nvmlReturn_t};

use crate::tally;

pub const UNINITIALIZED: nvmlReturn_t = sys::nvmlReturn_enum_NVML_ERROR_UNINITIALIZED;
pub const INVALID_ARGUMENT: nvmlReturn_t = sys::nvmlReturn_enum_NVML_ERROR_INVALID_ARGUMENT;
pub const NOT_SUPPORTED: nvmlReturn_t = sys::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED;
pub const NO_PERMISSION: nvmlReturn_t = sys::nvmlReturn_enum_NVML_ERROR_NO_PERMISSION;
pub const NOT_FOUND: nvmlReturn_t = sys::nvmlReturn_enum_NVML_ERROR_NOT_FOUND;
pub const INSUFFICIENT_SIZE: nvmlReturn_t = sys::nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE;
pub const DRIVER_NOT_LOADED: nvmlReturn_t = sys::nvmlReturn_enum_NVML_ERROR_DRIVER_NOT_LOADED;
pub const TIMEOUT: nvmlReturn_t = sys::nvmlReturn_enum_NVML_ERROR_TIMEOUT;
pub const GPU_IS_LOST: nvmlReturn_t = sys::nvmlReturn_enum_NVML_ERROR_GPU_IS_LOST;
pub const VERSION_MISMATCH: nvmlReturn_t = sys::nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
pub const UNKNOWN: nvmlReturn_t = sys::nvmlReturn_enum_NVML_ERROR_UNKNOWN;

/// A call's result, or NVML's error code.
pub type Answer<T = ()> = Result<T, nvmlReturn_t>;

/// The scenario's file is checked only this often, since a check costs more than most calls of a real driver do.
const FILE_CHECK_INTERVAL: Duration = Duration::from_millis(5);

/// The simulated node, as it was last read from its file.
struct Scenario {
    /// The file's inode and modification time, which show when it has been replaced.
    stamp: (u64, i64, i64),
    node: Arc<Node>,
}

/// The library's state in this process.
struct Library {
    scenario: Option<Scenario>,
    last_file_check: Option<Instant>,
    /// How many callers have initialised the library and not shut it down.
    open_count: u32,
    /// When the driver that the first of those callers found was loaded.
    driver_loaded_ms: i64,
    /// The real library keeps the device files open until its last user has shut it down. This is the scenario's file.
    device_file: Option<File>,
}

static LIBRARY: Mutex<Library> = Mutex::new(Library {
    scenario: None,
    last_file_check: None,
    open_count: 0,
    driver_loaded_ms: 0,
    device_file: None,
});

fn read_scenario(known: Option<Scenario>) -> Option<Scenario> {
    let path = std::env::var_os(crate::SCENARIO_VARIABLE)?;
    let metadata = std::fs::metadata(&path).ok()?;
    let stamp = (metadata.ino(), metadata.mtime(), metadata.mtime_nsec());
    if known.as_ref().is_some_and(|scenario| scenario.stamp == stamp) {
        return known;
    }
    let node = serde_json::from_slice(&std::fs::read(path).ok()?).ok()?;
    Some(Scenario { stamp, node: Arc::new(node) })
}

impl Library {
    fn node(&mut self) -> Option<Arc<Node>> {
        if self.last_file_check.is_none_or(|checked| checked.elapsed() > FILE_CHECK_INTERVAL) {
            self.scenario = read_scenario(self.scenario.take());
            self.last_file_check = Some(Instant::now());
        }
        self.scenario.as_ref().map(|scenario| scenario.node.clone())
    }
}

/// As with the real library, only the first caller to open it finds a driver that has been reloaded.
pub fn open() -> Answer {
    let mut library = LIBRARY.lock().or(Err(UNINITIALIZED))?;
    let node = library.node().ok_or(DRIVER_NOT_LOADED)?;
    if node.quirks.devices_revoked {
        return Err(UNKNOWN);
    }
    library.device_file = std::env::var_os(crate::SCENARIO_VARIABLE).and_then(|path| File::open(path).ok());
    if library.open_count == 0 {
        library.driver_loaded_ms = node.booted_ms;
    }
    library.open_count += 1;
    Ok(())
}

pub fn shut_down() -> Answer {
    let mut library = LIBRARY.lock().or(Err(UNINITIALIZED))?;
    library.open_count = library.open_count.checked_sub(1).ok_or(UNINITIALIZED)?;
    if library.open_count == 0 {
        library.device_file = None;
    }
    Ok(())
}

pub fn node() -> Answer<Arc<Node>> {
    let mut library = LIBRARY.lock().or(Err(UNINITIALIZED))?;
    let node = library.node().ok_or(UNINITIALIZED)?;
    if library.open_count == 0 || library.driver_loaded_ms != node.booted_ms {
        return Err(UNINITIALIZED);
    }
    Ok(node)
}

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

/// Makes a handle. It is not an address: it holds a device's index, and a MIG index or none.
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
    pub fn instant(&self) -> DeviceInstant<'_> {
        self.device.at(self.now_ms)
    }

    /// Returns what the activity counters show when the true figure is `busy`.
    pub fn shown(&self, busy: f64) -> f64 {
        if self.device.has_fault(Fault::StuckAtZero, self.now_ms) { 0.0 } else { busy }
    }

    pub fn is_mig_parent(&self) -> bool {
        self.device.mig.is_some() && self.slice.is_none()
    }

    /// The slices that this handle shows, if it is allowed to.
    pub fn visible_slices(&self) -> Answer<Vec<usize>> {
        if self.is_mig_parent() && self.node.quirks.unprivileged {
            return Err(NO_PERMISSION);
        }
        Ok(self.slice.map_or_else(|| self.device.slices(), |slice| vec![slice]))
    }
}

pub fn code(answer: Answer) -> nvmlReturn_t {
    answer.err().unwrap_or(sys::nvmlReturn_enum_NVML_SUCCESS)
}

pub fn on_node<Body: FnOnce(&Node) -> Answer>(body: Body) -> nvmlReturn_t {
    tally::note_call::<Body>();
    code(node().and_then(|node| body(&node)))
}

pub fn on_device<Body: FnOnce(&Call) -> Answer>(handle: nvmlDevice_t, body: Body) -> nvmlReturn_t {
    tally::note_call::<Body>();
    code(answer(handle, body))
}

/// Answers a call that only a whole board supports, and no MIG handle.
pub fn on_board<Body: FnOnce(&Call) -> Answer>(handle: nvmlDevice_t, body: Body) -> nvmlReturn_t {
    tally::note_call::<Body>();
    code(answer(handle, |call| if call.slice.is_some() { Err(NOT_SUPPORTED) } else { body(call) }))
}

fn answer(handle: nvmlDevice_t, body: impl FnOnce(&Call) -> Answer) -> Answer {
    let index = (handle.addr() >> 16).wrapping_sub(1);
    let slice = (handle.addr() & 0xffff).checked_sub(1);
    loop {
        let node = node()?;
        let now_ms = now_ms();
        let device = node.devices.get(index).ok_or(INVALID_ARGUMENT)?;
        if node.quirks.devices_revoked {
            return Err(UNKNOWN);
        } else if device.has_fault(Fault::Hung, now_ms) {
            std::thread::sleep(Duration::from_millis(10));
        } else if device.has_fault(Fault::Lost, now_ms) {
            return Err(GPU_IS_LOST);
        } else if slice.is_some_and(|slice| device.mig_slice(slice).is_none()) {
            // A handle dies with its instance.
            return Err(INVALID_ARGUMENT);
        } else {
            return body(&Call { node: &node, index, device, slice, now_ms });
        }
    }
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

    /// Fills an array that the caller says has `capacity` entries.
    pub fn put_all(&self, values: &[T], capacity: c_uint) -> Answer {
        if values.len() > capacity as usize {
            return Err(INSUFFICIENT_SIZE);
        }
        if self.is_null() {
            return Err(INVALID_ARGUMENT);
        }
        // SAFETY: the caller's array has `capacity` entries, and does not overlap `values`.
        unsafe { self.0.copy_from_nonoverlapping(values.as_ptr(), values.len()) };
        Ok(())
    }
}

impl Out<c_char> {
    pub fn put_text(&self, text: &str, capacity: c_uint) -> Answer {
        self.put_all(&text.bytes().chain([0]).map(|byte| byte as c_char).collect::<Vec<_>>(), capacity)
    }
}
