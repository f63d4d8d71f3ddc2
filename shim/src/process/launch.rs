//! Counts launches.

use core::ffi::c_uint;

use gpuledger_shim_pages::control::scramble;
use gpuledger_shim_pages::counters::{LAUNCHES, MIX, MIX_BUCKETS};

use super::{Forward, Stream, device};
use crate::driver::{self, Handle, SUCCESS, Status};

pub enum Launch {
    Kernel(Handle, [c_uint; 3]),
    Graph(Handle),
}

pub fn run(launch: Launch, stream: Stream, forward: Forward) -> Status {
    let status = forward();
    if status == SUCCESS
        && !driver::is_captured(stream.handle)
        && let Some(device) = device::open(driver::current_device())
    {
        let key = match launch {
            Launch::Kernel(function, grid) => {
                grid.iter().fold(function as u64, |key, size| scramble(key ^ *size as u64))
            }
            Launch::Graph(graph) => scramble(graph as u64),
        };
        let state = device.state.lock();
        for index in [LAUNCHES, MIX + key as usize % MIX_BUCKETS] {
            state.pages.counters.write(index, state.pages.counters.read(index) + 1);
        }
    }
    status
}
