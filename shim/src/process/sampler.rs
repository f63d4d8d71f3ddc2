//! The shim's own thread.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::{device, socket_path};
use crate::system::{MILLISECOND, now_ns, sleep, thread};

static IS_STARTED: AtomicBool = AtomicBool::new(false);

pub fn start() {
    if !IS_STARTED.swap(true, Relaxed) {
        thread::spawn(run);
    }
}

extern "C" fn run(_: usize) -> usize {
    while let Some(path) = socket_path() {
        sleep(100 * MILLISECOND);
        for device in device::all() {
            device.link.lock().serve(device, path, now_ns());
        }
    }
    0
}
