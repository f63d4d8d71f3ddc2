//! Compares a slice's memory in use with its processes' figures, to see whether the driver's list explains it.

use crate::input::reading::{Memory, SliceUsers};

/// What that comparison shows.
#[derive(Clone, Copy)]
pub(super) struct MemoryEvidence {
    /// The memory that some GPU work uses and that no listed process accounts for, where that can be told.
    pub unlisted_bytes: Option<u64>,
    /// Whether the processes' memory figures can serve as weights. They cannot where over a quarter of the memory in
    /// use belongs to no listed process, since a process's figure leaves out managed memory.
    pub weighs_processes: bool,
}

impl MemoryEvidence {
    /// `users` are those of all the slices that share `memory`.
    pub fn new<'a>(memory: Option<Memory>, users: impl IntoIterator<Item = &'a SliceUsers>) -> Self {
        let Some(memory) = memory else { return Self { unlisted_bytes: None, weighs_processes: true } };
        let mut unlisted_bytes = memory.used_bytes;
        let mut all_known = true;
        for process in users.into_iter().flat_map(|users| users.processes.iter().flatten()) {
            unlisted_bytes = unlisted_bytes.saturating_sub(process.memory_bytes.unwrap_or(0));
            all_known &= process.memory_bytes.is_some();
        }
        Self {
            unlisted_bytes: (all_known && !memory.host_managed).then_some(unlisted_bytes),
            weighs_processes: 4 * unlisted_bytes <= memory.used_bytes,
        }
    }
}
