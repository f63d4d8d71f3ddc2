//! Builds a slice's processes from the driver's lists and samples, and identifies each one's workload.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_node::attribute::{OVERHEAD_BYTES, is_mps_server};
use gpuledger_node::input::reading::{Memory, Process, SliceUsers};

use super::calls::Abort;
use super::device::DeviceReader;
use super::listed_ids::Clues;
use super::process_lists::{ListedSlice, ProcessLists};
use super::utilization::Ratios;

/// A display server opens every GPU of a host, and holds none of them by that. A small process that only draws
/// holds a GPU while it keeps it busy for this share of the time.
const MIN_DRAWING_ACTIVITY: f64 = 0.05;

/// A slice's processes, each once.
struct Merged {
    processes: Vec<Process>,
    /// The ids of the processes that are in the compute list or the MPS list.
    computing: BTreeSet<u32>,
    /// The samples name an id that belongs to none of the processes.
    has_unlisted_samples: bool,
}

fn has_unlisted_memory(memory: Option<Memory>, processes: &[Process]) -> bool {
    let listed_bytes: u64 = processes.iter().filter_map(|process| process.memory_bytes).sum();
    memory.is_some_and(|memory| memory.used_bytes > listed_bytes + OVERHEAD_BYTES)
}

impl DeviceReader<'_> {
    /// Returns the slice's users, and the bytes of memory of the idle display servers, which are left out of them.
    pub(super) fn read_users(&mut self, slice: &ListedSlice) -> Result<(SliceUsers, u64), Abort> {
        let Some(lists) = self.read_lists(slice)? else { return Ok((SliceUsers::default(), 0)) };
        let is_whole = slice.instance_ids.is_none();
        let minor = if is_whole { self.facts.minor } else { None };
        let mut clues = Clues { sampled: None, minor, now_ms: self.now_ms };
        let mut ratios = None;
        if is_whole && !lists.entries.is_empty() {
            let is_listed = |id| lists.entries.contains_key(&id) || self.listed_ids.leads_to(id);
            ratios =
                self.samples.read(&mut self.calls, slice.handles[0], is_listed, slice.activity.busy, self.now_ms)?;
            if self.samples.were_read_at(self.now_ms) {
                clues.sampled = ratios.as_ref().map(|ratios| ratios.keys().copied().collect());
            }
        }
        let Merged { mut processes, computing, has_unlisted_samples } = self.merge(&lists, &clues, ratios.as_ref());

        let mut has_unlisted_activity = false;
        if is_whole {
            self.recent.apply(&mut processes, self.now_ms);
            has_unlisted_activity =
                self.unlisted.observe(&slice.activity, &processes, has_unlisted_samples, self.now_ms);
        }
        // Without the MPS list, whatever computes beside a server may be its client.
        if !lists.has_mps_list && processes.iter().any(is_mps_server) {
            for process in &mut processes {
                process.mps_client = computing.contains(&process.id.pid);
            }
        }

        // Without samples, the slice's activity is a drawing process's only if nothing else could have caused it.
        let only_graphics = computing.is_empty() && !has_unlisted_memory(slice.memory, &processes);
        let unsampled_activity = if only_graphics { slice.activity.busy } else { None };
        let is_idle_display = |process: &mut Process| {
            !computing.contains(&process.id.pid)
                && process.memory_bytes <= Some(OVERHEAD_BYTES)
                && process.recent_activity.or(unsampled_activity) < Some(MIN_DRAWING_ACTIVITY)
        };
        let display_bytes = processes.extract_if(.., is_idle_display).filter_map(|process| process.memory_bytes).sum();
        let users = SliceUsers {
            processes: Some(processes),
            list_may_be_partial: self.is_outside_host_namespace,
            has_unlisted_activity,
            ..SliceUsers::default()
        };
        Ok((users, display_bytes))
    }

    /// Merges the entries by process, since a process can be listed under several ids and sampled under yet another.
    fn merge(&mut self, lists: &ProcessLists, clues: &Clues, ratios: Option<&Ratios>) -> Merged {
        let ids = lists.entries.iter().map(|(&id, entry)| (id, entry.memory_bytes.is_some()));
        let traced = self.listed_ids.trace(ids, clues, &mut self.resolver);
        let mut by_pid: BTreeMap<u32, (Process, BTreeSet<u32>)> = BTreeMap::new();
        let mut computing = BTreeSet::new();
        for (id, process) in traced {
            let entry = lists.entries[&id];
            let pid = process.id.pid;
            let (process, ids) = by_pid.entry(pid).or_insert_with(|| (process, BTreeSet::from([pid])));
            if self.listed_ids.is_memory_certain(id) {
                process.memory_bytes = process.memory_bytes.max(entry.memory_bytes);
            }
            process.mps_client |= entry.mps_client;
            ids.insert(id);
            if !entry.only_draws {
                computing.insert(pid);
            }
        }

        let is_unlisted = |id: &u32| by_pid.values().all(|(_, ids)| !ids.contains(id));
        let has_unlisted_samples = ratios.is_some_and(|ratios| ratios.keys().any(is_unlisted));
        let with_activity = |(process, ids): (Process, BTreeSet<u32>)| {
            // The driver leaves out a process that did not run. No sample can name one whose id it does not know.
            let sum = |ratios: &Ratios| {
                ids.iter().map(|id| ratios.get(id).copied().unwrap_or(Some(0.0))).sum::<Option<f64>>()
            };
            let sampled_activity =
                if process.id.pid == 0 { None } else { ratios.and_then(sum).map(|sum| sum.min(1.0)) };
            Process { sampled_activity, ..process }
        };
        Merged { processes: by_pid.into_values().map(with_activity).collect(), computing, has_unlisted_samples }
    }
}
