//! The table of hooks, with the signatures of NVIDIA's `cuda.h`.

#![allow(non_snake_case, clippy::missing_safety_doc, clippy::too_many_arguments)]

use core::ffi::{c_int, c_uint};
use core::sync::atomic::AtomicUsize;

use super::{Hook, next_address, observe, swap};
use crate::driver::{self, Handle, NOT_FOUND, SUCCESS, Status};
use crate::process::kernels::Launch;
use crate::process::lifetime::Doomed;
use crate::process::wait::{self, Awaited};
use crate::process::{capture, launch, lifetime};

/// A pointer that is only passed on, or an argument whose type does not matter for that.
type Word = usize;

/// `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    grid: [c_uint; 3],
    block: [c_uint; 3],
    shared_bytes: c_uint,
    stream: Handle,
    attributes: Word,
    attribute_count: c_uint,
}

const fn is_per_thread(name: &str) -> bool {
    matches!(name.as_bytes(), [.., b'_', b'p', b't', b's', b'z'] | [.., b'_', b'p', b't', b'd', b's'])
}

macro_rules! first {
    ($first:expr $(, $rest:expr)?) => {
        $first
    };
}

/// Calls the hook of an older function, if the driver has that.
macro_rules! older {
    ($name:ident($($argument:expr),*)) => {
        // SAFETY: The arguments are the program's, and mean the same to this function.
        if next_address(&super::$name::NEXT) == 0 { NOT_FOUND } else { unsafe { super::$name::$name($($argument),*) } }
    };
}

/// Defines one export. In its body, the first name calls the driver, and the second says which stream a handle means.
///
/// The block after `else` runs if the driver lacks the function. A program finds every hook by `dlsym`, and so never
/// falls back on an older function by itself.
macro_rules! hook {
    ($name:ident (($($argument:ident: $type:ty),*) ($forward:pat, $stream:pat) $body:block $(else $fallback:block)?)) => {
        pub mod $name {
            use super::*;

            pub(super) static NEXT: AtomicUsize = AtomicUsize::new(0);

            #[cfg_attr(shared_library, unsafe(no_mangle))]
            pub unsafe extern "C" fn $name($($argument: $type),*) -> Status {
                type Function = unsafe extern "C" fn($($type),*) -> Status;
                // SAFETY: The address is 0, or that of the driver's function of this name.
                let next = unsafe { core::mem::transmute::<usize, Option<Function>>(next_address(&NEXT)) };
                let Some(next) = next else { return first!($($fallback,)? NOT_FOUND) };
                // SAFETY: These are the program's own arguments.
                let $forward = || unsafe { next($($argument),*) };
                let $stream = |handle: Handle| driver::stream_of(handle, const { is_per_thread(stringify!($name)) });
                $body
            }
        }
    };
}

macro_rules! group {
    ([$($name:ident),+] $definition:tt) => {
        $(hook!($name $definition);)+
    };
}

macro_rules! hooks {
    ($([$($name:ident),+] $signature:tt => $names:tt $body:block $(else $fallback:block)?)*) => {
        $(group!([$($name),+] ($signature $names $body $(else $fallback)?));)*

        pub(super) static HOOKS: &[Hook] = &[
            $($(Hook { name: stringify!($name), wrapper: $name::$name as *const (), next: &$name::NEXT },)+)*
        ];
    };
}

hooks! {
    [cuGetProcAddress] (name: Word, answer: *mut usize, version: c_int, flags: u64) => (forward, _) {
        // SAFETY: The driver has just written there.
        unsafe { swap(forward(), answer) }
    }
    [cuGetProcAddress_v2] (name: Word, answer: *mut usize, version: c_int, flags: u64, found: *mut c_uint) => (forward, _) {
        // SAFETY: The driver has just written there.
        unsafe { swap(forward(), answer) }
    } else {
        let status = older!(cuGetProcAddress(name, answer, version, flags));
        // SAFETY: The driver would write there too.
        if let Some(found) = unsafe { found.as_mut() } {
            // These are `CU_GET_PROC_ADDRESS_SUCCESS` and `CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND`.
            *found = if status == SUCCESS { 0 } else { 1 };
        }
        status
    }

    [cuLaunchKernel, cuLaunchKernel_ptsz] (
        function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, handle: Handle, parameters: Word, extra: Word
    ) => (forward, stream) {
        observe(forward, |call| launch::run(Launch::Kernel(function, [grid_x, grid_y, grid_z]), stream(handle), call))
    } else {
        older!(cuLaunchKernel(
            function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, handle, parameters, extra
        ))
    }
    [cuLaunchCooperativeKernel, cuLaunchCooperativeKernel_ptsz] (
        function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, handle: Handle, parameters: Word
    ) => (forward, stream) {
        observe(forward, |call| launch::run(Launch::Kernel(function, [grid_x, grid_y, grid_z]), stream(handle), call))
    } else {
        older!(cuLaunchCooperativeKernel(
            function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, handle, parameters
        ))
    }
    [cuLaunchKernelEx, cuLaunchKernelEx_ptsz] (
        config: *const LaunchConfig, function: Handle, parameters: Word, extra: Word
    ) => (forward, stream) {
        // SAFETY: The driver would read the same fields.
        let Some(config) = (unsafe { config.as_ref() }) else { return forward() };
        observe(forward, |call| launch::run(Launch::Kernel(function, config.grid), stream(config.stream), call))
    } else {
        // SAFETY: The driver would read the same fields.
        match unsafe { config.as_ref() } {
            Some(&LaunchConfig { grid, block, shared_bytes, stream, attribute_count: 0, .. }) => older!(cuLaunchKernel(
                function, grid[0], grid[1], grid[2], block[0], block[1], block[2], shared_bytes, stream, parameters, extra
            )),
            _ => older!(cuLaunchKernelEx(config, function, parameters, extra)),
        }
    }
    [cuGraphLaunch, cuGraphLaunch_ptsz] (graph: Handle, handle: Handle) => (forward, stream) {
        observe(forward, |call| launch::run(Launch::Graph(graph), stream(handle), call))
    } else {
        older!(cuGraphLaunch(graph, handle))
    }

    // These all take the stream first, and at most five more arguments, which travel in registers.
    [
        cuStreamBeginCapture, cuStreamBeginCapture_ptsz, cuStreamBeginCapture_v2, cuStreamBeginCapture_v2_ptsz,
        cuStreamBeginCaptureToGraph, cuStreamBeginCaptureToGraph_ptsz, cuStreamBeginRecaptureToGraph,
        cuStreamBeginRecaptureToGraph_ptsz, cuStreamBeginCaptureToCig, cuStreamBeginCaptureToCig_ptsz
    ] (handle: Handle, second: Word, third: Word, fourth: Word, fifth: Word, sixth: Word) => (forward, stream) {
        observe(forward, |call| capture::begin(stream(handle), call))
    }
    [
        cuStreamEndCapture, cuStreamEndCapture_ptsz, cuStreamEndCaptureToCig, cuStreamEndCaptureToCig_ptsz
    ] (handle: Handle, graph: Word) => (forward, stream) {
        observe(forward, |call| capture::end(stream(handle), call))
    }

    [cuStreamSynchronize, cuStreamSynchronize_ptsz] (handle: Handle) => (forward, stream) {
        observe(forward, |call| wait::run(Awaited::Stream(stream(handle)), call))
    } else {
        older!(cuStreamSynchronize(handle))
    }
    [cuEventSynchronize] (event: Handle) => (forward, _) {
        observe(forward, |call| wait::run(Awaited::Event, call))
    }
    [cuCtxSynchronize] () => (forward, _) {
        observe(forward, |call| wait::run(Awaited::Context(0), call))
    }
    [cuCtxSynchronize_v2] (context: Handle) => (forward, _) {
        observe(forward, |call| wait::run(Awaited::Context(context), call))
    } else {
        if context == 0 || context == driver::current_context() { older!(cuCtxSynchronize()) } else { NOT_FOUND }
    }
    [cuMemcpyDtoH_v2, cuMemcpyDtoH_v2_ptds] (target: Word, source: u64, bytes: usize) => (forward, stream) {
        // A copy of nothing waits for nothing.
        if bytes == 0 { forward() } else { observe(forward, |call| wait::run(Awaited::Stream(stream(0)), call)) }
    } else {
        older!(cuMemcpyDtoH_v2(target, source, bytes))
    }

    // The first versions are hooked too, since the shim must never use a handle that is gone.
    [cuStreamDestroy, cuStreamDestroy_v2] (handle: Handle) => (forward, stream) {
        observe(forward, |call| lifetime::destroy_stream(stream(handle), call))
    } else {
        older!(cuStreamDestroy(handle))
    }
    [cuCtxDetach] (context: Handle) => (forward, _) {
        observe(forward, |call| lifetime::destroy_context(Doomed::Context(context), call))
    }
    [cuCtxDestroy, cuCtxDestroy_v2] (context: Handle) => (forward, _) {
        observe(forward, |call| lifetime::destroy_context(Doomed::Context(context), call))
    } else {
        older!(cuCtxDestroy(context))
    }
    [cuGreenCtxDestroy] (context: Handle) => (forward, _) {
        observe(forward, |call| lifetime::destroy_context(Doomed::Unknown, call))
    }
    [cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2] (ordinal: c_int) => (forward, _) {
        observe(forward, |call| lifetime::destroy_context(Doomed::Unknown, call))
    } else {
        older!(cuDevicePrimaryCtxRelease(ordinal))
    }
    [cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2] (ordinal: c_int) => (forward, _) {
        observe(forward, |call| lifetime::destroy_context(Doomed::Device(ordinal), call))
    } else {
        older!(cuDevicePrimaryCtxReset(ordinal))
    }
    [cuGraphExecDestroy] (graph: Handle) => (forward, _) {
        observe(forward, |call| lifetime::destroy_graph(graph, call))
    }
}
