//! Initialisation, devices and contexts.

use super::{Call, Out};
use crate::driver::objects::{Context, Handle, Mark};
use crate::driver::status::{Error, Result, put};
use crate::driver::{self, Driver, MACHINE, lock, unique_number};

pub(super) fn initialize(_: Call, flags: u32) -> Result {
    if flags != 0 {
        return Err(Error::InvalidValue);
    }
    if driver::initialize()? {
        // SAFETY: the handler only sets a flag.
        unsafe { nix::libc::atexit(driver::shut_down) };
    }
    Ok(())
}

fn check_device(device: i32) -> Result<u8> {
    drop(lock()?);
    u8::try_from(device).ok().filter(|&device| usize::from(device) < MACHINE.gpus.len()).ok_or(Error::InvalidDevice)
}

pub(super) fn device(_: Call, device: Out<i32>, ordinal: i32) -> Result {
    put(device, check_device(ordinal)?.into())
}

pub(super) fn device_count(_: Call, count: Out<i32>) -> Result {
    drop(lock()?);
    put(count, MACHINE.gpus.len() as i32)
}

pub(super) fn device_uuid(_: Call, uuid: Out<[u8; 16]>, device: i32) -> Result {
    put(uuid, MACHINE.uuid(check_device(device)?.into()).ok_or(Error::InvalidDevice)?)
}

/// Changes the number of references to a device's primary context. One that is left with none loses all its objects.
fn change_primary(device: i32, change: impl FnOnce(u32) -> Option<u32>) -> Result<(Handle, u32)> {
    let device = check_device(device)?;
    let mut driver = lock()?;
    let is_primary = |context: &Context| context.device == device && context.primary_references.is_some();
    let handle = match driver.contexts.live.iter().find(|(_, context)| is_primary(context)) {
        Some((&handle, _)) => handle,
        None => driver.contexts.insert(Context { device, primary_references: Some(0), id: unique_number() }),
    };

    let context = driver.contexts.get(handle)?;
    let references = context.primary_references.and_then(change).ok_or(Error::InvalidContext)?;
    context.primary_references = Some(references);
    if references == 0 {
        context.id = unique_number();
        driver.clear_context(handle);
    }
    Ok((handle, references))
}

pub(super) fn retain(_: Call, context: Out<Handle>, device: i32) -> Result {
    let (handle, _) = change_primary(device, |references| references.checked_add(1))?;
    put(context, handle)
}

pub(super) fn release(_: Call, device: i32) -> Result {
    change_primary(device, |references| references.checked_sub(1)).map(drop)
}

pub(super) fn reset(_: Call, device: i32) -> Result {
    change_primary(device, |_| Some(0)).map(drop)
}

pub(super) fn primary_state(_: Call, device: i32, flags: Out<u32>, is_active: Out<i32>) -> Result {
    let (_, references) = change_primary(device, Some)?;
    put(flags, 0)?;
    put(is_active, (references > 0).into())
}

pub(super) fn create(call: Call, context: Out<Handle>, _flags: u32, device: i32) -> Result {
    let device = check_device(device)?;
    let handle = lock()?.contexts.insert(Context { device, primary_references: None, id: unique_number() });
    put(context, handle)?;
    push(call, handle)
}

pub(super) fn create_with_parameters(call: Call, context: Out<Handle>, _: usize, flags: u32, device: i32) -> Result {
    create(call, context, flags, device)
}

pub(super) fn destroy(_: Call, context: Handle) -> Result {
    let mut driver = lock()?;
    driver.contexts.remove(context)?;
    driver.clear_context(context);
    driver.thread().contexts.pop_if(|current| *current == context);
    Ok(())
}

fn check_exists(driver: &mut Driver, context: Handle) -> Result {
    driver.contexts.get(context).map(drop).map_err(|_| Error::ContextIsDestroyed)
}

pub(super) fn set_current(_: Call, context: Handle) -> Result {
    let mut driver = lock()?;
    if context != 0 {
        check_exists(&mut driver, context)?;
    }
    let stack = &mut driver.thread().contexts;
    stack.pop();
    if context != 0 {
        stack.push(context);
    }
    Ok(())
}

pub(super) fn current(_: Call, context: Out<Handle>) -> Result {
    put(context, lock()?.thread().contexts.last().copied().unwrap_or(0))
}

pub(super) fn push(_: Call, context: Handle) -> Result {
    let mut driver = lock()?;
    check_exists(&mut driver, context)?;
    driver.thread().contexts.push(context);
    Ok(())
}

pub(super) fn pop(_: Call, context: Out<Handle>) -> Result {
    let popped = lock()?.thread().contexts.pop().ok_or(Error::InvalidContext)?;
    if let Some(context) = context {
        *context = popped;
    }
    Ok(())
}

pub(super) fn id(_: Call, context: Handle, id: Out<u64>) -> Result {
    let mut driver = lock()?;
    let context = driver.usable_context(context)?;
    put(id, driver.contexts.get(context)?.id)
}

pub(super) fn current_device(call: Call, device: Out<i32>) -> Result {
    device_of(call, device, 0)
}

pub(super) fn device_of(_: Call, device: Out<i32>, context: Handle) -> Result {
    let mut driver = lock()?;
    let context = driver.usable_context(context)?;
    put(device, driver.contexts.get(context)?.device.into())
}

pub(super) fn wait_for_current(call: Call) -> Result {
    wait(call, 0)
}

pub(super) fn wait(_: Call, context: Handle) -> Result {
    let mut driver = lock()?;
    let context = driver.usable_context(context)?;
    driver.check_context_wait(context)?;
    let streams = driver.streams.live.values().filter(|stream| stream.context == context);
    let mark = streams.map(|stream| stream.tail).reduce(Mark::and);
    drop(driver);
    driver::wait_for(mark.unwrap_or_default())
}
