//! Loses, repeats and delays batches.

use gpuledger_model::wire::delivery::Parcel;

use super::dice::{Dice, Fault};

pub struct InFlight {
    pub parcel: Parcel,
    pub sender: usize,
    /// The sender is waiting for the receipt.
    pub awaited: bool,
}

#[derive(Default)]
pub struct Network {
    delayed: Vec<InFlight>,
}

impl Network {
    /// What arrives now, in its order.
    pub fn carry(&mut self, offered: Vec<(usize, Parcel)>, dice: &mut Dice) -> Vec<InFlight> {
        let mut arriving = Vec::from_iter(self.delayed.extract_if(.., |_| dice.calm || dice.one_in(4)));
        for (sender, parcel) in offered {
            let name = format!("e{sender}'s {}", parcel.name.sequence);
            let stray = || InFlight { parcel: parcel.clone(), sender, awaited: false };
            if dice.strikes(Fault::RepeatedBatch, 6, &name) {
                if dice.one_in(2) { &mut arriving } else { &mut self.delayed }.push(stray());
            }
            if dice.strikes(Fault::DelayedBatch, 6, &name) {
                self.delayed.push(stray());
            } else if !dice.strikes(Fault::LostBatch, 6, &name) {
                let awaited = !dice.strikes(Fault::LostReceipt, 6, &name);
                arriving.insert(dice.index(arriving.len() + 1), InFlight { parcel, sender, awaited });
            }
        }
        arriving
    }
}
