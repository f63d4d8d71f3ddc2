//! Decides whether a batch's name is free, and advances its spool's high-water mark.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use gpuledger_model::ids::BatchName;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::delivery::Outcome;
use uuid::Uuid;

use super::PreparedBatch;
use crate::store::batches::{ArrivedNames, SpoolProgress, digest_key};
use crate::store::{StoreError, Transaction};

/// A batch that is sent again was most likely first received within this time.
const RECENT_MS: i64 = 3_600_000;

/// The names that concern one group of batches.
pub(super) struct BatchNames<'t> {
    arrived: ArrivedNames<'t>,
    spools: HashMap<Uuid, SpoolProgress>,
    /// The key of the content that each taken name stands for.
    taken: HashMap<BatchName, i128>,
    newly_taken: Vec<BatchName>,
}

impl<'t> BatchNames<'t> {
    pub fn load(transaction: Transaction<'t>, batches: &[PreparedBatch], now: Timestamp) -> Result<Self, StoreError> {
        let names = || batches.iter().map(|batch| batch.encoded.name);
        let arrived = transaction.stage_batch_names(names())?;
        let spools = arrived.spools()?;

        // The table of all batches is long. Only a repeated or a late batch needs it, and a repeat mostly needs only its end.
        let mut taken = HashMap::new();
        for since in [now + -RECENT_MS, Timestamp(i64::MIN)] {
            let is_old =
                |name: &BatchName| spools.get(&name.spool).is_some_and(|progress| name.sequence <= progress.newest);
            if names().filter(is_old).all(|name| taken.contains_key(&name)) {
                break;
            }
            taken.extend(arrived.taken_after(since)?);
        }
        Ok(BatchNames { arrived, spools, taken, newly_taken: Vec::new() })
    }

    /// Takes the batch's name if it is free, and then returns [`Outcome::Stored`].
    pub fn take(&mut self, batch: &PreparedBatch) -> Outcome {
        let name = batch.encoded.name;
        let outcome = match self.taken.entry(name) {
            Entry::Occupied(taken) if *taken.get() != digest_key(batch.digest) => return Outcome::Conflict,
            Entry::Occupied(_) => Outcome::Duplicate,
            Entry::Vacant(free) => {
                free.insert(digest_key(batch.digest));
                self.newly_taken.push(name);
                Outcome::Stored
            }
        };

        let progress = self.spools.entry(name.spool).or_default();
        progress.newest = progress.newest.max(name.sequence);
        // The mark passes this batch only if the node's previous batch has arrived too.
        if batch.encoded.previous <= progress.high_water {
            progress.high_water = progress.high_water.max(name.sequence);
        }
        outcome
    }

    pub fn high_water(&self, spool: Uuid) -> u64 {
        self.spools.get(&spool).map_or(0, |progress| progress.high_water)
    }

    pub fn save(self, now: Timestamp) -> Result<(), StoreError> {
        self.arrived.save(&self.spools, self.newly_taken.iter().map(|name| (*name, self.taken[name])), now)
    }
}
