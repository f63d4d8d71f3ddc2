//! What a slice's memory in use says of its processes' own figures, and of work that the driver does not list.

use crate::input::reading::{Memory, Users};

#[derive(Clone, Copy)]
pub(super) struct MemoryEvidence {
    /// The memory in use that must be some GPU work's and is no listed process's, where that can be told.
    pub unlisted_bytes: Option<u64>,
    /// Whether the processes' figures can weigh them. They cannot where over a quarter of the memory in use is
    /// no listed process's, since a figure leaves out managed memory.
    pub weighs_processes: bool,
}

impl MemoryEvidence {
    /// `users` are those of all the slices that share `memory`.
    pub fn new<'a>(memory: Option<Memory>, users: impl IntoIterator<Item = &'a Users>) -> Self {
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
