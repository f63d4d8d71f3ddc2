//! Traces the ids in the driver's lists to processes.
//!
//! Some drivers list the thread that first used CUDA, and go on listing it after it has ended. While the thread lives,
//! /proc names its process, and that is remembered for as long as the id is listed. An id that /proc has never shown
//! is traced by the driver's samples, or else by the processes that have the device open.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gpuledger_node::input::reading::{Process, ProcessId};

use crate::collect::process::Resolver;

/// A search reads the open files of every process on the node.
const SEARCH_INTERVAL_MS: i64 = 60_000;
/// /proc gives start times in hundredths of a second.
const TICK_MS: u64 = 10;

/// What is known about one id in the driver's lists.
struct ListedId {
    /// The process behind the id, or `None` while it is untraced.
    process: Option<ProcessId>,
    /// The id has been traced before. If that process has gone, the driver is only slow to drop the id.
    was_traced: bool,
    /// The id was one of several untraced ones, so its process may really belong to another of them.
    interchangeable: bool,
    /// Only the number ties the id to its process, which may have been given that number after the thread had ended.
    unconfirmed: bool,
    first_listed_ms: i64,
    last_listed_ms: i64,
}

/// The evidence, other than the lists themselves, that helps to trace an id.
pub(super) struct Clues {
    /// The ids that the driver's samples name, if it has given new ones.
    pub sampled: Option<BTreeSet<u32>>,
    /// The N of `/dev/nvidiaN`. `None` for a MIG instance, since the instances share that file.
    pub minor: Option<u32>,
    pub now_ms: i64,
}

/// The ids that one device's lists have shown, with the processes that they were traced to.
pub(super) struct ListedIds {
    /// The driver's version is one of those that are known to list threads.
    lists_threads: bool,
    ids: HashMap<u32, ListedId>,
    /// The ids that the last samples named and that belong to no listed process.
    sampled_before: BTreeSet<u32>,
    search_due_ms: i64,
}

fn is_traced(process: &Process) -> bool {
    process.id.start_ticks.is_some()
}

/// The id 0 is a process that the driver itself could not name, so nothing can trace it.
fn untraced(processes: &BTreeMap<u32, Process>) -> Vec<u32> {
    processes.iter().filter(|&(&id, process)| id != 0 && !is_traced(process)).map(|(&id, _)| id).collect()
}

fn includes(processes: &BTreeMap<u32, Process>, pid: u32) -> bool {
    processes.iter().any(|(&id, process)| id == pid || process.id.pid == pid)
}

impl ListedIds {
    pub fn new(lists_threads: bool) -> Self {
        Self { lists_threads, ids: HashMap::new(), sampled_before: BTreeSet::new(), search_due_ms: 0 }
    }

    /// Returns the process behind each id of one slice. Each id comes with whether the driver gives its memory.
    pub fn trace(
        &mut self,
        ids: impl Iterator<Item = (u32, bool)>,
        clues: &Clues,
        resolver: &mut Resolver,
    ) -> BTreeMap<u32, Process> {
        let mut processes = BTreeMap::new();
        for (id, has_memory) in ids {
            processes.insert(id, self.look_up(id, has_memory, resolver, clues.now_ms));
        }
        for (pid, is_repeated) in self.unlisted_sampled_ids(clues, &processes) {
            let has_untraced = !untraced(&processes).is_empty();
            // Samples can hold garbage, so a single one is believed only from a driver that is known to list threads.
            if has_untraced && (is_repeated || self.lists_threads) {
                self.adopt(resolver.identify(pid, clues.now_ms), untraced(&processes), &mut processes);
            } else if is_repeated && let [id] = self.unconfirmed(&processes)[..] {
                self.adopt(resolver.identify(pid, clues.now_ms), vec![id], &mut processes);
            }
        }
        if let Some(pid) = self.search_open_files(clues, &processes, resolver) {
            self.adopt(resolver.identify(pid, clues.now_ms), untraced(&processes), &mut processes);
        }
        processes
    }

    /// Whether a listed id has been traced to this process.
    pub fn leads_to(&self, pid: u32) -> bool {
        self.ids.values().any(|listed| listed.process.is_some_and(|process| process.pid == pid))
    }

    /// Whether the memory that is listed under `id` is surely that of the process it was traced to.
    pub fn is_memory_certain(&self, id: u32) -> bool {
        self.ids.get(&id).is_none_or(|listed| !listed.interchangeable)
    }

    /// Forgets the ids that have not been listed since then.
    pub fn forget_before(&mut self, uptime_ms: i64) {
        self.ids.retain(|_, listed| listed.last_listed_ms >= uptime_ms);
    }

    fn look_up(&mut self, id: u32, has_memory: bool, resolver: &mut Resolver, now_ms: i64) -> Process {
        let listed = self.ids.entry(id).or_insert(ListedId {
            process: None,
            was_traced: false,
            interchangeable: false,
            unconfirmed: self.lists_threads && !has_memory,
            first_listed_ms: now_ms,
            last_listed_ms: now_ms,
        });
        listed.last_listed_ms = now_ms;
        if let Some(known) = listed.process {
            let process = resolver.identify(known.pid, now_ms);
            if process.id == known {
                return process;
            }
        }
        let mut process = resolver.identify(id, now_ms);
        // The kernel gives an ended thread's id to others, while the driver still lists it.
        let is_ended_thread = self.lists_threads && !listed.was_traced && listed.first_listed_ms < now_ms;
        let start_ms = process.id.start_ticks.map(|ticks| ticks.saturating_mul(TICK_MS));
        if is_ended_thread && start_ms > Some(listed.first_listed_ms as u64) {
            process = Process::unseen(id);
        } else if let Some(pid) = resolver.thread_group(id).filter(|&pid| pid != id) {
            process = resolver.identify(pid, now_ms);
        }
        listed.process = is_traced(&process).then_some(process.id);
        listed.was_traced |= is_traced(&process);
        process
    }

    /// Returns the sampled ids that belong to no listed process, each with whether the previous samples named it too.
    /// It also marks the listed processes that have a sample as confirmed.
    fn unlisted_sampled_ids(&mut self, clues: &Clues, processes: &BTreeMap<u32, Process>) -> Vec<(u32, bool)> {
        let Some(sampled) = &clues.sampled else { return Vec::new() };
        for listed in self.ids.values_mut() {
            listed.unconfirmed &= listed.process.is_none_or(|process| !sampled.contains(&process.pid));
        }
        let unlisted: BTreeSet<u32> = sampled.iter().copied().filter(|&pid| !includes(processes, pid)).collect();
        let before = std::mem::replace(&mut self.sampled_before, unlisted);
        self.sampled_before.iter().map(|pid| (*pid, before.contains(pid))).collect()
    }

    fn unconfirmed(&self, processes: &BTreeMap<u32, Process>) -> Vec<u32> {
        processes.keys().copied().filter(|id| self.ids[id].unconfirmed).collect()
    }

    /// Looks for the process behind an untraced id among those that have the device open. A process can have the device
    /// open without using it, so the search decides only if there is exactly one such id and one such process.
    fn search_open_files(
        &mut self,
        clues: &Clues,
        processes: &BTreeMap<u32, Process>,
        resolver: &Resolver,
    ) -> Option<u32> {
        let minor = clues.minor.filter(|_| self.lists_threads)?;
        let [id] = untraced(processes)[..] else { return None };
        let listed = &self.ids[&id];
        if listed.was_traced || clues.now_ms < self.search_due_ms && listed.first_listed_ms < clues.now_ms {
            return None;
        }
        self.search_due_ms = clues.now_ms + SEARCH_INTERVAL_MS;
        let mut others = resolver.cuda_processes(minor)?;
        others.retain(|&pid| !includes(processes, pid));
        if others.len() == 1 { others.pop() } else { None }
    }

    /// Assigns `process` to the most likely of the `candidates`.
    fn adopt(&mut self, process: Process, candidates: Vec<u32>, processes: &mut BTreeMap<u32, Process>) {
        let Some(&first) = candidates.first() else { return };
        if !is_traced(&process) {
            return;
        }
        // A thread's id mostly follows that of its process.
        let chosen = candidates.iter().copied().find(|&id| id > process.id.pid).unwrap_or(first);
        for (id, listed) in self.ids.iter_mut().filter(|(id, _)| candidates.contains(id)) {
            listed.interchangeable |= candidates.len() > 1;
            if *id == chosen {
                listed.process = Some(process.id);
                listed.was_traced = true;
                listed.unconfirmed = true;
            }
        }
        processes.insert(chosen, process);
    }
}
