//! What one exporter has seen, and so must account for once it says that it has flushed.

use std::collections::BTreeMap;

use super::{Journal, Tick};

#[derive(Default)]
pub struct Watch {
    /// Each GPU's last reading in this run.
    last: BTreeMap<usize, i64>,
    /// The same at the last checkpoint, while there is no doubt that it is the one on disk.
    saved: BTreeMap<usize, i64>,
    ticks: Vec<Tick>,
    /// Each restart's GPU, and the readings on either side of it.
    gaps: Vec<(usize, i64, i64)>,
}

impl Watch {
    pub fn read(&mut self, gpu: usize, tick: i64) {
        match self.last.insert(gpu, tick) {
            Some(_) => self.ticks.push((gpu, tick)),
            None => self.gaps.extend(self.saved.get(&gpu).map(|&before| (gpu, before, tick))),
        }
    }

    pub fn stop(&mut self) {
        *self = Watch { saved: std::mem::take(&mut self.saved), ..Watch::default() };
    }

    pub fn forget(&mut self) {
        self.saved.clear();
    }

    pub fn begin_flush(&mut self) {
        self.forget();
    }

    pub fn end_flush(&mut self, with_checkpoint: bool, journal: &mut Journal) {
        // A gap has no name of its own, so it is followed by the tick after it, in the same batch.
        journal.gaps.extend(self.gaps.drain(..).filter(|&(gpu, _, after)| self.ticks.contains(&(gpu, after + 1))));
        journal.flushed.extend(self.ticks.drain(..));
        if with_checkpoint {
            self.saved = self.last.clone();
        }
    }
}
