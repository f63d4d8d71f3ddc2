//! Tracks what one exporter has sampled, and so must account for once it says that it has flushed.

use std::collections::BTreeMap;

use super::{Gap, Journal, Tick};

/// The ticks and restarts that an exporter has seen and not yet flushed.
#[derive(Default)]
pub struct FlushTracker {
    /// Each GPU's last reading in this run.
    last: BTreeMap<usize, i64>,
    /// Each GPU's last reading at the last checkpoint. It is empty unless that checkpoint is certainly the one on disk.
    saved: BTreeMap<usize, i64>,
    ticks: Vec<Tick>,
    gaps: Vec<Gap>,
}

impl FlushTracker {
    /// Records that the exporter has sampled `gpu` at `tick`.
    pub fn read(&mut self, gpu: usize, tick: i64) {
        if self.last.insert(gpu, tick).is_some() {
            self.ticks.push((gpu, tick));
        } else if let Some(&before) = self.saved.get(&gpu) {
            self.gaps.push(Gap { gpu, before, after: tick });
        }
    }

    /// Records that the exporter has stopped, which loses all but its checkpoint.
    pub fn stop(&mut self) {
        *self = FlushTracker { saved: std::mem::take(&mut self.saved), ..FlushTracker::default() };
    }

    /// Records that the exporter cannot be expected to resume from its checkpoint.
    pub fn forget_checkpoint(&mut self) {
        self.saved.clear();
    }

    /// Records the start of a flush. If that is interrupted, either checkpoint may be the one on disk.
    pub fn begin_flush(&mut self) {
        self.forget_checkpoint();
    }

    /// Moves what a flush has written into the journal.
    pub fn end_flush(&mut self, with_checkpoint: bool, journal: &mut Journal) {
        // A gap has no workload name of its own, so the auditor traces it by the next tick, in the same batch.
        journal.gaps.extend(self.gaps.drain(..).filter(|gap| self.ticks.contains(&(gap.gpu, gap.after + 1))));
        journal.flushed.extend(self.ticks.drain(..));
        if with_checkpoint {
            self.saved = self.last.clone();
        }
    }
}
