//! Process lists, and the ring of utilisation samples.

use std::cell::Cell;
use std::ffi::{c_uint, c_ulonglong};

use gpuledger_simulator::fleet::{Job, MpsListing, Role};
use nvml_wrapper_sys::bindings::{nvmlDevice_t, nvmlProcessInfo_t, nvmlProcessUtilizationSample_t, nvmlReturn_t};

use crate::call::{
    Answer, Call, INSUFFICIENT_SIZE, INVALID_ARGUMENT, NO_PERMISSION, NOT_FOUND, NOT_SUPPORTED, Out, on_device,
};
use crate::device::MIB;

const NO_INSTANCE: c_uint = c_uint::MAX;
const RING_ENTRIES: c_uint = 72;
const RING_STEP_MS: i64 = 200;
const RING_MS: i64 = 10_000;

thread_local! {
    static FETCHES: Cell<u32> = const { Cell::new(0) };
}

fn reported_id(job: &Job, by_thread: bool) -> u32 {
    job.thread.filter(|_| by_thread).unwrap_or(job.pid)
}

/// What a caller that expects records of three 64-bit words reads, when each has a fourth for protected memory.
fn scrambled(records: &[nvmlProcessInfo_t]) -> Vec<nvmlProcessInfo_t> {
    let widened = |record: &nvmlProcessInfo_t| {
        let instances = u64::from(record.gpuInstanceId) | u64::from(record.computeInstanceId) << 32;
        [record.pid.into(), record.usedGpuMemory, instances, 0]
    };
    let words: Vec<u64> = records.iter().flat_map(widened).collect();
    let read = |words: &[u64]| nvmlProcessInfo_t {
        pid: words[0] as u32,
        usedGpuMemory: words[1],
        gpuInstanceId: words[2] as u32,
        computeInstanceId: (words[2] >> 32) as u32,
    };
    words.chunks_exact(3).take(records.len()).map(read).collect()
}

fn list(call: &Call, count: &Out<c_uint>, infos: &Out<nvmlProcessInfo_t>, listed: impl Fn(Role) -> bool) -> Answer {
    let instant = call.device.at(call.now_ms);
    let jobs = call.visible_slices()?.into_iter().flat_map(|slice| instant.jobs(slice));
    let quirks = call.node.thread_quirks();
    let mut found: Vec<nvmlProcessInfo_t> = jobs
        .filter(|job| listed(job.role) && !job.hidden)
        .map(|job| nvmlProcessInfo_t {
            pid: reported_id(job, quirks.lists_thread),
            usedGpuMemory: if job.thread.is_some() && quirks.lists_no_memory { 0 } else { job.memory_mib * MIB },
            gpuInstanceId: call.device.mig_slice(job.slice).map_or(NO_INSTANCE, |slice| slice.gpu_instance),
            computeInstanceId: call.device.mig_slice(job.slice).map_or(NO_INSTANCE, |slice| slice.compute_instance),
        })
        .collect();
    if call.node.quirks.scrambled_lists {
        found = scrambled(&found);
    }
    let capacity = count.get()?;
    count.put(found.len() as c_uint)?;
    if capacity > 0 && call.node.quirks.growing_lists && FETCHES.replace(FETCHES.get() + 1).is_multiple_of(3) {
        // As if a process had come between the caller's two calls.
        return count.put(capacity + 1).and(Err(INSUFFICIENT_SIZE));
    }
    if found.is_empty() { Ok(()) } else { infos.put_all(&found, capacity) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetComputeRunningProcesses_v3(
    device: nvmlDevice_t,
    count: Out<c_uint>,
    infos: Out<nvmlProcessInfo_t>,
) -> nvmlReturn_t {
    on_device(device, |call| {
        let clients = matches!(
            call.node.quirks.mps_listing,
            MpsListing::Overlapping | MpsListing::ComputeOnly | MpsListing::Refused
        );
        list(call, &count, &infos, |role| role != Role::Graphics && (role != Role::MpsClient || clients))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetMPSComputeRunningProcesses_v3(
    device: nvmlDevice_t,
    count: Out<c_uint>,
    infos: Out<nvmlProcessInfo_t>,
) -> nvmlReturn_t {
    on_device(device, |call| {
        if call.node.quirks.mps_listing == MpsListing::Refused {
            return Err(NO_PERMISSION);
        }
        let clients = matches!(call.node.quirks.mps_listing, MpsListing::Overlapping | MpsListing::Disjoint);
        list(call, &count, &infos, |role| role == Role::MpsClient && clients)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetGraphicsRunningProcesses_v3(
    device: nvmlDevice_t,
    count: Out<c_uint>,
    infos: Out<nvmlProcessInfo_t>,
) -> nvmlReturn_t {
    on_device(device, |call| list(call, &count, &infos, |role| role == Role::Graphics))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetProcessUtilization(
    device: nvmlDevice_t,
    samples: Out<nvmlProcessUtilizationSample_t>,
    count: Out<c_uint>,
    last_seen_us: c_ulonglong,
) -> nvmlReturn_t {
    on_device(device, |call| {
        // The size probe answers with the ring's capacity, even where the fetch will fail.
        if samples.is_null() {
            return count.put(RING_ENTRIES).and(Err(INSUFFICIENT_SIZE));
        }
        if call.device.mig.is_some() {
            return Err(if call.slice.is_some() { INVALID_ARGUMENT } else { NOT_SUPPORTED });
        }
        let found = ring(call, (last_seen_us / 1_000) as i64);
        if found.is_empty() {
            return Err(NOT_FOUND);
        }
        samples.put_all(&found, count.get()?).and(count.put(found.len() as c_uint))
    })
}

/// One entry for each process that ran since `last_seen_ms`, including those that have exited.
fn ring(call: &Call, last_seen_ms: i64) -> Vec<nvmlProcessUtilizationSample_t> {
    let newest_ms = call.now_ms - call.now_ms % RING_STEP_MS;
    let window = last_seen_ms.max(newest_ms - RING_MS)..newest_ms;
    if window.is_empty() {
        return Vec::new();
    }
    let entry = |pid, at_ms: i64, smUtil| nvmlProcessUtilizationSample_t {
        pid,
        timeStamp: at_ms as u64 * 1_000,
        smUtil,
        memUtil: 0,
        encUtil: 0,
        decUtil: 0,
    };
    let mut entries = Vec::new();
    for job in &call.device.jobs {
        let mean = call.device.mean(window.clone(), |instant| {
            instant.jobs(0).filter(|running| std::ptr::eq(*running, job)).map(|job| instant.sampled_activity(job)).sum()
        });
        let percent = (100.0 * call.shown(mean)).round() as c_uint;
        let pid = reported_id(job, call.node.thread_quirks().samples_thread);
        if percent > 0 {
            entries.push(entry(pid, newest_ms, percent));
        }
    }
    if call.node.quirks.garbage_samples
        && let Some(pid) = entries.first().map(|first| first.pid)
    {
        entries.extend([
            entry(pid, last_seen_ms, 100),
            entry(pid, newest_ms + 86_400_000, 100),
            entry(pid, newest_ms, 808_334_905),
            entry(u32::MAX, newest_ms, 90),
        ]);
    }
    entries
}
