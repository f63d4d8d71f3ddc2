//! A network that loses, repeats and delays batches.

use gpuledger_model::wire::delivery::EncodedBatch;

use super::fault_rng::{Fault, FaultRng};

/// A batch on its way to the aggregator.
pub struct InFlight {
    pub batch: EncodedBatch,
    pub sender: usize,
    /// Whether the sender is waiting for the receipt, and will get it.
    pub awaited: bool,
}

/// The network between one seed's exporters and the aggregator.
#[derive(Default)]
pub struct Network {
    delayed: Vec<InFlight>,
}

impl Network {
    /// Takes each sender's batch, and returns the batches that arrive now, in their order of arrival.
    pub fn carry(&mut self, offered: Vec<(usize, EncodedBatch)>, rng: &mut FaultRng) -> Vec<InFlight> {
        let mut arriving: Vec<_> = self.delayed.extract_if(.., |_| rng.fault_free || rng.one_in(4)).collect();
        for (sender, batch) in offered {
            let name = format!("e{sender}'s {}", batch.name.sequence);
            let unawaited_copy = || InFlight { batch: batch.clone(), sender, awaited: false };
            if rng.inject(Fault::RepeatedBatch, 6, &name) {
                let queue = if rng.one_in(2) { &mut arriving } else { &mut self.delayed };
                queue.push(unawaited_copy());
            }
            if rng.inject(Fault::DelayedBatch, 6, &name) {
                self.delayed.push(unawaited_copy());
            } else if !rng.inject(Fault::LostBatch, 6, &name) {
                let awaited = !rng.inject(Fault::LostReceipt, 6, &name);
                arriving.insert(rng.index(arriving.len() + 1), InFlight { batch, sender, awaited });
            }
        }
        arriving
    }
}
