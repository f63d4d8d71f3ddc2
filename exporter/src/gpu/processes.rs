//! Merges the driver's process lists, and finds each process's owner.

use std::collections::BTreeMap;

use nvml_wrapper::Device;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::ProcessInfo;

use super::calls::{Abort, is_unsupported};
use super::device::{DeviceReader, MAX_MEMORY_BYTES};
use super::raw::lists::{self, Listing};
use crate::attribute::{OVERHEAD_BYTES, is_mps_server};
use crate::clock;
use crate::reading::{Memory, Process, Users};

type List = Result<Vec<ProcessInfo>, NvmlError>;

fn is_refused(error: &NvmlError) -> bool {
    is_unsupported(error) || matches!(error, NvmlError::NoPermission)
}

fn first_list(handles: &[&Device], listing: Listing) -> List {
    let mut list = Err(NvmlError::NotSupported);
    for handle in handles {
        if list.as_ref().is_err_and(is_refused) {
            list = lists::processes(handle, listing);
        }
    }
    list
}

impl DeviceReader<'_> {
    /// The users of a whole device, or of the compute instance with these `instance_ids`.
    /// Each list comes from the first of `handles` that gives it.
    pub(super) fn read_users(
        &mut self,
        handles: &[&Device],
        instance_ids: Option<(u32, u32)>,
        memory: Option<Memory>,
    ) -> Result<Users, Abort> {
        if self.driver.garbles_processes() {
            return Ok(Users::default());
        }
        let compute = match first_list(handles, Listing::Compute) {
            Err(error) if is_refused(&error) => {
                self.calls.failed("processes", &error);
                return Ok(Users::default());
            }
            list => self.calls.required("processes", list)?,
        };
        let listed_ms = clock::uptime_ms();
        self.listed_ms = Some((self.listed_ms.map_or(listed_ms, |(first_ms, _)| first_ms), listed_ms));
        let mps = self.calls.optional("mps_processes", first_list(handles, Listing::Mps))?;
        let mps_unknown = mps.is_none();
        let mut graphics = match instance_ids {
            None => self.calls.optional("graphics_processes", first_list(handles, Listing::Graphics))?,
            Some(_) => None,
        }
        .unwrap_or_default();
        // A display server opens every GPU of a host, and holds none of them by that.
        graphics.retain(|info| matches!(info.used_gpu_memory, UsedGpuMemory::Used(bytes) if bytes > OVERHEAD_BYTES));

        let here = |info: &ProcessInfo| {
            instance_ids.is_none_or(|(id, compute_id)| {
                info.gpu_instance_id.is_none_or(|own| own == id)
                    && info.compute_instance_id.is_none_or(|own| own == compute_id)
            })
        };
        let capacity = memory.map_or(MAX_MEMORY_BYTES, |memory| memory.total_bytes);
        let mut merged: BTreeMap<u32, Process> = BTreeMap::new();
        for (list, mps_client) in [(compute, false), (mps.unwrap_or_default(), true), (graphics, false)] {
            for info in list.into_iter().filter(|info| info.pid != 0 && here(info)) {
                let bytes = match info.used_gpu_memory {
                    UsedGpuMemory::Used(bytes) => self.calls.within("process_memory", bytes, 0..=capacity),
                    UsedGpuMemory::Unavailable => None,
                };
                let process = merged.entry(info.pid).or_insert_with(|| self.resolver.identify(info.pid, self.now_ms));
                // Two lists describe the same memory, so their figures are never added.
                process.memory_bytes = process.memory_bytes.max(bytes);
                process.mps_client |= mps_client;
            }
        }
        // Without the MPS list, whatever runs beside a server may be its client.
        if mps_unknown && merged.values().any(is_mps_server) {
            merged.values_mut().for_each(|process| process.mps_client = true);
        }
        Ok(Users { processes: Some(merged.into_values().collect()), ..Users::default() })
    }
}
