//! Which batch names are taken, and each spool's high-water mark.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use duckdb::Connection;
use gpuledger_model::ids::BatchName;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::delivery::Outcome;
use uuid::Uuid;

use super::key;
use crate::ingest::Arrival;
use crate::store::staging::{append, stage};
use crate::store::{StoreError, rows};

const RECENT_MS: i64 = 3_600_000;

#[derive(Clone, Copy, Default)]
struct Marks {
    high_water: u64,
    newest: u64,
}

pub(super) struct Names {
    spools: HashMap<Uuid, Marks>,
    taken: HashMap<BatchName, i128>,
    fresh: Vec<BatchName>,
}

fn spool_id(row: &duckdb::Row) -> Result<Uuid, StoreError> {
    row.get::<_, String>(0)?.parse().map_err(|error: uuid::Error| StoreError::Unreadable(error.to_string()))
}

impl Names {
    pub fn load(connection: &Connection, arrivals: &[Arrival], now: Timestamp) -> Result<Names, StoreError> {
        let names = || arrivals.iter().map(|arrival| arrival.parcel.name);
        let staged = names().map(|name| (name.spool.to_string(), name.sequence));
        stage(connection, "arrived (spool_id UUID, sequence BIGINT)", staged)?;
        let sql = "SELECT spool_id::VARCHAR, high_water, newest FROM spool SEMI JOIN arrived USING (spool_id)";
        let spools =
            rows(connection, sql, |row| Ok((spool_id(row)?, Marks { high_water: row.get(1)?, newest: row.get(2)? })))?;
        let spools: HashMap<Uuid, Marks> = spools.into_iter().collect();

        // The table of all batches is long. Only a repeat or a latecomer needs it, and a repeat mostly just its end.
        let mut taken = HashMap::new();
        for since in [now.0 - RECENT_MS, i64::MIN] {
            let is_old = |name: &BatchName| spools.get(&name.spool).is_some_and(|marks| name.sequence <= marks.newest);
            if names().filter(is_old).all(|name| taken.contains_key(&name)) {
                break;
            }
            let sql = format!(
                "SELECT spool_id::VARCHAR, sequence, content_key FROM batch SEMI JOIN arrived USING (spool_id, sequence)
                 WHERE received_ms > {since}"
            );
            taken.extend(rows(connection, &sql, |row| {
                Ok((BatchName { spool: spool_id(row)?, sequence: row.get(1)? }, row.get::<_, i128>(2)?))
            })?);
        }
        Ok(Names { spools, taken, fresh: Vec::new() })
    }

    /// Takes the arrival's name if it is free, which gives [`Outcome::Stored`].
    pub fn take(&mut self, arrival: &Arrival) -> Outcome {
        let name = arrival.parcel.name;
        let outcome = match self.taken.entry(name) {
            Entry::Occupied(taken) if *taken.get() != key(arrival.digest) => return Outcome::Conflict,
            Entry::Occupied(_) => Outcome::Duplicate,
            Entry::Vacant(free) => {
                free.insert(key(arrival.digest));
                self.fresh.push(name);
                Outcome::Stored
            }
        };
        let marks = self.spools.entry(name.spool).or_default();
        marks.newest = marks.newest.max(name.sequence);
        if arrival.parcel.previous <= marks.high_water {
            marks.high_water = marks.high_water.max(name.sequence);
        }
        outcome
    }

    pub fn high_water(&self, spool: Uuid) -> u64 {
        self.spools.get(&spool).map_or(0, |marks| marks.high_water)
    }

    pub fn save(&self, connection: &Connection, now: Timestamp) -> Result<(), StoreError> {
        connection.execute_batch("DELETE FROM spool WHERE spool_id IN (SELECT spool_id FROM arrived)")?;
        let spools = self.spools.iter().map(|(spool, marks)| (spool.to_string(), marks.high_water, marks.newest));
        append(connection, "spool", spools)?;
        let batches = self.fresh.iter().map(|name| (name.spool.to_string(), name.sequence, self.taken[name], now.0));
        append(connection, "batch", batches)
    }
}
