//! The driver's C interface: one table of its exports, from which `cuGetProcAddress` answers too.

// Each function has CUDA's own contract: its pointers are null, or valid for what the header says.
#![allow(unsafe_code, non_snake_case, clippy::too_many_arguments)]

mod contexts;
mod events;
mod graphs;
mod launches;
mod lookup;
mod streams;

use std::ffi::{CStr, c_char, c_void};

use self::launches::{LaunchConfig, Parameters};
use crate::driver::objects::{Handle, LEGACY_STREAM, PER_THREAD_STREAM};
use crate::driver::record_illegal_call;
use crate::driver::status::{Error, Result};

/// Where a caller wants a result.
type Out<'a, T> = Option<&'a mut T>;

/// A C string that a caller has passed.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Text(*const c_char);

impl Text {
    fn read(&self) -> Result<&CStr> {
        // SAFETY: the caller passes null, or a string that ends in a zero and outlives the call.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }).ok_or(Error::InvalidValue)
    }
}

/// The export through which a function was called.
#[derive(Clone, Copy)]
struct Call(&'static str);

impl Call {
    fn is_per_thread(self) -> bool {
        self.0.ends_with("_ptsz") || self.0.ends_with("_ptds")
    }

    /// Replaces the null stream with the default stream that this export means by it.
    fn stream(self, handle: Handle) -> Handle {
        match handle {
            0 if self.is_per_thread() => PER_THREAD_STREAM,
            0 => LEGACY_STREAM,
            _ => handle,
        }
    }

    fn finish(self, result: Result) -> i32 {
        let Err(error) = result else { return 0 };
        // The header allows this question, and says that it invalidates nothing.
        let is_harmless = error == Error::CaptureImplicit && self.0.starts_with("cuStreamIsCapturing");
        if error.is_illegal() && !is_harmless {
            record_illegal_call(self.0, error);
        }
        error as i32
    }
}

/// One export, with the name and the CUDA version under which it is looked up.
pub struct Entry {
    name: &'static str,
    pub symbol: &'static str,
    pub version: i32,
    address: fn() -> usize,
}

macro_rules! export {
    ($symbol:ident, $body:path, ($($parameter:ident: $type:ty),*)) => {
        #[unsafe(no_mangle)]
        extern "C" fn $symbol($($parameter: $type),*) -> i32 {
            let call = Call(stringify!($symbol));
            call.finish($body(call, $($parameter),*))
        }
    };
}

macro_rules! exports {
    ($($name:ident: $($symbol:ident $version:literal),+ => $body:path, $parameters:tt;)+) => {
        $($(export!($symbol, $body, $parameters);)+)+

        pub const ENTRIES: &[Entry] = &[$($(Entry {
            name: stringify!($name),
            symbol: stringify!($symbol),
            version: $version,
            address: || $symbol as *const () as usize,
        },)+)+];
    };
}

// The versions are those of cudaTypedefs.h.
exports! {
    cuGetProcAddress: cuGetProcAddress 11030 => lookup::address,
        (name: Text, address: Out<usize>, version: i32, flags: u64);
    cuGetProcAddress: cuGetProcAddress_v2 12000 => lookup::address_and_reason,
        (name: Text, address: Out<usize>, version: i32, flags: u64, reason: Out<u32>);
    cuGetExportTable: cuGetExportTable 3000 => lookup::export_table, (table: Out<usize>, id: Option<&[u8; 16]>);
    cuDriverGetVersion: cuDriverGetVersion 2020 => lookup::driver_version, (version: Out<i32>);

    cuInit: cuInit 2000 => contexts::initialize, (flags: u32);
    cuDeviceGet: cuDeviceGet 2000 => contexts::device, (device: Out<i32>, ordinal: i32);
    cuDeviceGetCount: cuDeviceGetCount 2000 => contexts::device_count, (count: Out<i32>);
    cuDeviceGetUuid: cuDeviceGetUuid 9020, cuDeviceGetUuid_v2 11040 => contexts::device_uuid,
        (uuid: Out<[u8; 16]>, device: i32);
    cuDevicePrimaryCtxRetain: cuDevicePrimaryCtxRetain 7000 => contexts::retain, (context: Out<Handle>, device: i32);
    cuDevicePrimaryCtxRelease: cuDevicePrimaryCtxRelease 7000, cuDevicePrimaryCtxRelease_v2 11000
        => contexts::release, (device: i32);
    cuDevicePrimaryCtxReset: cuDevicePrimaryCtxReset 7000, cuDevicePrimaryCtxReset_v2 11000
        => contexts::reset, (device: i32);
    cuDevicePrimaryCtxGetState: cuDevicePrimaryCtxGetState 7000 => contexts::primary_state,
        (device: i32, flags: Out<u32>, is_active: Out<i32>);
    cuCtxCreate: cuCtxCreate_v2 3020 => contexts::create, (context: Out<Handle>, flags: u32, device: i32);
    cuCtxCreate: cuCtxCreate_v4 12050 => contexts::create_with_parameters,
        (context: Out<Handle>, parameters: usize, flags: u32, device: i32);
    cuCtxDestroy: cuCtxDestroy 2000, cuCtxDestroy_v2 4000 => contexts::destroy, (context: Handle);
    cuCtxSetCurrent: cuCtxSetCurrent 4000 => contexts::set_current, (context: Handle);
    cuCtxGetCurrent: cuCtxGetCurrent 4000 => contexts::current, (context: Out<Handle>);
    cuCtxPushCurrent: cuCtxPushCurrent_v2 4000 => contexts::push, (context: Handle);
    cuCtxPopCurrent: cuCtxPopCurrent_v2 4000 => contexts::pop, (context: Out<Handle>);
    cuCtxGetId: cuCtxGetId 12000 => contexts::id, (context: Handle, id: Out<u64>);
    cuCtxGetDevice: cuCtxGetDevice 2000 => contexts::current_device, (device: Out<i32>);
    cuCtxGetDevice: cuCtxGetDevice_v2 13000 => contexts::device_of, (device: Out<i32>, context: Handle);
    cuCtxSynchronize: cuCtxSynchronize 2000 => contexts::wait_for_current, ();
    cuCtxSynchronize: cuCtxSynchronize_v2 13000 => contexts::wait, (context: Handle);

    cuStreamCreate: cuStreamCreate 2000 => streams::create, (stream: Out<Handle>, flags: u32);
    cuStreamDestroy: cuStreamDestroy 2000, cuStreamDestroy_v2 4000 => streams::destroy, (stream: Handle);
    cuStreamQuery: cuStreamQuery 2000, cuStreamQuery_ptsz 7000 => streams::query, (stream: Handle);
    cuStreamSynchronize: cuStreamSynchronize 2000, cuStreamSynchronize_ptsz 7000 => streams::wait, (stream: Handle);
    cuStreamGetCtx: cuStreamGetCtx 9020, cuStreamGetCtx_ptsz 9020 => streams::context,
        (stream: Handle, context: Out<Handle>);
    cuStreamGetCtx: cuStreamGetCtx_v2 12050, cuStreamGetCtx_v2_ptsz 12050 => streams::contexts,
        (stream: Handle, context: Out<Handle>, green_context: Out<Handle>);
    cuMemcpyDtoH: cuMemcpyDtoH_v2 3020, cuMemcpyDtoH_v2_ptds 7000 => streams::copy_to_host,
        (host: *mut c_void, device: u64, bytes: usize);

    cuEventCreate: cuEventCreate 2000 => events::create, (event: Out<Handle>, flags: u32);
    cuEventDestroy: cuEventDestroy 2000, cuEventDestroy_v2 4000 => events::destroy, (event: Handle);
    cuEventRecord: cuEventRecord 2000, cuEventRecord_ptsz 7000 => events::record, (event: Handle, stream: Handle);
    cuEventQuery: cuEventQuery 2000 => events::query, (event: Handle);
    cuEventSynchronize: cuEventSynchronize 2000 => events::wait, (event: Handle);
    cuEventElapsedTime: cuEventElapsedTime 2000, cuEventElapsedTime_v2 12080 => events::elapsed,
        (milliseconds: Out<f32>, start: Handle, end: Handle);
    cuStreamWaitEvent: cuStreamWaitEvent 3020, cuStreamWaitEvent_ptsz 7000 => events::make_stream_wait,
        (stream: Handle, event: Handle, flags: u32);

    cuModuleLoadData: cuModuleLoadData 2000 => launches::load_module, (module: Out<Handle>, image: Text);
    cuModuleGetFunction: cuModuleGetFunction 2000 => launches::function,
        (function: Out<Handle>, module: Handle, name: Text);
    cuFuncGetName: cuFuncGetName 12030 => launches::function_name, (name: Out<*const c_char>, function: Handle);
    cuLaunchKernel: cuLaunchKernel 4000, cuLaunchKernel_ptsz 7000 => launches::kernel,
        (function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
         shared_bytes: u32, stream: Handle, parameters: Parameters, extra: usize);
    cuLaunchCooperativeKernel: cuLaunchCooperativeKernel 9000, cuLaunchCooperativeKernel_ptsz 9000
        => launches::cooperative_kernel,
        (function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
         shared_bytes: u32, stream: Handle, parameters: Parameters);
    cuLaunchKernelEx: cuLaunchKernelEx 11060, cuLaunchKernelEx_ptsz 11060 => launches::configured_kernel,
        (config: Option<&LaunchConfig>, function: Handle, parameters: Parameters, extra: usize);

    cuStreamBeginCapture: cuStreamBeginCapture 10000, cuStreamBeginCapture_ptsz 10000
        => graphs::begin_global_capture, (stream: Handle);
    cuStreamBeginCapture: cuStreamBeginCapture_v2 10010, cuStreamBeginCapture_v2_ptsz 10010
        => graphs::begin_capture, (stream: Handle, mode: u32);
    cuStreamEndCapture: cuStreamEndCapture 10000, cuStreamEndCapture_ptsz 10000 => graphs::end_capture,
        (stream: Handle, graph: Out<Handle>);
    cuStreamIsCapturing: cuStreamIsCapturing 10000, cuStreamIsCapturing_ptsz 10000 => graphs::is_capturing,
        (stream: Handle, status: Out<u32>);
    cuThreadExchangeStreamCaptureMode: cuThreadExchangeStreamCaptureMode 10010 => graphs::exchange_mode,
        (mode: Out<u32>);
    cuGraphGetNodes: cuGraphGetNodes 10000 => graphs::count_nodes, (graph: Handle, nodes: usize, count: Out<usize>);
    cuGraphInstantiateWithFlags: cuGraphInstantiateWithFlags 11040 => graphs::instantiate,
        (executable: Out<Handle>, graph: Handle, flags: u64);
    cuGraphLaunch: cuGraphLaunch 10000, cuGraphLaunch_ptsz 10000 => graphs::launch,
        (executable: Handle, stream: Handle);
    cuGraphDestroy: cuGraphDestroy 10000 => graphs::destroy, (graph: Handle);
    cuGraphExecDestroy: cuGraphExecDestroy 10000 => graphs::destroy_executable, (executable: Handle);
}
