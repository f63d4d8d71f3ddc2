//! Modules, their functions, and the three ways to launch a kernel.

use std::ffi::c_char;

use super::{Call, Out, Text};
use crate::driver::objects::{Function, Graph, Handle};
use crate::driver::status::{Error, Result, put};
use crate::driver::{lock, wait_for};

const MAX_THREADS_PER_BLOCK: u64 = 1024;

/// A kernel's parameters: its duration in nanoseconds, and its serial number.
pub(super) type Parameters<'a> = Option<&'a [&'a u64; 2]>;

/// The start of `CUlaunchConfig`.
#[repr(C)]
pub(super) struct LaunchConfig {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: Handle,
}

/// What a launch puts on a stream.
pub(super) struct Work {
    pub graph: Graph,
    pub serial: Option<u32>,
    pub is_rendezvous: bool,
}

pub(super) fn load_module(_: Call, module: Out<Handle>, image: Text) -> Result {
    image.read()?;
    let mut driver = lock()?;
    let context = driver.usable_context(0)?;
    put(module, driver.modules.insert(context))
}

pub(super) fn function(_: Call, function: Out<Handle>, module: Handle, name: Text) -> Result {
    let mut driver = lock()?;
    let context = *driver.modules.get(module)?;
    put(function, driver.functions.insert(Function { context, name: name.read()?.to_owned() }))
}

pub(super) fn function_name(_: Call, name: Out<*const c_char>, function: Handle) -> Result {
    put(name, lock()?.functions.get(function)?.name.as_ptr())
}

pub(super) fn kernel(
    call: Call,
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Handle,
    parameters: Parameters,
    extra: usize,
) -> Result {
    let grid = [grid_x, grid_y, grid_z];
    let config = LaunchConfig { grid, block: [block_x, block_y, block_z], shared_bytes, stream };
    configured_kernel(call, Some(&config), function, parameters, extra)
}

pub(super) fn cooperative_kernel(
    call: Call,
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Handle,
    parameters: Parameters,
) -> Result {
    kernel(call, function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, parameters, 0)
}

pub(super) fn configured_kernel(
    call: Call,
    config: Option<&LaunchConfig>,
    function: Handle,
    parameters: Parameters,
    extra: usize,
) -> Result {
    let mut driver = lock()?;
    let config = config.ok_or(Error::InvalidValue)?;
    let stream = driver.find_stream(call.stream(config.stream))?;
    let context = driver.streams.get(stream)?.context;
    let function = driver.functions.get(function)?;
    if function.context != context {
        return Err(Error::InvalidHandle);
    }

    let &[&work_ns, &serial] = parameters.ok_or(Error::InvalidValue)?;
    let threads = config.block.iter().fold(1_u64, |product, &size| product.saturating_mul(size.into()));
    if config.grid.contains(&0) || !(1..=MAX_THREADS_PER_BLOCK).contains(&threads) || extra != 0 {
        return Err(Error::InvalidValue);
    }
    let is_rendezvous = *function.name == *c"rendezvous";
    drop(driver);
    enqueue(stream, &Work { graph: Graph { work_ns, nodes: 1 }, serial: Some(serial as u32), is_rendezvous })
}

/// Adds work to the stream's capture, or else hands it to the GPU as soon as there is room.
pub(super) fn enqueue(stream: Handle, work: &Work) -> Result {
    let mut driver = lock()?;
    if let Some(capture) = driver.check_submission(stream)? {
        let graph = &mut driver.captures.get(capture)?.graph;
        graph.work_ns += work.graph.work_ns;
        graph.nodes += 1;
        return Ok(());
    }

    let device = driver.streams.get(stream)?.tail.device;
    let room = driver.gpus.room(device);
    drop(driver);
    wait_for(room)?;

    let mut driver = lock()?;
    let mut tail = driver.tail(stream)?;
    if work.is_rendezvous {
        tail = driver.gpus.rendezvous(tail);
    }
    driver.streams.get(stream)?.tail = driver.gpus.submit(tail, work.graph.work_ns, work.serial)?;
    Ok(())
}
