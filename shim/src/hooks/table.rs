//! The table of hooks, with the signatures of NVIDIA's `cuda.h`.

#![allow(non_snake_case, clippy::missing_safety_doc, clippy::too_many_arguments)]

use core::ffi::{c_int, c_uint};
use core::sync::atomic::AtomicUsize;

use super::{Hook, next_address, observe, swap};
use crate::driver::{self, Handle, NOT_FOUND, Status};
use crate::process::kernels::Launch;
use crate::process::lifetime::Doomed;
use crate::process::wait::{self, Awaited};
use crate::process::{capture, launch, lifetime};

/// A pointer that is only passed on, or an argument whose type does not matter for that.
type Word = usize;

/// The start of `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    grid: [c_uint; 3],
    block: [c_uint; 3],
    shared_bytes: c_uint,
    stream: Handle,
}

const fn is_per_thread(name: &str) -> bool {
    matches!(name.as_bytes(), [.., b'_', b'p', b't', b's', b'z'] | [.., b'_', b'p', b't', b'd', b's'])
}

/// Defines one export. In its body, the first name calls the driver, and the second says which stream a handle means.
macro_rules! hook {
    ($name:ident ($($argument:ident: $type:ty),*) ($forward:pat, $stream:pat) $body:block) => {
        pub mod $name {
            use super::*;

            pub(super) static NEXT: AtomicUsize = AtomicUsize::new(0);

            #[cfg_attr(shared_library, unsafe(no_mangle))]
            pub unsafe extern "C" fn $name($($argument: $type),*) -> Status {
                type Function = unsafe extern "C" fn($($type),*) -> Status;
                // SAFETY: The address is 0, or that of the driver's function of this name.
                let next = unsafe { core::mem::transmute::<usize, Option<Function>>(next_address(&NEXT)) };
                let Some(next) = next else { return NOT_FOUND };
                // SAFETY: These are the program's own arguments.
                let $forward = || unsafe { next($($argument),*) };
                let $stream = |handle: Handle| driver::stream_of(handle, const { is_per_thread(stringify!($name)) });
                $body
            }
        }
    };
}

macro_rules! hooks {
    ($([$($name:ident),+] $signature:tt => $names:tt $body:block)*) => {
        $($(hook!($name $signature $names $body);)+)*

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
    [cuGetProcAddress_v2] (name: Word, answer: *mut usize, version: c_int, flags: u64, found: Word) => (forward, _) {
        // SAFETY: The driver has just written there.
        unsafe { swap(forward(), answer) }
    }

    [cuLaunchKernel, cuLaunchKernel_ptsz] (
        function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, handle: Handle, parameters: Word, extra: Word
    ) => (forward, stream) {
        observe(forward, |call| launch::run(Launch::Kernel(function, [grid_x, grid_y, grid_z]), stream(handle), call))
    }
    [cuLaunchCooperativeKernel, cuLaunchCooperativeKernel_ptsz] (
        function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, handle: Handle, parameters: Word
    ) => (forward, stream) {
        observe(forward, |call| launch::run(Launch::Kernel(function, [grid_x, grid_y, grid_z]), stream(handle), call))
    }
    [cuLaunchKernelEx, cuLaunchKernelEx_ptsz] (
        config: *const LaunchConfig, function: Handle, parameters: Word, extra: Word
    ) => (forward, stream) {
        // SAFETY: The driver would read the same fields.
        let Some(config) = (unsafe { config.as_ref() }) else { return forward() };
        observe(forward, |call| launch::run(Launch::Kernel(function, config.grid), stream(config.stream), call))
    }
    [cuGraphLaunch, cuGraphLaunch_ptsz] (graph: Handle, handle: Handle) => (forward, stream) {
        observe(forward, |call| launch::run(Launch::Graph(graph), stream(handle), call))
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
    }
    [cuEventSynchronize] (event: Handle) => (forward, _) {
        observe(forward, |call| wait::run(Awaited::Event, call))
    }
    [cuCtxSynchronize] () => (forward, _) {
        observe(forward, |call| wait::run(Awaited::Context(0), call))
    }
    [cuCtxSynchronize_v2] (context: Handle) => (forward, _) {
        observe(forward, |call| wait::run(Awaited::Context(context), call))
    }
    [cuMemcpyDtoH_v2, cuMemcpyDtoH_v2_ptds] (target: Word, source: u64, bytes: usize) => (forward, stream) {
        // A copy of nothing waits for nothing.
        if bytes == 0 { forward() } else { observe(forward, |call| wait::run(Awaited::Stream(stream(0)), call)) }
    }

    // The first versions are hooked too, since the shim must never use a handle that is gone.
    [cuStreamDestroy, cuStreamDestroy_v2] (handle: Handle) => (forward, stream) {
        observe(forward, |call| lifetime::destroy_stream(stream(handle), call))
    }
    [cuCtxDestroy, cuCtxDestroy_v2, cuCtxDetach] (context: Handle) => (forward, _) {
        observe(forward, |call| lifetime::destroy_context(Doomed::Context(context), call))
    }
    [cuGreenCtxDestroy] (context: Handle) => (forward, _) {
        observe(forward, |call| lifetime::destroy_context(Doomed::Unknown, call))
    }
    [cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2] (ordinal: c_int) => (forward, _) {
        observe(forward, |call| lifetime::destroy_context(Doomed::Unknown, call))
    }
    [cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2] (ordinal: c_int) => (forward, _) {
        observe(forward, |call| lifetime::destroy_context(Doomed::Device(ordinal), call))
    }
    [cuGraphExecDestroy] (graph: Handle) => (forward, _) {
        observe(forward, |call| lifetime::destroy_graph(graph, call))
    }
}
