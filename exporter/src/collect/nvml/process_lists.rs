//! Fetches the driver's compute, MPS and graphics process lists, and merges them without their implausible entries.

use std::collections::BTreeMap;

use gpuledger_node::input::fault::FaultKind;
use gpuledger_node::input::limits::MAX_MEMORY_BYTES;
use gpuledger_node::input::reading::{Activity, Memory};
use nvml_wrapper::Device;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::ProcessInfo;

use super::calls::{Abort, is_unsupported};
use super::device::DeviceReader;
use super::raw::lists::{self, Listing};
use crate::system::clock;

/// Linux gives no process or thread a higher id, whatever `pid_max` is set to.
pub(super) const MAX_PID: u32 = (1 << 22) - 1;

/// The slice whose processes are asked for.
pub(super) struct ListedSlice<'a, 'driver> {
    /// Each list comes from the first of these handles that gives it.
    pub handles: &'a [&'a Device<'driver>],
    /// The ids of the GPU instance and the compute instance, under MIG.
    pub instance_ids: Option<(u32, u32)>,
    /// Whether the slice can run graphics work, and so has a graphics list.
    pub can_draw: bool,
    pub memory: Option<Memory>,
    pub activity: Activity,
}

/// What the three lists together say about one id.
#[derive(Clone, Copy)]
pub(super) struct ListEntry {
    pub memory_bytes: Option<u64>,
    pub mps_client: bool,
    pub only_draws: bool,
}

/// The merged lists of one slice.
pub(super) struct ProcessLists {
    /// The key is the driver's id, which may be a thread's.
    pub entries: BTreeMap<u32, ListEntry>,
    pub has_mps_list: bool,
}

fn is_refused(error: &NvmlError) -> bool {
    is_unsupported(error) || matches!(error, NvmlError::NoPermission)
}

impl ListedSlice<'_, '_> {
    fn fetch(&self, listing: Listing) -> Result<Vec<ProcessInfo>, NvmlError> {
        let mut list = Err(NvmlError::NotSupported);
        for handle in self.handles {
            if list.as_ref().is_err_and(is_refused) {
                list = lists::processes(handle, listing);
            }
        }
        list
    }

    fn contains(&self, info: &ProcessInfo) -> bool {
        self.instance_ids.is_none_or(|(id, compute_id)| {
            info.gpu_instance_id.is_none_or(|listed| listed == id)
                && info.compute_instance_id.is_none_or(|listed| listed == compute_id)
        })
    }
}

impl DeviceReader<'_> {
    /// Returns `None` if the driver refuses the lists, or scrambles them.
    pub(super) fn read_lists(&mut self, slice: &ListedSlice) -> Result<Option<ProcessLists>, Abort> {
        if self.driver.garbles_processes() {
            return Ok(None);
        }
        let compute = match slice.fetch(Listing::Compute) {
            Err(error) if is_refused(&error) => {
                self.calls.failed("processes", &error);
                return Ok(None);
            }
            list => self.calls.required("processes", list)?,
        };
        let listed_ms = clock::uptime_ms();
        self.listed_ms = Some((self.listed_ms.map_or(listed_ms, |(first_ms, _)| first_ms), listed_ms));
        let mps = self.calls.optional("mps_processes", slice.fetch(Listing::Mps))?;
        let has_mps_list = mps.is_some();
        let graphics = if slice.can_draw {
            self.calls.optional("graphics_processes", slice.fetch(Listing::Graphics))?
        } else {
            None
        };

        let capacity = slice.memory.map_or(MAX_MEMORY_BYTES, |memory| memory.total_bytes);
        let mut entries = BTreeMap::new();
        for (listing, list) in [(Listing::Compute, Some(compute)), (Listing::Mps, mps), (Listing::Graphics, graphics)] {
            for info in list.unwrap_or_default() {
                if !(1..=MAX_PID).contains(&info.pid) {
                    let cause = format!("no process can have the id {}, so the list may be scrambled", info.pid);
                    self.calls.note("processes", FaultKind::Implausible, &cause);
                }
                if info.pid > MAX_PID {
                    return Ok(None);
                }
                if !slice.contains(&info) {
                    continue;
                }
                let bytes = match info.used_gpu_memory {
                    // Every context takes some memory, so 0 means that the driver did not find the figure.
                    UsedGpuMemory::Used(bytes @ 1..) if info.pid != 0 => {
                        self.calls.within("process_memory", bytes, 0..=capacity)
                    }
                    _ => None,
                };
                let first =
                    ListEntry { memory_bytes: None, mps_client: false, only_draws: listing == Listing::Graphics };
                let entry = entries.entry(info.pid).or_insert(first);
                // Two lists describe the same memory, so their figures are never added.
                entry.memory_bytes = entry.memory_bytes.max(bytes);
                entry.mps_client |= listing == Listing::Mps;
            }
        }
        Ok(Some(ProcessLists { entries, has_mps_list }))
    }
}
