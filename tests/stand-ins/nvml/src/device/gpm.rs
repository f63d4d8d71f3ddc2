//! GPM: samples, and the metrics between two of them.

use std::ffi::c_uint;

use gpuledger_simulator::fleet::Fault;
use gpuledger_simulator::fleet::health::{NVLINK_AT_FULL_LOAD, PCIE_AT_FULL_LOAD};
use gpuledger_simulator::fleet::physics::{
    DRAM_PER_BUSY, FP_PER_BUSY, OCCUPANCY_PER_BUSY, SM_PER_BUSY, TENSOR_PER_BUSY,
};
use nvml_wrapper_sys::bindings as sys;
use nvml_wrapper_sys::bindings::{nvmlDevice_t, nvmlGpmMetric_t, nvmlGpmMetricsGet_t, nvmlGpmSupport_t, nvmlReturn_t};

use crate::call::{Answer, Call, INVALID_ARGUMENT, NOT_SUPPORTED, Out, code, on_device, on_node};
use crate::device::MIB;

const MIN_WINDOW_MS: i64 = 100;

#[derive(Clone, Copy, Default, PartialEq)]
struct Subject {
    device: usize,
    slice: usize,
    whole_instance: bool,
}

/// What a GPM sample holds here: what was sampled, and when.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    subject: Subject,
    at_ms: i64,
}

fn take(call: &Call, sample: &Out<Sample>, slice: usize, whole_instance: bool) -> Answer {
    if !call.device.spec().has_gpm {
        return Err(NOT_SUPPORTED);
    }
    sample.put(Sample { subject: Subject { device: call.index, slice, whole_instance }, at_ms: call.now_ms })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlGpmQueryDeviceSupport(
    device: nvmlDevice_t,
    support: Out<nvmlGpmSupport_t>,
) -> nvmlReturn_t {
    on_device(device, |call| {
        support.put(nvmlGpmSupport_t { isSupportedDevice: call.device.spec().has_gpm.into(), ..support.get()? })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlGpmSampleAlloc(sample: Out<*mut Sample>) -> nvmlReturn_t {
    code(if sample.is_null() { Err(INVALID_ARGUMENT) } else { sample.put(Box::into_raw(Box::default())) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlGpmSampleFree(sample: Option<Box<Sample>>) -> nvmlReturn_t {
    code(sample.map(drop).ok_or(INVALID_ARGUMENT))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlGpmSampleGet(device: nvmlDevice_t, sample: Out<Sample>) -> nvmlReturn_t {
    on_device(device, |call| {
        if call.is_mig_parent() { Err(NOT_SUPPORTED) } else { take(call, &sample, call.slice.unwrap_or(0), false) }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlGpmMigSampleGet(
    device: nvmlDevice_t,
    gpu_instance: c_uint,
    sample: Out<Sample>,
) -> nvmlReturn_t {
    on_device(device, |call| {
        let in_instance = |&slice: &usize| {
            call.device.mig_slice(slice).is_some_and(|mig_slice| mig_slice.gpu_instance == gpu_instance)
        };
        let slice = call.device.slices().into_iter().find(in_instance).filter(|_| call.is_mig_parent());
        take(call, &sample, slice.ok_or(INVALID_ARGUMENT)?, true)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlGpmMetricsGet(request: *mut nvmlGpmMetricsGet_t) -> nvmlReturn_t {
    if request.is_null() {
        return INVALID_ARGUMENT;
    }
    // SAFETY: the samples came from `nvmlGpmSampleAlloc`. The array's length differs between headers,
    // so no reference to the whole request is made, and only `numMetrics` entries are touched.
    let (earlier, later, metrics) = unsafe {
        let metrics = (&raw mut (*request).metrics).cast::<nvmlGpmMetric_t>();
        (
            (*request).sample1.cast::<Sample>().as_ref(),
            (*request).sample2.cast::<Sample>().as_ref(),
            std::slice::from_raw_parts_mut(metrics, (*request).numMetrics as usize),
        )
    };
    on_node(|node| {
        let (earlier, later) = earlier.zip(later).ok_or(INVALID_ARGUMENT)?;
        if earlier.subject != later.subject || later.at_ms - earlier.at_ms <= MIN_WINDOW_MS {
            return Err(INVALID_ARGUMENT);
        }
        let Subject { device, slice, whole_instance } = later.subject;
        let device = node.devices.get(device).ok_or(INVALID_ARGUMENT)?;
        let busy = device.mean(earlier.at_ms..later.at_ms, |instant| {
            if whole_instance { instant.instance_busy(slice) } else { instant.busy(slice) }
        });
        // The mean of ones can come out a hair above one.
        let busy = if device.has_fault(Fault::StuckAtZero, later.at_ms) { 0.0 } else { busy.min(1.0) };
        let percent = |share: f64| Ok(100.0 * share);
        let mib = |bytes: f64| Ok(bytes / MIB as f64);
        for metric in metrics {
            if metric.metricId == sys::nvmlGpmMetricId_t_NVML_GPM_METRIC_NVDEC_0_UTIL {
                metric.value = device.health.decoder_percent.into();
                metric.nvmlReturn = code(Ok(()));
                continue;
            }
            let at_full_load = match metric.metricId {
                sys::nvmlGpmMetricId_t_NVML_GPM_METRIC_GRAPHICS_UTIL => percent(1.0),
                sys::nvmlGpmMetricId_t_NVML_GPM_METRIC_SM_UTIL => percent(SM_PER_BUSY),
                sys::nvmlGpmMetricId_t_NVML_GPM_METRIC_SM_OCCUPANCY => percent(OCCUPANCY_PER_BUSY),
                sys::nvmlGpmMetricId_t_NVML_GPM_METRIC_ANY_TENSOR_UTIL => percent(TENSOR_PER_BUSY),
                sys::nvmlGpmMetricId_t_NVML_GPM_METRIC_DRAM_BW_UTIL => percent(DRAM_PER_BUSY),
                sys::nvmlGpmMetricId_t_NVML_GPM_METRIC_FP64_UTIL => percent(FP_PER_BUSY[0]),
                sys::nvmlGpmMetricId_t_NVML_GPM_METRIC_FP32_UTIL => percent(FP_PER_BUSY[1]),
                sys::nvmlGpmMetricId_t_NVML_GPM_METRIC_FP16_UTIL => percent(FP_PER_BUSY[2]),
                sys::nvmlGpmMetricId_t_NVML_GPM_METRIC_PCIE_TX_PER_SEC => mib(PCIE_AT_FULL_LOAD[0]),
                sys::nvmlGpmMetricId_t_NVML_GPM_METRIC_PCIE_RX_PER_SEC => mib(PCIE_AT_FULL_LOAD[1]),
                sys::nvmlGpmMetricId_t_NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC if device.links.is_some() => {
                    mib(NVLINK_AT_FULL_LOAD[0])
                }
                sys::nvmlGpmMetricId_t_NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC if device.links.is_some() => {
                    mib(NVLINK_AT_FULL_LOAD[1])
                }
                _ => Err(NOT_SUPPORTED),
            };
            metric.value = at_full_load.map_or(f64::NAN, |value| value * busy);
            metric.nvmlReturn = code(at_full_load.map(drop));
        }
        Ok(())
    })
}
